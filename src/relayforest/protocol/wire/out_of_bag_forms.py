"""The checks that requests about out-of-bag votes meet at a site."""

import numpy as np

from relayforest.forest.forest import Forest
from relayforest.limits import MAX_SITES
from relayforest.packing import require
from relayforest.protocol.evaluation.out_of_bag.disagreement import NameMajorities
from relayforest.protocol.evaluation.out_of_bag.requests import (
    AddMeans,
    CountDonors,
    CountErrors,
    CountSettled,
    Diagnostic,
    ScoreUnseen,
)
from relayforest.protocol.evaluation.scores import Score
from relayforest.protocol.training.plan import Plan
from relayforest.protocol.wire.codec import Form, Forms
from relayforest.protocol.wire.forms import COUNTS, check_floor, check_names
from relayforest.protocol.wire.score_forms import SCORING
from relayforest.trees.unseen import N_DONORS


def _check_plan(plan: Plan, pool: tuple[str, ...], *forests: Forest) -> None:
    check_floor(plan.label_floor)
    check_names(plan.sites, "sites", MAX_SITES)
    check_names(pool, "sites", MAX_SITES, least=0)
    require(set(pool) <= set(plan.sites), "the sites to be scored are not among those that train")
    require(plan.bootstrap, "the trees have no bags")
    require(all(one.settings.oblique == plan.settings.oblique for one in forests), "the model does not fit the plan")


def _check_score(request: ScoreUnseen) -> None:
    SCORING[Score].check(request)
    require(len(request.forests) <= 1 and request.subgroup is None, "out-of-bag scores are of one whole model")
    _check_plan(request.plan, request.pool, *request.forests)


def _check(request: Diagnostic) -> None:
    _check_plan(request.plan, request.pool, request.forest)


def _check_majorities(request: NameMajorities) -> None:
    _check(request)
    require(len(request.forest.schema.classes) > 1, "there is only one class")


def _check_means(request: AddMeans) -> None:
    _check(request)
    donors, n_bins = request.donors, [feature.n_bins for feature in request.forest.schema.features]
    require(donors.dtype == np.uint8 and donors.shape == (len(n_bins), N_DONORS), "the donors do not fit the columns")
    require((donors.max(axis=1) < n_bins).all(), "the donors are out of range")


OUT_OF_BAG_FORMS: Forms = {
    ScoreUnseen: SCORING[Score]._replace(check=_check_score),
    CountSettled: Form(_check, COUNTS),
    CountErrors: Form(_check, COUNTS),
    CountDonors: Form(_check, COUNTS),
    AddMeans: Form(_check_means, COUNTS),
    NameMajorities: Form(_check_majorities, COUNTS),
}
