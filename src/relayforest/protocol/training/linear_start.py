"""The linear start: a ridge regression, fitted from one sum of X'X and a few sums of its gradient.

The ridge is estimated from the coefficients themselves (empirical Bayes), and is stronger in the directions in which
noise drowns the rows. An exact job runs to convergence with L-BFGS; under noise there are a few damped Newton steps.
"""

import math
from typing import NamedTuple

import numpy as np

from relayforest.forest.linear import SLOPE, Design, Linear, reference_terms
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import Gauges, SumGradient, SumProducts
from relayforest.tables.schema import MISSING_BIN

MOST_TERMS = 256  # X'X grows with their square
_LEAST_TERMS, _FALSE_DISCOVERIES = 10, 0.35
_SCREENING_SHARE, _PRODUCTS_SHARE = 0.1, 0.05  # of a person's allowance
_GRADIENT_SHARES = (0.015, 0.02, 0.025, 0.04, 0.05)
_RESERVED = 0.55  # for all later steps but the votes
_MOST_EXTRA, _EXTRA_TO_PRODUCTS = 0.65, 0.4  # of what the votes would get, and of that
_ENOUGH_ROWS_A_TERM = 85
_DAMPING = (1.0, 1.0, 1.0, 0.8, 0.6)
_CLIP = 1.0
_LATE_NOISE = 0.6  # of one step's noise, that is left in the mean of the last steps
_NOISY_BIAS = 0.08  # the share by which clipping and stopping early leave coefficients off, however many the rows
_MOST_EXACT_STEPS = 16
_CONVERGED = 0.02  # in log-likelihood
_FIRST_VARIANCE, _LEAST_VARIANCE, _MOST_VARIANCE = 0.1, 1e-4, 25.0  # of a coefficient
_PRIOR_TERMS = 1.0
_RIDGE_OF_MANY = 2.5  # with many classes, the trees do better from a more timid start
_LEAST_ROWS = 5  # in a bin that gets a term
_WINSORISED = 0.005, 0.035  # the least and the most share of the rows at either end


class LinearStart(NamedTuple):
    linear: Linear
    correlations: np.ndarray  # between its terms


def design_of(survey: Survey) -> Design:
    """A term for each number that varies, and for each level or missing value that has some rows."""
    terms, schema = [], survey.schema
    for position, (feature, rows) in enumerate(zip(schema.features, survey.by_feature(), strict=True)):
        flagged = np.flatnonzero((rows >= _LEAST_ROWS) & (rows <= rows.sum() - _LEAST_ROWS))
        flagged = flagged if feature.kind == "text" else flagged[flagged == MISSING_BIN]
        terms += [(position, place, rows[place] / rows.sum(), 1.0) for place in flagged.tolist()]
        if feature.kind != "text" and np.count_nonzero(rows[1:]) > 1:
            center, scale = mean_and_deviation(feature.bin_values(), rows[1:], 3 * survey.deviation)
            terms += [(position, SLOPE, center, scale)] * bool(0 < scale < np.inf)
    features, bins, centers, scales = np.array(terms, float).reshape(-1, 4).T.copy()
    return Design(features.astype(np.int64), bins.astype(np.int64), centers, scales)


def mean_and_deviation(values: np.ndarray, rows: np.ndarray, doubtful: float) -> tuple[float, float]:
    """With the outermost rows drawn in, unless nothing would vary then. Up to `doubtful` of them may be noise."""
    shares, unit = rows / rows.sum(), np.abs(values).max() or 1.0
    tail = np.clip(doubtful / rows.sum(), *_WINSORISED)
    low, high = values[np.searchsorted(shares.cumsum(), [tail, 1 - tail])]
    values = (values.clip(low, high) if low < high else values) / unit  # so that squares stay finite
    mean = values @ shares
    return float(mean * unit), float(np.sqrt((values - mean) ** 2 @ shares) * unit)


def fit_linear_start(fit: Fit, kind: type["Regression"], all_rows: bool) -> Steps[LinearStart]:
    """Leaves the regression in `fit`. `all_rows` takes in those set aside, which then flatter it a little."""
    design = design_of(fit.survey)
    if len(design) > MOST_TERMS:
        design, all_rows = (yield from _screened(fit, design)), False
    regression = kind(fit, design, all_rows)
    yield from regression.solve()
    return regression.result((yield from regression.errors()))


def _extra_share(fit: Fit, design: Design) -> float:
    """With few rows for each term, noisy trees find little, so the regression gets some of their share."""
    if fit.has_many_classes:
        return 0.0
    rows_a_term = fit.survey.n_rows / (len(design) + 1)
    spare = max(fit.spending.left - _RESERVED, 0.0)
    return _MOST_EXTRA * spare * float(np.clip(_ENOUGH_ROWS_A_TERM / rows_a_term - 1, 0, 1))


