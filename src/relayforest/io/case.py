"""Texts in one column that differ only in letter case."""

import warnings

import numpy as np

from relayforest.errors import Notice
from relayforest.settings import DEFAULT_FLOOR
from relayforest.tables.frames import levels_from
from relayforest.tables.names import case_twins
from relayforest.tables.table import Labels, Levels, Table


def in_one_case(column: Levels) -> Levels:
    """With each text in its commonest spelling."""
    spelling = {column.names[at].casefold(): column.names[at] for at in np.argsort(column.counts(), kind="stable")}
    return levels_from(column.codes, [spelling[name.casefold()] for name in column.names], "the site column")


def notice_case_twins(features: Table, labels: Labels, label: str) -> None:
    """Only the user knows whether they are one. A level too rare to be named joins its twin anyway."""
    texts = [(name, column, DEFAULT_FLOOR) for name, column in features.stored.items() if isinstance(column, Levels)]
    for name, column, least in ([(label, labels, 1)] if isinstance(labels, Levels) else []) + texts:
        if case_twins([column.names[at] for at in np.flatnonzero(column.counts() >= least)]):
            message = "texts that differ only in case are kept apart. If they mean the same, spell them alike."
            warnings.warn(f"{features.source}, column {name!r}: {message}", Notice, stacklevel=2)
