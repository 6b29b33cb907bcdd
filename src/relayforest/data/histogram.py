"""How a numeric column's values are spread over all sites' rows."""

from typing import NamedTuple

import numpy as np

# The outcome's own values are counted as a column's are, under names that no column can have.
OUTCOME_NAMES = TARGET, EVENT_TIMES = "\0target", "\0times of events"


class Histogram(NamedTuple):
    """Of one column, with an empty cell at either end. Cell i is the interval (`bounds[i]`, `bounds[i + 1]`]."""

    bounds: np.ndarray
    rows: np.ndarray  # in each cell
    missing: float
    is_whole: bool  # its values are whole numbers, and its bounds lie halfway between them
    is_found: bool  # where its values lie was declared, or stood out from the noise
    sigma: float  # of the noise in each cell of its last count, and at least 1

    @property
    def values(self) -> np.ndarray:
        return self.bounds[:-1] / 2 + self.bounds[1:] / 2


def nearest_counts(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The Euclidean projection of each row of counts on those that are not negative and sum to at most `totals`."""
    cumulative = -np.sort(-counts, axis=1).cumsum(axis=1)
    lowered = ((cumulative - totals) / np.arange(1, counts.shape[1] + 1)).max(axis=1, keepdims=True)
    return (counts - lowered.clip(0)).clip(0)
