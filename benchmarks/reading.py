"""Seconds to read a table in each format beside pandas, and to take each kind of data frame. Part of speed.py."""

import gzip
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from public_tables import print_details, print_table

from relayforest.data.frames import as_table
from relayforest.data.options import ReadOptions
from relayforest.tables.reader import read_tables

SHAPES = (100, 20), (200_000, 20), (200, 5_000)
MOST_SHEET_CELLS = 400_000


def made_up(n_rows: int, n_columns: int) -> pl.DataFrame:
    """Decimals, whole numbers with gaps, and text with few and with many levels, in turn."""
    random = np.random.default_rng(0)
    kinds: list[Callable[[], pl.Series]] = [
        lambda: pl.Series(random.normal(size=n_rows).round(4)),
        lambda: pl.Series(random.integers(100, size=n_rows)).replace(0, None),
        lambda: "kind " + pl.Series(random.integers(5, size=n_rows)).cast(pl.String),
        lambda: pl.Series(random.normal(size=n_rows).round(2)),
        lambda: "town " + pl.Series(random.integers(min(1000, n_rows // 2), size=n_rows)).cast(pl.String),
    ]
    return pl.DataFrame({f"c{at}": kinds[at % len(kinds)]() for at in range(n_columns)})


def seconds(work: Callable[[], Any]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def reading(_: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _time_formats(Path(scratch))


def _time_formats(folder: Path) -> None:
    formats: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
        "plain.csv": (pl.DataFrame.write_csv, pd.read_csv),
        "plain.csv.gz": (
            lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode(), 1)),
            pd.read_csv,
        ),
        "quoted.csv": (partial(pl.DataFrame.write_csv, quote_style="non_numeric"), pd.read_csv),
        "decimal_commas.csv": (
            partial(pl.DataFrame.write_csv, separator=";", decimal_comma=True, null_value="NA"),
            partial(pd.read_csv, sep=";", decimal=","),
        ),
        "padded.csv": (
            lambda frame, path: path.write_text(frame.write_csv().replace(",", ", ")),
            partial(pd.read_csv, skipinitialspace=True),
        ),
        "table.parquet": (pl.DataFrame.write_parquet, pd.read_parquet),
        "table.xlsx": (pl.DataFrame.write_excel, partial(pd.read_excel, engine="calamine")),
    }
    rows, summary = [], []
    for n_rows, n_columns in SHAPES:
        whole, found = made_up(n_rows, n_columns), {}
        for name, (write, peer) in formats.items():
            frame = whole.head(MOST_SHEET_CELLS // n_columns) if name.endswith("xlsx") else whole
            write(frame, path := folder / name)
            ours, theirs = seconds(partial(read_tables, [path], ReadOptions())), seconds(partial(peer, path))
            rows.append([name, f"{frame.height:,}", f"{n_columns:,}", f"{ours:.3f}", f"{theirs:.3f}"])
            found[name] = ours, theirs
        slowest = max(found, key=found.__getitem__)
        plain, worst = ("{:.3f} ({:.3f})".format(*found[name]) for name in ("plain.csv", slowest))
        summary.append([f"{n_rows:,} x {n_columns:,}", plain, f"{slowest}: {worst}"])
        frames = {"pandas": whole.to_pandas(), "Polars": whole, "Arrow": whole.to_arrow()}
        frames["pandas, objects"] = whole.to_pandas().astype(
            dict.fromkeys(whole.select(pl.col(pl.String)).columns, object)
        )
        for name, frame in frames.items():
            ours = seconds(partial(as_table, frame))
            rows.append([f"{name} frame", f"{n_rows:,}", f"{n_columns:,}", f"{ours:.3f}", ""])
    print_details(["Input", "Rows", "Columns", "relayforest", "pandas"], rows)
    print_table(["Rows x columns", "Plain CSV", "The slowest format"], summary)
