"""Bins from noisy counts: on a fixed grid, which is cut finer round by round where rows clearly are."""

import numpy as np

from relayforest.tables.schema import MAX_EDGES, Feature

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


class Histogram:
    """What is known of one column. Cell i holds the values above `edges[i]`, up to and with `edges[i + 1]`."""

    def __init__(self, feature: Feature, public_range: tuple[float, float] | None, n_parts: int) -> None:
        self.feature, self.edges = feature, _ANY_DATE if feature.kind == "date" else _ANY_NUMBER
        self._has_range = public_range is not None and bool(np.isfinite(public_range).all())
        if public_range is not None and self._has_range:
            low, high = public_range  # it may be far wider than the values are
            inside = self.edges[(self.edges > low + (high - low) / 256) & (self.edges < high)]
            self.edges = np.union1d(
                np.append(inside, [np.nextafter(low, -np.inf), *np.linspace(low, high, n_parts + 1)]), []
            )
        self.rows = np.ones(len(self.edges) - 1)  # the best guess for each cell
        self.missing, self._n_counts, self.is_whole, self.is_empty = 0.0, 0, False, False
        self._deviation, self._is_open = 0.0, np.ones(len(self.rows), bool)

    @property
    def is_crowded(self) -> bool:
        """Whether many values lie in one cell that can be cut, so that nothing would tell them apart."""
        return bool(self._crowded().any())

    def learn(self, counts: np.ndarray, deviation: float, n_rows: float, fractions: float | None = None) -> None:
        """`counts` are those of the bins that `edges` make: missing, under the cells, the cells, and above them."""
        self._n_counts += 1
        self.missing += (counts[0] - self.missing) / self._n_counts
        deviation = self._deviation = max(deviation, 0.2)
        cells = counts[2:-1]
        is_clear = cells > _CLEAR * deviation
        if fractions is not None:  # the first count, on a grid that is mostly empty
            smooth = np.convolve(cells, [0.5, 1, 0.5], "same")
            odds = smooth.clip(0) ** 2 / (3 * deviation**2) - self._oddness()
            is_clear = (cells.clip(0) ** 2 / (2 * deviation**2) - self._oddness() > _CLEAR**2 / 2) | (
                odds > _CLEAR**2 / 2
            )
            self.is_empty = not is_clear.any() and n_rows - counts[0] < 0.5 * n_rows and counts[0] > _CLEAR * deviation
            is_clear[odds.argmax()] = True
            self._is_open[:] = False
        is_near = np.convolve(is_clear, [1, 1, 1], "same") > 0 if len(cells) > 2 else np.ones(len(cells), bool)
        is_held = is_clear | (is_near & (cells > _LIKELY * deviation)) | self._is_open
        held = np.flatnonzero(is_held)
        present = max(n_rows - self.missing_rows(), deviation, 1)
        trust = np.where(self._is_open & (self.rows < _A_PART * deviation * 2) & ~is_clear, 0.6, 1.0)
        guess = trust * cells + (1 - trust) * self.rows
        rows = np.zeros(len(cells))
        rows[held] = _with_total(guess[held], min(present, max(guess[held].sum(), deviation, 1)))
        kept = slice(*(np.flatnonzero(rows)[[0, -1]] + [0, 1]))
        self.edges, self.rows = self.edges[kept.start : kept.stop + 1], rows[kept]
        if fractions is not None and self.feature.kind == "number":
            self._find_whole_numbers(fractions, present)
        self._join_empty()

    def missing_rows(self) -> float:
        return self.missing if self.missing > 2.5 * self._deviation / self._n_counts**0.5 else 0.0

    def refine(self) -> None:
        """Cut each cell into as many parts as its rows can fill clearly."""
        parts = self.rows / (_A_PART * self._deviation + 1)
        parts = parts.clip(0, _MOST_PARTS) * min(1, _MOST_CELLS / (parts.clip(1, _MOST_PARTS).sum() + 1))
        if self._n_counts > 1:
            parts = np.where(
                self._crowded(),
                np.minimum(self.rows / self._deviation * 4 * (self.rows / self.rows.sum()), _MOST_PARTS_TO_ZOOM),
                parts,
            )
        self._cut(parts)
        self._is_open = self.rows > 0

    def finished(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges, and the rows in each bin."""
        if self.is_empty:
            return np.empty(0), np.array([self.missing, 0])
        if len(self.rows) < _LEAST_BINS / 2:  # finer thresholds cost nothing, though their rows are a guess
            self._cut((self.rows / self.rows.sum() * _LEAST_BINS).clip(0, 8))
        if len(self.rows) == 1:  # the edges still tell where the values lie
            return self.edges, np.array([self.missing_rows(), 0, self.rows[0], 0])
        return self.edges[1:-1], np.append(self.missing_rows(), self.rows)

    def _oddness(self) -> np.ndarray:
        """For each cell, the log odds against values lying there. Noise must not pass for values of 1e30."""
        sizes = np.abs(self.edges[1:] / 2 + self.edges[:-1] / 2)
        if self.feature.kind == "date" or self._has_range:
            return 0 * sizes
        beyond = (np.abs(np.log2(np.where(sizes < 1e-300, 1, sizes)) - 4) - 8).clip(0)
        return np.minimum(0.4 * beyond, 7) + 1.5 * (self.edges[1:] < 0)

    def _crowded(self) -> np.ndarray:
        """A cell that is narrow beside the spread of the values holds one value, or as good as one."""
        low, high = self.rows.cumsum().searchsorted(self.rows.sum() * np.array([0.1, 0.9]))
        is_wide = (np.diff(self.edges) > (self.edges[high + 1] - self.edges[low]) / 30) & (self._widest_parts() > 1)
        return is_wide & (self.rows > max(_CROWDED * self.rows.sum(), 8 * self._deviation))

    def _widest_parts(self) -> np.ndarray:
        widths = np.diff(self.edges)
        if self.is_whole:
            return np.floor(widths)
        return np.where(widths > np.maximum(np.abs(self.edges[1:]) * 1e-12, 1e-300), np.inf, 1)

    def _cut(self, parts: np.ndarray) -> None:
        parts = 2 ** np.log2(np.minimum(parts, self._widest_parts()).clip(1)).astype(np.int64)
        while parts.sum() >= MAX_EDGES and parts.max() > 1:
            parts = np.maximum(parts // 2, 1)
        cell = np.repeat(np.arange(len(parts)), parts)
        share = (np.arange(len(cell)) - np.repeat(parts.cumsum() - parts, parts)) / parts[cell]
        lows = self.edges[cell] + np.diff(self.edges)[cell] * share
        self.edges, self.rows = np.append(lows, self.edges[-1]), (self.rows / parts)[cell]
        if self.is_whole:
            self._snap()

    def _find_whole_numbers(self, fractions: float, present: float) -> None:
        """Edges then lie halfway between whole numbers, and no cell is cut that holds just one."""
        has_none = np.floor(self.edges[1:]) == np.floor(self.edges[:-1])
        looks_whole = fractions < 0.3 * present and self.rows[has_none].sum() < 0.1 * self.rows.sum()
        if looks_whole and np.abs(self.edges).max() < 2.0**50:
            self.is_whole = True
            self._snap()

    def _snap(self) -> None:
        edges = np.floor(self.edges) + 0.5
        self.edges = np.unique(edges)
        self.rows = np.bincount((self.edges.searchsorted(edges[1:]) - 1).clip(0), self.rows, len(self.edges) - 1)

    def _join_empty(self) -> None:
        is_needed = np.concatenate([[True], (self.rows[1:] > 0) | (self.rows[:-1] > 0), [True]])
        self.edges, self.rows = self.edges[is_needed], self.rows[is_needed[1:]]


def _with_total(counts: np.ndarray, total: float) -> np.ndarray:
    """The nearest counts that are not negative and have this total. That empties the cells that hold only noise."""
    descending = np.sort(counts)[::-1]
    levels = (descending.cumsum() - total) / np.arange(1, len(counts) + 1)
    return (counts - levels[np.count_nonzero(descending > levels) - 1]).clip(0)
