"""Telling the cells that hold a column's values from those that hold only noise.

The values are taken to lie in one *span* of cells. An empty *guard* cell at either end is for any that the noise hid.
"""

import numpy as np

from relayforest import tuning
from relayforest.arrays import padded
from relayforest.data.histogram import Histogram, nearest_counts
from relayforest.protocol.schema.cells import TINY, Cells
from relayforest.trees.nodes import pieces

# Cells nearer to zero than this share of a column's main values are many and narrow, and mostly noise.
_NEGLIGIBLE = tuning.LARGE_RATIO**-2


class Spans:
    """`is_open` marks the columns whose values might lie anywhere. `present` counts each one's non-missing rows.

    `is_target` marks a numeric outcome. Most of its rows may share one value, its *pile*, and then all that can be
    learnt lies in the other cells. A *point* is a cell of one value: zero, or a pile.
    """

    def __init__(
        self,
        cells: Cells,
        present: np.ndarray,
        *,
        is_open: np.ndarray,
        is_whole: np.ndarray,
        is_feature: np.ndarray,
        is_target: np.ndarray,
    ) -> None:
        self._cells, self._is_whole, self._present = cells, is_whole, present
        self._each = np.arange(len(is_open))[:, None]
        is_cell, is_zero, sizes = cells.widths() > 0, cells.is_zero(), cells.sizes()
        is_pile = cells.is_pile(present) & is_target[:, None]
        self._piles = np.where(is_pile & ~is_zero, cells.high, np.inf).min(axis=1, keepdims=True)  # those not at 0
        self._is_lenient = is_feature | (cells.has_most(present) & ~is_pile).any(axis=1)
        is_point, has_pile = is_zero | is_pile, is_pile.any(axis=1)
        evidence = _evidence(cells, is_point) - _prior_penalty(cells) * is_open[:, None]
        self._is_found = ~is_open | (np.where(is_cell & ~is_pile, evidence, 0).max(axis=1) > tuning.Z_STRONG**2)

        # The main cell is the likeliest that is not a point. One is less likely the larger it is than a pile.
        odds = np.where(is_cell & ~is_point, evidence - 2 * np.log((sizes / abs(self._piles)).clip(1)), -np.inf)
        main, best = odds.argmax(axis=1)[:, None], odds.max(axis=1)
        # If only a point is significant, the main cell is just noise. If the point is 0, assume a column of 0 and 1.
        is_sure = is_point & (cells.scores() > tuning.Z_STRONG)
        is_lone_point = is_feature & is_sure.any(axis=1) & (best < tuning.Z_STRONG**2)
        is_lone_point &= ~_lacks_rows(cells, is_zero, present)
        is_lone_point = (is_open & (is_lone_point | (has_pile & (best < tuning.Z_STRONG * tuning.Z_WEAK))))[:, None]
        is_flag = is_lone_point & np.isinf(self._piles)
        assumed = np.where(is_flag, is_cell & (cells.high >= 1), is_pile).argmax(axis=1)[:, None]
        main = np.where(is_lone_point, assumed, main)

        is_sure &= is_pile | is_feature[:, None]  # an outcome's 0 is penalised for its distance, like any cell
        is_sure[self._each, main] = True
        is_sure |= is_cell & (evidence > tuning.Z_STRONG**2 + 2 * self._growth(is_sure))
        is_sizeable = np.where(is_flag, cells.low >= 1, sizes > _NEGLIGIBLE * sizes[self._each, main])
        self._counts = is_cell & (is_sure | ~is_open[:, None] | is_sizeable)
        # If the span clearly lacks some of the column's rows, weaker evidence suffices to widen it.
        self._in_span = self._widened(is_sure, 1.0)
        for min_z in 0.5, 0.0:
            is_short = _lacks_rows(cells, self._in_span & self._counts, present)
            self._in_span[is_short] = self._widened(is_sure, min_z)[is_short]

    def histograms(
        self, missing: np.ndarray, sigmas: np.ndarray, limits: np.ndarray, may_pile: np.ndarray
    ) -> list[Histogram]:
        """`limits` are the bounds on each column's values. The cells of columns that `may_pile` are not cut finer."""
        in_span, present = self._in_span, self._present
        rows = nearest_counts(self._cells.rows * in_span * self._counts, present[:, None])
        cells = self._guarded(rows, limits)
        # Finer bins cost no privacy, though their counts are only interpolated.
        shares = cells.rows / cells.rows.sum(axis=1, keepdims=True).clip(1e-9)
        spreads = cells.spreads(cells.rows)  # nearly 0 where most rows share one value
        wanted = np.minimum(shares, 2 * np.minimum(cells.widths(), spreads) / spreads) * tuning.FINE_BINS
        column, cell, low, high = cells.parts(wanted * ~may_pile[:, None], self._is_whole)
        rows, counts = cells.rows[column, cell] * ((high - low) / cells.widths()[column, cell]), np.bincount(column)
        facts = (own.tolist() for own in (missing, self._is_whole, self._is_found, sigmas))
        columns = zip(*(pieces(own, counts) for own in (low, high, rows)), *facts, strict=True)
        return [Histogram(np.append(low[0], high), *others) for low, high, *others in columns]

    def _ends(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return chosen.argmax(axis=1)[:, None], chosen.shape[1] - chosen[:, ::-1].argmax(axis=1)[:, None]

    def _bounds(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, end = self._ends(chosen)
        return self._cells.low[self._each, first], self._cells.high[self._each, end - 1]

    def _growth(self, is_sure: np.ndarray) -> np.ndarray:
        """The logarithm of the factor by which each cell would widen the span of the sure cells."""
        (low, high), cells = self._bounds(is_sure), self._cells
        growth = np.log(np.maximum(cells.high, high) - np.minimum(cells.low, low)) - np.log(high - low)
        # Capped for features, which a far cell of noise does not spoil, and where the main cell may have no width.
        return growth.clip(max=np.where(self._is_lenient, tuning.Z_STRONG, np.inf)[:, None])

    def _widened(self, is_sure: np.ndarray, min_z: float) -> np.ndarray:
        """The sure cells, extended outwards while their z-scores average `min_z`. A far cell needs more."""
        (first, end), growth = self._ends(is_sure), padded(self._growth(is_sure), 1, 1)
        own_growth = growth[:, 1:-1] - np.where(np.arange(is_sure.shape[1]) < first, growth[:, 2:], growth[:, :-2])
        min_z_here = np.where(growth[:, 1:-1] < np.log(tuning.LARGE_RATIO), min_z, 1.0)
        gains = (self._cells.scores() - min_z_here - 2 * own_growth.clip(0)) * self._counts
        gained, places = padded(gains.cumsum(axis=1), 1, 0), np.arange(is_sure.shape[1] + 1)
        first = len(places) - 1 - np.where(places <= first, gained, np.inf)[:, ::-1].argmin(axis=1)[:, None]
        end = np.where(places >= end, gained, -np.inf).argmax(axis=1)[:, None]
        return (places[:-1] >= first) & (places[:-1] < end)

    def _guarded(self, rows: np.ndarray, limits: np.ndarray) -> Cells:
        """The span with each run of empty cells merged, between guards that are as wide as its outer cells."""
        cells, each, (first, end) = self._cells.trimmed(), self._each, self._ends(self._in_span)
        is_empty = padded(self._in_span & (rows == 0), 1, 1)
        begins, ends = (self._in_span & ~(is_empty[:, 1:-1] & other) for other in (is_empty[:, :-2], is_empty[:, 2:]))
        begins, ends = (padded(chosen, 1, 1, True) for chosen in (begins, ends))
        low, high = self._cells.low.copy(), self._cells.high.copy()
        low[each, first], high[each, end - 1] = lowest, highest = cells.low[each, first], cells.high[each, end - 1]
        below, above = (cells.widths()[each, at].clip(TINY) for at in (first, end - 1))
        # An outer cell that reaches close to a pile is wide only for lack of counts, so its guard is narrower.
        below = abs(self._piles - cells.high[each, first]).clip(_NEGLIGIBLE * below, below)
        above = abs(self._piles - cells.low[each, end - 1]).clip(_NEGLIGIBLE * above, above)
        # At a declared limit, the guard is very narrow.
        below = np.where(limits[:, :1] < lowest - below / 2, below, _NEGLIGIBLE * below)
        above = np.where(limits[:, 1:] > highest + above / 2, above, _NEGLIGIBLE * above)
        rows = padded(rows, 1, 1)[begins]
        low, high = np.hstack([lowest - below, low, highest])[begins], np.hstack([lowest, high, highest + above])[ends]
        return Cells.of(np.nonzero(begins)[0], low, high, rows, 1 + 0 * rows)


def _evidence(cells: Cells, is_point: np.ndarray) -> np.ndarray:
    """Twice the log odds that each cell holds rows, alone or pooled with its neighbours. Points are not pooled."""
    scores = cells.scores()
    beside = padded(scores * ~is_point, 1, 1)
    together = np.minimum((beside[:, :-2] + 2 * scores + beside[:, 2:]) / 6**0.5, 2 * scores)
    return np.maximum(scores, together * ~is_point).clip(0) ** 2


def _lacks_rows(cells: Cells, chosen: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The columns whose chosen cells hold significantly fewer rows than are `present`."""
    lacking = present - (cells.rows * chosen).sum(axis=1)
    return lacking > tuning.Z_WEAK * np.sqrt((cells.variances * chosen).sum(axis=1))


def _prior_penalty(cells: Cells) -> np.ndarray:
    """Twice the prior log odds against values lying in each cell, so that noise does not pass for values of 1e30."""
    powers = np.log2(cells.sizes().clip(TINY))
    distance = (powers - np.mean(tuning.USUAL_EXPONENTS) / 2) / (len(tuning.USUAL_EXPONENTS) / 4) * ~cells.is_zero()
    return np.minimum(2 * np.log1p(distance**4), tuning.Z_STRONG**2) + 2 * (cells.high < 0)
