"""The coordinator's side of a fit: the model so far, and the asking for sums that all its steps share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from relayforest.forest.fitted import Rounded
from relayforest.outcomes import AnyOutcome
from relayforest.protocol.messages import Steps
from relayforest.protocol.row_sums import RowSum
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import Spending
from relayforest.protocol.together import TwoSums
from relayforest.protocol.training.plan import Batch, Update
from relayforest.protocol.training.sums import Gauges, Summarise

_GAUGE_LENGTH = 0.12  # of each gauge in a typical row, against the greatest length of its residuals
_EXACT_GAUGE = 100.0  # about which each gauge's total is made, so that it needs no wider a cell than a leaf


class Fit:
    """`intercepts`, `bins` and `leaves` are the model that the batch's updates add up to, unless one has momentum."""

    def __init__(
        self,
        batch: Batch,
        spending: Spending,
        survey: Survey,
        outcome: AnyOutcome,
        intercepts: np.ndarray,
        progress: Callable[[], None],
    ) -> None:
        self.batch, self.spending, self.survey, self.outcome = batch, spending, survey, outcome
        self.federation, self._progress = spending.federation, progress
        self.intercepts = intercepts
        self.bins = np.zeros((batch.schema.first_bins[-1], outcome.n_outputs))
        self.leaves = np.zeros((0, outcome.n_outputs), np.float32)  # of the first `n_voting` trees
        self.n_voting = 0
        self._gathered: list[RowSum] | None = None
        self.appeal: np.ndarray | None = None
        # Means over the rows, as the gauges last had them.
        self.curvature, self.mean_square = outcome.typical(survey.shares)
        self.squared_curvature = self.curvature**2

    @property
    def n_fitted(self) -> float:
        """About how many rows are not set aside."""
        return self.survey.n_rows * (1 - self.batch.plan.set_aside)

    @property
    def has_many_classes(self) -> bool:
        """Then splits part the classes, and not high residuals from low ones."""
        return self.outcome.split_target(self.leaves[:0]) is None

    @property
    def dispersion(self) -> float:
        return self.outcome.dispersion(self.mean_square)

    @property
    def clip(self) -> float:
        return self.outcome.clip(self.mean_square)

    def send_whole(self) -> None:
        """Have the sites score their rows afresh with this model."""
        leaves = Rounded.of(self.leaves) if self.n_voting else None
        parts = self.intercepts.copy(), Rounded.of(self.bins), leaves, 0, self.n_voting
        self.batch.updates.append(Update(self.outcome, *parts, keep=0.0, appeal=self.appeal))

    def move(self, intercepts: np.ndarray | float = 0.0, bins: np.ndarray | None = None, keep: float = 1.0) -> None:
        """Scale the model by `keep`, and add to it."""
        shift = intercepts + np.zeros(self.outcome.n_outputs)
        self.intercepts, self.bins = keep * self.intercepts + shift, keep * self.bins + (0 if bins is None else bins)
        self.leaves = self.leaves if keep == 1 else self.leaves * np.float32(keep)
        rounded = None if bins is None else Rounded.of(bins)
        self.batch.updates.append(Update(self.outcome, shift, rounded, keep=keep, appeal=self.appeal))

    def total(self, request: RowSum) -> Steps[tuple[np.ndarray, float]]:
        """The total, and the deviation of the noise in each cell."""
        if self._gathered is None:
            total = yield from self.federation.real_total(request)
        else:
            self._gathered.append(request)
            total = (yield {})["total"]  # to `together`, and no further
        self._progress()
        return total, self.federation.deviation(request.noise)

    def together(self, first: Steps[Any], second: Steps[Any]) -> Steps[list[Any]]:
        """Run two steps, each of which asks for one total or none, in one round. Returns their results."""
        self._gathered, results = [], [None, None]
        waiting = [(place, step) for place, step in enumerate((first, second)) if next(step, None) is not None]
        requests, self._gathered = self._gathered, None
        if len(requests) == 2:
            both = TwoSums.of(*requests)
            totals = both.parts((yield from self.federation.real_total(both)))
        else:
            totals = [(yield from self.federation.real_total(requests[0]))]
        for (place, step), total in zip(waiting, totals, strict=True):
            try:
                step.send({"total": total})
            except StopIteration as end:
                results[place] = end.value
        return results

    def gauges(self, length: float, *, loss: bool = False, loss_set_aside: float = 0.0) -> Gauges:
        """The weights for a sum to which a row's residuals add at most this length."""
        size = self._gauge_size(length)
        means = self.curvature, self.squared_curvature, self.mean_square
        return Gauges._make([*(float(size / mean) for mean in means), float(loss), float(loss_set_aside)])

    def _gauge_size(self, length: float) -> float:
        return _GAUGE_LENGTH * length

    def read_gauges(self, weights: Gauges, total: np.ndarray, deviation: float, n_rows: float) -> Gauges:
        """Take in the gauges at the end of a total, as far as they stand out from the noise. Returns their totals."""
        found = Gauges(*(total[-len(weights) :] / np.where(weights, weights, 1)).tolist())
        means = []
        for old, weight, value in zip(
            (self.curvature, self.squared_curvature, self.mean_square), weights, found, strict=False
        ):
            trust = 1 / (1 + (deviation / (weight * n_rows * 0.25 * old)) ** 2)
            means.append(max(old + trust * (min(value / n_rows, 4 * old) - old), old / 4, 1e-8))
        self.curvature, self.squared_curvature, self.mean_square = means
        return found

    def refit_outcome(self, step: str, share: float) -> Steps[None]:
        """Fit the outcome's own parameters, such as a baseline hazard, to the scores so far."""
        if self.outcome.summary_size:
            noise = self.spending.noise(step, share, 1.0)
            request = Summarise(self.batch, noise=noise, largest=4 * self.survey.n_rows, unit=1e-4)
            self.outcome = self.outcome.refitted(*(yield from self.total(request)))
            self.move()


class ExactFit(Fit):
    @property
    def clip(self) -> float:
        return 0.0

    def _gauge_size(self, length: float) -> float:
        return _EXACT_GAUGE / self.survey.n_rows
