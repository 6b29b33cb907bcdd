"""A table's cells, as the bins of a schema."""

from collections.abc import Sequence

import numpy as np

from relayforest.data.names import match_names
from relayforest.data.schema import FIRST_LEVEL_BIN, MISSING_BIN, UNNAMED_BIN, Feature, Schema
from relayforest.data.table import Levels, MatrixColumns, Numbers, Table
from relayforest.errors import DataError, notice
from relayforest.threads import ONE_THREAD, Workers
from relayforest.trees.binned import Binned
from relayforest.trees.bins import bin_values

KIND_WORDS = {"number": "numbers", "date": "dates", "text": "text"}

_LEAST_CELLS, _MOST_CELLS = 1 << 14, 1 << 18  # held as float64 by one thread at a time
_CELLS_A_LINE = 8  # of the cache: reading one column of a matrix by rows reads as many
_NOT_STANDARDISED = np.empty((0, 256), np.int16)


def column_blocks(n_columns: int, n_rows: int, workers: Workers) -> list[slice]:
    return workers.shares(n_columns, n_rows, _LEAST_CELLS, _MOST_CELLS) if n_columns else []


def stack_numbers(table: Table, names: Sequence[str]) -> np.ndarray:
    """A copy of these columns as float64, one row a column, in either layout. Of text, only whether it is missing."""
    if isinstance(stored := table.stored, MatrixColumns) and names:
        places = np.array([stored.places[name] for name in names])
        span = stored.matrix[:, places.min() : places.max() + 1]
        if span.shape[1] <= _CELLS_A_LINE * len(places):
            rows = span if table.rows is None else _rows_of(span, table.rows)
            if not np.array_equal(places := places - places.min(), np.arange(span.shape[1])):
                rows = rows.take(places, axis=1)
            return np.array(rows, np.float64, copy=rows is span or None).T
    block = np.empty((len(names), table.n_rows))
    for row, name in zip(block, names, strict=True):
        if isinstance(column := table.stored[name], Numbers):
            row[:] = column.values if table.rows is None else column.values[table.rows]
        else:
            row[:] = np.where(table[name].missing(), np.nan, 0)
    return block


def _rows_of(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Taken as one item each, since NumPy is slow to index short rows."""
    return (
        matrix.view(f"V{matrix.shape[1] * matrix.itemsize}")[:, 0][rows]
        .view(matrix.dtype)
        .reshape(len(rows), matrix.shape[1])
    )


def bin_rows(
    schema: Schema,
    rows: Table | np.ndarray,
    workers: Workers = ONE_THREAD,
    *,
    oblique: bool = False,
    quiet: bool = False,
) -> Binned:
    """Bin a table, whose columns match by name, or a matrix of numbers for a schema with no text.

    Unless `quiet`, one notice counts the cells whose level the schema does not name.
    """
    n_rows = len(rows) if isinstance(rows, np.ndarray) else rows.n_rows
    bins = np.empty((len(schema.features), n_rows), np.uint8)
    if isinstance(rows, np.ndarray):
        workers.map(
            lambda part: bin_values(rows[part], schema.numeric, schema.padded_edges, bins, part.start),
            workers.shares(n_rows, len(bins), _LEAST_CELLS, _MOST_CELLS),
        )
    else:
        _bin_table(schema, rows, workers, bins)
        if not quiet:
            notice_unnamed(count_unnamed(schema, bins))
    return binned(schema, bins, oblique=oblique)


def binned(schema: Schema, bins: np.ndarray, *, oblique: bool = False) -> Binned:
    """From uint8 bins, with one row a feature."""
    return Binned(bins, schema.standard if oblique else _NOT_STANDARDISED, bins.shape[1])


def count_unnamed(schema: Schema, bins: np.ndarray) -> dict[str, int]:
    """For each text column that has any, the cells whose level the schema does not name."""
    counts = {schema.names[i]: np.count_nonzero(bins[i] == UNNAMED_BIN) for i in np.flatnonzero(schema.is_text)}
    return {name: int(count) for name, count in counts.items() if count}


def notice_unnamed(counts: dict[str, int]) -> None:
    if counts:
        where = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        notice(f"Levels that were unseen or rare in training are predicted as one unknown level: {where}.")


def _bin_table(schema: Schema, table: Table, workers: Workers, bins: np.ndarray) -> None:
    names = table.find(schema.names)
    for position, (feature, name) in enumerate(zip(schema.features, names, strict=True)):
        kind = table.stored[name].kind
        if feature.kind == "text":
            bins[position] = level_bins(feature, table[name].as_levels())
        elif kind != feature.kind and len(feature.edges) and not table[name].missing().all():  # else any type will do
            raise DataError(
                f"Column {name!r} of {table.source} holds {KIND_WORDS[kind]}, but the model has "
                f"{KIND_WORDS[feature.kind]} there. Correct the cells that are not {KIND_WORDS[feature.kind]}."
            )

    def bin_block(block: slice) -> None:
        features = schema.numeric[block]
        values = stack_numbers(table, [names[feature] for feature in features.tolist()])
        bin_values(values.T, features, schema.padded_edges, bins)

    workers.map(bin_block, column_blocks(len(schema.numeric), table.n_rows, workers))


def level_bins(feature: Feature, column: Levels) -> np.ndarray:
    positions = match_names(column.names, feature.levels, singly=True)  # no row's bin depends on another row
    lookup = [UNNAMED_BIN if position < 0 else FIRST_LEVEL_BIN + position for position in positions]
    return np.array([*lookup, MISSING_BIN], np.uint8).take(column.codes)  # the code -1 takes the last
