"""Bringing training rows under a study's rules, and stopping at those that break them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from relayforest.data.absent import lacked, unmeasured
from relayforest.data.names import is_misspelling, match_names
from relayforest.data.options import ReadOptions
from relayforest.data.rows import Rows
from relayforest.data.table import Column, Labels, Table
from relayforest.data.units import DURATIONS
from relayforest.errors import DataError, SettingsError, listed, notice
from relayforest.study.column_rule import ColumnRule
from relayforest.study.rules import ColumnRules

_FAULTS_LISTED = 10


def reading_to_train(rules: ColumnRules, options: ReadOptions, site: str) -> ReadOptions:
    """The options for a site's file, with which its columns are read as the kinds that the rules need."""
    own = rules.sites.get(site)
    (rules.format if own is None else own.format).require_agreed(options, site)
    options = rules.reading(options, site)
    for option, names, kind in ("categorical", options.categorical, "text"), ("numeric", options.numeric, "number"):
        for name, rule in (rules.feature_rules | rules.aside).items():
            if rule.kind not in (None, kind) and match_names([name], names)[0] >= 0:
                raise SettingsError(
                    f"The study gives {name!r} the type {rule.kind}. Leave it out of --{option}, or change the study."
                )
    kinds = {name: rule.kind for name, rule in rules.columns.items()}
    kinds |= {name: rule.kind or ("number" if name == rules.against else "text") for name, rule in rules.aside.items()}
    numeric, texts, dates = ([name for name in kinds if kinds[name] == kind] for kind in ("number", "text", "date"))
    categorical = [*rules.texts_to_read(site), *lacked(texts, list(rules.columns))]
    options = replace(options, dates=(*options.dates, *dates), drop=tuple(lacked(options.drop, list(rules.aside))))
    return replace(options, categorical=(*options.categorical, *categorical), numeric=(*options.numeric, *numeric))


def lacking_features(rules: ColumnRules, names: Sequence[str], source: str, site: str | None = None) -> list[str]:
    """The study's features that a table with these columns lacks. It must have those that its site has rules for."""
    own = rules.sites.get(site or "")
    if own and (stray := lacked(list(own.columns), names)):
        raise DataError(f"{source} has no column {stray[0]!r}, which the study lists for site {site!r}. Correct one.")
    others = lacked(names, [*rules.outcome_names, *rules.aside])
    return unmeasured(rules.features or list(rules.feature_rules), others, source)


def lacking_for_scoring(rules: ColumnRules, names: Sequence[str], source: str) -> list[str]:
    """The same for an existing score and the column of subgroups, unless they are listed as features."""
    listed = [*(rules.features or rules.feature_rules), *rules.outcome_names]
    return unmeasured(lacked(rules.scoring_names, listed), lacked(names, listed), source)


def study_features(table: Table, rules: ColumnRules) -> Table:
    """Only the study's features, in its order and its spelling."""
    if rules.features is None:
        return table
    own_names = zip(rules.features, table.find(rules.features), strict=True)
    return replace(table, stored={name: table.stored[own] for name, own in own_names})


def with_outcomes(parts: dict[str, Rows]) -> dict[str, Rows]:
    """Each site's rows that have an outcome, with a notice that counts the others."""
    missing = {site: gaps for site, rows in parts.items() if (gaps := rows.labels.missing()).any()}
    if not missing:
        return parts
    kept = parts | {site: parts[site].take(np.flatnonzero(~gaps)) for site, gaps in missing.items()}
    if not any(rows.features.n_rows for rows in kept.values()):
        source = next(iter(parts.values())).features.source
        raise DataError(f"No row of {source} has an outcome. Check that it is the right column.")
    counts = {site: int(gaps.sum()) for site, gaps in missing.items()}
    where = listed((f"{count:,} of {len(missing[site]):,} at {site!r}" for site, count in counts.items()), 5)
    notice(f"{sum(counts.values()):,} row(s) have no outcome, and are left out: {where}.")
    return {site: rows._replace(left_out=counts.get(site, 0)) for site, rows in kept.items()}


def refuse_breaches(parts: Collection[Rows], rules: ColumnRules) -> None:
    """Stop at values that the study does not allow, once its rules are applied."""
    for rows in parts:
        if rows.subgroups and rules.subgroup in rules.aside:
            refuse_breach(rules.subgroup, rules.aside[rules.subgroup], rows.subgroups[rules.subgroup], rows.subgroups)
    faults = []
    for rows in parts if rules.columns else ():
        found = dict(_outcome_breaches(rows, rules))
        faults += [
            _fault(name, rules.columns[name], wrong, rows.features)
            + f" The range is taken to be in {rows.labels.unit}, unless the study gives a `unit`."
            * (name == rules.label and rows.labels.unit in DURATIONS)
            for name, wrong in (found | rules.breaches(rows.features)).items()
            if wrong is not None and wrong.any()
        ]
    if more := faults[_FAULTS_LISTED:]:
        faults[_FAULTS_LISTED:] = [f"And {len(more):,} more."]
    if faults:
        raise DataError("\n".join(faults))
    _refuse_horizons_in_another_unit([rows.labels for rows in parts], rules)


def _refuse_horizons_in_another_unit(labels: list[Labels], rules: ColumnRules) -> None:
    timed = [one for one in labels if one.unit in DURATIONS]
    if not rules.horizons or rules.unit or not timed:
        return
    if not any((one.amounts() >= min(rules.horizons)).any() for one in timed):
        raise DataError(
            f"The study's `horizons` are taken to be in {timed[0].unit}, and no row is followed to the first. Correct "
            f'them, or give column {rules.label!r} the `unit` that they are in, such as unit = "seconds".'
        )


def _outcome_breaches(rows: Rows, rules: ColumnRules) -> Iterator[tuple[str, np.ndarray | None]]:
    roles = rules.outcome.roles if rules.outcome else {}
    for (name, role), column in zip(roles.items(), rows.labels.columns(), strict=False):
        rule = rules.columns.get(name, ColumnRule())
        if role.codes:  # the column holds its codes by now, however the study spells them
            rule = ColumnRule(levels=rule.levels and (role.codes.no_class, *(rules.classes or ())))
        if role.type != "date":  # else it holds the time between two dates by now
            yield name, rule.breaches(column)


def refuse_dates_outside(table: Table, rules: ColumnRules) -> None:
    """The outcome's dates, which are gone once it is read."""
    for name in rules.outcome.names_of("date") if rules.outcome else ():
        rule = rules.columns.get(name, ColumnRule())
        refuse_breach(name, rule, rule.apply(table[table.find([name])[0]], name), table)


def refuse_breach(name: str, rule: ColumnRule, column: Column, table: Table) -> None:
    """In one column of this table, with its rule applied."""
    if (wrong := rule.breaches(column)) is not None and wrong.any():
        raise DataError(_fault(name, rule, wrong, table))


def require_stated_unit(labels: Labels, rules: ColumnRules) -> None:
    """For a job in which the sites do not describe their tables, and so cannot agree on a unit."""
    if labels.unit in DURATIONS and not rules.unit:
        raise DataError(
            "The outcome holds durations, and in this job the sites do not describe their tables. Give its column a "
            '`unit` in the study file, such as unit = "days".'
        )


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
        if close := [name for name in unlisted if is_misspelling(absent.casefold(), name.casefold())]:
            raise SettingsError(f"The study has a site {absent!r}, but here it is called {close[0]!r}. Correct one.")
        notice(f"The study's site {absent!r} is not among the sites here.")
