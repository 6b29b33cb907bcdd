"""A curve for each numeric feature, beyond its straight line.

Each feature's bins are halved again and again, and the contrast between the residuals of two halves is kept as far as
it exceeds sampling error and noise, as in Haar wavelet shrinkage. So a table without curves gets none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.plan import MIN_FEATURE_WEIGHT
from relayforest.protocol.training.sums import SumByBin
from relayforest.trees.nodes import offsets, spans
from relayforest.trees.partitions import cell_totals


class Ranges(NamedTuple):
    """Ranges of neighbouring bins, for one feature after another. A feature's first range is its missing values."""

    first: np.ndarray  # the first range of each feature, and then the number of ranges
    residuals: np.ndarray  # summed in each, with a column for each score
    curvature: np.ndarray
    sigma: float  # of the noise in `residuals`


class NoisyCurves:
    def ranges(self, rows: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The first bin of each range. Each range gets noise, so bins are merged into ranges of about equal rows."""
        before = rows.cumsum() - rows / 2 - np.repeat(np.append(0, rows.cumsum())[first[:-1]], np.diff(first))
        positions = (before * tuning.FINE_BINS / rows[: first[1]].sum()).astype(np.int64)
        is_first = np.diff(positions, prepend=-1) != 0
        is_first[first[:-1]] = is_first[first[:-1] + 1] = True
        return np.flatnonzero(is_first)

    def read(self, fit: Fit, sums: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals and the curvature in each range."""
        return sums, rows * fit.curvature

    def n_rounds(self, fit: Fit) -> int:
        """With many classes a curve would be mostly noise, and the trees make better use of its share."""
        return 0 if fit.has_many_classes else tuning.CURVE_ROUNDS


class ExactCurves(NoisyCurves):
    def ranges(self, rows: np.ndarray, first: np.ndarray) -> np.ndarray:
        return np.arange(len(rows))

    def read(self, fit: Fit, sums: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return sums[:, :-1], sums[:, -1].clip(0)

    def n_rounds(self, fit: Fit) -> int:
        return tuning.CURVE_ROUNDS


def fit_curves(
    fit: Fit, curves: NoisyCurves, synthetic: np.ndarray, shares: Sequence[float], rate: float = 1.0
) -> Steps[np.ndarray]:
    """A round for each of the budget's `shares`. Returns each feature's chi-square in excess of chance."""
    schema, n_bins = fit.batch.schema, fit.batch.schema.n_bins
    n_filled = np.add.reduceat(fit.survey.bin_rows > 0.5, schema.first_bins[:-1], dtype=np.int64)
    features, gains = np.flatnonzero(~schema.is_text & (n_filled > 2)), np.zeros(len(schema.features))
    for share in shares:
        if not len(features):
            break
        bins, first = spans(schema.first_bins[features], n_bins[features]), offsets(n_bins[features])
        rows = fit.survey.bin_rows[bins] * (1 - fit.batch.plan.set_aside)
        starts = curves.ranges(rows, first)
        noise = fit.spending.noise("curves", share, fit.clip * len(features) ** 0.5)
        cells = {"largest": fit.survey.n_rows, "unit": 0.002 * fit.dispersion**0.5}
        (total, sigma), _ = yield from fit.together(
            fit.total(SumByBin(fit.batch, fit.clip, features, starts, noise=noise, **cells)),
            fit.measure_variance("curves"),
        )
        sums = curves.read(fit, total.reshape(len(starts), -1), np.add.reduceat(rows, starts))
        by_range, excess = _shrunk_steps(fit, Ranges(starts.searchsorted(first), *sums, sigma))
        excess *= excess > 1
        step = np.zeros(fit.bins.shape)
        is_curved = (excess > 0).repeat(np.diff(first))[:, None]
        step[bins] = by_range.repeat(np.diff(starts, append=len(bins)), axis=0) * is_curved
        fit.move(bins=step * rate / _overlap(synthetic, schema.first_bins, step))
        gains[features] = np.maximum(gains[features], excess)
        features = features[excess > 0]  # the next round's sensitivity, and so its noise, falls with their number
        if fit.federation.is_behind("curves"):
            break
    fit.federation.finish("curves")
    return gains


def null_chi_square(n_features: int) -> float:
    """About the largest chi-square, with one degree of freedom, that chance gives among this many features."""
    return max(tuning.CURVE_CHI_SQUARE, 2 * np.log(n_features))


def _shrunk_steps(fit: Fit, ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """A shrunk Newton step for each range, and each feature's chi-square in excess of chance."""
    first, width = ranges.first, ranges.residuals.shape[1]
    totals = np.pad(np.column_stack([ranges.residuals, ranges.curvature]).cumsum(axis=0), ((1, 0), (0, 0)))
    jumps, gains = np.zeros((len(totals), width)), np.zeros(len(first) - 1)
    features, low, high = np.arange(len(gains)), first[:-1], first[1:]
    middle = low + 1  # the first contrast is missing against present
    while len(low):
        halves = totals[middle] - totals[low], totals[high] - totals[middle]
        (left, right), excess = _contrast_steps(fit, halves, (middle - low, high - middle), ranges.sigma)
        for positions, change in (low, left), (middle, right - left), (high, -right):
            jumps[positions] += change  # the halves do not overlap, so no position is there twice
        gains += np.bincount(features, excess, len(gains))
        features, low, high = np.tile(features, 2), np.append(low, middle), np.append(middle, high)
        features, low, high = (part[high - low > 1] for part in (features, low, high))
        middle = (low + high) // 2
    return jumps.cumsum(axis=0)[:-1], gains


def _contrast_steps(
    fit: Fit, halves: tuple[np.ndarray, ...], n_ranges: tuple[np.ndarray, ...], sigma: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each pair of halves at one depth: the step of each half, and its chi-square in excess of chance."""
    (left, right), width = (half[:, :-1] for half in halves), halves[0].shape[1] - 1
    # A class may be far commoner in a range than overall. Its residuals then show that, so they add to the weight.
    weights = [half[:, -1:] * fit.curvature_shares + 1 + abs(half[:, :-1]) / 2 for half in halves]
    share = weights[0] / (weights[0] + weights[1])
    contrast, joint = left * (1 - share) - right * share, weights[0] * (1 - share)
    noise = sigma**2 * (n_ranges[0][:, None] * (1 - share) ** 2 + n_ranges[1][:, None] * share**2)
    # With heavy tails, one row can make a range look significant.
    variance = joint * fit.kurtosis_ratio**0.5 * fit.design_effect * fit.residual_variance / fit.curvature + noise
    # A range's residuals come mostly from a few classes, so the chi-square has about twice its usual variance.
    threshold = width + null_chi_square(len(fit.batch.schema.features)) * (width * min(width, 2)) ** 0.5
    chi_square = np.maximum((contrast**2 / variance).sum(axis=1), threshold)
    kept = contrast * (1 - threshold / chi_square)[:, None] / (1 + variance / (joint * fit.score_unit) ** 2)
    return [kept / weights[0], -kept / weights[1]], chi_square - threshold


def _overlap(synthetic: np.ndarray, first: np.ndarray, step: np.ndarray) -> float:
    """Correlated features would each correct the same error. This is the factor by which they would overshoot."""
    synthetic = np.ascontiguousarray(synthetic[:, : tuning.MIN_SYNTHETIC_ROWS])
    together = cell_totals(synthetic, first, step)
    apart = cell_totals(synthetic, first, (step**2).sum(axis=1, keepdims=True))
    return max(float((together**2).sum() / (apart.sum() + 1e-12)), 1.0)


def weigh_features(fit: Fit, gains: np.ndarray) -> None:
    """Features with main effects are the likeliest to interact, so the trees draw them more often."""
    first, rows = fit.batch.schema.first_bins, fit.survey.bin_rows[:, None] / fit.survey.n_rows
    means, squares = (np.add.reduceat(rows * values, first[:-1]) for values in (fit.bins, fit.bins**2))
    variances = (squares - means**2).clip(0)
    chi_square = gains + variances @ fit.curvature_shares * fit.n_fitted * fit.curvature**2 / fit.residual_variance
    baseline = min(tuning.MAX_DENSE_FEATURES / len(gains), 1) ** 3
    weights = np.sqrt(chi_square**2 / (chi_square + null_chi_square(len(gains))) + baseline)
    n_top = min(round(len(weights) ** 0.5), tuning.MAX_TOP_FEATURES)
    fit.feature_weights = (weights / np.sort(weights)[-n_top]).clip(MIN_FEATURE_WEIGHT, 1)
    fit.move()
