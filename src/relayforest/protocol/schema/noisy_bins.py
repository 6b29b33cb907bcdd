"""Bins from noisy counts: on a fixed grid, which is cut finer round by round where rows clearly are."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from relayforest.tables.schema import MAX_EDGES, Feature
from relayforest.trees.nodes import offsets, pieces, spans

_POWERS = 2.0 ** np.array([*range(-38, -6, 4), *range(-6, 22), *range(22, 70, 4), 100, 200, 500])
_ANY_NUMBER = np.concatenate([-_POWERS[::-2], [-5e-324, 0], _POWERS])  # zero has a cell of its own
_ANY_DATE = np.union1d(np.linspace(-70, 130, 41) * 365.25 * 86400, [-1, 86400])  # 1900 to 2100, and times of day
# In deviations of the noise:
_CLEAR = 3.3  # past which a cell is taken to hold rows
_LIKELY = 1.0  # and a cell next to such a one
_A_PART = 1.5  # the rows that each part of a cell is to get
_MOST_PARTS, _MOST_PARTS_TO_ZOOM = 16, 128
_MOST_CELLS, _LEAST_BINS = 96, 24
_CROWDED = 0.15  # of a column's values, in one cell


def _first_edges(feature: Feature, public_range: tuple[float, float] | None, n_parts: int) -> tuple[np.ndarray, bool]:
    """And whether values are about as likely in any of their cells."""
    edges = _ANY_DATE if feature.kind == "date" else _ANY_NUMBER
    if public_range is None or not np.isfinite(public_range).all():
        return edges, feature.kind == "date"
    low, high = public_range  # it may be far wider than the values are
    inside = edges[(edges > low + (high - low) / 256) & (edges < high)]
    return np.union1d(inside, [np.nextafter(low, -np.inf), *np.linspace(low, high, n_parts + 1)]), True


class Histograms:
    """What is known of some columns, whose cells lie end to end.

    A cell holds values above `low`, up to and with `high`. `rows` is the best guess for it, and `column` its
    column's place in `features`.
    """

    def __init__(
        self, features: Sequence[Feature], public_ranges: Sequence[tuple[float, float] | None], n_parts: int
    ) -> None:
        grids = [_first_edges(one, own, n_parts) for one, own in zip(features, public_ranges, strict=True)]
        self.features, self._is_bounded = list(features), np.array([is_bounded for _, is_bounded in grids], bool)
        low = np.concatenate([np.empty(0), *(edges[:-1] for edges, _ in grids)])
        high = np.concatenate([np.empty(0), *(edges[1:] for edges, _ in grids)])
        column = np.arange(len(grids)).repeat([len(edges) - 1 for edges, _ in grids])
        self._set_cells(column, low, high, np.ones(len(low)))
        self._missing, self._deviations = np.zeros((2, len(grids)))
        self._is_whole, self.is_empty = np.zeros((2, len(grids)), bool)
        self.is_guessed = np.zeros(len(grids), bool)  # no range was given, and no cell stood out from the noise
        self._n_counts = 0

    def take(self, chosen: np.ndarray) -> Self:
        """Those of the columns for which `chosen` is true."""
        some, cells = copy.copy(self), chosen[self.column]
        some.features = [self.features[place] for place in np.flatnonzero(chosen).tolist()]
        for name in "_is_bounded", "_missing", "_deviations", "_is_whole", "is_empty", "is_guessed":
            setattr(some, name, getattr(self, name)[chosen])
        some._set_cells((chosen.cumsum() - 1)[self.column[cells]], self.low[cells], self.high[cells], self.rows[cells])
        return some

    def edges(self) -> list[np.ndarray]:
        """Of each column, with the outer two."""
        return pieces(np.insert(self.high, self._first, self.low[self._first]), self._n_cells + 1)

    def is_crowded(self) -> np.ndarray:
        """Whether many of a column's values lie in one cell that can be cut, so that nothing would tell them apart."""
        return self._totals(self._crowded()) > 0

    def learn(
        self, counts: Sequence[np.ndarray], deviations: np.ndarray, n_rows: float, fractions: np.ndarray | None = None
    ) -> None:
        """`counts` are those of the bins that `edges` make: missing, under the cells, the cells, and above them."""
        joined, starts = np.concatenate([np.empty(0), *counts]), offsets(self._n_cells + 3)[:-1]
        cells, missing, column = joined[spans(starts + 2, self._n_cells)], joined[starts], self.column
        self._n_counts, self._deviations = self._n_counts + 1, np.maximum(deviations, 0.2)
        self._missing = self._missing + (missing - self._missing) / self._n_counts
        deviation, is_open = self._deviations[column], (self.rows > 0) & (fractions is None)
        is_clear = cells > _CLEAR * deviation
        if fractions is not None:  # the first count, on a grid that is mostly empty
            oddness = self._oddness()
            odds = (cells + self._beside(cells) / 2).clip(0) ** 2 / (3 * deviation**2) - oddness
            is_clear = np.maximum(cells.clip(0) ** 2 / (2 * deviation**2) - oddness, odds) > _CLEAR**2 / 2
            self.is_empty = (self._totals(is_clear) == 0) & (
                missing > np.maximum(n_rows / 2, _CLEAR * self._deviations)
            )
            self.is_guessed = (self._totals(is_clear) == 0) & ~self._is_bounded
            is_clear[self._first_where(odds == np.maximum.reduceat(odds, self._first)[column])] = True
        is_near = (self._beside(is_clear) > 0) | (self._n_cells <= 2)[column]
        is_held = is_clear | (is_near & (cells > _LIKELY * deviation)) | is_open
        present = np.maximum(n_rows - self._missing_rows(), self._deviations).clip(1)
        trust = np.where(is_open & (self.rows < _A_PART * deviation * 2) & ~is_clear, 0.6, 1.0)
        guess = trust * cells + (1 - trust) * self.rows
        totals = np.minimum(present, np.maximum(self._totals(guess * is_held), self._deviations).clip(1))
        rows = self._with_totals(guess, is_held, totals)
        n_filled = self._running(rows > 0)
        kept = (n_filled > 0) & (n_filled - (rows > 0) < self._totals(rows > 0)[column])  # the first filled to the last
        self._set_cells(column[kept], self.low[kept], self.high[kept], rows[kept])
        if fractions is not None:
            self._find_whole_numbers(fractions, present)
        self._join_empty()

    def refine(self) -> None:
        """Cut each cell into as many parts as its rows can fill clearly."""
        rows, column, deviation = self.rows, self.column, self._deviations[self.column]
        parts = (rows / (_A_PART * deviation + 1)).clip(0, _MOST_PARTS)
        parts *= np.minimum(1, _MOST_CELLS / (self._totals(parts.clip(1)) + 1))[column]
        if self._n_counts > 1:
            zoomed = np.minimum(rows / deviation * 4 * (rows / self._totals(rows)[column]), _MOST_PARTS_TO_ZOOM)
            parts = np.where(self._crowded(), zoomed, parts)
        self._cut(parts)

    def finished(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column the edges, and the rows in each bin."""
        # Finer thresholds cost nothing, though their rows are a guess.
        shares = self.rows / self._totals(self.rows)[self.column] * (self._n_cells < _LEAST_BINS / 2)[self.column]
        self._cut((shares * _LEAST_BINS).clip(0, 8))
        by_column = pieces(np.insert(self.rows, self._first, self._missing_rows()), self._n_cells + 1)
        found = []
        for edges, rows, is_empty, missing in zip(self.edges(), by_column, self.is_empty, self._missing, strict=True):
            if is_empty:
                found.append((np.empty(0), np.array([missing, 0])))
            elif len(edges) == 2:  # they still tell where the values lie
                found.append((edges, np.array([rows[0], 0, rows[1], 0])))
            else:
                found.append((edges[1:-1], rows))
        return found

    def _set_cells(self, column: np.ndarray, low: np.ndarray, high: np.ndarray, rows: np.ndarray) -> None:
        self.column, self.low, self.high, self.rows = column, low, high, rows
        self._n_cells = np.bincount(column, minlength=len(self.features))
        self._first = offsets(self._n_cells)[:-1]

    def _totals(self, values: np.ndarray) -> np.ndarray:
        """In each column."""
        return np.add.reduceat(values, self._first, dtype=np.float64)

    def _running(self, values: np.ndarray) -> np.ndarray:
        """The total of each cell and those before it in its column."""
        totals = values.cumsum()
        return totals - (totals[self._first] - values[self._first])[self.column]

    def _first_where(self, holds: np.ndarray) -> np.ndarray:
        """A cell of each column, in which it must hold somewhere."""
        cells = np.flatnonzero(holds)
        return cells[cells.searchsorted(self._first)]

    def _beside(self, values: np.ndarray) -> np.ndarray:
        """The total of each cell's two neighbours."""
        are_neighbours, totals = self.column[1:] == self.column[:-1], np.zeros(len(values))
        totals[1:] = values[:-1] * are_neighbours
        totals[:-1] += values[1:] * are_neighbours
        return totals

    def _with_totals(self, counts: np.ndarray, is_held: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The nearest counts that are not negative and have these totals. That empties cells that hold only noise."""
        while True:
            lowered = counts - ((self._totals(counts * is_held) - totals) / self._totals(is_held))[self.column]
            if (lowered[is_held] > 0).all():
                return np.where(is_held, lowered, 0)
            is_held = is_held & (lowered > 0)

    def _missing_rows(self) -> np.ndarray:
        return np.where(self._missing > 2.5 * self._deviations / max(self._n_counts, 1) ** 0.5, self._missing, 0)

    def _oddness(self) -> np.ndarray:
        """For each cell, the log odds against values lying there. Noise must not pass for values of 1e30."""
        sizes = np.abs(self.low / 2 + self.high / 2)
        beyond = (np.abs(np.log2(np.where(sizes < 1e-300, 1, sizes)) - 4) - 8).clip(0)
        return (np.minimum(0.4 * beyond, 7) + 1.5 * (self.high < 0)) * ~self._is_bounded[self.column]

    def _crowded(self) -> np.ndarray:
        """A cell that is narrow beside the spread of the values holds one value, or as good as one."""
        reached, totals = self._running(self.rows), self._totals(self.rows)[self.column]
        lowest, highest = (self._first_where(reached >= share * totals) for share in (0.1, 0.9))
        spread = (self.high[highest] - self.low[lowest])[self.column]
        is_wide = (self.high - self.low > spread / 30) & (self._widest_parts() > 1)
        return is_wide & (self.rows > np.maximum(_CROWDED * totals, 8 * self._deviations[self.column]))

    def _widest_parts(self) -> np.ndarray:
        widths = self.high - self.low
        can_be_cut = widths > np.maximum(np.abs(self.high) * 1e-12, 1e-300)
        return np.where(self._is_whole[self.column], np.floor(widths), np.where(can_be_cut, np.inf, 1))

    def _cut(self, parts: np.ndarray) -> None:
        parts = 1 << np.log2(np.minimum(parts, self._widest_parts()).clip(1)).astype(np.int64)
        while (too_many := (self._totals(parts) >= MAX_EDGES)[self.column] & (parts > 1)).any():
            parts[too_many] //= 2
        cell = np.arange(len(parts)).repeat(parts)
        low = self.low[cell] + (self.high - self.low)[cell] * (spans(0 * parts, parts) / parts[cell])
        high = np.roll(low, -1)
        high[parts.cumsum() - 1] = self.high
        self._set_cells(self.column[cell], low, high, (self.rows / parts)[cell])
        self._snap()

    def _find_whole_numbers(self, fractions: np.ndarray, present: np.ndarray) -> None:
        """Edges then lie halfway between whole numbers, and no cell is cut that holds just one."""
        has_none = np.floor(self.high) == np.floor(self.low)
        looks_whole = (fractions < 0.3 * present) & (self._totals(self.rows * has_none) < 0.1 * self._totals(self.rows))
        is_huge = self._totals(np.maximum(-self.low, self.high) >= 2.0**50) > 0
        self._is_whole = looks_whole & ~is_huge & np.array([one.kind == "number" for one in self.features], bool)
        self._snap()

    def _snap(self) -> None:
        """A cell that is left with no width gives its rows to the one before it, or else to the one after."""
        is_whole = self._is_whole[self.column]
        low, high = (np.where(is_whole, np.floor(edges) + 0.5, edges) for edges in (self.low, self.high))
        kept = low < high
        rows = np.bincount(kept.cumsum() - (self._running(kept) > 0), self.rows)
        self._set_cells(self.column[kept], low[kept], high[kept], rows)

    def _join_empty(self) -> None:
        is_filled = self.rows > 0  # as the first and last of every column are
        begins, ends = is_filled | np.roll(is_filled, 1), is_filled | np.roll(is_filled, -1)
        self._set_cells(self.column[begins], self.low[begins], self.high[ends], self.rows[begins])
