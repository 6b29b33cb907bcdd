"""Deciding what the cells of each column are: numbers, dates or text, and in which convention."""

import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np
import polars as pl

from relayforest import limits
from relayforest.errors import DataError, Notice
from relayforest.io.dates import has_short_years, parse_dates, parse_times
from relayforest.io.identifiers import is_named_as_id
from relayforest.io.layout import Contents
from relayforest.io.spellings import (
    CURRENCIES,
    is_missing,
    is_missing_among_numbers,
    level_text,
    parse_numbers,
    parse_truths,
)
from relayforest.io.texts import Texts, packed
from relayforest.tables.frames import as_column, factorize, levels_from
from relayforest.tables.options import ReadOptions
from relayforest.tables.table import Column, Kind, Levels, Numbers

_PARSERS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "point": partial(parse_numbers, point="."),
    "comma": partial(parse_numbers, point=","),
    "truth": parse_truths,
    "time": parse_times,
    **{order: partial(parse_dates, order=order) for order in ("dmy", "mdy", "ymd")},
}
_DATE_ORDERS = ("dmy", "mdy", "ymd")
_FEW_CODES = 12
_NOT_PLAIN = re.compile(r"[^-+.\deE\n]")
_SURE_POINT = re.compile(r"\.(?:\d\d?|\d{4,})$|^-?(?:0|\d{4,})\.", re.MULTILINE)


@dataclass
class _Undecided:
    """A column that two conventions read differently, such as 1.234 or 03/04/2020."""

    values: dict[str, np.ndarray]
    line: int
    example_has: str  # the mark in the first cell on which they differ


def _in_other_units(texts: Texts, values: np.ndarray) -> np.ndarray:
    """The texts that are not in the column's first unit. Beside 12%, 0.15 is a share, but 15 may lack its sign."""
    units = [has for sign in CURRENCIES + "%" if (has := texts.match(f"[{sign}]") & ~np.isnan(values)).any()]
    if units and (percent := texts.match("%")).any():
        units.append(~percent & (np.abs(values) > 1))
    return np.any(units[1:], axis=0)


