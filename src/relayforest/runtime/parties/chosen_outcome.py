"""An outcome that the job chose among a site's columns. An error about its cells would give them away."""

import warnings

import numpy as np

from relayforest.errors import Notice, Refusal
from relayforest.tables.checks import check_roles
from relayforest.tables.frames import levels_from
from relayforest.tables.labels import event_code
from relayforest.tables.outcome_columns import OutcomeColumns
from relayforest.tables.rows import Rows
from relayforest.tables.table import Labels, Numbers, Table, Times


def with_outcome(rows: Rows, outcome: OutcomeColumns) -> Rows:
    """The rows that have a usable outcome. Only the columns' names and types, which leave anyway, can stop it."""
    if withheld := [name for name in outcome.names if name not in rows.features.names]:
        raise Refusal(f"The job's outcome is {withheld[0]!r}, and the site offers no column of that name.")
    check_roles(outcome.names)
    rows = rows._replace(features=rows.features.without(*outcome.names), labels=_labels(rows.features, outcome))
    if n_unusable := np.count_nonzero(unusable := rows.labels.missing()):
        text = (
            f"{n_unusable:,} row(s) have no usable {outcome}, and are left out. To have them checked, name the "
            "outcome on this command line."
        )
        warnings.warn(text, Notice, stacklevel=2)
    return rows.take(np.flatnonzero(~unusable))


def _labels(table: Table, outcome: OutcomeColumns) -> Labels:
    column = table[outcome.label]
    if outcome.kind == "classes":
        return column.as_levels()
    if not isinstance(column, Numbers) or column.kind == "date":
        raise Refusal(f"The job takes {outcome.label!r} for a number, and the site's column is not one.")
    values = np.where(np.isfinite(column.values), column.values, np.nan).astype(np.float64)
    if outcome.event is None:
        return Numbers(values)
    events = table[outcome.event].as_levels()
    codes = levels_from(events.codes, list(map(event_code, events.names)), outcome.event)
    return Times(np.where(values >= 0, values, np.nan), codes)
