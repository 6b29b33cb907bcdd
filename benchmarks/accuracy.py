"""The tables of docs/accuracy.md: what federating loses against scikit-learn's forest on the pooled rows.

python benchmarks/accuracy.py DATA
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from public_tables import Split, print_table, read, run_parts, split
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import brier_score_loss, roc_auc_score

from relayforest import RelayForestClassifier
from relayforest.metrics.classes import classifier_metrics
from relayforest.partition import deal

SEED = 7  # no default was chosen on it
DEALT = ("letter", "pendigits", "satellite", "optdigits", "dry_bean")
DEALT += ("spambase", "adult", "bank", "electricity", "waveform")
REAL_SITES = ("heart", "vowel", "rain_australia", "flights")
PARTITIONS = ("iid", "dirichlet:0.5", "dirichlet:0.1", "chunks:2", "feature")
METHODS = {
    "Classic": RelayForestClassifier.preset("classic", random_state=SEED),
    "Default": RelayForestClassifier(random_state=SEED),
    "No floor": RelayForestClassifier(min_samples_leaf=1, random_state=SEED),
}


@cache
def case(folder: Path, name: str) -> tuple[Split, np.ndarray]:
    """The rows, and the central forest's probabilities for those held out."""
    rows = split(read(folder, name), SEED, 20_000)
    train, test = rows.matrices()
    return rows, RandomForestClassifier(random_state=SEED, n_jobs=-1).fit(train, rows.y).predict_proba(test)


def federations(rows: Split) -> Iterator[tuple[str, np.ndarray]]:
    if rows.sites is not None:
        yield "real sites", rows.sites
    else:
        yield from ((partition, deal(partition, rows.X, rows.y, 10, random_state=SEED)) for partition in PARTITIONS)


def points_lost(rows: Split, central: np.ndarray, sites: np.ndarray) -> list[float]:
    scores = [model.fit(rows.X, rows.y, sites=sites).score(rows.X_test, rows.y_test) for model in METHODS.values()]
    return [100 * (np.mean(central.argmax(axis=1) == rows.y_test) - score) for score in scores]


def overall(folder: Path) -> None:
    lost = {
        (name, partition): points_lost(*case(folder, name), sites)
        for name in DEALT + REAL_SITES
        for partition, sites in federations(case(folder, name)[0])
    }
    groups = {f"All {len(lost)}": list(lost.values())}
    for group in *PARTITIONS, *DEALT, *REAL_SITES:
        groups[group] = [points for key, points in lost.items() if group in key]
    rows = [
        [group, *(f"{np.mean(one):.2f}" + f" ({max(one):.1f})" * (len(one) > 1) for one in np.transpose(points))]
        for group, points in groups.items()
    ]
    print_table(["Federations", *METHODS], rows)


def extremes(folder: Path) -> None:
    lines = []
    for name in "letter", "spambase", "electricity", "nursery", "german_credit", "vehicle", "madelon":
        rows, central = case(folder, name)
        dealings = {f"{count} sites": deal("iid", rows.X, rows.y, count, random_state=SEED) for count in (2, 10, 100)}
        dealings["One class a site"] = rows.y
        dealings["One of 10 is 100 times larger"] = deal(
            "iid", rows.X, rows.y, 10, sizes=[100] + [1] * 9, random_state=SEED
        )
        lost = [points_lost(rows, central, sites)[1:] for sites in dealings.values()]
        lines.append([name, *(f"{default:.1f} / {no_floor:.1f}" for default, no_floor in lost)])
    print_table(["Table", *dealings], lines)


def risks(folder: Path) -> None:
    def figures(truth: np.ndarray, probabilities: np.ndarray) -> list[float]:
        slope = classifier_metrics(probabilities, truth, ("0", "1")).classes[1].calibration_slope
        return [roc_auc_score(truth, probabilities[:, 1]), brier_score_loss(truth, probabilities[:, 1]), slope.value]

    found = {}
    for name in DEALT + REAL_SITES:
        rows, central = case(folder, name)
        if central.shape[1] == 2:
            models = (METHODS["Default"].fit(rows.X, rows.y, sites=sites) for _, sites in federations(rows))
            reference = figures(rows.y_test, central)
            found[name] = [[*figures(rows.y_test, model.predict_proba(rows.X_test)), *reference] for model in models]
    found["All"] = [one for table in found.values() for one in table]
    means = {name: np.mean(figures, axis=0) for name, figures in found.items()}
    lines = [[name, *(f"{mean[at]:.4f}" for at in (0, 3, 1, 4)), f"{mean[2]:.2f}"] for name, mean in means.items()]
    print_table(["Table", "AUC", "Central AUC", "Brier", "Central Brier", "Calibration slope"], lines)


def thinned(table: pl.DataFrame, share: float, seed: int) -> pl.DataFrame:
    table = table.with_columns(label=pl.len().over("label") < len(table) / 2)
    common, rare = table.filter(~pl.col("label")), table.filter("label")
    return pl.concat([common, rare.sample(round(len(common) * share / (1 - share)), seed=seed)])


def rare_outcomes(folder: Path) -> None:
    def figures(model, rows: Split, train, test) -> list[float]:
        members, risk = model.predict_proba(train)[rows.y == 1, 1], model.predict_proba(test)[:, 1]
        scores = np.append(members, risk[rows.y_test == 1])
        leak = roc_auc_score(np.arange(len(scores)) < len(members), scores)
        return [roc_auc_score(rows.y_test, risk), risk.mean() / rows.y_test.mean(), leak]

    found = {"Central": [], "4 sites": [], "10 sites": []}
    for name in "adult", "bank", "electricity":
        for seed in range(SEED, SEED + 3):
            rows = split(thinned(read(folder, name), 0.02, seed), seed)
            central = RandomForestClassifier(random_state=seed, n_jobs=-1).fit(rows.matrices()[0], rows.y)
            found["Central"].append(figures(central, rows, *rows.matrices()))
            for count in 4, 10:
                sites = deal("iid", rows.X, rows.y, count, random_state=seed)
                model = RelayForestClassifier(random_state=seed).fit(rows.X, rows.y, sites=sites)
                found[f"{count} sites"].append(figures(model, rows, rows.X, rows.X_test))
    lines = [[name, *(f"{value:.3f}" for value in np.mean(runs, axis=0))] for name, runs in found.items()]
    print_table(["Forest", "AUC", "Mean risk / observed", "Leak"], lines)


if __name__ == "__main__":
    run_parts({"overall": overall, "extremes": extremes, "risks": risks, "rare": rare_outcomes}, __doc__)
