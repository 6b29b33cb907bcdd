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
from public_tables import print_details, print_table, read, shuffled

from relayforest import RelayForestClassifier, RelayForestSurvival
from relayforest.data.frames import as_column, as_table
from relayforest.data.rows import Rows
from relayforest.errors import Notice
from relayforest.evaluation.layout import ScoreLayout
from relayforest.evaluation.rows import evaluator_for, score_parts
from relayforest.outcomes import kind_named
from relayforest.outcomes.results import Metrics
from relayforest.outcomes.survival.results import SurvivalMetrics
from relayforest.threads import ONE_THREAD

SITES = ((50, 3), (200, 3), (2000, 3), (200, 10))  # the rows of each, and its floor


def halves(folder: Path, name: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    table = shuffled(read(folder, name).drop("site", strict=False))
    return table[: len(table) // 2], table[len(table) // 2 :]


def outcome_columns(table: pl.DataFrame) -> list[str]:
    return ["time", "event"] if "event" in table else ["label"]


def fitted(train: pl.DataFrame) -> RelayForestClassifier | RelayForestSurvival:
    outcome, sites = outcome_columns(train), np.arange(len(train)) % 4
    kind, y = (RelayForestSurvival, train[outcome]) if "event" in outcome else (RelayForestClassifier, train["label"])
    return kind(random_state=0).fit(train.drop(outcome), y, sites=sites)


def thinned(table: pl.DataFrame, label: str, share: float) -> pl.DataFrame:
    common, rare = table.filter(pl.col("label") != label), table.filter(label=label)
    return shuffled(pl.concat([common, rare.head(round(len(common) * share / (1 - share)))]))


def binning(folder: Path) -> None:
    adult = halves(folder, "adult")
    cases = {
        "adult": adult,
        "adult at 2%": [thinned(half, ">50K", 0.02) for half in adult],
        "letter": halves(folder, "letter"),
        "support2": halves(folder / "survival", "support2"),
        "ist": halves(folder / "survival", "ist"),
    }
    lines, largest = [], dict.fromkeys(SITES, 0.0)
    for name, (train, test) in cases.items():
        forest = fitted(train).forest_
        columns = [as_column(test[column], column) for column in outcome_columns(test)]
        rows = Rows(
            as_table(test.drop(outcome_columns(test))),
            kind_named(forest.schema.outcome).reader.read_to_train([*columns]),
        )
        evaluator = evaluator_for(forest)
        [scored] = score_parts([forest], [rows], ONE_THREAD, evaluator)
        layout, exact = ScoreLayout(evaluator), main_metrics(evaluator.metrics(evaluator.totals(scored)))
        lines.append([f"{name}, no floor", f"{len(test):,}", "", *(cell(value, ".3f") for value in exact)])
        for size, floor in SITES:
            sites = np.array_split(np.arange(len(test)), len(test) // size)
            total = sum(layout.encode(scored.take(rows), floor) for rows in sites)
            changes = main_metrics(evaluator.metrics(layout.decode(total), floor)) - exact
            lines.append(["", f"{size:,}", floor, *(cell(change, "+z.3f") for change in changes)])
            largest[size, floor] = np.fmax(largest[size, floor], np.abs(changes))
    header = ["Rows a site", "Minimum cell size", "Accuracy or C-index", "AUC", "Brier", "Slope", "Intercept"]
    print_details(["Table", *header], lines)
    print_table(header, [[f"{size:,}", floor, *(f"{x:.3f}" for x in own)] for (size, floor), own in largest.items()])


def main_metrics(whole: Metrics) -> np.ndarray:
    """The slope and intercept are those of the last class, or of the middle horizon."""
    if isinstance(whole, SurvivalMetrics):
        one = whole.horizons[len(whole.horizons) // 2]
        found = whole.c_index, one.auc, one.brier
    else:
        one, found = whole.classes[-1], (whole.accuracy, whole.auc, whole.brier)
    found += one.calibration_slope, one.calibration_intercept
    return np.array([getattr(metric, "value", metric) for metric in found], float)


def cell(value: float, style: str) -> str:
    return "not given" if np.isnan(value) else format(value, style)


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
