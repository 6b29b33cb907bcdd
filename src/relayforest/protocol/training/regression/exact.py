"""The regression without noise: L-BFGS from the start in closed form, until it converges."""

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.regression.base import Regression
from relayforest.protocol.training.regression.terms import Terms

Pair = tuple[np.ndarray, np.ndarray]  # a step, and the fall of the gradient along it


class ExactRegression(Regression):
    def solve(self) -> Steps[None]:
        fit, known, pairs, last = self.fit, self.posterior, list[Pair](), None
        yield from self.start(0.0, 0.0)
        for turn in range(tuning.MAX_EXACT_STEPS):
            known.gradient = yield from self._gradient()
            if last is not None:
                pairs.append((self.weights - last[0], last[1] - known.gradient))
            last = self.weights, known.gradient
            known.estimate_prior(self.weights)
            slope = known.gradient - known.pull(self.weights)
            step = known.bounded(self._quasi_newton(slope, pairs))
            self.go_to(self.weights + step)
            if abs((slope * step).sum()) / 2 < tuning.TOLERANCE * fit.dispersion and turn:
                break

    def terms(self) -> Terms:
        return Terms(self.design)

    def covariances(self) -> Steps[list[np.ndarray]]:
        """Each competing cause has a likelihood of its own, with information in proportion to its events."""
        request = self.products_request(self.terms(), 0.0, 0.0)
        information = request.matrix((yield from self.fit.total(request))[0]) / self.fit.dispersion
        parts = self.posterior.parts
        prior = np.diag([1 / self.posterior.prior_variance] * len(self.design) + [1e-6])
        return [np.linalg.inv(information * part + prior)[:-1, :-1] for part in parts / parts.max()]

    def _gradient(self) -> Steps[np.ndarray]:
        """With a baseline hazard that is fitted anew each time, it is that of Cox's partial likelihood."""
        if not self.fit.outcome.has_baseline:
            return (yield from self.next_gradient(self.terms(), 0.0))[0]
        yield from self.fit.refit_outcome("baseline", 0.0)
        gradient, _ = yield from self.next_gradient(self.terms(), 0.0)
        # The baseline undoes any step of the intercept, so the loss is flat there and such steps would run away.
        return np.vstack([self.posterior.profiled(gradient), 0 * gradient[-1]])

    def _quasi_newton(self, slope: np.ndarray, pairs: list[Pair]) -> np.ndarray:
        """The two loops of L-BFGS, round the Newton step."""
        pairs = [(step, fall + self.posterior.pull(step)) for step, fall in pairs]
        pairs, sizes = [(step, fall) for step, fall in pairs if (step * fall).sum() > 1e-9], []
        for step, fall in reversed(pairs):
            sizes.append((step * slope).sum() / (step * fall).sum())
            slope = slope - sizes[-1] * fall
        direction = self.posterior.newton(slope)
        if pairs:
            step, fall = pairs[-1]
            direction *= (step * fall).sum() / (fall * self.posterior.newton(fall)).sum()
        for (step, fall), size in zip(pairs, reversed(sizes), strict=True):
            direction += step * (size - (fall * direction).sum() / (step * fall).sum())
        return direction
