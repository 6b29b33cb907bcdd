"""Sums and values over partitions of the rows: the leaves of a tree, or the bins of a feature.

`cells` has a row for each partition, with each row's cell in it. Partition t's cells begin at `first[t]`.
The kernels take matrices of values in lanes: see `scores`.
"""

from functools import cache

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.jit import BLOCK, Pointer, at, inline, int64, kernel, on_stack, raw
from relayforest.trees.lanes import LANES, add_lanes
from relayforest.trees.nodes import PAYLOAD, RULE, TreeArrays
from relayforest.trees.route import descend, goes_right
from relayforest.trees.scores import in_lanes, lane_zeros
from relayforest.trees.vectors import store, vector

_SCORES_AT_ONCE = 4096  # which stay in the first-level cache while every partition adds to them
_GROUP = 4  # partitions that take turns, so that an addition need not wait for the last one to the same cell


@kernel
def sum_in_cells(cells: np.ndarray, first: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of `values` to the row of `sums` that belongs to its cell, in every partition. `sums` is float64."""
    (n_rows, width), n_grouped = values.shape, len(cells) & -_GROUP
    for start in range(0, n_grouped, _GROUP):
        _sum(at(raw(cells), start * n_rows), at(raw(first), start), _GROUP, n_rows, width, raw(values), raw(sums))
    for start in range(n_grouped, len(cells)):
        _sum(at(raw(cells), start * n_rows), at(raw(first), start), 1, n_rows, width, raw(values), raw(sums))


@inline
def _sum(cells: Pointer, first: Pointer, n_parts: int, n_rows: int, width: int, values: Pointer, sums: Pointer) -> None:
    for row in range(n_rows if width == 1 else 0):
        value = values[row]
        for part in range(n_parts):
            sums[first[part] + int64(cells[part * n_rows + row])] += value
    for row in range(n_rows if width == 2 else 0):
        for part in range(n_parts):
            add_lanes(at(sums, 2 * (first[part] + int64(cells[part * n_rows + row]))), at(values, 2 * row), 2)
    for row in range(n_rows if width == LANES else 0):
        for part in range(n_parts):
            cell = first[part] + int64(cells[part * n_rows + row])
            add_lanes(at(sums, cell * LANES), at(values, row * LANES), LANES)
    for part in range(n_parts if width > LANES else 0):  # a cell's lanes take turns enough
        for row in range(n_rows):
            cell = first[part] + int64(cells[part * n_rows + row])
            for lane in range(0, width, LANES):
                add_lanes(at(sums, cell * width + lane), at(values, row * width + lane), LANES)


def cell_totals(cells: np.ndarray, first: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of its cells' `values`, as float32."""
    totals = lane_zeros(cells.shape[1], values.shape[1])
    add_cell_values(cells, first, in_lanes(values), 0, totals)
    return totals[:, : values.shape[1]]


@kernel
def add_cell_values(cells: np.ndarray, first: np.ndarray, values: np.ndarray, start: int, scores: np.ndarray) -> None:
    """For the `len(scores)` rows from `start` on, add the value of each row's cell in every partition to `scores`."""
    (n_rows, width), n_grouped = scores.shape, len(cells) & -_GROUP
    step = _SCORES_AT_ONCE // width + 16
    for block in range(0, n_rows, step):
        own, out = at(raw(cells), start + block), at(raw(scores), block * width)
        stride, n_here = cells.shape[1], min(step, n_rows - block)
        for part in range(0, n_grouped, _GROUP):
            _add(at(own, part * stride), stride, at(raw(first), part), _GROUP, n_here, width, raw(values), out)
        for part in range(n_grouped, len(cells)):
            _add(at(own, part * stride), stride, at(raw(first), part), 1, n_here, width, raw(values), out)


@kernel
def add_leaf_values(
    trees: TreeArrays,
    first_nodes: np.ndarray,
    leaf_of: np.ndarray,
    values: np.ndarray,
    rows: Binned,
    first: int,
    totals: np.ndarray,
) -> None:
    """Add the leaves' values to `totals`, for its rows from `first` on. `leaf_of` maps nodes to rows of `values`."""
    position, width = on_stack(np.int32, BLOCK), totals.shape[1]
    zero = on_stack(np.int64, 1)
    zero[0] = 0
    for tree in range(len(trees.size)):
        numbers = at(raw(leaf_of), raw(first_nodes)[tree])
        for start in range(0, len(totals), BLOCK):
            n_rows = min(BLOCK, len(totals) - start)
            descend(raw(trees), tree, raw(rows), first + start, n_rows, position, True)
            for row in range(n_rows):
                position[row] = numbers[position[row]]
            _add(position, 0, zero, 1, n_rows, width, raw(values), at(raw(totals), start * width))


@inline
def _add(
    cells: Pointer, stride: int, first: Pointer, n_parts: int, n_rows: int, width: int, table: Pointer, scores: Pointer
) -> None:
    """Each partition's `cells` lie `stride` after the last one's."""
    for row in range(n_rows if width == 1 else 0):
        total = scores[row]
        for part in range(n_parts):
            total += table[first[part] + int64(cells[part * stride + row])]
        scores[row] = total
    for row in range(n_rows if width == 2 else 0):
        for part in range(n_parts):
            add_lanes(at(scores, 2 * row), at(table, 2 * (first[part] + int64(cells[part * stride + row]))), 2)
    for lane in range(0, width & -LANES, LANES):
        for row in range(n_rows):
            totals = vector(at(scores, row * width + lane), np.float32)
            for part in range(n_parts):
                cell = first[part] + int64(cells[part * stride + row])
                totals = totals + vector(at(table, cell * width + lane), np.float32)
            store(at(scores, row * width + lane), totals)


def sum_by_side(
    cells: np.ndarray, first: np.ndarray, splits: np.ndarray, rows: Binned, values: np.ndarray
) -> np.ndarray:
    """The sum of `values` on each side of each cell's few candidates: (cells, candidates, sides, columns).

    `splits` has the shape (cells, candidates, words). Each row is added once, by its sides of all of them together.
    """
    (n_cells, n_candidates, _), width = splits.shape, values.shape[1]
    finer, sums = np.empty_like(cells), lane_zeros(n_cells << n_candidates, width, np.float64)
    _cut_cells(cells, first, splits, rows, finer)
    sum_in_cells(finer, first << n_candidates, in_lanes(values), sums)
    by_side = _is_on_side(n_candidates) @ sums.reshape(n_cells, -1, sums.shape[1])
    return by_side[..., :width].reshape(n_cells, -1, 2, width)


@cache
def _is_on_side(n_candidates: int) -> np.ndarray:
    """A row for each side of each candidate, and a column for each pattern of sides."""
    sides = np.arange(1 << n_candidates) >> np.arange(n_candidates)[:, None] & 1
    return (sides[:, None] == np.arange(2)[:, None]).reshape(2 * n_candidates, -1).astype(float)


@kernel
def _cut_cells(cells: np.ndarray, first: np.ndarray, splits: np.ndarray, rows: Binned, finer: np.ndarray) -> None:
    """Append a binary digit for each candidate to each row's cell: the last for the first candidate."""
    n_candidates, n_words, binned = splits.shape[1], splits.shape[2], raw(rows)
    for partition in range(len(cells)):
        for row in range(rows.n_rows):
            cell = int64(raw(cells)[partition * rows.n_rows + row])
            own = at(raw(splits), (raw(first)[partition] + cell) * n_candidates * n_words)
            for candidate in range(n_candidates - 1, -1, -1):
                split = at(own, candidate * n_words)
                cell = 2 * cell + goes_right(binned, at(split, RULE), split, PAYLOAD, row, n_words == PAYLOAD)
            raw(finer)[partition * rows.n_rows + row] = cell
