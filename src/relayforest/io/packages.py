"""The files of SPSS, Stata and SAS, with their value labels and their codes for missing values."""

import math
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np
import polars as pl

from relayforest.data.checks import check_shape
from relayforest.data.names import text_of
from relayforest.data.options import ReadOptions
from relayforest.errors import DataError, MissingExtraError
from relayforest.io.layout import BLOCK_CELLS, Contents, RowBlock
from relayforest.io.spellings import tidy

PACKAGES = {  # the first bytes, and pyreadstat's name for the format
    rb"\$FL[23]@": "sav",
    rb"\xc1\xe2\xc3\xc9\xc9@\xe2\xd7\xe2\xe2|.{40}ASCII SPSS PORT": "por",
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": "dta",
    rb"HEADER RECORD\*{7}LIB": "xport",
    rb"\x00{12}\xc2\xea\x81\x60": "sas7bdat",
}
_MOST_CODES_IN_A_RANGE = 1000


def open_package(name: str, stream: IO[bytes], options: ReadOptions, source: str) -> Contents:
    try:
        import pyreadstat
    except ImportError:
        raise MissingExtraError("stats") from None
    read = partial(getattr(pyreadstat, f"read_{name}"), stream, output_format="dict")
    if options.encoding != "utf-8" and name != "por":
        read = partial(read, encoding=options.encoding)

    def checked(**arguments: Any) -> Any:
        stream.seek(0)
        try:
            return read(**arguments)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError):
            raise DataError(f"{source} is damaged, or needs its --encoding. Export it again, or as CSV.") from None

    about = checked(metadataonly=True, **({"user_missing": True} if name == "sav" else {}))[1]
    check_shape(about.number_rows or 0, about.number_columns, source)
    if not about.column_names:
        raise DataError(f"{source} is empty.")

    def blocks() -> Iterator[RowBlock]:
        columns = checked()[0].values()
        cells = pl.DataFrame([pl.Series(str(at), list(values), strict=False) for at, values in enumerate(columns)])
        step = max(BLOCK_CELLS // cells.width, 1)
        for start in range(0, max(cells.height, 1), step):
            part = cells.slice(start, step)
            yield RowBlock(part, np.arange(part.height) + start + 1)

    codes = {at: found for at, column in enumerate(about.column_names) if (found := _codes(about, column))}
    return Contents([tidy(column) for column in about.column_names], blocks(), codes=codes)


def _codes(about: Any, column: str) -> dict[str, str]:
    """pyreadstat blanks the missing ones. A model needs to know them, for the same codes in a CSV file."""
    labels = about.variable_value_labels.get(column, {})
    codes = {tidy(text_of(code)): tidy(label) for code, label in labels.items() if label.strip()}
    for ends in about.missing_ranges.get(column, ()):
        low, high = ends["lo"], ends["hi"]
        missing = [low] if low == high else [code for code in labels if low <= code <= high]
        if low != high and high - low < _MOST_CODES_IN_A_RANGE:
            missing += range(math.ceil(low), math.floor(high) + 1)
        codes |= dict.fromkeys(map(text_of, missing), "")
    return codes
