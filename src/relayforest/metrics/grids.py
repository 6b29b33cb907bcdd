"""Tables of metrics, as the terminal and the report both show them."""

from collections.abc import Sequence
from typing import NamedTuple

from relayforest.metrics.results import Estimate, metric_text


class Cell(NamedTuple):
    text: str
    note: str = ""  # in small print under it
    shade: float = 0  # from -1 (orange) to 1 (blue)


class Line(NamedTuple):
    name: str
    cells: Sequence[Cell]
    is_total: bool = False


def cell(value: Estimate | float | None, style: str = ".3f") -> Cell:
    """A metric, with any interval under it."""
    ends = [metric_text(end, style) for end in (value.low, value.high)] if isinstance(value, Estimate) else []
    return Cell(metric_text(value, style, interval=False), " to ".join(ends))


class Grid(NamedTuple):
    title: str  # on the terminal; the report has headings of its own
    corner: str
    columns: Sequence[str]
    lines: Sequence[Line]
    caption: str = ""
    dense: bool = False


def capital(title: str) -> str:
    return title[:1].upper() + title[1:]
