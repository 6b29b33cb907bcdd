"""Counting a site's values on a grid that does not depend on them.

A value's key is its float64 bits read as a signed magnitude, so keys are in the values' order. A cell is the keys
that share their leading bits, and halves into two cells. The halvings of a cell are numbered as in a heap: 1 is the
cell itself, 2h and 2h+1 the halves of h.
"""

from typing import Any, NamedTuple

import numpy as np

from relayforest.trees.jit import Pointer, at, helper, inline, kernel, raw
from relayforest.trees.table import ONE_ROW, WEIGHT

KEY_BITS = 64
LOWEST_KEY = -(1 << 63)
_MAGNITUDE = (1 << 63) - 1
_INFINITY = 0x7FF << 52


class Cells(NamedTuple):
    """Cells to be counted, in the order of their columns. All int64."""

    column: np.ndarray
    low: np.ndarray  # the first key
    bits: np.ndarray  # the cell has 2**bits keys
    depth: np.ndarray  # how often it is halved


def key_of_bits(bits: Any) -> Any:
    return ((bits & _MAGNITUDE) ^ (bits >> 63)) - (bits >> 63)


_key = inline(key_of_bits)


def values_of(keys: np.ndarray) -> np.ndarray:
    return np.copysign(np.abs(keys).view(np.float64), keys)


def count_cells(columns: np.ndarray, cells: Cells, first: np.ndarray, floor: int) -> np.ndarray:
    """(place, count) pairs for rows of ascending values (NaN last); halving h of cell i has the place `first[i] + h`.

    Each value is counted once, in the finest halving where it is one of `floor` or more uncounted values.
    """
    pairs, runs = np.empty((columns.size // floor + 2, 2), np.int64), np.empty((columns.shape[1] + 1, 2), np.int64)
    return pairs[: _count_cells(columns.view(np.int64), cells, first, floor, runs, pairs)]


@kernel
def _count_cells(
    columns: np.ndarray, wanted: Cells, first: np.ndarray, floor: int, scratch: np.ndarray, pairs: np.ndarray
) -> int:
    cells, runs, n_pairs, column, row, end = raw(wanted), raw(scratch), 0, -1, 0, 0
    for i in range(len(wanted.low)):
        words = at(raw(columns), cells.column[i] * columns.shape[1])
        if cells.column[i] != column:
            column, row, end = cells.column[i], 0, columns.shape[1]
            while end and words[end - 1] & _MAGNITUDE > _INFINITY:
                end -= 1
        low, depth = cells.low[i], cells.depth[i]
        shift = cells.bits[i] - depth
        while row < end and _key(words[row]) < low:
            row += 1
        n_runs = 0
        while row < end and _key(words[row]) >> shift < (low >> shift) + (1 << depth):
            n_runs = _add(runs, n_runs, (1 << depth) + (_key(words[row]) >> shift) - (low >> shift), ONE_ROW)
            row += 1

        groups, n_groups = at(raw(pairs), 2 * n_pairs), 0
        for _ in range(depth):
            n_short = 0
            for run in range(n_runs):
                place, total = runs[2 * run], runs[2 * run + 1]
                if total >> 32 >= floor:
                    groups[2 * n_groups], groups[2 * n_groups + 1] = place, total
                    n_groups += 1
                else:
                    n_short = _add(runs, n_short, place >> 1, total)
            n_runs = n_short
            if n_runs == 0:
                break
        if n_runs and n_groups and runs[1] >> 32 < floor:
            groups[2 * n_groups], groups[2 * n_groups + 1] = 1, runs[1]
            n_groups = _hide_remainder(groups, n_groups, floor)
        for group in range(n_groups):
            groups[2 * group] += raw(first)[i]
            groups[2 * group + 1] >>= 32
        n_pairs += n_groups
    return n_pairs


@helper
def _add(runs: Pointer, n_runs: int, place: int, total: int) -> int:
    if n_runs and runs[2 * n_runs - 2] == place:
        runs[2 * n_runs - 1] += total
        return n_runs
    runs[2 * n_runs], runs[2 * n_runs + 1] = place, total
    return n_runs + 1


@helper
def _hide_remainder(groups: Pointer, n_groups: int, floor: int) -> int:
    """Bring the remainder after these (place, total) groups up to the floor, or subtraction would reveal it.

    The rows come from the largest group, which joins the remainder if too few would stay. Returns the groups left.
    """
    largest = 0
    for i in range(n_groups):
        largest = i if groups[2 * i + 1] > groups[2 * largest + 1] else largest
    total, remainder = groups[2 * largest + 1], groups[2 * n_groups + 1]
    lacking = floor - (remainder >> 32)
    if (total >> 32) - lacking >= floor:
        moved = lacking * (ONE_ROW + (total & WEIGHT) // (total >> 32))
        groups[2 * largest + 1] -= moved
        groups[2 * n_groups + 1] += moved
        return n_groups
    groups[2 * largest], groups[2 * largest + 1] = groups[2 * n_groups - 2], groups[2 * n_groups - 1]
    groups[2 * n_groups - 2], groups[2 * n_groups - 1] = groups[2 * n_groups], remainder + total
    return n_groups - 1
