"""Rows as kernels see them."""

from typing import NamedTuple

import numpy as np


class Binned(NamedTuple):
    bins: np.ndarray  # uint8, one row a feature
    standard: np.ndarray  # int16, 256 a feature: each bin's standardised value; empty without oblique splits
    n_rows: int
    values: np.ndarray = np.empty((0, 0))  # float64, one row for each number in a formula. No kernel reads them.

    def take(self, rows: np.ndarray | slice) -> "Binned":
        bins = _columns(self.bins, rows)
        values = _columns(self.values, rows) if len(self.values) else self.values
        return Binned(bins, self.standard, bins.shape[1], values)


def _columns(matrix: np.ndarray, places: np.ndarray | slice) -> np.ndarray:
    return np.ascontiguousarray(matrix[:, places]) if isinstance(places, slice) else matrix.take(places, axis=1)
