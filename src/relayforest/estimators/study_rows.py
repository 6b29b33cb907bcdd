"""A study, for the X and y of a Python call."""

from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from relayforest.data.class_names import classes_in
from relayforest.data.frames import as_column, as_table, column_names
from relayforest.data.names import match_names
from relayforest.data.table import Labels, Levels, Numbers, Table
from relayforest.diagnostics.recodings import without_outcome
from relayforest.errors import DataError, SettingsError, notice
from relayforest.estimators.inputs import TrainingSet, require_rows, training_set
from relayforest.outcomes.derived import Unread, refuse_misnamed
from relayforest.study.checks import (
    check_site_names,
    refuse_breaches,
    refuse_dates_outside,
    study_features,
    with_outcomes,
)
from relayforest.study.rules import ColumnRules
from relayforest.study.scoring_columns import with_scoring_columns, without_aside
from relayforest.study.study import Study


def rows_to_fit(
    X: Any, y: Any, sites: Any, weights: Any, ids: Any, kind: str, study: Study, has_study: bool
) -> TrainingSet:
    """Checked, and under any study."""
    data = training_set(X, y, sites, weights, kind, checked=not has_study, named=study.rules.outcome)
    reader, outcome = data.given.kind.reader, data.given.rules.outcome
    assert outcome is not None
    if has_study or ids is not None:
        data = under_study(data, study, ids)
    else:
        reader.check_rows(data.rows, data.sites)
    rows = data.rows
    if not (study.rules.label_rule or data.given.kind.roles[0].type == "text"):  # Python's labels are as meant
        reader.refuse_other_kind(rows.labels.columns()[0], outcome.label, None)
    features = without_outcome(rows.features, rows.labels, outcome, study.rules.features or ())
    return data._replace(rows=rows._replace(features=features))


def labels_under(rules: ColumnRules, labels: Labels, sites: Levels | None = None) -> Labels:
    """The outcome that `from_python` gave, with the codes of a study or a model."""
    if not isinstance(labels, Unread):
        return rules.labels(*labels.columns(), site=sites)
    if not any(rule.map for rule in rules.rules_of(rules.event or "", sites)):
        refuse_misnamed(labels.outcome, labels.cells[1], labels.headings, "y")
    return rules.labels(*labels.cells, site=sites, named=labels.outcome)


def under_study(data: TrainingSet, study: Study, ids: Any = None) -> TrainingSet:
    """With the study's names, features and codes. Its outcome, IDs and score are no features, though X has them."""
    rows, given, stated = data.rows, data.given, study.rules.outcome
    if stated and stated.kind != given.outcome:
        raise SettingsError(
            f"The study's outcome is the {stated}, and this estimator needs a {given.kind.roles[0].key}."
        )
    study = study if stated else study.completed(given.rules.outcome)
    rules, table = study.rules, rows.features
    if not given.named and (rules.feature_rules or rules.features or rules.header or rules.sites):
        table, given = _named(table, rules), structs.replace(given, named=True)
    id_columns = table.find([study.id]) if study.id and ids is None else _present(table, [study.id])
    if ids is not None or id_columns:
        rows = rows._replace(ids=(table[id_columns[0]] if ids is None else as_column(ids, "ids")).as_levels())
        require_rows(table, ids=rows.ids)
    _check_sites(rules, data.sites, table)
    if rules.scoring_names and study.validate:
        recoded = rules.recoded(table, data.sites)
        recoded.find(rules.scoring_names)  # raises an error for one that X lacks
        rows = with_scoring_columns(rows, recoded, rules)
    table = without_aside(rules.apply(table.without(*id_columns), data.sites), rules)
    table = study_features(table.without(*_present(table, stated.names if stated else [])), rules)
    _check_columns(rows.labels, rules)
    rows = rows._replace(features=table, labels=labels_under(rules, rows.labels, data.sites))
    given.kind.reader.check_rows(rows, data.sites, rules.features or ())
    data = _with_outcomes(data._replace(rows=rows))
    if rules.all_columns or rules.horizons:
        refuse_breaches(data.by_site().values(), rules)
    given.kind.reader.require_learnable(data.rows.labels, "y", rules.classes)
    classes, found = study.given().classes, classes_in(data.rows.labels)
    if classes or set(found) != set(given.classes or ()):
        given = structs.replace(given, classes=classes or found, label_type=None)
        data = data._replace(classes=given.schema((), given.classes or ()).typed_classes())
    return data._replace(given=structs.replace(given, label=study.outcome.label, event=rules.event, rules=rules))


