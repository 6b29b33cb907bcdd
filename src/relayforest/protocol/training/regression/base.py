"""What the regression is in both modes: a start in closed form, and then Newton steps under a ridge."""

from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.forest.linear import Design, Linear, reference_terms
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.posterior import Posterior
from relayforest.protocol.training.regression.sums import SumProducts, gradient_request
from relayforest.protocol.training.regression.terms import Terms


class LinearStart(NamedTuple):
    linear: Linear
    covariance: np.ndarray  # of its terms
    evidence: float  # the log odds that the terms tell anything of the outcome
    lost_to_noise: float = 0.0  # the share of what they could have explained


class Regression:
    """`weights` has a row for each term, and last one for the intercepts. `all_rows` takes in those set aside."""

    def __init__(self, fit: Fit, design: Design, all_rows: bool) -> None:
        self.fit, self.design, self.all_rows = fit, design, all_rows
        self.n_rows = fit.survey.n_rows if all_rows else fit.n_fitted
        self.weights = np.zeros((len(design) + 1, fit.outcome.n_linear))
        self.posterior = Posterior(fit, design, self.n_rows)
        self.strongest_term = 0.0  # its chi-square by itself
        self._covariance = self.posterior.moments.covariance
        self._intercepts, self._by_bin = fit.intercepts, design.by_bin(fit.batch.schema)

    def solve(self) -> Steps[None]:
        raise NotImplementedError

    def share(self) -> float:
        """Of the allowance, that the regression is to spend."""
        return 0.0

    def terms(self) -> Terms:
        """As the next sums are to have them."""
        raise NotImplementedError

    def covariances(self) -> Steps[list[np.ndarray]]:
        """Of the coefficients of each score."""
        raise NotImplementedError

    def start(self, products_share: float, gradient_share: float) -> Steps[None]:
        """One round gives the terms' covariance and their mean in each class, and so a linear discriminant."""
        fit, known, terms, shares = self.fit, self.posterior, self.terms(), self.fit.survey.shares
        _, (known.gradient, known.noise) = yield from fit.together(
            self.sum_products(terms, products_share), self.sum_gradient(terms, gradient_share)
        )
        known.estimate_prior(self.weights)
        self._covariance, self.strongest_term = known.moments.covariance, known.strongest_term()
        step = known.newton(known.gradient)
        level = known.level_of(step).clip(-fit.outcome.largest_step, fit.outcome.largest_step)
        known.foresee(step)
        class_means = self._covariance @ step[:-1]
        known.offsets, explained = class_means * fit.outcome.skews(shares), step[:-1].T @ class_means
        # What is left unexplained cannot be told more finely than the covariance is known.
        unsure = (known.moments.unsure @ (known.moments.axes.T @ step[:-1]) ** 2).sum() / (explained.trace() or 1)
        least = min(tuning.MIN_WITHIN_CLASS_SHARE + unsure, 1)
        coefficients = known.held_back(step[:-1] @ fit.outcome.discriminant(explained, shares, least))
        fit.variance = fit.peak_variance = fit.variance * max(fit.outcome.unexplained(explained, shares), least)
        # A score keeps its level midway between all rows and those that bend it.
        level -= ((known.centers - known.offsets / 2) * coefficients).sum(axis=0)
        self.go_to(np.vstack([coefficients, level]))

    def step(self, share: float) -> Steps[None]:
        """One more gradient, and a Newton step."""
        self.posterior.gradient, self.posterior.noise = yield from self.next_gradient(self.terms(), share)
        self.follow_gradient()

    def last_step(self, share: float) -> Steps[None]:
        """After the later stages. It leaves the scores' level to the last fit, with which it travels."""
        known = self.posterior
        known.gradient, known.noise = yield from self.sum_gradient(self.terms(), share)
        step = known.bounded(known.newton(known.gradient - known.pull(self.weights)))
        step[-1] -= known.level_of(step)
        self.go_to(self.weights + step)

    def follow_gradient(self) -> np.ndarray:
        """Returns the step. Many classes bend the loss more than is assumed, each in directions of its own."""
        known = self.posterior
        known.estimate_prior(self.weights)
        step = known.bounded(known.newton(known.gradient - known.pull(self.weights)) / self.fit.boldness)
        known.foresee(step)
        self.go_to(self.weights + step)
        return step

    def go_to(self, weights: np.ndarray) -> None:
        fit, step, self.weights = self.fit, self._wide(weights - self.weights), weights
        fit.intercepts = fit.intercepts + step[-1] - self.design.means @ step[:-1]
        fit.bins = fit.bins + self._by_bin.table(step[:-1])
        fit.send_whole()

    def result(self, errors: np.ndarray | None = None) -> LinearStart:
        """Without `errors`, they are not known."""
        weights, errors = self._wide(self.weights), np.nan * self.weights[:-1] if errors is None else errors
        linear = Linear(self.design, self._intercepts + weights[-1], weights[:-1], self._wide(errors).astype("f4"))
        return LinearStart(linear, self._covariance, self.posterior.evidence, self.posterior.lost_to_noise())

    def errors(self) -> Steps[np.ndarray | None]:
        """The posterior deviation of each coefficient, less its reference level's. Not known with many classes."""
        if self.fit.has_many_classes:
            return None
        covariance = np.pad(np.dstack((yield from self.covariances())), ((0, 1), (0, 1), (0, 0)))
        own, other = np.arange(len(self.design)), reference_terms(self.design, self.fit.batch.schema)
        return np.sqrt((covariance[own, own] + covariance[other, other] - 2 * covariance[own, other]).clip(0))

    def products_request(self, terms: Terms, share: float, curvature: float | None = None) -> SumProducts:
        """With a largest `curvature`, it asks for the Hessian."""
        clip = 1.0 if curvature is None else curvature
        noise = self.fit.spending.noise("regression", share, clip * terms.length**2 / np.sqrt(2))
        fields = self.fit.batch, clip, terms, self.all_rows, curvature is not None
        return SumProducts(*fields, noise=noise, largest=16 * self.n_rows, unit=1e-5)

    def sum_products(self, terms: Terms, share: float) -> Steps[None]:
        request = self.products_request(terms, share)
        total, deviation = yield from self.fit.total(request)
        self.posterior.moments = self.posterior.moments.updated(request, total, deviation, self.n_rows)

    def sum_gradient(self, terms: Terms, share: float) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """The gradient, and the covariance of its noise."""
        total, deviation = yield from self.fit.total(gradient_request(self.fit, terms, share, self.all_rows))
        back = np.eye(len(self.weights)) if terms.whitening is None else np.linalg.inv(terms.whitening)
        return back.T @ total.reshape(self.weights.shape), deviation**2 * back[:-1, :-1].T @ back[:-1, :-1]

    def next_gradient(self, terms: Terms, share: float, *also: Steps[None]) -> Steps[tuple[np.ndarray, np.ndarray]]:
        """The same after a step, which has changed the rows' variance too."""
        variance = self.fit.measure_variance("regression", self.all_rows)
        return (yield from self.fit.together(self.sum_gradient(terms, share), variance, *also))[0]

    def _wide(self, matrix: np.ndarray) -> np.ndarray:
        """With zeros for the scores that the regression does not fit."""
        return np.pad(matrix, ((0, 0), (0, self.fit.outcome.n_outputs - matrix.shape[1])))
