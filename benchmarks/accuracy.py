"""The tables of docs/accuracy.md. The central forest is scikit-learn's, on the pooled rows."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from public_tables import MODES, Split, print_details, print_table, public, read, run_parts, split, split_at, thinned
from scipy.special import logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sksurv.nonparametric import kaplan_meier_estimator

from relayforest.partition import deal

SEED = 7
SEEDS = range(SEED, SEED + 3)
MOST_ROWS = 20_000
PARTITIONS = "iid", "dirichlet:0.5", "dirichlet:0.1", "chunks:2", "feature"
LISTED_LOSS = 2  # in points: the manual lists the tables that lose more in some extreme federation


@cache
def _central(folder: Path, name: str) -> tuple[Split, float]:
    """The rows, and the central forest's accuracy."""
    rows = public(folder, name, SEED, MOST_ROWS)
    train, test = rows.matrices()
    return rows, RandomForestClassifier(random_state=SEED, n_jobs=-1).fit(train, rows.y).score(test, rows.y_test)


def _in_modes(rows: Split, sites: np.ndarray, seed: int = SEED, **settings: object) -> list:
    return [rows.fit(sites, random_state=seed, **mode, **settings) for mode in MODES.values()]


def _points_lost(rows: Split, central: float, sites: np.ndarray) -> list[float]:
    return [100 * (central - model.score(rows.X_test, rows.y_test)) for model in _in_modes(rows, sites)]


def overall(folder: Path) -> None:
    """Points of accuracy lost in 54 federations: the mean, and the worst."""
    dealt = "letter pendigits satellite optdigits dry_bean spambase adult bank electricity waveform"
    names, lost = [*dealt.split(), "heart", "vowel", "rain_australia", "flights"], {}
    for name in names:
        rows, central = _central(folder, name)
        for partition in PARTITIONS if rows.sites is None else ["real"]:
            sites = rows.sites if partition == "real" else deal(partition, rows.X, rows.y, 10, random_state=SEED)
            lost["All", name, partition] = _points_lost(rows, central, sites)
    lines = []
    for group in "All", *PARTITIONS, *names:
        modes = np.transpose([points for key, points in lost.items() if group in key])
        lines.append([group, *(f"{one.mean():z.2f}" + f" ({one.max():z.1f})" * (len(one) > 1) for one in modes)])
    print_details(["Federations", *MODES], lines)
    worst = sorted(names, key=lambda name: -max(points[0] for key, points in lost.items() if name in key))[:2]
    print_table(["Federations", *MODES], [line for line in lines if line[0] in ("All", *worst)])


def _ranges(values: list, style: str) -> list[str]:
    """The least and the most of each column."""
    return [f"{one.min():{style}} to {one.max():{style}}" for one in np.transpose(values)]


def extremes(folder: Path) -> None:
    lines, summary = [], []
    for name in "letter", "spambase", "electricity", "nursery", "german_credit", "vehicle", "madelon":
        rows, central = _central(folder, name)
        dealings = {f"{count} sites": deal("iid", rows.X, rows.y, count, random_state=SEED) for count in (2, 10, 100)}
        dealings["One class a site"] = rows.y
        uneven = deal("iid", rows.X, rows.y, 10, sizes=[100] + [1] * 9, random_state=SEED)
        dealings["One of 10 is 100 times larger"] = uneven
        lost = [_points_lost(rows, central, sites) for sites in dealings.values()]
        lines.append([name, *(f"{default:z.1f} / {exact:z.1f}" for default, exact in lost)])
        if np.max(lost) > LISTED_LOSS:
            summary.append([name, *_ranges(lost, "z.1f")])
    print_details(["Points lost, default / exact", *dealings], lines)
    print_table(["Points lost", *MODES], summary)


def three_sites(folder: Path) -> None:
    scores = []
    for seed in SEEDS:
        rows = public(folder, "adult", seed)
        sites = deal("dirichlet:0.5", rows.X, rows.y, 3, random_state=seed)
        scores.append([model.score(rows.X_test, rows.y_test) for model in _in_modes(rows, sites, seed)])
    print_details(["Accuracy", *MODES], [["adult at three sites", *(f"{one:.1%}" for one in np.mean(scores, axis=0))]])


def _slope(y: np.ndarray, risks: np.ndarray) -> float:
    return LogisticRegression(C=np.inf).fit(logit(risks.clip(1e-4, 1 - 1e-4))[:, None], y).coef_.item()


def exchanges(folder: Path) -> None:
    """A full run beside one of four trips and a validated one of eight, which are given the true levels and ranges."""
    found, jobs = (
        {},
        {"four trips": {"exchanges": 4}, "eight trips, validated": {"exchanges": 8, "validate": "leave-site-out"}},
    )
    for name in "stroke", "stroke_hospitals", "heart", "rain_australia", "flights":
        runs = []
        for seed in SEEDS:
            rows = public(folder, name, seed, MOST_ROWS)
            with tempfile.TemporaryDirectory() as scratch:
                study = rows.write_study(Path(scratch, "study.toml"))
                models = [rows.fit(rows.sites, random_state=seed, study=study, **job) for job in jobs.values()]
            risks = [
                model.predict_proba(rows.X_test)[:, 1] for model in (rows.fit(rows.sites, random_state=seed), *models)
            ]
            full, *few = (100 * roc_auc_score(rows.y_test, one) for one in risks)
            runs.append([*(full - one for one in few), *(_slope(rows.y_test, one) for one in risks)])
        found[name] = np.mean(runs, axis=0)
    found["Mean"] = np.mean(list(found.values()), axis=0)
    header = ["Table", *(f"Points lost, {job}" for job in jobs), "Slope, full run", "Slope, four", "Slope, eight"]
    print_table(header, [[name, *(f"{value:z.2f}" for value in means)] for name, means in found.items()])


