"""The coordinator's view of the sites: whom it can ask, and totals over them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import msgspec
import numpy as np

from relayforest.errors import RelayForestError, notice
from relayforest.protocol.counts import Counts
from relayforest.protocol.messages import Failure, Request, Steps, Sum
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.pool import POOL, PooledSum
from relayforest.protocol.row_sums import Noise, RowSum
from relayforest.study.folds import Fold, HeldOut


class SumBlocked(RelayForestError):
    """This total would reveal a site's counts or, after a site is lost, spend the budget twice."""


class Federation:
    """Takes totals without masks. A simulation asks the pooled site where it can, and mimics masked noise."""

    def __init__(self, sites: Iterable[str], min_sites: int | None = None, terms: JobTerms | None = None) -> None:
        self.invited = tuple(sorted(sites))  # a site's rank is its place here
        self.sites = list(self.invited)  # those that still take part
        self.lost: list[str] = []
        self.held_out: HeldOut = None
        self.terms = terms or JobTerms(self.invited)
        self.pools_exact_sums = False  # whether a simulation asks the pooled site: quicker, with the same totals
        self.pools_names = self.terms.simulated  # the pooled site can name rarer levels than real sites could
        self._min_sites = min_sites

    @property
    def simulated(self) -> bool:
        return self.terms.simulated

    @property
    def alone(self) -> bool:
        """Whether there is just one site, and its owner is the coordinator too."""
        return self.simulated and len(self.invited) == 1

    @property
    def rho(self) -> float:
        """A person's allowance for one training. It is 0 in an exact job."""
        return self.terms.rho

    def sigma(self, noise: Noise | None) -> float:
        """The standard deviation of the noise in a total, with every site's share added."""
        return noise.sigma * (len(self.sites) / max(self._n_sharing_noise() - 1, 1)) ** 0.5 if noise else 0.0

    def may_have(self, rows: str) -> bool:
        """False if the sites have said that none has such rows, which saves asking."""
        return True

    def dismiss(self, site: str) -> None:
        """Go on without a site that has too few rows to train."""
        self.sites.remove(site)

    def readmit(self) -> None:
        """Take back the sites that were dismissed: they may have rows to score."""
        self.sites = [site for site in self.invited if site not in self.lost]

    @contextmanager
    def without(self, part: str | Fold) -> Iterator[None]:
        """Within this context, every request leaves out this site, or this fold of each site's rows."""
        before = self.sites
        self.sites, self.held_out = [site for site in before if site != part], part
        try:
            yield
        finally:
            self.sites, self.held_out = [site for site in before if site not in self.lost], None

    def ask(self, requests: Mapping[str, Request]) -> Steps[dict[str, Any]]:
        """One round. The replies are in the order of the sites' names, without those of sites that are lost."""
        asked = {site: requests[site] for site in self.sites if site in requests}
        if self.held_out is not None:
            asked = {site: msgspec.structs.replace(request, held_out=self.held_out) for site, request in asked.items()}
        replies = (yield asked) if asked else {}
        for site in asked:
            if isinstance(replies[site], Failure):
                self._lose(site, replies[site].reason)
        return {site: replies[site] for site in asked if site not in self.lost}

    def ask_all(self, request: Request) -> Steps[dict[str, Any]]:
        return self.ask(dict.fromkeys(self.sites, request))

    def ask_pool(self, request: Request) -> Steps[Any]:
        """In a simulation: the reply of the one site that holds all rows."""
        return (yield {POOL: request})[POOL]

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
        self.sites.remove(site)
        self.lost.append(site)
        if self._min_sites is None or len(self.sites) < self._min_sites:
            raise RelayForestError(f"Site {site!r} is lost: {reason}")
        notice(f"Site {site!r} is lost, and training goes on without it: {reason}")