def variances_of(fit: Fit, design: Design) -> np.ndarray:
    """Of each term, from the bins' shares."""
    terms, values = design.by_bin(fit.batch.schema)
    squares = np.bincount(terms, fit.survey.bin_rows * values**2, len(design) + 1)[:-1] / fit.survey.n_rows
    return (squares - design.means**2).clip(1e-4)


def _gradient(
    fit: Fit, design: Design, length: float, share: float, all_rows: bool
) -> Steps[tuple[np.ndarray, float, Gauges]]:
    """The gradient, the deviation of its noise, and the gauges. `length` is that of a typical row's terms."""
    clip = fit.clip * length * _CLIP
    weights, noise = fit.gauges(clip, loss=not clip), fit.spending.noise("linear start", share, clip)
    largest, unit = 8 * fit.survey.n_rows, 2e-7 * max(fit.dispersion**0.5, 0.01)
    request = SumGradient(fit.batch, clip, weights, all_rows, design, noise=noise, largest=largest, unit=unit)
    total, deviation = yield from fit.total(request)
    gauges = fit.read_gauges(weights, total, deviation, fit.survey.n_rows if all_rows else fit.n_fitted)
    return total[: -len(weights)].reshape(len(design) + 1, -1), deviation, gauges


def _screened(fit: Fit, design: Design) -> Steps[Design]:
    """The terms that tell most by themselves."""
    variances = variances_of(fit, design)
    gradient, deviation, _ = yield from _gradient(fit, design, (variances.sum() + 1) ** 0.5, _SCREENING_SHARE, False)
    by_chance = variances * fit.n_fitted * fit.mean_square / gradient.shape[1] + deviation**2
    strength = (gradient[:-1] ** 2).mean(axis=1) / by_chance
    # As many as stand out with a false discovery rate of about a third (Benjamini and Hochberg).
    spread = 2 / (9 * gradient.shape[1])
    scores = (np.cbrt(np.sort(strength)[::-1]) - 1 + spread) / spread**0.5  # Wilson and Hilferty's normal scores
    chances = np.array([math.erfc(score / math.sqrt(2)) / 2 for score in scores[:MOST_TERMS].tolist()])
    passed = np.flatnonzero(chances <= _FALSE_DISCOVERIES * np.arange(1, MOST_TERMS + 1) / len(design))
    n_kept = max(min(passed.max(initial=0) + 1, int(fit.n_fitted / 10)), _LEAST_TERMS)
    return design.take(np.sort(np.argsort(-strength, kind="stable")[:n_kept]))


