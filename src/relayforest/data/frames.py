"""Arrays, lists and data frames, as a Table. Numeric data is viewed where it lies, not copied."""

import datetime
import decimal
import math
import numbers
import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from relayforest import limits
from relayforest.data.checks import check_distinct, check_level_count, check_shape
from relayforest.data.names import text_of
from relayforest.data.table import Column, Levels, MatrixColumns, Numbers, Table
from relayforest.data.units import DURATIONS
from relayforest.errors import DataError

if TYPE_CHECKING:
    import polars as pl

_NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)
_FEW_ROWS = 2000  # Up to this many, plain Python is faster than a call to Polars.
_SECOND = np.timedelta64(1, "s")
_NUMPY_UNITS = dict(zip("YMWDhm", DURATIONS, strict=False))


def as_table(X: Any, source: str = "X") -> Table:
    """A matrix, a list of rows, or a pandas, Polars or Arrow frame. Unnamed columns are x0, x1, ..."""
    frame = _as_frame(X, source)
    matrix = _as_matrix(X, source) if frame is None else frame
    n_rows, n_columns = matrix.shape
    if n_columns == 0:
        raise DataError(f"{source} has 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is required.")
    check_shape(n_rows, n_columns, source)
    names = (None if frame is None else column_names(frame)) or default_names(n_columns)
    check_distinct(names, source)
    if frame is None:
        columns = [_numbers_if_spelled(values) for values in matrix.T]
    else:
        columns = [series for _, series in frame.items()] if _is_pandas(frame) else frame.get_columns()
    stored = {name: as_column(values, name) for name, values in zip(names, columns, strict=True)}
    is_by_row = frame is None and matrix.dtype.kind in "biuf" and matrix.flags.c_contiguous
    return Table(MatrixColumns(stored, matrix) if is_by_row else stored, n_rows, source)


def as_column(values: Any, name: str) -> Column:
    """A vector, a list, or a pandas, Polars or Arrow series. Nulls of every kind, and empty text, are missing."""
    if _is_pandas(values) and values.ndim == 1:
        return _from_pandas(values, name)
    if _library(values) in ("polars", "pyarrow") and not hasattr(values, "columns"):
        import polars as pl

        return _from_polars(pl.Series(values), name)
    array = _as_array(values, name)
    if array.ndim != 1:
        raise DataError(f"{name} should be a 1d array, with one value a row, but has the shape {array.shape}.")
    return _from_array(array, name)


def column_names(X: Any) -> list[str] | None:
    """The names that a frame gives its columns; None for an array, or a frame whose columns are only numbered."""
    if _library(X) == "polars" and hasattr(X, "collect_schema"):  # a lazy frame warns about `columns`
        return X.collect_schema().names()
    names = list(getattr(X, "column_names" if _library(X) == "pyarrow" else "columns", ()))
    return [str(name) for name in names] if any(isinstance(name, str) for name in names) else None


def default_names(n_columns: int) -> list[str]:
    return [f"x{position}" for position in range(n_columns)]


def levels_from(codes: np.ndarray, texts: Sequence[str | None], name: str | None = None) -> Levels:
    """Levels in sorted order, from positions in `texts` (-1 where missing). Texts may repeat or be missing.

    A column that is named here is held to the limit on levels.
    """
    names = sorted(dict.fromkeys(filter(None, texts)))  # in their own order, which is often sorted already
    if name is not None:
        check_level_count(len(names), name)
    position: dict[str | None, int] = dict(zip([None, "", *names], [-1, *range(-1, len(names))], strict=True))
    recode = np.array([*map(position.__getitem__, texts), -1], np.int32)
    return Levels(recode[codes], tuple(names))


def factorize(texts: "pl.Series") -> tuple[np.ndarray, "pl.Series"]:
    """The position of each text among the distinct ones (-1 for null), and those, in order of appearance."""
    import polars as pl

    if len(texts) <= _FEW_ROWS:
        position: dict[str, int] = {}
        codes = [-1 if text is None else position.setdefault(text, len(position)) for text in texts.to_list()]
        return np.array(codes, np.int32), pl.Series(values=list(position), dtype=pl.String)
    distinct = texts.drop_nulls().unique(maintain_order=True)
    if len(distinct) == len(texts):
        return np.arange(len(texts), dtype=np.int32), distinct
    return texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy(), distinct


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _is_pandas(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series | pandas.Index)


