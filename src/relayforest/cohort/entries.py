"""The published numbers of Table 1 and of the curves, from the tallies."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relayforest.cohort import hiding, numbers
from relayforest.cohort.bins import round_step
from relayforest.cohort.layout import Variable
from relayforest.cohort.life_table import LifeTable, log_rank, time_of
from relayforest.cohort.people import CATEGORY
from relayforest.cohort.results import (
    ALL,
    ANALYSED,
    EVENT_FREE,
    MISSING,
    OTHERS,
    PEOPLE,
    READ,
    SITE,
    WITHOUT_OUTCOME,
    Column,
    Entry,
    Grouping,
)
from relayforest.cohort.tallies import Partition, Tallies, Tally
from relayforest.data.histogram import TARGET
from relayforest.data.units import DURATIONS
from relayforest.digits import significant
from relayforest.outcomes.columns import OutcomeColumns

_LEAST_AT_RISK = 10  # A curve ends where fewer people are left.
_DAYS_A_YEAR = 365.2425


class Shown(NamedTuple):
    """Everyone, or one partition, as its groups are published."""

    place: int | None  # of the partition
    grouping: Grouping
    groups: np.ndarray  # the positions of those that are shown. In an exact cohort, the others are one hidden rest
    named: np.ndarray  # which of those have a level or a site of their own, and so a curve

    def of(self, tally: Tally) -> np.ndarray:
        return tally.everyone if self.place is None else tally.parts[self.place][:, self.groups]

    def with_rest(self, tally: Tally) -> np.ndarray:
        """The exact cells of each group, and last those of all other people, which a reader can work out."""
        own = self.of(tally)[0]
        return np.vstack([own, tally.everyone[0] - own.sum(axis=0)])


class Entries:
    """`floor` is the minimum cell size of an exact cohort. It is 1 under noise, which makes hiding needless.

    `durations` has the unit in which each column of durations is written, by its name in lower case.
    """

    def __init__(self, tallies: Tallies, outcome: OutcomeColumns, floor: int, durations: Mapping[str, str]) -> None:
        self._tallies, self._outcome, self._floor, self._durations = tallies, outcome, floor, durations
        everyone = Shown(None, Grouping("", {ALL: "All"}), np.zeros(1, np.int64), np.ones(1, bool))
        partitions = [self._shown(place, one) for place, one in enumerate(tallies.partitions) if one.groups]
        self._shown_groups, self.left_out = [everyone], list[str]()
        for shown in (one for one in partitions if len(one.groups)):
            if floor > 1 and any(self._nearly_coincide(earlier, shown) for earlier in self._shown_groups[1:]):
                self.left_out.append(shown.grouping.name)
            else:
                self._shown_groups.append(shown)
        self.groupings = tuple(one.grouping for one in self._shown_groups[1:])
        self.columns: list[Column] = []

    def flow(self, without_outcome: float, sigma: float) -> Iterator[Entry]:
        n_people = self._tallies.n_people
        error, is_hidden = float(n_people.std()), bool(hiding.is_small(np.array(without_outcome), self._floor))
        left_out, analysed = (max(round(count), 0) for count in (without_outcome, n_people[0, 0]))
        for level, count, own in (
            (READ, analysed + left_out, np.hypot(error, sigma)),
            (WITHOUT_OUTCOME, left_out, sigma),
        ):
            yield Entry(PEOPLE, level, ALL, "count", *((None, None) if is_hidden else (count, _rounded_error(own))))
        for shown in self._shown_groups:
            yield from self._counts(PEOPLE, ANALYSED, shown, "count", self._sizes(shown))

    def table(self, times: Sequence[float]) -> Iterator[Entry]:
        """`times` are those at which curves may be published."""
        for tally in self._tallies:
            if tally.variable.kind == "follow-up":
                yield from self._curves(tally, times)
            elif tally.variable.is_numeric:
                yield from self._number(tally)
            elif tally.variable.kind == "text":
                yield from self._text(tally)

    def _name_of(self, variable: Variable) -> str:
        return {CATEGORY: self._outcome.last, TARGET: self._outcome.label}.get(variable.name, variable.name)

    def _name_of_sites(self) -> str:
        is_taken = any(one.grouping and self._name_of(one.grouping) == SITE for one in self._tallies.partitions)
        return f"{SITE} (holder)" if is_taken else SITE

    def _shown(self, place: int, partition: Partition) -> Shown:
        sizes, grouping = self._tallies.sizes[place][0], partition.grouping
        rest = np.append(sizes, self._tallies.n_people[0, 0] - sizes.sum())
        groups = np.flatnonzero(~hiding.hidden_counts(rest, self._floor, np.arange(len(rest)) == len(sizes))[:-1])
        name, cells = (
            self._name_of(grouping) if grouping else self._name_of_sites(),
            [partition.groups[at] for at in groups.tolist()],
        )
        if grouping and grouping.kind == "halves":
            cut = significant(grouping.edges[0], 12).replace(",", "")
            signs = [("<=", "≤"), (">", ">")]
            names = {f"{name}{signs[int(at)][0]}{cut}": f"{signs[int(at)][1]} {cut}" for at in cells}
        else:
            headings = [_levels(grouping)[int(at)] if grouping else str(at) for at in cells]
            names = {f"{name}={heading}": heading for heading in headings}
        named = np.array([not grouping or int(at) < len(grouping.levels) for at in cells], bool)
        return Shown(place, Grouping(name, names, grouping is None), groups, named)

    def _nearly_coincide(self, earlier: Shown, later: Shown) -> bool:
        partition = self._tallies.partitions[earlier.place or 0]
        assert partition.grouping is not None  # only the last can be by site
        table = later.with_rest(self._tallies.of(partition.grouping))
        shown = table[:, np.array(partition.groups)[earlier.groups]]
        return hiding.nearly_coincide(np.column_stack([shown, table.sum(axis=1) - shown.sum(axis=1)]), self._floor)

    def _sizes(self, shown: Shown) -> np.ndarray:
        """Whole numbers, which add up to everyone where the groups do."""
        n_people = self._tallies.n_people.copy()
        n_people[0] = n_people[0].clip(0).round()
        if shown.place is None:
            return n_people
        sizes, has_everyone = (
            self._tallies.sizes[shown.place].copy(),
            self._tallies.partitions[shown.place].has_everyone,
        )
        sizes[0] = numbers.whole_counts(sizes[:1], n_people[0]) if has_everyone else sizes[0].clip(0).round()
        return sizes[:, shown.groups]

    def _with(self, tally: Tally) -> list[Shown]:
        return [one for one in self._shown_groups if one.place is None or one.place in tally.parts]

    def _text(self, tally: Tally) -> Iterator[Entry]:
        variable, name, levels = tally.variable, self._name_of(tally.variable), _levels(tally.variable)
        self.columns.append(
            Column(name, "text", levels[: len(levels) - variable.may_be_missing], None, not variable.may_be_missing)
        )
        for shown in self._with(tally):
            cells, hidden = shown.of(tally).copy(), self._hidden(tally, shown)
            cells[0] = numbers.whole_counts(cells[0], self._sizes(shown)[0])
            for at, level in enumerate(levels):
                key = ("", "missing") if variable.may_be_missing and at == len(levels) - 1 else (level, "count")
                yield from self._counts(name, key[0], shown, key[1], cells[..., at], hidden[:, at])
                if key[0]:
                    sizes = self._sizes(shown)
                    percents = 100 * cells[..., at] / np.where(numbers.is_clear(sizes), sizes.clip(1), np.nan)
                    yield from _entries(name, level, shown, "percent", percents, hidden[:, at], limits=(0, 100))

    def _hidden(self, tally: Tally, shown: Shown) -> np.ndarray:
        """Which of a variable's counts are hidden, with the shape (groups, cells)."""
        if self._floor == 1:
            return np.zeros(shown.of(tally).shape[1:], bool)
        table, everyone = shown.with_rest(tally), tally.everyone[0, 0]
        is_rare = hiding.hidden_counts(everyone, self._floor)  # their sum is a cell like any other
        table = np.column_stack([table[:, ~is_rare], table[:, is_rare].sum(axis=1)])
        hidden = np.ones((len(table), len(everyone)), bool)
        hidden[:, ~is_rare] = hiding.hidden_cells(table, self._floor)[:, :-1]
        grouping = None if shown.place is None else self._tallies.partitions[shown.place].grouping
        if grouping and grouping.name == CATEGORY and self._is_grouping(tally.variable):
            # The outcome by this variable is the same table, and two ways of hiding it would fill each other's gaps.
            hidden[:] = hidden[:, ~is_rare].any() or is_rare
        return hidden[:-1]

    def _is_grouping(self, variable: Variable) -> bool:
        return any(partition.grouping == variable for partition in self._tallies.partitions)

    def _number(self, tally: Tally) -> Iterator[Entry]:
        variable, name = tally.variable, self._name_of(tally.variable)
        unit = self._durations.get(name.casefold(), "")
        scale, origin = (1 / DURATIONS[unit], 0.0) if unit else _calendar(variable)
        clipped = variable.range and (origin + scale * variable.range[0], origin + scale * variable.range[1])
        self.columns.append(
            Column(
                name, "date" if variable.kind == "date" else "number", (), clipped, not variable.may_be_missing, unit
            )
        )
        present = _presence(tally)
        for shown in self._with(tally):
            cells, counts, hidden = (
                shown.of(tally),
                shown.of(present),
                np.asarray(self._hidden(present, shown).any(axis=1)),
            )
            missing = counts[..., 1].copy()
            missing[0] = missing[0].clip(0, self._sizes(shown)[0]).round()
            yield from self._counts(name, "", shown, "count", self._sizes(shown) - missing, hidden)
            yield from self._counts(name, "", shown, "missing", missing, hidden)
            moments, unsafe = numbers.mean_and_sd(variable, cells), self._hidden_means(tally, shown)
            step = self._coarse_step(scale * moments["sd"][0][0], counts[0, :, 0])
            for statistic, (values, clipping) in moments.items():
                values = scale * values + origin * (statistic == "mean")
                values = np.where(hidden, np.rint(values / step) * step, values)
                error = scale * clipping if tally.sigma else hidden * step / 2
                yield from _entries(name, "", shown, statistic, values, unsafe, more_error=error)
            for statistic, share in numbers.QUANTILES.items():
                values, widths = numbers.quantile(variable, cells, share, self._floor)
                within_bin = scale * widths / 12**0.5 * bool(tally.sigma)
                yield from _entries(name, "", shown, statistic, origin + scale * values, more_error=within_bin)

    def _hidden_means(self, tally: Tally, shown: Shown) -> np.ndarray | bool:
        if self._floor == 1:
            return False
        bins = numbers.bins_of(tally.variable, shown.with_rest(tally))
        everyone = hiding.hidden_means(bins.sum(axis=0, keepdims=True), self._floor, np.zeros(1, bool))
        return everyone | hiding.hidden_means(bins, self._floor, np.arange(len(bins)) == len(bins) - 1)[:-1]

    def _coarse_step(self, sd: np.ndarray, n_present: np.ndarray) -> np.ndarray:
        """For the mean of a hidden number of people. Precise means would give that back, as their weights in all's."""
        return round_step(np.fmax(sd * np.maximum(2 * self._floor / n_present.clip(1), 0.002), 1e-200))

    def _counts(
        self,
        column: str,
        level: str,
        shown: Shown,
        statistic: str,
        counts: np.ndarray,
        hidden: np.ndarray | bool = False,
    ) -> Iterator[Entry]:
        whole = np.concatenate([counts[:1].round(), counts[1:]])
        return _entries(column, level, shown, statistic, whole, hidden, limits=(0, np.inf))

    def _curves(self, tally: Tally, times: Sequence[float]) -> Iterator[Entry]:
        variable, name = tally.variable, self._outcome.label
        edges, shape = np.array(variable.edges), (len(variable.edges) + 1, len(variable.levels))
        round_times = candidates = edges.searchsorted(times)
        for shown in self._with(tally):
            leaving, rest = shown.of(tally), shown.with_rest(tally)
            published = hiding.safe_times(rest.reshape(-1, *shape), candidates, self._floor)
            candidates = published if shown.place is None else candidates  # or two near times could be subtracted
            if not len(published):
                continue
            leaving = leaving.reshape(*leaving.shape[:2], *shape)
            table = LifeTable.of(leaving)
            is_open = _is_open(table) & shown.named[:, None]
            for at in published.tolist():
                level, ended = f"{edges[at]:.12g}", ~is_open[:, at]
                yield from self._counts(name, level, shown, "at_risk", table.at_risk[..., at], ~shown.named)
                yield from _entries(name, level, shown, EVENT_FREE, table.survival[..., at], ended)
                for statistic, end in zip(("survival_low", "survival_high"), table.band(), strict=True):
                    yield from _entries(name, level, shown, statistic, end[None, :, at], ended)
                for cause, incidence in zip(variable.levels[1:], np.moveaxis(table.incidences, -1, 0), strict=True):
                    yield from _entries(name, level, shown, f"incidence_{cause}", incidence[..., at], ended)
            yield from self._typical_times(table, edges, round_times, shown, is_open, bool(tally.sigma))
            if shown.named.sum() > 1 and (
                test := log_rank(leaving[:, shown.named], _was_open(is_open).sum(axis=0) > 0)
            ):
                for statistic, value in zip(("log_rank_chi_square", "log_rank_p"), test, strict=True):
                    yield Entry(name, shown.grouping.name, ALL, statistic, float(f"{value:.6g}"), 0.0)

    def _typical_times(
        self, table: LifeTable, edges: np.ndarray, kept: np.ndarray, shown: Shown, is_open: np.ndarray, is_noisy: bool
    ) -> Iterator[Entry]:
        # Follow-up often ends for nearly all in one interval, so that interval counts though few are left after it.
        followed = np.where(_was_open(is_open[:, kept]), table.followed[..., kept], 1)
        wanted = {f"follow_up_{name}": (share, followed) for name, share in numbers.QUANTILES.items()}
        wanted["median_survival"] = 0.5, np.where(is_open, table.survival, 1)[..., kept]
        within_step = float(np.diff(edges[kept], prepend=0).max()) / 12**0.5 * is_noisy
        for statistic, (share, curves) in wanted.items():
            found = time_of(share, curves, edges[kept])
            yield from _entries(self._outcome.label, "", shown, statistic, found, ~shown.named, more_error=within_step)


