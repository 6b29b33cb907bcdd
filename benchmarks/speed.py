"""The times of docs/performance.md that need no peer but oneDAL.

It needs Linux, an otherwise idle machine and `pip install scikit-learn-intelex`.
"""

import ctypes
import gc
import pickle
import re
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from commands import features, first_run, many, start_up
from public_tables import ESTIMATORS, MODES, Split, made_up, print_details, print_table, public, run_parts
from reading import reading
from sklearn.ensemble import RandomForestClassifier
from sklearnex.ensemble import RandomForestClassifier as OneDal
from timing import CORES, fastest, geometric_mean, seconds

from relayforest import RelayForestClassifier

TUNED = "german_credit", "madelon", "splice", "spambase", "satellite", "dry_bean", "letter", "electricity", "adult"
UNTUNED = "soybean", "waveform", "optdigits", "mushroom", "pendigits", "bank", "diabetes130", "skin"
MADE_UP = {"made up, wide": (5_000, 300, 5), "made up, tall": (50_000, 20, 2)}  # rows, columns and classes
OURS = "One site", "Ten sites", "Ten sites, exact"
BASE_ROWS = 10_000


def _side_by_side(rows: Split) -> dict[str, dict[str, float]]:
    # With a missing value, oneDAL silently hands the work to scikit-learn.
    (X, test), y, sites = rows.matrices(filled=True), rows.y, np.arange(len(rows.y)) % 10
    models = {name: RelayForestClassifier(random_state=0, exact="exact" in name or "auto") for name in OURS}
    fits = {name: partial(models[name].fit, X, y, sites=None if name == "One site" else sites) for name in OURS}
    models["oneDAL"] = OneDal(n_jobs=CORES, random_state=0)
    found = {"fit": fastest(fits | {"oneDAL": partial(models["oneDAL"].fit, X, y)})}
    assert hasattr(models["oneDAL"], "_onedal_estimator"), "oneDAL did not do the work"
    found["predict"] = fastest({name: partial(model.predict, test) for name, model in models.items()}, 7, 2)
    found["accuracy"] = {name: model.score(test, rows.y_test) for name, model in models.items()}
    found["size"] = {"scikit-learn": len(pickle.dumps(RandomForestClassifier(n_jobs=CORES, random_state=0).fit(X, y)))}
    with tempfile.TemporaryDirectory() as scratch:
        for name in OURS:
            models[name].save(path := Path(scratch, "m.forest"))
            found["size"][name] = path.stat().st_size
    return found


def peers(folder: Path) -> None:
    tables = {name: public(folder, name) for name in TUNED} | {f"{name}*": public(folder, name) for name in UNTUNED}
    tables |= {f"{name}*": made_up("classes", *shape) for name, shape in MADE_UP.items()}
    for n_classes in 2, 3:  # loads the kernels
        _side_by_side(made_up("classes", 600, 8, n_classes))
    found = {name: _side_by_side(rows) for name, rows in tables.items()}
    _print_summary(found, [name for name, rows in tables.items() if len(rows.y) > 2000])

    names, lines = [*OURS, "oneDAL"], []
    for table, one in found.items():
        shape = f"{len(tables[table].y):,} x {tables[table].X.width}, {tables[table].y.max() + 1}"
        lines.append([table, shape, *(f"{1e3 * one['fit'][n]:,.0f} ({one['accuracy'][n]:.1%})" for n in names)])
    print_details(["Training, ms (accuracy)", "Rows x columns, classes", *names], lines)
    lines = [[table, *(f"{1e3 * one['predict'][n]:,.1f}" for n in names)] for table, one in found.items()]
    print_details(["Predicting the test rows, ms", *names], lines)
    names = [*OURS, "scikit-learn"]
    lines = [[table, *(f"{one['size'][n] / 1e6:,.2f}" for n in names)] for table, one in found.items()]
    print_details(["Model file, MB", *names], lines)


def _print_summary(found: dict[str, dict[str, dict[str, float]]], large: list[str]) -> None:
    comparisons = {
        "Training, times as fast as oneDAL": ("fit", "oneDAL", list(found)),
        "On tables not tuned on": ("fit", "oneDAL", [name for name in found if name.endswith("*")]),
        "On tables of over 2,000 rows": ("fit", "oneDAL", large),
        "Prediction, times as fast as oneDAL": ("predict", "oneDAL", list(found)),
        "File, times as small as scikit-learn's": ("size", "scikit-learn", list(found)),
    }
    lines = []
    for title, (measure, peer, names) in comparisons.items():
        ratios = ({name: found[name][measure][peer] / found[name][measure][ours] for name in names} for ours in OURS)
        lines.append([title, *map(_mean_and_worst, ratios)])
    lost = 100 * np.array([[one["accuracy"]["oneDAL"] - one["accuracy"][n] for one in found.values()] for n in OURS])
    cells = (f"{one.mean():z.1f} ({list(found)[one.argmax()].rstrip('*')}: {one.max():.0f})" for one in lost)
    lines.append(["Points of accuracy lost to oneDAL", *cells])
    longest = (max(one["fit"][ours] for one in found.values()) for ours in OURS)
    print_table(["Measure", *OURS], [*lines, ["Longest training, seconds", *(f"{taken:.1f}" for taken in longest)]])


def _mean_and_worst(ratios: dict[str, float]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    return f"**{geometric_mean(list(ratios.values())):.2f}** ({worst.rstrip('*')}: {ratios[worst]:.2f})"


def _resident_megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _cost(rows: Split, n_sites: int, settings: dict) -> np.ndarray:
    """The seconds of a fit, and the most memory that it added."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the fit would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _resident_megabytes("VmRSS")
    taken = seconds(partial(rows.fit, rows.sites_or(n_sites), random_state=0, **settings))
    return np.array([taken, _resident_megabytes("VmHWM") - before])


def scale(_: Path) -> None:
    lines, grown = [], ("Rows", "Columns", "Classes or causes", "Sites")
    factors: dict[tuple[str, str], list[float]] = defaultdict(list)
    megabytes: dict[str, list[float]] = defaultdict(list)
    for outcome in ESTIMATORS:
        base = np.array([BASE_ROWS, 20, 3 if outcome == "classes" else 1, 10])
        for mode, settings in MODES.items():
            rows = made_up(outcome, *base[:3])
            _cost(rows, base[3], settings)  # loads the kernels
            least = _cost(rows, base[3], settings)
            lines.append([f"{outcome.capitalize()}, {mode.lower()}", "{:.2f} s, {:,.0f} MB".format(*least)])
            for name, (*shape, n_sites) in zip(grown, base * (1 + 9 * np.eye(4, dtype=int)), strict=True):
                if outcome == "number" and name.startswith("Classes"):
                    lines[-1].append("")
                else:
                    cost = _cost(made_up(outcome, *shape), n_sites, settings)
                    lines[-1].append(f"{cost[0]:.2f} s ({cost[0] / least[0]:.1f}), {cost[1]:,.0f} MB")
                    factors[mode, name].append(cost[0] / least[0])
                    megabytes[mode].append(cost[1])
    header = [f"{name} x 10" for name in grown]
    print_details(["Outcome", "At first", *header], lines)
    worst = [
        [mode, *(f"{max(factors[mode, name]):.1f}" for name in grown), f"{max(megabytes[mode]):,.0f}"] for mode in MODES
    ]
    print_table(["Times as long", *header, "Most MB"], worst)


if __name__ == "__main__":
    run_parts({part.__name__: part for part in (peers, scale, many, features, start_up, first_run, reading)}, __doc__)
