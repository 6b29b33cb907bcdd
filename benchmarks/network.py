"""What a job costs on a network: python benchmarks/network.py DATA [TABLE...]

DATA holds TABLE.csv.gz, with the class in `label`. The engine's overhead is measured with real NVFlare on loopback.
Rounds and bytes are those of a default job with masked sums, on the whole table dealt to sites in Dirichlet(0.5)
shares of each class. The expected times follow from both, and leave out the sites' own computing.
"""

import statistics
import sys
import tempfile
import threading
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
from public_tables import print_table

from relayforest import partition
from relayforest.errors import Notice
from relayforest.privacy import masks
from relayforest.protocol.jobs.job import HandOver, Job
from relayforest.runtime import local
from relayforest.runtime.network.carrier import own_carrier
from relayforest.runtime.network.loopback import free_port
from relayforest.runtime.network.site_end import serve
from relayforest.runtime.parties.authority import Authority
from relayforest.runtime.parties.kits import COORDINATOR, hold_state, open_kit
from relayforest.runtime.site_files import read_sites
from relayforest.runtime.wired import Traffic
from relayforest.settings import Settings
from relayforest.tables.roles import SiteFiles
from relayforest.threads import ONE_THREAD

TABLES = ("letter", "adult")
ROUNDS = 50
ROUND_TRIP_SECONDS, BYTES_A_SECOND = 0.05, 20e6 / 8


class Echo:
    finished = False

    def respond(self, request):
        return request


class Overhead(NamedTuple):
    round: float  # the median, by the clock
    at_coordinator: float  # these two are CPU seconds a request
    at_site: float


def engine_overhead(n_sites):
    """Over rounds in which every site is sent 1 kB and returns it."""
    names, echo = [f"site{number}" for number in range(n_sites)], Echo()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        Authority.found(Path(folder), "localhost", free_port(), names, 60)
        for name in names:
            kit = open_kit(Path(folder, name), coordinator=False)
            state = stack.enter_context(hold_state(kit.folder))
            site = threading.Thread(target=serve, args=(kit, state, echo, lambda text: None), daemon=True)
            site.start()
            stack.callback(site.join, 30)
        kit = open_kit(Path(folder, COORDINATOR), coordinator=True)
        carrier = stack.enter_context(own_carrier(kit, stack.enter_context(hold_state(kit.folder)), lambda text: None))
        carrier.gather(names, 300)

        def timed_round():
            start = time.perf_counter()
            if len(carrier.exchange(dict.fromkeys(names, bytes(1000)), 300)) < n_sites:
                raise SystemExit("A site did not answer.")
            return time.perf_counter() - start

        timed_round()  # starts the job
        before = cpu_seconds(kit.folder)
        seconds = [timed_round() for _ in range(ROUNDS)]
        at_coordinator, at_sites = (cpu_seconds(kit.folder) - before) / (ROUNDS * n_sites)
        echo.finished = True
    return Overhead(statistics.median(seconds), at_coordinator, at_sites)


def cpu_seconds(coordinator_kit):
    """Of the coordinator's engine with this process, and of the sites' engines."""
    totals = np.array([time.process_time(), 0])
    for process in psutil.Process().children(recursive=True):
        totals[int(str(coordinator_kit) not in " ".join(process.cmdline()))] += sum(process.cpu_times()[:2])
    return totals


def traffic_of(rows, n_sites):
    dealt = partition.dirichlet(rows.labels.codes, n_sites, 0.5, random_state=0)
    parts = {f"site{number}": rows.take(np.flatnonzero(dealt == number)) for number in range(n_sites)}
    work, traffic = Job("label", Settings(random_state=0), tuple(parts)).runner(), Traffic()
    # A mask changes no message's size, and one process would have to draw those of every pair of sites.
    with mock.patch.object(masks, "add_masks"):
        forest = local.carry(work.steps(), local.simulated_sites(parts, 0, ONE_THREAD), ONE_THREAD, traffic)
    traffic(dict.fromkeys(parts, HandOver(forest)), dict.fromkeys(parts))
    return traffic


def main(folder, *tables):
    warnings.simplefilter("ignore", Notice)
    for n_sites in 3, 10:
        engine = engine_overhead(n_sites)
        print(
            f"With {n_sites} sites the engine takes {engine.round:.3f} s a round; of CPU for each request, "
            f"{engine.at_coordinator * 1e3:.1f} ms at the coordinator and {engine.at_site * 1e3:.1f} ms at the site."
        )

    lines = []
    for table in tables or TABLES:
        [rows] = read_sites(SiteFiles([Path(folder, f"{table}.csv.gz")], "label")).parts.values()
        for n_sites in 3, 10, 100:
            traffic = traffic_of(rows, n_sites)
            sent, received = traffic.sent.total(), traffic.received.total()
            waiting = traffic.rounds * (ROUND_TRIP_SECONDS + engine.at_site) + traffic.requests * engine.at_coordinator
            megabytes = (f"{total / n_sites / 1e6:.1f}" for total in (sent, received))
            seconds = (f"{waiting + moved / BYTES_A_SECOND:.0f}" for moved in (traffic.slowest, sent + received))
            lines.append([table, n_sites, traffic.rounds, f"{traffic.requests:,}", *megabytes, *seconds])
    print()
    print_table(
        ["Table", "Sites", "Rounds", "Requests", "MB from a site", "MB to a site", "Seconds", "With one shared link"],
        lines,
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    main(*sys.argv[1:])
