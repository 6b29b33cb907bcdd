"""From a formula and the survey's counts to its design: the levels, knots and flags of each variable."""

import math

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.data.names import in_class_order, match_names
from relayforest.data.schema import FIRST_LEVEL_BIN, MISSING_BIN, UNNAMED_BIN, Feature
from relayforest.errors import DataError, SettingsError, listed, notice
from relayforest.forest.formula_design import Coding, FormulaDesign, usual_values
from relayforest.formula import LEAST_KNOTS, Variable, parse_formula
from relayforest.limits import MAX_FORMULA_TERMS
from relayforest.protocol.schema.columns import Agreed
from relayforest.protocol.schema.survey import Survey
from relayforest.settings import Settings
from relayforest.study.column_rule import ColumnRule
from relayforest.study.public import PublicSchema

LEAST_EVENTS = 10  # With noise, a level with fewer is not estimable.
_OUTER_KNOTS = {3: 0.1, 7: 0.025}  # Harrell's quantiles. The knots between lie evenly, and the other counts have 0.05.


def formula_columns(settings: Settings, given: PublicSchema, agreed: Agreed) -> Agreed:
    """Refuse a formula that does not fit the columns, before the budget is spent. Without trees, only its own stay."""
    if settings.formula is None:
        return agreed
    formula, names = parse_formula(settings.formula), [one.name for one in agreed.features]
    is_named = given.label != given.kind.roles[0].key  # which stands in for the name of an array
    if formula.outcome and is_named and match_names([given.label], formula.outcome)[0] < 0:
        raise SettingsError(f"The outcome is {given.label!r}, and the formula has another. Leave out what is before ~.")
    if given.kind.predicts_classes and len(agreed.classes) != 2:
        raise SettingsError(
            f"A formula's logistic regression needs two classes, and {given.label!r} has {len(agreed.classes):,}. Map "
            "them to two in a study file, or leave out the formula."
        )
    places = match_names([one.column for one in formula.variables], names, singly=True)
    for variable, at in zip(formula.variables, places, strict=True):
        if at < 0:
            raise SettingsError(
                f"The formula has {variable.column!r}, which is not among the features: {listed(names)}."
                + " For an intercept or a baseline at each site, write strata(site)." * (variable.column == "site")
            )
        if agreed.features[at].kind == "text" and (variable.shift is not None or variable.n_knots):
            raise SettingsError(
                f"The formula has a logarithm or a spline of {names[at]!r}, which holds text. Enter that column as it "
                "is, or correct its cells that are not numbers."
            )
    if settings.n_estimators != 0 or not given.named:
        return agreed
    return agreed._replace(features=[agreed.features[at] for at in sorted(set(places))])


def formula_design(settings: Settings, given: PublicSchema, survey: Survey, is_quiet: bool) -> FormulaDesign:
    schema, text, drops = survey.schema, str(settings.formula), settings.incomplete == "drop"
    variables, rules = parse_formula(text).variables, given.rules.for_model(schema).feature_rules
    places = match_names([one.column for one in variables], schema.names, singly=True)
    plain = [Coding(at, is_date=schema.features[at].kind == "date") for at in places]
    bare, codings = FormulaDesign(text, tuple(plain), drops), []
    for number, (variable, coding) in enumerate(zip(variables, plain, strict=True)):
        feature, rows = schema.features[coding.feature], rows_by_bin(survey, coding.feature)
        if feature.kind == "text":
            coding = replace(coding, levels=_levels(feature, rows, rules.get(feature.name, ColumnRule()), survey))
            flagged = {MISSING_BIN: rows[MISSING_BIN], UNNAMED_BIN: rows[UNNAMED_BIN]}
        elif not (len(feature.edges) or survey.sigma or is_quiet):
            raise DataError(
                f"{feature.name!r} is the same in all rows, or nearly, so it has no effect to estimate. Take it out of "
                "the formula."
            )
        else:
            values = bare.transformed(number, usual_values(feature))
            # A bin whose middle has no logarithm may still hold values that have one.
            is_lacking = np.isnan(bare.transformed(number, np.append(feature.edges, np.inf)))
            values, counts = values[~np.isnan(values)], rows[1:][~np.isnan(values)]
            fill = float(_rounded(_quantiles(values, counts, np.array([0.5])), values)[0])
            coding = replace(coding, fill=fill, knots=_knots(variable, values, counts, is_quiet))
            lacking = rows[1:] @ is_lacking
            flagged = {MISSING_BIN: rows[MISSING_BIN] + lacking * (lacking > tuning.Z_STRONG * survey.sigma)}
        is_first = variable[:2] not in [one[:2] for one in variables[:number]]
        flags = [flag for flag, count in flagged.items() if count > max(survey.sigma, 1e-3) and is_first]
        codings.append(replace(coding, flags=tuple(flag for flag in flags if not (drops and flag == MISSING_BIN))))
    design = FormulaDesign(text, tuple(codings), drops)
    if not 0 < design.n_own_terms <= MAX_FORMULA_TERMS:
        raise SettingsError(
            f"With its columns' levels, the formula has {design.n_own_terms:,} coefficients, and it must have from 1 "
            f"to {MAX_FORMULA_TERMS}. A column with many levels can be mapped to fewer in a study file."
        )
    return design


