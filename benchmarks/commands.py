"""The time of each feature through Python and as a command, and of starting. Part of speed.py."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from public_tables import ESTIMATORS, made_up, print_details, print_table, with_outcome
from timing import PROGRAM, fastest, process_seconds, seconds

from relayforest import compare, load

SMALL, LARGE = 1_000, 10_000
IN_THE_MANUAL = "Train classes", "With `exact`", "With leave-site-out", "Predict classes", "`compare`, one repeat"


def _features(n_rows: int, folder: Path) -> dict[str, tuple[Callable | None, str | None]]:
    """Each feature's call in Python, and its command in this folder."""
    tables, sites = {outcome: made_up(outcome, n_rows) for outcome in ESTIMATORS}, np.arange(n_rows) % 4
    models = {outcome: rows.fit(sites) for outcome, rows in tables.items()}
    for outcome, rows in tables.items():
        with_outcome(rows.X, rows.y).with_columns(site=sites).write_csv(folder / f"{outcome}.csv")
        models[outcome].save(folder / f"{outcome}.forest")
    rows, model = tables["classes"], models["classes"]
    with_outcome(new := rows.X_test, rows.y_test).write_csv(folder / "new.csv")
    new[:10].write_csv(folder / "ten.csv")
    fit, study = partial(rows.fit, sites), rows.write_study(folder / "study.toml")
    table = "classes.csv --site-column site --label label"
    train, other = f"train {table} -o out", "--site-column site -o out"
    return {
        "Train classes": (fit, train),
        "With `exact`": (partial(fit, exact=True), f"{train} --exact"),
        "With `epsilon=1`": (partial(fit, epsilon=1), f"{train} --epsilon 1"),
        "With `exchanges=4`": (partial(fit, exchanges=4, study=study), f"{train} --exchanges 4 --study study.toml"),
        "With `oob_score`": (partial(fit, oob_score=True), f"{train} --oob"),
        "With leave-site-out": (partial(fit, validate="leave-site-out"), f"{train} --validate leave-site-out"),
        "Train a number": (partial(tables["number"].fit, sites), f"train number.csv --target label {other}"),
        "Train survival": (
            partial(tables["survival"].fit, sites),
            f"train survival.csv --time time --event event {other}",
        ),
        "Predict classes": (partial(model.predict_proba, new), "predict classes.forest new.csv"),
        "Predict intervals": (
            partial(models["number"].predict_interval, new),
            "predict number.forest new.csv --level 0.9",
        ),
        "Predict survival at two times": (
            partial(models["survival"].predict_survival, new, [0.5, 1]),
            "predict survival.forest new.csv --at 0.5,1",
        ),
        "Explain ten rows": (
            partial(model.explain, new[:10], new),
            "predict classes.forest ten.csv --explain --background new.csv",
        ),
        "Load, or `describe`": (partial(load, folder / "classes.forest"), "describe classes.forest"),
        "`export`": (partial(model.export, folder / "out.onnx"), "export classes.forest -o out.onnx"),
        "`evaluate`": (None, "evaluate classes.forest new.csv"),
        "`calibrate`": (None, "calibrate classes.forest new.csv -o out"),
        "`report`": (None, "report classes.forest new.csv --held-out -o out.html"),
        "`audit`, one repeat": (None, f"audit {table} --repeats 1"),
        "`compare`, one repeat": (partial(compare, rows.X, rows.y, sites, repeats=1), f"compare {table} --repeats 1"),
    }


