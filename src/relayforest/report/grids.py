"""Tables of numbers that fit a desktop's window and a sheet of A4, however many columns they have."""

import re
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup
from rich.cells import cell_len

from relayforest.metrics.grids import Cell, Grid
from relayforest.report.page import render

# In widths of a digit, as page.css has them.
_PAGE_WIDTH, _PADDING, _LONGEST_WORD, _ROW_NAME = 104, 2, 14, 14
_DENSE_PAGE_WIDTH, _DENSE_PADDING = 118, 1
_ROWS_KEPT_TOGETHER = 8


def grid(table: Grid) -> Markup:
    """Columns that do not fit go on in another table below, which repeats the names of the lines."""
    _, corner, columns, lines, _, dense = table
    room, padding = (_DENSE_PAGE_WIDTH, _DENSE_PADDING) if dense else (_PAGE_WIDTH, _PADDING)
    names = min(_ROW_NAME, max(map(cell_len, [*corner.split(), *(line.name for line in lines)]), default=0))
    widths = padding + np.array([_width(name, [line.cells[at] for line in lines]) for at, name in enumerate(columns)])
    for n_blocks in range(1, len(columns) + 1):
        blocks = np.array_split(np.arange(len(columns)), n_blocks)
        left_over = room - padding - max(widths[block].sum() for block in blocks)
        if left_over >= names:
            break
    is_short = len(lines) <= _ROWS_KEPT_TOGETHER
    return render("grid.html", blocks=blocks, names=max(int(left_over), names), short=is_short, **table._asdict())


def _width(heading: str, cells: Sequence[Cell]) -> float:
    """The least, since a heading wraps between its words. Capitals and wide letters take more than a digit."""
    words = (cell_len(word) + 0.6 * len(re.findall("[A-Zmw]", word)) for word in heading.split())
    numbers = (max(len(one.text), 0.75 * len(one.note)) for one in cells)
    return max([min(_LONGEST_WORD, max(words, default=1)), *numbers])
