"""The grid of times and a first baseline hazard, from the counts with which a fit begins."""

import numpy as np

from relayforest import tuning
from relayforest.data.histogram import Histogram
from relayforest.outcomes.model import OutcomeCounts
from relayforest.settings import DEFAULT_FLOOR

MAX_TIMES = 255
_INSTANT = 2.0**-10  # of a whole unit of time: the interval of the events that pile up on one


def first_baseline(counts: OutcomeCounts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times, hazards and jumps of a `Survival`. The grid shares out the events about evenly, follows sharp bends,
    and has an interval for each pile: a time that many events share, such as that of a scheduled visit."""
    (everyone, events), n_events, sigma = counts.histograms, counts.class_rows.sum(), counts.sigma
    end = _end_of_follow_up(everyone, events, max(sigma, DEFAULT_FLOOR))
    bounds = np.union1d(np.append(_times(everyone), _times(events)).clip(0, end), [0, _first_instant(end), end])
    staying = everyone.rows.sum() - _reached(everyone, bounds)
    exposure = (staying[:-1] / 2 + staying[1:] / 2 + 1e-9) * np.diff(bounds)
    # Events that the noise hid are taken to come at a constant hazard.
    seen = np.diff(_reached(events, bounds)) * events.is_found
    seen += exposure / exposure.sum() * max(n_events - seen.sum(), sigma, 1e-3)
    reached = np.append(0, seen.cumsum()) / seen.sum()

    per_interval = tuning.EVENTS_PER_INTERVAL + tuning.Z_STRONG * sigma
    n_intervals = int(np.clip(n_events / per_interval, tuning.MIN_INTERVALS, tuning.FINE_BINS))
    per_pile = tuning.EVENTS_PER_INTERVAL + tuning.Z_WEAK * events.sigma
    starts, ends = _visits(everyone, events, end, per_interval, per_pile)
    times = np.interp(np.arange(1, n_intervals) / n_intervals, reached, bounds)
    times = np.floor(times) if events.is_whole else times
    times = times[~((times[:, None] > starts) & (times[:, None] < ends)).any(axis=1)]
    times = np.concatenate([times, starts, ends, [end]])
    # Between the bounds of the events' own cells, their number is a guess.
    slack = np.where(np.isin(bounds, _times(events)), sigma + np.sqrt(reached * n_events) / 2, np.inf)
    times = np.setdiff1d(_with_bends(times, bounds, exposure, reached * n_events, slack), 0)[-MAX_TIMES:]

    grid = np.append(0, times)
    leaving = np.diff(_reached(everyone, grid))
    at_risk = everyone.rows.sum() - _reached(everyone, grid[:-1]) - leaving / 2
    passed = np.maximum(np.floor(grid), grid.clip(max=bounds[1])) if events.is_whole else grid
    shares = np.diff(np.interp(passed, bounds, reached)) + 1e-3 / len(times)
    is_jump = np.isin(times, ends)
    shares = np.maximum(shares, is_jump * per_pile / n_events)
    hazards = np.outer(counts.class_rows, shares / (at_risk * counts.n_rows / (everyone.rows.sum() + 1e-9) + 1))
    return times, hazards.clip(1e-9, 2), np.flatnonzero(is_jump).astype(np.uint8)


def _with_bends(
    times: np.ndarray, bounds: np.ndarray, exposure: np.ndarray, reached: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """With further times, until a hazard that is constant between them gives the events `reached` by each bound."""
    exposed = np.append(0, exposure.cumsum())
    while len(times) < MAX_TIMES:
        grid = np.union1d(0, times)
        steady = np.interp(exposed, np.interp(grid, bounds, exposed), np.interp(grid, bounds, reached))
        gaps = abs(reached - steady) - slack
        if gaps.max() <= 0:
            break
        times = np.append(times, bounds[gaps.argmax()])
    return times


def _first_instant(end: float) -> float:
    """The end of the interval for events at time 0."""
    return _INSTANT**2 * min(end, 1)


def _times(histogram: Histogram) -> np.ndarray:
    """Its bounds as times, so that a whole number lies at the end of its cell."""
    return np.floor(histogram.bounds) if histogram.is_whole else histogram.bounds


def _reached(histogram: Histogram, times: np.ndarray) -> np.ndarray:
    """The rows up to each time. Those at 0 count as just after it."""
    reached = np.interp(times, _times(histogram), np.append(0, histogram.rows.cumsum()))
    return reached * (times > 0)


def _end_of_follow_up(everyone: Histogram, events: Histogram, least: float) -> float:
    """The time up to which so many people were still followed, or the end of a pile that has begun by then."""
    times, reached = _times(everyone), np.append(0, (everyone.rows + 1e-9).cumsum())
    end = float(np.interp(max(reached[-1] - least, reached[-1] / 2), reached, times))
    starts, ends = np.hstack([_piles(one, np.inf, least, least) for one in (everyone, events)])
    return max(np.ceil(end) if everyone.is_whole else end, *ends[starts <= np.ceil(end)], _INSTANT)


def _visits(
    everyone: Histogram, events: Histogram, end: float, per_interval: float, per_pile: float
) -> tuple[np.ndarray, np.ndarray]:
    """The piles of events. If there is one, others may lie where everyone's times pile up, which shows better."""
    starts, ends = _piles(events, end, per_interval, min(per_interval, per_pile))
    many = max(per_interval, everyone.rows.sum() / tuning.FINE_BINS)
    more_starts, more_ends = _piles(everyone, end, many, many)
    is_new = ~((more_starts[:, None] < ends) & (more_ends[:, None] > starts)).any(axis=1) & bool(len(ends))
    return np.append(starts, more_starts[is_new]), np.append(ends, more_ends[is_new])


def _piles(times: Histogram, end: float, many: float, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of the cells with `many` rows at one whole time, and of narrow ones that stand out with `least`."""
    starts, ends = _times(times)[:-1], _times(times)[1:]
    widths, reached = ends - starts, np.append(0, times.rows.cumsum())
    after, before = (np.interp(at, _times(times), reached) for at in (ends + 2 * widths, starts - 2 * widths))
    stands_out = (times.rows > 2 / 3 * (after - before)) & (widths * tuning.FINE_BINS <= min(end, ends[-1]))
    is_pile = (stands_out & (times.rows >= least)) | (times.is_whole & (widths == 1) & (times.rows >= many))
    is_pile &= (ends >= 0) & (starts < end) & times.is_found
    starts = starts + 1 - _INSTANT if times.is_whole else starts
    return starts[is_pile].clip(0), np.where(ends > 0, ends, _first_instant(end))[is_pile].clip(max=end)
