"""One open table file, for every command and for sites: its header, and its rows whole or in chunks."""

import io
import os
import re
import sys
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from relayforest.errors import DataError, Notice, SettingsError
from relayforest.io.cells import CellReader
from relayforest.io.formats import open_contents, reporting_damage
from relayforest.io.layout import Batch
from relayforest.io.spellings import tidy, with_points
from relayforest.tables.checks import check_distinct, check_shape
from relayforest.tables.frames import default_names
from relayforest.tables.names import match_names
from relayforest.tables.options import ReadOptions
from relayforest.tables.table import Kind, Table

Path = str | os.PathLike[str]
DEFAULT_OPTIONS = ReadOptions()
_CHUNK_CELLS = 2_000_000


class Chunk(NamedTuple):
    features: Table
    kept: dict[str, pl.Series]  # as the file has them


@contextmanager
def open_table(path: Path, options: ReadOptions = DEFAULT_OPTIONS) -> Iterator["TableFile"]:
    with ExitStack() as stack:
        if path == "-":
            stream = io.BufferedReader(cast(Any, sys.stdin.buffer))
            stack.callback(stream.detach)
            yield TableFile(stream, options, "standard input")
        else:
            yield TableFile(stack.enter_context(open(path, "rb")), options, os.fspath(path))


