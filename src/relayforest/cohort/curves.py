"""The published numbers of the survival and incidence curves."""

from collections.abc import Iterator, Sequence

import numpy as np

from relayforest.cohort import hiding, numbers
from relayforest.cohort.groups import Groups, Shown
from relayforest.cohort.life_table import LifeTable, log_rank, time_of
from relayforest.cohort.results import ALL, EVENT_FREE, Entry
from relayforest.cohort.tallies import Tally

_LEAST_AT_RISK = 10  # A curve ends where fewer people are left.


def curve_entries(tally: Tally, groups: Groups, times: Sequence[float]) -> Iterator[Entry]:
    """`times` are those at which curves may be published."""
    variable, name = tally.variable, groups.outcome.label
    edges, shape = np.array(variable.edges), (len(variable.edges) + 1, len(variable.levels))
    round_times = candidates = edges.searchsorted(times)
    for shown in groups.that_have(tally):
        leaving, rest = shown.of(tally), shown.with_rest(tally)
        published = hiding.safe_times(rest.reshape(-1, *shape), candidates, groups.floor)
        candidates = published if shown.place is None else candidates  # or two near times could be subtracted
        if not len(published):
            continue
        leaving = leaving.reshape(*leaving.shape[:2], *shape)
        table = LifeTable.of(leaving)
        is_open, band = _is_open(table) & shown.named[:, None], table.band()
        for at in published.tolist():
            level, ended = f"{edges[at]:.12g}", ~is_open[:, at]
            yield from shown.counts(name, level, "at_risk", table.at_risk[..., at], ~shown.named)
            yield from shown.entries(name, level, EVENT_FREE, table.survival[..., at], ended)
            for statistic, end in zip(("survival_low", "survival_high"), band, strict=True):
                yield from shown.entries(name, level, statistic, end[None, :, at], ended)
            for cause, incidence in zip(variable.levels[1:], np.moveaxis(table.incidences, -1, 0), strict=True):
                yield from shown.entries(name, level, f"incidence_{cause}", incidence[..., at], ended)
        yield from _typical_times(name, table, edges, round_times, shown, is_open, bool(tally.sigma))
        if shown.named.sum() > 1 and (test := log_rank(leaving[:, shown.named], _was_open(is_open).sum(axis=0) > 0)):
            for statistic, value in zip(("log_rank_chi_square", "log_rank_p"), test, strict=True):
                yield Entry(name, shown.grouping.name, ALL, statistic, float(f"{value:.6g}"), 0.0)


def _typical_times(
    name: str, table: LifeTable, edges: np.ndarray, kept: np.ndarray, shown: Shown, is_open: np.ndarray, is_noisy: bool
) -> Iterator[Entry]:
    # Follow-up often ends for nearly all in one interval, so that interval counts though few are left after it.
    followed = np.where(_was_open(is_open[:, kept]), table.followed[..., kept], 1)
    wanted = {f"follow_up_{quantile}": (share, followed) for quantile, share in numbers.QUANTILES.items()}
    wanted["median_survival"] = 0.5, np.where(is_open, table.survival, 1)[..., kept]
    within_step = float(np.diff(edges[kept], prepend=0).max()) / 12**0.5 * is_noisy
    for statistic, (share, curves) in wanted.items():
        found = time_of(share, curves, edges[kept])
        yield from shown.entries(name, "", statistic, found, ~shown.named, more_error=within_step)


def _is_open(table: LifeTable) -> np.ndarray:
    """Whether each group's curve still has enough people at each time."""
    return np.logical_and.accumulate(numbers.is_clear(table.at_risk) & (table.at_risk[0] >= _LEAST_AT_RISK), axis=-1)


def _was_open(is_open: np.ndarray) -> np.ndarray:
    """The same at the time before."""
    return np.column_stack([np.ones(len(is_open), bool), is_open[:, :-1]])
