"""A curve for each numeric feature, beyond its straight line.

Each feature's ranges are halved again and again, and the difference between the residuals of two halves is kept as
far as it stands out from chance and noise, as in wavelet shrinkage. So a table without curves gets none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.plan import LEAST_WEIGHT
from relayforest.protocol.training.sums import SumByBin
from relayforest.trees.nodes import offsets, spans
from relayforest.trees.partitions import add_cell_values


class Ranges(NamedTuple):
    """Of some features, end to end. A feature's first range is that of its missing values."""

    first: np.ndarray  # of each feature; last, their number
    residuals: np.ndarray  # summed in each, with a column for each score
    curvature: np.ndarray
    deviation: float  # of the noise in `residuals`


class NoisyCurves:
    def ranges(self, rows: np.ndarray, first: np.ndarray) -> np.ndarray:
        """Where each range begins among bins with these rows. Each range has noise, so they are fewer than the bins."""
        before = rows.cumsum() - rows / 2 - np.repeat(np.append(0, rows.cumsum())[first[:-1]], np.diff(first))
        places = (before * tuning.FINE_BINS / rows[: first[1]].sum()).astype(np.int64)
        return np.union1d(np.flatnonzero(np.diff(places)) + 1, [*first[:-1], *(first[:-1] + 1)])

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
    fit: Fit, curves: NoisyCurves, made_up: np.ndarray, shares: Sequence[float], rate: float = 1.0
) -> Steps[np.ndarray]:
    """A round for each of the `shares`. Returns by how much each feature's chi-square was above chance."""
    schema, n_bins = fit.batch.schema, np.diff(fit.batch.schema.first_bins)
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
        (total, deviation), _ = yield from fit.together(
            fit.total(SumByBin(fit.batch, fit.clip, features, starts, noise=noise, **cells)),
            fit.measure_variance("curves"),
        )
        sums = curves.read(fit, total.reshape(len(starts), -1), np.add.reduceat(rows, starts))
        by_range, found = _shrunk(fit, Ranges(starts.searchsorted(first), *sums, deviation))
        found *= found > 1
        step = np.zeros(fit.bins.shape)
        step[bins] = (
            by_range.repeat(np.diff(starts, append=len(bins)), axis=0) * (found > 0).repeat(np.diff(first))[:, None]
        )
        fit.move(bins=step * rate / _overlap(made_up, schema.first_bins, step))
        gains[features] = np.maximum(gains[features], found)
        features = features[found > 0]  # with fewer, each has less noise
    return gains


def chance_chi_square(n_features: int) -> float:
    """With one degree of freedom: about the largest that chance gives among so many features' halvings."""
    return max(tuning.CURVE_CHI_SQUARE, 2 * np.log(n_features))


def _shrunk(fit: Fit, ranges: Ranges) -> tuple[np.ndarray, np.ndarray]:
    """A Newton step for each range, and how far each feature's chi-square is above chance."""
    first, width = ranges.first, ranges.residuals.shape[1]
    totals = np.pad(np.column_stack([ranges.residuals, ranges.curvature]).cumsum(axis=0), ((1, 0), (0, 0)))
    jumps, gains = np.zeros((len(totals), width)), np.zeros(len(first) - 1)
    features, low, high = np.arange(len(gains)), first[:-1], first[1:]
    middle = low + 1  # missing values are parted off first
    while len(low):
        halves = totals[middle] - totals[low], totals[high] - totals[middle]
        (left, right), above_chance = _halved(fit, halves, (middle - low, high - middle), ranges.deviation)
        for places, change in (low, left), (middle, right - left), (high, -right):
            np.add.at(jumps, places, change)
        gains += np.bincount(features, above_chance, len(gains))
        features, low, high = np.tile(features, 2), np.append(low, middle), np.append(middle, high)
        features, low, high = (part[high - low > 1] for part in (features, low, high))
        middle = (low + high) // 2
    return jumps.cumsum(axis=0)[:-1], gains


def _halved(
    fit: Fit, halves: tuple[np.ndarray, ...], n_ranges: tuple[np.ndarray, ...], deviation: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """For each halving of one depth: the step of each half, and by how much its chi-square is above chance."""
    (left, right), width = (half[:, :-1] for half in halves), halves[0].shape[1] - 1
    # A class may be far commoner in a range than overall, and then its residuals show it.
    masses = [half[:, -1:] * fit.parts + 1 + abs(half[:, :-1]) / 2 for half in halves]
    share = masses[0] / (masses[0] + masses[1])
    contrast, joint = left * (1 - share) - right * share, masses[0] * (1 - share)
    noise = deviation**2 * (n_ranges[0][:, None] * (1 - share) ** 2 + n_ranges[1][:, None] * share**2)
    # With a long tail, one row can make a range look far from chance.
    variance = joint * fit.tails**0.5 * fit.repeats * fit.residual_variance / fit.curvature + noise
    # The residuals in a range are mostly those of a few classes, so they vary about twice as much as free ones would.
    by_chance = width + chance_chi_square(len(fit.batch.schema.features)) * (width * min(width, 2)) ** 0.5
    strength = np.maximum((contrast**2 / variance).sum(axis=1), by_chance)
    kept = contrast * (1 - by_chance / strength)[:, None] / (1 + variance / (joint * fit.score_unit) ** 2)
    return [kept / masses[0], -kept / masses[1]], strength - by_chance


def _overlap(made_up: np.ndarray, first: np.ndarray, step: np.ndarray) -> float:
    """Features that go together would each correct the same error. This is about how many times over."""
    made_up = np.ascontiguousarray(made_up[:, : tuning.MIN_SYNTHETIC_ROWS])
    together, apart = np.zeros((made_up.shape[1], step.shape[1]), np.float32), np.zeros((made_up.shape[1], 1), "f4")
    add_cell_values(made_up, first, step.astype(np.float32), 0, together)
    add_cell_values(made_up, first, (step**2).sum(axis=1, keepdims=True).astype(np.float32), 0, apart)
    return max(float((together**2).sum() / (apart.sum() + 1e-12)), 1.0)


def weigh_features(fit: Fit, gains: np.ndarray) -> None:
    """Features that matter by themselves are likelier to matter together, so the trees draw them more often."""
    first, rows = fit.batch.schema.first_bins, fit.survey.bin_rows[:, None] / fit.survey.n_rows
    spread = (np.add.reduceat(rows * fit.bins**2, first[:-1]) - np.add.reduceat(rows * fit.bins, first[:-1]) ** 2).clip(
        0
    )
    strength = gains + spread @ fit.parts * fit.n_fitted * fit.curvature**2 / fit.residual_variance
    granted = min(tuning.MAX_DENSE_FEATURES / len(gains), 1) ** 3
    weights = np.sqrt(strength**2 / (strength + chance_chi_square(len(gains))) + granted)
    # The best few get the same weight, which keeps the trees diverse.
    fit.feature_weights = (weights / np.sort(weights)[-min(round(len(weights) ** 0.5), tuning.MAX_TOP_FEATURES)]).clip(
        LEAST_WEIGHT, 1
    )
    fit.move()
