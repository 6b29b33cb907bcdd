"""A cohort's tables, as the page and the terminal both show them."""

import math
from collections.abc import Iterator, Mapping, Sequence

from relayforest.cohort.bins import round_step
from relayforest.cohort.results import ALL, ANALYSED, EVENT_FREE, OTHERS, PEOPLE, Cohort, Column, Entry, Grouping
from relayforest.digits import significant
from relayforest.metrics.grids import Cell, Grid, Line
from relayforest.outcomes import kind_named

NOT_GIVEN = "\u2013"  # a dash
INDENT = "\u2003"  # a wide space, which unlike a style survives pasting
_SHOWN_ERRORS = 2  # A line of missing or unnamed values is left out where none of its counts is this far from 0.
_COUNT = ",.0f"
_LESS_POWER = " Noise costs the test power, so a large p does not show that the groups are alike."
_MOST_TIMES = 7  # in a table of numbers at risk


def headings(cohort: Cohort, grouping: Grouping | None) -> dict[str, str]:
    """By the name of the group: everyone's, and then those of the grouping."""
    if grouping is None:
        return {ALL: "All"}
    is_outcome = grouping.name == cohort.outcome.last and not grouping.is_by_site
    own = {group: _level(cohort, name) if is_outcome else name for group, name in grouping.groups.items()}
    return {ALL: "All", **own}


def table_one(cohort: Cohort, grouping: Grouping | None) -> Grid:
    groups = headings(cohort, grouping)

    def cells(form: str, styles: Sequence[str], *keys: tuple[str, str, str]) -> list[Cell]:
        found = (
            [cohort.entry(column, statistic, group, level) for column, statistic, level in keys] for group in groups
        )
        return [_cell(form, entries, styles) for entries in found]

    def has_people(column: Column, statistic: str, level: str = "") -> bool:
        entries = [cohort.entry(column.name, statistic, group, level) for group in groups]
        if cohort.budget is None:
            return entries[0].value != 0
        return any(
            (entry.value or 0) > _SHOWN_ERRORS * (entry.error or 0) * (1 + (entry.group != ALL) / 2)
            for entry in entries
        )

    lines = [Line("People", cells("{}", [_COUNT], (PEOPLE, "count", ANALYSED)), is_total=True)]
    for column in cohort.columns:
        name = column.name
        if grouping and not grouping.is_by_site and name == grouping.name and column.kind == "text":
            continue
        lines.append(Line(_title(cohort, column), [Cell("")] * len(groups), is_total=True))
        for level in column.levels:
            if level != OTHERS or has_people(column, "count", level):
                shown = _level(cohort, level) if column.is_outcome else level
                lines.append(
                    Line(
                        INDENT + shown,
                        cells("{} ({}%)", [_COUNT, ".1f"], (name, "count", level), (name, "percent", level)),
                    )
                )
        if column.kind != "text":
            style = _style(cohort, column)
            lines.append(
                Line(f"{INDENT}Mean (SD)", cells("{} ({})", [style] * 2, (name, "mean", ""), (name, "sd", "")))
            )
            quartiles = [(name, statistic, "") for statistic in ("median", "q1", "q3")]
            values = [cohort.entry(name, statistic, group).value for _, statistic, _ in quartiles for group in groups]
            style = style.partition(".")[0] + ".0f" if all(not value or value % 1 == 0 for value in values) else style
            lines.append(Line(f"{INDENT}Median [Q1, Q3]", cells("{} [{}, {}]", [style] * 3, *quartiles)))
        if not column.is_outcome and has_people(column, "missing"):
            lines.append(Line(f"{INDENT}Missing", cells("{}", [_COUNT], (name, "missing", ""))))
    return Grid("Table 1" + (f", by {grouping.name}" if grouping else ""), "", list(groups.values()), lines)


def _title(cohort: Cohort, column: Column) -> str:
    if column.kind == "date":
        return f"{column.name}, as a {'year' if column.range is None or column.range[1] > 48 else 'time in hours'}"
    unit = cohort.unit if column.is_outcome and column.kind == "number" else column.unit
    return column.name + f", in {unit}" * bool(unit)


def _level(cohort: Cohort, level: str) -> str:
    """Of the outcome. The codes of an event are put into words."""
    if not kind_named(cohort.outcome.kind).has_follow_up or not level.isdecimal():
        return level
    return "Censored" if level == "0" else "Event" if len(causes(cohort)) == 1 else f"Cause {level}"


def causes(cohort: Cohort) -> list[str]:
    levels = next(one.levels for one in cohort.columns if one.is_outcome and one.kind == "text")
    return [level for level in levels[1:] if level != OTHERS]


def _style(cohort: Cohort, column: Column) -> str:
    """With three digits of the deviation, or two under noise. Years have no separator of thousands."""
    spread = cohort.entry(column.name, "sd").value or (column.range and (column.range[1] - column.range[0]) / 6) or 1
    decimals = (2 if cohort.budget is None or spread >= 10 else 1) - math.floor(math.log10(spread))
    is_year = column.range is not None and 1700 <= column.range[0] <= column.range[1] <= 2600
    return f"{',' * (not is_year)}.{min(max(decimals, 0), 12)}f"


