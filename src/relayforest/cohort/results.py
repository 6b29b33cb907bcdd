"""A cohort as it is published, and as every site gets it. It holds no number that its page or its CSV hides."""

import io
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec

from relayforest.cohort.magnitudes import Sizes
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.privacy.accounting import Budget

ALL = "all"  # the group of everyone
PEOPLE = "(people)"  # the column of the flow's counts, which has these levels:
READ, WITHOUT_OUTCOME, ANALYSED = "read", "without an outcome", "analysed"
OTHERS, MISSING = "(other)", "(missing)"  # the levels that are not named; and a group of people who have no value
SITE = "site"
EVENT_FREE = "survival"


class Entry(NamedTuple):
    """A line of the CSV. The value is None if it is hidden, or if the people are too few to tell it."""

    column: str
    level: str
    group: str
    statistic: str
    value: float | None
    error: float | None  # the standard deviation that noise gives the value


class Column(msgspec.Struct, frozen=True):
    name: str
    kind: Literal["text", "number", "date"]
    levels: tuple[str, ...] = ()
    range: tuple[float, float] | None = None  # to which values were clipped for the mean and the deviation
    is_outcome: bool = False
    unit: str = ""  # of a feature of durations


class Grouping(msgspec.Struct, frozen=True):
    name: str  # of a column, or `SITE`
    groups: dict[str, str]  # as the entries name them, and as a heading under the grouping's name does
    is_by_site: bool = False


class Finding(msgspec.Struct, frozen=True):
    """A site's values of a column look like those of another unit."""

    site: str
    column: str
    ratio: float  # of its median to that of the other sites
    is_doubtful: bool = False  # some of the other sites share its scale, so the fault may lie with the rest


class Cohort(msgspec.Struct, frozen=True, dict=True):
    outcome: OutcomeColumns
    unit: str  # of the outcome's number or time
    sites: tuple[str, ...]
    budget: Budget | None  # that it cost; None if it is exact
    floor: int
    columns: tuple[Column, ...]
    groupings: tuple[Grouping, ...]
    entries: tuple[Entry, ...]
    sizes: dict[str, Sizes]  # by numeric column
    findings: tuple[Finding, ...] = ()
    shared_checks: tuple[str, ...] = ()  # the sites that told the coordinator the result of their own check
    title: str | None = None
    horizons: tuple[float, ...] = ()
    simulated: bool = False
    seeded_trial: bool = False
    groupings_left_out: tuple[str, ...] = ()  # of an exact cohort, since they nearly coincide with another

    @cached_property
    def _by_key(self) -> dict[tuple[str, ...], Entry]:
        return {entry[:4]: entry for entry in self.entries}

    def entry(self, column: str, statistic: str, group: str = ALL, level: str = "") -> Entry:
        """One without a value if there is none."""
        return self._by_key.get(key := (column, level, group, statistic)) or Entry(*key, None, None)

    @property
    def unchecked_sites(self) -> list[str]:
        """Those of which only their own operators know whether a unit is wrong."""
        shown = {name for grouping in self.groupings if grouping.is_by_site for name in grouping.groups.values()}
        is_alone = self.simulated or len(self.sites) == 1
        return [] if is_alone else [site for site in self.sites if site not in {*shown, *self.shared_checks}]

    def as_csv(self) -> bytes:
        import polars as pl

        from relayforest.io.writing import write_csv

        def text(cell: str | float | None) -> str | None:
            return cell or None if isinstance(cell, str | None) else f"{cell:z.12g}"

        lines = [list(map(text, entry)) for entry in self.entries]
        columns = pl.DataFrame(lines, dict.fromkeys(Entry._fields, pl.String), orient="row").to_dict()
        write_csv(file := io.BytesIO(), columns)
        return file.getvalue()
