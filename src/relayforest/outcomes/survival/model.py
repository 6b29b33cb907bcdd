"""The time to an event, perhaps of competing causes, as a hazard that is constant between the times of a grid.

Each cause has two scores. The first multiplies its baseline hazard, as in Cox's model. The second tilts it between
early and late times, so hazards need not be proportional.
"""

from functools import cached_property
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from relayforest import tuning
from relayforest.data.class_names import class_positions
from relayforest.data.frames import as_column
from relayforest.data.histogram import OUTCOME_NAMES
from relayforest.data.table import Labels, Numbers
from relayforest.digits import significant
from relayforest.errors import SettingsError
from relayforest.limits import MAX_CAUSES, MAX_UNIT_LENGTH
from relayforest.outcomes.model import Outcome, OutcomeCounts, Residuals, Summary, Target
from relayforest.outcomes.survival.labels import Times
from relayforest.outcomes.survival.start import MAX_TIMES, first_baseline
from relayforest.packing import integers, require

_SPANS = 4  # of the grid, in each of which the tilt is constant
_TILT = 0.8  # of the second score, in the last span
LARGEST_LOG_RATIO = 15.0
_ODD_RATIO = 6.0  # between a site's typical time and all sites': just under that of days to weeks
_EVENTS_FOR_A_MEDIAN = 30
_NO_JUMPS = np.empty(0, np.uint8)


