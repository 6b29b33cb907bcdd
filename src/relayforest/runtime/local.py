"""The carrier for sites in this process: it hands requests over as they are."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from relayforest import tuning
from relayforest.data.rows import Rows
from relayforest.diagnostics.mismatches import mismatches, notice_mismatches
from relayforest.diagnostics.withheld import notice_withheld
from relayforest.errors import DataError, SettingsError, notice
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_SITES
from relayforest.protocol.coordinator import seeded
from relayforest.protocol.jobs.runner import ForestRunner
from relayforest.protocol.messages import Request, Result, Steps
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.pool import POOL
from relayforest.protocol.training.defaults import resolved_vote
from relayforest.protocol.training.warm import continued
from relayforest.runtime.first_run import compile_on_two_cores
from relayforest.runtime.simulation import Pool, simulated_sites
from relayforest.settings import Settings
from relayforest.study.checks import require_stated_unit
from relayforest.study.folds import ValidationScheme
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD, Workers, one_blas_thread

Watcher = Callable[[Mapping[str, Request], Mapping[str, Any]], None]  # is shown each round's requests and replies

_UNEVEN_WEIGHTS = 10  # the ratio of the largest weight to the mean that gets a notice
_SLOW_SECONDS = 6e-4
_POSITIONS_A_BATCH = 1_600_000  # rows times trees. Each takes up to 25 bytes.
_COLUMNS_A_TREE = 25  # a larger table may take a byte a cell for them, so that threads wait less for each other


class Answering(Protocol):
    def answer(self, request: Request) -> Any: ...


def carry(
    steps: Steps[Result], sites: Mapping[str, Answering], workers: Workers, watch: Watcher | None = None
) -> Result:
    try:
        requests = next(steps)
        while True:
            replies = _replies(requests, sites, workers)
            if watch:
                watch(requests, replies)
            requests = steps.send(replies)
    except StopIteration as end:
        return end.value


def _replies(requests: Mapping[str, Request], sites: Mapping[str, Answering], workers: Workers) -> dict[str, Any]:
    """Threads are used only after a slow answer, since quick ones are mostly Python and hold the GIL."""

    def answer(site: str) -> Any:
        return sites[site].answer(requests[site])

    names, slow = list(requests), False
    answers: list[Any] = []
    while len(answers) < len(names) and not slow:
        start = time.perf_counter()
        answers.append(answer(names[len(answers)]))
        slow = time.perf_counter() - start > _SLOW_SECONDS
    return dict(zip(names, answers + workers.map(answer, names[len(answers) :]), strict=True))


def _batch_size(parts: Mapping[str, Rows], workers: Workers) -> int:
    """The trees to grow at a time: a multiple of the threads, in memory proportional to the table's."""
    tables = [rows.features for rows in parts.values()]
    warranted = 2 * workers.count + len(tables[0].names) // _COLUMNS_A_TREE
    size = max(_POSITIONS_A_BATCH // max(sum(table.n_rows for table in tables), 1), warranted)
    return size - size % workers.count


def _notice_uneven_weights(parts: Mapping[str, Rows]) -> None:
    weights = np.concatenate([np.empty(0), *(rows.weights for rows in parts.values() if rows.weights is not None)])
    if len(weights) and (ratio := weights.max() / weights.mean()) > _UNEVEN_WEIGHTS:
        notice(
            f"The largest row weight is {ratio:,.0f} times the mean. Noise must hide that row, so it costs as much as "
            f"if there were {ratio:,.0f} times fewer rows. Cap the weights."
        )


@one_blas_thread()
def train(
    parts: Mapping[str, Rows],
    settings: Settings,
    given: PublicSchema,
    workers: Workers = ONE_THREAD,
    progress: Callable[[float, float, str], None] | None = None,
    watch: Watcher | None = None,
    design: ValidationScheme | None = None,
    start: Forest | None = None,
    names_by_site: bool = False,
) -> Forest:
    """Train on each site's rows. `progress` is called with the share done, 1, and the stage.

    With a `design`, the forest holds the metrics of its validation. `start` is a model to add trees to. With
    `names_by_site`, each site pays for the names of its own levels, as a real one must.
    """
    if not 0 < len(parts) <= MAX_SITES:
        raise DataError(f"There are {len(parts):,} sites; training takes from 1 to {MAX_SITES:,}.")
    if start is not None and design is not None:
        raise SettingsError("A warm start cannot be validated: its first trees may have seen every fold.")
    terms = JobTerms.of(settings, parts, design, simulated=True)
    if start is not None:
        if (going_on := continued(start, settings, len(parts))) is None:
            return start
        settings = going_on
    for rows in parts.values() if terms.few_trips else ():
        require_stated_unit(rows.labels, given.rules)
    settings = seeded(settings)
    if terms.budget is not None:
        _notice_uneven_weights(parts)
    # A watcher is shown the rounds of a network, which grows all trees at once and asks each site for exact sums.
    batch_size = None if watch else _batch_size(parts, workers)
    job = ForestRunner(terms, settings, given, batch_size=batch_size, start=start, workers=workers)
    job.federation.pools_exact_sums, job.federation.pools_names = not watch, not names_by_site

    def after_round(requests: Mapping[str, Request], replies: Mapping[str, Any]) -> None:
        if watch:
            watch(requests, replies)
        if progress:
            stage, done = job.progress()
            progress(done, 1, stage)

    sites = simulated_sites(parts, settings.random_state or 0, workers, terms)
    if workers.count > 1:
        compile_on_two_cores(resolved_vote(settings, job.federation, given.kind), not terms.rho, len(parts) == 1)
    forest = carry(job.steps(), {**sites, POOL: Pool(sites, job.federation)}, workers, after_round)
    if terms.budget is not None:
        notice_withheld(forest.schema, list(parts.values()), tuning.MIN_LEVEL_ROWS)
    notice_mismatches(mismatches(forest, parts))
    return forest
