"""The rows that a cohort describes, and their values."""

import numpy as np

from relayforest.data.histogram import TARGET
from relayforest.data.people import person_numbers
from relayforest.data.rows import Rows
from relayforest.data.table import Levels, Numbers
from relayforest.data.units import DAY

CATEGORY = "\0category"  # stands for the outcome's class, or for how follow-up ended. `TARGET` is its number or time


def one_row_each(rows: Rows) -> Rows:
    """Each person's first row that has an outcome, or else their first. A cohort counts people, without weights."""
    if rows.ids is not None:
        order = np.argsort(rows.labels.missing(), kind="stable")
        rows = rows.take(np.sort(order[np.unique(person_numbers(rows)[order], return_index=True)[1]]))
    return Rows(rows.features, rows.labels)


def with_outcome(rows: Rows) -> Rows:
    return rows.take(np.flatnonzero(~rows.labels.missing()))


def numbers_of(rows: Rows, name: str) -> np.ndarray:
    """As float64, and dates in days. A column that the site lacks, or that holds text, is missing throughout."""
    if name == TARGET:
        return rows.labels.amounts().astype(np.float64)
    table = rows.features.with_columns([name])
    if not isinstance(column := table[table.find([name])[0]], Numbers):
        return np.full(table.n_rows, np.nan)
    return column.values.astype(np.float64) / (DAY if column.kind == "date" else 1)


def levels_of(rows: Rows, name: str) -> Levels:
    return rows.labels.columns()[-1].as_levels() if name == CATEGORY else next(rows.features.levels_of([name]))
