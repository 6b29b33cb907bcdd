"""Bin edges from sorted values, and values to bins. A value's bin is one plus the number of edges under it."""

import numpy as np

from relayforest.trees.jit import Pointer, at, helper, int64, kernel, raw

MAX_BINS = 255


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
    values: np.ndarray,
    features: np.ndarray,
    padded: np.ndarray,
    halvings: np.ndarray,
    out: np.ndarray,
    first_row: int = 0,
) -> None:
    """Bin a matrix whose i-th column is `features[i]` into `out`, which has one row a feature.

    `padded` has 256 edges per feature, padded with infinity. `halvings` is the steps of each one's binary search.
    """
    by_column = values.strides[0] < values.strides[1]
    cells = np.require(values.T if by_column else values, np.float64, ["C", "A", "W"]).reshape(-1)
    row_step, column_step = (1, len(values)) if by_column else (len(features), 1)
    _search(cells, len(values), row_step, column_step, features, padded, halvings, out, first_row)


@kernel
def _search(
    values: np.ndarray,
    n_rows: int,
    row_step: int,
    column_step: int,
    features: np.ndarray,
    padded: np.ndarray,
    halvings: np.ndarray,
    out: np.ndarray,
    first_row: int,
) -> None:
    for block in range(0, n_rows, 256):
        end = min(block + 256, n_rows)
        for column in range(len(features)):
            feature = raw(features)[column]
            cells, edges = at(raw(values), column * column_step), at(raw(padded), 256 * feature)
            bins = at(raw(out), feature * out.shape[1] + first_row)
            for row in range(block, end):
                bins[row] = 0
            # Each step is taken for all rows at once, so that the processor can overlap the searches.
            for shift in range(raw(halvings)[feature] - 1, -1, -1):
                for row in range(block, end):
                    passed = int64(bins[row])
                    bins[row] = passed + (int64(edges[passed + (1 << shift) - 1] < cells[row * row_step]) << shift)
            for row in range(block, end):
                bins[row] += cells[row * row_step] == cells[row * row_step]
