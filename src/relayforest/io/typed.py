"""Columns that arrive with a type, from Parquet or a statistics package."""

import numpy as np
import polars as pl

from relayforest.data.frames import as_column
from relayforest.data.table import Column, Numbers
from relayforest.io.dates import DAY

SERIAL_NOTICE = "its numbers are read as a spreadsheet's dates, in which 43831 is 1 January 2020."
_SERIAL_OF_1970, _SERIALS = 25569, (3000, 80_000)  # from 1908 to 2119: past any year, and short of 20200101


def typed_column(series: pl.Series, name: str) -> Numbers | None:
    """None for text."""
    if series.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
        return None
    column = as_column(series, name)
    return column if isinstance(column, Numbers) else None


def as_texts(series: pl.Series, name: str) -> pl.Series:
    if (dtype := series.dtype) == pl.String:
        return series
    if dtype.is_nested() or dtype in (pl.Binary, pl.Duration):
        levels = as_column(series, name).as_levels()
        return pl.Series([*levels.names, None], dtype=pl.String).gather(levels.codes)
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        series = series.to_physical().cast(pl.Datetime(dtype.time_unit))
    return series.cast(pl.String)


def serial_dates(column: Column) -> Numbers | None:
    """The dates that these numbers are in a spreadsheet, if they can be."""
    if not isinstance(column, Numbers) or column.kind == "date" or column.missing().all():
        return None
    if not _SERIALS[0] <= np.nanmin(column.values) <= np.nanmax(column.values) <= _SERIALS[1]:
        return None
    return Numbers(np.rint((column.values.astype(np.float64) - _SERIAL_OF_1970) * DAY), "date")
