"""The Wilson-Hilferty score of a candidate whose bins are in `work.values`."""

import math

import numpy as np

from relayforest.trees.jit import Pointer, at, helper, inline, int32, int64
from relayforest.trees.sample import Sample
from relayforest.trees.table import WEIGHT, clear, tabulate
from relayforest.trees.workspace import Scratch, Training

_ROWS_PER_CLASS_FOR_FOUR_INTERVALS = 20


@inline
def _cube_root(x: float) -> float:
    """A third of the exponent, then two Halley steps: good to 1e-14, at a fraction of `pow`'s cost."""
    root = int64(np.float64(x).view(np.int64) // 3 + 0x2A9F7893782DA1CE).view(np.float64)
    for _ in range(2):
        cube = root * root * root
        root *= (cube + 2 * x) / (2 * cube + x)
    return root


@inline
def wilson_hilferty(statistic: float, dof: int) -> float:
    """A chi-square statistic with `dof` degrees of freedom, transformed to the scale of one degree of freedom."""
    if dof <= 1:
        return max(statistic, 0.0) * dof
    share = 1.0 / dof
    root = 7 / 9 + math.sqrt(dof) * (_cube_root(max(statistic * share, 1e-30)) - 1 + 2 / 9 * share)
    return max(root * root * root, 0.0)


@inline
def chi_square(data: Training, work: Scratch, sample: Sample, feature: int, on_values: bool) -> tuple[float, int]:
    """Pearson's statistic for the feature's groups against the classes, and its degrees of freedom."""
    if data.is_text[feature]:
        shares, n_groups = _by_level(work, sample)
    else:
        four = sample.weight >= _ROWS_PER_CLASS_FOR_FOUR_INTERVALS * sample.n_classes
        n_sds = math.sqrt(3) / 2 if four else math.sqrt(3) / 3
        if on_values:
            low, middle, high = _cuts_on_values(work, sample, at(data.values, 256 * feature), n_sds)
        else:
            low, middle, high = _cuts_on_numbers(work, sample, n_sds)
        shares, n_groups = _by_interval(work, sample, low, middle if four else low, high)
    return sample.weight * (shares - 1) * (sample.scale or 1.0), (n_groups - 1) * (sample.n_classes - 1)


@inline
def _cuts_on_numbers(work: Scratch, sample: Sample, n_sds: float) -> tuple[int, int, int]:
    """The last bin of each interval but the highest."""
    present, total, squares = int32(0), 0, 0
    for i in range(sample.n_rows):
        value, weight = work.values[i], work.weights[i]
        present = int32(present + (weight if value else int32(0)))
        total += int64(weight) * value
        squares += int64(weight) * int32(value * value)
    mean = total / present
    step = n_sds * math.sqrt(max(squares / present - mean * mean, 0.0))
    return max(int64(mean - step), 0), int64(mean), int64(mean + step)


@helper
def _cuts_on_values(work: Scratch, sample: Sample, bin_values: Pointer, n_sds: float) -> tuple[int, int, int]:
    highest = 0
    for i in range(sample.n_rows):
        highest = max(highest, int64(work.values[i]))
    origin = bin_values[highest]  # keeps the squares small for values far from zero
    present, total, squares = 0, 0.0, 0.0
    for i in range(sample.n_rows):
        if work.values[i]:
            offset = bin_values[work.values[i]] - origin
            present += work.weights[i]
            total += work.weights[i] * offset
            squares += work.weights[i] * offset * offset
    mean = total / present
    step = n_sds * math.sqrt(max(squares / present - mean * mean, 0.0))
    low = middle = high = 0
    for shift in range(7, -1, -1):
        low += int64(bin_values[low + (1 << shift)] - origin <= mean - step) << shift
        middle += int64(bin_values[middle + (1 << shift)] - origin <= mean) << shift
        high += int64(bin_values[high + (1 << shift)] - origin <= mean + step) << shift
    return low, middle, high


@inline
def _by_interval(work: Scratch, sample: Sample, low: int, middle: int, high: int) -> tuple[float, int]:
    """The sum over cells of count² / (group total * class total), and the number of groups with rows."""
    zero, low, middle, high = int32(0), int32(low), int32(middle), int32(high)
    totals = (0.0, 0.0, 0.0, 0.0, 0.0)
    squares = (0.0, 0.0, 0.0, 0.0, 0.0)
    start = 0
    for c in range(sample.n_classes):
        everything = present = over_low = over_middle = over_high = zero
        end, weights = int64(work.class_ends[c]), work.weights
        if sample.scale:
            start, end, weights = 0, sample.n_rows, at(work.parts, c * sample.n_rows)
        for i in range(start, end):
            value, weight = work.values[i], weights[i]
            everything = int32(everything + weight)
            present = int32(present + (weight if value > zero else zero))
            over_low = int32(over_low + (weight if value > low else zero))
            over_middle = int32(over_middle + (weight if value > middle else zero))
            over_high = int32(over_high + (weight if value > high else zero))
        start = end
        m, a, b = float(everything - present), float(present - over_low), float(over_low - over_middle)
        d, e, inverse = float(over_middle - over_high), float(over_high), work.class_inverses[c]
        totals = (totals[0] + m, totals[1] + a, totals[2] + b, totals[3] + d, totals[4] + e)
        squares = (
            squares[0] + m * m * inverse,
            squares[1] + a * a * inverse,
            squares[2] + b * b * inverse,
            squares[3] + d * d * inverse,
            squares[4] + e * e * inverse,
        )
    shares, n_groups = 0.0, 0
    for group in range(5):
        shares += squares[group] / max(totals[group], 1.0)
        n_groups += int64(totals[group] > 0)
    return shares, n_groups


@helper
def _by_level(work: Scratch, sample: Sample) -> tuple[float, int]:
    n_levels = tabulate(work, sample, work.order)
    shares = 0.0
    for i in range(n_levels):
        cells = at(work.cells, work.order[i] * sample.n_classes)
        total, squares = 0, 0.0
        for c in range(sample.n_classes):
            count = cells[c] & WEIGHT
            total += count
            squares += count * count * work.class_inverses[c]
        shares += squares / total
    clear(work, sample, work.order, n_levels)
    return shares, n_levels
