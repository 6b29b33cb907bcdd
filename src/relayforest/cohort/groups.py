"""The groups of people by which a cohort is published, and how a statistic of theirs becomes entries."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relayforest.cohort import hiding, numbers
from relayforest.cohort.layout import Variable
from relayforest.cohort.people import CATEGORY
from relayforest.cohort.results import ALL, MISSING, OTHERS, SITE, Entry, Grouping
from relayforest.cohort.tallies import Partition, Tallies, Tally
from relayforest.data.histogram import TARGET
from relayforest.digits import significant
from relayforest.outcomes.columns import OutcomeColumns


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

    def entries(
        self,
        column: str,
        level: str,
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
        for group, value, error in zip(self.grouping.groups, values.tolist(), errors.tolist(), strict=True):
            found = (None, None) if np.isnan(value) else (float(f"{value:z.10g}"), rounded_error(error))
            yield Entry(column, level, group, statistic, *found)

    def counts(
        self, column: str, level: str, statistic: str, draws: np.ndarray, hidden: np.ndarray | bool = False
    ) -> Iterator[Entry]:
        whole = np.concatenate([draws[:1].round(), draws[1:]])
        return self.entries(column, level, statistic, whole, hidden, limits=(0, np.inf))


class Groups:
    """`floor` is the minimum cell size of an exact cohort. It is 1 under noise, which makes hiding needless."""

    def __init__(self, tallies: Tallies, outcome: OutcomeColumns, floor: int) -> None:
        self.tallies, self.outcome, self.floor = tallies, outcome, floor
        self.shown = [Shown(None, Grouping("", {ALL: "All"}), np.zeros(1, np.int64), np.ones(1, bool))]
        self.left_out: list[str] = []
        partitions = [self._shown(place, one) for place, one in enumerate(tallies.partitions) if one.groups]
        for shown in (one for one in partitions if len(one.groups)):
            if floor > 1 and any(self._nearly_coincide(earlier, shown) for earlier in self.shown[1:]):
                self.left_out.append(shown.grouping.name)
            else:
                self.shown.append(shown)

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        return tuple(one.grouping for one in self.shown[1:])

    def that_have(self, tally: Tally) -> list[Shown]:
        return [one for one in self.shown if one.place is None or one.place in tally.parts]

    def name_of(self, variable: Variable) -> str:
        return {CATEGORY: self.outcome.last, TARGET: self.outcome.label}.get(variable.name, variable.name)

    def sizes(self, shown: Shown) -> np.ndarray:
        """Whole numbers, which add up to everyone where the groups do."""
        n_people = self.tallies.n_people.copy()
        n_people[0] = n_people[0].clip(0).round()
        if shown.place is None:
            return n_people
        sizes, has_everyone = self.tallies.sizes[shown.place].copy(), self.tallies.partitions[shown.place].has_everyone
        sizes[0] = numbers.whole_counts(sizes[:1], n_people[0]) if has_everyone else sizes[0].clip(0).round()
        return sizes[:, shown.groups]

    def _name_of_sites(self) -> str:
        is_taken = any(one.grouping and self.name_of(one.grouping) == SITE for one in self.tallies.partitions)
        return f"{SITE} (holder)" if is_taken else SITE

    def _shown(self, place: int, partition: Partition) -> Shown:
        sizes, grouping = self.tallies.sizes[place][0], partition.grouping
        rest = np.append(sizes, self.tallies.n_people[0, 0] - sizes.sum())
        groups = np.flatnonzero(~hiding.hidden_counts(rest, self.floor, np.arange(len(rest)) == len(sizes))[:-1])
        name = self.name_of(grouping) if grouping else self._name_of_sites()
        cells = [partition.groups[at] for at in groups.tolist()]
        if grouping and grouping.kind == "halves":
            cut = significant(grouping.edges[0], 12).replace(",", "")
            signs = [("<=", "≤"), (">", ">")]
            names = {f"{name}{signs[int(at)][0]}{cut}": f"{signs[int(at)][1]} {cut}" for at in cells}
        else:
            headings = [cell_names(grouping)[int(at)] if grouping else str(at) for at in cells]
            names = {f"{name}={heading}": heading for heading in headings}
        named = np.array([not grouping or int(at) < len(grouping.levels) for at in cells], bool)
        return Shown(place, Grouping(name, names, grouping is None), groups, named)

    def _nearly_coincide(self, earlier: Shown, later: Shown) -> bool:
        partition = self.tallies.partitions[earlier.place or 0]
        assert partition.grouping is not None  # only the last can be by site
        table = later.with_rest(self.tallies.of(partition.grouping))
        shown = table[:, np.array(partition.groups)[earlier.groups]]
        return hiding.nearly_coincide(np.column_stack([shown, table.sum(axis=1) - shown.sum(axis=1)]), self.floor)


def cell_names(variable: Variable) -> tuple[str, ...]:
    """The name of a further cell gets more brackets if a level is spelt like it."""
    names = list(variable.levels)
    for name in *[OTHERS] * variable.has_others, *[MISSING] * variable.may_be_missing:
        while name in names:
            name = f"({name})"
        names.append(name)
    return tuple(names)


def rounded_error(error: float) -> float:
    return float(f"{error:.2g}")
