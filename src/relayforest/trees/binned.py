"""Rows as kernels see them."""

from typing import NamedTuple

import numpy as np


class Binned(NamedTuple):
    bins: np.ndarray  # uint8, one row a feature
    standard: np.ndarray  # int16, 256 a feature: each bin's standardised value; empty without oblique splits
    n_rows: int

    def take(self, rows: np.ndarray) -> "Binned":
        return Binned(self.bins.take(rows, axis=1), self.standard, len(rows))
