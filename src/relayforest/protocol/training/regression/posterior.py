"""A Gaussian approximation to the regression's posterior near the present coefficients, and its Newton step.

The Hessian is taken to be the terms' covariance times each score's curvature, so it is diagonal along the principal
axes. A step, a gradient and `beta` have a row for each term, and then one for the intercepts. Gradients are those of
the log-likelihood, so steps go along them.
"""

import numpy as np

from relayforest import tuning
from relayforest.forest.linear import SLOPE, DesignMatrix
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.design import term_variances
from relayforest.protocol.training.regression.moments import Moments

_PRIOR_GRID = np.linspace(-4, 4, 25)  # the logarithm of the coefficients' sd, relative to `_prior_sd`


class Posterior:
    def __init__(self, fit: Fit, design: DesignMatrix, n_rows: float) -> None:
        self._fit, self._n_rows, self._is_indicator = fit, n_rows, design.bins != SLOPE
        self.curvature_shares = fit.curvature_shares[: fit.outcome.n_linear]
        variances = np.diag(term_variances(fit.survey, design))
        self.moments = Moments.around(np.zeros(len(design)), variances, 1.0, np.eye(len(design)))
        self.gradient = np.zeros((len(design) + 1, fit.outcome.n_linear))
        self.offsets = np.zeros_like(self.gradient[:-1])  # from the terms' means to each score's `centers`
        self.noise_covariance = np.zeros((len(design), len(design)))  # of each score's gradient
        self._prior_sd = tuning.PRIOR_SCORE_SD * fit.score_unit / (variances.trace() or 1) ** 0.5
        self.prior_variance = self._prior_sd**2  # of a coefficient
        self.evidence = 0.0  # the log Bayes factor of the regression against a constant

    @property
    def intercept_curvature(self) -> np.ndarray:
        return self._n_rows * self.moments.weight * self._fit.curvature * self.curvature_shares

    @property
    def centers(self) -> np.ndarray:
        """For each score, the curvature-weighted means of the terms."""
        return self.moments.center[:, None] + self.offsets

    def curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        """For each axis and score: the Hessian's eigenvalue, and the gradient's variance from sampling and noise."""
        hessian = np.outer(self.moments.eigenvalues, self.intercept_curvature)
        return hessian, self._sampling_variance(hessian) + self.moments.along_axes(self.noise_covariance)[:, None]

    def estimate_prior(self, beta: np.ndarray) -> None:
        """Estimate the coefficients' prior variance by empirical Bayes, under a log-normal hyperprior.

        The noise's variance is part of the likelihood, so noise does not pass for large coefficients.
        """
        hessian, variances = self.curvatures()
        at_zero = self._along_axes(self.gradient) + hessian * (self.moments.axes.T @ beta[:-1])
        priors = (self._prior_sd * np.exp(_PRIOR_GRID)) ** 2
        inflations = 1 + priors[:, None] * (hessian**2 / variances).ravel()
        chi_squares = (at_zero**2 / variances).ravel()
        log_prior = -(_PRIOR_GRID**2) / 2 - np.logaddexp.reduce(-(_PRIOR_GRID**2) / 2)
        odds, clustered_odds = (
            log_prior + (chi_squares / design_effect * (1 - 1 / inflations) - np.log(inflations)).sum(axis=1) / 2
            for design_effect in (1.0, self._fit.design_effect)
        )
        # The geometric mean. With little data the arithmetic one follows the long upper tail, and shrinks too little.
        self.prior_variance = float(np.exp(np.exp(odds - np.logaddexp.reduce(odds)) @ np.log(priors)))
        self.evidence = float(np.logaddexp.reduce(clustered_odds))

    def penalised_gradient(self, beta: np.ndarray) -> np.ndarray:
        return self.gradient - self.penalty_gradient(beta)

    def penalty_gradient(self, beta: np.ndarray) -> np.ndarray:
        """That of the ridge penalty, which is stronger along the axes where the gradient is noisier.

        `beta` may be a stack of several.
        """
        axes, gradient = self.moments.axes, np.zeros(beta.shape)
        gradient[..., :-1, :] = axes @ (self._ridge() * (axes.T @ beta[..., :-1, :]))
        return gradient

    def newton(self, gradient: np.ndarray) -> np.ndarray:
        """The Newton step. It uses an upper confidence bound on each eigenvalue, so that it does not overshoot."""
        moments, intercepts = self.moments, self.intercept_curvature
        curvatures = np.outer(moments.eigenvalues + tuning.Z_WEAK * moments.errors, intercepts) + self._ridge()
        step = moments.axes @ (self._along_axes(gradient) / curvatures)
        ridge = self.whitened(self.noise_covariance) / self._fit.score_unit**2
        shift = gradient[-1] * intercepts / (intercepts**2 + ridge)
        return np.vstack([step, shift - (self.centers * step).sum(axis=0)])

    def bounded(self, step: np.ndarray) -> np.ndarray:
        """The step within a trust region, since Newton's method diverges where the curvature is slight."""
        largest, coefficients = self._fit.outcome.largest_step, self.clip_indicators(step[:-1])
        coefficients = coefficients / max(self.moments.score_variances(coefficients).mean() ** 0.5 / largest, 1)
        shift = self.mean_shift(step).clip(-largest, largest)
        return np.vstack([coefficients, shift - (self.centers * coefficients).sum(axis=0)])

    def clip_indicators(self, coefficients: np.ndarray) -> np.ndarray:
        """Bound each indicator's step. A rare level hardly counts in the trust region, yet may hold all the events."""
        limits = np.where(self._is_indicator, self._fit.multiclass_factor * self._fit.outcome.largest_step, np.inf)
        return coefficients.clip(-limits[:, None], limits[:, None])

    def mean_shift(self, step: np.ndarray) -> np.ndarray:
        """How far a step moves each score at its `centers`."""
        return step[-1] + (self.centers * step[:-1]).sum(axis=0)

    def profiled(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient of the coefficients, with the intercepts profiled out."""
        return gradient[:-1] - self.centers * gradient[-1]

    def predict_gradient(self, step: np.ndarray) -> None:
        """Update the gradient to what the Hessian predicts after this step."""
        shift = self.mean_shift(step)
        change = np.vstack([self.moments.covariance @ step[:-1] + self.centers * shift, shift])
        self.gradient = self.gradient - change * self.intercept_curvature

    def average_gradient(self, gradient: np.ndarray, noise: np.ndarray, drift: float) -> None:
        """A Kalman update with a measured gradient. `drift` is the predicted one's variance besides noise."""
        prior_variance = self.whitened(self.noise_covariance) + drift
        gain = prior_variance / (prior_variance + self.whitened(noise)) if prior_variance else 1.0
        self.gradient = self.gradient + gain * (gradient - self.gradient)
        self.noise_covariance = (1 - gain) ** 2 * self.noise_covariance + gain**2 * noise

    def forecast_drift(self, step: np.ndarray) -> float:
        """The drift to expect after this step: a longer one makes the prediction worse."""
        changes = self.intercept_curvature**2 * self.moments.score_variances(step[:-1])
        return float(tuning.FORECAST_ERROR**2 * changes.mean() / (self.moments.eigenvalues.sum() or 1))

    def observed_drift(self, gradient: np.ndarray, noise: np.ndarray) -> float:
        """The drift that a measured gradient shows: how much further it is from the prediction than noise explains."""
        surprise = self.profiled(gradient - self.gradient)
        variance = self.whitened(surprise @ surprise.T) / surprise.shape[1]
        return max(variance - self.whitened(noise + self.noise_covariance), 0.0)

    def whitened(self, covariance: np.ndarray) -> float:
        """The mean variance in this covariance matrix, if the terms were scaled to a variance of 1."""
        return float(covariance.trace() / ((self.moments.eigenvalues + self.moments.errors).sum() or 1))

    def max_chi_square(self) -> float:
        """The largest chi-square statistic of any single term."""
        variances = self._sampling_variance(np.outer(self.moments.covariance.diagonal(), self.intercept_curvature))
        variances = variances + self.noise_covariance.diagonal()[:, None] + 1e-9
        return float((self.gradient[:-1] ** 2 / variances).max(initial=0))

    def lost_to_noise(self) -> float:
        """The share of the explainable signal that the noise hid."""
        hessian, variances = self.curvatures()
        signal, noiseless = self.prior_variance * hessian**2, self._sampling_variance(hessian)
        explained, possible = ((hessian * signal / (signal + variance)).sum() for variance in (variances, noiseless))
        return float(1 - explained / possible) if possible else 0.0

    def _sampling_variance(self, curvature: np.ndarray) -> np.ndarray:
        """The variance of a gradient with this curvature, without noise."""
        return curvature * self._fit.residual_variance / self._fit.curvature

    def _ridge(self) -> np.ndarray:
        hessian, variances = self.curvatures()
        return variances / hessian / self.prior_variance

    def _along_axes(self, gradient: np.ndarray) -> np.ndarray:
        return self.moments.axes.T @ self.profiled(gradient)
