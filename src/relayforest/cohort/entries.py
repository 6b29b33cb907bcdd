"""The published numbers of the flow and of Table 1, from the tallies."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from relayforest.cohort import hiding, numbers
from relayforest.cohort.bins import round_step
from relayforest.cohort.curves import curve_entries
from relayforest.cohort.groups import Groups, Shown, cell_names, rounded_error
from relayforest.cohort.layout import Variable
from relayforest.cohort.people import CATEGORY
from relayforest.cohort.results import (
    ALL,
    ANALYSED,
    PEOPLE,
    READ,
    WITHOUT_OUTCOME,
    Column,
    Entry,
)
from relayforest.cohort.tallies import Tally
from relayforest.data.units import DAYS_A_YEAR, DURATIONS


class Entries:
    """`durations` has the unit in which each column of durations is written, by its name in lower case."""

    def __init__(self, groups: Groups, durations: Mapping[str, str]) -> None:
        self._groups, self._tallies, self._floor, self._durations = groups, groups.tallies, groups.floor, durations
        self.columns: list[Column] = []

    def flow(self, without_outcome: float, sigma: float) -> Iterator[Entry]:
        n_people = self._tallies.n_people
        error, is_hidden = float(n_people.std()), bool(hiding.is_small(np.array(without_outcome), self._floor))
        left_out, analysed = (max(round(count), 0) for count in (without_outcome, n_people[0, 0]))
        for level, count, own in (
            (READ, analysed + left_out, np.hypot(error, sigma)),
            (WITHOUT_OUTCOME, left_out, sigma),
        ):
            yield Entry(PEOPLE, level, ALL, "count", *((None, None) if is_hidden else (count, rounded_error(own))))
        for shown in self._groups.shown:
            yield from shown.counts(PEOPLE, ANALYSED, "count", self._groups.sizes(shown))

    def table(self, times: Sequence[float]) -> Iterator[Entry]:
        """`times` are those at which curves may be published."""
        for tally in self._tallies:
            if tally.variable.kind == "follow-up":
                yield from curve_entries(tally, self._groups, times)
            elif tally.variable.is_numeric:
                yield from self._number(tally)
            elif tally.variable.kind == "text":
                yield from self._text(tally)

    def _text(self, tally: Tally) -> Iterator[Entry]:
        variable, name, levels = tally.variable, self._groups.name_of(tally.variable), cell_names(tally.variable)
        self.columns.append(
            Column(name, "text", levels[: len(levels) - variable.may_be_missing], None, not variable.may_be_missing)
        )
        for shown in self._groups.that_have(tally):
            cells, hidden = shown.of(tally).copy(), self._hidden(tally, shown)
            sizes = self._groups.sizes(shown)
            cells[0] = numbers.whole_counts(cells[0], sizes[0])
            divisors = np.where(numbers.is_clear(sizes), sizes.clip(1), np.nan)
            for at, level in enumerate(levels):
                key = ("", "missing") if variable.may_be_missing and at == len(levels) - 1 else (level, "count")
                yield from shown.counts(name, key[0], key[1], cells[..., at], hidden[:, at])
                if key[0]:
                    percents = 100 * cells[..., at] / divisors
                    yield from shown.entries(name, level, "percent", percents, hidden[:, at], limits=(0, 100))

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
        variable, name = tally.variable, self._groups.name_of(tally.variable)
        unit = self._durations.get(name.casefold(), "")
        scale, origin = (1 / DURATIONS[unit], 0.0) if unit else _calendar(variable)
        clipped = variable.range and (origin + scale * variable.range[0], origin + scale * variable.range[1])
        self.columns.append(
            Column(
                name, "date" if variable.kind == "date" else "number", (), clipped, not variable.may_be_missing, unit
            )
        )
        present = _presence(tally)
        for shown in self._groups.that_have(tally):
            cells, counts, sizes = shown.of(tally), shown.of(present), self._groups.sizes(shown)
            hidden, missing = np.asarray(self._hidden(present, shown).any(axis=1)), counts[..., 1].copy()
            missing[0] = missing[0].clip(0, sizes[0]).round()
            yield from shown.counts(name, "", "count", sizes - missing, hidden)
            yield from shown.counts(name, "", "missing", missing, hidden)
            moments, unsafe = numbers.mean_and_sd(variable, cells), self._hidden_means(tally, shown)
            step = self._coarse_step(scale * moments["sd"][0][0], counts[0, :, 0])
            for statistic, (values, clipping) in moments.items():
                values = scale * values + origin * (statistic == "mean")
                values = np.where(hidden, np.rint(values / step) * step, values)
                error = scale * clipping if tally.sigma else hidden * step / 2
                yield from shown.entries(name, "", statistic, values, unsafe, more_error=error)
            for statistic, share in numbers.QUANTILES.items():
                values, widths = numbers.quantile(variable, cells, share, self._floor)
                within_bin = scale * widths / 12**0.5 * bool(tally.sigma)
                yield from shown.entries(name, "", statistic, origin + scale * values, more_error=within_bin)

    def _hidden_means(self, tally: Tally, shown: Shown) -> np.ndarray | bool:
        if self._floor == 1:
            return False
        bins = numbers.bins_of(tally.variable, shown.with_rest(tally))
        everyone = hiding.hidden_means(bins.sum(axis=0, keepdims=True), self._floor, np.zeros(1, bool))
        return everyone | hiding.hidden_means(bins, self._floor, np.arange(len(bins)) == len(bins) - 1)[:-1]

    def _coarse_step(self, sd: np.ndarray, n_present: np.ndarray) -> np.ndarray:
        """For the mean of a hidden number of people. Precise means would give that back, as their weights in all's."""
        return round_step(np.fmax(sd * np.maximum(2 * self._floor / n_present.clip(1), 0.002), 1e-200))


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
        (24.0, 0.0) if variable.range and 0 <= variable.range[0] < variable.range[1] < 2 else (1 / DAYS_A_YEAR, 1970.0)
    )
