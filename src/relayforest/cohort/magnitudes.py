"""Where a column's values lie, from one count on a logarithmic grid that depends on no row.

A coarse grid has ten cells for each power of ten. A column such as a pH or a year fits into one or two of those, so a
second count is of the leading digits alone, twenty times as fine.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from relayforest.packing import require

_CELLS_A_DECADE, _FINE_A_CELL = 10, 20
_FIRST, _LAST = -120, 200  # the ends of the grid, as tenths of a power of ten
N_SIZES = _LAST - _FIRST
BOUNDS = 10.0 ** (np.arange(_FIRST, _LAST + 1) / _CELLS_A_DECADE)  # The end cells also hold all that is beyond them.
_HAS_INTEGER = np.floor(BOUNDS[1:]) > BOUNDS[:-1]
_N_DIGITS = _CELLS_A_DECADE * _FINE_A_CELL
_ZERO, _MISSING, _FRACTION, _DIGITS = range(2 * N_SIZES, 2 * N_SIZES + 4)  # after the positive and the negative cells
N_CELLS = _DIGITS + _N_DIGITS
_DIGITS_WEIGHT, _FRACTION_WEIGHT = 0.7, 0.5  # Either count need only tell a crowded cell from an empty one.
SQUARED_NORM = 1 + _DIGITS_WEIGHT**2 + _FRACTION_WEIGHT**2  # of what a row adds
_RUN_SIGMAS = 5  # Noise alone makes a run that exceeds its cost by this much in about one column of a hundred.
_CELL_SIGMAS = 3
LARGEST_CODE = 10  # Smaller whole numbers are mostly codes or counts, which have no unit.
_INNER_MARGIN = 0.25  # of the range. Cells get narrower towards 0, so noise hides more of that tail.
_NARROW_SHARE = 0.85  # A narrower run must still hold this share of the people.


class Spread(NamedTuple):
    """The people who have a value, as a distribution that is even between neighbouring `points`."""

    points: np.ndarray  # ascending, with a point twice where many people have that very value
    reached: np.ndarray  # the share of the people up to each
    is_whole: bool  # all values are whole numbers

    def quantiles(self, shares: np.ndarray | float) -> np.ndarray:
        return np.interp(shares, self.reached, self.points)

    @property
    def has_zeros(self) -> bool:
        at_zero = self.reached[self.points == 0]
        return bool(len(at_zero) and at_zero[-1] > at_zero[0])


class Sizes(msgspec.Struct, frozen=True):
    """All sites' people in the cells of `BOUNDS`, by the size of their value. A site compares its own with them."""

    counts: tuple[float, ...]
    sigma: float  # of the noise in each
    is_whole: bool

    def blurred(self, floor: int) -> "Sizes":
        """Exact counts are rounded, or a site could subtract its own and be left with one other person."""
        step = 1 if self.sigma else 2 * floor
        return Sizes(tuple(float(round(count / step) * step) for count in self.counts), self.sigma, self.is_whole)

    def check(self) -> None:
        is_valid = len(self.counts) == N_SIZES and all(0 <= one < 1e15 for one in (*self.counts, self.sigma))
        require(is_valid, "the counts of sizes are not valid")


def _fine_cells(values: np.ndarray) -> np.ndarray:
    """Of values other than 0, from 0."""
    steps = np.ceil(np.log10(abs(values)) * _N_DIGITS) - 1 - _FIRST * _FINE_A_CELL
    return steps.clip(0, N_SIZES * _FINE_A_CELL - 1).astype(np.int64)


