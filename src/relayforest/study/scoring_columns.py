"""The columns that are read for the metrics alone: an existing score, and the one that makes subgroups."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from relayforest.data.absent import lacked
from relayforest.data.names import match_names
from relayforest.data.rows import Rows
from relayforest.data.table import Column, Numbers, Table
from relayforest.errors import DataError
from relayforest.study.checks import refuse_breach
from relayforest.study.column_rule import ColumnRule
from relayforest.study.rules import ColumnRules


def scoring_by(
    rules: ColumnRules, against: str | None, subgroup: str | None, dropped: Sequence[str] = ()
) -> ColumnRules:
    """With these two columns, in the study's spelling. The rules of those that are no features are put aside.

    Where no features are listed, all columns are, except for the score and the `dropped` ones.
    """
    known = [*rules.all_columns, *(rules.features or ())]
    against, subgroup = (name and [*known, name][match_names([name], known)[0]] for name in (against, subgroup))
    rules = replace(rules, against=against, subgroup=subgroup)
    if rules.features is None:
        unused = [*filter(None, [against]), *dropped, *rules.format.drop]
        names = [name for name in rules.scoring_names if not lacked([name], unused)]
    else:
        names = lacked(rules.scoring_names, rules.features)
    names = lacked(names, rules.outcome_names)
    aside = {name: rules.all_columns.get(name, ColumnRule()) for name in names}
    columns = {name: rule for name, rule in rules.columns.items() if name not in aside}
    return replace(rules, columns=columns, aside=rules.aside | aside)


def with_feature(rules: ColumnRules, name: str) -> ColumnRules:
    """For the cohort, which reads one more column as if it were a feature."""
    moved = {own: rule for own, rule in rules.aside.items() if own.casefold() == name.casefold()}
    if rules.features and lacked([name], [*rules.features, *rules.outcome_names]):
        rules = replace(rules, features=(*rules.features, next(iter(moved), name)))
    aside = {own: rule for own, rule in rules.aside.items() if own not in moved}
    columns = rules.columns | {own: rule for own, rule in moved.items() if rule != ColumnRule()}
    return replace(rules, columns=columns, aside=aside, against=None if rules.against in moved else rules.against)


def without_aside(table: Table, rules: ColumnRules) -> Table:
    return table.without(*(name for name in table.names if not lacked([name], list(rules.aside))))


def with_scoring_columns(rows: Rows, table: Table, rules: ColumnRules) -> Rows:
    """From a table in the study's names and units, not yet under its rules. A column that it lacks is empty."""
    table = table.with_columns(rules.scoring_names)

    def ruled(name: str) -> Column:
        place = f"Column {name!r} of {table.source}"
        return rules.all_columns.get(name, ColumnRule()).apply(table[table.find([name])[0]], place)

    if name := rules.against:
        score = ruled(name)
        if name in rules.aside:
            refuse_breach(name, rules.aside[name], score, table)
        rows = rows._replace(against=_as_score(score, f"Column {name!r} of {table.source}"))
    if name := rules.subgroup:
        rows = rows._replace(subgroups=Table({name: ruled(name)}, table.n_rows, table.source))
    return rows


def aside_columns(rows: Rows, rules: ColumnRules) -> dict[str, Column]:
    """Those that are no features, for the operator to look at."""
    found: dict[str, Column] = {name: rows.subgroups[name] for name in rows.subgroups.names} if rows.subgroups else {}
    found |= {rules.against: rows.against} if rules.against and rows.against else {}
    return {name: found[name] for name in lacked(list(found), rows.features.names)}


def _as_score(column: Column, place: str) -> Numbers:
    column = column.as_numbers_if_all()
    if not isinstance(column, Numbers) or column.kind == "date":
        raise DataError(
            f"{place} is the existing score, and must hold numbers. Name any words for a missing value with --missing, "
            "or give the study file a `map` to numbers for it, such as { low = 1, high = 2 }."
        )
    if np.isinf(column.values).any():
        raise DataError(f"{place} contains infinity. Replace it by a number, or leave those cells empty.")
    return column.with_values(column.values.astype(np.float64))
