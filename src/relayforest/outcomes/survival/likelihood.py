"""Cox's regression for one cause, as Poisson's on spans of time that each hold many events.

Within a span the hazard has a known shape. In an exact job that is the Nelson-Aalen estimate on fine pieces, with
Efron's rule for ties, so the result is nearly the partial likelihood's, and yet no sum is of one event's risk set.
"""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec.structs import replace

from relayforest.data.table import Labels
from relayforest.outcomes.likelihood import Foreseen, Likelihood, Limits, RowFit, Staircase
from relayforest.outcomes.model import Outcome, Target
from relayforest.outcomes.survival.labels import Times
from relayforest.outcomes.survival.model import Survival, share_at_risk
from relayforest.outcomes.survival.start import MAX_TIMES
from relayforest.packing import integers, require

_PIECES = 32  # into which an exact job cuts each interval of the grid, and the time after it
_BY_TIME = -1.0
_LARGEST_HAZARD = 1e4  # of a row, over all its time. Only a step that has gone far too far reaches it.
_LARGEST_LOG = 60.0
_NORMAL = np.linspace(-4, 4, 41)
_DENSITY = np.exp(-(_NORMAL**2) / 2) / np.exp(-(_NORMAL**2) / 2).sum()
_MIXING_STEPS, _LARGEST_VARIANCE = 5, 6.0  # in finding the variance of all scores, which is then at most this


