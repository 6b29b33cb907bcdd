"""Calibration slope and intercept: logistic regressions of the outcome on the logit of its risk."""

import numpy as np
import scipy

from relayforest.metrics.curves import Histogram
from relayforest.metrics.intervals import wald
from relayforest.metrics.results import Estimate

LEAST_RISK = 1e-6  # a forest can give risks of exactly 0 and 1, which have no logit
_NEWTON_STEPS = 100
_MANY_RISKS, _STEPS_A_LOGIT = 2000, 50


def logit(risks: np.ndarray) -> np.ndarray:
    risks = np.clip(risks, LEAST_RISK, 1 - LEAST_RISK)
    return np.log(risks / (1 - risks))


def calibration_intercept(
    histogram: Histogram, effect: float = 1.0, squared: Histogram | None = None
) -> Estimate | None:
    """The shift of the logits that makes the mean risk right, with the slope held at 1.

    `effect` is the design effect. Where rows are weighted, `squared` holds the sums of their squared weights.
    """
    if not (histogram.events.any() and histogram.others.any()):
        return None
    return _last_coefficient(False, histogram, effect, squared)


def calibration_slope(histogram: Histogram, effect: float = 1.0, squared: Histogram | None = None) -> Estimate | None:
    """There is none where one threshold separates the classes."""
    events, others = (logit(histogram.risks[counts > 0]) for counts in histogram[1:])
    if not (len(events) and len(others) and events[0] < others[-1] and others[0] < events[-1]):
        return None
    return _last_coefficient(True, histogram, effect, squared)


def _last_coefficient(
    has_slope: bool, histogram: Histogram, effect: float, squared: Histogram | None
) -> Estimate | None:
    """Newton's method, with each step halved until it helps."""
    scores, (_, events, others) = logit(histogram.risks), histogram
    if len(scores) > _MANY_RISKS and not squared:
        scores, events, others = _merged(scores, events, others)
    design = np.array([np.ones_like(scores), scores][: 1 + has_slope])

    def loss(logits: np.ndarray) -> float:
        return (events + others) @ np.logaddexp(0, logits) - events @ logits

    ridge = 1e-12 * np.eye(len(design))  # keeps a step finite where every fitted risk is 0 or 1
    # The change from perfect calibration is fitted, so a fair model needs few steps.
    change, logits, current = np.zeros(len(design)), scores, loss(scores)
    if has_slope and current > (flat := loss(0 * scores)):
        change[1], logits, current = -1, 0 * scores, flat
    for _ in range(_NEWTON_STEPS):
        risks, rests = scipy.special.expit(logits), scipy.special.expit(-logits)
        covariance = np.linalg.inv(design * ((events + others) * risks * rests) @ design.T + ridge)
        gradient = design @ (events * rests - others * risks)
        step = covariance @ gradient
        if gradient @ step < 1e-8:  # under a ten-thousandth of a standard error is left
            if squared:
                meat = design * (squared.events * rests**2 + squared.others * risks**2) @ design.T
                covariance = covariance @ meat @ covariance
            return wald(has_slope + (change + step)[-1], np.sqrt(covariance[-1, -1] * effect))
        while (lower := loss(logits + step @ design)) > current:
            step /= 2
        change, logits, current = change + step, logits + step @ design, lower
    return None


def _merged(logits: np.ndarray, events: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Near logits become their mean, for the events and the others apart. That moves a fit by about 0.00002."""
    cells, sides = ((logits - logits[0]) * _STEPS_A_LOGIT).astype(np.int64), []
    for counts in (events, others):
        sizes, sums = np.bincount(cells, counts), np.bincount(cells, counts * logits)
        sides.append((sums[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]))
    (own, n_own), (rest, n_rest) = sides
    return np.r_[own, rest], np.r_[n_own, 0 * n_rest], np.r_[0 * n_own, n_rest]
