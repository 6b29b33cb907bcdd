"""An existing score, such as NEWS2, which is scored beside a model; and the grid on which sites count it.

A score may have any scale, so no fixed grid fits it. Each site offers a few rough quantiles in the round that comes
before its totals anyway, and the coordinator lays one grid through them all.
"""

import math
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from relayforest.metrics.groups import run_means, run_sizes
from relayforest.metrics.integers import nearest_cells
from relayforest.packing import require

_MOST_QUANTILES = 20
_PEOPLE_A_QUANTILE = 10  # unless that leaves fewer than two
_INNER_POINTS = 104
_TAIL = 2 ** (np.arange(12) / 1.5) / 4  # the points beyond either end, in spans of the last points before it
_LAST_POINTS = 9
_LARGEST = 1e150  # so that sums and differences stay finite
_MOST_POINTS = _INNER_POINTS + 2 * len(_TAIL)


class ExistingScore(msgspec.Struct, frozen=True):
    column: str
    positive: int = 1  # of two classes, the one whose risk is to rise with it
    grid: tuple[float, ...] = ()  # empty where all rows are at hand

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Whole numbers in the order of the values. Equal values share one."""
        return nearest_cells(np.array(self.grid), values) if self.grid else np.unique(values, return_inverse=True)[1]

    def check(self) -> None:
        require(self.positive in (0, 1), "the positive class is not valid")
        require(len(self.grid) <= _MOST_POINTS and _rises(self.grid, 1e3 * _LARGEST), "the grid is not valid")


def rough_quantiles(values: np.ndarray, people: np.ndarray, floor: int) -> tuple[float, ...]:
    """The means of runs of at least `floor` people with neighbouring values, with no more digits than part them."""
    ranked = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    if (n_people := len(np.unique(people[ranked]))) < floor:
        return ()
    least = max(floor, min(_PEOPLE_A_QUANTILE, n_people // 2), -(-len(ranked) // _MOST_QUANTILES))
    sizes = run_sizes(ranked, min(least, n_people), people)
    means = run_means(values[ranked].clip(-_LARGEST, _LARGEST), sizes)
    distinct = np.unique([float(f"{mean:.12g}") for mean in means])
    if len(distinct) == 1:
        return (float(f"{distinct[0]:.2g}"),)
    gaps = np.diff(distinct)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    rounded = {round(float(one), -math.floor(math.log10(gap))) for one, gap in zip(distinct, nearest, strict=True)}
    return tuple(sorted(rounded))


def check_quantiles(quantiles: Sequence[float]) -> None:
    require(len(quantiles) <= _MOST_QUANTILES and _rises(quantiles, 2 * _LARGEST), "its quantiles are not valid")


def grid_through(quantiles: Iterable[Sequence[float]]) -> tuple[float, ...]:
    """Its cells hold about as many rows each, and grow wider beyond the outermost of the sites' quantiles."""
    known = np.array(sorted({one for own in quantiles for one in own}) or [0.0])
    inner = np.interp(np.linspace(0, len(known) - 1, _INNER_POINTS), range(len(known)), known)
    below, above = (np.ptp(end) or abs(end[0]) or 1 for end in (inner[:_LAST_POINTS], inner[-_LAST_POINTS:]))
    return tuple(np.unique([*inner[0] - below * _TAIL, *inner, *inner[-1] + above * _TAIL]).tolist())


def _rises(values: Sequence[float], largest: float) -> bool:
    return all(abs(one) <= largest for one in values) and bool((np.diff(values) > 0).all())
