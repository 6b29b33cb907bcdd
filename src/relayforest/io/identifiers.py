"""Telling a column of IDs from a measurement. A forest would learn the order of the file from it."""

import re
from collections.abc import Mapping

import numpy as np

from relayforest.data.table import Column, Levels, Numbers

MIN_ROWS = 20  # among fewer, distinct values are no sign of anything

_ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uid|uuid|guid|mrn|ssn|identifier)(?:$|[\W_]))|[a-z]I[Dd]$"
    r"|(?i:^(?:patient|subject|participant|record|case|row|sample|customer|account|encounter|serial|user|)"
    r"[\W_]?(?:id|no\.?|nr|nbr|num|number|key|#|)$)"
    r"|(?i:^(?:index|unnamed: 0|__index_level_0__)$)"
)
# A person may have many rows, so these need not differ. `ward_id` is a category, and `name` may be a drug's.
_PERSON = (
    r"(?:(?:unique|study)?[\W_]?(?:patient|subject|participant|person|respondent|customer|client|member|user)s?"
    r"|account|encounter|medical[\W_]?record)[\W_]?"
)
_PERSON_ID = re.compile(
    rf"(?i:{_PERSON}(?:id|identifier|no\.?|nr|nbr|num|number|key|code|#|name)|mrn|ssn|uuid|guid|u?subjid|seqn|nhs[\W_]?n\w+"
    r"|(?:record|study|subj|sub|pat|pt|ppt|part|case|screening|hadm|stay|admission)[\W_]?id"
    r"|(?:record|subj|pat|pt|case)[\W_]?(?:no\.?|nr|num|number))"
)
_PERHAPS_PERSON = re.compile(rf"(?i:{_PERSON}|[upe]?id|(?:full|first|last|sur|)[\W_]?name)")
_MAX_ROWS_PER_PERSON = 10  # on average, among so few values that they could be studies or wards


def names_a_person(name: str) -> bool:
    return bool(_PERSON_ID.fullmatch(name))


def may_name_people(name: str) -> bool:
    return names_a_person(name) or bool(_PERHAPS_PERSON.fullmatch(name))


def names_people(column: Column, heading: str | None) -> bool:
    """Whether the column identifies people. As a feature, three rows of one person would then meet the floor."""
    if not _PERHAPS_PERSON.fullmatch(heading or ""):
        return names_a_person(heading or "")
    if isinstance(column, Numbers) and (column.kind == "date" or (column.values % 1 > 0).any()):
        return False
    return len(column.as_levels().names) >= MIN_ROWS


def person_column(columns: Mapping[str, Levels]) -> str | None:
    """The column that best identifies each row's person, if any person has several rows."""
    ranks = {}
    for name, column in columns.items():
        n_people, n_rows = len(column.names), np.count_nonzero(~column.missing())
        are_many = n_people >= MIN_ROWS or n_rows <= _MAX_ROWS_PER_PERSON * n_people
        is_shared = re.fullmatch(r"(?i)(?:first|last|sur|)[\W_]?name", name)
        if 1 < n_people < n_rows and are_many and not is_shared and names_people(column.as_numbers_if_all(), name):
            ranks[name] = (not names_a_person(name), "name" in name.casefold(), n_people / n_rows)
    return min(ranks, key=ranks.__getitem__, default=None)


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def is_identifier(column: Column, heading: str | None, is_first: bool) -> bool:
    """Every value differs, and they are texts, or whole numbers that are named as IDs or count the rows.

    `heading` is empty for a column that the header leaves blank, and None in a file without a header.
    """
    if isinstance(column, Levels):
        return len(column.names) == int(np.count_nonzero(column.codes >= 0)) >= MIN_ROWS
    values = column.values
    if column.kind == "date" or len(values) < MIN_ROWS:
        return False
    if heading is not None and is_named_as_id(heading):
        values = values[~column.missing()]
        too_long_for_floats = len(values) and values.min() > 2**53
        distinct = too_long_for_floats or len(np.unique(values)) == len(values)
        return bool(len(values) >= MIN_ROWS and distinct and (values == np.floor(values)).all())
    return bool(is_first and values[0] in (0, 1) and (np.diff(values) == 1).all())
