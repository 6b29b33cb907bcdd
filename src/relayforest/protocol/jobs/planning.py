"""What a study can expect, from its file and its sites' sizes alone. A benchmark holds it against real runs."""

import itertools
import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.cohort.layout import Layout
from relayforest.cohort.magnitudes import Spread
from relayforest.cohort.tallies import Counted, Tallies
from relayforest.data.histogram import TARGET
from relayforest.data.schema import Feature
from relayforest.formula import parse_formula
from relayforest.outcomes import kind_named
from relayforest.protocol.cohort.budget import by_site_share, first_round_share
from relayforest.protocol.cohort.requests import layout_norm, magnitudes_norm
from relayforest.protocol.cohort.variables import Found, layout_of, with_by_as_text
from relayforest.protocol.jobs.cohorts import cohort_terms
from relayforest.protocol.jobs.costs import model_terms
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.regression.formula.noisy import NoisyNewton
from relayforest.settings import Settings
from relayforest.study.column_rule import ColumnRule
from relayforest.study.folds import SCORING_TRIPS
from relayforest.study.study import Study

USUAL_COLUMNS = 20  # of a study that does not list its features
_USUAL_LEVELS = "1", "2", "3"  # of a text column that does not list its own
_RANGE_IN_SDS = 8  # to which a column without a long tail is clipped
_USUAL_CURVE_ROUNDS, _USUAL_ZOOM_ROUNDS = 2, 1
ENOUGH_LOSS, TOO_FEW_LOSS = 1.0, 3.0  # in points
_DROWNING_RATIO = 4  # Noise with this many times the variance of sampling is too much, however little there is to lose.
# For each term, the variance that noise adds to a coefficient is this many times that of sampling, over rho times the
# information. They were fitted on made-up tables: a number's residuals are clipped further out than those of a class.
_NOISE_OF_EVENTS, _NOISE_OF_NUMBERS = 2.5, 15.0
_SCORE_VARIANCE, _EXPLAINED_ODDS = 1.0, 0.43  # The signal is taken to be an AUC of 0.76, or an R squared of 0.3.


class Trips(NamedTuple):
    cohort: int
    model: int | None  # usually; None for an exact model, whose rounds depend on the rows
    model_at_most: int | None


class CohortNoise(NamedTuple):
    """The error of a count, in people, and of a mean, as a share of the column's deviation."""

    count_of_all: float
    count_by_outcome: float
    count_by_site: float | None
    mean: float


class Outlook(NamedTuple):
    """Of the model. A loss is in points of AUC, of the C-index or of R squared, against a fit without noise."""

    terms: int
    events: float | None
    loss: float
    loss_of_a_fold: float | None
    verdict: str  # "enough", "borderline" or "too few"
    people_needed: int  # for "enough"


def features_of(study: Study) -> list[Feature]:
    """A column of no stated type is taken to be a number."""
    rules = study.rules.feature_rules
    names = study.rules.features or [*rules, *(f"\0{at}" for at in range(USUAL_COLUMNS - len(rules)))]
    own = [rules.get(name, ColumnRule()) for name in names]
    return [Feature(name, rule.kind or "number", levels=rule.levels) for name, rule in zip(names, own, strict=True)]


def trips(study: Study, settings: Settings, n_sites: int) -> Trips:
    """Beside the deliveries."""
    of_cohort, terms = 3 - bool(study.for_cohort().given().features()), model_terms(study, settings, n_sites)
    if settings.exchanges or terms.budget is None:
        return Trips(of_cohort, settings.exchanges, settings.exchanges)
    kind, features = kind_named(terms.outcome), features_of(study)
    has_many_classes = kind.predicts_classes and len(study.rules.classes or ()) > 2
    names = 1 + any(one.kind == "text" and not one.levels for one in features)
    regression = 1 + tuning.NEWTON_STEPS + tuning.WHITENING_ROUNDS * has_many_classes + 2 * kind.has_follow_up
    votes = tuning.RELAY_DEPTH + (tuning.NOISY_MULTICLASS_ROUNDS if has_many_classes else tuning.NOISY_ROUNDS)
    if settings.formula:
        regression = NoisyNewton.most_rounds
    last = 2 + (kind.category is None) + SCORING_TRIPS * bool(terms.design)
    curves = tuning.CURVE_ROUNDS * terms.has_trees
    votes *= terms.has_trees
    fixed = names + tuning.HISTOGRAM_ROUNDS + kind.has_follow_up + regression + votes + last
    usual = fixed + _USUAL_ZOOM_ROUNDS + min(_USUAL_CURVE_ROUNDS, curves) * (not has_many_classes)
    screening_and_piles = 2
    return Trips(of_cohort, usual, fixed + tuning.MAX_ZOOM_ROUNDS + curves + screening_and_piles)


def _shared_noise(terms: JobTerms) -> float:
    """The variance in a total, against that of one site's whole noise."""
    return len(terms.sites) / max(len(terms.sites) - 1, 1) if terms.masked else len(terms.sites)


