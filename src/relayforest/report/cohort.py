"""The page on a cohort: its flow, Table 1 and its curves."""

import os
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
from markupsafe import Markup

from relayforest.cohort import results
from relayforest.cohort.checks import in_words
from relayforest.cohort.results import Cohort
from relayforest.files import write_whole
from relayforest.metrics.grids import Grid
from relayforest.outcomes import kind_named
from relayforest.report import cohort_tables
from relayforest.report.charts import COLOURS, Series, chart
from relayforest.report.page import render
from relayforest.report.scales import Axis

_MOST_GROUPS = 4  # beside everyone, in a table that fits a sheet


def write_cohort_page(path: str | os.PathLike[str], cohort: Cohort) -> None:
    page = render(
        "cohort.html",
        cohort=cohort,
        kind=kind_named(cohort.outcome.kind),
        names=results,
        tables=cohort_tables,
        in_parts=_in_parts,
        curves=_curves,
        in_words=in_words,
    )
    write_whole(path, page.encode(errors="replace"))


def _in_parts(table: Grid) -> Iterator[Grid]:
    """Tables of a few groups each. The first also has everyone."""
    n_columns = len(table.columns)
    for part in np.array_split(np.arange(n_columns), -(-n_columns // (_MOST_GROUPS + 1))):
        lines = [line._replace(cells=[line.cells[at] for at in part]) for line in table.lines]
        yield table._replace(columns=[table.columns[at] for at in part], lines=lines)


def _curves(cohort: Cohort, groups: Mapping[str, str], title: str, statistic: str) -> Markup:
    """Straight between the published times, since nothing is known of where in an interval its events lie."""
    label, series = cohort.outcome.label, []
    for place, (group, name) in enumerate(groups.items()):
        times, start = cohort_tables.times_of(cohort, group), float(statistic == "survival")
        wanted = [statistic, *[f"survival_{end}" for end in ("low", "high") if start and len(groups) <= _MOST_GROUPS]]
        values = [[start, *(cohort.entry(label, one, group, time).value for time in times)] for one in wanted]
        heights, *band = np.array(values, float)
        low, high = band or (None, None)
        style: Literal["line", "dashed"] = "line" if place < len(COLOURS) else "dashed"
        series.append(Series(name * (len(groups) > 1), [0, *map(float, times)], heights, style, low, high))
    x = Axis(f"Time in {cohort.unit}" if cohort.unit else label)
    return chart(title, series, x, Axis(title, (0, 1) if statistic == "survival" else None, percent=True))
