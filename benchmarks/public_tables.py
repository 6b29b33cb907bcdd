"""The benchmarks' tables: NAME.csv.gz in a data folder, with any real site in `site`.

The outcome is `label`: a class, or under regression/ a number. Under survival/ it is `time` and `event`.
"""

import argparse
import io
import json
import re
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import train_test_split

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival
from relayforest.errors import Notice
from relayforest.outcomes.survival.censoring import c_index

DOCS = Path(__file__).parents[1] / "docs"
ESTIMATORS = {"classes": RelayForestClassifier, "number": RelayForestRegressor, "survival": RelayForestSurvival}
MODES = {"Default": {}, "Exact": {"exact": True}}


class Split(NamedTuple):
    X: pl.DataFrame
    y: Any  # an array; for survival, a frame of `time` and `event`
    sites: np.ndarray | None
    X_test: pl.DataFrame
    y_test: Any
    outcome: str = "classes"

    def matrices(self, filled: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For forests that take no text: a level becomes its rank. If `filled`, a gap is less than any value."""
        both = pl.concat([self.X, self.X_test]).with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64)
        matrix = (both.select(pl.all().fill_null(pl.all().min() - 1)) if filled else both).to_numpy(order="c")
        return matrix[: len(self.X)], matrix[len(self.X) :]

    def sites_or(self, n_sites: int) -> np.ndarray:
        """The real sites, or this many even ones."""
        return np.arange(len(self.X)) % n_sites if self.sites is None else self.sites

    def fit(self, sites: np.ndarray | None, **settings: Any) -> Any:
        return ESTIMATORS[self.outcome](**settings).fit(self.X, self.y, sites=sites)

    def write_study(self, path: Path) -> Path:
        """A study file with the levels and ranges, as `exchanges` needs it. They are taken from the rows."""
        table = pl.concat([with_outcome(self.X, self.y), with_outcome(self.X_test, self.y_test)])
        keys = {"classes": ["label"], "number": ["target"], "survival": ["time", "event"]}[self.outcome]
        names = table.columns[self.X.width :]
        lines = [f'{key} = "{name}"' for key, name in zip(keys, names, strict=True)]
        lines.append(f"features = {json.dumps(self.X.columns)}")
        for column in table:
            if column.dtype == pl.String or (column.name == names[-1] and self.outcome != "number"):
                rule = f"levels = {json.dumps(column.drop_nulls().unique().sort().cast(pl.String).to_list())}"
            else:
                rule = f"range = [{column.min()}, {column.max() + (column.min() == column.max())}]"
            lines += [f"[columns.{json.dumps(column.name)}]", rule]
        path.write_text("\n".join(lines))
        return path


def with_outcome(X: pl.DataFrame, y: Any) -> pl.DataFrame:
    return X.hstack(y) if isinstance(y, pl.DataFrame) else X.with_columns(label=y)


@cache
def read(folder: Path, name: str) -> pl.DataFrame:
    return pl.read_csv(Path(folder, f"{name}.csv.gz"), infer_schema_length=None)


def shuffled(table: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    return table.sample(fraction=1, shuffle=True, seed=seed)


def thinned(table: pl.DataFrame, share: float, seed: int) -> pl.DataFrame:
    """With so few rows of the rarer of two classes that it has this share."""
    table = table.with_columns(label=(pl.len().over("label") < len(table) / 2).cast(int))
    common, rare = table.filter(label=0), table.filter(label=1)
    return pl.concat([common, rare.sample(round(len(common) * share / (1 - share)), seed=seed)])


def split(table: pl.DataFrame, seed: int = 0, most_rows: int | None = None, outcome: str = "classes") -> Split:
    """A quarter of the rows is held out, and so is a quarter of each class. Classes of under four rows are left out."""
    table = table.sample(min(most_rows or len(table), len(table)), shuffle=True, seed=seed)
    if outcome == "classes":
        table = table.filter(pl.len().over("label") >= 4).with_columns(pl.col("label").rank("dense").cast(int) - 1)
    strata = table["label"].to_numpy() if outcome == "classes" else None
    train, test = train_test_split(np.arange(len(table)), test_size=0.25, random_state=seed, stratify=strata)
    return split_at(table, train, test, outcome)


def split_at(table: pl.DataFrame, train: np.ndarray, test: np.ndarray, outcome: str) -> Split:
    names = ["time", "event"] if outcome == "survival" else ["label"]
    X, y = table.drop(*names, "site", strict=False), table[names] if len(names) > 1 else table["label"].to_numpy()
    sites = table["site"].to_numpy()[train] if "site" in table else None
    return Split(X[train], y[train], sites, X[test], y[test], outcome)


def public(folder: Path, name: str, seed: int = 0, most_rows: int | None = None) -> Split:
    outcome = {"regression": "number", "survival": "survival"}.get(name.split("/")[0], "classes")
    return split(read(folder, name), seed, most_rows, outcome)


def made_up(outcome: str, n_rows: int, n_columns: int = 20, n_classes: int = 2) -> Split:
    """So many training rows of normal columns, of which eight matter. For survival, `n_classes` counts the causes."""
    random, n_all = np.random.default_rng(0), n_rows * 4 // 3
    X = random.standard_normal((n_all, n_columns)).round(3)
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) + random.normal(size=n_all) / 2
    if outcome == "survival":
        event, censoring = random.exponential(np.exp(-signal / 3)), random.exponential(2, n_all)
        causes = random.integers(1, n_classes + 1, n_all)
        y = {"time": np.minimum(event, censoring), "event": causes * (event < censoring)}
    else:
        y = {"label": signal if outcome == "number" else signal.argsort().argsort() * n_classes // n_all}
    return split_at(pl.DataFrame(X).with_columns(**y), *np.split(np.arange(n_all), [n_rows]), outcome)


def predictions(model: Any, X: Any) -> np.ndarray:
    """With two classes, the risks."""
    return model.predict_proba(X)[:, 1] if len(getattr(model, "classes_", ())) == 2 else model.predict(X)


def score(rows: Split, predicted: np.ndarray) -> float:
    """In points: the C-index, R squared, the AUC, or with over two classes the accuracy."""
    if rows.outcome == "survival":
        return 100 * c_index(rows.y_test["time"].to_numpy(), rows.y_test["event"].to_numpy() > 0, predicted)
    if rows.outcome == "number":
        return 100 * r2_score(rows.y_test, predicted)
    return 100 * (roc_auc_score if rows.y.max() == 1 else accuracy_score)(rows.y_test, predicted)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for line in header, ["---", *["--:"] * (len(header) - 1)], *rows:
        print("|", " | ".join(map(str, line)), "|")
    print(flush=True)


def print_details(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table for the terminal only. The manual gets its summary, which `print_table` prints."""
    with redirect_stdout(sys.stderr):
        print_table(header, rows)


def _write_on_pages(part: str, text: str) -> None:
    marked = re.compile(rf"(?s)(<!-- {Path(sys.argv[0]).stem} {part} -->\n\n).*?(?=<!-- end -->)")
    for page in DOCS.glob("*.md"):
        if found := marked.search(old := page.read_text()):
            page.write_text(old[: found.end(1)] + text + old[found.end() :])


def run_parts(parts: dict[str, Callable], description: str, **needs: str) -> None:
    """The command line of a benchmark whose parts each print tables, given the data folder.

    `needs` has the help of each further path that the parts take, by its name.
    """
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help=__doc__)
    for name, text in needs.items():
        parser.add_argument(f"--{name}", type=Path, required=True, help=text)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    marks = "<!-- SCRIPT PART --> and <!-- end -->"
    parser.add_argument("--write", action="store_true", help=f"put the summaries in docs/, between {marks}")
    options = parser.parse_args()
    warnings.simplefilter("ignore", Notice)
    failed = []
    for part in options.only:
        start = time.perf_counter()
        try:
            with redirect_stdout(io.StringIO()) as printed:
                parts[part](options.folder, *(getattr(options, name).absolute() for name in needs))
        except Exception:  # the other parts are still worth their time
            traceback.print_exc()
            failed.append(part)
            continue
        print(f"{part}, in {time.perf_counter() - start:.0f} s:\n\n{printed.getvalue()}", end="", flush=True)
        if options.write:
            _write_on_pages(part, printed.getvalue())
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}.")