class Regression:
    """`weights` has a row for each term, and last what is added to the intercepts."""

    products_clip: float

    def __init__(self, fit: Fit, design: Design, all_rows: bool) -> None:
        self._fit, self._design, self._all_rows = fit, design, all_rows
        self._by_bin, self._variances = design.by_bin(fit.batch.schema), variances_of(fit, design)
        self._n_rows = fit.survey.n_rows if all_rows else fit.n_fitted
        self._length = (self._variances.sum() + 1) ** 0.5
        self._class_parts = fit.outcome.curvature_parts(fit.survey.shares)[: fit.outcome.n_linear]
        self.start, self.weights = fit.intercepts, np.zeros((len(design) + 1, fit.outcome.n_linear))
        self._caution = _RIDGE_OF_MANY if fit.outcome.n_linear > 2 else 1.0
        self._before: tuple[np.ndarray, np.ndarray] | None = None  # the last step, and the gradient that it followed
        self._prior_variance, self._noise, self._slack = _FIRST_VARIANCE, 0.0, 1.0

    def solve(self) -> Steps[None]:
        raise NotImplementedError

    def _covariances(self, variance: float) -> Steps[list[np.ndarray]]:
        raise NotImplementedError

    def sum_products(self, share: float) -> Steps[None]:
        fit, clip = self._fit, self.products_clip * self._length
        noise = fit.spending.noise("linear start", share, clip**2 / np.sqrt(2))
        request = SumProducts(fit.batch, self._design, clip, False, noise=noise, largest=16 * self._n_rows, unit=1e-3)
        total, deviation = yield from fit.total(request)
        products, known = request.matrix(total)[:-1, :-1], np.diag(self._variances * fit.survey.n_rows)
        if deviation and len(known):  # shrink each entry as far as noise explains entries of its likely size
            scale = np.outer(*[np.sqrt(known.diagonal())] * 2)
            products = products - np.diag(products.diagonal())
            alike = max(((products**2 - deviation**2) * scale**2).sum() / (scale**4).sum(), 0.01) * scale**2
            products = known + products * 3 * alike / (3 * alike + deviation**2)
        self._products = products * (self._n_rows / fit.survey.n_rows)
        sizes, self._axes = np.linalg.eigh(self._products)
        self._sizes = sizes.clip(1e-9 * self._n_rows)
        self._doubt = deviation * len(sizes) ** 0.5

    def result(self, errors: np.ndarray | None) -> LinearStart:
        """Without `errors`, they are not known."""
        weights, errors = self._wide(self.weights), np.nan * self.weights[:-1] if errors is None else errors
        linear = Linear(self._design, self.start + weights[-1], weights[:-1], self._wide(errors).astype(np.float32))
        products = (self._axes * self._sizes) @ self._axes.T
        return LinearStart(linear, products / np.outer(*[np.sqrt(products.diagonal())] * 2))

    def _wide(self, matrix: np.ndarray) -> np.ndarray:
        """With zeros for the scores that the regression does not fit."""
        return np.hstack([matrix, np.zeros((len(matrix), self._fit.outcome.n_outputs - matrix.shape[1]))])

    def _curvatures(self) -> tuple[np.ndarray, np.ndarray]:
        """Along each axis, for each score: that of the loss, and that of the ridge."""
        loss = np.outer(self._sizes, self._fit.curvature * self._class_parts)
        ridge = (
            self._caution
            * (self._fit.dispersion + self._noise**2 / np.maximum(loss, self._noise / 4))
            / self._prior_variance
        )
        return loss, ridge

    def _pull(self, weights: np.ndarray) -> np.ndarray:
        """The gradient of the ridge's penalty."""
        pull = self._axes @ (self._curvatures()[1] * (self._axes.T @ weights[:-1]))
        return np.vstack([pull, 0 * weights[-1]])

    def _newton(self, gradient: np.ndarray) -> np.ndarray:
        (loss, ridge), own = self._curvatures(), self._fit.curvature * self._class_parts
        curvatures = (loss + self._doubt * own) * self._slack + ridge
        whole = own * self._n_rows * self._slack
        constant = gradient[-1] / (whole + self._noise**2 / whole)
        return np.vstack([self._axes @ (self._axes.T @ gradient[:-1] / curvatures), constant])

    def _estimate_ridge(self, gradient: np.ndarray) -> None:
        """MacKay's rule, on the coefficients to which the next step would lead."""
        for _ in range(3):
            ahead = self.weights + self._newton(gradient - self._pull(self.weights))
            loss, ridge = self._curvatures()
            n_free = (loss / (loss + ridge)).sum()
            variance = ((ahead[:-1] ** 2).sum() + _PRIOR_TERMS * _FIRST_VARIANCE**2) / (
                n_free + _PRIOR_TERMS * _FIRST_VARIANCE
            )
            self._prior_variance = float(np.clip(variance, _LEAST_VARIANCE, _MOST_VARIANCE))

    def _go_to(self, weights: np.ndarray) -> None:
        fit, step, self.weights = self._fit, self._wide(weights - self.weights), weights
        fit.intercepts = fit.intercepts + step[-1] - self._design.means @ step[:-1]
        fit.bins = fit.bins + self._by_bin.table(step[:-1])
        fit.send_whole()

    def step(self, share: float, damping: float = 1.0, *, with_intercepts: bool = True) -> Steps[None]:
        """One Newton step."""
        gradient, deviation, _ = yield from _gradient(self._fit, self._design, self._length, share, self._all_rows)
        self._noise = _LATE_NOISE * deviation
        if self._before is not None and not self._fit.n_voting:
            self._measure_slack(self._before[0], self._before[1] - gradient, deviation)
        self._estimate_ridge(gradient)
        step = damping * self._newton(gradient - self._pull(self.weights))
        step[-1] *= with_intercepts
        self._before = step, gradient
        self._go_to(self.weights + step)

    def _measure_slack(self, step: np.ndarray, fall: np.ndarray, deviation: float) -> None:
        """The gradient's fall along the last step tells how much more curved the loss is than was assumed."""
        own = self._fit.curvature * self._class_parts
        assumed = (self._curvatures()[0] * (self._axes.T @ step[:-1]) ** 2).sum() + self._n_rows * own @ step[-1] ** 2
        # The step followed the last gradient's noise, which would pass for a fall.
        by_noise = deviation**2 * (1 / np.add(*self._curvatures())).sum() / self._slack
        trust = assumed / (assumed + 2 * by_noise + 1e-12)
        measured = np.clip(((step * fall).sum() - by_noise) / (assumed + 1e-12), 0.5, 8)
        self._slack = float(self._slack ** (1 - trust) * measured ** (trust * 0.7))

    def errors(self) -> Steps[np.ndarray | None]:
        """The posterior deviation of each coefficient, less its reference level's. Not known with many classes.

        Each competing cause has a likelihood of its own, with information in proportion to its events.
        """
        fit, design = self._fit, self._design
        if self.weights.shape[1] > 1 and not fit.outcome.has_baseline:
            return None
        covariances = yield from self._covariances(self._prior_variance / self._caution)
        covariance = np.pad(np.dstack(covariances), ((0, 1), (0, 1), (0, 0)))
        own, other = np.arange(len(design)), reference_terms(design, fit.batch.schema)
        return np.sqrt((covariance[own, own] + covariance[other, other] - 2 * covariance[own, other]).clip(0))


