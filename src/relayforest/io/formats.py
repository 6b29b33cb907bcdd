"""Opening a file, whose first bytes tell its format: Parquet, a workbook, or text, each perhaps gzipped."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import polars as pl

from relayforest.errors import DataError
from relayforest.io.delimited import open_delimited
from relayforest.io.layout import BATCH_CELLS, Batch, Contents
from relayforest.io.spellings import tidy
from relayforest.io.workbooks import open_workbook
from relayforest.tables.checks import check_shape
from relayforest.tables.options import ReadOptions

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_contents(file: io.BufferedReader, options: ReadOptions, source: str) -> Contents:
    stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    start = stream.peek(5)
    if not start.startswith((b"PAR1\x15", *_WORKBOOKS)):
        return open_delimited(stream, options, source)
    if stream is not file or not file.seekable():
        stream = io.BytesIO(stream.read())
    return open_workbook(stream, options, source) if start.startswith(_WORKBOOKS) else _open_parquet(stream, source)


@contextmanager
def reporting_damage(source: str) -> Iterator[None]:
    """The libraries' own messages may quote cells, so none is passed on."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError):
        raise DataError(f"{source} is damaged or cut short. Copy or export it again.") from None


def _open_parquet(stream: IO[bytes], source: str) -> Contents:
    scan = pl.scan_parquet(stream)
    header = [tidy(name) for name in scan.collect_schema()]
    n_rows = scan.select(pl.len()).collect().item()
    check_shape(n_rows, len(header), source)
    if not header:
        raise DataError(f"{source} is empty.")

    def batches() -> Iterator[Batch]:
        step = max(BATCH_CELLS // len(header), 10_000)
        for start in range(0, max(n_rows, 1), step):
            cells = scan.slice(start, step).collect()
            yield Batch(cells, np.arange(cells.height) + start + 1)

    return Contents(header, batches(), unit="row")
