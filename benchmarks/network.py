"""What a job between real parties costs. Each class of a whole table is dealt to the sites in Dirichlet(0.5) shares.

traffic: rounds and bytes, from the parties' own code in one process. No network is needed.
link:    seconds from start to model for the real commands over NVFlare, on loopback and behind a throttled proxy.
folder:  trips, the files' sizes, and the CPU seconds of one run with --once, as the trips add up.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from public_tables import print_details, print_table, read, run_parts

from relayforest import partition
from relayforest.data.options import ReadOptions
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.runtime.network.loopback import free_port, running_command
from relayforest.runtime.parties.authority import Authority
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.identity import Identity
from relayforest.runtime.parties.kits import COORDINATOR, read_card
from relayforest.runtime.parties.ledger import STATE_VARIABLE
from relayforest.runtime.parties.sent_log import SentLog
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.runtime.parties.site_run import SiteRun
from relayforest.settings import Settings

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from throttled_proxy import throttled_proxy

TABLES, MODES = ("adult", "letter"), {"default": [], "exact": ["--exact"]}


@contextmanager
def federation(data, table, n_sites):
    """A folder of kits, with each site's table in its kit, and the sites' names."""
    rows, names = read(data, table), [f"site{number}" for number in range(n_sites)]
    dealt = partition.dirichlet(np.unique(rows["label"], return_inverse=True)[1], n_sites, 0.5, random_state=0)
    with tempfile.TemporaryDirectory() as scratch:
        Authority.found(kits := Path(scratch), "localhost", free_port(), names, 60)
        for number, name in enumerate(names):
            rows.filter(dealt == number).write_csv(kits / name / "rows.csv")
        os.environ[STATE_VARIABLE] = str(kits / "user-state")  # so that no trial counts in the user's ledgers
        yield kits, names


class Direct:
    """A carrier that hands the bytes to each site's own code."""

    trouble = ""

    def __init__(self, kits, names):
        self.sites = {name: self.site(name, kits / name) for name in names}

    @staticmethod
    def site(name, kit):
        config = SiteConfig(str(kit / "rows.csv"), Policy(), ReadOptions(), "label", name=name)
        log, identity = SentLog(kit / "sent.log"), Identity.of_kit(kit)
        return SiteRun(name, config, kit, log, lambda run: kit / "model", lambda text: None, identity=identity)

    def gather(self, sites, timeout):
        return set(sites)

    def exchange(self, requests, timeout, heard):
        return {name: self.sites[name].respond(data) for name, data in requests.items()}


def traffic(data):
    lines, most = [], {}
    for table, n_sites, mode in ((table, count, mode) for table in TABLES for count in (3, 10) for mode in MODES):
        with federation(data, table, n_sites) as (kits, names):
            job = TrainingJob("label", Settings(exact=mode == "exact", random_state=0), tuple(names))
            run, carrier = CoordinatorRun(job, kits / COORDINATOR, None, 1), Direct(kits, names)
            run.hand_over(carrier, run.compute(carrier))
        megabytes = (round(max(counted.values()) / 1e6, 1) for counted in (run.bytes_from, run.bytes_to))
        figures = [run.rounds, *megabytes]
        lines.append([table, n_sites, mode, *figures])
        most[table, mode] = list(map(max, figures, most.get((table, mode), figures)))
    header = ["Rounds", "Most MB from a site", "Most MB to a site"]
    print_details(["Table", "Sites", "Mode", *header], lines)
    print_table(["Table", "Mode", *header], [[*key, *figures] for key, figures in most.items()])


def commands(kits, names, mode):
    terms = ["--label", "label", "--allow-exact", "--jobs", 1]
    words = {name: ["site", kits / name, kits / name / "rows.csv", *terms] for name in names}
    job = ["--label", "label", "--seed", 0, *MODES[mode], "-o", kits / "model"]
    return {COORDINATOR: ["coordinator", kits / COORDINATOR, *job], **words}


def timed_job(data, table, mode, bits_a_second):
    """The seconds, and the bytes that went up the link."""
    with federation(data, table, 3) as (kits, names), ExitStack() as stack:
        proxy = stack.enter_context(throttled_proxy(read_card(kits / COORDINATOR).port, bits_a_second))
        address, start = f"http://127.0.0.1:{proxy.server_address[1]}", time.perf_counter()
        processes = [
            stack.enter_context(running_command(words, kits / "output", address))
            for words in commands(kits, names, mode).values()
        ]
        if processes[0].wait():
            raise SystemExit((kits / "output").read_text())
        return time.perf_counter() - start, proxy.up.n_bytes


def link(data):
    lines = []
    for table, mode in ("adult", "default"), ("adult", "exact"), ("letter", "default"):
        (fast, _), (slow, n_bytes) = (timed_job(data, table, mode, speed) for speed in (1e12, 2e6))
        lines.append([table, mode, f"{fast:.0f}", f"{slow:.0f}", f"{n_bytes / 1e6:.1f}"])
    print_table(["Three sites", "Mode", "Seconds on loopback", "Seconds at a shared 2 Mbit/s", "MB up the link"], lines)


def run_once(words, exchange):
    """Whether the party has finished, and the CPU seconds of its process."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    program = [sys.executable, "-m", "relayforest", *map(str, words), "--folder", exchange, "--once", "--json"]
    result = json.loads(subprocess.run(program, check=True, capture_output=True).stdout)
    return result["finished"], sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def folder(data):
    lines = []
    for table in TABLES:
        with federation(data, table, 3) as (kits, names):
            parties, seconds, finished = commands(kits, names, "default"), [], False
            while not finished:
                results = [run_once(words, kits / "exchange") for words in parties.values()]
                finished = results[0][0]
                seconds.append([results[0][1], max(each for _, each in results[1:])])
            sizes = (
                sum(path.stat().st_size for path in kits.glob(f"exchange/*{way}-site0*")) for way in ("from", "to")
            )
            spans = (f"{party[0]:.1f}, {np.median(party):.1f}, {max(party):.1f}" for party in np.transpose(seconds))
            lines.append([table, len(seconds) - 1, *(f"{size / 1e6:.1f}" for size in sizes), *spans])
    spans = (f"CPU s of {party}: first, median, most" for party in ("the coordinator", "a site"))
    print_table(["Three sites", "Trips", "MB from a site", "MB to a site", *spans], lines)


if __name__ == "__main__":
    run_parts({"traffic": traffic, "link": link, "folder": folder}, __doc__)
