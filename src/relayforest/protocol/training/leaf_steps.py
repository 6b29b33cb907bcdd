"""One round's Newton step for the leaves of some trees, with noise or without."""

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import SumByLeaf


class LeafSteps:
    """Steps for `n_rounds` rounds, which divide the budget's `share` between them."""

    def __init__(self, fit: Fit, share: float, n_rounds: int) -> None:
        self._fit, self.share, self.n_rounds = fit, share / n_rounds, n_rounds
        self.rate: float = fit.multiclass_factor if n_rounds == 1 else 1  # a single step gets no momentum

    def newton(self, first: int, end: int) -> Steps[np.ndarray]:
        """The step of each tree in `range(first, end)`, as if it were the only one: float32, (leaves, scores)."""
        raise NotImplementedError

    def lengthen(self) -> None:
        """Make up for few rounds by longer steps. Only once the curvature has been measured, or they overshoot."""

    def _sums(self, request: SumByLeaf) -> Steps[tuple[np.ndarray, float]]:
        """A number's variance is measured too, since it falls as the fit goes on, and the clip with it."""
        fit = self._fit
        also = [fit.measure_variance("votes")] * fit.outcome.has_own_variance
        (total, sigma), *_ = yield from fit.together(fit.total(request), *also)
        n_leaves = fit.batch.trees.n_leaves(request.first_tree, request.end_tree)
        return total.reshape(n_leaves, -1), sigma


class NoisyLeafSteps(LeafSteps):
    """A leaf's curvature is estimated from its number of rows, which are counted in its tree's first round.

    In multiclass all leaves are taken to be equal, since their curvature depends on their purity more than their size.
    """

    def __init__(self, fit: Fit, share: float, n_rounds: int) -> None:
        super().__init__(fit, share, n_rounds)
        self.share = max(self.share - SHARES["variances"] * fit.outcome.has_own_variance, self.share / 2)
        self._rows: dict[int, np.ndarray] = {}
        self._score_unit = fit.score_unit
        self._curvature = fit.peak_curvature  # high, so that the steps do not overshoot

    def lengthen(self) -> None:
        if not self._fit.has_many_classes:
            self.rate = max(tuning.SINGLE_ROUND_RATE / self.n_rounds**0.5, 1)

    def newton(self, first: int, end: int) -> Steps[np.ndarray]:
        fit, n_trees = self._fit, end - first
        counts_rows = first not in self._rows and not fit.has_many_classes
        count_weight, sensitivity = tuning.LEAF_COUNT_WEIGHT * fit.clip * counts_rows, fit.clip * n_trees**0.5
        noise = fit.spending.noise("votes", self.share, sensitivity, fit.multiclass_factor if self.n_rounds > 1 else 1)
        largest = fit.n_fitted * sensitivity / 5
        request = SumByLeaf(fit.batch, fit.clip, first, end, count_weight, noise=noise, largest=largest)
        sums, sigma = yield from self._sums(request)
        if count_weight:
            self._rows[first] = _leaf_rows(sums[:, -1] / count_weight, sigma / count_weight, fit.n_fitted * n_trees)
        rows = self._rows.get(first, np.full(len(sums), fit.n_fitted * n_trees / len(sums)))
        # The ridge bounds how far one round's noise can move a score, however slight a leaf's curvature is.
        ridge = sigma / n_trees**0.5 / (tuning.MAX_NOISE_PER_STEP * self._score_unit) + tuning.LEAF_RIDGE
        rates = 1 / (self._curvature * rows / fit.multiclass_factor + ridge)
        return np.multiply(sums[:, : fit.outcome.n_outputs], rates[:, None], dtype=np.float32)


class ExactLeafSteps(LeafSteps):
    _largest = 0.0  # of the last round's sums

    def newton(self, first: int, end: int) -> Steps[np.ndarray]:
        fit, largest = self._fit, max(2 * self._largest or self._fit.n_fitted / 50, 300.0)
        request = SumByLeaf(fit.batch, 0.0, first, end, noise=None, largest=largest, unit=0.01 * fit.dispersion**0.5)
        sums, _ = yield from self._sums(request)
        self._largest = max(sums.max(), -sums.min())
        rates = tuning.EXACT_LEARNING_RATE / (sums[:, -1:].clip(0) + tuning.LEAF_RIDGE)
        steps = np.multiply(sums[:, :-1], rates, dtype=np.float32)
        # Bound the step: a leaf with far more events than expected has too slight a curvature for Newton's method.
        longest = np.float32(tuning.EXACT_LEARNING_RATE * fit.outcome.largest_step)
        return steps.clip(-longest, longest, out=steps)


def _leaf_rows(counts: np.ndarray, sigma: float, n_rows: float) -> np.ndarray:
    """Noisy counts, shrunk towards their mean by empirical Bayes."""
    mean = n_rows / len(counts)
    variance = max(counts.var() - sigma**2, mean**2 / 4)
    return (mean + (counts - mean) * variance / (variance + sigma**2)).clip(0)