class TableFile:
    """An open file whose header is known. Its rows can be read once: whole, or in chunks."""

    def __init__(self, file: io.BufferedReader, options: ReadOptions, source: str) -> None:
        self.source, self._file, self._options = source, file, options
        with reporting_damage(source):
            self._contents = open_contents(file, options, source)
        header = self._contents.header
        self.names = [name or default for name, default in zip(header, default_names(len(header)), strict=True)]
        if options.naming:
            self.names = options.naming.renamed(self.names)
        check_distinct(self.names, source)
        self._positions = {name: position for position, name in enumerate(self.names)}
        self._cells = CellReader(self._contents, options, source)
        self.empty_rows = 0  # skipped so far: rows of delimiters only

    def find(self, reference: str) -> str:
        """The column with this name in any case, or else at this position (from 1), or the `first` or `last`."""
        if found := self.find_all([reference]):
            return found[0]
        option = "--delimiter" if self._contents.delimiter else "--sheet"
        alone = f" It has one column only: check {option}." if len(self.names) == 1 else ""
        unnamed = f" Without a header, give a position from 1 to {len(self.names)}, or 'last'."
        hint = " Check the spelling and the header row." if any(self._contents.header) else unnamed
        raise DataError(f"{self.source} has no column {reference!r}.{alone or hint}")

    def find_all(self, references: Iterable[str]) -> list[str]:
        """As `find`, passing over those that this file lacks."""
        found = []
        for reference in map(tidy, references):
            position = match_names([reference], self.names)[0]
            if position < 0:
                numbered = int(reference) if reference.isdecimal() else 0
                position = {"first": 1, "last": len(self.names)}.get(reference, numbered) - 1
            if 0 <= position < len(self.names):
                found.append(self.names[position])
        return found

    def read(self, text: Sequence[str] = (), kinds: Mapping[str, Kind] | None = None) -> Table:
        """Every row. The `text` columns are levels whatever they hold.

        With a model's `kinds`, the other columns are those that it names, under its names, read as those kinds.
        """
        known: dict[str, Kind] = {self.find(reference): "text" for reference in text}
        if kinds is not None:
            wanted = self._match(kinds, known)
            if clash := [name for name, own in wanted.items() if own in known]:
                raise SettingsError(f"Column {clash[0]!r} is a feature of the model, not a label or a site column.")
            return self._table(_joined(self._batches()), wanted | {name: name for name in known}, {**kinds, **known})
        options = self._options
        dropped = set(self.find_all(options.drop)) - set(known)
        if options.naming and options.naming.only is not None:
            dropped |= set(self.names) - {*self.find_all([*options.naming.only, *options.numeric]), *known}
        known = dict.fromkeys(self.find_all(options.numeric), "number") | known  # type: ignore[assignment]
        known |= dict.fromkeys(self.find_all(options.categorical), "text")
        table = self._table(_joined(self._batches()), {name: name for name in self.names if name not in dropped}, known)
        blank = (name for name in table.names if name not in known and self.heading(name) == "")
        return table.without(*(name for name in blank if table[name].missing().all()))

    def chunks(self, kinds: Mapping[str, Kind], keep: Sequence[str] = ()) -> Iterator[Chunk]:
        """A model's columns, some rows at a time. There is at least one chunk, though it may have no row."""
        kept = [self.find(reference) for reference in keep]
        wanted = self._match(kinds, kept)
        for batch in _regrouped(self._batches(whole=False)):
            carried = {name: with_points(batch.cells.to_series(self._positions[name])) for name in kept}
            yield Chunk(self._table(batch, wanted, kinds), carried)

    def heading(self, name: str) -> str | None:
        """What the header says above a column, or None if there is no header."""
        return None if self._options.header is False else self._contents.header[self._positions[name]]

    def share_read(self) -> float | None:
        """How far reading has come, from 0 to 1, if that can be known."""
        if self._contents.delimiter is None or not self._file.seekable():
            return None
        try:
            return self._file.tell() / max(os.fstat(self._file.fileno()).st_size, 1)
        except OSError:
            return None

    def _match(self, features: Iterable[str], others: Container[str]) -> dict[str, str]:
        """This file's name for each of a model's features. By position, apart from `others`, if names cannot tell."""
        names = list(features)
        found = np.array(match_names(names, self.names)) >= 0
        model_has_no_names = not found.any() and all(re.fullmatch(r"x\d+", name) for name in names)
        if model_has_no_names or not (found.all() or any(self._contents.header)):
            for own in self.names, [name for name in self.names if name not in others]:
                if len(own) == len(names):
                    message = f"The columns of {self.source} are matched by position: it, or the model, has no names."
                    warnings.warn(message, Notice, stacklevel=2)
                    return dict(zip(names, own, strict=True))
            raise DataError(
                f"{self.source} has {len(self.names)} columns, and the model {len(names)}. One of them has no names "
                "for its columns, so give the model's columns alone, in their order."
            )
        own = Table(dict.fromkeys(self.names), 0, self.source).find(map(tidy, names))  # type: ignore[arg-type]
        return dict(zip(names, own, strict=True))

    def _batches(self, whole: bool = True) -> Iterator[Batch]:
        n_rows = 0
        with reporting_damage(self.source):
            for batch in self._contents.batches:
                if batch.cells.columns[0] == "0" and set(batch.cells.dtypes) == {pl.String}:
                    batch = self._without_repeated_header(self._without_empty_rows(batch))
                n_rows += len(batch.lines)
                check_shape(n_rows if whole else 0, len(self.names), self.source)
                yield batch

    def _without_empty_rows(self, batch: Batch) -> Batch:
        rest = _without_rows_like(batch, [""] * len(self.names))
        self.empty_rows += len(batch.lines) - len(rest.lines)
        return rest

    def _without_repeated_header(self, batch: Batch) -> Batch:
        """Files that were joined end to end have it again. In one column, a cell may equal its name by chance."""
        header = self._contents.header
        rest = _without_rows_like(batch, header) if len(header) > 1 and any(header) else batch
        if rest is not batch:
            place = f"{self.source}, {self._contents.unit} {np.setdiff1d(batch.lines, rest.lines)[0]}"
            warnings.warn(f"{place}: the header comes again, and is skipped wherever it does.", Notice, stacklevel=2)
        return rest

    def _table(self, batch: Batch, wanted: Mapping[str, str], kinds: Mapping[str, Kind]) -> Table:
        cells = {name: batch.cells.to_series(self._positions[own]) for name, own in wanted.items()}
        return Table(self._cells.read(cells, kinds, batch.lines), len(batch.lines), self.source)


def _without_rows_like(batch: Batch, cells: Sequence[str]) -> Batch:
    alike = np.arange(len(batch.lines))
    for column, cell in zip(batch.cells.iter_columns(), cells, strict=True):
        texts = column.gather(alike).str.strip_chars().str.strip_prefix("\ufeff").fill_null("")
        alike = alike[(texts.str.to_lowercase() == cell.lower() if cell else texts == "").to_numpy()]
        if not len(alike):
            return batch
    others = np.ones(len(batch.lines), bool)
    others[alike] = False
    return Batch(batch.cells.filter(others), batch.lines[others])


def _joined(batches: Iterable[Batch]) -> Batch:
    cells, lines = zip(*batches, strict=True)
    return Batch(pl.concat(cells, rechunk=False), np.concatenate(lines))


def _regrouped(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Join small batches: more rows hold more clues to a convention."""
    waiting: list[Batch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(each.cells.height * each.cells.width for each in waiting) >= _CHUNK_CELLS:
            yield _joined(waiting)
            waiting = []
    if waiting:
        yield _joined(waiting)
