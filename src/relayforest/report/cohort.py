"""The page on a cohort: its flow, Table 1 and its curves."""

import os
from collections.abc import Mapping
from typing import Literal

import numpy as np
from markupsafe import Markup

from relayforest.cohort import results
from relayforest.cohort.checks import in_words
from relayforest.cohort.results import EVENT_FREE, Cohort
from relayforest.files import write_whole
from relayforest.outcomes import kind_named
from relayforest.report import cohort_tables
from relayforest.report.charts import COLOURS, Series, chart
from relayforest.report.grids import fitting_parts
from relayforest.report.page import render
from relayforest.report.scales import Axis

_MOST_BANDS = 4  # More would hide each other.


def write_cohort_page(path: str | os.PathLike[str], cohort: Cohort) -> None:
    page = render(
        "cohort.html",
        cohort=cohort,
        kind=kind_named(cohort.outcome.kind),
        names=results,
        tables=cohort_tables,
        fitting_parts=fitting_parts,
        curves=_curves,
        in_words=in_words,
    )
    write_whole(path, page.encode(errors="replace"))


def _curves(cohort: Cohort, groups: Mapping[str, str], title: str, statistic: str) -> Markup:
    """Straight between the published times, since nothing is known of where in an interval its events lie."""
    label, series = cohort.outcome.label, []
    for place, (group, name) in enumerate(groups.items()):
        times, start = cohort_tables.times_of(cohort, group), float(statistic == EVENT_FREE)
        wanted = [statistic, *[f"survival_{end}" for end in ("low", "high") if start and len(groups) <= _MOST_BANDS]]
        values = [[start, *(cohort.entry(label, one, group, time).value for time in times)] for one in wanted]
        heights, *band = np.array(values, float)
        low, high = band or (None, None)
        style: Literal["line", "dashed"] = "line" if place < len(COLOURS) else "dashed"
        series.append(Series(name * (len(groups) > 1), [0, *map(float, times)], heights, style, low, high))
    x = Axis(f"Time in {cohort.unit}" if cohort.unit else label)
    return chart(title, series, x, Axis(title, (0, 1) if statistic == EVENT_FREE else None, percent=True))
