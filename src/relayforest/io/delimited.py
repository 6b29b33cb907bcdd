"""CSV and its relatives, a block at a time.

Polars splits a block whose lines are all regular. It neither notices a short row nor says where a bad one is,
so any other block goes to the standard library's parser.
"""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

import numpy as np
import polars as pl

from relayforest import limits
from relayforest.errors import DataError, Notice, SettingsError
from relayforest.io.layout import HEAD_ROWS, Batch, Contents, Layout, Row, find_layout
from relayforest.tables.options import ReadOptions

BLOCK_CHARACTERS = 1 << 24
_MOST_ROWLIKE_LINES = 4  # in one cell: a note or an address may have a few by chance
_DELIMITERS = "\t;|,"  # the comma is last because decimal commas can be as regular as a delimiter


def open_delimited(stream: IO[bytes], options: ReadOptions, source: str) -> Contents:
    text = _Text(stream, options.encoding, source)
    for _ in islice(text.lines(), options.skip_rows or 0):
        pass
    start = text.line
    head = _head(text)
    delimiter = options.delimiter or _find_delimiter(head)
    rows = list(_rows(head, text, start, delimiter))
    layout = find_layout(rows, options, source)
    return Contents(layout.header, _batches(text, rows, layout, delimiter), delimiter)


class _Decoder(io.TextIOWrapper):
    def __del__(self) -> None:
        """The stream is for its opener to close."""


class _Text:
    """Decoded text with `\\n` for every line end, which knows the number of its next line."""

    def __init__(self, stream: IO[bytes], encoding: str, source: str) -> None:
        try:
            # Bad bytes come through as surrogates, so that the error can give their line.
            self._file = _Decoder(stream, encoding, errors="surrogateescape")
        except LookupError:
            raise SettingsError(f"There is no encoding {encoding!r}. Try cp1252, latin-1 or utf-16.") from None
        self.source = source
        self.line = 1
        self.quotes_noticed = False

    def read(self, at_least: int = 0) -> str:
        """Whole lines: one, or enough for so many characters."""
        try:
            start, end = self._file.read(at_least), self._file.readline(limits.MAX_LINE_CHARACTERS + 1)
            text = start + end
            if not text.isascii():
                text.encode()
        except UnicodeEncodeError as error:
            raise self._not_text(text.count("\n", 0, error.start)) from None
        except UnicodeError:
            raise self._not_text(0) from None
        if "\0" in text:
            raise self._not_text(text.count("\n", 0, text.index("\0")), " (it has a zero byte)")
        if len(end) > limits.MAX_LINE_CHARACTERS:
            raise DataError(f"{self.source} has a line past the limit of {limits.MAX_LINE_CHARACTERS:,} characters.")
        if self.line == 1:
            text = text.removeprefix("\ufeff")
        self.line += text.count("\n")
        return text

    def lines(self) -> Iterator[str]:
        return iter(self.read, "")

    def _not_text(self, lines_on: int, why: str = "") -> DataError:
        return DataError(
            f"{self.source}, line {self.line + lines_on}: this is not {self._file.encoding.upper()} text{why}. "
            "Save the file as UTF-8, or give its --encoding: Excel writes cp1252 in western Europe, or utf-16."
        )


def _head(text: _Text) -> list[str]:
    lines, size, filled = [], 0, 0
    for line in text.lines():
        lines.append(line)
        size, filled = size + len(line), filled + bool(line.strip())
        if filled >= HEAD_ROWS or (size > BLOCK_CHARACTERS and filled > 2):
            break
    return lines


def _find_delimiter(head: list[str]) -> str:
    """The one that cuts most lines into the same number of cells, if that is not a small part of the lines."""
    lines = [line for line in re.sub(r'"[^"]*"', "q", "".join(head)).split("\n") if line.strip()]

    def regular_lines(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
        return max(counts.values(), default=0)

    best = max(_DELIMITERS, key=regular_lines)
    return best if regular_lines(best) > len(lines) / 10 else ","


def _rows(lines: list[str], text: _Text, first_line: int, delimiter: str) -> Iterator[Row]:
    """The rows that start in these lines. A quoted cell may run on into the rest of the text."""
    padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
    trimmed: Iterable[str] = (padding.sub('"', line) if '" ' in line else line for line in chain(lines, text.lines()))
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True)
    while reader.line_num < len(lines):
        line = first_line + reader.line_num
        try:
            cells = next(reader)
        except csv.Error:
            raise DataError(
                f"{text.source}, line {line}: a quote is not closed, text follows a closing quote, or a cell has more "
                f'than {csv.field_size_limit():,} characters. Inside quotes, write a quote as "".'
            ) from None
        if first_line + reader.line_num > line + 1:
            _check_quotes(Row(line, cells), delimiter, text)
        yield Row(line, cells)


def _check_quotes(row: Row, delimiter: str, text: _Text) -> None:
    """Two stray quotes, such as ditto marks, make one cell of all the rows between them."""
    lines = delimiter.join(row.cells).split("\n")
    if len(row.cells) == 1 or any(line.count(delimiter) != len(row.cells) - 1 for line in lines):
        return
    place = f"{text.source}, line {row.line}"
    advice = 'Remove any stray quote, or put its cell in quotes and write it as "".'
    if len(lines) > _MOST_ROWLIKE_LINES:
        last = row.line + len(lines) - 1
        raise DataError(f"{place}: a quote takes all rows up to line {last} into one cell. {advice}")
    if not text.quotes_noticed:
        text.quotes_noticed = True
        message = f"{place}, and perhaps later: a quote joins {len(lines)} lines that look like rows. {advice}"
        warnings.warn(message, Notice, stacklevel=2)


def _batches(text: _Text, head: list[Row], layout: Layout, delimiter: str) -> Iterator[Batch]:
    yield layout.batch(head)
    while True:
        first_line, block = text.line, text.read(BLOCK_CHARACTERS)
        if not block:
            return
        yield _split_regular(block, first_line, layout, delimiter) or layout.batch(
            _rows(io.StringIO(block).readlines(), text, first_line, delimiter)
        )


def _split_regular(block: str, first_line: int, layout: Layout, delimiter: str) -> Batch | None:
    if layout.row_length != len(layout.header) or not delimiter.isascii() or delimiter == " ":
        return None
    lines = pl.Series(block.split("\n"), dtype=pl.String)
    filled = lines != ""
    lines = unquoted = lines.filter(filled)
    if '"' in block:
        escaped = f"\\x{ord(delimiter):02x}"
        cell = f'(?:"(?:[^"]|"")*"|[^"{escaped}]*)'
        if not lines.str.contains(f"^{cell}(?:{escaped}{cell})*$").all():
            return None
        unquoted = lines.str.replace_all('"[^"]*"', "")
    if lines.is_empty() or (unquoted.str.count_matches(delimiter, literal=True) != layout.row_length - 1).any():
        return None
    schema = {str(at): pl.String for at in range(layout.row_length)}
    cells = pl.read_csv(lines.str.join("\n").item().encode(), has_header=False, separator=delimiter, schema=schema)
    return Batch(cells, first_line + np.flatnonzero(filled.to_numpy()))
