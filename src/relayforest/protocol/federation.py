"""The coordinator's view of the sites: whom it can ask, and totals over them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import msgspec
import numpy as np

from relayforest.errors import RelayForestError, notice
from relayforest.protocol.counts import Counts
from relayforest.protocol.messages import Failure, Request, Result, Steps, Sum
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.pool import POOL, PooledSum
from relayforest.protocol.row_sums import Noise, RowSum
from relayforest.protocol.side_by_side import interleaved
from relayforest.study.folds import HeldOut, sites_in


class SumBlocked(RelayForestError):
    """This total would reveal a site's counts or, after a site is lost, spend the budget twice."""


class Federation:
    """Takes totals without masks. A simulation asks the pooled site where it can, and mimics masked noise."""

    def __init__(self, sites: Iterable[str], min_sites: int | None = None, terms: JobTerms | None = None) -> None:
        self.invited = tuple(sorted(sites))  # a site's rank is its place here
        self.lost: list[str] = []
        self.held_out: HeldOut = None
        self.terms = terms or JobTerms(self.invited)
        self.pools_exact_sums = False  # whether a simulation asks the pooled site: quicker, with the same totals
        self.pools_names = self.terms.simulated  # the pooled site can name rarer levels than real sites could
        self._min_sites = min_sites
        self._dismissed: dict[HeldOut, list[str]] = defaultdict(list)  # from each training
        self._finished: set[str] = set()  # the loops that the model's own training has left

    @property
    def sites(self) -> list[str]:
        """Those that take part in the present training."""
        out = {*self.lost, *self._dismissed[None], *self._dismissed[self.held_out], *sites_in(self.held_out)}
        return [site for site in self.invited if site not in out]

    @property
    def simulated(self) -> bool:
        return self.terms.simulated

    @property
    def alone(self) -> bool:
        """Whether there is just one site, and its owner is the coordinator too."""
        return self.simulated and len(self.invited) == 1

    @property
    def rho(self) -> float:
        """A person's allowance for the present training. It is 0 in an exact job."""
        return self.terms.rho_without(self.held_out)

    def sigma(self, noise: Noise | None) -> float:
        """The standard deviation of the noise in a total, with every site's share added."""
        return noise.sigma * (len(self.sites) / max(self._n_sharing_noise() - 1, 1)) ** 0.5 if noise else 0.0

    def may_have(self, rows: str) -> bool:
        """False if the sites have said that none has such rows, which saves asking."""
        return True

    def dismiss(self, site: str) -> None:
        """Go on without a site that has too few rows to train."""
        self._dismissed[self.held_out].append(site)

    def readmit(self) -> None:
        """Take back the sites that were dismissed: they may have rows to score."""
        self._dismissed.clear()

    @contextmanager
    def without(self, held_out: HeldOut) -> Iterator[None]:
        """Within this context, every request leaves out these sites, or this fold of each site's rows."""
        before, self.held_out = self.held_out, held_out
        try:
            yield
        finally:
            self.held_out = before

    def side_by_side(self, *tasks: Steps[Any], held_out: Sequence[HeldOut] = ()) -> Steps[list[Any]]:
        """The results of tasks that do not depend on each other, each of which may go without its own `held_out`.

        Real sites get the tasks' requests in one message a round. A simulation has no trips to save, so it takes one
        task after the other, which needs less memory.
        """
        own = [self._within(*pair) for pair in zip(tasks, held_out or [self.held_out] * len(tasks), strict=True)]
        if not self.simulated:
            return (yield from interleaved(own))
        results = []
        for task in own:
            results.append((yield from task))
        return results

    def _within(self, task: Steps[Result], held_out: HeldOut) -> Steps[Result]:
        """Other tasks run while this one waits for replies, so it has `held_out` only for its own turns."""
        replies: Any = None
        while True:
            with self.without(held_out):
                try:
                    requests = task.send(replies)
                except StopIteration as end:
                    return end.value
            replies = yield requests

    def finish(self, loop: str) -> None:
        """Say that the present training has left a loop whose number of rounds depends on the totals."""
        if self.held_out is None:
            self._finished.add(loop)

    def is_behind(self, loop: str) -> bool:
        """Whether a fold must leave this loop as the model's own training has, or cost further trips.

        Only under noise, where a fold would otherwise go on for longer, because it is noisier.
        """
        return loop in self._finished and self.held_out is not None and bool(self.rho) and not self.simulated

    def ask(self, requests: Mapping[str, Request]) -> Steps[dict[str, Any]]:
        """One round. The replies are in the order of the sites' names, without those of sites that are lost."""
        asked = {site: requests[site] for site in self.sites if site in requests}
        if self.held_out is not None:
            asked = {site: msgspec.structs.replace(request, held_out=self.held_out) for site, request in asked.items()}
        replies = (yield asked) if asked else {}
        for site in asked:
            if isinstance(replies[site], Failure) and site not in self.lost:
                self._lose(site, replies[site].reason)
        return {site: replies[site] for site in asked if site not in self.lost}

    def ask_all(self, request: Request) -> Steps[dict[str, Any]]:
        return self.ask(dict.fromkeys(self.sites, request))

    def ask_pool(self, request: Request) -> Steps[Any]:
        """In a simulation: the reply of the one site that holds all rows."""
        return (yield {POOL: msgspec.structs.replace(request, held_out=self.held_out)})[POOL]

    def total(self, request: Sum, largest: int | None = None) -> Steps[Counts]:
        """`largest` is the most that a cell's total is expected to be. It keeps masked cells narrow."""
        replies = yield from self.ask_all(request)
        return Counts.total(list(replies.values()))

    def dense_total(self, request: Sum) -> Steps[np.ndarray]:
        return (yield from self.total(request)).dense(request.size())

    def real_total(self, request: RowSum) -> Steps[np.ndarray]:
        """The total over the sites, as float64."""
        may_pool = self.pools_exact_sums and request.rounds_each_row() and len(self.sites) > 1
        if self.simulated and (request.noise is not None or may_pool):
            return (yield from self.ask_pool(PooledSum(request, self.sigma(request.noise))))
        replies = yield from self.ask_all(request)
        return reduce(np.add, replies.values()) * float(request.step(1))

    def _n_sharing_noise(self) -> int:
        return len(self.sites) if self.simulated else 1

    def _lose(self, site: str, reason: str) -> None:
        self.lost.append(site)
        with self.without(None):
            n_left = len(self.sites)
        if self._min_sites is None or n_left < self._min_sites:
            raise RelayForestError(f"Site {site!r} is lost: {reason}")
        notice(f"Site {site!r} is lost, and training goes on without it: {reason}")
