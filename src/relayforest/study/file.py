"""Reading a study file. docs/study.md gives its keys."""

import os
from dataclasses import fields
from typing import Any

from msgspec.structs import replace

from relayforest.data.absent import lacked
from relayforest.errors import SettingsError
from relayforest.formula import parse_formula
from relayforest.limits import MAX_EPSILON, MAX_ROWS, MIN_EPSILON
from relayforest.outcomes.columns import ROLES
from relayforest.settings import Settings, is_whole, preset
from relayforest.study.columns import FORMAT_KEYS, cell_text, column_rules, is_cell
from relayforest.study.folds import ValidationScheme
from relayforest.study.rules import ColumnRules
from relayforest.study.scoring_columns import scoring_by
from relayforest.study.sections import Section, parse_toml
from relayforest.study.study import Study

_MOST_CHARACTERS = 16_000_000
_OPTIONS = {  # whose names on the command line differ from those in Python
    "floor": "min_samples_leaf",
    "trees": "n_estimators",
    "seed": "random_state",
    "oob": "oob_score",
    "max_trees": "max_estimators",
}
_SETTINGS = _OPTIONS | {field.name: field.name for field in fields(Settings)}
_OWN_KEYS = "title", *ROLES, "id", "features", "masking", "validate", "columns", "sites"
_KEYS = (
    *_OWN_KEYS,
    *FORMAT_KEYS,
    "largest_weight",
    "total_epsilon",
    "by",
    "against",
    "subgroup",
    "exact_cohort",
    "horizons",
    "preset",
    *_SETTINGS,
)


def read_study(path: str | os.PathLike[str]) -> Study:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise SettingsError(
                f"it is longer than the limit of {_MOST_CHARACTERS:,} characters. Is it the right file?"
            )
        if not (values := parse_toml(text.replace("\u00a0", " "))):
            raise SettingsError("it says nothing. Draft a study with `relayforest study init`.")
        return _study(Section(values, _KEYS))
    except UnicodeDecodeError:
        fault = "it is not UTF-8 text. Save it as UTF-8."
    except SettingsError as error:
        fault = str(error)[:1000]
    raise SettingsError(f"{os.fspath(path)}: {fault}")


def _study(top: Section) -> Study:
    rules, cohort_rules = _rules(top)
    study = Study(
        rules=rules,
        title=top.text("title"),
        id=top.text("id"),
        masking=top.get("masking", lambda value: isinstance(value, bool), "true or false"),
        validate=ValidationScheme.parse(design[:100]) if (design := top.text("validate")) else None,
        settings=_settings(top),
        largest_weight=top.get("largest_weight", _is_weight, "a number above 0"),
        total_epsilon=top.get("total_epsilon", _is_epsilon, f"a number from {MIN_EPSILON:g} to {MAX_EPSILON:g}"),
        by=top.text("by"),
        exact_cohort=top.get("exact_cohort", lambda value: isinstance(value, bool), "true or false"),
        cohort_rules=cohort_rules,
    )
    if study.by and not lacked([study.by], [*rules.outcome_names, study.id or ""]):
        top.fail("by", "names the outcome or the IDs. Name another column: the cohort is described by outcome anyway.")
    if study.id is not None and study.id in (*rules.outcome_names, *rules.columns, *(rules.features or ())):
        top.fail("id", "names the outcome or a feature. A column of IDs is neither.")
    formula = study.settings.get("formula")
    if formula and rules.features and (unlisted := lacked(parse_formula(formula).columns, rules.features)):
        top.fail("formula", f"has {unlisted[0]!r}, which is not among the features. List it there, or take it out.")
    return study.completed()


def _rules(top: Section) -> tuple[ColumnRules, ColumnRules | None]:
    """The model's; and the cohort's, if its column `by` is not among the features."""
    by, against, subgroup = map(top.text, ("by", "against", "subgroup"))
    if not (features := top.names("features")):
        return scoring_by(column_rules(top), against, subgroup), None
    # The further columns are parsed as features, so that they may have rules, and then taken out again.
    further: list[str] = []
    for name in filter(None, [against, subgroup, by]):
        further += lacked([name], [*features, *further, *filter(None, map(top.text, ROLES))])
    rules = column_rules(Section({**top.values, "features": [*features, *further]}, _KEYS))
    for_scoring = [name for name in further if name in (against, subgroup)]
    rules = replace(rules, features=tuple(name for name in rules.features or () if name not in for_scoring))
    rules = scoring_by(rules, against, subgroup)
    if by not in further or by in for_scoring:
        return rules, None

    def without_by(columns: dict[str, Any]) -> dict[str, Any]:
        return {name: rule for name, rule in columns.items() if name != by}

    sites = {name: replace(site, columns=without_by(site.columns)) for name, site in rules.sites.items()}
    features = tuple(name for name in rules.features or () if name != by)
    return replace(rules, features=features, columns=without_by(rules.columns), sites=sites), rules


def _is_epsilon(value: Any) -> bool:
    return type(value) in (int, float) and MIN_EPSILON <= value <= MAX_EPSILON


def _is_weight(value: Any) -> bool:
    return type(value) in (int, float) and 1e-30 < value < 1e30


def _settings(top: Section) -> dict[str, Any]:
    """`Settings` decides what is allowed, so a new setting needs nothing here."""
    top.get("floor", lambda value: is_whole(value, 1, MAX_ROWS), f"a whole number from 1 to {MAX_ROWS:,}")
    keys: dict[str, str] = {}
    for key in filter(_SETTINGS.__contains__, top.values):
        if (first := keys.setdefault(_SETTINGS[key], key)) != key:
            top.fail(key, f"is another name for {first}. Give one of them.")
    given = {
        name: None
        if top.values[key] in ("all", "none") and _takes_none(name) and name != "formula"
        else top.values[key]
        for name, key in keys.items()
    }
    if "positive" in given:
        positive = top.get("positive", is_cell, "one of the classes, in quotes")
        given["positive"] = cell_text(positive)
    values = preset(top.text("preset") or "default", **given)
    try:
        Settings(**values)
    except SettingsError as error:
        name, _, rest = str(error).partition(" ")
        raise SettingsError(f"{keys.get(name, name)} {rest}") from None
    return values


def _takes_none(name: str) -> bool:
    """TOML has no None. As on the command line, "none" and "all" stand for it."""
    return "None" in str(Settings.__annotations__[name])
