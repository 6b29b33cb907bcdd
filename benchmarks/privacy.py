"""The tables of docs/privacy.md: what a budget costs, and what `audit`'s paired tests read from the models."""

import tempfile
from pathlib import Path

import numpy as np
from public_tables import MODES, Split, print_details, print_table, public, run_parts
from sklearn.metrics import roc_auc_score

from relayforest import partition
from relayforest.estimators.inputs import training_set
from relayforest.estimators.study_rows import under_study
from relayforest.research.leaks import READERS, paired_tests, trainer
from relayforest.settings import Settings
from relayforest.study.file import read_study
from relayforest.threads import Workers

EPSILONS = 0.1, 0.3, 1, 3, 8
BUDGETS = {"adult": EPSILONS, "electricity": EPSILONS, "dry_bean": EPSILONS, "letter": (1,)}
RUNS = 5
AUDITED = {
    "Classes": ("heart", "adult", "stroke"),
    "Numbers": ("regression/warfarin", "regression/abalone"),
    "Survival": ("survival/rotterdam_gbsg", "survival/support2"),
}


def budget(folder: Path) -> None:
    """At ten even sites with no study, so that classes, levels and bins are paid for."""
    columns = {}
    for name, epsilons in BUDGETS.items():
        runs = []
        for seed in range(RUNS):
            rows, run = public(folder, name, seed), {}
            sites = partition.iid(rows.y, 10, random_state=seed)
            for epsilon in epsilons:
                model = rows.fit(sites, epsilon=epsilon, random_state=seed)
                run[epsilon] = model.score(rows.X_test, rows.y_test)
                if epsilon == 1:
                    risks = model.predict_proba(rows.X_test).T
                    pairs = zip(model.classes_, risks, strict=True)
                    run["AUC at epsilon 1"] = np.mean([roc_auc_score(rows.y_test == one, risk) for one, risk in pairs])
            runs.append(run | {"Always the largest class": np.bincount(rows.y_test).max() / len(rows.y_test)})
        columns[name] = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    styles = dict.fromkeys(EPSILONS, ".1%") | {"AUC at epsilon 1": ".3f", "Always the largest class": ".1%"}
    lines = [
        [key, *(format(means[key], style) if key in means else "" for means in columns.values())]
        for key, style in styles.items()
    ]
    print_table(["Epsilon", *columns], lines)


def _readings(rows: Split, settings: Settings) -> list[float]:
    data = training_set(rows.X, rows.y, rows.sites_or(4), kind=rows.outcome)
    if settings.exchanges:
        with tempfile.TemporaryDirectory() as scratch:
            data = under_study(data, read_study(rows.write_study(Path(scratch, "study.toml"))))
    readings = paired_tests(
        data.by_site(), data.given.kind, trainer(settings, data.given, Workers(-1)), np.random.default_rng(0)
    )
    right = {reading.reader: 100 * reading.right.value for reading in readings}
    return [right[reader] for reader in READERS]


def leaks(folder: Path) -> None:
    """The percentage of right guesses: a mean over the tables, and the worst table. Each has up to 4,500 rows."""
    lines, modes = [], {"Default": {}, "`exchanges=4`": {"exchanges": 4}} | MODES
    for outcome, names in AUDITED.items():
        tables = [public(folder, name, most_rows=6000) for name in names]
        for mode, settings in modes.items():
            readers = np.transpose([_readings(rows, Settings(**settings)) for rows in tables])
            lines.append([outcome, mode, *(f"{one.mean():.0f}% ({one.max():.0f}%)" for one in readers)])
    header = ["Outcome", "Mode", *map(str.capitalize, READERS)]
    print_details(header, lines)
    print_table(header, [line for line in lines if line[1] in MODES])


if __name__ == "__main__":
    run_parts({"budget": budget, "leaks": leaks}, __doc__)
