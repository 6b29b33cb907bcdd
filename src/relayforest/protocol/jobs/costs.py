"""What a whole study is to spend. `study plan`, the annex and a model's methods paragraph all state these figures."""

from dataclasses import replace
from typing import NamedTuple

import msgspec

from relayforest.forest.forest import TITLE, Forest
from relayforest.forest.record import RECORD
from relayforest.privacy.accounting import Budget, Cost
from relayforest.protocol.cohort.budget import COHORT_SHARE
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.settings import Settings
from relayforest.study.folds import MOST_SITE_GROUPS
from relayforest.study.study import Study


class StudyCosts(NamedTuple):
    """Each is an epsilon at the `limit`'s delta. They add up more slowly than epsilons do."""

    cohort: float  # 0 if it is exact
    model: float  # with any validation
    first_run: float  # both together
    total: float  # with the model run once more
    with_both_again: float  # and the cohort too
    limit: Budget  # of a site that gives no option of its own, apart from --total-epsilon for the study's


def model_terms(study: Study, settings: Settings, n_sites: int | None) -> JobTerms:
    """Of a job at real sites. Without their number, it is of as many as spend the most."""
    sites = [str(number) for number in range(n_sites or MOST_SITE_GROUPS)]
    return replace(JobTerms.of(settings, sites, study.validate, masked=study.masked(False)), outcome=study.rules.kind)


def study_costs(study: Study, settings: Settings, n_sites: int | None) -> StudyCosts | None:
    """`settings` are resolved. None for a study whose model is exact."""
    if (terms := model_terms(study, settings, n_sites)).budget is None:
        return None
    policy = Policy(total=Budget(study.total_epsilon, terms.budget.delta) if study.total_epsilon else None).under(study)
    cohort = Cost() if study.exact_cohort else replace(terms, design=None, base_share=COHORT_SHARE).cost
    times = (1, 0), (0, 1), (1, 1), (1, 2), (2, 2)
    costs = (Cost.total([cohort] * n_cohorts + [terms.cost] * n_models) for n_cohorts, n_models in times)
    cohort_alone, model, first_run, total, again = (cost.epsilon(terms.budget.delta) for cost in costs)
    return StudyCosts(cohort_alone, model, first_run, total, again, policy.limit)


def with_study(forest: Forest, study: Study) -> Forest:
    """A model of a study file keeps its title. A private one records the total that the annex states."""
    forest = forest.with_section(TITLE, study.title) if study.title else forest
    if (
        not forest.is_private
        or forest.record is None
        or not (costs := study_costs(study, forest.settings, forest.n_sites))
    ):
        return forest
    return forest.with_section(
        RECORD, msgspec.structs.replace(forest.record, study_epsilon=costs.total, limit_epsilon=costs.limit.epsilon)
    )