class NoisyRegression(Regression):
    products_clip = 1.3

    def solve(self) -> Steps[None]:
        extra = _extra_share(self._fit, self._design)
        yield from self.sum_products(_PRODUCTS_SHARE + _EXTRA_TO_PRODUCTS * extra)
        enlarged = 1 + (1 - _EXTRA_TO_PRODUCTS) * extra / sum(_GRADIENT_SHARES)
        for share, damping in zip(_GRADIENT_SHARES, _DAMPING, strict=True):
            yield from self.step(share * enlarged, damping)

    def _covariances(self, variance: float) -> Steps[list[np.ndarray]]:
        yield from ()
        covariances = []
        for loss, weights in zip(self._curvatures()[0].T * min(self._slack, 1.0), self.weights[:-1].T, strict=True):
            precision = loss**2 / (self._fit.dispersion * loss + self._noise**2) + 1 / variance
            covariances.append((self._axes / precision) @ self._axes.T + np.outer(*[_NOISY_BIAS * weights] * 2))
        return covariances


class ExactRegression(Regression):
    products_clip = 0.0

    def _covariances(self, variance: float) -> Steps[list[np.ndarray]]:
        fit, design = self._fit, self._design
        request = SumProducts(fit.batch, design, 0.0, True, noise=None, largest=64 * self._n_rows, unit=1e-5)
        information = request.matrix((yield from fit.total(request))[0]) * self._n_rows / fit.survey.n_rows
        prior = np.diag([1 / variance] * len(design) + [1e-6])
        parts = self._class_parts / self._class_parts.max()
        return [np.linalg.inv(information * part / fit.dispersion + prior)[:-1, :-1] for part in parts]

    def solve(self) -> Steps[None]:
        yield from self.sum_products(0.0)
        pairs: list[tuple[np.ndarray, np.ndarray]] = []  # of a step, and the fall of the gradient along it
        best: tuple[np.ndarray, np.ndarray, float] | None = None
        for turn in range(_MOST_EXACT_STEPS):
            gradient, _, gauges = yield from _gradient(self._fit, self._design, self._length, 0.0, self._all_rows)
            if (
                best is not None
                and self._penalised(self.weights, gauges.loss) > self._penalised(best[0], best[2]) + 0.01
            ):
                self._go_to(best[0] + (self.weights - best[0]) * (0.3 if turn + 1 < _MOST_EXACT_STEPS else 0))
                continue
            if best is not None:
                pairs.append((self.weights - best[0], best[1] - gradient))
            best = self.weights, gradient, gauges.loss
            self._estimate_ridge(gradient)
            slope = gradient - self._pull(self.weights)
            step = self._quasi_newton(slope, pairs[-8:])
            self._go_to(self.weights + step)
            if (slope * step).sum() / 2 < _CONVERGED * self._fit.dispersion:
                break
            if turn in (1, 3) and self._fit.outcome.has_baseline:
                yield from self._fit.refit_outcome("baseline", 0.0)
                best, pairs = None, []

    def _penalised(self, weights: np.ndarray, loss: float) -> float:
        return loss + float((weights * self._pull(weights)).sum()) / 2

    def _quasi_newton(self, slope: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """The two loops of L-BFGS, round the Newton step that X'X gives."""
        pairs = [(step, fall + self._pull(step)) for step, fall in pairs]
        pairs, sizes = [(step, fall) for step, fall in pairs if (step * fall).sum() > 1e-9], []
        for step, fall in reversed(pairs):
            sizes.append((step * slope).sum() / (step * fall).sum())
            slope = slope - sizes[-1] * fall
        direction = self._newton(slope)
        if pairs:
            step, fall = pairs[-1]
            direction *= (step * fall).sum() / (fall * self._newton(fall)).sum()
        for (step, fall), size in zip(pairs, reversed(sizes), strict=True):
            direction += step * (size - (fall * direction).sum() / (step * fall).sum())
        return direction
