"""Bringing training rows under a study's rules, and stopping at those that break them."""

import difflib
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from relayforest.errors import DataError, Notice, SettingsError
from relayforest.tables.names import match_names
from relayforest.tables.options import ReadOptions
from relayforest.tables.rows import Rows
from relayforest.tables.rules import ColumnRule, ColumnRules
from relayforest.tables.table import Table

_FAULTS_LISTED = 10


def reading_for(rules: ColumnRules, reading: ReadOptions) -> ReadOptions:
    """The options with which columns are read as the kinds that the rules need."""
    ruled = rules.feature_rules
    text = [name for name, rule in ruled.items() if rule.reads_text]
    numeric = [name for name, rule in ruled.items() if rule.kind == "number" and not rule.reads_text]
    for option, names, kind in ("categorical", reading.categorical, "text"), ("numeric", reading.numeric, "number"):
        for name, rule in ruled.items():
            if rule.kind not in (None, kind) and match_names([name], names)[0] >= 0:
                raise SettingsError(
                    f"The study gives {name!r} the type {rule.kind}. Leave it out of --{option}, or change the study."
                )
    return replace(reading, categorical=(*reading.categorical, *text), numeric=(*reading.numeric, *numeric))


def ruled_rows(rows: Rows, rules: ColumnRules) -> Rows:
    """With the study's features, names and codes."""
    rows = rules.apply_to_rows(rows)
    table = rows.features
    if rules.features is not None:
        own_names = table.find(rules.features)
        table = replace(
            table, stored={name: table.stored[own] for name, own in zip(rules.features, own_names, strict=True)}
        )
    return rows._replace(features=table)


def refuse_breaches(parts: Collection[Rows], rules: ColumnRules) -> None:
    """Stop at the values of these ruled rows that the study does not allow."""
    faults = []
    for rows in parts:
        found = rules.breaches(rows.features)
        if rules.label and rules.label_rule and (wrong := rules.label_rule.breaches(rows.labels)) is not None:
            found = {rules.label: wrong, **found}
        faults += [
            _fault(name, rules.columns[name], wrong, rows.features) for name, wrong in found.items() if wrong.any()
        ]
    if more := faults[_FAULTS_LISTED:]:
        faults[_FAULTS_LISTED:] = [f"And {len(more):,} more."]
    if faults:
        raise DataError("\n".join(faults))


def _fault(name: str, rule: ColumnRule, wrong: np.ndarray, table: Table) -> str:
    what, keys = ("outside the study's range", "missing") if rule.range else ("that the study does not list", "map")
    first = int(wrong.argmax()) if table.rows is None else int(table.rows[wrong.argmax()])
    return (
        f"Column {name!r} of {table.source} has {np.count_nonzero(wrong):,} value(s) {what}, the first in data row "
        f"{first + 1:,}. Correct them, or add their codes to the study's `{keys}`."
    )


def check_site_names(rules: ColumnRules, names: Sequence[str]) -> None:
    """A run may leave some of the study's sites out, but a name that is nearly right is misspelt."""
    unlisted = [name for name in names if name not in rules.sites]
    for absent in sorted(rules.sites.keys() - set(names)):
        if close := [name for name in unlisted if _is_misspelling(absent.casefold(), name.casefold())]:
            raise SettingsError(f"The study has a site {absent!r}, but here it is called {close[0]!r}. Correct one.")
        warnings.warn(f"The study's site {absent!r} is not among the sites here.", Notice, stacklevel=2)


def _is_misspelling(listed: str, name: str) -> bool:
    """`hospital_10` and `hospital_11` are two sites."""
    has_same_numbers = re.findall(r"\d+", listed) == re.findall(r"\d+", name)
    return listed in name.split(".") or (has_same_numbers and difflib.SequenceMatcher(a=listed, b=name).ratio() >= 0.85)