def harmonised(X: Any, sites: Any, rules: ColumnRules) -> Any:
    """A pandas frame for a pandas frame, else a Polars one."""
    table = as_table(X) if column_names(X) is not None else _named(as_table(X), rules)
    own = as_column([sites] * table.n_rows if isinstance(sites, str) else sites, "sites").as_levels()
    require_rows(table, sites=own)
    if isinstance(sites, str):
        rules.site_of("X", sites)  # raises an error for one that the study does not list
    table = rules.recoded(table, own, list(filter(None, [rules.event])))
    columns = {name: _cells(table[name]) for name in table.names}
    if hasattr(X, "iloc"):
        return type(X)(columns, index=X.index)
    import polars as pl

    return pl.DataFrame({name: cells.tolist() if cells.dtype == object else cells for name, cells in columns.items()})


def _cells(column: Levels | Numbers) -> np.ndarray:
    if isinstance(column, Levels):
        return np.array([*column.names, None], object)[column.codes]
    if column.kind == "date" or column.unit == "seconds":
        return np.rint(column.values * 1e6).astype("datetime64[us]" if column.kind == "date" else "timedelta64[us]")
    return column.values


def _check_columns(y: Labels, rules: ColumnRules) -> None:
    if not isinstance(y, Unread):
        return
    if y.outcome.censored != rules.censored:
        raise SettingsError(f"The study's outcome is the {rules.outcome}, and y has the {y.outcome}. Name them alike.")
    if y.outcome.start and rules.start:
        columns = dict(zip(rules.outcome_names, y.cells, strict=True))
        refuse_dates_outside(Table(columns, len(y.missing()), "y"), rules)


def _check_sites(rules: ColumnRules, sites: Levels | None, table: Table) -> None:
    """A site's codes and units must not be passed over in silence."""
    recoding = [name for name, own in rules.sites.items() if own.columns]
    if recoding and sites is None:
        raise SettingsError(f"The study has codes or units for site {recoding[0]!r}. Name each row's site with sites=.")
    if recoding and sites is not None:
        check_site_names(rules, sites.names)
        named = {name for site in recoding for name in rules.sites[site].columns} - {*rules.outcome_names, *rules.aside}
        rules.recoded(table, None).find(sorted(named))  # raises an error for one that is misspelt
        notice("The model predicts from the study's own codes and units. Pass a site's rows through `harmonise` first.")


def _with_outcomes(data: TrainingSet) -> TrainingSet:
    if not (missing := data.rows.labels.missing()).any():
        return data
    with_outcomes(data.by_site())  # gives the notice
    kept, weights = np.flatnonzero(~missing), data.weights
    sites = data.sites and data.sites.take(kept)
    return data._replace(rows=data.rows.take(kept), sites=sites, weights=None if weights is None else weights[kept])


def _present(table: Table, names: list[Any]) -> list[str]:
    return [table.names[at] for at in match_names(list(filter(None, names)), table.names) if at >= 0]


def _named(table: Table, rules: ColumnRules) -> Table:
    for names in (*rules.header_rule().headers, rules.features or ()):
        if len(names) == len(table.names):
            return replace(table, stored=dict(zip(names, table.stored.values(), strict=True)))
    if not rules.header and not rules.features:
        return table  # the study may speak of x0, x1, ...
    raise DataError(
        f"X has {len(table.names):,} columns without names, and neither the study's `header` nor its `features` has "
        "that many. Give a data frame, or those columns in that order."
    )
