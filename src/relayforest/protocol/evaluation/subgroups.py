"""Which subgroup each scored row is in."""

from collections.abc import Sequence

import numpy as np

from relayforest.data.absent import lacked
from relayforest.data.names import case_twins, in_class_order, merge_names
from relayforest.data.people import count_people
from relayforest.data.rows import Rows
from relayforest.data.table import Levels
from relayforest.errors import DataError, notice

MAX_SUBGROUPS = 50


def subgroup_names(parts: Sequence[Rows], column: str, floor: int) -> list[str]:
    """The values of a column that at least `floor` people in one of these parts have."""
    common = []
    for rows in parts:
        values = _subgroup_column(rows, column)
        people = count_people(rows, values.codes, len(values.names))
        common.append([values.names[at] for at in np.flatnonzero(people >= floor)])
    names = sorted(merge_names(common))
    check_subgroup_count(names, column)
    return names


def check_subgroup_count(names: Sequence[str], column: str) -> None:
    if len(names) > MAX_SUBGROUPS:
        raise DataError(
            f"Column {column!r} makes more than {MAX_SUBGROUPS} subgroups, which is the limit. "
            "Add a column that puts its values into a few bands, and name that one."
        )


def in_reported_order(names: Sequence[str], column: str) -> tuple[str, ...]:
    if case_twins(names):
        notice(f"Subgroups of {column!r} that differ only in case are kept apart. If they are one, spell them alike.")
    return in_class_order(names)


def subgroup_numbers(parts: Sequence[Rows], column: str, names: Sequence[str]) -> np.ndarray:
    """For the rows of these parts in turn, the position among `names` of their value, or -1."""
    return np.concatenate([_subgroup_column(rows, column).positions_in(names) for rows in parts])


def _subgroup_column(rows: Rows, column: str) -> Levels:
    table = rows.subgroups if rows.subgroups and not lacked([column], rows.subgroups.names) else rows.features
    return table[table.find([column])[0]].as_levels()
