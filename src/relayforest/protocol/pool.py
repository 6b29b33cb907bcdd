"""The one site that stands for all in a simulation: a sum is then taken, and any noise drawn, only once."""

import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from relayforest.data.pooling import pool
from relayforest.privacy.account import Account
from relayforest.privacy.allowance import Allowance
from relayforest.protocol.messages import Request
from relayforest.protocol.policy import Basis
from relayforest.protocol.row_sums import RowSum
from relayforest.protocol.site import InPool, Site
from relayforest.study.folds import HeldOut

POOL = ""  # its name, which no site has
_STEPS_PER_SIGMA = 8


class PooledSite(Site):
    """Has the rows of its members in order, with the same people, draws and allowances."""

    def __init__(self, members: Sequence[Site], account: Account) -> None:
        first, self._members = members[0], members
        rows = pool([member.rows for member in members], as_spelt=True)
        super().__init__(POOL, rows, first.policy, first.secret, first.workers, None, account, first.terms)
        self.allowance = Allowance.joined([member.allowance for member in members])
        bounds, lock = np.cumsum([0, *(member.rows.features.n_rows for member in members)]).tolist(), threading.Lock()
        for member, start, end in zip(members, bounds, bounds[1:], strict=False):
            member.in_pool = InPool(weakref.ref(self), slice(start, end), lock)

    @property
    def members(self) -> Sequence[Site]:
        return self._members

    @cached_property
    def largest_weight(self) -> float:
        return max(member.largest_weight for member in self._members)

    def draws(self, purpose: str) -> np.ndarray:
        return np.concatenate([member.draws(purpose) for member in self._members])

    def without(self, held_out: HeldOut) -> Site:
        return self  # its members have left those rows out already


class PooledSum(Request, frozen=True, eq=False):
    """A total as float64, with as much noise as real sites would put in it together."""

    basis: ClassVar[Basis] = "noisy"

    counts: RowSum
    sigma: float

    def own_basis(self) -> Basis:
        return self.counts.own_basis()

    def answer(self, site: Site) -> np.ndarray:
        step = self.sigma / _STEPS_PER_SIGMA or self.counts.unit
        total = self.counts.vector(site, step, self.sigma)
        total *= step
        return total
