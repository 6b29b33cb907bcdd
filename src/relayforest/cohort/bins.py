"""Round bin edges and round times, from where a column's values lie. So no published value is one person's."""

import math
from collections.abc import Sequence

import numpy as np

from relayforest.cohort.layout import Variable
from relayforest.cohort.magnitudes import Spread
from relayforest.data.table import Kind

_EXACT_BINS = 200
_FEWEST_BINS, _MOST_BINS = 4, 40  # under noise
_MOST_TIMES = 20  # that a curve is published at, beside a study's horizons
_STEPS_A_TIME = 10  # An exact curve is computed on a grid that is this much finer.
_JUST_UNDER = 1e-7  # of a step: a bin holds its upper edge, so that of a single value begins this far below
_LAST_SHARE = 0.99  # of the people, by whose end of follow-up the grid ends


def n_bins(n_people: float, sigma: float) -> int:
    """Each further bin adds noise to a quantile, and takes away error of interpolation."""
    return int(np.clip(math.sqrt(max(n_people, 0) / sigma), _FEWEST_BINS, _MOST_BINS)) if sigma else _EXACT_BINS


def round_step(widths: np.ndarray | float, up: bool = False) -> np.ndarray:
    """The nearest of 1, 2 and 5 times a power of ten that is not larger, or with `up` not smaller."""
    powers = 10.0 ** np.floor(np.log10(widths))
    factors = np.array([1.0, 2.0, 5.0, 10.0])
    return powers * factors[(factors.searchsorted(widths / powers, "left" if up else "right") - (not up)).clip(0, 3)]


def _tidy(values: np.ndarray) -> tuple[float, ...]:
    """Ascending, and without the binary error that makes 0.30000000000000004 of three steps of 0.1."""
    return tuple(sorted({float(f"{value:z.14g}") for value in values}))


def numeric_variable(name: str, kind: Kind, spread: Spread | None, n_wanted: int) -> Variable:
    """With bins of about equally many people, and one for any zeros. Without a `spread` there are none."""
    if spread is None:
        return Variable(name, kind)
    (low, high), inner = spread.points[[0, -1]], _round_quantiles(spread, n_wanted)
    if is_whole := spread.is_whole and math.ceil(low) <= math.floor(high):
        low, high = math.ceil(low), math.floor(high)
        high += low == high  # as in a column of 0 and 1 whose few ones the noise hides
        inner = (
            np.arange(low, high)
            if high - low < 2 * n_wanted
            else np.append(np.floor(inner), [-1, 0] * spread.has_zeros)
        )
        edges = np.array([low - 1, *inner.clip(low - 1, high), high]) + 0.5
    else:
        step = float(round_step((high - low or abs(high) or 1) / 100))
        low, high = _tidy(np.array([math.floor(low / step), math.ceil(high / step) + (low == high)]) * step)
        under = step * _JUST_UNDER
        edges = np.array([low - under, *inner[(inner > low) & (inner < high)], high, *[-under, 0] * spread.has_zeros])
    return Variable(name, kind, edges=_tidy(edges), range=(float(low), float(high)), is_whole=bool(is_whole))


def _round_quantiles(spread: Spread, n_wanted: int) -> np.ndarray:
    """The inner edges. Each is as round as the distance to its neighbours allows."""
    edges = np.unique(spread.quantiles(np.linspace(0, 1, n_wanted + 1)))
    steps = round_step(np.minimum(np.diff(edges)[:-1], np.diff(edges)[1:]))
    return np.rint(edges[1:-1] / steps) * steps


def middle(spread: Spread) -> float:
    """A round value near the median, at which a numeric outcome is cut into two groups."""
    first, median, third = spread.quantiles(np.array([0.25, 0.5, 0.75]))
    step = float(round_step((third - first) / 4 or abs(median) or 1))
    cut = _tidy(np.array([round(median / step) * step]))[0]
    return float(round(median)) if spread.is_whole and step < 1 else cut


def times(
    spread: Spread, n_people: float, sigma: float, horizons: Sequence[float]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The times at which follow-up is counted, and those of them at which a curve may be published."""
    share = float(np.clip(1 - 3 * sigma / max(n_people, 1), 0.5, _LAST_SHARE))
    end = float(spread.quantiles(share)) or float(spread.points[-1]) or 1.0
    step = float(round_step(end / min(n_bins(n_people, sigma), _MOST_TIMES), up=True))
    n_steps, fineness = math.ceil(end / step), 1 if sigma else _STEPS_A_TIME
    counted, shown = (np.arange(1, n_steps * parts + 1) * (step / parts) for parts in (fineness, 1))
    return _tidy(np.append(counted, horizons)), _tidy(np.append(shown, horizons))
