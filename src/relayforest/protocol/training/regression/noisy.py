"""The regression with noise: a few steps on whitened terms, with each gradient weighed against those before it."""

from functools import cached_property

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.last_fit import spare
from relayforest.protocol.training.regression.base import Regression
from relayforest.protocol.training.regression.moments import Moments
from relayforest.protocol.training.regression.terms import Terms


class NoisyRegression(Regression):
    def solve(self) -> Steps[None]:
        share, n_whitenings = self.share(), tuning.WHITENING_ROUNDS * self.fit.has_many_classes
        products_share = share * tuning.GRAM_SHARE / (n_whitenings + 2)
        gradient_share = share * (1 - tuning.GRAM_SHARE) / (tuning.NEWTON_STEPS + 1)
        for _ in range(n_whitenings):
            yield from self.sum_products(self.terms(), products_share)
        yield from self.start(products_share, gradient_share)
        self._center_on_the_curvature()
        moved, terms = self.weights, self.terms()  # the same throughout, or the Hessian would not fit the rows' weights
        for turn in range(tuning.NEWTON_STEPS):
            hessian = [self._sum_hessian(terms, products_share)] if turn == 0 else []
            gradient, noise = yield from self.next_gradient(terms, gradient_share, *hessian)
            self._weigh(gradient, noise, moved)
            moved = self.follow_gradient()

    def share(self) -> float:
        """With few events for each term, trees would find little, and the regression needs the budget."""
        return min(max(self._need, SHARES["regression"]), SHARES["regression at most"] * spare(self.fit))

    def terms(self) -> Terms:
        """Whitened by what is known of their moments, once anything is. Where the rows can bear more noise, fewer of
        them are so long as to lose weight."""
        moments = self.posterior.moments
        whitening, length = moments.whitening() if moments.is_measured else (None, (moments.sizes.sum() + 1) ** 0.5)
        return Terms(self.design, float(length * min(self._room, tuning.LARGE_RATIO) ** 0.5), whitening)

    def covariances(self) -> Steps[list[np.ndarray]]:
        yield from ()
        (loss, variances), axes = self.posterior.curvatures(), self.posterior.moments.axes
        precisions = loss**2 / variances + 1 / self.posterior.prior_variance
        biases = tuning.NOISY_RELATIVE_BIAS * self.weights[:-1]
        return [(axes / own) @ axes.T + np.outer(bias, bias) for own, bias in zip(precisions.T, biases.T, strict=True)]

    @cached_property
    def _need(self) -> float:
        fit = self.fit
        information = self.n_rows * fit.residual_variance * self.posterior.parts.mean() / fit.clip**2
        factor = tuning.MULTICLASS_BUDGET_FACTOR if fit.has_many_classes else tuning.REGRESSION_BUDGET_FACTOR
        return float(factor * len(self.weights) * fit.spending.deviation(1) / information)

    @property
    def _room(self) -> float:
        """How many times the usual variance of noise the regression can bear."""
        return 1.0 if self.fit.has_many_classes else max(tuning.AMPLE_REGRESSION_SHARE / self._need, 1.0)

    def _center_on_the_curvature(self) -> None:
        """With a rare outcome that lies among the events, far from the mean of all rows."""
        known, old = self.posterior, self.posterior.moments
        shift = known.offsets.mean(axis=1)
        known.moments = Moments.around(old.center + shift, old.covariance, old.weight, old.uncertainty)
        known.offsets = known.offsets - shift[:, None]

    def _sum_hessian(self, terms: Terms, share: float) -> Steps[None]:
        fit, known = self.fit, self.posterior
        # A curvature that is cut too low would make the steps overshoot, above all for a rare level with many events.
        largest = min(fit.outcome.largest_curvature, fit.largest_curvature * tuning.LARGE_RATIO * self._room)
        request = self.products_request(terms, share, largest)
        total, deviation = yield from fit.total(request)
        known.moments = known.moments.updated(request, total, deviation, self.n_rows * fit.curvature)

    def _weigh(self, gradient: np.ndarray, noise: np.ndarray, moved: np.ndarray) -> None:
        """Average a new gradient with the one that was foreseen, as a Kalman filter does. The longer the last step was,
        the less the foreseen one can be trusted."""
        known = self.posterior
        changes = known.levels**2 * known.moments.score_variances(moved[:-1])
        foreseen = known.whitened(known.noise) + tuning.FORECAST_ERROR**2 * changes.mean() / (
            known.moments.sizes.sum() or 1
        )
        gain = foreseen / (foreseen + known.whitened(noise)) if foreseen else 1.0
        known.gradient = known.gradient + gain * (gradient - known.gradient)
        known.noise = (1 - gain) ** 2 * known.noise + gain**2 * noise
