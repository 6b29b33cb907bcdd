"""A real job of three sites on loopback, from start to model, beside NVFlare's federated XGBoost.

It needs Linux with `unshare` and `ip`, and the extra `network`.
"""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
from public_tables import Split, print_table, public, run_parts, with_outcome
from timing import process_seconds

from relayforest import load, partition
from relayforest.runtime.network.loopback import free_port, running_command
from relayforest.runtime.parties.authority import Authority
from relayforest.runtime.parties.kits import COORDINATOR

SITES = "site-1", "site-2", "site-3"
BOOSTING_ROUNDS = 100
# XGBoost's inner server listens on every interface.
LOOPBACK_ALONE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def xgboost_job(rows: Split, dealt: np.ndarray, folder: Path, python: Path) -> dict:
    parts = zip((rows.y, rows.y_test), rows.matrices(), strict=True)
    train, test = (pl.DataFrame(np.column_stack(part)).fill_nan(None) for part in parts)
    test.write_csv(folder / "test.csv", include_header=False)
    for number, site in enumerate(SITES):
        (folder / site).mkdir()
        train.filter(dealt == number).write_csv(folder / site / "train.csv", include_header=False)
        test.gather_every(len(SITES), number).write_csv(folder / site / "valid.csv", include_header=False)
    script, start = Path(__file__).absolute().parent / "peers/xgboost_job.py", time.time()
    process_seconds([*LOOPBACK_ALONE, python, script, folder, BOOSTING_ROUNDS], folder, no_proxy="*")
    found = json.loads((folder / "result.json").read_text())
    return found | {"seconds": found["written"] - start}


def own_job(rows: Split, dealt: np.ndarray, kits: Path, *options: str, by_folder: bool = False) -> dict:
    Authority.found(kits, "localhost", free_port(), list(SITES), days=60)
    commands = {COORDINATOR: ["coordinator", kits / COORDINATOR, "--json", *options]}
    for number, site in enumerate(SITES):
        with_outcome(rows.X, rows.y).filter(dealt == number).write_csv(kits / f"{site}.csv")
        commands[site] = ["site", kits / site, kits / f"{site}.csv", "--allow-exact"]
    start = time.time()
    with ExitStack() as stack:
        running = []
        for name, words in commands.items():
            words += ["--label", "label", "--jobs", 1, "-o", kits / f"{name}.forest"]
            words += ["--folder", kits / "exchange"] if by_folder else []
            running.append(stack.enter_context(running_command(words, kits / f"{name}.out")))
        failed, printed = running[0].wait(), (kits / f"{COORDINATOR}.out").read_text()
        if failed:
            raise SystemExit(printed)
    summary = json.JSONDecoder().raw_decode(printed, printed.index("{\n"))[0]
    model = load(kits / f"{COORDINATOR}.forest")
    traffic = {} if by_folder else {"bytes": max(summary["bytes_from"].values()), "rounds": summary["rounds"]}
    return traffic | {
        "seconds": max(path.stat().st_mtime for path in kits.glob("*.forest")) - start,
        "accuracy": model.score(rows.X_test, rows.y_test),
        "trees": model.n_estimators_,
    }


def adult(folder: Path, python: Path) -> None:
    rows = public(folder, "adult")
    dealt = partition.dirichlet(rows.y, len(SITES), 0.5, random_state=0)
    for exact in False, True:  # so that no job waits for the compiler
        rows.fit(dealt, exact=exact)
    with tempfile.TemporaryDirectory() as scratch:
        peer = xgboost_job(rows, dealt, Path(scratch), python)
        jobs = {
            "NVFlare's XGBoost": peer,
            "relayforest, default": own_job(rows, dealt, Path(scratch, "default")),
            "relayforest, exact": own_job(rows, dealt, Path(scratch, "exact"), "--exact"),
            "relayforest, default, in a watched folder": own_job(rows, dealt, Path(scratch, "folder"), by_folder=True),
        }
    lines = []
    for name, job in jobs.items():
        speed = f"{job['seconds']:.1f}", f"{peer['seconds'] / job['seconds']:.1f}"
        traffic = (f"{job['bytes'] / 1e6:.1f}", f"{job['rounds']:,}") if "bytes" in job else ("", "")
        lines.append([name, job["trees"], *speed, f"{job['accuracy']:.1%}", *traffic])
    print_table(["Job", "Trees", "Seconds", "Times as fast", "Accuracy", "MB from a site", "Rounds"], lines)


if __name__ == "__main__":
    run_parts({"adult": adult}, __doc__, xgboost="a Python with nvflare==2.9.0, tensorboard and xgboost==3.2.0")
