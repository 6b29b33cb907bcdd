"""Calibration slope and intercept: logistic regressions of the outcome on the logit of its risk."""

import numpy as np

from relayforest.metrics.groups import logit
from relayforest.metrics.tally import Histogram

_NEWTON_STEPS = 100


def calibration_intercept(histogram: Histogram) -> tuple[float, float] | None:
    """The shift of the logits that makes the mean risk right (the slope held at 1), and its standard error."""
    if not (histogram.events.any() and histogram.others.any()):
        return None
    logits = logit(histogram.risks)
    return _last_coefficient(np.ones((len(logits), 1)), logits, histogram)


def calibration_slope(histogram: Histogram) -> tuple[float, float] | None:
    """The slope and its standard error. There is none where one threshold separates the classes."""
    logits = logit(histogram.risks)
    events, others = logits[histogram.events > 0], logits[histogram.others > 0]
    if not (len(events) and len(others) and events[0] < others[-1] and others[0] < events[-1]):
        return None
    return _last_coefficient(np.column_stack([np.ones_like(logits), logits]), np.zeros_like(logits), histogram)


def _last_coefficient(design: np.ndarray, offset: np.ndarray, histogram: Histogram) -> tuple[float, float] | None:
    """Newton's method, with each step halved until it helps."""
    _, events, others = histogram

    def loss(coefficients: np.ndarray) -> float:
        logits = design @ coefficients + offset
        return events @ np.logaddexp(0, -logits) + others @ np.logaddexp(0, logits)

    coefficients = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        logits = design @ coefficients + offset
        risks, rests = np.exp(-np.logaddexp(0, -logits)), np.exp(-np.logaddexp(0, logits))
        covariance = np.linalg.pinv(design.T @ (design * ((events + others) * risks * rests)[:, None]))
        gradient = design.T @ (events * rests - others * risks)
        step = covariance @ gradient
        if gradient @ step < 1e-8:  # under a ten-thousandth of a standard error is left
            return float((coefficients + step)[-1]), float(np.sqrt(covariance[-1, -1]))
        current = loss(coefficients)
        while loss(coefficients + step) > current:
            step /= 2
        coefficients += step
    return None
