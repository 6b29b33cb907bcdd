"""A numeric variable's statistics, from its cells. Arrays have the shape (draws, groups, ...), as in `tallies`."""

import numpy as np

from relayforest.cohort.layout import Variable
from relayforest.data.histogram import nearest_counts

QUANTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
_MOST_CLIPPED = 0.1  # of the people, who may be beyond the range of a noisy mean
_ROUNDING = 1e-13  # of the sums, in a variance
_CLEAR_SIGMAS = 3  # A count must be this many times its noise to be told from none.


def bins_of(variable: Variable, cells: np.ndarray) -> np.ndarray:
    """The people who have a value: in each bin, with those beyond the edges first and last."""
    return cells[..., : len(variable.edges) + 1]


def is_clear(counts: np.ndarray) -> np.ndarray:
    """Whether each stands out from its noise."""
    return counts[0] > np.maximum(_CLEAR_SIGMAS * counts.std(axis=0), 0.5)


def mean_and_sd(variable: Variable, cells: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each with an error for clipping: two such cover the change if the values beyond the range lay twice as far out.

    They are NaN for a group that noise drowns, or that clearly has many values beyond the range.
    """
    if variable.range is None:
        return dict.fromkeys(["mean", "sd"], (np.full(cells.shape[:2], np.nan), np.zeros(1)))
    bins, (low, high) = bins_of(variable, cells), variable.range
    n_present, outer = bins.sum(axis=-1), bins[..., [0, -1]]
    is_defined = n_present[0] > np.maximum(_CLEAR_SIGMAS * cells[..., -2].std(axis=0), 0.5)
    most_clipped = _MOST_CLIPPED * n_present[0, :, None] if len(cells) > 1 else 0
    is_defined &= ~(is_clear(outer) & (outer[0] > most_clipped)).any(axis=-1)
    n_present = np.where(is_defined, n_present.clip(1), np.nan)
    mean, squares = cells[..., -2] / n_present, cells[..., : variable.n_cells].sum(axis=-1) - cells[..., -1]
    variance = (squares - n_present * mean**2) / (n_present - 1).clip(1)
    variance *= abs(variance) > _ROUNDING
    # A variance that noise has taken to 0 or below is more likely somewhat above it.
    plain, variance = variance[0].clip(0, 2), ((variance + np.hypot(variance, variance.std(axis=0))) / 2).clip(0, 2)
    mean, half = mean.clip(-1, 1), (high - low) / 2
    shares, distances = outer[0].clip(0) / n_present[0, :, None], np.array([-1, 1]) - mean[0, :, None]
    wider = np.sqrt(variance[0] + 3 * (shares * distances**2).sum(axis=-1))
    return {
        "mean": (low + (mean + 1) * half, abs(shares * distances).max(axis=-1) * half / 2),
        "sd": (np.sqrt(variance) * half, (wider - np.sqrt(plain)) * half / 2),
    }


def quantile(variable: Variable, cells: np.ndarray, share: float, floor: int) -> tuple[np.ndarray, np.ndarray]:
    """By interpolation within its bin, and the width of that bin in each group.

    It is NaN unless `floor` people lie on either side. A bin with fewer than that is joined with its neighbours.
    """
    bins, edges = bins_of(variable, cells), np.array([np.nan, *variable.edges, np.nan])
    n_present = bins.sum(axis=-1)
    is_defined = is_clear(n_present) & (n_present[0] * min(share, 1 - share) >= floor - 1e-9)
    outer = bins[..., [0, -1]] * is_clear(bins[..., [0, -1]])  # which are mostly empty, and need add no noise
    bins = np.concatenate([outer[..., :1], bins[..., 1:-1], outer[..., 1:]], axis=-1) if variable.edges else bins
    reached = monotone(np.concatenate([np.zeros((*bins.shape[:2], 1)), bins.cumsum(axis=-1)], axis=-1))
    wanted = reached[..., :1] + share * (reached[..., -1:] - reached[..., :1])
    last = (reached < wanted).sum(axis=-1, keepdims=True).clip(1, bins.shape[-1])
    first = last - 1

    def at(places: np.ndarray) -> np.ndarray:
        return np.take_along_axis(reached, places, axis=-1)

    for _ in range(bins.shape[-1] if floor > 1 else 0):
        if not (is_thin := (at(last) - at(first) < floor - 0.5) & is_defined[:, None]).any():
            break
        first, last = (first - is_thin).clip(1), (last + is_thin).clip(max=bins.shape[-1] - 1)
    widths = edges[last] - edges[first]
    values = edges[first] + widths * (wanted - at(first)) / (at(last) - at(first)).clip(1e-9)
    values = np.where(
        edges[last] == 0, values * (widths > 1e-8 * np.ptp(variable.range or [0])), values
    )  # zeros' own bin
    values = np.ceil(values - 0.5).clip(*variable.range) if variable.is_whole and variable.range else values
    return np.where(is_defined, values[..., 0], np.nan), (widths - variable.is_whole)[0, :, 0]


def monotone(rising: np.ndarray) -> np.ndarray:
    """Without the dips that noise makes along the last axis: midway between its running maximum and minimum."""
    from_above = np.minimum.accumulate(rising[..., ::-1], axis=-1)[..., ::-1]
    return (np.maximum.accumulate(rising, axis=-1) + from_above) / 2


def whole_counts(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """For each row of noisy counts, the nearest whole numbers from 0 that add up to its total."""
    counts = nearest_counts(counts + (totals - counts.sum(axis=1))[:, None] / counts.shape[1], totals[:, None])
    whole = np.floor(counts + 1e-6)
    ranks = (whole - counts).argsort(axis=1, kind="stable").argsort(axis=1)  # the largest remainders get the rest
    return whole + (ranks < (totals - whole.sum(axis=1)).round()[:, None])