class CellReader:
    """Reads the batches of one file. It remembers each column's convention, so that later batches agree."""

    def __init__(self, contents: Contents, options: ReadOptions, source: str) -> None:
        self._options, self._source = options, source
        self._unit, self._delimiter = contents.unit, contents.delimiter
        self._numbers = [options.decimal] if options.decimal else ["point", "comma"]
        self._dates = [options.date_order] if options.date_order else ["dmy", "mdy"]
        self._is_missing = partial(is_missing, options=options)
        self._is_missing_number = partial(is_missing_among_numbers, options=options)
        self._possible: dict[str, list[str]] = {}  # for each column, the conventions that fit it so far

    def read(self, cells: Mapping[str, pl.Series], kinds: Mapping[str, Kind], lines: np.ndarray) -> dict[str, Column]:
        """A column that has no kind in `kinds` gets the one that its cells have."""
        ready = {name: self._ready(name, series, kinds.get(name)) for name, series in cells.items()}
        coded = {name: factorize(cells[name].cast(pl.String)) for name, column in ready.items() if column is None}
        parsed: dict[str, Column | _Undecided] = {}
        faults = []
        for (name, (codes, _)), texts in zip(
            coded.items(), packed([texts for _, texts in coded.values()]), strict=True
        ):
            kind = kinds.get(name) or (None if cells[name].dtype == pl.String else "text")
            try:
                parsed[name] = (
                    self._levels(name, codes, texts) if kind == "text" else self._parse(name, codes, texts, kind, lines)
                )
            except DataError as error:
                faults.append(str(error))
        if faults:
            raise DataError("\n".join(faults[:5] + [f"And {len(faults) - 5} more columns."] * (len(faults) > 5)))
        clues = {possible[0] for possible in self._possible.values() if len(possible) == 1}
        columns = {name: column or parsed[name] for name, column in ready.items()}
        return {
            name: self._decide(name, column, clues) if isinstance(column, _Undecided) else column
            for name, column in columns.items()
        }

    def _ready(self, name: str, series: pl.Series, kind: Kind | None) -> Column | None:
        """The column, if its cells need not be looked at one by one."""
        if kind == "text" or series.dtype in (pl.Categorical, pl.Enum):
            return None
        if series.dtype == pl.String:
            return None if kind == "date" else self._plain_numbers(name, series)
        column = as_column(series, name)
        return self._without_codes_for_missing(column) if kind in (None, column.kind) else None

    def _plain_numbers(self, name: str, series: pl.Series) -> Column | None:
        """The quick way, for the usual column: whole numbers, or decimals whose point is beyond doubt."""
        head = "\n".join(filter(None, series.head(100).to_list()))
        if _NOT_PLAIN.search(head):
            return None
        has_point = "." in head
        if has_point and not (_SURE_POINT.search(head) and "point" in self._possible.get(name, self._numbers)):
            return None
        numbers = series.cast(pl.Float64 if has_point else pl.Int64, strict=False)
        if numbers.null_count() > series.null_count():
            return None
        if has_point:
            self._possible[name] = ["point"]
        return self._without_codes_for_missing(Numbers(numbers.to_numpy().astype(np.float64, copy=False)))

    def _without_codes_for_missing(self, column: Column) -> Column:
        """`--missing -999` also means -999.0."""
        if not self._options.missing or not isinstance(column, Numbers) or column.kind == "date":
            return column
        codes = pl.Series(self._options.missing).cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        return Numbers(np.where(np.isin(column.values, codes), np.nan, column.values))

    def _parse(
        self, name: str, codes: np.ndarray, texts: Texts, kind: Kind | None, lines: np.ndarray
    ) -> Column | _Undecided:
        """Try each convention on the column's distinct texts, which are in order of appearance."""
        present = ~texts.each(self._is_missing_number)
        if not present.any():
            if kind is None and not texts.each(self._is_missing).all():
                return self._levels(name, codes, texts)
            return Numbers(np.full(len(codes), np.nan), "date" if kind == "date" else "number")
        conventions = self._possible.get(name) or self._conventions(texts, present, kind)
        parsed = {way: np.where(present, texts.each(_PARSERS[way]), np.nan) for way in conventions}
        misfits = {way: present & np.isnan(values) for way, values in parsed.items()}

        def first_line(among_texts: np.ndarray) -> int:
            return int(lines[np.argmax(codes == np.argmax(among_texts))])

        if not (fitting := [way for way in conventions if not misfits[way].any()]):
            best = min(conventions, key=lambda way: misfits[way].sum(), default="")
            if kind is None and (not best or self._is_text(name, codes, texts, present, misfits[best])):
                return self._levels(name, codes, texts)
            raise self._stray(name, best, first_line(misfits[best]), int(misfits[best][codes[codes >= 0]].sum()), kind)
        self._possible[name] = fitting
        if fitting[0] in self._numbers and (others := _in_other_units(texts, parsed[fitting[0]])).any():
            raise DataError(
                f"{self._place(name, first_line(others))}: the column mixes currencies, or numbers with and without a "
                "per cent sign. Write its cells in one unit."
            )
        if fitting[0] in _DATE_ORDERS and has_short_years(texts.series.filter(present)):
            self._notice(name, "years of two digits are read as 1969 to 2068.")
        by_row = {way: np.append(parsed[way], np.nan)[codes] for way in fitting}
        differing = present & (parsed[fitting[0]] != parsed[fitting[-1]])
        if differing.any():
            example = texts.series[int(np.argmax(differing))]
            return _Undecided(by_row, first_line(differing), next((mark for mark in ".," if mark in example), ""))
        return self._numbers_in(fitting[0], by_row[fitting[0]])

    def _conventions(self, texts: Texts, present: np.ndarray, kind: Kind | None) -> list[str]:
        """Those worth trying: most columns of text have no cell that starts like a number or a date."""
        if kind is not None:
            return list(self._dates) if kind == "date" else [*self._numbers, "truth", "time"]
        marks = [
            (self._numbers, r"(?i)^[^\pL]*\d|^[+-]?inf"),
            (["truth"], "(?i)^(?:true|false)$"),
            (["time"], r"^\d\d?:"),
            (self._dates, r"\d[-/. ]+\d+[-/. ]+\d|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d"),
        ]
        return [way for ways, mark in marks if texts.match(mark)[present].any() for way in ways]

    def _is_text(self, name: str, codes: np.ndarray, texts: Texts, present: np.ndarray, words: np.ndarray) -> bool:
        """Is this mixture a set of categories, such as 1, 2, 3, more, and not measurements with a stray word?"""
        numbers = present & ~words
        counts = np.bincount(codes[codes >= 0], minlength=len(words))
        n_numbers, n_words = counts[numbers].sum(), counts[words].sum()
        if n_numbers <= n_words and numbers.sum() <= max(words.sum(), _FEW_CODES):
            return True
        if numbers.sum() <= _FEW_CODES and n_words >= max(3, n_numbers / 9):
            self._notice(name, "read as categories, since it has words among a few numbers. See --missing.")
            return True
        if texts.match(r"^[A-Za-z]{1,3}\d[\d.]*$")[words].sum() > _FEW_CODES:
            self._notice(name, "read as categories, since it has many codes with a letter among its numbers.")
            return True
        return counts.max() == 1 and is_named_as_id(name)

    def _decide(self, name: str, column: _Undecided, clues: set[str]) -> Column:
        ways = [way for way in column.values if way in clues]
        if len(ways) != 1:
            ways = self._customary(column)
        if not ways:
            question = (
                "is the day or the month first? Give --date-order dmy or --date-order mdy."
                if "dmy" in column.values
                else "is that a decimal mark or a thousands separator? Give --decimal point or --decimal comma."
            )
            raise DataError(f"{self._place(name, column.line)}: nothing in the file settles it: {question}")
        self._possible[name] = ways
        return self._numbers_in(ways[0], column.values[ways[0]])

    def _customary(self, column: _Undecided) -> list[str]:
        """03.04.2020 is day first everywhere; decimal commas go with semicolons, and never with commas."""
        if "dmy" in column.values:
            return ["dmy"] if column.example_has == "." else []
        return ["point"] if self._delimiter == "," or (self._delimiter != ";" and column.example_has == ".") else []

    def _numbers_in(self, convention: str, values: np.ndarray) -> Column:
        return self._without_codes_for_missing(Numbers(values, "date" if convention in _DATE_ORDERS else "number"))

    def _levels(self, name: str, codes: np.ndarray, texts: Texts) -> Levels:
        words, missing = texts.series.to_list(), texts.each(self._is_missing)
        if len(words) > limits.MAX_LEVELS and len(words) == np.count_nonzero(codes >= 0):
            return Levels(codes, tuple(words))  # IDs, which are about to be left out
        if "NA" in compress(words, missing) and not missing.all() and texts.match("^[A-Z]{2,4}$")[~missing].all():
            self._notice(name, "NA is read as missing. If it is a code like the others, give --not-missing NA.")
        comma = self._options.decimal == "comma" or self._delimiter == ";"
        names = [None if gone else level_text(text, comma) for text, gone in zip(words, missing, strict=True)]
        return levels_from(codes, [None if text in self._options.missing else text for text in names], name)

    def _stray(self, name: str, convention: str, line: int, count: int, kind: Kind | None) -> DataError:
        what, option = ("date", "--date-order") if convention in _DATE_ORDERS else ("number", "--decimal")
        more = f" (nor are {count - 1:,} more)" if count > 1 else ""
        like = "like the rest of the column" if kind is None else "as the column must be"
        categorical = f"; if the column holds categories, give --categorical {name!r}" if kind is None else ""
        return DataError(
            f"{self._place(name, line)}: this cell is not a {what} {like}{more}. Correct it, or check {option}. "
            f"If it stands for a missing value, give --missing WORD{categorical}."
        )

    def _place(self, name: str, line: int) -> str:
        return f"{self._source}, {self._unit} {line}, column {name!r}"

    def _notice(self, name: str, text: str) -> None:
        warnings.warn(f"{self._source}, column {name!r}: {text}", Notice, stacklevel=2)
