"""Counting each column's values in cells: first on a fixed grid, then finer where a count stands out from the noise.

A cell's estimate is the inverse-variance weighted mean of all counts that bear on it. A *pile* is a point mass.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from relayforest import tuning
from relayforest.arrays import rolled
from relayforest.data.histogram import EVENT_TIMES, OUTCOME_NAMES, TARGET, Histogram
from relayforest.data.schema import MAX_EDGES, Feature
from relayforest.protocol.schema.cells import ANY_NUMBER, TINY, Cells
from relayforest.protocol.schema.spans import Spans
from relayforest.trees.nodes import offsets, pieces

# The first grid for dates: a cell for every five years, and one for times of day.
_ANY_DATE = np.union1d(np.arange("1900", "2101", 5, dtype="M8[Y]").astype("M8[s]").astype(float), [-1, 86400])
_FINEST = 2.0**-40  # the smallest width of a cell, relative to its values


class Histograms:
    """The noisy histograms of many columns. `ranges` are those that a study declares. Where a column's values crowd
    together, its spread is to be cut into `resolution` cells."""

    def __init__(
        self, features: Sequence[Feature], ranges: Sequence[tuple[float, float] | None], resolution: Sequence[int]
    ) -> None:
        self.features, self._resolution = list(features), np.array(resolution)[:, None]
        self._limits = np.array([one or (-np.inf, np.inf) for one in ranges], float).reshape(-1, 2)
        self._is_number = np.array([one.kind == "number" for one in features], bool)
        self._may_pile = np.array([one.name == EVENT_TIMES for one in features], bool)
        self._is_target = np.array([one.name == TARGET for one in features], bool) & ~self._may_pile.any()
        self._is_whole = np.zeros(len(features), bool)
        self._missing, self._missing_precision, self._sigmas = np.zeros((3, len(features)))
        grids = list(map(_first_bounds, features, self._limits))
        column = np.arange(len(grids)).repeat([len(bounds) - 1 for bounds in grids])
        low, high = (np.concatenate([np.empty(0), *(bounds[at] for bounds in grids)]) for at in np.s_[:-1, 1:])
        self._cells = Cells.of(column, low, high, 0 * low, np.full(len(low), np.inf))
        self._parts = self._cells.parts(np.ones(self._cells.low.shape), self._is_whole)

    def take(self, chosen: np.ndarray) -> Self:
        """The chosen columns alone. Call `refine` before counting them."""
        some = copy.copy(self)
        vars(some).update({name: own[chosen] for name, own in vars(self).items() if isinstance(own, np.ndarray)})
        some.features = [self.features[place] for place in np.flatnonzero(chosen).tolist()]
        some._cells = Cells(*(own[chosen] for own in self._cells))
        return some

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The columns of all of these, to be finished."""
        whole = copy.copy(parts[0])
        names = [name for name, own in vars(whole).items() if isinstance(own, np.ndarray)]
        vars(whole).update({name: np.concatenate([vars(part)[name] for part in parts]) for name in names})
        whole.features = [feature for part in parts for feature in part.features]
        whole._cells = Cells.joined([part._cells for part in parts])
        return whole

    @property
    def is_cut(self) -> bool:
        """Whether the next count would split any cell."""
        return len(self._parts.low) > int(np.count_nonzero(self._cells.widths()))

    def edges(self) -> list[np.ndarray]:
        """Each column's bin edges for the next count."""
        counts = np.bincount(self._parts.column, minlength=len(self.features))
        return [low[1:] for low in pieces(self._parts.low, counts)]

    def learn(self, counts: Sequence[np.ndarray], sigmas: np.ndarray) -> None:
        """Update the estimates. Each column's counts are of its missing values, and then of its bins."""
        self._sigmas = sigmas = np.maximum(sigmas, 1.0)  # so that a few rows are not significant without noise
        self._missing_precision = self._missing_precision + sigmas**-2
        missing = np.array([own[0] for own in counts])
        self._missing = self._missing + (missing - self._missing) / sigmas**2 / self._missing_precision
        (column, cell, low, high), found = self._parts, np.concatenate([own[1:] for own in counts])
        # Neighbouring parts that seem empty are merged, since together they may hold enough rows to show.
        has_rows = found > tuning.Z_STRONG * sigmas[column]
        is_sibling = np.diff(column * MAX_EDGES + cell, prepend=-1) == 0
        seems_empty = ~(has_rows | (is_sibling & rolled(has_rows, 1)) | rolled(is_sibling & has_rows, -1))
        starts = np.flatnonzero(~(is_sibling & seems_empty & rolled(seems_empty, 1)))
        ends = np.append(starts[1:], len(found))
        rows, variances = np.add.reduceat(found, starts), (ends - starts) * sigmas[column[starts]] ** 2
        # Move the parts' sum towards the earlier estimate of their parent cell, as in a Kalman update.
        parent, known = (~is_sibling).cumsum()[starts] - 1, (column[starts], cell[starts])
        gains = variances / (np.bincount(parent, variances)[parent] + self._cells.variances[known])
        rows += gains * (self._cells.rows[known] - np.bincount(parent, rows)[parent])
        inherited = self._inherited(parent, known, rows, variances)
        self._cells = Cells.of(column[starts], low[starts], high[ends - 1], rows, variances * (1 - gains), inherited)

    def find_whole_numbers(self, fractions: np.ndarray) -> None:
        """Find the integer columns from the counts of non-integer values. They are then cut only at half-integers."""
        cells = self._cells
        rows = cells.clear_rows() * ~cells.is_zero()
        is_huge = ((rows > 0) & (cells.sizes() * _FINEST > 1)).any(axis=1)
        not_whole = np.maximum(fractions, (rows * (np.floor(cells.low) == np.floor(cells.high))).sum(axis=1))
        limit = np.minimum(rows.sum(axis=1) / tuning.LARGE_RATIO, tuning.Z_STRONG * self._sigmas)
        self._is_whole = self._is_number & ~is_huge & (not_whole < limit)
        self._cells = cells.snapped(self._is_whole)

    def refine(self) -> None:
        """Cut each cell into as many parts as can still have significant counts."""
        rows = self._cells.clear_rows()
        self._cut(np.maximum(rows / self._rows_per_part(), 2 * (self._cells.strays()[0] & (rows > 0))))

    def refine_for_piles(self, end: float) -> None:
        """Cut far finer, so that piles show. Half of the cuts follow the rows, and half are even up to `end`."""
        cells, rows = self._cells, self._cells.clear_rows()
        covered = cells.high.clip(0, end) - cells.low.clip(0, end)
        self._cut((rows / (rows.sum() or 1) + covered / (covered.sum() or 1)) * MAX_EDGES / 2)

    def is_crowded(self, n_rows: float) -> np.ndarray:
        """Whether a column has a cell that could be cut, and that holds all its values or the rows of several parts."""
        cells, rows = self._cells, self._cells.clear_rows()
        is_wide = (cells.widths() * self._resolution > cells.spreads(rows)) & (self._max_parts() > 1)
        has_all = (rows > 0) & (rows + tuning.Z_WEAK * np.sqrt(cells.variances) > (n_rows - self._missing)[:, None])
        return (is_wide & (has_all | (rows > tuning.Z_STRONG * self._rows_per_part()))).any(axis=1)

    def is_piled_target(self, n_rows: float) -> np.ndarray:
        """Whether a column is a target that is mostly one value. Its mean then rests on few rows, which noise hides."""
        return self._is_target & (self._sigmas > 1) & self._cells.is_pile(n_rows - self._missing).any(axis=1)

    def finished(self, n_rows: float) -> list[Histogram]:
        missing = self._missing * (self._missing * self._missing_precision**0.5 > tuning.Z_STRONG)
        spans = Spans(
            self._cells,
            np.maximum(n_rows - missing, 0),
            is_open=self._is_number & ~np.isfinite(self._limits).all(axis=1),
            is_whole=self._is_whole,
            is_feature=np.array([one.name not in OUTCOME_NAMES for one in self.features]),
            is_target=self._is_target,
        )
        return spans.histograms(missing, self._sigmas, self._limits, self._may_pile)

    def _cut(self, parts: np.ndarray) -> None:
        self._parts = self._cells.parts(np.minimum(parts, self._max_parts()), self._is_whole)

    def _inherited(self, parent: np.ndarray, known: tuple, rows: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """A cell's likeliest part inherits its z-score, so that a noisier count cannot undo its significance."""
        precisions = 1 / np.bincount(parent, variances)[parent] + 1 / self._cells.variances[known]
        together = np.where(
            np.bincount(parent)[parent] > 1, np.bincount(parent, rows)[parent] * precisions**0.5, -np.inf
        )
        scores = rows / np.sqrt(variances)
        is_likeliest = scores == np.maximum.reduceat(scores, offsets(np.bincount(parent))[:-1])[parent]
        return np.where(is_likeliest, np.maximum(together, self._cells.inherited[known]), -np.inf)

    def _rows_per_part(self) -> np.ndarray:
        fair_share = self._cells.clear_rows().sum(axis=1) / tuning.HISTOGRAM_CELLS
        return np.maximum(tuning.MIN_CELL_SIGMAS * self._sigmas, fair_share)[:, None]

    def _max_parts(self) -> np.ndarray:
        widths, sizes = self._cells.widths(), np.maximum(abs(self._cells.high), TINY)
        return np.where(self._is_whole[:, None], widths, widths / (sizes * _FINEST))


def _first_bounds(feature: Feature, limits: np.ndarray) -> np.ndarray:
    bounds, (low, high) = _ANY_DATE if feature.kind == "date" else ANY_NUMBER, limits
    if not np.isfinite(limits).all():
        return bounds
    inside = bounds[(bounds > low + (high - low) / MAX_EDGES) & (bounds < high)]  # a range may be far too wide
    return np.union1d(inside, [np.nextafter(low, -np.inf), *np.linspace(low, high, tuning.FINE_BINS // 2 + 1)])
