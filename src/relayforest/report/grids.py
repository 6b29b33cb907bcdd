"""Tables of numbers that fit a desktop's window and a sheet of A4, however many columns they have."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from markupsafe import Markup

from relayforest.metrics.grids import Cell, Grid
from relayforest.report.lettering import pieces, text_width
from relayforest.report.page import render

# In widths of a digit, as page.css has them.
_PAGE_WIDTH, _PADDING, _ROW_NAME, _PINNED_WORD = 104, 2, 14, 18
_DENSE_PAGE_WIDTH, _DENSE_PADDING = 118, 1
_ROWS_KEPT_TOGETHER = 8
_BOLD = 1.15  # how much wider it is


def grid(table: Grid) -> Markup:
    """Columns that do not fit go on in another table below, which repeats the names of the lines."""
    blocks, names, word = _column_blocks(table)
    # Names that stay in view while the rest scrolls must leave room for it on a phone.
    looks = {"short": len(table.lines) <= _ROWS_KEPT_TOGETHER, "pinned": word <= _PINNED_WORD}
    return render("grid.html", blocks=blocks, names=names, **looks, **table._asdict())


def fitting_parts(table: Grid) -> Iterator[Grid]:
    for block in _column_blocks(table)[0]:
        lines = [line._replace(cells=[line.cells[at] for at in block]) for line in table.lines]
        yield table._replace(columns=[table.columns[at] for at in block], lines=lines)


def _column_blocks(table: Grid) -> tuple[list[np.ndarray], int, float]:
    """The columns that fit side by side, the room that is left for the lines' names, and their widest word."""
    _, corner, columns, lines, _, dense = table
    room, padding = (_DENSE_PAGE_WIDTH, _DENSE_PADDING) if dense else (_PAGE_WIDTH, _PADDING)
    word = max([_BOLD * _widest_word(corner), *(_BOLD**line.is_total * _widest_word(line.name) for line in lines)])
    names = math.ceil(max(word, min(_ROW_NAME, max((_digits(line.name) for line in lines), default=0))))
    widths = padding + np.array([_width(name, [line.cells[at] for line in lines]) for at, name in enumerate(columns)])
    for n_blocks in range(1, len(columns) + 1):
        blocks = np.array_split(np.arange(len(columns)), n_blocks)
        left_over = room - padding - max(widths[block].sum() for block in blocks)
        if left_over >= names:
            break
    return blocks, max(int(left_over), names), word


def _width(heading: str, cells: Sequence[Cell]) -> float:
    """The least, since a heading wraps between its words."""
    return max([1, _BOLD * _widest_word(heading), *(max(len(one.text), 0.75 * len(one.note)) for one in cells)])


def _widest_word(text: str) -> float:
    return max((_digits(piece) for word in text.split() for piece in pieces(word)), default=0)


def _digits(text: str) -> float:
    return text_width(text) / text_width("0")
