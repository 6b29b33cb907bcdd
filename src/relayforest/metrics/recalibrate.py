"""Fitting a recalibration to held-out rows."""

import warnings

import numpy as np
from msgspec.structs import replace
from scipy.optimize import minimize
from scipy.special import log_softmax

from relayforest.errors import DataError, Notice
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.forest import Forest
from relayforest.metrics.evaluation import TEST, VALIDATION, stored_evaluations

_PRIOR_VARIANCE = 4.0  # of the slope and intercepts around "no change": keeps few or separable rows from running away
_SLOPES = (0.01, 100.0)
_MOST_SMOOTHING = 0.25
_LEAST_ROWS = 20
_FEW_IN_A_CLASS = 10


def calibrated(
    forest: Forest, probabilities: np.ndarray, truth: np.ndarray, threshold: float | None = None, positive: int = 1
) -> Forest:
    """An uncalibrated forest, fitted to the probabilities that it gave to held-out rows."""
    classes = forest.schema.classes
    counts = np.bincount(truth, minlength=len(classes))
    if len(truth) < _LEAST_ROWS or np.count_nonzero(counts) < 2:
        raise DataError(f"Calibration needs at least {_LEAST_ROWS} held-out rows, of at least two classes. Give more.")
    if counts.min() < _FEW_IN_A_CLASS:
        _notice(f"The class {classes[counts.argmin()]!r} has under {_FEW_IN_A_CLASS} rows, so its risk is uncertain.")
    if threshold is not None and counts[positive] * 2 > len(truth) and threshold < 0.5:
        _notice(f"The threshold is on {classes[positive]!r}, the commoner class. --positive names the other one.")
    if stored_evaluations(forest):
        _notice("The model's test and validation results are not copied: they describe it before calibration.")
    if forest.settings.epsilon:
        _notice("The calibration is fitted without noise: the model's privacy budget does not cover these rows.")
    calibration = replace(fit_calibration(probabilities, truth), threshold=threshold, positive=positive)
    return forest.without_sections(TEST, VALIDATION).with_section(CALIBRATION, calibration)


def _notice(text: str) -> None:
    warnings.warn(text, Notice, stacklevel=3)


def fit_calibration(probabilities: np.ndarray, truth: np.ndarray) -> Calibration:
    """The most likely slope, intercepts and smoothing, under a weak prior. The slope is positive."""
    n_rows, n_classes = probabilities.shape
    rows = np.arange(n_rows)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        smoothing, slope, intercepts = np.exp(parameters[0]), parameters[1], parameters[2:]
        smoothed = probabilities + smoothing
        logs = np.log(smoothed)
        fitted = log_softmax(slope * logs + intercepts, axis=1)
        excess = np.exp(fitted)
        excess[rows, truth] -= 1
        gradient = np.r_[slope * smoothing * (excess / smoothed).sum(), (excess * logs).sum(), excess.sum(axis=0)]
        change = np.r_[0, slope - 1, intercepts]
        loss = change @ change / (2 * _PRIOR_VARIANCE) - fitted[rows, truth].sum()
        return loss, gradient + change / _PRIOR_VARIANCE

    smoothings = np.log([0.5 / max(n_rows, 2), _MOST_SMOOTHING])  # n rows cannot show a chance much below 1 / n
    start = np.r_[smoothings.mean(), 1, np.zeros(n_classes)]
    bounds = [smoothings, _SLOPES, *[(None, None)] * n_classes]
    fit = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-12}).x
    return Calibration(float(np.exp(fit[0])), float(fit[1]), tuple(fit[2:].tolist()), n_rows)
