"""Sparse counts: adding them up without a sort, and laying them out by node."""

import numpy as np

from relayforest.trees.jit import int64, kernel, low_bit, raw

_WINDOW_BITS = 12  # cells are summed this many bits' worth at a time, in the first-level cache
_WINDOW = 1 << _WINDOW_BITS


def sum_by_cell(cells: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell once, in ascending order, with its sum. It overwrites both int64 arrays. No cell may be negative."""
    ends = np.zeros((int(cells.max(initial=0)) >> _WINDOW_BITS) + 2, np.int64)
    n = _sum_by_cell(
        cells, values, ends, np.empty(len(cells), np.uint16), np.empty_like(values), np.zeros(2 * _WINDOW, np.int64)
    )
    return cells[:n], values[:n]


@kernel
def _sum_by_cell(
    all_cells: np.ndarray,
    all_values: np.ndarray,
    window_ends: np.ndarray,
    in_window: np.ndarray,
    grouped: np.ndarray,
    window: np.ndarray,
) -> int:
    cells, values, ends, sums = raw(all_cells), raw(all_values), raw(window_ends), raw(window)
    for i in range(len(all_cells)):
        ends[(cells[i] >> _WINDOW_BITS) + 1] += 1
    for w in range(1, len(window_ends)):
        ends[w] += ends[w - 1]
    for i in range(len(all_cells)):
        place = ends[cells[i] >> _WINDOW_BITS]
        raw(in_window)[place], raw(grouped)[place] = cells[i] & (_WINDOW - 1), values[i]
        ends[cells[i] >> _WINDOW_BITS] = place + 1

    n = start = 0
    for w in range(len(window_ends) - 1):
        for i in range(start, ends[w]):
            cell = int64(raw(in_window)[i])
            sums[cell] += raw(grouped)[i]
            sums[_WINDOW + (cell >> 5)] |= 1 << (cell & 31)  # after the sums, a bit for each cell met
        for word in range(_WINDOW >> 5 if ends[w] > start else 0):
            met, sums[_WINDOW + word] = sums[_WINDOW + word], 0
            while met:
                cell = 32 * word + low_bit(met)
                cells[n], values[n], sums[cell] = w * _WINDOW + cell, sums[cell], 0
                n, met = n + 1, met & (met - 1)
        start = ends[w]
    return n


@kernel
def by_node(
    cells: np.ndarray, n_classes: int, as_shares: bool, counts: np.ndarray, classes: np.ndarray, values: np.ndarray
) -> None:
    """Count each node's entries in ascending cells, and write their classes. `as_shares` scales its values to 1."""
    start = 0
    while start < len(cells):
        node, end, total = raw(cells)[start] // n_classes, start, 0.0
        while end < len(cells) and raw(cells)[end] < (node + 1) * n_classes:
            raw(classes)[end] = raw(cells)[end] - node * n_classes
            total += raw(values)[end]
            end += 1
        raw(counts)[node] = end - start
        while start < end:
            raw(values)[start] /= total if as_shares else 1.0
            start += 1
