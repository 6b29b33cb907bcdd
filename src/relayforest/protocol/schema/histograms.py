"""Counting each column's values in cells: first on a fixed grid, and then finer wherever rows clearly are.

No count is thrown away. A cell's estimate is the mean of all counts that bear on it, and it carries its variance.
"""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from relayforest import tuning
from relayforest.data.histogram import EVENT_TIMES, OUTCOME_NAMES, TARGET, Histogram
from relayforest.data.schema import MAX_EDGES, Feature
from relayforest.protocol.schema.cells import ANY_NUMBER, TINY, Cells
from relayforest.protocol.schema.spans import Spans
from relayforest.trees.nodes import offsets, pieces

# The first grid for dates: a cell for every five years, and one for times of day.
_ANY_DATE = np.union1d(np.arange("1900", "2101", 5, dtype="M8[Y]").astype("M8[s]").astype(float), [-1, 86400])
_FINEST = 2.0**-40  # of a cell's width, against its values


class Histograms:
    """Those of many columns. `ranges` are those that a study declares, and `sharpness` the cells that a column's spread
    is to be cut into where its values crowd."""

    def __init__(
        self, features: Sequence[Feature], ranges: Sequence[tuple[float, float] | None], sharpness: Sequence[int]
    ) -> None:
        self.features, self._sharpness = list(features), np.array(sharpness)[:, None]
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
        """Call `refine` before the next count."""
        some = copy.copy(self)
        vars(some).update({name: own[chosen] for name, own in vars(self).items() if isinstance(own, np.ndarray)})
        some.features = [self.features[place] for place in np.flatnonzero(chosen).tolist()]
        some._cells = Cells(*(own[chosen] for own in self._cells))
        return some

    @property
    def is_cut(self) -> bool:
        """Whether the next count would split any cell."""
        return len(self._parts.low) > int(np.count_nonzero(self._cells.widths()))

    def edges(self) -> list[np.ndarray]:
        """Between the parts in which each column is to be counted next."""
        counts = np.bincount(self._parts.column, minlength=len(self.features))
        return [low[1:] for low in pieces(self._parts.low, counts)]

    def learn(self, counts: Sequence[np.ndarray], sigmas: np.ndarray) -> None:
        """Take in the counts of those parts, which follow that of the missing values."""
        self._sigmas = sigmas = np.maximum(sigmas, 1.0)  # without noise too, a few rows must not count
        self._missing_precision = self._missing_precision + sigmas**-2
        missing = np.array([own[0] for own in counts])
        self._missing = self._missing + (missing - self._missing) / sigmas**2 / self._missing_precision
        (column, cell, low, high), found = self._parts, np.concatenate([own[1:] for own in counts])
        # Rows may lie too thinly in a cell's parts to show in any, so a run of parts that seem empty stays one.
        is_clear = found > tuning.Z_STRONG * sigmas[column]
        is_sibling = np.diff(column * MAX_EDGES + cell, prepend=-1) == 0
        seems_empty = ~(is_clear | (is_sibling & np.roll(is_clear, 1)) | np.roll(is_sibling & is_clear, -1))
        starts = np.flatnonzero(~(is_sibling & seems_empty & np.roll(seems_empty, 1)))
        ends = np.append(starts[1:], len(found))
        rows, variances = np.add.reduceat(found, starts), (ends - starts) * sigmas[column[starts]] ** 2
        # The parts must add up to what was known of their cell, as far as that is the more precise.
        family, known = (~is_sibling).cumsum()[starts] - 1, (column[starts], cell[starts])
        gains = variances / (np.bincount(family, variances)[family] + self._cells.variances[known])
        rows += gains * (self._cells.rows[known] - np.bincount(family, rows)[family])
        inherited = self._inherited(family, known, rows, variances)
        self._cells = Cells.of(column[starts], low[starts], high[ends - 1], rows, variances * (1 - gains), inherited)

    def find_whole_numbers(self, fractions: np.ndarray) -> None:
        """From the values that were counted as not whole. Such a column is then cut only halfway between numbers."""
        cells = self._cells
        rows = cells.clear_rows() * ~cells.is_zero()
        is_huge = ((rows > 0) & (cells.sizes() * _FINEST > 1)).any(axis=1)
        not_whole = np.maximum(fractions, (rows * (np.floor(cells.low) == np.floor(cells.high))).sum(axis=1))
        limit = np.minimum(rows.sum(axis=1) / tuning.LARGE_RATIO, tuning.Z_STRONG * self._sigmas)
        self._is_whole = self._is_number & ~is_huge & (not_whole < limit)
        self._cells = cells.snapped(self._is_whole)

    def refine(self) -> None:
        """Cut each cell into as many parts as its rows can fill clearly."""
        rows = self._cells.clear_rows()
        self._cut(np.maximum(rows / self._rows_a_part(), 2 * (self._cells.strays()[0] & (rows > 0))))

    def refine_for_piles(self, end: float) -> None:
        """Piles show in far finer parts. Half of those go by the rows, and half evenly over the times up to `end`."""
        cells, rows = self._cells, self._cells.clear_rows()
        covered = cells.high.clip(0, end) - cells.low.clip(0, end)
        self._cut((rows / (rows.sum() or 1) + covered / (covered.sum() or 1)) * MAX_EDGES / 2)

    def is_crowded(self, n_rows: float) -> np.ndarray:
        """Whether a column has a cell that could be cut, and that holds all its values or the rows of several parts."""
        cells, rows = self._cells, self._cells.clear_rows()
        is_wide = (cells.widths() * self._sharpness > cells.spreads(rows)) & (self._most_parts() > 1)
        has_all = (rows > 0) & (rows + tuning.Z_WEAK * np.sqrt(cells.variances) > (n_rows - self._missing)[:, None])
        return (is_wide & (has_all | (rows > tuning.Z_STRONG * self._rows_a_part()))).any(axis=1)

    def has_faint_tail(self, n_rows: float) -> np.ndarray:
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
        self._parts = self._cells.parts(np.minimum(parts, self._most_parts()), self._is_whole)

    def _inherited(self, family: np.ndarray, known: tuple, rows: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """A cut cell's score goes to its likeliest part. Else a noisier count could make certain rows look doubtful."""
        precisions = 1 / np.bincount(family, variances)[family] + 1 / self._cells.variances[known]
        together = np.where(
            np.bincount(family)[family] > 1, np.bincount(family, rows)[family] * precisions**0.5, -np.inf
        )
        scores = rows / np.sqrt(variances)
        is_likeliest = scores == np.maximum.reduceat(scores, offsets(np.bincount(family))[:-1])[family]
        return np.where(is_likeliest, np.maximum(together, self._cells.inherited[known]), -np.inf)

    def _rows_a_part(self) -> np.ndarray:
        fair_share = self._cells.clear_rows().sum(axis=1) / tuning.HISTOGRAM_CELLS
        return np.maximum(tuning.MIN_CELL_SIGMAS * self._sigmas, fair_share)[:, None]

    def _most_parts(self) -> np.ndarray:
        widths, sizes = self._cells.widths(), np.maximum(abs(self._cells.high), TINY)
        return np.where(self._is_whole[:, None], widths, widths / (sizes * _FINEST))


def _first_bounds(feature: Feature, limits: np.ndarray) -> np.ndarray:
    bounds, (low, high) = _ANY_DATE if feature.kind == "date" else ANY_NUMBER, limits
    if not np.isfinite(limits).all():
        return bounds
    inside = bounds[(bounds > low + (high - low) / MAX_EDGES) & (bounds < high)]  # a range may be far too wide
    return np.union1d(inside, [np.nextafter(low, -np.inf), *np.linspace(low, high, tuning.FINE_BINS // 2 + 1)])
