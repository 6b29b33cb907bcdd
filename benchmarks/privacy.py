"""The figures of docs/privacy.md. FOLDER holds NAME.csv.gz files with the class in `label`.

    python benchmarks/privacy.py budget FOLDER [--peer PYTHON]   accuracy under a budget, beside diffprivlib
    python benchmarks/privacy.py leak FOLDER                     the readings of `audit` in each mode
    python benchmarks/privacy.py masks FOLDER                    the work that masks add, with no network
    python benchmarks/privacy.py loopback FOLDER [--sites N]     the real commands, with and without masks

PYTHON is that of an environment with diffprivlib.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from public_tables import print_table, read, split
from sklearn.metrics import roc_auc_score

from relayforest import RelayForestClassifier, partition
from relayforest.errors import Notice
from relayforest.estimators.inputs import training_set
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.federation import Federation
from relayforest.protocol.masks.federation import MaskedFederation
from relayforest.research.leaks import READERS, paired_tests, trainer
from relayforest.runtime.local import carry, simulated_sites
from relayforest.runtime.network.loopback import free_port, running_command
from relayforest.runtime.parties.authority import Authority
from relayforest.runtime.wired import Traffic, WiredSite
from relayforest.settings import Settings, preset
from relayforest.threads import ONE_THREAD

N_SITES = 10
EPSILONS = 0.1, 0.3, 1, 3, 8


def dealt(folder, name, seed, most_rows=None):
    """The split, and each training row's site."""
    rows = split(read(folder, name), seed, most_rows)
    return rows, partition.iid(rows.y, N_SITES, random_state=seed)


def peer_accuracies(python, rows):
    with tempfile.TemporaryDirectory() as folder:
        X, X_test = map(np.nan_to_num, rows.matrices())  # it takes no missing value
        np.savez(path := Path(folder, "rows.npz"), X=X, y=rows.y, X_test=X_test, y_test=rows.y_test)
        command = [python, Path(__file__).with_name("privacy_peer.py"), path, *map(str, EPSILONS)]
        return [float(word) for word in subprocess.check_output(command).split()]


def budget(options):
    lines = []
    for name in "adult", "electricity", "dry_bean":
        runs = np.full((options.runs, len(EPSILONS), 4), np.nan)
        for seed, run in enumerate(runs):
            rows, sites = dealt(options.folder, name, seed)
            X, y, _, X_test, y_test = rows
            for epsilon, figures in zip(EPSILONS, run, strict=True):
                start = time.process_time()
                model = RelayForestClassifier(epsilon=epsilon, random_state=seed).fit(X, y, sites=sites)
                seconds, risks = time.process_time() - start, model.predict_proba(X_test)
                auc = roc_auc_score(y_test, risks[:, 1] if risks.shape[1] == 2 else risks, multi_class="ovr")
                figures[:3] = model.score(X_test, y_test), auc, seconds
            if options.peer:
                run[:, 3] = peer_accuracies(options.peer, rows)
        largest = np.bincount(y_test).max() / len(y_test)
        for epsilon, means, lowest in zip(EPSILONS, runs.mean(axis=0), runs[:, :, 0].min(axis=0), strict=True):
            accuracy, auc, seconds, peer = means
            cells = f"{accuracy:.1%}", f"{lowest:.1%}", f"{auc:.3f}", f"{seconds:.1f}", f"{peer:.1%}", f"{largest:.1%}"
            lines.append([name, epsilon, *cells])
    print_table(["Table", "Epsilon", "Accuracy", "Lowest", "AUC", "CPU seconds", "diffprivlib", "Largest class"], lines)


def leak(options):
    models = {"default": Settings(), "epsilon 1": Settings(epsilon=1), "exact": Settings(exact=True)}
    models["classic"], lines = Settings(**preset("classic")), []
    for name in "heart", "german_credit", "adult", "electricity":
        rows = split(read(options.folder, name), 0, 8000)
        data = training_set(rows.X, rows.y, partition.iid(rows.y, 4, random_state=0))
        for title, settings in models.items():
            found = paired_tests(data.by_site(), trainer(settings, data.given), np.random.default_rng(0))
            right = {reading.reader: f"{reading.right.value:.0%}" for reading in found}
            lines.append([name, title, found[0].people, *map(right.get, READERS)])
    print_table(["Table", "Model", "People probed", *map(str.capitalize, READERS)], lines)


