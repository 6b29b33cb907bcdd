"""The Wilson-Hilferty scores of the candidates whose bins are in `work.bins`, each in a lane of a vector.

Most nodes have few rows, so that a candidate by itself would cost little more than its roots and divisions.
"""

import math

import numpy as np

from relayforest.trees.jit import Pointer, at, helper, inline, int64, on_stack
from relayforest.trees.lanes import LANES
from relayforest.trees.sample import Sample
from relayforest.trees.table import WEIGHT, clear, tabulate
from relayforest.trees.vectors import Vector, bits_as, sqrt, store, vector, where
from relayforest.trees.workspace import Scratch, Training

_ROWS_PER_CLASS_FOR_FOUR_INTERVALS = 20
_N_CUTS = 3 * LANES


@inline
def _at_least(values: Vector, least: float) -> Vector:
    return where(values > least, values, least)


@inline
def _cube_root(x: Vector) -> Vector:
    """A third of the exponent, then two Halley steps: good to 1e-14, at a fraction of `pow`'s cost."""
    root = bits_as(bits_as(x, np.int64) // 3 + 0x2A9F7893782DA1CE, np.float64)
    for _ in range(2):
        cube = root * root * root
        root = root * ((cube + 2 * x) / (2 * cube + x))
    return root


@inline
def wilson_hilferty(statistics: Vector, dof: Vector) -> Vector:
    """Chi-square statistics with `dof` degrees of freedom, transformed to the scale of one degree of freedom."""
    share = 1.0 / _at_least(dof, 1.0)
    root = 7 / 9 + sqrt(_at_least(dof, 1.0)) * (_cube_root(_at_least(statistics * share, 1e-30)) - 1 + 2 / 9 * share)
    return where(dof > 1, _at_least(root * root * root, 0.0), _at_least(statistics, 0.0) * dof)


@inline
def chi_squares(data: Training, work: Scratch, sample: Sample, n_lanes: int, on_values: bool) -> tuple[Vector, Vector]:
    """Pearson's statistic for each candidate's groups against the classes, and its degrees of freedom."""
    four = sample.weight >= _ROWS_PER_CLASS_FOR_FOUR_INTERVALS * sample.n_classes
    n_sds, cuts, n_texts = math.sqrt(3) / 2 if four else math.sqrt(3) / 3, on_stack(np.int32, _N_CUTS), 0
    for lane in range(n_lanes if data.has_text else 0):
        n_texts += data.is_text[work.gathered[lane]]
    shares, n_groups = on_stack(np.float64, LANES), on_stack(np.float64, LANES)
    if n_texts < n_lanes:
        _cuts_on_numbers(work, sample, n_sds, cuts)
        for lane in range(n_lanes if on_values else 0):
            if not data.is_text[work.gathered[lane]]:
                values = at(data.values, 256 * int64(work.gathered[lane]))
                _cuts_on_values(work, sample, at(work.bins, lane), values, n_sds, at(cuts, lane))
        _by_interval(work, sample, cuts, four, shares, n_groups)
    for lane in range(n_lanes if n_texts else 0):
        if data.is_text[work.gathered[lane]]:
            shares[lane], n_groups[lane] = _by_level(work, sample, at(work.bins, lane))
    statistics = sample.weight * (vector(shares, np.float64) - 1) * (sample.scale or 1.0)
    return statistics, (vector(n_groups, np.float64) - 1) * (sample.n_classes - 1)


@inline
def _cuts_on_numbers(work: Scratch, sample: Sample, n_sds: float, cuts: Pointer) -> None:
    """Write three vectors: the last bin of each interval but the highest."""
    present = total = squares = vector(0, np.float64)
    for i in range(sample.n_rows):
        value, weight = vector(at(work.bins, i * LANES), np.float64), vector(work.weights[i], np.float64)
        present = present + where(value > 0, weight, 0)
        total = total + weight * value
        squares = squares + weight * value * value
    mean = total / _at_least(present, 1.0)
    step = n_sds * sqrt(_at_least(squares / _at_least(present, 1.0) - mean * mean, 0.0))
    store(cuts, vector(_at_least(mean - step, 0.0), np.int32))
    store(at(cuts, LANES), vector(mean, np.int32))
    store(at(cuts, 2 * LANES), vector(mean + step, np.int32))


@helper
def _cuts_on_values(work: Scratch, sample: Sample, bins: Pointer, values: Pointer, n_sds: float, cuts: Pointer) -> None:
    """As `_cuts_on_numbers`, for one lane, by the `values` that the bins stand for."""
    highest = 0
    for i in range(sample.n_rows):
        highest = max(highest, int64(bins[i * LANES]))
    origin = values[highest]  # keeps the squares small for values far from zero
    present, total, squares = 0, 0.0, 0.0
    for i in range(sample.n_rows):
        if bins[i * LANES]:
            offset = values[int64(bins[i * LANES])] - origin
            present += work.weights[i]
            total += work.weights[i] * offset
            squares += work.weights[i] * offset * offset
    mean = total / present
    step = n_sds * math.sqrt(max(squares / present - mean * mean, 0.0))
    for place in range(3):
        cut = 0
        for shift in range(7, -1, -1):
            cut += int64(values[cut + (1 << shift)] - origin <= mean + (place - 1) * step) << shift
        cuts[place * LANES] = cut


@helper
def _by_interval(work: Scratch, sample: Sample, cuts: Pointer, four: bool, shares: Pointer, n_groups: Pointer) -> None:
    """Write the sum over cells of count² / (group total * class total), and the number of groups with rows."""
    low, high = vector(cuts, np.int32), vector(at(cuts, 2 * LANES), np.int32)
    middle, zero = vector(at(cuts, LANES * int64(four)), np.int32), vector(0, np.float64)
    totals = squares = (zero, zero, zero, zero, zero)
    start = 0
    for c in range(sample.n_classes):
        everything = present = over_low = over_middle = over_high = vector(0, np.int32)
        end, weights = int64(work.class_ends[c]), work.weights
        if sample.scale:
            start, end, weights = 0, sample.n_rows, at(work.parts, c * sample.n_rows)
        for i in range(start, end):
            value, weight = vector(at(work.bins, i * LANES), np.int32), vector(weights[i], np.int32)
            everything = everything + weight
            present = present + where(value > 0, weight, 0)
            over_low = over_low + where(value > low, weight, 0)
            over_middle = over_middle + where(value > middle, weight, 0)
            over_high = over_high + where(value > high, weight, 0)
        start, inverse = end, work.class_inverses[c]
        m, a = vector(everything - present, np.float64), vector(present - over_low, np.float64)
        b, d = vector(over_low - over_middle, np.float64), vector(over_middle - over_high, np.float64)
        e = vector(over_high, np.float64)
        totals = (totals[0] + m, totals[1] + a, totals[2] + b, totals[3] + d, totals[4] + e)
        squares = (
            squares[0] + m * m * inverse,
            squares[1] + a * a * inverse,
            squares[2] + b * b * inverse,
            squares[3] + d * d * inverse,
            squares[4] + e * e * inverse,
        )
    share = n_filled = zero
    for group in range(5):
        share = share + squares[group] / _at_least(totals[group], 1.0)
        n_filled = n_filled + vector(totals[group] > 0, np.float64)
    store(shares, share)
    store(n_groups, n_filled)


@helper
def _by_level(work: Scratch, sample: Sample, bins: Pointer) -> tuple[float, int]:
    n_levels = tabulate(work, sample, bins, work.order)
    shares = 0.0
    for i in range(n_levels):
        cells = at(work.cells, work.order[i] * sample.n_classes)
        total, squares = 0, 0.0
        for c in range(sample.n_classes):
            count = cells[c] & WEIGHT
            total += count
            squares += count * count * work.class_inverses[c]
        shares += squares / total
    clear(work, sample, bins, work.order, n_levels)
    return shares, n_levels
