"""Tables of numbers that fit a desktop's window and a sheet of A4, however many columns they have."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from rich.cells import cell_len

from relayforest.metrics import Estimate, metric_text
from relayforest.report.page import render

# In widths of a digit, as page.css has them.
_PAGE_WIDTH, _PADDING, _LONGEST_WORD, _ROW_NAME = 104, 2, 14, 14
_DENSE_PAGE_WIDTH, _DENSE_PADDING = 118, 1
_ROWS_KEPT_TOGETHER = 8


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


def grid(corner: str, columns: Sequence[str], lines: Iterable[Line], caption: str = "", dense: bool = False) -> Markup:
    """Columns that do not fit go on in another table below, which repeats the names of the lines."""
    lines = list(lines)
    room, padding = (_DENSE_PAGE_WIDTH, _DENSE_PADDING) if dense else (_PAGE_WIDTH, _PADDING)
    names = min(_ROW_NAME, max(map(cell_len, [*corner.split(), *(line.name for line in lines)]), default=0))
    widths = padding + np.array([_width(name, [line.cells[at] for line in lines]) for at, name in enumerate(columns)])
    for n_blocks in range(1, len(columns) + 1):
        blocks = np.array_split(np.arange(len(columns)), n_blocks)
        left_over = room - padding - max(widths[block].sum() for block in blocks)
        if left_over >= names:
            break
    table = {"corner": corner, "columns": columns, "lines": lines, "caption": caption, "dense": dense}
    return render(
        "grid.html", blocks=blocks, names=max(int(left_over), names), short=len(lines) <= _ROWS_KEPT_TOGETHER, **table
    )


def _width(heading: str, cells: Sequence[Cell]) -> float:
    """The least, since a heading wraps between its words. Capitals and wide letters take more than a digit."""
    words = (cell_len(word) + 0.6 * len(re.findall("[A-Zmw]", word)) for word in heading.split())
    numbers = (max(len(one.text), 0.75 * len(one.note)) for one in cells)
    return max([min(_LONGEST_WORD, max(words, default=1)), *numbers])
