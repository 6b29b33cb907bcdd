"""Matrices with a column for each score, in the two layouts of a fit.

NumPy works fastest on whole columns. Kernels add a row at a time, to matrices *in lanes*: row by row, with columns
added to fill the processor's vectors.
"""

from typing import Any, NamedTuple

import numpy as np

from relayforest.trees.jit import at, kernel, raw
from relayforest.trees.lanes import LANES

_CACHE_LINE = 64
_ROWS_AT_ONCE = 128  # whose lanes stay in the first-level cache while each column is read or written
_LARGEST_SCORE = 1e4


def lane_zeros(n_rows: int, width: int, dtype: Any = np.float32) -> np.ndarray:
    """A matrix in lanes with room for `width` columns. No vector in it lies across two cache lines."""
    if width <= 2:
        return np.zeros((n_rows, width), dtype)
    width += -width % LANES
    memory = np.zeros(n_rows * width * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray((n_rows, width), dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def in_lanes(values: np.ndarray) -> np.ndarray:
    """As float32. It may be `values` itself."""
    n_rows, width = values.shape
    if width == 1:
        return np.ascontiguousarray(values, np.float32)
    wide, by_column = lane_zeros(n_rows, width), values.flags.f_contiguous
    cells = np.ascontiguousarray(values.T if by_column else values, np.float32)
    row_step, column_step = (1, n_rows) if by_column else (width, 1)
    _spread(cells, width, row_step, column_step, wide)
    return wide


@kernel
def _spread(values: np.ndarray, width: int, row_step: int, column_step: int, wide: np.ndarray) -> None:
    n_rows, n_lanes = wide.shape
    for block in range(0, n_rows, _ROWS_AT_ONCE):
        for column in range(width):
            for row in range(block, min(block + _ROWS_AT_ONCE, n_rows)):
                raw(wide)[row * n_lanes + column] = raw(values)[row * row_step + column * column_step]


class Scores(NamedTuple):
    """float32, with a row for each score, and a column for each row of a table."""

    now: np.ndarray
    step: np.ndarray  # the last change


@kernel
def move_scores(scores: Scores, totals: np.ndarray, intercepts: np.ndarray, momentum: float, keep: float) -> None:
    """Take the step of an `Update`, whose values for each row are the `totals`, in lanes. The scores stay finite."""
    (n_rows, n_lanes), lost, kept = totals.shape, np.float32(keep - 1 if keep else 0), np.float32(keep != 0)
    for block in range(0, n_rows, _ROWS_AT_ONCE):
        for column in range(len(intercepts)):
            now, step = at(raw(scores.now), column * n_rows), at(raw(scores.step), column * n_rows)
            intercept, own = np.float32(raw(intercepts)[column]), at(raw(totals), column)
            for row in range(block, min(block + _ROWS_AT_ONCE, n_rows)):
                step[row] = step[row] * np.float32(momentum) + own[row * n_lanes]
            for row in range(block, min(block + _ROWS_AT_ONCE, n_rows)):
                step[row] = change = step[row] + intercept + lost * now[row]
                now[row] = max(min(kept * now[row] + change, _LARGEST_SCORE), -_LARGEST_SCORE)
