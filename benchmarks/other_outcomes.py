"""Numbers and survival on one site, beside the fastest forests for them.

It needs `pip install scikit-learn-intelex`. comprisk needs an older Numba, and so an environment of its own.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from public_tables import print_details, print_table, public, run_parts
from sklearnex.ensemble import RandomForestRegressor as OneDal
from timing import CORES, fastest, geometric_mean, process_seconds, seconds

from relayforest import RelayForestRegressor, RelayForestSurvival
from relayforest.outcomes.survival.censoring import c_index

NUMBERS = "abalone", "warfarin", "loans", "kc_housing", "diamonds"
SURVIVAL = "tcga_brca", "rotterdam_gbsg", "support2", "ist"
PEERS = Path(__file__).absolute().parent / "peers"


def _print(metric: str, found: dict[str, tuple[str, dict[str, tuple[float, float]]]]) -> None:
    """For each table, its shape and each forest's seconds and metric. Ours is the first."""
    lines, ratios = [], []
    for table, (shape, forests) in found.items():
        ours, *theirs = (taken for taken, _ in forests.values())
        ratios.append(min(theirs) / ours)
        cells = (f"{taken:.2f} ({value:.3f})" for taken, value in forests.values())
        lines.append([table, shape, *cells, f"{ratios[-1]:.2f}"])
    means = np.mean([[value for _, value in forests.values()] for _, forests in found.values()], axis=0)
    print_details([f"Seconds ({metric})", "Rows x columns", *forests, "Times as fast"], lines)
    speed = f"**{geometric_mean(ratios):.2f}** ({list(found)[np.argmin(ratios)]}: {min(ratios):.2f})"
    header = ["Times as fast", *(f"{metric}: {forest}" for forest in forests)]
    print_table(header, [[speed, *(f"{mean:.3f}" for mean in means)]])


def numbers(folder: Path, *_: Path) -> None:
    found = {}
    for name in NUMBERS:
        rows = public(folder, f"regression/{name}")
        X, test = rows.matrices(filled=True)
        models = {"relayforest": RelayForestRegressor(random_state=0), "oneDAL": OneDal(n_jobs=CORES, random_state=0)}
        if not found:
            models["relayforest"].fit(X, rows.y)  # loads the kernels
        taken = fastest({forest: partial(model.fit, X, rows.y) for forest, model in models.items()}, 3, 3)
        assert hasattr(models["oneDAL"], "_onedal_estimator"), "oneDAL did not do the work"
        scored = {forest: (taken[forest], model.score(test, rows.y_test)) for forest, model in models.items()}
        found[name] = "{:,} x {}".format(*X.shape), scored
    _print("R squared", found)


def survival(folder: Path, rscript: Path, python: Path) -> None:
    found = {}
    commands = {"grf": [rscript, PEERS / "survival_grf.R"], "comprisk": [python, PEERS / "survival_comprisk.py"]}
    for name in SURVIVAL:
        rows, model = public(folder, f"survival/{name}"), RelayForestSurvival(random_state=0)
        (X, test), (time, event) = rows.matrices(filled=True), rows.y_test.to_numpy().astype(float).T
        if not found:
            model.fit(X, rows.y)  # loads the kernels
        results = {"relayforest": [seconds(partial(model.fit, X, rows.y)), *model.predict(test)]}
        with tempfile.TemporaryDirectory() as scratch:
            np.savetxt(Path(scratch, "train.csv"), np.column_stack([rows.y.to_numpy(), X]), "%.10g", ",")
            np.savetxt(Path(scratch, "test.csv"), test, "%.10g", ",")
            for peer, words in commands.items():
                process_seconds([*words, scratch, CORES])
                results[peer] = np.loadtxt(Path(scratch, "result.txt"))
        scored = {forest: (one[0], c_index(time, event > 0, np.array(one[1:]))) for forest, one in results.items()}
        found[name] = "{:,} x {}".format(*X.shape), scored
    _print("C-index", found)


if __name__ == "__main__":
    parts = {"numbers": numbers, "survival": survival}
    run_parts(parts, __doc__, grf="an Rscript that has grf", comprisk="a Python that has comprisk")