def rows_by_bin(survey: Survey, feature: int) -> np.ndarray:
    return survey.bin_rows[slice(*survey.schema.first_bins[feature : feature + 2])]


def _levels(feature: Feature, rows: np.ndarray, rule: ColumnRule, survey: Survey) -> tuple[int, ...]:
    """In the study's order, or else sorted. As in R the first is the reference, unless the study names another or it
    is so rare that no level could be held against it."""
    if not feature.levels:
        raise DataError(
            f"No level of {feature.name!r} is common enough to be named. Take it out of the formula, or list its "
            "`levels` in a study file."
        )
    order = [at for at in match_names([*rule.levels, *in_class_order(feature.levels)], feature.levels) if at >= 0]
    order, rows = list(dict.fromkeys(order)), rows[FIRST_LEVEL_BIN:]
    least_rows = 2 * LEAST_EVENTS * survey.n_rows / max(survey.n_events, 1) if survey.sigma else 1e-3
    reference = order[0] if rows[order[0]] >= least_rows else int(rows.argmax())
    if rule.reference is not None and (reference := match_names([rule.reference], feature.levels)[0]) < 0:
        raise DataError(
            f"The reference level of {feature.name!r} is not among those that the sites have named. Check its "
            "spelling, and list the column's `levels` in the study file."
        )
    return tuple(FIRST_LEVEL_BIN + at for at in dict.fromkeys([reference, *order]))


def _knots(variable: Variable, values: np.ndarray, rows: np.ndarray, is_quiet: bool) -> tuple[float, ...]:
    if variable.knots or not variable.n_knots:
        return variable.knots
    outer = _OUTER_KNOTS.get(variable.n_knots, 0.05)
    shares = np.linspace(outer, 1 - outer, variable.n_knots)
    # Where one value is so common that knots would meet on it, it counts for no more than lies between two of them.
    for most in np.array([1, *(np.diff(shares)[0] / 2.0 ** np.arange(4))]) * rows.sum():
        knots = np.unique(_rounded(_quantiles(values, np.minimum(rows, most), shares), values))
        if len(knots) == variable.n_knots:
            return tuple(knots.tolist())
    knots = knots[: len(knots) * (len(knots) >= LEAST_KNOTS)]
    if not is_quiet:
        instead = f"{len(knots)} knots" if len(knots) else "a straight line"
        notice(f"{variable.column!r} has too few different values for {variable.n_knots} knots, and gets {instead}.")
    return tuple(knots.tolist())


def _quantiles(values: np.ndarray, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return values[rows.cumsum().searchsorted(shares * rows.sum())] if len(values) else 0 * shares


def _rounded(chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
    """To about a hundredth of their spread, so that the equation can be printed in full."""
    spread = np.subtract(*np.quantile(values, [0.75, 0.25])) if len(values) else 0
    digits = 1 - math.floor(math.log10(spread)) if spread > 0 else 6
    return np.array([round(value, digits) for value in chosen.tolist()]) + 0.0
