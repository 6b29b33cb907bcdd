"""Sums and values over partitions of the rows: the leaves of a tree, or the bins of a feature.

`cells` has a row for each partition, with each row's cell in it. Partition t's cells begin at `first[t]`.
"""

import numpy as np

from relayforest.trees.jit import BLOCK, Pointer, at, inline, int64, kernel, raw, stack_block
from relayforest.trees.nodes import PAYLOAD, RULE, TreeArrays
from relayforest.trees.route import Binned, descend, goes_right


@kernel
def sum_in_cells(cells: np.ndarray, first: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add each row of `values` to the row of `sums` that belongs to its cell, in every partition."""
    n_rows, width = values.shape
    for partition in range(len(cells)):
        own, out = at(raw(cells), partition * n_rows), at(raw(sums), raw(first)[partition] * width)
        if width == 1:
            for row in range(n_rows):
                out[int64(own[row])] += raw(values)[row]
        elif width == 2:
            for row in range(n_rows):
                _add(at(out, int64(own[row]) * 2), at(raw(values), row * 2), 2)
        else:
            for row in range(n_rows):
                _add(at(out, int64(own[row]) * width), at(raw(values), row * width), width)


@kernel
def add_cell_values(cells: np.ndarray, first: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    """Add to each row of `scores` the row of `values` that belongs to its cell, in every partition."""
    n_rows, width = scores.shape
    for partition in range(len(cells)):
        table = at(raw(values), raw(first)[partition] * width)
        _add_values(at(raw(cells), partition * n_rows), table, n_rows, width, raw(scores))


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
    """Add to `totals` the values of the leaves that as many rows from `first` on reach. `leaf_of` numbers the nodes."""
    position, width = stack_block(), totals.shape[1]
    for tree in range(len(trees.size)):
        numbers = at(raw(leaf_of), raw(first_nodes)[tree])
        for start in range(0, len(totals), BLOCK):
            block = Binned(at(raw(rows.bins), first + start), raw(rows.standard), rows.n_rows)
            n_rows = min(BLOCK, len(totals) - start)
            for row in range(n_rows):
                position[row] = 0
            descend(raw(trees), tree, block, n_rows, position)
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
    for i in range(width):
        total[i] += part[i]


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
