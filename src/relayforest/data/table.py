"""A table in memory, whatever file or frame it came from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, cast

import numpy as np

from relayforest.data.absent import lacked
from relayforest.data.conventions import Convention
from relayforest.data.names import match_names, number_in, text_of
from relayforest.errors import DataError, listed

Kind = Literal["number", "date", "text"]


class Labels:
    """Each row's outcome. One column of levels or numbers serves as it is, and other outcomes have a subclass."""

    unit = ""  # of its amounts

    def columns(self) -> "list[Column]":
        return [cast("Column", self)]

    def with_columns(self, columns: "Sequence[Column]") -> "Labels":
        return columns[0]

    def take(self, rows: np.ndarray) -> "Labels":
        return self.with_columns([column.take(rows) for column in self.columns()])

    def missing(self) -> np.ndarray:
        return np.any([column.missing() for column in self.columns()], axis=0)

    def classes(self) -> "Levels":
        """Each row's class, or the cause of its event."""
        return Levels(np.full(len(self.missing()), -1, np.int32), ())

    def amounts(self) -> np.ndarray:
        """Each row's number or time."""
        return np.full(len(self.missing()), np.nan)

    def strata(self) -> "Levels":
        """The groups for stratified sampling."""
        return self.classes()


@dataclass(frozen=True)
class Numbers(Labels):
    """Real values of any width, NaN where missing. Dates are seconds since 1970."""

    values: np.ndarray
    kind: Literal["number", "date"] = "number"
    unit: str = ""  # what the values count, if the cells or a study say so
    written_in: str = ""  # durations are read as seconds. This is the unit of all their cells, else days or MIXED

    def take(self, rows: np.ndarray) -> "Numbers":
        return self.with_values(self.values[rows])

    def with_values(self, values: np.ndarray) -> "Numbers":
        return Numbers(values, self.kind, self.unit, self.written_in)

    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    def amounts(self) -> np.ndarray:
        return self.values

    def strata(self) -> "Levels":
        ranks = np.searchsorted(np.sort(self.values), self.values)
        return Levels((4 * ranks // max(len(ranks), 1)).astype(np.int32), tuple("1234"))

    def as_numbers_if_all(self) -> "Numbers":
        return self

    def as_levels(self) -> "Levels":
        present = ~self.missing()
        distinct, inverse = np.unique(self.values[present], return_inverse=True)
        codes = np.full(len(self.values), -1, np.int32)
        codes[present] = inverse
        return Levels(codes, tuple(text_of(value) for value in distinct))


@dataclass(frozen=True)
class Levels(Labels):
    """Text, as int32 positions in `names`, -1 where missing. Names are distinct; some may have no row."""

    codes: np.ndarray
    names: tuple[str, ...]
    kind: Literal["text"] = "text"

    def take(self, rows: np.ndarray) -> "Levels":
        return Levels(self.codes[rows], self.names)

    def missing(self) -> np.ndarray:
        return self.codes < 0

    def classes(self) -> "Levels":
        return self

    def as_levels(self) -> "Levels":
        return self

    def as_numbers_if_all(self) -> "Numbers | Levels":
        """As numbers, if every cell that is not missing is one."""
        used = self.used()
        numbers = list(map(number_in, used.names))
        return self if None in numbers else Numbers(np.array([*numbers, np.nan])[used.codes])

    def used(self) -> "Levels":
        """Without the names that no row has."""
        if len(kept := np.flatnonzero(self.counts())) == len(self.names):
            return self
        recode = np.full(len(self.names) + 1, -1, np.int32)
        recode[kept] = np.arange(len(kept))
        return Levels(recode[self.codes], tuple(self.names[code] for code in kept))

    def positions_in(self, known: Sequence[str], *, singly: bool = False) -> np.ndarray:
        """Each row's position among these names, as int32; -1 where it is missing or none of them."""
        return np.array([*match_names(self.names, known, singly=singly), -1], np.int32)[self.codes]

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]


Column = Numbers | Levels


class MatrixColumns(dict[str, Column]):
    """The columns of a matrix of numbers that lies row by row. Several are read far sooner together than one by one."""

    def __init__(self, columns: Mapping[str, Column], matrix: np.ndarray) -> None:
        super().__init__(columns)
        self.matrix, self.places = matrix, {name: place for place, name in enumerate(columns)}


@dataclass(frozen=True)
class Table:
    """Named columns of one length. Taking rows copies no cell until a column is asked for."""

    stored: Mapping[str, Column]
    n_rows: int
    source: str = "the table"  # how errors name it
    rows: np.ndarray | None = field(default=None, repr=False)  # which of the stored rows it has; None for all
    ruled: bool = False  # whether a study's rules were applied to it and its labels, which must happen only once
    conventions: Mapping[Convention, float] | None = field(default=None, repr=False)  # of a file, with counts

    @property
    def names(self) -> list[str]:
        return list(self.stored)

    def __getitem__(self, name: str) -> Column:
        column = self.stored[name]
        return column if self.rows is None else column.take(self.rows)

    def find(self, wanted: Iterable[str]) -> list[str]:
        """This table's spelling of each wanted column."""
        if all(map(self.stored.__contains__, wanted := list(wanted))):
            return wanted
        if -1 in (found := match_names(wanted, names := self.names)):
            lacking = listed(map(repr, lacked(wanted, names)))
            raise DataError(f"{self.source} has no column {lacking}. Check the spelling and the header row.")
        return [names[position] for position in found]

    def take(self, rows: np.ndarray, source: str | None = None) -> Self:
        """The rows at these positions."""
        stored_rows = rows if self.rows is None else self.rows[rows]
        return replace(self, n_rows=len(rows), rows=stored_rows, source=source or self.source)

    def with_columns(self, names: Sequence[str]) -> Self:
        """With each of these columns that it lacks, missing in every row."""
        if all(map(self.stored.__contains__, names)) or not (lacking := lacked(names, self.names)):
            return self
        n_stored = self.n_rows if self.rows is None else int(self.rows.max(initial=-1)) + 1
        return replace(self, stored={**self.stored, **dict.fromkeys(lacking, Numbers(np.full(n_stored, np.nan)))})

    def levels_of(self, names: Sequence[str]) -> Iterator[Levels]:
        """These columns as text. One that the table lacks is missing in every row."""
        table = self.with_columns(names)
        return (table[own].as_levels() for own in table.find(names))

    def without(self, *names: str) -> Self:
        return replace(self, stored={name: column for name, column in self.stored.items() if name not in names})


def refuse_infinities(table: Table) -> None:
    for name in table.names:
        if isinstance(column := table[name], Numbers) and np.isinf(column.values).any():
            raise DataError(
                f"Column {name!r} of {table.source} contains infinity. Replace it by a number, or leave those "
                "cells empty."
            )
