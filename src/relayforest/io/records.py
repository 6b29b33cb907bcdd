"""The rows of delimited text, checked and brought into the one form of CSV that Polars is given to parse.

Polars neither notices a short row nor says where a bad one is, so the rows are measured here.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from relayforest import limits
from relayforest.errors import DataError, notice
from relayforest.io.text import Text

_MAX_ROWLIKE_LINES = 4  # in one cell: a note or an address may have a few by chance
_MAX_CELLS, _CELLS_PER_LINE = 3_000_000, 12  # in a block; a line takes as much memory as so many cells
_QUOTE, _NEWLINE = b'"\n'
_IN_QUOTES = rb'[^"]*+(?:""[^"]*+)*+'
_SPARE_SPACES = rb'((?<![^ \n])"%s(?:"|\Z))| +(?=\n)|(?<![^ \n]) +' % _IN_QUOTES
_ADVICE = 'Remove any stray quote, or put its cell in quotes and write it as "".'


class Records(NamedTuple):
    """Rows that are not empty. One may take several lines."""

    data: bytes
    delimiter: bytes
    starts: np.ndarray
    stops: np.ndarray
    lengths: np.ndarray  # in cells
    lines: np.ndarray
    n_empty: int  # the rows of delimiters only that were passed over

    def take(self, rows: np.ndarray | slice) -> "Records":
        return self._replace(
            starts=self.starts[rows], stops=self.stops[rows], lengths=self.lengths[rows], lines=self.lines[rows]
        )

    def cells(self, width: int) -> pl.DataFrame:
        """Shorter rows are filled up with nulls."""
        names = list(map(str, range(width)))
        runs = np.flatnonzero(self.starts != np.append(-1, self.stops[:-1]))
        bounds = zip(self.starts[runs].tolist(), np.roll(self.stops, 1)[np.roll(runs, -1)].tolist(), strict=True)
        header, view = self.delimiter.decode().join(f'"{name}"' for name in names) + "\n", memoryview(self.data)
        data = b"".join([header.encode(), *(view[start:stop] for start, stop in bounds)])
        return pl.read_csv(data, separator=self.delimiter.decode(), infer_schema=False)


def read_records(text: Text, delimiter: str, usual_size: int, noticed: bool = False) -> Iterator[Records]:
    """In blocks of about `usual_size` bytes. `noticed` suppresses the notice about quotes."""
    given, size, n_skipped = delimiter.encode(), 0, 0
    mark = given if len(given) == 1 else b"\x1f"
    while True:
        first_line, data = text.line, text.read(size or usual_size)
        if not data:
            return
        if not size and (end := _bounded_end(data, given[-1])) < len(data):
            text.unread(data[end:])
            data = data[:end]
        data = data if given == mark else data.replace(given, mark)
        if mark == b" ":
            data = re.sub(_SPARE_SPACES, rb"\1", data)
        while (marks := _marks(data, mark)) is None:
            data = _mended(data, mark, text.source, first_line)
        places, quoted = marks
        codes = np.frombuffer(data, np.uint8)
        line_ends = np.flatnonzero(codes[places] == _NEWLINE)
        last_lines = np.flatnonzero(~quoted[line_ends])  # of each row
        if len(last_lines) == 0:
            if 2 * len(data) > limits.MAX_LINE_BYTES or not (more := text.read(len(data))):
                raise DataError(f"{text.source}, line {first_line}: a quote is not closed. {_ADVICE}")
            size = len(data) + len(more)
            text.unread(data + more)
            continue
        size, ends = 0, line_ends[last_lines]
        stops = places[ends] + 1
        text.unread(data[stops[-1] :])
        starts, first_lines = np.append(0, stops[:-1]), np.append(0, last_lines[:-1] + 1)
        lengths = np.diff(ends - np.searchsorted(np.flatnonzero(quoted), ends), prepend=-1)
        if len(last_lines) <= last_lines[-1]:
            spans = last_lines + 1 - first_lines
            pieces = np.diff(line_ends[: last_lines[-1] + 1], prepend=-1)
            rowlike = np.logical_and.reduceat(pieces == np.repeat(lengths, spans), first_lines) & (lengths > 1)
            noticed = _check_quotes(spans * rowlike, first_line + first_lines, text.source, noticed)
        empty = _empty(codes, starts, stops, mark)
        if (n_skipped := n_skipped + int(empty.sum())) > limits.MAX_EMPTY_ROWS:
            raise DataError(f"{text.source} has more than {limits.MAX_EMPTY_ROWS:,} empty lines, which is the limit.")
        n_empty = int(np.count_nonzero(empty & (stops - starts > 1)))
        yield Records(data[: stops[-1]], mark, starts, stops, lengths, first_line + first_lines, n_empty).take(~empty)


def _bounded_end(data: bytes, delimiter: int) -> int:
    """Where to end a block whose cells or lines are so short that they would take far more memory than its bytes."""
    codes = np.frombuffer(data, np.uint8)
    cost = np.count_nonzero(codes == delimiter) + _CELLS_PER_LINE * np.count_nonzero(codes == _NEWLINE)
    return data.find(b"\n", len(data) * _MAX_CELLS // max(int(cost), _MAX_CELLS)) + 1 or len(data)


def _marks(data: bytes, delimiter: bytes) -> tuple[np.ndarray, np.ndarray] | None:
    """Where the delimiters and line ends are, and which of them are in quotes. None if the data needs mending."""
    codes = np.frombuffer(data, np.uint8)
    is_mark = (codes == delimiter[0]) | (codes == _NEWLINE)
    if _QUOTE not in data:
        places = np.flatnonzero(is_mark)
        return places, np.zeros(len(places), bool)
    is_mark |= codes == _QUOTE
    places = np.flatnonzero(is_mark)
    is_quote = codes[places] == _QUOTE
    quotes = places[is_quote]
    if not (is_mark[quotes[::2] - 1].all() and is_mark[quotes[1::2] + 1].all()):
        return None
    others = ~is_quote
    return places[others], np.logical_xor.accumulate(is_quote)[others]


def _mended(data: bytes, delimiter: bytes, source: str, first_line: int) -> bytes:
    """Without spaces round quotes, and with "" for a quote in a bare cell (5" nail) or after R's backslash."""
    ends, pad = re.escape(delimiter) + rb"\n", b"" if delimiter == b" " else b" *+"
    closing = rb'"%s(?=[%s])' % (pad, ends)
    cell = (
        rb'(?<![^%s])(?:%s"(?:(?P<quoted>%s)%s|(?P<slashed>(?:\\"|[^"\n])*+)%s|(?P<open>%s)\Z|(?P<bad>))'
        rb'|(?P<bare>[^"%s]*+"[^%s]*+))'
    ) % (ends, pad, _IN_QUOTES, closing, closing, _IN_QUOTES, ends, ends)

    def mend(match: re.Match[bytes]) -> bytes:
        form = str(match.lastgroup)
        if form == "bad":
            line = first_line + data.count(b"\n", 0, match.start())
            raise DataError(f"{source}, line {line}: a quote is not closed, or text follows a closing one. {_ADVICE}")
        quote = {"slashed": b'\\"', "bare": b'"'}.get(form, b'""')
        return b'"' + match[form].replace(quote, b'""') + b'"' * (form != "open")

    return re.sub(cell, mend, data)


def _empty(codes: np.ndarray, starts: np.ndarray, stops: np.ndarray, delimiter: bytes) -> np.ndarray:
    is_blank = np.zeros(256, bool)
    is_blank[list(delimiter + b' \t"\n')] = True
    empty = np.logical_and.reduce(
        [is_blank[codes[np.clip(at, starts, stops - 1)]] for at in (starts, starts + 1, stops - 3)]
    )
    return np.logical_and.reduceat(is_blank[codes[: stops[-1]]], starts) if empty.any() else empty


def _check_quotes(rowlike_lines: np.ndarray, lines: np.ndarray, source: str, noticed: bool) -> bool:
    """Two stray quotes, such as ditto marks, make one cell of all the rows between them."""
    line, span = lines[rowlike_lines.argmax()], rowlike_lines.max()
    if span > _MAX_ROWLIKE_LINES:
        last = line + span - 1
        raise DataError(f"{source}, line {line}: a quote takes all rows up to line {last} into one cell. {_ADVICE}")
    if span > 1 and not noticed:
        message = f"{source}, line {line}, and perhaps later: a quote joins {span} lines that look like rows."
        notice(f"{message} {_ADVICE}")
    return noticed or span > 1