def size_counts(values: np.ndarray) -> np.ndarray:
    return np.bincount(_fine_cells(values[abs(values) > 0]) // _FINE_A_CELL, minlength=N_SIZES).astype(float)


def count(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """One column's `N_CELLS` counts."""
    is_sized, cells = abs(values) > 0, np.where(np.isnan(values), _MISSING, _ZERO)
    fine = _fine_cells(values[is_sized])
    cells[is_sized] = fine // _FINE_A_CELL + N_SIZES * (values[is_sized] < 0)
    counts = np.bincount(cells, factors, N_CELLS).astype(float)
    counts[_FRACTION] = _FRACTION_WEIGHT * factors[np.floor(values) < values].sum()
    counts[_DIGITS:] = _DIGITS_WEIGHT * np.bincount(fine % _N_DIGITS, factors[is_sized], _N_DIGITS)
    return counts


def locate(
    counts: np.ndarray, sigma: float, n_people: float, declared: tuple[float, float] | None
) -> tuple[Spread | None, Sizes]:
    """From the totals of `count`. Where noise hides the values, the spread is even over a `declared` range, or None."""
    (low, high), n_present = declared or (-np.inf, np.inf), n_people - counts[_MISSING]
    is_whole = counts[_FRACTION] / _FRACTION_WEIGHT <= min(_CELL_SIGMAS * sigma / _FRACTION_WEIGHT, n_present / 4)
    pieces, sizes = [], np.zeros(N_SIZES)
    has_zero = low <= 0 <= high and counts[_ZERO] > _CELL_SIGMAS * sigma
    for sign, own in (-1, counts[N_SIZES : 2 * N_SIZES]), (1, counts[:N_SIZES]):
        least, most = sorted([sign * low, sign * high])
        costs = np.where((BOUNDS[1:] >= least) & (BOUNDS[:-1] < most), 1.0, np.inf)
        if is_whole and sigma:  # small integers have empty cells between them, which must not part them
            own, costs = own * _HAS_INTEGER, np.where(_HAS_INTEGER | (BOUNDS[1:] < 1), costs, 0)
        run = _run(own, sigma, costs)
        if run.stop:
            sizes[run] += own[run].clip(0)
            is_alone = not has_zero and own[run].sum() > _NARROW_SHARE * n_present
            bounds, rows = _with_tails(own, run, sigma, counts[_DIGITS:] / _DIGITS_WEIGHT if is_alone else None)
            pieces.append((sign * bounds[::sign], rows[::sign]))
        if sign < 0 and has_zero:
            pieces.append((np.zeros(2), counts[[_ZERO]]))
    n_found = sum(rows.sum() for _, rows in pieces)
    found = Sizes(tuple(sizes.tolist()), sigma, bool(is_whole))
    if not n_found > max(n_present, 0) / 2:
        return (Spread(np.array(declared), np.array([0.0, 1.0]), False) if declared and sigma else None), found
    top = pieces[-1][0][-1]
    if sigma and is_whole and 0 <= top < LARGEST_CODE and n_present - n_found > sigma * (len(pieces) + 2) ** 0.5:
        pieces.append((np.array([top, 2 * max(math.floor(top), 1) + 1]), np.zeros(1)))  # rare codes are unaccounted for
    points = np.concatenate([bounds for bounds, _ in pieces]).clip(low, high)
    reached = np.concatenate([np.append(0, rows) for _, rows in pieces]).cumsum() / n_found
    return Spread(points, reached, found.is_whole or not points.any()), found


def _run(counts: np.ndarray, sigma: float, costs: np.ndarray | float = 1.0) -> slice:
    """The cells that hold the people: the run with the largest sum, where each cell costs so many sigmas."""
    if not sigma:
        filled = np.flatnonzero(counts > 0.5)
        return slice(filled[0], filled[-1] + 1) if len(filled) else slice(0, 0)
    gained = np.append(0, (counts / sigma - costs).clip(-_RUN_SIGMAS).cumsum())
    gains = gained - np.minimum.accumulate(gained)
    end = int(gains.argmax())
    return slice(end - 1 - int(gained[:end][::-1].argmin()), end) if gains[end] > _RUN_SIGMAS else slice(0, 0)


def _with_tails(
    counts: np.ndarray, run: slice, sigma: float, digits: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds and the people of one sign's cells. With noise, an empty cell at either end is for the hidden tail."""
    logs, rows, reach = np.arange(run.start, run.stop + 1.0), counts[run].clip(0), 1
    if digits is not None and len(rows) <= _CELLS_A_DECADE:
        fine = digits[np.arange(run.start * _FINE_A_CELL, run.stop * _FINE_A_CELL) % _N_DIGITS]
        narrow = _run(fine, sigma / _DIGITS_WEIGHT)
        outside = np.delete(rows, np.s_[narrow.start // _FINE_A_CELL : -(-narrow.stop // _FINE_A_CELL)])
        if fine[narrow].sum() > _NARROW_SHARE * rows.sum() and not (outside > _CELL_SIGMAS * sigma).any():
            logs = run.start + np.arange(narrow.start, narrow.stop + 1) / _FINE_A_CELL
            rows, reach = fine[narrow].clip(0) * rows.sum() / fine[narrow].clip(0).sum(), 2  # fine cells hide more
    if not sigma:
        return _value_at(logs) * np.linspace(1 - 1e-12, 1 + 1e-12, len(logs)), rows
    # A tail is taken to fade as quickly as the values do between their quartile and their decile.
    tenth, quarter, three_quarters, nine_tenths = np.interp(
        [0.1, 0.25, 0.75, 0.9], np.append(0, rows.cumsum()) / rows.sum(), logs
    )
    logs = np.array([logs[0] - reach * (quarter - tenth), *logs, logs[-1] + reach * (nine_tenths - three_quarters)])
    bounds = _value_at(logs)
    bounds[0] = max(bounds[0] - _INNER_MARGIN * (bounds[-1] - bounds[0]), 0)
    return bounds, np.pad(rows, 1)


def _value_at(cells: np.ndarray) -> np.ndarray:
    return 10.0 ** ((cells + _FIRST) / _CELLS_A_DECADE)
