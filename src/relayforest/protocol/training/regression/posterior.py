"""What the coordinator believes of the regression's loss near the present coefficients, and the step that follows.

The Hessian is taken to be the terms' covariance times each score's curvature, so along the covariance's axes every
coefficient can be estimated by itself. A step, a gradient and the weights have a row for each term, and last one for
the intercepts.
"""

import numpy as np

from relayforest import tuning
from relayforest.forest.linear import SLOPE, Design
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.design import term_variances
from relayforest.protocol.training.regression.moments import Moments

_PRIOR_GRID = np.linspace(-4, 4, 25)  # the logarithm of the coefficients' size, less that which is believed at first


class Posterior:
    def __init__(self, fit: Fit, design: Design, n_rows: float) -> None:
        self._fit, self._n_rows, self._is_flag = fit, n_rows, design.bins != SLOPE
        self.parts = fit.parts[: fit.outcome.n_linear]
        variances = np.diag(term_variances(fit.survey, design))
        self.moments = Moments.around(np.zeros(len(design)), variances, 1.0, np.eye(len(design)))
        self.offsets = np.zeros((len(design), len(self.parts)))  # from their centre to where each score bends most
        self.gradient = np.zeros((len(design) + 1, len(self.parts)))
        self.noise = np.zeros((len(design), len(design)))  # the covariance of that in each score's gradient
        self._likely_size = tuning.PRIOR_SCORE_SD * fit.score_unit / (variances.trace() or 1) ** 0.5
        self.prior_variance = self._likely_size**2  # of a coefficient
        self.evidence = 0.0  # the log odds that the terms tell anything of the outcome

    @property
    def levels(self) -> np.ndarray:
        """The curvature of the loss in each intercept."""
        return self._n_rows * self.moments.weight * self._fit.curvature * self.parts

    @property
    def centers(self) -> np.ndarray:
        """For each score, the terms' means among the rows that bend it."""
        return self.moments.center[:, None] + self.offsets

    def curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        """Along each axis and for each score: the curvature of the loss, and the variance of its gradient."""
        loss = np.outer(self.moments.sizes, self.levels)
        return loss, self._by_chance(loss) + self.moments.along_axes(self.noise)[:, None]

    def estimate_prior(self, weights: np.ndarray) -> None:
        """The coefficients' size is what is to be expected, given a fixed belief about it (empirical Bayes).

        The noise's variance is part of the likelihood, so noise does not pass for large coefficients.
        """
        loss, variances = self.curvatures()
        at_zero = self._along_axes(self.gradient) + loss * (self.moments.axes.T @ weights[:-1])
        priors = (self._likely_size * np.exp(_PRIOR_GRID)) ** 2
        spreads, strengths = 1 + priors[:, None] * (loss**2 / variances).ravel(), (at_zero**2 / variances).ravel()
        belief = -(_PRIOR_GRID**2) / 2 - np.logaddexp.reduce(-(_PRIOR_GRID**2) / 2)
        odds, cautious_odds = (
            belief + (strengths / repeats * (1 - 1 / spreads) - np.log(spreads)).sum(axis=1) / 2
            for repeats in (1.0, self._fit.repeats)
        )
        # The geometric mean: where little is known, the plain one follows the few large sizes, and shrinks too little.
        self.prior_variance = float(np.exp(np.exp(odds - np.logaddexp.reduce(odds)) @ np.log(priors)))
        self.evidence = float(np.logaddexp.reduce(cautious_odds))

    def pull(self, weights: np.ndarray) -> np.ndarray:
        """The gradient of the ridge's penalty. The noisier a gradient is, the harder the prior pulls against it."""
        axes = self.moments.axes
        return np.vstack([axes @ (self._ridge() * (axes.T @ weights[:-1])), 0 * weights[-1]])

    def newton(self, gradient: np.ndarray) -> np.ndarray:
        """It is shorter along axes whose curvature may be greater than it seems."""
        moments, levels = self.moments, self.levels
        curvatures = np.outer(moments.sizes + tuning.Z_WEAK * moments.unsure, levels) + self._ridge()
        step = moments.axes @ (self._along_axes(gradient) / curvatures)
        level = gradient[-1] * levels / (levels**2 + self.whitened(self.noise) / self._fit.score_unit**2)
        return np.vstack([step, level - (self.centers * step).sum(axis=0)])

    def bounded(self, step: np.ndarray) -> np.ndarray:
        """Where the curvature is slight a Newton step flies off, so it may move a typical score only so far."""
        largest, coefficients = self._fit.outcome.largest_step, self.held_back(step[:-1])
        coefficients = coefficients / max(self.moments.score_variances(coefficients).mean() ** 0.5 / largest, 1)
        level = self.level_of(step).clip(-largest, largest)
        return np.vstack([coefficients, level - (self.centers * coefficients).sum(axis=0)])

    def held_back(self, coefficients: np.ndarray) -> np.ndarray:
        """A rare level is no typical row, and may be where all the events are."""
        limits = np.where(self._is_flag, self._fit.boldness * self._fit.outcome.largest_step, np.inf)[:, None]
        return coefficients.clip(-limits, limits)

    def level_of(self, step: np.ndarray) -> np.ndarray:
        """By how much it moves each score at its centre."""
        return step[-1] + (self.centers * step[:-1]).sum(axis=0)

    def profiled(self, gradient: np.ndarray) -> np.ndarray:
        """That of the coefficients, with the intercepts free to follow."""
        return gradient[:-1] - self.centers * gradient[-1]

    def foresee(self, step: np.ndarray) -> None:
        """Make the gradient what it is expected to be after this step."""
        level = self.level_of(step)
        fall = np.vstack([self.moments.covariance @ step[:-1] + self.centers * level, level]) * self.levels
        self.gradient = self.gradient - fall

    def whitened(self, covariance: np.ndarray) -> float:
        """Its mean variance, for terms that have the variance 1."""
        return float(covariance.trace() / ((self.moments.sizes + self.moments.unsure).sum() or 1))

    def strongest_term(self) -> float:
        """The largest chi-square of the gradient, for one term by itself."""
        by_chance = self._by_chance(np.outer(self.moments.covariance.diagonal(), self.levels))
        return float((self.gradient[:-1] ** 2 / (by_chance + self.noise.diagonal()[:, None] + 1e-9)).max(initial=0))

    def lost_to_noise(self) -> float:
        """The share of what the terms could have explained without it."""
        loss, variances = self.curvatures()
        signal = self.prior_variance * loss**2
        explained, possible = ((loss * signal / (signal + own)).sum() for own in (variances, self._by_chance(loss)))
        return float(1 - explained / possible) if possible else 0.0

    def _by_chance(self, curvature: np.ndarray) -> np.ndarray:
        """The variance of a gradient with this curvature, without noise."""
        return curvature * self._fit.residual_variance / self._fit.curvature

    def _ridge(self) -> np.ndarray:
        loss, variances = self.curvatures()
        return variances / loss / self.prior_variance

    def _along_axes(self, gradient: np.ndarray) -> np.ndarray:
        return self.moments.axes.T @ self.profiled(gradient)
