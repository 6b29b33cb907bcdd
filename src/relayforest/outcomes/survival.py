"""The time to an event, perhaps of competing causes, as a hazard that is constant between the times of a grid.

Each cause has two scores. The first multiplies its baseline hazard, as in Cox's model. The second tilts it between
early and late times, so hazards need not be proportional.
"""

from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from relayforest.errors import SettingsError
from relayforest.limits import MAX_CAUSES
from relayforest.outcomes.base import Outcome, Residuals, Summary, Target
from relayforest.packing import require
from relayforest.tables.table import Labels, Times

MAX_TIMES = 255
_SPANS = 4  # of the grid, in each of which the tilt is constant
_TILT = 0.8  # of the second score, in the last span
LARGEST_LOG_RATIO = 15.0
_CLIP = 1.1
_AT_THE_END = 0.93  # of an interval


class Survival(Outcome, frozen=True, eq=False, tag="survival"):
    has_baseline: ClassVar[bool] = True

    times: np.ndarray  # float64, ascending: where each interval of the grid ends. The first begins at 0
    hazards: np.ndarray  # float64, (causes, intervals): the cumulative hazard over each interval at scores of 0

    @property
    def n_outputs(self) -> int:
        return 2 * len(self.hazards)

    @property
    def n_linear(self) -> int:
        return len(self.hazards)

    @property
    def horizons(self) -> list[float]:
        """Round times by which about a quarter, a half and three quarters of the events have happened."""
        times = np.interp(np.array([0.25, 0.5, 0.75]) * len(self.times), range(len(self._bounds)), self._bounds)
        return sorted({float(f"{time:.2g}") for time in times})

    def check(self, n_classes: int) -> None:
        times, hazards = self.times, self.hazards
        require(times.dtype == hazards.dtype == np.float64 and times.ndim == 1, "the hazards have the wrong type")
        require(0 < len(times) <= MAX_TIMES and 0 < n_classes <= MAX_CAUSES, "the hazards are too many")
        require(hazards.shape == (n_classes, len(times)), "the hazards do not fit the causes")
        require(np.isfinite(times).all() and (np.diff(self._bounds) > 0).all(), "the times are out of order")
        require(((hazards > 1e-15) & (hazards < 1e6)).all(), "the hazards are out of range")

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

    def _log_ratios(self, scores: np.ndarray) -> np.ndarray:
        """Of each row's hazard to the baseline, with the shape (spans, rows, causes)."""
        level, tilt = scores[:, : self.n_linear], scores[:, self.n_linear :]
        return np.clip(level + self.tilts[:, None, None] * tilt, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)

    def _places(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The interval of each time, and the share of it that has passed. The grid's end stands for any later time."""
        interval = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        return interval, ((times - self._bounds[interval]) / np.diff(self._bounds)[interval]).clip(0, 1)

    def _by_span(self, amounts: np.ndarray, interval: np.ndarray, share: np.ndarray) -> np.ndarray:
        """Amounts for each cause and interval, added up to each row's exit, with the shape (spans, rows, causes)."""
        own = amounts.T * (self.span_of == np.arange(len(self.tilts))[:, None])[:, :, None]
        before = np.pad(own.cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))  # a difference could lose small amounts
        return (before[:, interval] + own[:, interval] * share[:, None]).astype(np.float32)

    def target(self, labels: Labels, classes: tuple[str, ...]) -> Target:
        if not isinstance(labels, Times):
            raise ValueError("the site's outcome is not a time to an event")
        times = np.nan_to_num(labels.time, nan=-1.0)
        interval, share = self._places(times)
        causes = np.where(times <= self.times[-1], labels.event.positions_in(classes, singly=True), -1)
        events = (causes[:, None] == np.arange(len(classes))).astype(np.float32)
        # Rounded times pile events up at an interval's ends. As in a life table, those count as half way through it.
        share = np.where((causes >= 0) & ((share > _AT_THE_END) | (times == 0)), 0.5, share)
        tilted = events * self.tilts[self.span_of[interval]][:, None]
        exposure = self._by_span(self.hazards, interval, share)
        return Target((times >= 0) & ~labels.missing(), (np.hstack([events, tilted]), exposure, interval, share))

    def part_of(self, target: Target, rows: slice) -> Target:
        observed, exposure, interval, share = target.parts
        return Target(target.known[rows], (observed[rows], exposure[:, rows], interval[rows], share[rows]))

    def residuals(self, scores: np.ndarray, target: Target) -> Residuals:
        """The martingale residuals."""
        observed, exposure, *_ = target.parts
        expected = exposure * np.exp(self._log_ratios(scores))
        level, tilted = expected.sum(axis=0), (expected * self.tilts[:, None, None]).sum(axis=0)
        return Residuals(observed - np.hstack([level, tilted]), level.max(axis=1))

    def losses(self, scores: np.ndarray, target: Target) -> np.ndarray:
        observed, exposure, *_ = target.parts
        return (exposure * np.exp(self._log_ratios(scores))).sum(axis=(0, 2)) - (observed * scores).sum(axis=1)

    def typical(self, shares: np.ndarray) -> tuple[float, float]:
        return float(shares.max()), float(shares.sum() * (1 + (self.tilts**2).mean()))

    def curvature_parts(self, shares: np.ndarray) -> np.ndarray:
        return np.outer([1, max((self.tilts**2).mean(), 0.1)], shares / shares.max()).ravel()

    def clip(self, mean_square: float) -> float:
        return _CLIP

    @property
    def summary_size(self) -> int:
        return 2 * self.hazards.size

    def summary(self, scores: np.ndarray, target: Target, set_aside: np.ndarray) -> Summary:
        """The events of each cause in each interval, and then those that are expected."""
        observed, _, interval, share = target.parts
        events, ratios, n = observed[:, : self.n_linear], np.exp(self._log_ratios(scores)), len(self.times)
        squares = (self._by_span(self.hazards**2, interval, share) * ratios**2).sum(axis=(0, 2))
        lengths = np.sqrt(events.sum(axis=1) + squares.clip(0)) * 1.0001  # rounding must not make it too short

        def add_up(factors: np.ndarray) -> np.ndarray:
            total, own = np.empty((2, *self.hazards.shape)), self.span_of[interval]
            for cause, hazard in enumerate(self.hazards):
                weights = ratios[:, :, cause] * factors
                exits = np.array([np.bincount(interval, one, n + 1) for one in weights])
                later = exits[:, :0:-1].cumsum(axis=1)[self.span_of, np.arange(n)[::-1]]
                leaving = np.bincount(interval, weights[own, np.arange(len(own))] * share, n)
                total[:, cause] = np.bincount(interval, events[:, cause] * factors, n), hazard * (later + leaving)
            return total.ravel()

        return Summary(lengths, add_up)

    def refitted(self, total: np.ndarray, deviation: float) -> Self:
        """Breslow's step: each hazard times observed over expected events, where noise does not drown them."""
        observed, expected = total.reshape(2, *self.hazards.shape)
        doubt = 0.1 + deviation / 2
        common = (observed.sum(axis=1).clip(0) + doubt) / (expected.sum(axis=1).clip(0) + doubt)
        ratios = (observed.clip(0) + doubt) / (expected.clip(0) * common[:, None] + doubt) * common[:, None]
        return msgspec.structs.replace(self, hazards=(self.hazards * ratios).clip(1e-12, 1e3))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """The logarithm of the hazard of any event against the baseline, averaged over the times of the events."""
        ratios = np.exp(self._log_ratios(scores), dtype=np.float64)
        return np.log((ratios * self.risk_weights[:, None]).sum(axis=(0, 2)))[:, None]

    def survival(self, scores: np.ndarray, times: Any) -> np.ndarray:
        """The chance of no event up to each time, with the shape (rows, times). It stays level past the grid."""
        return (1 - self.incidence(scores, times).sum(axis=2)).clip(0, 1)

    def incidence(self, scores: np.ndarray, times: Any) -> np.ndarray:
        """The chance of each cause's event up to each time, with the shape (rows, times, causes)."""
        interval, share = self._places(checked_times(times))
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


def checked_times(times: Any) -> np.ndarray:
    try:
        values = np.atleast_1d(times)
        if values.dtype.kind == "m" or (values.size and isinstance(values.flat[0], timedelta)):
            values = values.astype("m8[us]") / np.timedelta64(1, "s")  # a column of durations is read in seconds
        values = values.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        values = np.array([np.nan])
    if values.ndim != 1 or not (values >= 0).all():
        raise SettingsError("The times must be a list of numbers of at least 0, in the unit of the training rows.")
    return values
