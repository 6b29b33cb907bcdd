"""Rows that are not records: a repeated header, and totals under the table."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from relayforest.data.table import Numbers, Table

_TOTAL = r"(?i)^\s*(?:grand |sub)?(?:totals?|totaal|totale|sum|summe|gesamt|mean|average|mittelwert)\s*:?\s*$"
_LAST_ROWS = 3
_MIN_TERMS = 5  # With fewer rows, the last could equal their sum by chance.


def repeated_headers(cells: pl.DataFrame, header: Sequence[str]) -> np.ndarray:
    """Files that were concatenated repeat it. A single column is skipped, since a cell may equal its name by chance."""
    rows = np.arange(cells.height if len(header) > 1 and any(header) else 0)
    for at, name in sorted(enumerate(header), key=lambda one: not one[1]):
        if not len(rows) or cells.to_series(at).dtype != pl.String:
            return rows[:0]
        texts = cells.to_series(at) if len(rows) == cells.height else cells.to_series(at).gather(rows)
        spelled = rf"(?i)^[\s\x{{feff}}]*\"?{pl.escape_regex(name)}\"?\s*$"
        rows = rows[texts.str.contains(spelled).fill_null(not name).to_numpy()]
    return rows


def named_totals(cells: pl.DataFrame) -> np.ndarray:
    """The last rows, where each starts with a word such as Total that no row above has in that column."""
    found = []
    for row in range(cells.height - 1, max(cells.height - 1 - _LAST_ROWS, _MIN_TERMS), -1):
        column = next((one for one in cells if str(one[row] or "").strip()), None)
        if column is None or column.dtype != pl.String or not column.slice(row, 1).str.contains(_TOTAL).item():
            break
        if column.head(row).eq(column[row]).any() or (column.head(row).n_unique() == 2 and all(cells.row(row))):
            break
        found.append(row)
    return np.array(found[::-1], np.int64)


def ends_in_sums(table: Table) -> bool:
    """Whether the last row is the sum of the others, in two columns or in all that can tell."""
    numbers = [one.values for one in table.stored.values() if isinstance(one, Numbers) and one.kind == "number"]
    filled = [values for values in numbers if len(values) > _MIN_TERMS and values[-1] > 0]
    with np.errstate(over="ignore", invalid="ignore"):
        n_sums = sum(
            abs(np.nansum(values[:-1], dtype=float) / values[-1] - 1) < 1e-3
            and np.count_nonzero(values > 0) > _MIN_TERMS
            for values in filled
            if values[-1] >= values[:_MIN_TERMS].sum(dtype=float) or np.isnan(values[:_MIN_TERMS]).any()
        )
    return bool(n_sums >= 2 or n_sums == len(filled) > 0)
