"""One round's Newton step for the leaves of some trees, with noise or without."""

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import SumByLeaf


class LeafSteps:
    """For so many rounds, which may spend the `share` between them."""

    def __init__(self, fit: Fit, share: float, n_rounds: int) -> None:
        self._fit, self.share, self.n_rounds = fit, share / n_rounds, n_rounds

    def newton(self, first: int, end: int) -> Steps[np.ndarray]:
        """For the trees from `first` to before `end`, as if each were the only one: float32, (leaves, scores)."""
        raise NotImplementedError

    def _sums(self, request: SumByLeaf) -> Steps[tuple[np.ndarray, float]]:
        """A number's variance falls as the fit goes on, and its clip with it."""
        fit = self._fit
        also = [fit.measure_variance("votes")] * fit.outcome.has_own_variance
        (total, deviation), *_ = yield from fit.together(fit.total(request), *also)
        n_leaves = fit.batch.trees.first_leaves(np.arange(request.first_tree, request.end_tree))[-1]
        return total.reshape(n_leaves, -1), deviation


class NoisyLeafSteps(LeafSteps):
    """A leaf's curvature is taken from its rows, which are counted in its tree's first round.

    With many classes the leaves are taken to be equal, since their curvature goes by how mixed they are, not how full.
    """

    def __init__(self, fit: Fit, share: float, n_rounds: int) -> None:
        super().__init__(fit, share, n_rounds)
        self.share = max(self.share - SHARES["variances"] * fit.outcome.has_own_variance, self.share / 2)
        self._rows: dict[int, np.ndarray] = {}
        self._score_unit = fit.score_unit
        self._curvature = fit.peak_curvature  # by which a step is safe in the leaves that bend most

    def newton(self, first: int, end: int) -> Steps[np.ndarray]:
        fit, n_trees = self._fit, end - first
        counts_rows = first not in self._rows and not fit.has_many_classes
        row_weight, length = tuning.LEAF_COUNT_WEIGHT * fit.clip * counts_rows, fit.clip * n_trees**0.5
        noise = fit.spending.noise("votes", self.share, length, fit.boldness if self.n_rounds > 1 else 1)
        request = SumByLeaf(fit.batch, fit.clip, first, end, row_weight, noise=noise, largest=fit.n_fitted * length / 5)
        sums, deviation = yield from self._sums(request)
        if row_weight:
            self._rows[first] = _leaf_rows(sums[:, -1] / row_weight, deviation / row_weight, fit.n_fitted * n_trees)
        rows = self._rows.get(first, np.full(len(sums), fit.n_fitted * n_trees / len(sums)))
        # However slight a leaf's curvature, the ridge lets one round's noise move a score only so far.
        ridge = deviation / n_trees**0.5 / (tuning.MAX_NOISE_PER_STEP * self._score_unit) + tuning.LEAF_RIDGE
        rates = 1 / (self._curvature * rows / fit.boldness + ridge)
        return np.multiply(sums[:, : fit.outcome.n_outputs], rates[:, None], dtype=np.float32)


class ExactLeafSteps(LeafSteps):
    _largest = 0.0  # of the last round's sums

    def newton(self, first: int, end: int) -> Steps[np.ndarray]:
        fit, largest = self._fit, max(2 * self._largest or self._fit.n_fitted / 50, 300.0)
        request = SumByLeaf(fit.batch, 0.0, first, end, noise=None, largest=largest, unit=0.01 * fit.dispersion**0.5)
        sums, _ = yield from self._sums(request)
        self._largest = max(sums.max(), -sums.min())
        # Where a leaf has far more events than were expected, its curvature is far too slight to go by.
        residuals = sums[:, :-1].astype(np.float32)
        curvature = (sums[:, -1:].clip(0) + tuning.LEAF_RIDGE).astype(np.float32)
        return (
            np.float32(tuning.EXACT_LEARNING_RATE)
            * residuals
            / np.maximum(curvature, abs(residuals) / fit.outcome.largest_step)
        )


def _leaf_rows(counts: np.ndarray, deviation: float, n_rows: float) -> np.ndarray:
    """Noisy counts, drawn towards their mean as far as noise explains their spread."""
    mean = n_rows / len(counts)
    spread = max(counts.var() - deviation**2, mean**2 / 4)
    return (mean + (counts - mean) * spread / (spread + deviation**2)).clip(0)
