"""Sums of real numbers over a site's rows, exact or with noise, and the other answers that are paid for."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from relayforest.packing import pack, require, unpack
from relayforest.privacy.noise import add_noise_and_round, draw_noise
from relayforest.protocol.counts import LARGEST_COUNT
from relayforest.protocol.messages import Request, Sum
from relayforest.protocol.policy import Basis
from relayforest.protocol.site import Site
from relayforest.protocol.wire.codec import content_digest

MAX_CELLS = 1 << 27  # in one sum
ROUNDING_MARGIN = 1.0001  # on a row's norm, so that float32's rounding cannot understate it
_STEPS_PER_SIGMA = 4  # A site rounds to a quarter of its own sigma, which adds half a percent to the variance.
_MIN_SCALE, _MAX_SCALE = 1e-9, 1e30  # of sigma or a unit. The noise must cover float32's rounding errors.
_MIN_NORM = 1e-4  # Every row pays for this norm, since rounding may leave a trace of a row that adds nothing.


class Noise(msgspec.Struct, frozen=True):
    """Gaussian noise. With masks, any n - 1 of the n sites together add `sigma`. Without them, each adds all of it."""

    sigma: float = msgspec.field(name="deviation")  # the standard deviation
    spend_to: float = 1  # the share of a person's allowance that may be gone after this request

    def check(self) -> None:
        require(_MIN_SCALE < self.sigma < _MAX_SCALE and 0 <= self.spend_to < math.inf, "the noise is out of range")


class RowTerms(NamedTuple):
    norms: np.ndarray  # the L2 norm of what each of the site's rows adds to the vector; all must be finite
    add_up: Callable[[np.ndarray], np.ndarray]  # the vector, given a factor for each row


class Paid(Request, frozen=True, eq=False):
    """A request with a privacy cost: its `answer` charges `site.allowance`, and draws on `site.random`."""

    basis: ClassVar[Basis] = "noisy"

    def serve(self, site: Site) -> Any:
        site = self.admitted(site, self.held_out)
        return paid_once(site, self, lambda: self.answer(site))


def digest_at(site: Site, request: Request) -> bytes:
    """Cached, since a request may hold the whole fit so far, and both the masks and the ledger need its hash."""
    return site.kept("digest", (request,), lambda: content_digest(request))


def paid_once(site: Site, request: Request, answer: Callable[[], Any], sites: Sequence[str] = ()) -> Any:
    """Compute a noisy answer once. A real site stores it with its cost before sending it, and repeats it for free.

    A total over another set of `sites` gets a new answer. The answer has only one site's share of the noise, so it must
    not go into two totals, from which it could be solved for.
    """
    if site.terms.simulated:
        return answer()
    site.account.reserve(site.terms.cost, site.policy.limit)
    question = pack((digest_at(site, request), sorted(sites)))
    stored = site.account.once(
        repr(site.held_out), question, site.allowance, lambda: pack(request.store_reply(answer()))
    )
    return request.read_reply(unpack(stored, request.reply_type))


def charged_factors(site: Site, norms: np.ndarray, noise: Noise) -> np.ndarray:
    """Pay for a sum to which the rows add vectors of these norms. Returns the factor that each row may have in it."""
    factors = site.row_factors
    norms = factors * np.maximum(norms, _MIN_NORM)
    norms /= noise.sigma
    scaled = site.allowance.charge(norms, noise.spend_to)
    scaled *= factors
    return scaled


class RowSum(Sum, frozen=True, eq=False, kw_only=True):
    """A dense vector of reals, to which each row adds its own term. Subclasses give `size` and `terms`.

    A site answers in whole multiples of `step`, and `Federation.real_total` scales the total back.
    """

    basis: ClassVar[Basis] = "noisy"
    reply_type: ClassVar[Any] = np.ndarray
    signed: ClassVar[bool] = True

    noise: Noise | None  # None: exact, which needs the site's consent to exact jobs
    largest: float  # the expected bound on a total, which sizes the masked cells. An overflow costs a resend.
    unit: float = 1.0  # to which each site rounds an exact sum

    def terms(self, site: Site) -> RowTerms:
        raise NotImplementedError

    def rounds_each_row(self) -> bool:
        """Whether an exact sum rounds each row's term by itself. The total then does not depend on how the rows are
        split among sites, so a simulation may ask the pooled site."""
        return False

    def rounded(self, site: Site, values: np.ndarray, grain: int = 1, rows: Any = np.s_[:]) -> np.ndarray:
        """Without noise, these rows' values in units of `scale(grain)`. Rounding is stochastic, so that small values
        are not lost. With noise they are returned as they are."""
        if self.noise is not None:
            return values
        dither = site.kept("rounding", (), lambda: site.draws("rounding").astype(np.float32) * 0.999 + 5e-4)
        multiples = values * (1 / self.scale(grain))
        multiples += dither[rows].reshape(-1, *[1] * (values.ndim - 1))
        return np.floor(multiples, out=multiples)

    def scale(self, grain: int = 1) -> float:
        """The unit of `rounded` values."""
        return float(self.unit * grain) if self.noise is None else 1.0

    def own_basis(self) -> Basis:
        return "exact" if self.noise is None else "noisy"

    def step(self, n_sites: int) -> float:
        """The unit of the answers in a masked total over `n_sites`. Pass 1 if there are no masks."""
        if self.noise is None:
            return self.unit
        return self.noise.sigma / max(n_sites - 1, 1) ** 0.5 / _STEPS_PER_SIGMA

    def answer(self, site: Site) -> np.ndarray:
        return self.part(site, (), range(self.size()))

    def part(self, site: Site, sites: Sequence[str], cells: range) -> np.ndarray:
        def in_steps() -> np.ndarray:
            vector = self.vector(site, step := self.step(len(sites)), _STEPS_PER_SIGMA * step)
            return vector.clip(1 - LARGEST_COUNT, LARGEST_COUNT - 1, out=vector).astype(np.int64)

        return (paid_once(site, self, in_steps, sites) if self.noise else in_steps())[cells.start : cells.stop]

    def vector(self, site: Site, step: float, sigma: float) -> np.ndarray:
        """The site's sum in whole steps, as float64. Unless it is exact, noise of this `sigma` is added."""
        if self.noise is None:
            steps = np.multiply(self.terms(site).add_up(site.row_factors).reshape(-1), 1 / step, dtype=np.float64)
            return np.rint(steps, out=steps)
        terms = self.terms(site)  # first, since it may draw noise of its own
        drawn = draw_noise(self.size(), site.random, site.workers)
        total = terms.add_up(charged_factors(site, terms.norms, self.noise))
        return add_noise_and_round(total.reshape(-1), step, sigma, drawn())

    def check_common(self) -> None:
        require(0 <= self.size() <= MAX_CELLS, "the number of cells is out of range")
        if self.noise is None:
            require(_MIN_SCALE**2 < self.unit < _MAX_SCALE, "the unit is out of range")
        else:
            self.noise.check()

    def store_reply(self, reply: np.ndarray) -> np.ndarray:
        return reply.astype(np.int32) if np.abs(reply).max(initial=0) < 2**31 else reply

    def read_reply(self, stored: np.ndarray) -> np.ndarray:
        require(stored.dtype.kind == "i" and stored.shape == (self.size(),), "its sums do not fit the request")
        lowest, highest = int(stored.min(initial=0)), int(stored.max(initial=0))
        require(lowest > -LARGEST_COUNT and highest < LARGEST_COUNT, "a sum is too large")
        return stored.astype(np.int64)
