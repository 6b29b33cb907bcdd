"""Curves: where a feature's effect is not a straight line, a correction for each of its bins.

The bins of a feature are halved again and again. The difference between the mean residuals of two halves is kept as
far as it stands out from chance and noise, as in wavelet shrinkage. So a table without curves gets none.
"""

from collections.abc import Sequence

import numpy as np

from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import SumByBin
from relayforest.trees.nodes import offsets, spans
from relayforest.trees.partitions import add_cell_values

_SHARES = (0.03, 0.02, 0.02)  # of a person's allowance
_WITH_FEW_SCORES = 2.5  # times those
_THRESHOLD = 7.5  # a chi-square with one degree of freedom
_MARGIN = 1.5  # in deviations, for all halvings of one depth together
_SHIFTS = (0.0, 0.19, -0.13)  # of the halvings, so that the curves are not blocky
_SHRINK = 1.0
_PRIOR = 0.5  # the likely square of a difference between two halves
_FOCUS = 0.4
_LEAST_APPEAL = 0.01
_WEAK, _APPEAL_BASE = (
    10.0,
    3.0,
)  # chi-squares: that chance may give, and that every feature of a narrow table is granted
_FEW_FEATURES = 60  # among more, most are taken to be useless
_MOST_EQUALS = 8  # the best features have the same appeal, which keeps the trees diverse


