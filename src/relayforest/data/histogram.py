"""How a numeric column's values are spread over all sites' rows."""

from typing import NamedTuple

import numpy as np

# The outcome's own values are counted as a column's are, under names that no column can have.
OUTCOME_NAMES = TARGET, EVENT_TIMES = "\0target", "\0times of events"


class Histogram(NamedTuple):
    """Of one column, from guard to guard. A cell holds values above one bound, up to and with the next."""

    bounds: np.ndarray
    rows: np.ndarray  # in each cell
    missing: float
    is_whole: bool  # its values are whole numbers, and its bounds lie halfway between them
    is_found: bool  # where its values lie was declared, or stood out from the noise
    noise_sd: float  # of the noise in each cell of its last count, and at least 1

    @property
    def values(self) -> np.ndarray:
        return self.bounds[:-1] / 2 + self.bounds[1:] / 2
