"""The coordinator's side of a fit: the model so far, and the asking for sums that all its steps share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from relayforest import tuning
from relayforest.forest.fitted import Rounded
from relayforest.outcomes.model import Outcome
from relayforest.protocol.messages import Steps
from relayforest.protocol.row_sums import RowSum
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import SHARES, Spending
from relayforest.protocol.together import SumsAtOnce
from relayforest.protocol.training.plan import Batch, Update
from relayforest.protocol.training.sums import Summarise, SumVariances

_FINE = 1e-4  # of a total, to which each row's part of an exact sum is rounded where the total need not be precise


class Fit:
    """`intercepts`, `bins` and `leaves` are the model that the batch's updates add up to, unless one has momentum."""

    def __init__(
        self,
        batch: Batch,
        spending: Spending,
        survey: Survey,
        outcome: Outcome,
        progress: Callable[[], None],
    ) -> None:
        self.batch, self.spending, self.survey, self.outcome = batch, spending, survey, outcome
        self.federation, self._progress = spending.federation, progress
        self.intercepts = outcome.start(survey.shares)
        self.bins = np.zeros((batch.schema.first_bins[-1], outcome.n_outputs))
        self.leaves = np.zeros((0, outcome.n_outputs), np.float32)  # of the first `n_voting` trees
        self.n_voting = 0
        self.feature_weights: np.ndarray | None = None
        # The variance of a row's outcome given its scores: its mean, and its mean where it is, weighted by itself.
        self.variance = self.peak_variance = outcome.first_variance(survey.shares)
        self.repeats = 1.0  # the most by which weights and a person's several rows may multiply a total's variance
        self.parts = outcome.curvature_parts(survey.shares)
        self._gathered: list[RowSum] | None = None

    @property
    def n_fitted(self) -> float:
        """About how many rows are not set aside."""
        return self.survey.n_rows * (1 - self.batch.plan.set_aside)

    @property
    def has_many_classes(self) -> bool:
        """Then splits part the classes, and not high residuals from low ones."""
        return self.outcome.split_target(self.leaves[:0]) is None

    @property
    def boldness(self) -> int:
        """Each of many classes has few of a leaf's rows, and most rows are soon predicted well and cost little."""
        return tuning.MANY if self.has_many_classes else 1

    @property
    def tails(self) -> float:
        """A number's kurtosis against that of normal errors. With long tails, a few rows make up any sum of losses."""
        return max(self.peak_variance / self.variance / 3, 1) if self.outcome.has_own_variance else 1

    @property
    def dispersion(self) -> float:
        """The loss that is one unit of log-likelihood."""
        return self.outcome.dispersion(self.variance)

    @property
    def score_unit(self) -> float:
        """The change in a score that matters as much as 1 does in the log odds."""
        return self.outcome.score_unit(self.variance)

    @property
    def clip(self) -> float:
        """The greatest length of a row's residual in a sum; 0 for any."""
        return self.outcome.clip(self.variance)

    @property
    def row_weight(self) -> float:
        """That of a typical row's residual in a sum."""
        return self.outcome.typical_weight(self.peak_variance)

    @property
    def curvature(self) -> float:
        """How fast a typical row's weighted residual falls as its score rises."""
        return self.row_weight * self.variance / self.dispersion

    @property
    def peak_curvature(self) -> float:
        """The same among the rows that have the most."""
        return min(self.row_weight * self.peak_variance / self.dispersion, self.largest_curvature)

    @property
    def largest_curvature(self) -> float:
        return min(self.outcome.largest_curvature, tuning.VARIANCE_CAP * self.curvature)

    @property
    def variance_cap(self) -> float:
        """To which a row's variance is cut in their sum."""
        return self.outcome.variance_cap(self.variance)

    @property
    def residual_variance(self) -> float:
        return self.row_weight**2 * self.variance

    def send_whole(self) -> None:
        """Have the sites score their rows afresh with this model."""
        leaves = Rounded.of(self.leaves) if self.n_voting else None
        parts = self.intercepts.copy(), Rounded.of(self.bins), leaves, 0, self.n_voting
        self.batch.updates.append(Update(self.outcome, *parts, keep=0.0, feature_weights=self.feature_weights))

    def move(self, intercepts: np.ndarray | float = 0.0, bins: np.ndarray | None = None, keep: float = 1.0) -> None:
        """Scale the model by `keep`, and add to it."""
        shift = intercepts + np.zeros(self.outcome.n_outputs)
        self.intercepts, self.bins = keep * self.intercepts + shift, keep * self.bins + (0 if bins is None else bins)
        self.leaves = self.leaves if keep == 1 else self.leaves * np.float32(keep)
        rounded = None if bins is None else Rounded.of(bins)
        self.batch.updates.append(Update(self.outcome, shift, rounded, keep=keep, feature_weights=self.feature_weights))

    def total(self, request: RowSum) -> Steps[tuple[np.ndarray, float]]:
        """The total, and the deviation of the noise in each cell."""
        [total] = yield from self._totals([request])
        return total, self.federation.deviation(request.noise)

    def together(self, *steps: Steps[Any]) -> Steps[list[Any]]:
        """Run some steps, each of which takes one round or none, in one round. Returns their results."""
        outer, gathered, results, waiting = self._gathered, list[RowSum](), [None] * len(steps), []
        self._gathered = gathered
        for place, step in enumerate(steps):
            first = len(gathered)
            if next(step, None) is not None:
                waiting.append((place, step, slice(first, len(gathered))))
        self._gathered = outer
        totals = (yield from self._totals(gathered)) if gathered else []
        for place, step, own in waiting:
            try:
                step.send({"totals": totals[own]})
            except StopIteration as end:
                results[place] = end.value
        return results

    def measure_variance(self, step: str, all_rows: bool = False) -> Steps[None]:
        """Bring `variance` up to date, as far as its sum stands out from the noise."""
        n_rows, cap = self.survey.n_rows if all_rows else self.n_fitted, self.variance_cap
        noise = self.spending.noise(step, SHARES["variances"], cap)
        expected = n_rows * self.variance
        request = SumVariances(self.batch, cap, all_rows, noise=noise, largest=2 * expected, unit=_FINE * expected)
        (total, squares, *repeated), deviation = yield from self.total(request)
        self.repeats = max(repeated[0] / total, 1.0) if repeated and total > 0 else 1.0
        gain = 1 / (1 + (deviation / expected / tuning.DRIFT) ** 2)
        variance = self.variance + gain * (min(total / n_rows, cap) - self.variance)
        self.variance = float(max(variance, gain * deviation / n_rows, self.variance * _FINE**0.5, 1e-8))
        peak = self.peak_variance + gain * (squares * cap / (n_rows * self.variance) - self.peak_variance)
        self.peak_variance = float(np.clip(peak, self.variance, max(cap, self.variance)))

    def refit_outcome(self, step: str, share: float) -> Steps[None]:
        """Fit the outcome's own parameters, such as a baseline hazard, to the scores so far."""
        if self.outcome.summary_size:
            length, weight = self.outcome.summary_length, 1 / (2 * self.largest_curvature)
            noise = self.spending.noise(step, share, length)
            request = Summarise(self.batch, length, weight, noise=noise, largest=4 * self.survey.n_rows, unit=_FINE)
            self.outcome = self.outcome.refitted(*(yield from self.total(request)), weight)
            self.move()

    def _totals(self, requests: list[RowSum]) -> Steps[list[np.ndarray]]:
        if self._gathered is not None:
            self._gathered += requests
            return (yield {})["totals"]  # to `together`, and no further
        whole = requests[0] if len(requests) == 1 else SumsAtOnce.of(requests)
        total = yield from self.federation.real_total(whole)
        self._progress()
        return whole.totals(total) if isinstance(whole, SumsAtOnce) else [total]


class ExactFit(Fit):
    """No residual is clipped or weighted."""

    @property
    def clip(self) -> float:
        return 0.0

    @property
    def row_weight(self) -> float:
        return 1.0

    @property
    def variance_cap(self) -> float:
        """It follows the peak. One that followed the mean would shrink with it, where a few rows have most of it."""
        return self.peak_variance * tuning.VARIANCE_CAP**2