class NoisyCurves:
    def read(self, fit: Fit, sums: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and the curvature in each bin."""
        return sums, rows * fit.curvature

    def next_features(self, features: np.ndarray, gains: np.ndarray, last_gain: float) -> np.ndarray:
        return np.sort(features[np.argsort(-gains[features])[: int(_FOCUS * len(features)) + 2]])


class ExactCurves:
    def read(self, fit: Fit, sums: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return sums[:, :-1], sums[:, -1].clip(0)

    def next_features(self, features: np.ndarray, gains: np.ndarray, last_gain: float) -> np.ndarray:
        return features[:0] if last_gain < 2 * _THRESHOLD else features


Curves = NoisyCurves | ExactCurves


def fit_curves(
    fit: Fit, curves: Curves, made_up: np.ndarray, shares: Sequence[float] = (), rate: float = 1.0
) -> Steps[None]:
    """Also sets each feature's appeal to the trees. Later rounds spend only on the features that look curved."""
    schema, first = fit.batch.schema, fit.batch.schema.first_bins
    features, gains = np.flatnonzero(~schema.is_text & (np.diff(first) > 3)), np.zeros(len(schema.features))
    step, before = np.zeros(fit.bins.shape), np.zeros(fit.bins.shape)  # the last step, and the sums that it followed
    for share in shares or np.multiply(_SHARES, 1 if fit.has_many_classes else _WITH_FEW_SCORES).tolist():
        if not len(features):
            break
        length, bins = fit.clip * len(features) ** 0.5, spans(first[features], np.diff(first)[features])
        weights, noise = fit.gauges(length), fit.spending.noise("curves", share, length)
        unit, largest = 0.002 * fit.dispersion**0.5, fit.survey.n_rows
        request = SumByBin(fit.batch, fit.clip, weights, False, features, noise=noise, largest=largest, unit=unit)
        total, deviation = yield from fit.total(request)
        fit.read_gauges(weights, total, deviation, fit.n_fitted)
        sums = total[: -len(weights)].reshape(len(bins), -1)
        rows = fit.survey.bin_rows[bins] * (1 - fit.batch.plan.set_aside)
        sums, curvature = curves.read(fit, sums, rows)
        # The fall of the sums along the last step shows whether it went too far. If so, part is taken back.
        slope, fall = (step * before)[bins].sum(), (step[bins] * (before[bins] - sums)).sum()
        kept = float(np.clip(slope / fall, 0.1, 1)) if fall > 1.2 * slope > 0 else 1.0
        rate, back = rate * kept, (1 - kept) * step
        before[bins] = sums = kept * sums + (1 - kept) * before[bins]
        step = np.zeros(fit.bins.shape)
        step[bins], gain = _shrunk(fit, offsets(np.diff(first)[features]), sums, curvature, deviation)
        gains[features] = np.maximum(gains[features], gain)
        step *= rate / _overlap(made_up, first, step)
        fit.move(bins=step - back)
        features = curves.next_features(features, gains, gain.sum())
        features = features[gains[features] > 1]
    fit.appeal = appeal_of(fit, gains)
    fit.move()


def _shrunk(
    fit: Fit, first: np.ndarray, sums: np.ndarray, curvature: np.ndarray, deviation: float
) -> tuple[np.ndarray, np.ndarray]:
    """A Newton step for each bin, and how far each feature's chi-square is above chance."""
    n_features, width, dispersion = len(first) - 1, sums.shape[1], fit.dispersion
    parts = fit.outcome.curvature_parts(fit.survey.shares)
    totals = np.vstack([np.zeros(width + 1), np.column_stack([sums, curvature]).cumsum(axis=0)])
    # The residuals in a bin are mostly those of a few classes, so they vary more than as many free ones would.
    lumpiness = width / max((width - 1) / 2, 1)
    excess = (_THRESHOLD - 1 + 2 * np.log(1 + n_features / 20)) * (width * lumpiness) ** 0.5
    threshold = width + excess
    jumps, gains = np.zeros((len(sums) + 1, width)), np.zeros(n_features)
    # Each feature is halved once for each shift, and those copies count as features of their own.
    copies = np.arange(n_features * len(_SHIFTS))
    low, high = first[copies % n_features], first[copies % n_features + 1]
    middle = low + 1  # missing values are parted off first
    for depth in range(12):
        left, right = totals[middle] - totals[low], totals[high] - totals[middle]
        # A class may be far commoner in a bin than overall, and then its residuals show it.
        sides = [
            one[:, -1:] * parts + _SHRINK * dispersion + abs(one[:, :-1]) * (1 if width > 2 else 0.3)
            for one in (left, right)
        ]
        share = sides[0] / (sides[0] + sides[1])
        contrast, joint = left[:, :-1] * (1 - share) - right[:, :-1] * share, sides[0] * (1 - share)
        variance = dispersion * joint + deviation**2 * (
            (middle - low)[:, None] * (1 - share) ** 2 + (high - middle)[:, None] * share**2
        )
        strength = (contrast**2 / variance).sum(axis=1)
        is_ample = joint.max(axis=1) > 2 * _SHRINK * dispersion  # with fewer rows, a strength is far from chi-square
        freedom = np.bincount(copies, is_ample)[copies] * width
        by_chance = freedom + _MARGIN * (2 * freedom * lumpiness) ** 0.5 + excess - 3
        together = 1 - by_chance / np.maximum(np.bincount(copies, strength * is_ample)[copies], by_chance)
        trust = np.maximum(1 - threshold / np.maximum(strength, threshold), together * is_ample)
        gains += np.bincount(copies % n_features, strength * trust, n_features)
        kept = contrast * trust[:, None] / (1 + variance / (joint**2 * _PRIOR * dispersion))
        np.add.at(jumps, low, kept / sides[0])
        np.add.at(jumps, middle, -kept / sides[0] - kept / sides[1])
        np.add.at(jumps, high, kept / sides[1])
        copies, low, high = np.tile(copies, 2), np.append(low, middle), np.append(middle, high)
        copies, low, high = (part[high - low > 1] for part in (copies, low, high))
        if not len(low):
            break
        shift = np.array(_SHIFTS)[copies // n_features] * (depth == 0)
        middle = (low + (high - low) * (0.5 + shift)).astype(np.int64).clip(low + 1, high - 1)
    return jumps.cumsum(axis=0)[:-1] / len(_SHIFTS), gains / len(_SHIFTS)


def _overlap(made_up: np.ndarray, first: np.ndarray, step: np.ndarray) -> float:
    """Features that go together would each correct the same error. This is about how many times over."""
    made_up = np.ascontiguousarray(made_up[:, :1000])
    together, apart = np.zeros((made_up.shape[1], step.shape[1]), np.float32), np.zeros((made_up.shape[1], 1), "f4")
    add_cell_values(made_up, first, step.astype(np.float32), 0, together)
    add_cell_values(made_up, first, (step**2).sum(axis=1, keepdims=True).astype(np.float32), 0, apart)
    return max(float((together**2).sum() / (apart.sum() + 1e-12)), 1.0) * 1.15


def appeal_of(fit: Fit, gains: np.ndarray) -> np.ndarray:
    """Features that matter by themselves are likelier to matter together."""
    first, rows = fit.batch.schema.first_bins, fit.survey.bin_rows[:, None]
    n_rows = np.add.reduceat(rows, first[:-1]) + 1e-9
    means = np.add.reduceat(rows * fit.bins, first[:-1]) / n_rows
    spread = (np.add.reduceat(rows * fit.bins**2, first[:-1]) / n_rows - means**2).clip(0)
    strength = spread @ fit.outcome.curvature_parts(fit.survey.shares) * fit.curvature * fit.n_fitted / fit.dispersion
    strength += gains
    weights = np.sqrt(strength**2 / (strength + _WEAK) + _APPEAL_BASE * min(_FEW_FEATURES / len(gains), 1) ** 3)
    return (weights / np.sort(weights)[-min(round(len(weights) ** 0.5), _MOST_EQUALS)]).clip(_LEAST_APPEAL, 1)
