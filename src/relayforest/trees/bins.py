"""Bin edges from sorted values, and values to bins. A value's bin is one plus the number of edges under it."""

import numpy as np

from relayforest.trees.jit import Pointer, at, helper, int64, kernel, on_stack, raw
from relayforest.trees.lanes import count_under

MAX_BINS = 255
_RUN = 16  # edges; a feature has as many runs


def edges_of_sorted(columns: np.ndarray, weights: np.ndarray | None = None) -> list[np.ndarray]:
    """For each row of ascending values (NaN last), edges between distinct values that make bins of equal weight."""
    n_columns, n = columns.shape
    edges, counts = np.empty((n_columns, MAX_BINS)), np.empty(n_columns, np.int64)
    _quantile_edges(columns, np.ones(n) if weights is None else weights, np.empty(n), np.empty(n), edges, counts)
    return [row[:count] for row, count in zip(edges, counts.tolist(), strict=True)]


@kernel
def _quantile_edges(
    columns: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    value_weights: np.ndarray,
    out: np.ndarray,
    counts: np.ndarray,
) -> None:
    distinct, weight_of, n = raw(values), raw(value_weights), len(weights)
    for column in range(len(counts)):
        ascending, edges = at(raw(columns), column * n), at(raw(out), column * MAX_BINS)
        last, previous, weight = -1, np.nan, 0.0
        for i in range(n):
            if ascending[i] != ascending[i]:
                break
            is_new = ascending[i] != previous
            last += int64(is_new)
            weight = (0.0 if is_new else weight) + raw(weights)[i]
            previous = distinct[last] = ascending[i]
            weight_of[last] = weight
        capacity = _bin_capacity(weight_of, last + 1)
        n_edges, filled = 0, 0.0
        for i in range(last):
            filled += min(weight_of[i], capacity)
            if n_edges < MAX_BINS - 1 and filled + min(weight_of[i + 1], capacity) / 2 >= (n_edges + 1) * capacity:
                middle = distinct[i] / 2 + distinct[i + 1] / 2
                edges[n_edges] = middle if middle < distinct[i + 1] else distinct[i]  # neighbouring floats
                n_edges += 1
        raw(counts)[column] = n_edges


@helper
def _bin_capacity(weight_of: Pointer, n: int) -> float:
    """The weight of a bin, given that a value with more weight than that takes just one bin."""
    if n <= MAX_BINS:
        return 0.0
    capacity, n_heavy = np.inf, -1
    while True:
        light, heavier = 0.0, 0
        for i in range(n):
            heavier += int64(weight_of[i] > capacity)
            light += 0.0 if weight_of[i] > capacity else weight_of[i]
        if heavier <= n_heavy:
            return capacity
        capacity, n_heavy = light / (MAX_BINS - heavier), heavier


def bin_values(
    values: np.ndarray, features: np.ndarray, padded: np.ndarray, out: np.ndarray, first_row: int = 0
) -> None:
    """Bin a matrix whose i-th column is `features[i]` into `out`, which has one row a feature.

    `padded` has 256 edges per feature, padded with infinity.
    """
    by_column = values.strides[0] < values.strides[1]
    cells = np.require(values.T if by_column else values, np.float64, ["C", "A", "W"]).reshape(-1)
    row_step, column_step = (1, len(values)) if by_column else (len(features), 1)
    _search(cells, len(values), row_step, column_step, features, padded, out, first_row)


@kernel
def _search(
    values: np.ndarray,
    n_rows: int,
    row_step: int,
    column_step: int,
    features: np.ndarray,
    padded: np.ndarray,
    out: np.ndarray,
    first_row: int,
) -> None:
    """Two comparisons of vectors find a value's run of edges, and its place in that run."""
    lasts = on_stack(np.float64, _RUN)
    for block in range(0, n_rows, 256):
        for column in range(len(features)):
            feature = raw(features)[column]
            cells, edges = at(raw(values), column * column_step), at(raw(padded), 256 * feature)
            bins = at(raw(out), feature * out.shape[1] + first_row)
            for run in range(_RUN):
                lasts[run] = edges[_RUN * run + _RUN - 1]
            for row in range(block, min(block + 256, n_rows)):
                value = cells[row * row_step]
                passed = _RUN * count_under(lasts, _RUN, value)
                bins[row] = passed + count_under(at(edges, passed), _RUN, value) + int64(value == value)
