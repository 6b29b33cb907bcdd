"""Confidence intervals of a Cox regression's survival and incidences, by the delta method."""

import numpy as np

from relayforest.outcomes.model import bounded
from relayforest.outcomes.outputs import ScoreErrors
from relayforest.outcomes.survival.model import LARGEST_LOG_RATIO, Survival

_TINY = 1e-15


def curve_intervals(
    outcome: Survival, scores: np.ndarray, errors: ScoreErrors, times: np.ndarray, cause: int | None, z: float
) -> np.ndarray:
    """With the shape (rows, times, 2). They are symmetric in log(-log(survival)), or the same of 1 - incidence."""
    ratios = np.exp(scores[:, : outcome.n_linear].T.clip(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO))
    found = np.empty((len(scores), len(times), 2))
    for at, (last, share) in enumerate(zip(*outcome.places(times), strict=True)):
        passed = np.clip(last + share - np.arange(len(outcome.times)), 0, 1)
        hazards = ratios[:, :, None] * (outcome.hazards * passed)[:, None]  # (causes, rows, intervals)
        if cause is None:
            reached, slopes = hazards.sum(axis=(0, 2)), hazards
        else:
            incidence, slopes = _incidence(hazards, cause)
            reached, slopes = -np.log((1 - incidence).clip(_TINY)), slopes / (1 - incidence).clip(_TINY)[:, None]
        reach = z * np.sqrt(errors.variance(slopes / reached.clip(_TINY)[:, None]))
        survivals = np.exp(-reached[:, None] * np.exp(bounded(reach[:, None] * np.array([1, -1]))))
        found[:, at] = survivals if cause is None else 1 - survivals[:, ::-1]
    return found


def _incidence(hazards: np.ndarray, cause: int) -> tuple[np.ndarray, np.ndarray]:
    """Over all intervals, and its slope in the logarithm of each hazard. Any cause lowers all that comes later."""
    whole = hazards.sum(axis=0).clip(_TINY)
    alive, own = np.exp(whole - whole.cumsum(axis=1)), hazards[cause] / whole
    steps = -alive * own * np.expm1(-whole)
    later = steps[:, ::-1].cumsum(axis=1)[:, ::-1] - steps
    slopes = hazards * (alive * own * np.exp(-whole) - steps / whole - later)
    slopes[cause] += steps
    return steps.sum(axis=1), slopes