def _is_open(table: LifeTable) -> np.ndarray:
    """Whether each group's curve still has enough people at each time."""
    return np.logical_and.accumulate(numbers.is_clear(table.at_risk) & (table.at_risk[0] >= _LEAST_AT_RISK), axis=-1)


def _was_open(is_open: np.ndarray) -> np.ndarray:
    """The same at the time before."""
    return np.column_stack([np.ones(len(is_open), bool), is_open[:, :-1]])


def _levels(variable: Variable) -> tuple[str, ...]:
    """A name for each cell."""
    return (*variable.levels, *[OTHERS] * variable.has_others, *[MISSING] * variable.may_be_missing)


def _presence(tally: Tally) -> Tally:
    """A number's tally with two cells: the people who have a value, and those who have none."""

    def joined(cells: np.ndarray) -> np.ndarray:
        present = numbers.bins_of(tally.variable, cells).sum(axis=-1)
        return np.stack([present, cells[..., : tally.variable.n_cells].sum(axis=-1) - present], axis=-1)

    return tally._replace(everyone=joined(tally.everyone), parts={at: joined(part) for at, part in tally.parts.items()})


def _calendar(variable: Variable) -> tuple[float, float]:
    """The scale and the origin with which a date is given in years, or a time of day in hours."""
    if variable.kind != "date":
        return 1.0, 0.0
    return (
        (24.0, 0.0) if variable.range and 0 <= variable.range[0] < variable.range[1] < 2 else (1 / _DAYS_A_YEAR, 1970.0)
    )


def _rounded_error(error: float) -> float:
    return float(f"{error:.2g}")


def _entries(
    column: str,
    level: str,
    shown: Shown,
    statistic: str,
    draws: np.ndarray,
    hidden: np.ndarray | bool = False,
    limits: tuple[float, float] = (-np.inf, np.inf),
    more_error: np.ndarray | float = 0.0,
) -> Iterator[Entry]:
    """One for each group. The error is taken before the value is brought within its `limits`."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # where no draw is defined
        errors = np.hypot(np.nanstd(draws[1:], axis=0) if len(draws) > 1 else 0.0 * draws[0], more_error)
    values = np.where(hidden | np.isnan(errors), np.nan, draws[0].clip(*limits))
    for group, value, error in zip(shown.grouping.groups, values.tolist(), errors.tolist(), strict=True):
        found = (None, None) if np.isnan(value) else (float(f"{value:z.10g}"), _rounded_error(error))
        yield Entry(column, level, group, statistic, *found)
