"""What the noisy and the exact regression share: a closed-form start, then Newton steps with a ridge penalty."""

from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.arrays import padded
from relayforest.forest.linear import DesignMatrix, Linear
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.posterior import Posterior
from relayforest.protocol.training.regression.sums import SumProducts, gradient_request
from relayforest.protocol.training.regression.terms import Terms


class LinearStart(NamedTuple):
    linear: Linear
    covariance: np.ndarray  # of its terms
    evidence: float  # the log Bayes factor of the regression against a constant
    lost_to_noise: float = 0.0  # the share of the explainable signal that the noise hid


class Regression:
    """`beta` has a row of coefficients for each term, and then the intercepts. `all_rows` includes those set aside."""

    def __init__(self, fit: Fit, design: DesignMatrix, all_rows: bool) -> None:
        self.fit, self.design, self.all_rows = fit, design, all_rows
        self.n_rows = fit.survey.n_rows if all_rows else fit.n_fitted
        self.beta = np.zeros((len(design) + 1, fit.outcome.n_linear))
        self.posterior = Posterior(fit, design, self.n_rows)
        self.max_chi_square = 0.0  # of any single term
        self._covariance = self.posterior.moments.covariance
        self._intercepts, self._by_bin = fit.intercepts, design.by_bin(fit.batch.schema)

    def solve(self) -> Steps[None]:
        raise NotImplementedError

    def share(self) -> float:
        """The share of the budget that the regression is to spend."""
        return 0.0

    def terms(self) -> Terms:
        """The terms, with the whitening and the norm bound for the next sums."""
        raise NotImplementedError

    def start(self, gram_share: float, gradient_share: float) -> Steps[None]:
        """Start from a linear discriminant. One round gives the terms' covariance and their mean in each class."""
        fit, posterior, terms, shares = self.fit, self.posterior, self.terms(), self.fit.survey.shares
        sums = self.sum_products(terms, gram_share), self.sum_gradient(terms, gradient_share)
        _, (posterior.gradient, posterior.noise_covariance) = yield from fit.together(*sums)
        posterior.estimate_prior(self.beta)
        self._covariance, self.max_chi_square = posterior.moments.covariance, posterior.max_chi_square()
        step = posterior.newton(posterior.gradient)
        shift = posterior.mean_shift(step).clip(-fit.outcome.largest_step, fit.outcome.largest_step)
        posterior.predict_gradient(step)
        class_means = self._covariance @ step[:-1]
        posterior.offsets, explained = class_means * fit.outcome.skews(shares), step[:-1].T @ class_means
        # The within-class share of the variance is known only as well as the covariance, so that error bounds it.
        moments = posterior.moments
        error = (moments.errors @ (moments.axes.T @ step[:-1]) ** 2).sum() / (explained.trace() or 1)
        min_within = min(tuning.MIN_WITHIN_CLASS_SHARE + error, 1)
        coefficients = posterior.clip_indicators(step[:-1] @ fit.outcome.discriminant(explained, shares, min_within))
        fit.variance = fit.peak_variance = fit.variance * max(fit.outcome.unexplained(explained, shares), min_within)
        # As in a discriminant, the intercept is set midway between the plain and the curvature-weighted means.
        shift -= ((posterior.centers - posterior.offsets / 2) * coefficients).sum(axis=0)
        self.set_beta(np.vstack([coefficients, shift]))

    def descend(self, n_steps: int, gram_share: float, gradient_share: float) -> Steps[None]:
        """The start, and then so many Newton steps, with a round for each."""
        raise NotImplementedError

    def last_step(self, share: float, *also: Steps[None]) -> Steps[None]:
        """A step after the later stages. It shares a round with the last fit, and leaves the mean score to that."""
        posterior = self.posterior
        (gradient, noise), *_ = yield from self.fit.together(self.sum_gradient(self.terms(), share), *also)
        # The earlier gradients count as far as this one bears them out.
        posterior.average_gradient(gradient, noise, posterior.observed_drift(gradient, noise))
        step = posterior.bounded(posterior.newton(posterior.penalised_gradient(self.beta)))
        step[-1] -= posterior.mean_shift(step)
        self.set_beta(self.beta + step)

    def follow_gradient(self) -> np.ndarray:
        """Take a Newton step and return it. In multiclass it is damped, since the Hessian is underestimated."""
        posterior = self.posterior
        posterior.estimate_prior(self.beta)
        step = posterior.newton(posterior.penalised_gradient(self.beta))
        step = posterior.bounded(step / self.fit.multiclass_factor)
        posterior.predict_gradient(step)
        self.set_beta(self.beta + step)
        return step

    def set_beta(self, beta: np.ndarray) -> None:
        fit, step, self.beta = self.fit, self._padded(beta - self.beta), beta
        fit.intercepts = fit.intercepts + step[-1] - self.design.means @ step[:-1]
        fit.bins = fit.bins + self._by_bin.table(step[:-1])
        fit.send_model()

    def result(self) -> LinearStart:
        beta = self._padded(self.beta)
        linear = Linear(self.design, self._intercepts + beta[-1], beta[:-1])
        return LinearStart(linear, self._covariance, self.posterior.evidence, self.posterior.lost_to_noise())

    def products_request(self, terms: Terms, share: float, curvature: float | None = None) -> SumProducts:
        """A request for X'X or, given a bound on a row's `curvature`, for the Hessian X'WX."""
        clip = 1.0 if curvature is None else curvature
        noise = self.fit.spending.noise("regression", share, clip * terms.max_norm**2 / np.sqrt(2))
        fields = self.fit.batch, clip, terms, self.all_rows, curvature is not None
        return SumProducts(*fields, noise=noise, largest=16 * self.n_rows, unit=1e-5)

    def sum_products(self, terms: Terms, share: float) -> Steps[None]:
        request = self.products_request(terms, share)
        total, sigma = yield from self.fit.total(request)
        self.posterior.moments = self.posterior.moments.updated(request, total, sigma, self.n_rows)

    def sum_gradient(self, terms: Terms, share: float) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """The gradient, and the covariance of its noise."""
        total, sigma = yield from self.fit.total(gradient_request(self.fit, terms, share, self.all_rows))
        inverse = np.eye(len(self.beta)) if terms.whitening is None else np.linalg.inv(terms.whitening)
        return inverse.T @ total.reshape(self.beta.shape), sigma**2 * inverse[:-1, :-1].T @ inverse[:-1, :-1]

    def next_gradient(self, terms: Terms, share: float, *also: Steps[None]) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """`sum_gradient` after a step. It measures the residual variance too, which the step has changed."""
        variance = self.fit.measure_variance("regression", self.all_rows)
        return (yield from self.fit.together(self.sum_gradient(terms, share), variance, *also))[0]

    def _padded(self, matrix: np.ndarray) -> np.ndarray:
        """With columns of zeros for the scores that the regression does not fit."""
        return padded(matrix, 0, self.fit.outcome.n_outputs - matrix.shape[1])
