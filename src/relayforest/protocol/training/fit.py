"""The coordinator's side of a fit: the model so far, and how its steps ask for sums."""

from collections.abc import Callable
from typing import Any

import numpy as np

from relayforest import tuning
from relayforest.forest.equation import Equation
from relayforest.forest.fitted import Rounded
from relayforest.outcomes.model import Outcome
from relayforest.protocol.messages import Steps
from relayforest.protocol.row_sums import RowSum
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import SHARES, Spending
from relayforest.protocol.together import SumsAtOnce
from relayforest.protocol.training.plan import Batch, Update
from relayforest.protocol.training.sums import Summarise, SumVariances

_PRECISION = 1e-4  # Where a total need not be precise, an exact sum rounds each row to this share of it.


class Fit:
    """A row's score is `intercepts`, plus its bins' entries in `bins`, plus its leaves' entries in `leaves`, plus
    any `equation`. The sites get the same model from the batch's updates, except while those have momentum."""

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
        self.n_voting = 0  # the trees whose leaves have values
        self.equation: Equation | None = None
        self.feature_weights: np.ndarray | None = None
        # With v the variance of a row's outcome given its scores, these are E[v] and E[v²] / E[v].
        self.variance = self.peak_variance = outcome.first_variance(survey.shares)
        self.design_effect = 1.0  # at most, row weights and a person's several rows inflate a total's variance by this
        self.curvature_shares = outcome.curvature_parts(survey.shares)
        self._pending: list[RowSum] | None = None

    @property
    def n_fitted(self) -> float:
        """About how many rows are not set aside."""
        return self.survey.n_rows * (1 - self.batch.plan.set_aside)

    @property
    def has_trees(self) -> bool:
        return self.batch.plan.settings.n_estimators != 0

    @property
    def has_many_classes(self) -> bool:
        """Whether there are more than two classes. Splits then part the classes, not high residuals from low ones."""
        return self.outcome.split_target(self.leaves[:0]) is None

    @property
    def multiclass_factor(self) -> int:
        """Each of many classes has few of a leaf's rows, and most rows soon have small residuals, which cost little."""
        return tuning.MULTICLASS_FACTOR if self.has_many_classes else 1

    @property
    def kurtosis_ratio(self) -> float:
        """A number's kurtosis over that of normal errors, from 1. With heavy tails a few rows dominate any loss."""
        return max(self.peak_variance / self.variance / 3, 1) if self.outcome.has_own_variance else 1

    @property
    def dispersion(self) -> float:
        """As in a GLM: the loss divided by this is a negative log-likelihood."""
        return self.outcome.dispersion(self.variance)

    @property
    def score_unit(self) -> float:
        """The change in a score that matters as much as 1 does in the log odds."""
        return self.outcome.score_unit(self.variance)

    @property
    def clip(self) -> float:
        """The norm to which a row's residual is clipped in a sum; 0 for no clipping."""
        return self.outcome.clip(self.variance)

    @property
    def row_weight(self) -> float:
        """The weight of a typical row's residual in a sum."""
        return self.outcome.typical_weight(self.peak_variance)

    @property
    def curvature(self) -> float:
        """The second derivative of a typical row's weighted loss."""
        return self.row_weight * self.variance / self.dispersion

    @property
    def peak_curvature(self) -> float:
        """The curvature of a row with the `peak_variance`."""
        return min(self.row_weight * self.peak_variance / self.dispersion, self.largest_curvature)

    @property
    def largest_curvature(self) -> float:
        return min(self.outcome.largest_curvature, tuning.VARIANCE_CAP * self.curvature)

    @property
    def variance_cap(self) -> float:
        """Each row's variance is clipped to this before they are summed."""
        return self.outcome.variance_cap(self.variance)

    @property
    def residual_variance(self) -> float:
        return self.row_weight**2 * self.variance

    def send_model(self) -> None:
        """Have the sites score their rows from scratch with the whole model."""
        leaves = Rounded.of(self.leaves) if self.n_voting else None
        parts = self.intercepts.copy(), Rounded.of(self.bins), leaves, 0, self.n_voting
        equation = self.equation and Equation(self.equation.design, self.equation.coefficients)
        self.batch.updates.append(Update(self.outcome, *parts, 0.0, 0.0, self.feature_weights, equation))

    def move(self, intercepts: np.ndarray | float = 0.0, bins: np.ndarray | None = None, keep: float = 1.0) -> None:
        """Scale the model by `keep`, and add to it."""
        shift = intercepts + np.zeros(self.outcome.n_outputs)
        self.intercepts, self.bins = keep * self.intercepts + shift, keep * self.bins + (0 if bins is None else bins)
        self.leaves = self.leaves if keep == 1 else self.leaves * np.float32(keep)
        rounded = None if bins is None else Rounded.of(bins)
        self.batch.updates.append(Update(self.outcome, shift, rounded, keep=keep, feature_weights=self.feature_weights))

    def total(self, request: RowSum) -> Steps[tuple[np.ndarray, float]]:
        """The total, and the standard deviation of the noise in each cell."""
        [total] = yield from self._totals([request])
        return total, self.federation.sigma(request.noise)

    def together(self, *steps: Steps[Any]) -> Steps[list[Any]]:
        """Run these steps, each of which takes at most one round, in a single round. Returns their results."""
        outer, pending, results, waiting = self._pending, list[RowSum](), [None] * len(steps), []
        self._pending = pending
        for position, step in enumerate(steps):
            first = len(pending)
            if next(step, None) is not None:
                waiting.append((position, step, slice(first, len(pending))))
        self._pending = outer
        totals = (yield from self._totals(pending)) if pending else []
        for position, step, span in waiting:
            try:
                step.send({"totals": totals[span]})
            except StopIteration as end:
                results[position] = end.value
        return results

    def measure_variance(self, step: str, all_rows: bool = False) -> Steps[None]:
        """Update `variance` and `peak_variance` from a new sum, which counts less the noisier it is."""
        n_rows, cap = self.survey.n_rows if all_rows else self.n_fitted, self.variance_cap
        noise = self.spending.noise(step, SHARES["variances"], cap)
        expected = n_rows * self.variance
        request = SumVariances(self.batch, cap, all_rows, noise=noise, largest=2 * expected, unit=_PRECISION * expected)
        (total, squares, *clustered), sigma = yield from self.total(request)
        self.design_effect = max(clustered[0] / total, 1.0) if clustered and total > 0 else 1.0
        gain = 1 / (1 + (sigma / expected / tuning.FORECAST_ERROR) ** 2)
        variance = self.variance + gain * (min(total / n_rows, cap) - self.variance)
        self.variance = float(max(variance, gain * sigma / n_rows, self.variance * _PRECISION**0.5, 1e-8))
        peak = self.peak_variance + gain * (squares * cap / (n_rows * self.variance) - self.peak_variance)
        self.peak_variance = float(np.clip(peak, self.variance, max(cap, self.variance)))

    def refit_outcome(self, step: str, share: float) -> Steps[None]:
        """Fit the outcome's own parameters, such as a baseline hazard, to the scores so far."""
        if self.outcome.summary_size:
            norm, weight = self.outcome.summary_norm, 1 / (2 * self.largest_curvature)
            noise = self.spending.noise(step, share, norm)
            request = Summarise(self.batch, norm, weight, noise=noise, largest=4 * self.survey.n_rows, unit=_PRECISION)
            self.outcome = self.outcome.refitted(*(yield from self.total(request)), weight)
            self.move()

    def _totals(self, requests: list[RowSum]) -> Steps[list[np.ndarray]]:
        if self._pending is not None:
            self._pending += requests
            return (yield {})["totals"]  # `together` catches this yield, so it never reaches the sites
        request = requests[0] if len(requests) == 1 else SumsAtOnce.of(requests)
        total = yield from self.federation.real_total(request)
        self._progress()
        return request.totals(total) if isinstance(request, SumsAtOnce) else [total]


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
        """It follows `peak_variance`. Where a few rows have most of the variance, a cap on the mean would collapse."""
        return self.peak_variance * tuning.VARIANCE_CAP**2
