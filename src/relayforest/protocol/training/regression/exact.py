"""The regression without noise: L-BFGS from the start in closed form, until it converges."""

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.regression.base import Regression
from relayforest.protocol.training.regression.terms import Terms

Pair = tuple[np.ndarray, np.ndarray]  # L-BFGS's s and y: a step, and the decrease of the gradient over it


class ExactRegression(Regression):
    def solve(self) -> Steps[None]:
        fit, posterior, pairs, last = self.fit, self.posterior, list[Pair](), None
        yield from self.start(0.0, 0.0)
        for iteration in range(tuning.MAX_EXACT_STEPS):
            posterior.gradient = yield from self._gradient()
            if last is not None:
                pairs.append((self.beta - last[0], last[1] - posterior.gradient))
            last = self.beta, posterior.gradient
            posterior.estimate_prior(self.beta)
            gradient = posterior.penalised_gradient(self.beta)
            step = posterior.bounded(self._quasi_newton(gradient, pairs))
            self.set_beta(self.beta + step)
            if abs((gradient * step).sum()) / 2 < tuning.TOLERANCE * fit.dispersion and iteration:
                break

    def descend(self, n_steps: int, gram_share: float, gradient_share: float) -> Steps[None]:
        """There are too few rounds to learn the Hessian from the gradients, so each measures it."""
        yield from self.start(0.0, 0.0)
        for _ in range(n_steps):
            self.posterior.gradient, _ = yield from self.next_gradient(self.terms(), 0.0, self._sum_hessian())
            self.follow_gradient()

    def last_step(self, share: float, *also: Steps[None]) -> Steps[None]:
        """Spreading the scores raises the total of a rare outcome even where their mean stays, so that is taken off."""
        fit, before = self.fit, self.beta
        yield from super().last_step(share, self._sum_hessian(), *also)
        spread = self.posterior.moments.score_variances((self.beta - before)[:-1])
        self.set_beta(np.vstack([self.beta[:-1], self.beta[-1] - spread * fit.outcome.skews(fit.survey.shares) / 2]))

    def terms(self) -> Terms:
        return Terms(self.design)

    def _sum_hessian(self) -> Steps[None]:
        fit, posterior, request = self.fit, self.posterior, self.products_request(self.terms(), 0.0, 0.0)
        total, _ = yield from fit.total(request)
        posterior.moments = posterior.moments.updated(request, total, 0.0, self.n_rows * fit.curvature)
        posterior.offsets = 0 * posterior.offsets  # the measured means are weighted by the curvature already

    def _gradient(self) -> Steps[np.ndarray]:
        """A baseline hazard is refitted first, which makes this the gradient of Cox's partial likelihood."""
        if not self.fit.outcome.has_baseline:
            return (yield from self.next_gradient(self.terms(), 0.0))[0]
        yield from self.fit.refit_outcome("baseline", 0.0)
        gradient, _ = yield from self.next_gradient(self.terms(), 0.0)
        # The baseline absorbs any change of the intercept, so the intercept is not identified and must not move.
        return np.vstack([self.posterior.profiled(gradient), 0 * gradient[-1]])

    def _quasi_newton(self, gradient: np.ndarray, pairs: list[Pair]) -> np.ndarray:
        """L-BFGS's two-loop recursion, with the Newton step as its first guess of the inverse Hessian."""
        penalties = self.posterior.penalty_gradient(np.array([step for step, _ in pairs])) if pairs else ()
        pairs = [(step, change + penalty) for (step, change), penalty in zip(pairs, penalties, strict=True)]
        pairs, alphas = [(step, change) for step, change in pairs if (step * change).sum() > 1e-9], []
        for step, change in reversed(pairs):
            alphas.append((step * gradient).sum() / (step * change).sum())
            gradient = gradient - alphas[-1] * change
        direction = self.posterior.newton(gradient)
        if pairs:
            step, change = pairs[-1]
            direction *= (step * change).sum() / (change * self.posterior.newton(change)).sum()
        for (step, change), alpha in zip(pairs, reversed(alphas), strict=True):
            direction += step * (alpha - (change * direction).sum() / (step * change).sum())
        return direction
