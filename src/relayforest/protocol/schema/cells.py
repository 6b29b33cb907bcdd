"""The cells of many columns' noisy histograms, and how they are cut finer."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from relayforest import tuning
from relayforest.arrays import rolled
from relayforest.data.schema import MAX_EDGES
from relayforest.trees.nodes import offsets, spans

_USUAL = tuning.USUAL_EXPONENTS
_BEYOND = 2 ** np.arange(1, 10)  # Outside the usual range, the exponents are ever further apart.
_POWERS = 2.0 ** np.concatenate([_USUAL[0] - _BEYOND[::-1], _USUAL, _USUAL[-1] + _BEYOND])
_UNDER_ZERO = np.nextafter(0, -1)  # so that zero has a cell of its own
ANY_NUMBER = np.concatenate([-_POWERS[::-1], [_UNDER_ZERO, 0], _POWERS])
TINY = _POWERS[0]
_POINT = float(np.finfo(np.float32).eps)  # A cell narrower than this, relative to its values, holds a single value.


class Parts(NamedTuple):
    """The parts into which cells are cut, end to end."""

    column: np.ndarray
    cell: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Cells(NamedTuple):
    """Arrays of shape (columns, cells), padded with cells of no width. A cell is the interval (`low`, `high`].

    A column's first and last cell also hold all values beyond them.
    """

    low: np.ndarray
    high: np.ndarray
    rows: np.ndarray  # an unbiased estimate, which may be negative
    variances: np.ndarray  # of that estimate
    inherited: np.ndarray  # the z-score of the cell from which this was cut, if this is its likeliest part

    @classmethod
    def of(
        cls,
        column: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        rows: np.ndarray,
        variances: np.ndarray,
        inherited: np.ndarray | None = None,
    ) -> Self:
        """From the cells of one column after the other."""
        counts = np.bincount(column)
        is_cell = np.arange(counts.max(initial=0)) < counts[:, None]
        at = np.minimum(np.arange(is_cell.shape[1]), counts[:, None] - 1) + offsets(counts)[:-1, None]
        inherited = np.where(is_cell, -np.inf if inherited is None else inherited[at], -np.inf)
        return cls(np.where(is_cell, low[at], high[at]), high[at], rows[at] * is_cell, variances[at], inherited)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        kept = [part.widths() > 0 for part in parts]
        counts = np.concatenate([own.sum(axis=1) for own in kept])
        fields = ([field[own] for field, own in zip(same, kept, strict=True)] for same in zip(*parts, strict=True))
        return cls.of(np.arange(len(counts)).repeat(counts), *map(np.concatenate, fields))

    def widths(self) -> np.ndarray:
        return self.high - self.low

    def sizes(self) -> np.ndarray:
        """The largest absolute value in each."""
        return np.maximum(-self.low, self.high)

    def is_zero(self) -> np.ndarray:
        return ((self.low == _UNDER_ZERO) & (self.high == 0)) | ((self.low == -0.5) & (self.high == 0.5))

    def has_most(self, n_rows: np.ndarray) -> np.ndarray:
        return 2 * self.rows > n_rows[:, None]

    def is_pile(self, n_rows: np.ndarray) -> np.ndarray:
        """Whether a cell is a single value that most of its column's rows share."""
        return self.has_most(n_rows) & (self.is_zero() | (self.widths() < _POINT * self.sizes()))

    def scores(self) -> np.ndarray:
        """The z-score of each cell's count."""
        return np.maximum(self.rows / np.sqrt(self.variances), self.inherited)

    def clear_rows(self) -> np.ndarray:
        return self.rows * (self.scores() > tuning.Z_STRONG)

    def spreads(self, rows: np.ndarray) -> np.ndarray:
        """The distance between each column's 10% and 90% quantiles, by these counts."""
        first, last = _middle_cells(rows, 0.1)
        return (self.high[last] - self.low[first])[:, None].clip(TINY)

    def strays(self) -> tuple[np.ndarray, np.ndarray]:
        """Which cells are over twice as wide as their column's interquartile range, and the middle of that range.

        Such a cell's rows probably lie at its inner end. A value that most rows share says nothing of the others, so
        it is left out of the quartiles.
        """
        rows = self.clear_rows()
        first, last = _middle_cells(rows, 0.25)
        rows[first] *= last[1] > first[1]
        first, last = _middle_cells(rows, 0.25)
        low, high = self.low[first][:, None], self.high[last][:, None]
        return (self.widths() > 2 * (high - low)) & (last[1] > first[1])[:, None], low / 2 + high / 2

    def trimmed(self) -> Self:
        """With each stray cell cut off at twice the distance of its inner end from the middle."""
        is_stray, middles = self.strays()
        low = np.where(is_stray & (self.high < middles), np.maximum(self.low, 2 * self.high - middles), self.low)
        high = np.where(is_stray & (self.low > middles), np.minimum(self.high, 2 * self.low - middles), self.high)
        return self._replace(low=low, high=high)

    def snapped(self, is_whole: np.ndarray) -> Self:
        """With the bounds of the `is_whole` columns at half-integers. Cells that hold no integer are dropped."""
        low, high = (np.where(is_whole[:, None], np.floor(bounds) + 0.5, bounds) for bounds in (self.low, self.high))
        kept = low < high
        return self.of(np.nonzero(kept)[0], *(own[kept] for own in self._replace(low=low, high=high)))

    def parts(self, wanted: np.ndarray, is_whole: np.ndarray) -> Parts:
        """Cut each cell into its `wanted` number of parts, as far as a column has room. The cuts are evenly spaced,
        or geometrically where a cell spans orders of magnitude."""
        is_cell = self.widths() > 0
        more = (wanted.clip(1) - 1) * is_cell
        more *= np.minimum(1, (MAX_EDGES - 2 - is_cell.sum(axis=1)).clip(0) / more.sum(axis=1).clip(1))[:, None]
        counts = more.astype(np.int64) + is_cell
        column, cell = np.divmod(np.arange(counts.size).repeat(counts.ravel()), counts.shape[1])
        shares = spans(0 * counts.ravel(), counts.ravel()) / counts[column, cell]
        first, last = self.low[column, cell], self.high[column, cell]
        low = first + (last - first) * shares
        is_stray, middles = self.strays()
        origin = (is_stray * middles)[column, cell]
        near, far = first - origin, last - origin
        is_far = np.maximum(-near, far) > tuning.LARGE_RATIO * np.minimum(abs(near), abs(far))
        is_far &= (np.sign(near) == np.sign(far)) & (last != _UNDER_ZERO) & (shares > 0)
        low[is_far] = origin[is_far] + near[is_far] * (far[is_far] / near[is_far]) ** shares[is_far]
        low = np.where(is_whole[column] & (shares > 0), np.floor(low) + 0.5, low)
        high = np.where(rolled(shares, -1) > 0, rolled(low, -1), last)
        kept = low < high
        return Parts(column[kept], cell[kept], low[kept], high[kept])


def _middle_cells(rows: np.ndarray, tail: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """The indices of the cells that hold the quantiles `tail` and `1 - tail` of each column."""
    cumulative, each = rows.cumsum(axis=1), np.arange(len(rows))
    return [(each, (cumulative >= share * cumulative[:, -1:]).argmax(axis=1)) for share in (tail, 1 - tail)]
