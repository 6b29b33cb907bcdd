"""The layout of a cohort's second round, from the study and what the first round found."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from relayforest.cohort import bins
from relayforest.cohort.layout import Layout, Variable
from relayforest.cohort.magnitudes import Spread
from relayforest.cohort.people import CATEGORY
from relayforest.data.histogram import TARGET
from relayforest.data.names import in_class_order, match_names
from relayforest.data.schema import MAX_NAMED_LEVELS, Feature
from relayforest.data.units import DAY
from relayforest.errors import DataError, notice
from relayforest.limits import MAX_COHORT_GROUPS
from relayforest.study.public import PublicSchema


class Found(NamedTuple):
    """What is known after the first round."""

    classes: tuple[str, ...]
    levels: Mapping[str, Sequence[str]]  # of the text columns that the study does not declare
    spreads: Mapping[str, Spread | None]
    n_people: float
    sigma: float  # of the noise in a count


def with_by_as_text(features: Sequence[Feature], by: str | None) -> list[Feature]:
    """The groups of a column are its values, even if those are numbers."""
    if by is None:
        return list(features)
    if (at := match_names([by], [one.name for one in features])[0]) < 0:
        raise DataError(f"There is no column {by!r} to describe the cohort by. Check its spelling.")
    if features[at].kind == "date":
        raise DataError(f"Column {by!r} holds dates, which make no groups. Add a column of periods, and name that one.")
    return [Feature(one.name, "text", levels=one.levels) if place == at else one for place, one in enumerate(features)]


def declared_levels(given: PublicSchema, name: str) -> tuple[str, ...]:
    return next(
        (rule.levels for own, rule in given.rules.feature_rules.items() if own.casefold() == name.casefold()), ()
    )


def declared_range(given: PublicSchema, name: str) -> tuple[float, float] | None:
    """A date's is in days, as the cohort counts it."""
    if name == TARGET:
        return given.rules.outcome_range
    for own, rule in given.rules.feature_rules.items():
        if own.casefold() == name.casefold() and rule.range:
            low, high = (min(max(end / (DAY if rule.kind == "date" else 1), -1e29), 1e29) for end in rule.range)
            return low, high
    return None


def layout_of(
    given: PublicSchema, features: Sequence[Feature], by: str | None, found: Found
) -> tuple[Layout, tuple[float, ...]]:
    """With the times at which curves may be published."""
    n_bins = bins.n_bins(found.n_people, found.sigma)

    def variable_of(feature: Feature) -> Variable:
        if feature.kind != "text":
            return bins.numeric_variable(feature.name, feature.kind, found.spreads[feature.name], n_bins)
        if levels := declared_levels(given, feature.name):
            return Variable(feature.name, "text", levels)
        named = in_class_order(found.levels[feature.name])
        return Variable(feature.name, "text", named if len(named) <= MAX_NAMED_LEVELS else (), has_others=True)

    variables, groupings, times = _of_outcome(given, found, n_bins)
    variables += map(variable_of, features)
    for variable in variables if by else ():
        if variable.name.casefold() == str(by).casefold():
            if 0 < len(variable.levels) <= MAX_COHORT_GROUPS:
                groupings.append(variable)
            else:
                notice(
                    f"The cohort is not described by {by!r}: that needs 1 to {MAX_COHORT_GROUPS} values which many "
                    "people share. Name a column of a few categories, and list its `levels` in a study file."
                )
    return Layout.of(variables, groupings), times


def _of_outcome(
    given: PublicSchema, found: Found, n_bins: int
) -> tuple[list[Variable], list[Variable], tuple[float, ...]]:
    """Its variables, the grouping by it, and the times of any curves."""
    kind, spread, times = given.kind, found.spreads.get(TARGET), tuple[float, ...]()
    variables = [bins.numeric_variable(TARGET, "number", spread, n_bins)] * (TARGET in found.spreads)
    if kind.category is None:
        return variables, [Variable(TARGET, "halves", edges=(bins.middle(spread),))] if spread else [], times
    levels = (*([codes.no_class] if (codes := kind.roles[-1].codes) else []), *found.classes)
    category = Variable(CATEGORY, "text", levels, has_others=given.rules.classes is None)
    if kind.has_follow_up and spread:
        counted, times = bins.times(spread, found.n_people, found.sigma, given.rules.horizons)
        variables.append(Variable(TARGET, "follow-up", levels, edges=counted))
    return [category, *variables], [category] * (0 < len(levels) <= MAX_COHORT_GROUPS), times
