"""Curves: where a feature's effect is not a straight line, a correction for each of its bins.

The bins of a feature are halved again and again. The difference between the mean residuals of two halves is kept as
far as it stands out from chance and noise, as in wavelet shrinkage. So a table without curves gets none.
"""

import numpy as np

from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import SumResiduals
from relayforest.trees.partitions import add_cell_values

_SHARES = (0.04, 0.04)  # of a person's allowance
_STRETCH = 1.5
_EXACT_ROUNDS = 6
_THRESHOLD = 7.0  # a chi-square with one degree of freedom
_SHIFTS = (0.0, 0.19, 0.37)  # of the halvings, so that the curves are not blocky
_SHRINK = 1.0
_LEAST_APPEAL = 0.01
_APPEAL_POWER = 0.5
_APPEAL_BASE = 3.0


def fit_curves(fit: Fit, made_up: np.ndarray) -> Steps[None]:
    """Also sets each feature's appeal to the trees."""
    schema, gains = fit.batch.schema, 0.0
    for share in (0.0,) * _EXACT_ROUNDS if fit.exact else _SHARES:
        length = fit.clip * len(schema.features) ** 0.5
        weights, noise = fit.gauges(length), fit.spending.noise("curves", share, length, _STRETCH)
        unit = 0.002 * fit.dispersion**0.5
        request = SumResiduals(
            fit.batch, fit.clip, weights, False, 0, 0, fit.exact, noise=noise, largest=fit.survey.n_rows, unit=unit
        )
        total, deviation = yield from fit.total(request)
        fit.read_gauges(weights, total, deviation, fit.n_fitted)
        sums = total[: -len(weights)].reshape(schema.first_bins[-1], -1)
        rows = fit.survey.bin_rows * (1 - fit.batch.plan.set_aside)
        sums, curvature = (sums[:, :-1], sums[:, -1].clip(0)) if fit.exact else (sums, rows * fit.curvature)
        step, gain = _shrunk(fit, sums, curvature, deviation)
        gains = np.maximum(gains, gain)
        fit.move(bins=step / _overlap(made_up, schema.first_bins, step))
        if fit.exact and gain.sum() < 3 * _THRESHOLD:
            break
    fit.appeal = _appeal(fit, np.asarray(gains))
    fit.move()


def _shrunk(fit: Fit, sums: np.ndarray, curvature: np.ndarray, deviation: float) -> tuple[np.ndarray, np.ndarray]:
    """A Newton step for each bin, and each feature's chi-square over the threshold."""
    first, width = fit.batch.schema.first_bins, sums.shape[1]
    n_bins, parts = np.diff(first), fit.outcome.curvature_parts(fit.survey.shares)
    totals = np.vstack([np.zeros(width + 1), np.column_stack([sums, curvature]).cumsum(axis=0)])
    threshold = width + (_THRESHOLD - 1) * width**0.5
    jumps, gains = np.zeros((len(sums) + 1, width)), np.zeros(len(n_bins))
    for shift in _SHIFTS:
        features, low, high = np.arange(len(n_bins)), first[:-1], first[1:]
        middle = low + 1  # missing values are parted off first
        for depth in range(12):
            left, right = totals[middle] - totals[low], totals[high] - totals[middle]
            sides = [side[:, -1:] * parts + _SHRINK * fit.dispersion for side in (left, right)]
            share = sides[0] / (sides[0] + sides[1])
            contrast = left[:, :-1] * (1 - share) - right[:, :-1] * share
            noise = deviation**2 * ((middle - low)[:, None] * (1 - share) ** 2 + (high - middle)[:, None] * share**2)
            strength = (contrast**2 / (fit.dispersion * sides[0] * (1 - share) + noise)).sum(axis=1)
            kept = contrast * (1 - threshold / np.maximum(strength, threshold))[:, None]
            np.add.at(gains, features, (strength - threshold).clip(0))
            jumps[low] += kept / sides[0]
            jumps[middle] -= kept / sides[0] + kept / sides[1]
            jumps[high] += kept / sides[1]
            features, low, high = np.tile(features, 2), np.append(low, middle), np.append(middle, high)
            features, low, high = (part[high - low > 1] for part in (features, low, high))
            if not len(low):
                break
            middle = (low + (high - low) * (0.5 + shift * (depth == 0))).astype(np.int64).clip(low + 1, high - 1)
    return jumps.cumsum(axis=0)[:-1] / len(_SHIFTS), gains / len(_SHIFTS)


def _overlap(made_up: np.ndarray, first: np.ndarray, step: np.ndarray) -> float:
    """Features that go together would each correct the same error. This is about how many times over."""
    together, apart = np.zeros((made_up.shape[1], step.shape[1]), np.float32), np.zeros((made_up.shape[1], 1), "f4")
    add_cell_values(made_up, first, step.astype(np.float32), together)
    add_cell_values(made_up, first, (step**2).sum(axis=1, keepdims=True).astype(np.float32), apart)
    return max(float((together**2).sum() / (apart.sum() + 1e-12)), 1.0) * 1.15


def _appeal(fit: Fit, gains: np.ndarray) -> np.ndarray:
    """Features that matter by themselves are likelier to matter together."""
    first, rows = fit.batch.schema.first_bins, fit.survey.bin_rows[:, None]
    n_rows = np.add.reduceat(rows, first[:-1]) + 1e-9
    means = np.add.reduceat(rows * fit.bins, first[:-1]) / n_rows
    spread = (np.add.reduceat(rows * fit.bins**2, first[:-1]) / n_rows - means**2).clip(0)
    strength = spread @ fit.outcome.curvature_parts(fit.survey.shares) * fit.curvature * fit.n_fitted / fit.dispersion
    weights = (strength + gains + _APPEAL_BASE) ** _APPEAL_POWER
    return (weights / weights.max()).clip(_LEAST_APPEAL)