def through_the_wire(data, kind):
    """The CPU seconds of all parties, with every message encoded and checked; and the megabytes from a site."""
    sites = {name: WiredSite(site) for name, site in simulated_sites(data.by_site(), 0, ONE_THREAD).items()}
    coordinator, traffic = Coordinator(kind(sites), Settings(random_state=0), data.given), Traffic()
    start, counting = time.process_time(), []

    def count(requests, replies):
        before = time.process_time()
        traffic(requests, replies)
        counting.append(time.process_time() - before)

    carry(coordinator.run(), sites, ONE_THREAD, count)
    return time.process_time() - start - sum(counting), traffic.sent.total() / len(sites) / 1e6


def masks(options):
    lines = []
    for name in "adult", "letter":
        X, y, *_ = split(read(options.folder, name))
        for n_sites in 3, 10:
            data, kinds = training_set(X, y, np.arange(len(y)) % n_sites), (Federation, MaskedFederation)
            runs = [[through_the_wire(data, kind) for kind in kinds] for _ in range(options.runs)]
            lines.append([name, n_sites, *(f"{value:.2f}" for value in np.min(runs, axis=0).T.ravel())])
    print_table(["Table", "Sites", "CPU seconds", "Masked", "MB from a site", "Masked"], lines)


def on_loopback(folder, files, *options):
    """The seconds from start to end, the CPU seconds of all processes, and the coordinator's summary."""
    kits, before, start = folder / "kits", resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    Authority.found(kits, "localhost", free_port(), list(files), days=60)
    commands = {name: ["site", kits / name, file, "--jobs", 1, "--allow-unmasked"] for name, file in files.items()}
    commands["coordinator"] = ["coordinator", kits / "coordinator", "-o", folder / "m.forest", "--json", *options]
    with ExitStack() as stack:
        running = [
            stack.enter_context(running_command([*words, "--label", "label", "--seed", 0], folder / name))
            for name, words in commands.items()
        ]
        if any(process.wait() for process in reversed(running)):
            raise SystemExit((folder / "coordinator").read_text())
    after, printed = resource.getrusage(resource.RUSAGE_CHILDREN), (folder / "coordinator").read_text()
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.perf_counter() - start, cpu, json.loads(printed[printed.index("{\n") :])


def loopback(options):
    lines = []
    for name in "adult", "letter":
        X, y, *_ = split(read(options.folder, name))
        with tempfile.TemporaryDirectory() as scratch:
            files = {f"s{site}": Path(scratch, f"s{site}.csv") for site in range(options.sites)}
            for site, path in enumerate(files.values()):
                X.with_columns(label=y).gather_every(options.sites, site).write_csv(path)
            runs, models = {"off": [], "on": []}, set()
            for turn in range(options.runs):
                for word, figures in runs.items():
                    (folder := Path(scratch, f"{word}{turn}")).mkdir()
                    seconds, cpu, summary = on_loopback(folder, files, *["--no-masking"] * (word == "off"))
                    figures.append([seconds, cpu, np.mean(list(summary["bytes_from"].values())) / 1e6])
                    models.add((folder / "m.forest").read_bytes())
        for word, figures in runs.items():
            medians = (f"{value:.1f}" for value in np.median(figures, axis=0))
            lines.append([name, options.sites, word, *medians, len(models) == 1])
    print_table(["Table", "Sites", "Masks", "Seconds", "CPU seconds", "MB from a site", "Same model"], lines)


if __name__ == "__main__":
    parts = {"budget": budget, "leak": leak, "masks": masks, "loopback": loopback}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer")
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--runs", type=int, default=5)
    warnings.simplefilter("ignore", Notice)
    chosen = parser.parse_args()
    parts[chosen.part](chosen)
