"""The regression with noise: a few Newton steps on whitened terms, with the gradients averaged by a Kalman filter."""

from functools import cached_property

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.last_fit import spare_share
from relayforest.protocol.training.regression.base import Regression
from relayforest.protocol.training.regression.moments import Moments
from relayforest.protocol.training.regression.terms import Terms


class NoisyRegression(Regression):
    def solve(self) -> Steps[None]:
        share, n_whitenings = self.share(), tuning.WHITENING_ROUNDS * self.fit.has_many_classes
        gram_share = share * tuning.GRAM_SHARE / (n_whitenings + 2)
        gradient_share = share * (1 - tuning.GRAM_SHARE) / (tuning.NEWTON_STEPS + 1)
        for _ in range(n_whitenings):
            yield from self.sum_products(self.terms(), gram_share)
        yield from self.descend(tuning.NEWTON_STEPS, 2 * gram_share, gradient_share)

    def descend(self, n_steps: int, gram_share: float, gradient_share: float) -> Steps[None]:
        """The first step measures the Hessian, with half of the `gram_share`."""
        if not n_steps:
            return (yield from self.start(gram_share, gradient_share))
        yield from self.start(gram_share / 2, gradient_share)
        self._center_on_the_curvature()
        last_step, terms = self.beta, self.terms()  # fixed, so that the Hessian and the gradients weigh rows alike
        for iteration in range(n_steps):
            hessian = [self._sum_hessian(terms, gram_share / 2)] if iteration == 0 else []
            gradient, noise = yield from self.next_gradient(terms, gradient_share, *hessian)
            self.posterior.average_gradient(gradient, noise, self.posterior.forecast_drift(last_step))
            last_step = self.follow_gradient()

    def share(self) -> float:
        """With few events for each term, trees would find little, and the regression needs the budget."""
        if not self.fit.has_trees:
            return spare_share(self.fit)
        return min(max(self._wanted_share, SHARES["regression"]), SHARES["regression at most"] * spare_share(self.fit))

    def terms(self) -> Terms:
        """Whitened once X'X has been measured. With budget to spare the norm bound rises, so fewer rows lose weight."""
        moments = self.posterior.moments
        whitening, norm = moments.whitening() if moments.is_measured else (None, (moments.eigenvalues.sum() + 1) ** 0.5)
        return Terms(self.design, float(norm * min(self._noise_tolerance, tuning.LARGE_RATIO) ** 0.5), whitening)

    @cached_property
    def _wanted_share(self) -> float:
        fit = self.fit
        information = self.n_rows * fit.residual_variance * self.posterior.curvature_shares.mean() / fit.clip**2
        factor = tuning.MULTICLASS_BUDGET_FACTOR if fit.has_many_classes else tuning.REGRESSION_BUDGET_FACTOR
        return float(factor * len(self.beta) * fit.spending.sigma(1) / information)

    @property
    def _noise_tolerance(self) -> float:
        """By what factor the regression can afford to raise the variance of its noise."""
        return 1.0 if self.fit.has_many_classes else max(tuning.AMPLE_REGRESSION_SHARE / self._wanted_share, 1.0)

    def _center_on_the_curvature(self) -> None:
        """With a rare outcome, the curvature-weighted mean lies among the events, far from the plain mean."""
        posterior, old = self.posterior, self.posterior.moments
        shift = posterior.offsets.mean(axis=1)
        posterior.moments = Moments.around(old.center + shift, old.covariance, old.weight, old.uncertainty)
        posterior.offsets = posterior.offsets - shift[:, None]

    def _sum_hessian(self, terms: Terms, share: float) -> Steps[None]:
        fit, posterior = self.fit, self.posterior
        # Clipping the curvature too low makes steps overshoot, above all for a rare level with many events.
        largest = fit.largest_curvature * tuning.LARGE_RATIO * self._noise_tolerance
        request = self.products_request(terms, share, min(fit.outcome.largest_curvature, largest))
        total, sigma = yield from fit.total(request)
        posterior.moments = posterior.moments.updated(request, total, sigma, self.n_rows * fit.curvature)