def _cell(form: str, entries: Sequence[Entry], styles: Sequence[str]) -> Cell:
    """The errors stand under the values, in the same form."""
    if all(entry.value is None for entry in entries):
        return Cell(NOT_GIVEN)
    pairs = list(zip(entries, styles, strict=True))
    values = [NOT_GIVEN if entry.value is None else f"{entry.value:z{style}}" for entry, style in pairs]
    errors = [
        NOT_GIVEN if entry.error is None else f"±{significant(entry.error, 2 if entry.error >= 10 else 1)}"
        for entry in entries
    ]
    return Cell(form.format(*values), form.format(*errors) if any(entry.error for entry in entries) else "")


def flow_cell(cohort: Cohort, level: str, group: str = ALL) -> Cell:
    return _cell("{}", [cohort.entry(PEOPLE, "count", group, level)], [_COUNT])


def curve_groups(cohort: Cohort, grouping: Grouping | None) -> dict[str, str]:
    """Those that have a curve. Everyone's is given only without a grouping."""
    groups = headings(cohort, grouping)
    drawn = {entry.group for entry in cohort.entries if entry.statistic == EVENT_FREE and entry.value is not None}
    return {group: name for group, name in groups.items() if group in drawn and (group != ALL or grouping is None)}


def times_of(cohort: Cohort, group: str) -> list[str]:
    return [entry.level for entry in cohort.entries if (entry.statistic, entry.group) == ("at_risk", group)]


def at_times(cohort: Cohort, groups: Mapping[str, str]) -> Iterator[Grid]:
    """The numbers at risk, and then each curve's values, at a few of the times."""
    label, times = cohort.outcome.label, times_of(cohort, next(iter(groups)))
    times = [
        time
        for time in times
        if any(cohort.entry(label, EVENT_FREE, group, time).value is not None for group in groups)
    ]
    step = float(round_step(float(times[-1]) / _MOST_TIMES, up=True))
    chosen = [time for time in times if abs(math.remainder(float(time), step)) < 1e-9 * step]
    if 2 * len(chosen) < min(len(times), _MOST_TIMES):  # hiding has left few of the round ones
        chosen = times[:: -math.ceil(len(times) / _MOST_TIMES)]
    times = [time for time in times if time in chosen or float(time) in cohort.horizons]
    columns = [significant(float(time), 12) for time in times]

    def cells(statistic: str, group: str, scale: float, form: str, style: str) -> list[Cell]:
        entries = (cohort.entry(label, statistic, group, time) for time in times)
        scaled = (
            one._replace(value=one.value and scale * one.value, error=one.error and scale * one.error)
            for one in entries
        )
        return [_cell(form, [entry], [style]) for entry in scaled]

    lines = [
        Line(name, [flow_cell(cohort, ANALYSED, group), *cells("at_risk", group, 1, "{}", _COUNT)])
        for group, name in groups.items()
    ]
    yield Grid("Numbers at risk", "Time", ["0", *columns], lines)
    for title, statistic in curve_statistics(cohort).items():
        yield Grid(
            title,
            "Time",
            columns,
            [Line(name, cells(statistic, group, 100, "{}%", ".1f")) for group, name in groups.items()],
        )


def curve_statistics(cohort: Cohort) -> dict[str, str]:
    """By their titles."""
    own = causes(cohort) if len(causes(cohort)) > 1 else []
    return {"Without an event": EVENT_FREE} | {
        f"Cumulative incidence of cause {cause}": f"incidence_{cause}" for cause in own
    }


def follow_up(cohort: Cohort, groups: Mapping[str, str]) -> Grid:
    label = cohort.outcome.label
    style = _style(cohort, next(one for one in cohort.columns if one.name == label))

    def line(group: str, name: str) -> Line:
        followed = [cohort.entry(label, f"follow_up_{one}", group) for one in ("median", "q1", "q3")]
        return Line(
            name,
            [
                _cell("{} [{}, {}]", followed, [style] * 3),
                _cell("{}", [cohort.entry(label, "median_survival", group)], [style]),
            ],
        )

    columns = ["Follow-up: median [Q1, Q3]", "Median time to an event"]
    return Grid("Follow-up", "", columns, [line(*pair) for pair in groups.items()])


def log_rank(cohort: Cohort, grouping: Grouping) -> str:
    """A sentence, if there is a test."""
    chi_square, p = (
        cohort.entry(cohort.outcome.label, f"log_rank_{one}", level=grouping.name).value for one in ("chi_square", "p")
    )
    if chi_square is None or p is None:
        return ""
    size = "< 0.001" if p < 0.001 else f"= {significant(p, 2)}"
    return f"Log-rank test by {grouping.name}: chi-square {chi_square:.1f}, p {size}." + _LESS_POWER * bool(
        cohort.budget
    )