class Survival(Outcome, frozen=True, eq=False, tag="survival", omit_defaults=True):
    has_baseline: ClassVar[bool] = True
    summary_norm: ClassVar[float] = tuning.CLIP_OF_SURVIVAL
    surveyed: ClassVar[tuple[str, ...]] = OUTCOME_NAMES

    times: np.ndarray  # float64, ascending: where each interval of the grid ends. The first begins at 0
    hazards: np.ndarray  # float64, (causes, intervals): the cumulative hazard over each interval at scores of 0
    jumps: np.ndarray = _NO_JUMPS  # uint8: the intervals in which events pile up. All their hazard is at their start
    risk_of_levels: bool = False  # the risk leaves out the tilts, which would only blur it. Not in models of 0.2.0
    unit: str = ""

    @classmethod
    def first(cls, counts: OutcomeCounts) -> Self:
        return cls(*first_baseline(counts), risk_of_levels=True)

    @property
    def n_outputs(self) -> int:
        return 2 * len(self.hazards)

    @property
    def n_linear(self) -> int:
        return len(self.hazards)

    @property
    def n_intercepts(self) -> int:
        return len(self.times)

    @property
    def horizons(self) -> list[float]:
        """Round times by which about a quarter, a half and three quarters of the events have happened."""
        shares, piles = np.array([0.25, 0.5, 0.75]), self.jumps[self.jumps > 0]
        reached = np.arange(len(self._bounds))  # a grid without piles shares out the events evenly
        if len(self.jumps):  # those at time 0 aside, since nothing can be judged there
            hazards = self.hazards.sum(axis=0) * ((reached[1:] > 1) | (self.jumps[0] > 0))
            reached = -np.expm1(-np.append(0, hazards.cumsum()))
        times = np.interp(shares * reached[-1], reached, self._bounds)
        intervals = self.places(times)[0]
        pairs = zip(times, self.times[intervals], np.isin(intervals, piles), strict=True)
        return sorted({float(f"{end:.6g}" if is_pile else f"{time:.2g}") or float(end) for time, end, is_pile in pairs})

    def check(self, n_classes: int) -> None:
        times, hazards = self.times, self.hazards
        require(times.dtype == hazards.dtype == np.float64 and times.ndim == 1, "the hazards have the wrong type")
        require(0 < len(times) <= MAX_TIMES and 0 < n_classes <= MAX_CAUSES, "the hazards are too many")
        require(hazards.shape == (n_classes, len(times)), "the hazards do not fit the causes")
        require(np.isfinite(times).all() and (np.diff(self._bounds) > 0).all(), "the times are out of order")
        require(((hazards > 1e-15) & (hazards < 1e6)).all(), "the hazards are out of range")
        require(len(self.unit) <= MAX_UNIT_LENGTH, "the unit is too long")
        require(self.jumps.dtype == np.uint8, "the jumps have the wrong type")
        integers(self.jumps, "the jumps", len(times))

    @property
    def largest_amount(self) -> float:
        return float(self.times[-1])

    def stated(self, unit: str, allowed: tuple[float, float] | None) -> Self:
        return msgspec.structs.replace(self, unit=unit)

    def checked_times(self, times: Any) -> np.ndarray:
        """In the model's unit, from numbers or durations."""
        try:
            column = as_column(np.atleast_1d(times), "times").as_numbers_if_all()
        except (TypeError, ValueError):
            column = Numbers(np.array([np.nan]))
        if column.kind != "number" or not (column.amounts() >= 0).all():
            unit = self.unit or "the unit of the training rows"
            raise SettingsError(f"The times must be a list of numbers of at least 0, in {unit}.")
        return (self.in_own_unit(column, "The list of times") if column.unit else column).amounts().astype(np.float64)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.append(0.0, self.times)

    @cached_property
    def span_of(self) -> np.ndarray:
        return np.arange(len(self.times)) * len(self.tilts) // len(self.times)

    @cached_property
    def tilts(self) -> np.ndarray:
        n_spans = min(_SPANS, len(self.times))
        return (np.linspace(-_TILT, _TILT, n_spans) * (n_spans > 1)).astype(np.float32)

    @cached_property
    def risk_weights(self) -> np.ndarray:
        """What each span and cause counts for in the risk."""
        weights = self.hazards * np.exp(-2 * self.hazards.sum(axis=0).cumsum().clip(max=30))
        return np.array([np.bincount(self.span_of, row) for row in weights]).T / weights.sum()

    @property
    def risk_tilts(self) -> np.ndarray:
        return self.tilts * (not self.risk_of_levels)

    def _log_ratios(self, scores: np.ndarray, tilts: np.ndarray | None = None) -> np.ndarray:
        """Of each row's hazard to the baseline, with the shape (spans, rows, causes)."""
        level, tilt = scores[:, : self.n_linear], scores[:, self.n_linear :]
        tilts = self.tilts if tilts is None else tilts
        return np.clip(level + tilts[:, None, None] * tilt, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)

    def places(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each time's interval, and the share of its hazard that has passed. The grid's end stands for later times."""
        interval = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        share = ((times - self._bounds[interval]) / np.diff(self._bounds)[interval]).clip(0, 1)
        return interval, np.where(np.isin(interval, self.jumps), 1, share)

    def _by_span(self, amounts: np.ndarray, interval: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Amounts for each cause and interval, added up to each row's exit, with the shape (spans, rows, causes)."""
        own = amounts.T * (self.span_of == np.arange(len(self.tilts))[:, None])[:, :, None]
        before = np.pad(own.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))  # a difference could lose small amounts
        return (before[:, interval] + own[:, interval] * share[:, None]).astype(np.float32)

    def target(self, labels: Labels, classes: tuple[str, ...]) -> Target:
        if not isinstance(labels, Times):
            raise ValueError("the site's outcome is not a time to an event")
        times = np.nan_to_num(labels.time, nan=-1.0)
        interval, share = self.places(times)
        causes = np.where(times <= self.times[-1], labels.event.positions_in(classes, singly=True), -1)
        events = (causes[:, None] == np.arange(len(classes))).astype(np.float32)
        is_piled = (causes >= 0) & np.isin(interval, self.jumps)
        tilted = events * self.tilts[self.span_of[interval]][:, None]
        exposure = self._by_span(self.hazards, interval, share)
        return Target(
            (times >= 0) & ~labels.missing(), (np.hstack([events, tilted]), exposure, interval, share, is_piled)
        )

    def part_of(self, target: Target, rows: slice) -> Target:
        observed, exposure, *others = target.parts
        return Target(target.known[rows], (observed[rows], exposure[:, rows], *(part[rows] for part in others)))

    def _expected(self, scores: np.ndarray, target: Target) -> np.ndarray:
        """The events that are expected of each row, with the shape (spans, rows, causes)."""
        ratios = np.exp(self._log_ratios(scores))
        expected, (place, hazards) = target.parts[1] * ratios, self._in_piles(ratios, target)
        expected[place] -= hazards * (1 - share_at_risk(hazards.sum(axis=1)))[:, None]
        return expected

    def _in_piles(self, ratios: np.ndarray, target: Target) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        """The span and the row of each event that is in a pile, and that row's hazards there."""
        rows = np.flatnonzero(target.parts[4])
        interval = target.parts[2][rows]
        place = self.span_of[interval], rows
        return place, ratios[place] * self.hazards.T[interval]

    def residuals(self, scores: np.ndarray, target: Target) -> Residuals:
        """The martingale residuals."""
        expected = self._expected(scores, target)
        level, tilted = expected.sum(axis=0), (expected * self.tilts[:, None, None]).sum(axis=0)
        return Residuals(target.parts[0] - np.hstack([level, tilted]), level.max(axis=1))

    def losses(self, scores: np.ndarray, target: Target) -> np.ndarray:
        (observed, exposure, *_), ratios = target.parts, np.exp(self._log_ratios(scores))
        losses, (place, hazards) = (exposure * ratios).sum(axis=(0, 2)), self._in_piles(ratios, target)
        whole = hazards.sum(axis=1)
        losses[place[1]] -= whole + np.log(-np.expm1(-whole) / whole)
        return losses - (observed * scores).sum(axis=1)

    def first_variance(self, shares: np.ndarray) -> float:
        return float(shares.max())

    def unexplained(self, explained: np.ndarray, shares: np.ndarray) -> float:
        """As many events are expected as before."""
        return 1.0

    def skews(self, shares: np.ndarray) -> np.ndarray:
        """Those who are followed until their event add the same curvature whatever their score."""
        return np.full(self.n_linear, max(1 - shares.sum(), 0))

    def curvature_parts(self, shares: np.ndarray) -> np.ndarray:
        return np.outer([1, (self.tilts**2).mean() or 1], shares / shares.max()).ravel()

    def clip(self, variance: float) -> float:
        return tuning.CLIP_OF_SURVIVAL

    @property
    def summary_size(self) -> int:
        return 2 * self.hazards.size

    def summary(self, scores: np.ndarray, target: Target, set_aside: np.ndarray, weight: float) -> Summary:
        """The events of each cause in each interval less those that are expected; and then, weighted, how fast the
        latter grow with the hazard. Between piles that is the expected events themselves."""
        observed, _, interval, share, is_piled = target.parts
        events, ratios, n = observed[:, : self.n_linear], np.exp(self._log_ratios(scores)), len(self.times)
        hazards, steady_events = self.hazards * ~np.isin(np.arange(n), self.jumps), events * ~is_piled[:, None]
        squares = (self._by_span(hazards**2, interval, 0 * share) * ratios**2).sum(axis=(0, 2)) * (1 + weight**2)
        at_exit = ratios[self.span_of[interval], np.arange(len(share))] * hazards.T[interval] * share[:, None]
        squares += ((steady_events - at_exit) ** 2 + (weight * at_exit) ** 2).sum(axis=1)

        def in_pile(pile: int) -> np.ndarray:
            """What each row adds there. It goes by the chance of an event, which unlike the hazard is at most 1."""
            own = ratios[self.span_of[pile]] * self.hazards[:, pile] * (interval >= pile)[:, None]
            whole = own.sum(axis=1, keepdims=True).clip(1e-30)
            excess = events * (interval == pile)[:, None] + own / whole * np.expm1(-whole)
            return np.stack([excess, own * np.exp(-whole) * weight])

        def add_up(factors: np.ndarray) -> np.ndarray:
            total, own = np.empty((2, *hazards.shape)), self.span_of[interval]
            for cause, hazard in enumerate(hazards):
                weights = ratios[:, :, cause] * factors
                exits = np.array([np.bincount(interval, one, n + 1) for one in weights])
                later = exits[:, :0:-1].cumsum(axis=1)[self.span_of, np.arange(n)[::-1]]
                expected = hazard * (later + np.bincount(interval, weights[own, np.arange(len(own))] * share, n))
                total[:, cause] = np.bincount(interval, events[:, cause] * factors, n) - expected, expected * weight
            for pile in self.jumps.tolist():
                total[:, :, pile] = factors @ in_pile(pile)
            return total.ravel()

        return Summary(np.sqrt(sum(((in_pile(pile) ** 2).sum(axis=(0, 2)) for pile in self.jumps), squares)), add_up)

    def refitted(self, total: np.ndarray, sigma: float, weight: float) -> Self:
        """Breslow's step: each hazard times observed over expected events, as far as noise does not drown them.

        Each cause's total has less noise for its size than its intervals have, and is matched more closely.
        """
        excess, expected = total.reshape(2, *self.hazards.shape)
        expected = np.maximum(expected / weight, -excess).clip(sigma / weight + tuning.PSEUDO_EVENTS)
        whole = expected.sum(axis=1, keepdims=True)
        common = _ratios(excess.sum(axis=1, keepdims=True), whole, sigma**2 * len(self.times))
        ratios = _ratios(excess - (common - 1) * expected, common * expected, sigma**2)
        ratios *= common * whole / (ratios * expected).sum(axis=1, keepdims=True)
        return msgspec.structs.replace(self, hazards=(self.hazards * ratios).clip(1e-12, 1e3))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of the hazard of any event against the baseline, midway between early and late times."""
        ratios = np.exp(self._log_ratios(scores, self.risk_tilts), dtype=np.float64)
        return np.log((ratios * self.risk_weights[:, None]).sum(axis=(0, 2)))[:, None]

    def interval_hazards(self, scores: np.ndarray) -> np.ndarray:
        """Of any event, over each interval of the grid, with the shape (rows, intervals)."""
        ratios = np.exp(self._log_ratios(scores), dtype=np.float64)
        return np.einsum("irc,ci->ri", ratios[self.span_of], self.hazards)

    def survival(self, scores: np.ndarray, times: Any) -> np.ndarray:
        """The chance of no event up to each time, with the shape (rows, times). It stays level past the grid."""
        return (1 - self.incidence(scores, times).sum(axis=2)).clip(0, 1)

    def incidence(self, scores: np.ndarray, times: Any) -> np.ndarray:
        """The chance of each cause's event up to each time, with the shape (rows, times, causes)."""
        interval, share = self.places(self.checked_times(times))
        ratios = np.exp(self._log_ratios(scores), dtype=np.float64)
        found = np.empty((len(scores), len(interval), self.n_linear))
        so_far, alive = np.zeros(ratios.shape[1:]), np.ones((len(scores), 1))
        for step in range(interval.max(initial=-1) + 1):
            hazards = ratios[self.span_of[step]] * self.hazards[:, step]
            whole = hazards.sum(axis=1, keepdims=True)
            at_stake = alive * hazards / whole
            for column in np.flatnonzero(interval == step):
                found[:, column] = so_far - at_stake * np.expm1(-whole * share[column])
            so_far, alive = so_far - at_stake * np.expm1(-whole), alive * np.exp(-whole)
        return found

    def is_reversed(self, scores: np.ndarray, labels: Labels, classes: tuple[str, ...], z: float) -> bool:
        """With events and censoring swapped, rows of high risk still leave early, but with too few events.

        Each sign alone has other causes: a poor model, or shorter follow-up for those at high risk.
        """
        residuals = self.residuals(scores, self.target(labels, classes)).values[:, : self.n_linear].sum(axis=1)
        ranks = np.unique(labels.amounts(), return_inverse=True)[1]
        signs = np.array([self.predict(scores)[:, 0], ~labels.classes().missing(), ranks, residuals])
        signs -= signs.mean(axis=1, keepdims=True)
        products = signs[0] * signs[1:]
        events, times, misfit = -products.sum(axis=1) / (np.sqrt((products**2).sum(axis=1)) + 1e-9)
        return bool(events > z and min(times, misfit) > z / 2)

    def mismatches(self, labels: Labels, classes: tuple[str, ...], weights: np.ndarray, least_gap: float) -> list[str]:
        """The grid's times are rough quantiles of all events, but for those in piles, which both sides leave out."""
        times, jumps = labels.amounts()[class_positions(labels.classes(), classes) >= 0], self.jumps.astype(np.int64)
        times = times[~np.isin(self.times.searchsorted(times), jumps)]
        quantiles = np.delete(self.times, [*jumps, *(jumps - 1), -1])
        if len(times) < _EVENTS_FOR_A_MEDIAN or not len(quantiles):
            return []
        own, overall = float(np.median(times)), float(np.median(quantiles))
        is_odd = own > 0 and max(own / overall, overall / own) > _ODD_RATIO
        return [
            f"a typical event at time {significant(own, 3)} against about {significant(overall, 2)} in all"
        ] * is_odd


def share_at_risk(hazards: np.ndarray) -> np.ndarray:
    """The share of a pile's hazard to which someone with an event in it was exposed, on average.

    With it the residual is that of the event's exact chance, 1 - exp(-hazard).
    """
    hazards = hazards.clip(1e-4, LARGEST_LOG_RATIO)
    return 1 / hazards - 1 / np.expm1(hazards)


def _ratios(excess: np.ndarray, expected: np.ndarray, variance: float) -> np.ndarray:
    """Of observed to expected events, drawn towards 1 by the variance of the noise. None is quite 0."""
    sizes = np.maximum(expected, expected + excess) ** 2
    return np.maximum(1 + excess / expected * sizes / (sizes + 2 * variance), tuning.PSEUDO_EVENTS / (expected + 1))