def features(_: Path) -> None:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        on_small, lines = _features(SMALL, Path(small)), []
        for name, (call, command) in _features(LARGE, Path(large)).items():
            # The first call on the small table pays for imports.
            calls = [fastest({name: on_small[name][0]}, 2, np.inf)[name], seconds(call)] if call else []
            cells = [f"{taken:.3f}" for taken in calls] or ["", ""]
            lines.append([name, *cells, f"{process_seconds([*PROGRAM, *command.split()], Path(large)):.1f}"])
    print_details(["Seconds", f"Python, {SMALL:,} rows", f"Python, {LARGE:,} rows", f"Command, {LARGE:,} rows"], lines)
    summary = [[name, *cells] for name, _, *cells in lines if name in IN_THE_MANUAL]
    rest = zip(*(cells for name, _, *cells in lines if name not in IN_THE_MANUAL), strict=True)
    summary.append(["The slowest of the rest", *(max(filter(None, column), key=float) for column in rest)])
    print_table(["Seconds", "Python", "Command"], summary)


def many(_: Path) -> None:
    lines, two = [], made_up("classes", LARGE)
    cases = {"100 classes at 10 sites": (made_up("classes", LARGE, n_classes=100), 10), "100 sites": (two, 100)}
    for name, (rows, n_sites) in cases.items():
        fit = partial(rows.fit, rows.sites_or(n_sites))
        found = fastest({f"Train {name}": fit, "The same with `epsilon=1`": partial(fit, epsilon=1)}, 2)
        lines += [[work, f"{taken:.2f}"] for work, taken in found.items()]
    taken = seconds(partial(two.fit, two.sites_or(100), validate="leave-site-out"))
    lines.append(["Leave-site-out at 100 sites, which trains 101 models", f"{taken:.1f}"])
    with tempfile.TemporaryDirectory() as scratch:
        rows = made_up("classes", LARGE, n_classes=500)
        rows.fit(None, max_depth=8).save(Path(scratch, "m.forest"))
        with_outcome(rows.X_test, rows.y_test).write_csv(Path(scratch, "new.csv"))
        taken = process_seconds([*PROGRAM, "evaluate", "m.forest", "new.csv"], Path(scratch))
    lines.append(["The command `evaluate` on 500 classes", f"{taken:.1f}"])
    print_details(["Work", "Seconds"], lines)
    print_table(["Work", "Seconds"], [line for line in lines if "epsilon" not in line[0]])


def start_up(_: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rows, yardstick = made_up("classes", SMALL), "import pandas, sklearn.ensemble"
        rows.fit(rows.sites_or(4)).save(Path(scratch, "m.forest"))
        rows.X_test[:100].write_csv(Path(scratch, "new.csv"))
        own = "--help", "train --help", "predict m.forest new.csv"
        commands = {f"relayforest {words}": [*PROGRAM, *words.split()] for words in own}
        commands[f"python -c '{yardstick}'"] = [sys.executable, "-c", yardstick]
        found = fastest({name: partial(process_seconds, words, Path(scratch)) for name, words in commands.items()}, 3)
    print_table(["Command", "Seconds"], [[f"`{name}`", f"{taken:.2f}"] for name, taken in found.items()])


def first_run(_: Path) -> None:
    script = "import numpy as np, relayforest; X = np.random.default_rng(0).normal(size=(1000, 5)); "
    script += "relayforest.RelayForestClassifier().fit(X, X[:, 0] * X[:, 1] > 0, sites=np.arange(1000) % 4).predict(X)"
    train = [*PROGRAM, "train", "t.csv", "--label", "label", "-o", "m.forest"]
    rows, lines = made_up("classes", SMALL), []
    commands = {
        "`train` at four sites": [*train, "--site-column", "site"],
        "With `--exact`": [*train, "--site-column", "site", "--exact"],
        "`train` at one site": [*train, "--drop", "site"],
        "Python's `fit` at four sites, and `predict`": [sys.executable, "-c", script],
    }
    for name, words in commands.items():
        with tempfile.TemporaryDirectory() as scratch:
            with_outcome(rows.X, rows.y).with_columns(site=np.arange(SMALL) % 4).write_csv(Path(scratch, "t.csv"))
            run = partial(process_seconds, words, Path(scratch), NUMBA_CACHE_DIR=str(Path(scratch, "cache")))
            lines.append([name, f"{run():.1f}", f"{run():.1f}"])
    print_table(["Seconds", "First run", "Second run"], lines)
