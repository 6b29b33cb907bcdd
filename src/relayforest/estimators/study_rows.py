"""A study, for the X and y of a Python call."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from relayforest.errors import DataError
from relayforest.estimators.inputs import TrainingSet
from relayforest.io.ruling import refuse_breaches, ruled_rows
from relayforest.protocol.study import Study
from relayforest.tables.frames import as_column
from relayforest.tables.names import match_names
from relayforest.tables.rules import ColumnRules
from relayforest.tables.table import Table


def under_study(data: TrainingSet, study: Study, ids: Any = None) -> TrainingSet:
    """With the study's names, features and codes. Its label and its IDs are no features, though X has them."""
    label, study = study.rules.label, study.completed(None if study.rules.label else data.given.label)
    rows, rules, given = data.rows, study.rules, data.given
    if not given.named and (rules.feature_rules or rules.features or rules.header):
        rows, given = rows._replace(features=_named(rows.features, rules)), structs.replace(given, named=True)
    table = rows.features
    id_columns = table.find([study.id]) if study.id and ids is None else _present(table, study.id)
    if ids is not None or id_columns:
        rows = rows._replace(ids=(table[id_columns[0]] if ids is None else as_column(ids, "ids")).as_levels())
        if rows.ids and len(rows.ids.codes) != table.n_rows:
            raise DataError(f"X has {table.n_rows:,} rows, but ids has {len(rows.ids.codes):,}: inconsistent numbers.")
    rows = ruled_rows(rows._replace(features=table.without(*id_columns, *_present(table, label))), rules)
    refuse_breaches(data._replace(rows=rows).by_site().values(), rules)
    if classes := study.given().classes:
        given = structs.replace(given, classes=classes, label_type=None)
        data = data._replace(classes=given.schema((), classes).typed_classes())
    return data._replace(rows=rows, given=structs.replace(given, label=study.label, rules=rules))


def _present(table: Table, name: str | None) -> list[str]:
    return [table.names[at] for at in match_names([name] if name else [], table.names) if at >= 0]


def _named(table: Table, rules: ColumnRules) -> Table:
    for names in (*rules.naming().headers, rules.features or ()):
        if len(names) == len(table.names):
            return replace(table, stored=dict(zip(names, table.stored.values(), strict=True)))
    if not rules.header and not rules.features:
        return table  # the study may speak of x0, x1, ...
    raise DataError(
        f"X has {len(table.names):,} columns without names, and neither the study's `header` nor its `features` has "
        "that many. Give a data frame, or those columns in that order."
    )
