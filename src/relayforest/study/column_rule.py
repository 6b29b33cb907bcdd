"""What a study says about one column."""

import datetime
import math
from collections.abc import Sequence

import msgspec
import numpy as np

from relayforest.data.frames import levels_from
from relayforest.data.names import match_names, number_in
from relayforest.data.table import Column, Kind, Levels, Numbers
from relayforest.data.units import DURATIONS
from relayforest.digits import significant
from relayforest.errors import DataError
from relayforest.io.strays import DATES_ADVICE, advice_on


class ColumnRule(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Applied in the order `missing`, `map`, `kind`. What comes out must be among `levels`, or within `range`."""

    kind: Kind | None = None  # None: as the cells have it
    missing: tuple[str, ...] = ()  # numbers as `text_of` writes them; dates as seconds since 1970
    map: dict[str, str] = {}
    levels: tuple[str, ...] = ()
    range: tuple[float, float] | None = None  # both ends are allowed
    unit: str | None = None  # An outcome is converted to it. A feature's is only shown.
    reference: str | None = None  # the level against which a formula's regression holds the others

    @property
    def missing_numbers(self) -> list[float]:
        return [number for number in map(number_in, self.missing) if number is not None]

    @property
    def recodes(self) -> bool:
        return bool(self.missing or self.map)

    @property
    def reads_text(self) -> bool:
        """Whether a file's cells must be read as they are written."""
        return self.kind == "text" or bool(self.map) or len(self.missing_numbers) < len(self.missing)

    def apply(self, column: Column, place: str) -> Column:
        if isinstance(column, Numbers) and self.kind != "text" and not self.map:
            if self.missing_numbers:
                codes = _as_precise(self.missing_numbers, column)
                gone = np.isin(column.values, [codes, codes * DURATIONS.get(column.written_in, 1)])  # `9999 days`
                column = column.with_values(np.where(gone, np.nan, column.values))
        else:
            column = self._recoded(column.as_levels().used(), place)
        if self.kind in (None, column.kind):
            return column
        if not column.missing().all():
            texts = [text for text in column.as_levels().names if number_in(text) is None]
            cause = DATES_ADVICE if column.kind == "date" else self.kind == "number" and advice_on(texts)
            advice = cause or "Correct its other cells, or list them in `missing`."
            raise DataError(f"{place} must hold {self.kind}s under the study, and some cell does not. {advice}")
        return Numbers(np.full(len(column.missing()), np.nan), "date" if self.kind == "date" else "number")

    def breaches(self, column: Column) -> np.ndarray | None:
        """Which cells, with the rule applied, it does not allow. None if it allows any."""
        if isinstance(column, Levels):
            return (column.positions_in(self.levels) < 0) & ~column.missing() if self.levels else None
        if self.range is None:
            return None
        least, most = _as_precise(self.range, column)
        return (column.values < least) | (column.values > most)

    def in_words(self) -> dict[str, str]:
        def shown(value: float | str) -> str:
            if self.kind != "date":
                return value if isinstance(value, str) else significant(value, 15)
            moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=float(value))
            return str(moment).removesuffix(" 00:00:00")

        return {
            "kind": (self.kind or "as found") + (f" ({self.unit})" if self.unit else ""),
            "allowed": " to ".join(map(shown, self.range)) if self.range else ", ".join(self.levels) or "any",
            "missing": ", ".join(map(shown, self.missing)),
            "map": ", ".join(f"{old} as {new}" for old, new in self.map.items()),
        }

    def _recoded(self, column: Levels, place: str) -> Column:
        meanings = {**dict(zip(self.levels, self.levels, strict=True)), **self.map, **dict.fromkeys(self.missing, "")}
        known = list(meanings)
        positions = match_names(column.names, known)
        texts = [name if at < 0 else meanings[known[at]] for name, at in zip(column.names, positions, strict=True)]
        if self.kind == "number" or (self.kind is None and self.reads_text):
            numbers = [number_in(text) if text else math.nan for text in texts]
            if None not in numbers:
                values = np.array([*numbers, math.nan])
                values[np.isin(values, self.missing_numbers) & (np.array([*positions, 0]) < 0)] = math.nan
                return Numbers(values[column.codes])
        if self.kind == "number":
            from relayforest.io.durations import as_durations  # it needs Polars

            if durations := as_durations(texts, column.codes):
                return durations
        return levels_from(column.codes, texts, place)


def _as_precise(numbers: Sequence[float], column: Numbers) -> np.ndarray:
    """In a column of float32, 0.1 is a little more than the study's 0.1."""
    with np.errstate(over="ignore"):
        return np.array(numbers, np.float32 if column.values.dtype == np.float32 else np.float64)