def _as_frame(X: Any, source: str) -> Any:
    """A pandas frame as it is, any other frame as a Polars one, and None for what is not a frame."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    if _is_pandas(X):
        return X if X.ndim == 2 else None
    import narwhals as nw

    if _library(X) == "pyarrow":
        check_distinct(column_names(X) or (), source)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return frame.to_polars() if isinstance(frame, nw.DataFrame) else None


def _as_matrix(X: Any, source: str) -> np.ndarray:
    matrix = _as_array(X, source)
    if matrix.ndim != 2:
        raise DataError(
            f"Expected a 2D array of rows and columns, but {source} has {matrix.ndim} dimension(s). Reshape your data, "
            "with array.reshape(-1, 1) if it is one column or array.reshape(1, -1) if it is one row."
        )
    return matrix


def _as_array(values: Any, source: str) -> np.ndarray:
    if hasattr(values, "nnz"):
        if math.prod(values.shape) > limits.MAX_SPARSE_CELLS:
            raise DataError(f"{source} has more than {limits.MAX_SPARSE_CELLS:,} cells with its zeros, the limit.")
        return values.tocsc().toarray(order="F") if values.ndim == 2 else values.toarray()
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return np.where(values.mask, np.nan if values.dtype.kind in "biuf" else np.array(None), values.data)
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(f"The rows of {source} differ in length. Give None for a missing value.") from None
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)  # NumPy would turn the numbers beside a text into text
    return array


def _numbers_if_spelled(values: np.ndarray) -> np.ndarray:
    """Stacking text beside numbers makes a matrix of strings, whose numeric columns are still meant as numbers."""
    if values.dtype.kind != "U":
        return values
    try:
        return np.where(values == "", "nan", values).astype(np.float64)
    except ValueError:
        return values


def _from_array(values: np.ndarray, name: str) -> Column:
    match values.dtype.kind:
        case "b":
            return Numbers(values.view(np.uint8))
        case "i" | "u" | "f":
            usual = values.dtype.isnative and values.dtype not in (np.float16, np.longdouble)
            return Numbers(values if usual else values.astype(np.float64))
        case "M":
            return Numbers((values.astype("datetime64[us]") - np.datetime64(0, "us")) / _SECOND, "date")
        case "m":
            return _from_durations(values)
        case "c":
            raise DataError(f"Complex data not supported, in {name!r}. Give the real and imaginary parts as columns.")
        case _:
            return _from_objects(values.tolist(), name)


def _from_durations(values: np.ndarray) -> Numbers:
    """Steps of a second or less are only a precision, and pandas and Polars show such durations in days."""
    step: Any = np.datetime_data(values.dtype)[0]
    if unit := _NUMPY_UNITS.get(step):
        return Numbers(values / np.timedelta64(1, step) * DURATIONS[unit], "number", "seconds", unit)
    return Numbers(values / _SECOND, "number", "seconds", "days")


def _from_objects(values: list[Any], name: str) -> Column:
    """Every pass over the rows is one of Python's built-ins; only the distinct values are looked at."""
    types = set(map(type, values))
    if types <= {float, int, bool, type(None)}:
        fits = types == {int} and max(map(abs, values)) < 2**63
        return Numbers(np.array(values, np.int64) if fits else _floats(values, name))
    if not all(issubclass(kind, Hashable) for kind in types):
        values = [value if isinstance(value, Hashable) else str(value) for value in values]
    position = {value: code for code, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(position.__getitem__, values), np.int32, len(values))
    distinct = [None if _is_null(value) else value for value in position]
    present = [value for value in distinct if value is not None]
    if all(isinstance(value, _NUMBER_TYPES) for value in present):
        return Numbers(_floats(distinct, name)[codes])
    if all(isinstance(value, datetime.date | np.datetime64) for value in present):
        return _from_array(np.array([_in_utc(value) for value in distinct], "datetime64[us]")[codes], name)
    if all(isinstance(value, datetime.timedelta) for value in present):
        return _from_array(np.array(distinct, "timedelta64[us]")[codes], name)
    return _as_levels(codes, distinct, name)


def _floats(values: list[Any], name: str) -> np.ndarray:
    try:
        return np.array(values, np.float64)
    except (OverflowError, ValueError):
        raise DataError(f"Column {name!r} has a number past 1e308, the largest there can be. Correct it.") from None


def _as_levels(codes: np.ndarray, distinct: list[Any], name: str) -> Levels:
    decoded = (value.decode(errors="backslashreplace") if isinstance(value, bytes) else value for value in distinct)
    return levels_from(codes, [None if value is None else text_of(value) for value in decoded], name)


def _is_null(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _in_utc(moment: Any) -> Any:
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(moment, "tzinfo", None) else moment


def _from_pandas(series: Any, name: str) -> Column:
    if isinstance(series.dtype, np.dtype):
        return _from_array(series.to_numpy(), name)
    if series.dtype.kind in "biuf":
        return _from_array(series.to_numpy(np.float64, na_value=np.nan) if series.hasnans else series.to_numpy(), name)
    if getattr(series.dtype, "tz", None):
        return _from_array(series.to_numpy("datetime64[us]"), name)
    if hasattr(series.dtype, "pyarrow_dtype"):
        return as_column(series.array.__arrow_array__(), name)
    codes, distinct = series.factorize()
    return _as_levels(codes, distinct.tolist(), name)


def _from_polars(series: "pl.Series", name: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if dtype.is_nested():
        raise DataError(f"Column {name!r} holds lists or records. Give each part its own column, or leave it out.")
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        codes, distinct = factorize(series.cast(pl.String))
        return levels_from(codes, distinct.to_list(), name)
    if dtype == pl.Time:
        return Numbers(series.to_physical().cast(pl.Float64).to_numpy() / 1e9, "number", "seconds", "seconds")
    # NumPy has no integers of 128 bits, and Polars would give small ones with nulls as float32.
    is_whole = dtype.is_integer() or dtype == pl.Boolean
    if dtype in (pl.Null, pl.Decimal) or (is_whole and (series.has_nulls() or "128" in str(dtype))):
        series = series.cast(pl.Float64)
    return _from_array(series.to_numpy(), name)