def cohort_noise(study: Study, settings: Settings, people: Mapping[str, int], by_site: bool) -> CohortNoise | None:
    """As the job's own least squares leave it, if all sites or none are shown `by_site`. None if it is exact."""
    study = study.for_cohort()
    terms = cohort_terms(study, study.cohort_settings(settings), people, masked=study.masked(False))
    if terms.budget is None:
        return None
    given, features, n_people = study.given(), with_by_as_text(features_of(study), study.by), sum(people.values())
    numeric = [one.name for one in features if one.kind != "text"] + [TARGET] * bool(given.kind.model.surveyed)
    unnamed = {one.name: _USUAL_LEVELS for one in features if one.kind == "text" and not one.levels}
    first = first_round_share(len(features) + 1, len(numeric), bool(unnamed))
    left = 1 - first - SHARES["levels of a cohort"] * bool(unnamed)

    def sigma(norm: float, share: float, times: float = _shared_noise(terms)) -> float:
        return norm * math.sqrt(times / (2 * terms.rho * share))

    classes = given.classes or given.kind.implied_classes or ("0", "1")
    spreads = dict.fromkeys(numeric, Spread(np.array([0.0, 1.0]), np.array([0.0, 1.0]), False))
    layout, _ = layout_of(
        given,
        features,
        study.by,
        Found(classes, unnamed, spreads, n_people, sigma(magnitudes_norm(len(numeric)), first)),
    )
    own, share = layout.for_one_site(), by_site_share(layout) * left * by_site

    def empty(layout: Layout, sigma: float) -> Counted:
        return Counted(layout, np.zeros(layout.size), sigma)

    sites = dict.fromkeys(people, empty(own, sigma(layout_norm(own), share, 1))) if by_site else {}
    tallies = Tallies(empty(layout, sigma(layout_norm(layout), left - share)), sites, by_site)
    of_features = [one for one in tallies if one.variable.may_be_missing and 0 in one.parts]

    def error(place: int | None) -> float:
        cells = (one.everyone if place is None else one.parts[place] for one in of_features)
        return float(np.mean([own[..., 0].var(axis=0).mean() for own in cells]) ** 0.5)

    return CohortNoise(
        error(None),
        error(0),
        error(len(tallies.partitions) - 1) if by_site else None,
        error(None) * _RANGE_IN_SDS / 2 / n_people,
    )


def _widths(study: Study, settings: Settings) -> list[int]:
    """The coefficients of each column, or of each term of a formula."""
    widths = {
        one.name.casefold(): max(len(one.levels or _USUAL_LEVELS) - 1, 1) if one.kind == "text" else 1
        for one in features_of(study)
    }
    if not settings.formula:
        return list(widths.values())
    formula = parse_formula(settings.formula)
    own = [max(widths.get(one.column.casefold(), 1), one.n_knots - 1) for one in formula.variables]
    return [1] * sum(math.prod(own[at] for at in term) for term in formula.terms)  # no prior shrinks any away


def outlook(study: Study, settings: Settings, people: Mapping[str, int], rate: float) -> Outlook | None:
    """From the regression, whose coefficients have an error from sampling and one from noise. None if it is exact.

    `rate` is the share of people with an event, or outside the largest class.
    """
    terms, kind = model_terms(study, settings, len(people)), kind_named(study.rules.kind)
    if terms.budget is None:
        return None
    n_scores = max(len(study.rules.classes or ()) - kind.predicts_classes, 1)
    widths = _widths(study, settings)
    n_effective = n_scores * sum(
        map(math.sqrt, widths)
    )  # most of many levels are rare, and the prior shrinks them away
    rate = rate if kind.has_follow_up else min(rate, 1 - rate)
    usable = min(rate, 0.5)  # Clipping takes away what more events would add.
    variance, factor = (1.0, _NOISE_OF_NUMBERS) if kind.category is None else (usable * (1 - usable), _NOISE_OF_EVENTS)

    def points(error: float) -> float:
        """With this variance of the error in a score."""
        if kind.category is None:
            return 100 * _EXPLAINED_ODDS**2 / (1 + _EXPLAINED_ODDS) / (_EXPLAINED_ODDS + error)
        return 100 * NormalDist().cdf(_SCORE_VARIANCE / math.sqrt(2 * (_SCORE_VARIANCE + error)))

    def judged(n_people: float, rho: float = terms.rho) -> tuple[float, str]:
        sampling = n_effective / (n_people * variance)
        ratio = factor * sampling * _shared_noise(terms) / rho
        loss = points(sampling) - points(sampling * (1 + ratio))
        is_hopeless = loss >= TOO_FEW_LOSS or ratio >= _DROWNING_RATIO
        return loss, "too few" if is_hopeless else "enough" if loss < ENOUGH_LOSS else "borderline"

    n_people, n_folds = sum(people.values()), len(terms.folds)
    of_a_fold = judged(n_people * (1 - 1 / n_folds), terms.rho * terms.fold_share)[0] if n_folds > 1 else None
    sizes = (round(float(f"{10 ** (step / 20):.2g}")) for step in itertools.count(20))
    needed = next(size for size in sizes if judged(size)[1] == "enough")
    events = None if kind.category is None else n_people * rate
    loss, verdict = judged(n_people)
    return Outlook(n_scores * sum(widths), events, loss, of_a_fold, verdict, needed)