class CoxLikelihood(Likelihood, frozen=True, eq=False):
    """Time is cut into pieces, and each span is made of neighbouring ones."""

    ends: np.ndarray  # float64, of each piece. Follow-up ends with the last.
    hazards: np.ndarray  # float64, over each piece, at a level of 0
    # The share of a piece's hazard that passes before an event in it; the censored have all of it. Or `_BY_TIME`.
    tied: np.ndarray
    spans: np.ndarray  # int64, that of each piece
    needs_tally: bool = False

    @classmethod
    def first(cls, outcome: Outcome, score: int, n_spans: int | None) -> Self:
        assert isinstance(outcome, Survival)
        times, hazards, intervals = outcome.times, outcome.hazards[score], np.arange(len(outcome.times))
        if n_spans is not None:  # the grid shares out the events about evenly
            tied = np.where(np.isin(intervals, outcome.jumps), share_at_risk(hazards), _BY_TIME)
            return cls(score, times, hazards, tied, intervals * min(n_spans, len(times)) // len(times))
        steps = np.arange(_PIECES - 1, -1, -1) / _PIECES
        ends = np.append(times[:, None] - np.diff(times, prepend=0)[:, None] * steps, times[-1] / steps.clip(1e-100))
        spans = np.append(intervals, intervals[-1]).repeat(_PIECES)
        return cls(score, ends, hazards[spans] / _PIECES, np.ones(len(ends)), spans, needs_tally=True)

    def check(self, outcome: Outcome) -> None:
        require(isinstance(outcome, Survival) and 0 <= self.score < outcome.n_linear, "the likelihood does not fit")
        shape = (self.spans.size,)
        require(0 < self.spans.size <= (MAX_TIMES + 1) * _PIECES, "the number of pieces is out of range")
        arrays = self.ends, self.hazards, self.tied
        require(all(one.dtype == np.float64 and one.shape == shape for one in arrays), "the pieces do not fit")
        require(np.isfinite(self.ends).all() and (np.diff(self.ends, prepend=0) >= 0).all(), "the times are not valid")
        require(((self.hazards >= 0) & (self.hazards < 1e6)).all(), "the hazards are out of range")
        require((abs(self.tied) <= 1).all() and self.spans.dtype == np.int64, "the pieces are not valid")
        integers(np.diff(integers(self.spans, "the spans", MAX_TIMES), prepend=0), "the spans", 2)

    @property
    def n_spans(self) -> int:
        return int(self.spans[-1]) + 1

    @cached_property
    def _span_hazards(self) -> np.ndarray:
        return np.bincount(self.spans, self.hazards)

    def target(self, outcome: Outcome, labels: Labels, classes: tuple[str, ...]) -> Target:
        return self._target(labels, classes)

    def _target(self, labels: Labels, classes: tuple[str, ...]) -> Target:
        """Each row's event, its last span, the hazard that it had there, and its last piece."""
        times, events = self._observed(labels, classes)
        piece = np.searchsorted(self.ends, times).clip(max=len(self.ends) - 1)
        events, starts, span = events & (times <= self.ends[-1]), np.append(0, self.ends)[piece], self.spans[piece]
        with np.errstate(all="ignore"):
            by_time = np.nan_to_num((times - starts) / (self.ends[piece] - starts), nan=1.0).clip(0, 1)
        share = np.where(self.tied[piece] < 0, by_time, np.where(events, self.tied[piece], 1))
        passed = self.hazards.cumsum() - self.hazards
        passed -= passed[np.searchsorted(self.spans, self.spans)]
        own = passed[piece].clip(0) + share * self.hazards[piece]
        return Target(~labels.missing() & (times >= 0), (events, span, own, piece))

    def at(
        self,
        outcome: Outcome,
        target: Target,
        scores: np.ndarray,
        strata: np.ndarray,
        levels: np.ndarray,
        limits: Limits | None,
    ) -> RowFit:
        """To keep to the `limits`, follow-up ends where a row's cumulative hazard reaches them. That is a stopping
        time, so the martingale residual stays centred."""
        (events, span, own, _), ratios = target.parts, np.exp(levels.clip(-_LARGEST_LOG, _LARGEST_LOG))
        heights, own = ratios * self._span_hazards, own * ratios[strata, span]
        starts = np.pad(heights.cumsum(axis=1), ((0, 0), (1, 0)))
        reached, risks = starts[strata, span] + own, np.exp(scores.clip(-_LARGEST_LOG, _LARGEST_LOG))
        weights = np.ones(len(scores))
        if limits is None:
            risks = np.minimum(risks, _LARGEST_HAZARD / reached.clip(1e-100))
        else:
            weights = limits.room.clip(max=1)
            stops = limits.room.clip(1, limits.clip) / risks
            is_stopped, last = stops < reached, (starts[strata, 1:-1] < stops[:, None]).sum(axis=1)
            span, own = np.where(is_stopped, last, span), np.where(is_stopped, stops - starts[strata, last], own)
            events = events & ~is_stopped
        level = strata * self.n_spans + span
        expected = Staircase(level, own * risks, risks, heights)
        return RowFit(Staircase(level, events - expected.own, -risks, heights), expected).scaled(weights)

    def shifts(self, outcome: Outcome, residuals: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """Breslow's rule, by observed over expected events. It cannot overshoot, so it may go twice as far."""
        largest = 2 * outcome.largest_step
        return np.log((1 + residuals / curvatures).clip(np.exp(-largest), np.exp(largest)))

    def foreseen(self, outcome: Outcome, shares: np.ndarray, variance: float) -> Foreseen:
        """Those at high risk leave first. So the mean score of those at risk falls, and their scores draw together,
        while the baseline hazard rises against the hazard of all who are left."""
        assert isinstance(outcome, Survival)
        marginal = outcome.hazards[self.score]
        # Each interval of the grid has about as many events, but for the piles.
        events = np.where(self.tied < 0, 1, marginal * np.exp(-marginal.cumsum()) / marginal.sum() * len(marginal))
        whole = variance
        for _ in range(_MIXING_STEPS):
            hazards, means, variances = _unmixed(marginal, min(whole, _LARGEST_VARIANCE) ** 0.5)
            whole *= variance / max(np.average(variances, weights=events), 1e-12)
        by_span = np.bincount(self.spans, events * means) / np.bincount(self.spans, events)
        return Foreseen(replace(self, hazards=hazards), by_span, 0 * by_span)

    def growth(self, outcome: Outcome, shares: np.ndarray) -> float:
        return 1.0

    @property
    def tally_size(self) -> int:
        return 3 * len(self.ends) * self.needs_tally

    def tally(self, target: Target, weights: np.ndarray) -> np.ndarray:
        """In each piece: the weight of those who leave, that of the events, and the number of events."""
        events, *_, piece = target.parts
        counted = (weights, weights * events, events & (weights > 0))[: 3 * self.needs_tally]
        return np.ravel([np.bincount(piece, one, len(self.ends)) for one in counted])

    def refined(self, total: np.ndarray) -> Self:
        if not self.needs_tally:
            return self
        leaving, events, n_events = total.reshape(3, -1).clip(0)
        at_risk, n_events = leaving[::-1].cumsum()[::-1].clip(1e-9), n_events.round().clip(1)
        # By Efron's rule the tied events leave one after the other, so the first of them is at risk throughout.
        others = share_at_risk(-np.log1p(-(events / at_risk).clip(max=1) * (1 - 1 / n_events)))
        tied = others + (1 - others) / n_events
        return replace(self, hazards=events / (at_risk - (1 - tied) * events), tied=tied, needs_tally=False)

    def of_one_site(self, labels: Labels, classes: tuple[str, ...], weights: np.ndarray) -> Self:
        """A span for each time of an event, which is the partial likelihood itself."""
        times, events = self._observed(labels, classes)
        instants = np.unique(np.append(times[events & (weights > 0)], 0))
        ends = np.column_stack([np.nextafter(instants, -1), instants]).ravel()
        ones, spans = np.ones(len(ends)), np.arange(len(ends)) // 2
        own = type(self)(self.score, ends, ones, ones, spans, needs_tally=True)
        return own.refined(own.tally(own._target(labels, classes), weights))

    def fitted(self, outcome: Outcome, levels: np.ndarray) -> tuple[Outcome, float]:
        assert isinstance(outcome, Survival)
        hazards, (spans, shares) = outcome.hazards.copy(), self.intervals(outcome)
        hazards[self.score] = ((np.exp(levels) * self._span_hazards)[spans] * shares).clip(1e-12, 1e3)
        return replace(outcome, hazards=hazards), 0.0

    def intervals(self, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(outcome, Survival)
        spans = self.spans[np.searchsorted(self.ends, outcome.times)]
        hazards = np.bincount(np.searchsorted(outcome.times, self.ends), self.hazards)[: len(spans)]
        return spans, hazards / self._span_hazards[spans].clip(1e-100)

    def _observed(self, labels: Labels, classes: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The times, and which end in this cause. An event of any other cause ends follow-up as censoring does."""
        if not isinstance(labels, Times):
            raise ValueError("the site's outcome is not a time to an event")
        return np.nan_to_num(labels.time, nan=-1.0), labels.event.positions_in(classes, singly=True) == self.score


def _unmixed(marginal: np.ndarray, sd: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The baseline hazards at which normal scores give these `marginal` ones, and in each interval the mean and the
    variance of the scores of those who have an event."""
    scores, reached = sd * _NORMAL, np.exp(np.arange(-20, 20, 0.2))
    left = np.exp(-np.outer(reached, np.exp(scores))) @ _DENSITY
    baseline = np.exp(
        np.interp(np.log(marginal.cumsum()), np.log(-np.log(left.clip(1e-300, 1 - 1e-15))), np.log(reached))
    )
    leaving = -np.diff(np.exp(-np.outer(np.append(0, baseline), np.exp(scores))), axis=0) * _DENSITY + 1e-300
    leaving /= leaving.sum(axis=1, keepdims=True)
    return (
        np.diff(baseline, prepend=0).clip(1e-12, 1e5),
        leaving @ scores,
        leaving @ scores**2 - (leaving @ scores) ** 2,
    )