def _rare(folder: Path) -> list[str]:
    """The outcome is thinned to 2%, at ten sites."""
    lines, found = [], []
    for name in "adult", "bank", "electricity":
        rows = split(thinned(read(folder, name), 0.02, SEED), SEED)
        models = [model for depth in (None, 4) for model in _in_modes(rows, rows.sites_or(10), max_depth=depth)]
        ratios = [model.predict_proba(rows.X_test)[:, 1].mean() / rows.y_test.mean() for model in models]
        found.extend(np.reshape(ratios, (-1, len(MODES))))
        lines.append([name, *(f"{ratio:.2f}" for ratio in ratios)])
    print_details(["Mean risk / observed", *MODES, *(f"{mode}, `max_depth=4`" for mode in MODES)], lines)
    return ["Mean risk over the observed share", *_ranges(found, ".2f")]


def seeds(folder: Path) -> None:
    """For each test patient, the highest less the lowest risk from eight seeds on the same rows."""
    rows, lines = public(folder, "stroke", SEED), []
    for mode, settings in MODES.items():
        models = (rows.fit(rows.sites, random_state=SEED + turn, **settings) for turn in range(8))
        moves = 100 * np.ptp([model.predict_proba(rows.X_test)[:, 1] for model in models], axis=0)
        lines.append([mode, *(f"{move:.1f}" for move in np.quantile(moves, [0.5, 0.95]))])
    print_table(["Points that a risk on stroke moves over eight seeds", "Median patient", "95th percentile"], lines)


def _intervals(folder: Path) -> list[str]:
    lines, found = [], []
    for name in "warfarin", "opt_dental", "chem97", "kc_housing", "loans", "abalone", "diamonds":
        rows = public(folder, f"regression/{name}", SEED, MOST_ROWS)
        bounds = (model.predict_interval(rows.X_test, 0.9).T for model in _in_modes(rows, rows.sites_or(10)))
        covered = [np.mean((low <= rows.y_test) & (rows.y_test <= high)) for low, high in bounds]
        found.append(covered)
        lines.append([name, f"{len(rows.y_test):,}", *(f"{share:.1%}" for share in covered)])
    print_details(["Within the 90% interval", "Test rows", *MODES], lines)
    return ["Rows within the 90% prediction interval", *_ranges(found, ".1%")]


def _survival(folder: Path) -> list[str]:
    """The test rows' mean predicted survival at their median time, beside their Kaplan-Meier estimate."""
    lines, gaps = [], []
    for name in "tcga_brca", "rotterdam_gbsg", "aids2", "support2", "ist":
        rows = public(folder, f"survival/{name}", SEED, MOST_ROWS)
        time, event = rows.y_test.to_numpy().astype(float).T
        (steps, curve), median = kaplan_meier_estimator(event > 0, time), np.median(time)
        predicted = [model.predict_survival(rows.X_test, [median]) for model in _in_modes(rows, rows.sites_or(10))]
        shares = curve[steps <= median][-1], *map(np.mean, predicted)
        lines.append([name, f"{len(time):,}", f"{median:,.0f}", *(f"{share:.1%}" for share in shares)])
        gaps.append(100 * np.abs(np.subtract(shares[1:], shares[0])))
    print_details(["Survival at the median time", "Test rows", "Days", "Kaplan-Meier", *MODES], lines)
    return ["Largest gap to Kaplan-Meier, in points", *(f"{gap:.0f}" for gap in np.max(gaps, axis=0))]


def calibration(folder: Path) -> None:
    print_table(["Over the tables", *MODES], [_rare(folder), _intervals(folder), _survival(folder)])


def flamby(folder: Path) -> None:
    """FLamby's own split of tcga_brca, at its six regions, scored on all test rows together."""
    folds = pl.read_csv(folder / "survival/tcga_brca.flamby_split.txt")
    train, test = (folds.filter(fold=fold)["row"].to_numpy() for fold in ("train", "test"))
    rows = split_at(read(folder, "survival/tcga_brca"), train, test, "survival")
    fits = (_in_modes(rows, rows.sites, seed) for seed in range(SEED, SEED + 5))
    modes = np.transpose([[model.score(rows.X_test, rows.y_test) for model in models] for models in fits])
    cells = (f"{one.mean():.3f} ({one.min():.3f} to {one.max():.3f})" for one in modes)
    print_table(["C-index over five seeds", *MODES], [["FLamby's split of tcga_brca", *cells]])


if __name__ == "__main__":
    parts = extremes, three_sites, calibration, seeds, exchanges, flamby, overall
    run_parts({part.__name__: part for part in parts}, __doc__)
