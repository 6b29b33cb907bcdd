"""Sums and values over partitions of the rows: the leaves of a tree, or the bins of a feature.

`cells` has a row for each partition, with each row's cell in it. Partition t's cells begin at `first[t]`.
"""

import numpy as np

from relayforest.trees.jit import BLOCK, Pointer, add_2, add_4, add_8, at, inline, int64, kernel, raw, stack_block
from relayforest.trees.nodes import PAYLOAD, RULE, TreeArrays, Trees, tree_of
from relayforest.trees.route import Binned, descend, goes_right

_SCORES_AT_ONCE = 4096  # which stay in the first-level cache while every partition adds to them


@kernel
def sum_in_cells(cells: np.ndarray, first: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of `values` to the row of `sums` that belongs to its cell, in every partition."""
    n_rows, width = values.shape
    for partition in range(len(cells)):
        own, out = at(raw(cells), partition * n_rows), at(raw(sums), raw(first)[partition] * width)
        if width == 1:
            for row in range(n_rows):
                out[int64(own[row])] += raw(values)[row]
        else:
            for row in range(n_rows):
                _add(at(out, int64(own[row]) * width), at(raw(values), row * width), width)


@kernel
def add_cell_values(cells: np.ndarray, first: np.ndarray, values: np.ndarray, start: int, scores: np.ndarray) -> None:
    """For the `len(scores)` rows from `start` on, add the value of each row's cell in every partition to `scores`."""
    n_rows, width = scores.shape
    step = _SCORES_AT_ONCE // width + 16
    for block in range(0, n_rows, step):
        for partition in range(len(cells)):
            own = at(raw(cells), partition * cells.shape[1] + start + block)
            table = at(raw(values), raw(first)[partition] * width)
            _add_values(own, table, min(step, n_rows - block), width, at(raw(scores), block * width))


def leaf_cells(trees: Trees, ids: np.ndarray, rows: Binned, cells: np.ndarray | None = None) -> np.ndarray:
    """The number of each row's leaf within each of these trees, as int32 of shape (trees, rows)."""
    cells = np.empty((len(ids), rows.n_rows), np.int32) if cells is None else cells
    _find_leaves(trees.layout, ids, rows, np.empty(trees.most_nodes, np.int32), cells)
    return cells


@kernel
def _find_leaves(trees: TreeArrays, ids: np.ndarray, rows: Binned, numbers: np.ndarray, cells: np.ndarray) -> None:
    for turn in range(len(ids)):
        tree, own, n_leaves = raw(ids)[turn], at(raw(cells), turn * rows.n_rows), 0
        nodes = tree_of(raw(trees), tree)[0]
        for node in range(2 * raw(trees.size)[tree] + 1):
            raw(numbers)[node] = n_leaves
            n_leaves += int64(nodes[2 * node] == node)
        descend(raw(trees), tree, raw(rows), rows.n_rows, own, True)
        for row in range(rows.n_rows):
            own[row] = raw(numbers)[own[row]]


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
    position, width = stack_block(), totals.shape[1]
    for tree in range(len(trees.size)):
        numbers = at(raw(leaf_of), raw(first_nodes)[tree])
        for start in range(0, len(totals), BLOCK):
            block = Binned(at(raw(rows.bins), first + start), raw(rows.standard), rows.n_rows)
            n_rows = min(BLOCK, len(totals) - start)
            descend(raw(trees), tree, block, n_rows, position, True)
            for row in range(n_rows):
                position[row] = numbers[position[row]]
            _add_values(position, raw(values), n_rows, width, at(raw(totals), start * width))


@inline
def _add_values(cells: Pointer, table: Pointer, n_rows: int, width: int, scores: Pointer) -> None:
    if width == 1:
        for row in range(n_rows):
            scores[row] += table[int64(cells[row])]
    else:
        for row in range(n_rows):
            _add(at(scores, row * width), at(table, int64(cells[row]) * width), width)


@inline
def _add(total: Pointer, part: Pointer, width: int) -> None:
    done = 0
    while done + 8 <= width:
        add_8(at(total, done), at(part, done))
        done += 8
    if width & 4:
        add_4(at(total, done), at(part, done))
    if width & 2:
        add_2(at(total, width & -4), at(part, width & -4))
    if width & 1:
        total[width - 1] += part[width - 1]


@kernel
def sum_by_side(
    cells: np.ndarray, first: np.ndarray, splits: np.ndarray, rows: Binned, values: np.ndarray, sums: np.ndarray
) -> None:
    """As `sum_in_cells`, on each side of each cell's candidates. `splits` has the shape (cells, candidates, words)."""
    (_, n_candidates, n_words), (n_rows, width) = splits.shape, values.shape
    for partition in range(len(cells)):
        for row in range(n_rows):
            cell = raw(first)[partition] + raw(cells)[partition * n_rows + row]
            for place in range(cell * n_candidates, (cell + 1) * n_candidates):
                split = at(raw(splits), place * n_words)
                side = goes_right(raw(rows), at(split, RULE), split, PAYLOAD, row, n_words == PAYLOAD)
                _add(at(raw(sums), (2 * place + side) * width), at(raw(values), row * width), width)
