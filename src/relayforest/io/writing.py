"""Writing CSV that a spreadsheet opens safely."""

from collections.abc import Mapping
from typing import IO, Any

import polars as pl

_FORMULA = r"^(?:\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])"
_HARMLESS = r"^(?:[+-]+|[+-]\d*[.,]?\d+(?:[eE][+-]?\d+)?)$"


def write_csv(file: IO[bytes], columns: Mapping[str, Any], header: bool = True) -> None:
    """Write these columns as UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if header:
        names = _inert(pl.Series(list(columns), dtype=pl.String))
        _write(file, [names.slice(position, 1) for position in range(len(names))])
    _write(file, [_inert(pl.Series(values)) for values in columns.values()])


def _write(file: IO[bytes], columns: list[pl.Series]) -> None:
    frame = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
    file.write(frame.write_csv(include_header=False).encode())


def _inert(values: pl.Series) -> pl.Series:
    if values.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return values
    texts = values.cast(pl.String)
    risky = texts.str.contains(_FORMULA) & ~texts.str.contains(_HARMLESS)
    return ("'" + texts).zip_with(risky.fill_null(False), texts)
