"""What binning and the floor cost the metrics, and the time that evaluate, calibrate and report take.

python benchmarks/scores.py DATA [binning] [time]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from public_tables import print_table, read, shuffled

from relayforest import RelayForestClassifier
from relayforest.errors import Notice
from relayforest.metrics import ClassifierMetrics
from relayforest.metrics.classes import ClassEvaluator
from relayforest.metrics.layout import ScoreLayout
from relayforest.metrics.scored import Scored

SITES = ((50, 3), (200, 3), (2000, 3), (200, 10))  # the rows of each, and its floor


def halves(folder: Path, name: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    table = shuffled(read(folder, name).drop("site", strict=False))
    return table[: len(table) // 2], table[len(table) // 2 :]


def fitted(train: pl.DataFrame) -> RelayForestClassifier:
    sites = np.arange(len(train)) % 4
    return RelayForestClassifier(random_state=0).fit(train.drop("label"), train["label"], sites=sites)


def thinned(table: pl.DataFrame, label: str, share: float) -> pl.DataFrame:
    common, rare = table.filter(pl.col("label") != label), table.filter(label=label)
    return shuffled(pl.concat([common, rare.head(round(len(common) * share / (1 - share)))]))


def main_metrics(whole: ClassifierMetrics) -> np.ndarray:
    last = whole.classes[-1]
    slope, intercept = last.calibration_slope.value, last.calibration_intercept.value
    return np.array([whole.accuracy.value, whole.auc.value, whole.brier, last.sensitivity.value, slope, intercept])


def binning(folder: Path) -> None:
    adult = halves(folder, "adult")
    cases = {
        "adult": adult,
        "adult at 2%": [thinned(half, ">50K", 0.02) for half in adult],
        "letter": halves(folder, "letter"),
    }
    lines = []
    for name, (train, test) in cases.items():
        model = fitted(train)
        risks, truth = model.predict_proba(test), np.searchsorted(model.classes_, test["label"].to_numpy())
        evaluator, scored = ClassEvaluator(tuple(map(str, model.classes_))), Scored(risks, truth)
        layout, exact = ScoreLayout(evaluator), main_metrics(evaluator.metrics(evaluator.totals(scored)))
        lines.append([f"{name}, exact", f"{len(test):,}", "", *(f"{value:.4f}" for value in exact)])
        for size, floor in [(len(test), 1), *SITES]:
            sites = np.array_split(np.arange(len(test)), len(test) // size)
            total = sum(layout.encode(scored.take(rows), floor) for rows in sites)
            changes = main_metrics(evaluator.metrics(layout.decode(total))) - exact
            cells = [f"{change:+z.4f}" for change in changes]
            if len(model.classes_) > 2 and floor > 1:
                cells[-2] = "not given"
            lines.append(["", f"{size:,}", floor, *cells])
    print_table(
        ["Table", "Rows a site", "Floor", "Accuracy", "AUC", "Brier", "Sensitivity", "Slope", "Intercept"], lines
    )


def cpu_seconds(*arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "relayforest", *map(str, arguments)], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def timings(folder: Path) -> None:
    commands, lines = ("predict", "evaluate", "calibrate", "report"), []
    with tempfile.TemporaryDirectory() as scratch:
        model, rows, output = (Path(scratch) / name for name in ("m.forest", "test.csv", "output"))
        for name in ("heart", "letter", "flights"):
            train, test = halves(folder, name)
            fitted(train.head(20_000)).save(model)
            test.write_csv(rows)
            seconds = [cpu_seconds(command, model, rows, "-o", output) for command in commands]
            lines.append([name, f"{len(test):,}", *(f"{value:.1f}" for value in seconds)])
    print_table(["Table", "Test rows", *commands], lines)


if __name__ == "__main__":
    parts = {"binning": binning, "time": timings}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="binning|time")
    given = parser.parse_args()
    warnings.simplefilter("ignore", Notice)
    for part in given.parts or parts:
        parts[part](given.data)
