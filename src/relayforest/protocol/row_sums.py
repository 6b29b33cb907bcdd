"""Sums of real numbers over a site's rows, exact or with noise, and the other answers that are paid for."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from relayforest.packing import pack, require, unpack
from relayforest.privacy.noise import in_noisy_steps
from relayforest.protocol.counts import LARGEST_COUNT
from relayforest.protocol.messages import Request, Sum
from relayforest.protocol.policy import Basis
from relayforest.protocol.site import Site
from relayforest.protocol.wire.codec import content_digest

MAX_CELLS = 1 << 27  # in one sum
_UNITS_A_DEVIATION = 4  # of a site's own noise. Rounding then adds half a percent to its variance.
_SMALLEST, _LARGEST = 1e-9, 1e30  # of a deviation or a unit: the noise must cover what float32 loses
_LEAST_LENGTH = 1e-4  # that a row is charged for, since rounding may leave a trace of one that adds nothing


class Noise(msgspec.Struct, frozen=True):
    deviation: float  # in the total, counting all sites but one; all of it at each site where there are no masks
    spend_to: float = 1  # the share of a person's allowance that may be gone after this request

    def check(self) -> None:
        require(_SMALLEST < self.deviation < _LARGEST and 0 <= self.spend_to < math.inf, "the noise is out of range")


class RowTerms(NamedTuple):
    lengths: np.ndarray  # the L2 length of what each of the site's rows adds to the vector; all must be finite
    add_up: Callable[[np.ndarray], np.ndarray]  # the vector, given a factor for each row


class Paid(Request, frozen=True, eq=False):
    """A request whose `answer` charges `site.allowance`, and draws on `site.random`."""

    basis: ClassVar[Basis] = "noisy"

    def serve(self, site: Site) -> Any:
        site = self.admitted(site, self.held_out)
        return paid_once(site, self, lambda: self.answer(site))


def digest_at(site: Site, request: Request) -> bytes:
    """A request may hold the whole fit so far, and both its masks and its payment need this."""
    return site.kept("digest", (request,), lambda: content_digest(request))


def paid_once(site: Site, request: Request, answer: Callable[[], Any], sites: Sequence[str] = ()) -> Any:
    """The answer, which a real site stores with its spending before it is sent, and repeats for free.

    For a total over other `sites` it is a new answer: the same one in two totals could be solved for, and it has only a
    share of the noise.
    """
    if site.terms.simulated:
        return answer()
    site.account.reserve(site.terms.cost, site.policy.limit)
    question = pack((digest_at(site, request), sorted(sites)))
    stored = site.account.once(
        repr(site.held_out), question, site.allowance, lambda: pack(request.store_reply(answer()))
    )
    return request.read_reply(unpack(stored, request.reply_type))


class RowSum(Sum, frozen=True, eq=False, kw_only=True):
    """A dense vector of reals, to which each row adds its own term. Subclasses give `size` and `terms`.

    A site answers in whole multiples of `step`, and `Federation.real_total` makes reals of them again.
    """

    basis: ClassVar[Basis] = "noisy"
    reply_type: ClassVar[Any] = np.ndarray
    signed: ClassVar[bool] = True

    noise: Noise | None  # None: exact, which needs the site's consent to exact jobs
    largest: float  # the most that a cell's total is expected to be, either way. If it is more, the sum is sent twice.
    unit: float = 1.0  # to which each site rounds an exact sum

    def terms(self, site: Site) -> RowTerms:
        raise NotImplementedError

    def rounds_each_row(self) -> bool:
        """Whether each row's exact term is a whole number of units. Then it is all one to the total how the rows are
        shared among sites, and a simulation may ask the pooled site."""
        return False

    def rounded(self, site: Site, values: np.ndarray, grain: int = 1, rows: Any = np.s_[:]) -> np.ndarray:
        """Without noise, these rows' values as whole multiples of `grain` units. Each row rounds up by a chance of its
        own, so small values are not lost. They are left in those multiples: see `scale`."""
        if self.noise is not None:
            return values
        chances = site.kept("rounding", (), lambda: site.draws("rounding").astype(np.float32) * 0.999 + 5e-4)
        whole = values * (1 / self.scale(grain))
        whole += chances[rows].reshape(-1, *[1] * (values.ndim - 1))
        return np.floor(whole, out=whole)

    def column_sums(self, site: Site, values: np.ndarray, rows: Any = np.s_[:]) -> np.ndarray:
        """The total of these rows' values, each `rounded`."""
        return np.einsum("i...->...", self.rounded(site, values, 1, rows), dtype=np.float64) * self.scale()

    def scale(self, grain: int = 1) -> float:
        """What 1 stands for in `rounded` values."""
        return float(self.unit * grain) if self.noise is None else 1.0

    def own_basis(self) -> Basis:
        return "exact" if self.noise is None else "noisy"

    def step(self, n_sites: int) -> float:
        """What 1 stands for in a masked total over so many sites. Without masks that number is 1."""
        if self.noise is None:
            return self.unit
        return self.noise.deviation / max(n_sites - 1, 1) ** 0.5 / _UNITS_A_DEVIATION

    def answer(self, site: Site) -> np.ndarray:
        return self.part(site, (), range(self.size()))

    def part(self, site: Site, sites: Sequence[str], cells: range) -> np.ndarray:
        def in_steps() -> np.ndarray:
            vector = self.vector(site, step := self.step(len(sites)), _UNITS_A_DEVIATION * step)
            return vector.clip(1 - LARGEST_COUNT, LARGEST_COUNT - 1, out=vector).astype(np.int64)

        return (paid_once(site, self, in_steps, sites) if self.noise else in_steps())[cells.start : cells.stop]

    def vector(self, site: Site, step: float, deviation: float) -> np.ndarray:
        """The site's sum in whole steps, as float64. Unless it is exact, it has noise of this deviation."""
        terms, factors = self.terms(site), site.row_factors
        if self.noise is None:
            steps = np.multiply(terms.add_up(factors).reshape(-1), 1 / step, dtype=np.float64)
            return np.rint(steps, out=steps)
        lengths = factors * np.maximum(terms.lengths, _LEAST_LENGTH)
        lengths /= self.noise.deviation
        scaled = site.allowance.charge(lengths, self.noise.spend_to)
        scaled *= factors
        return in_noisy_steps(terms.add_up(scaled).reshape(-1), step, deviation, site.random, site.workers)

    def check_common(self) -> None:
        require(0 <= self.size() <= MAX_CELLS, "the number of cells is out of range")
        if self.noise is None:
            require(_SMALLEST**2 < self.unit < _LARGEST, "the unit is out of range")
        else:
            self.noise.check()

    def store_reply(self, reply: np.ndarray) -> np.ndarray:
        return reply.astype(np.int32) if np.abs(reply).max(initial=0) < 2**31 else reply

    def read_reply(self, stored: np.ndarray) -> np.ndarray:
        require(stored.dtype.kind == "i" and stored.shape == (self.size(),), "its sums do not fit the request")
        require(
            not len(stored) or -LARGEST_COUNT < int(stored.min()) <= int(stored.max()) < LARGEST_COUNT,
            "a sum is too large",
        )
        return stored.astype(np.int64)
