"""The one pipeline for fitted votes: the order of its stages. docs/method.md explains each."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np

from relayforest import tuning
from relayforest.forest.forest import Forest
from relayforest.forest.record import Stages
from relayforest.forest.splits import split_width
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import SHARES, Spending
from relayforest.protocol.training import last_fit
from relayforest.protocol.training.curves import weigh_features
from relayforest.protocol.training.few_trips import fit_in_few_trips
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.modes import Mode
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.protocol.training.regression.base import LinearStart
from relayforest.protocol.training.regression.design import design_of, screened
from relayforest.protocol.training.stages import Fitted, LaterStages
from relayforest.threads import Workers
from relayforest.trees.nodes import Trees

_ROUNDS_TO_HALF = 10  # of a progress bar


def fit_forest(
    mode: Mode,
    spending: Spending,
    survey: Survey,
    plan: Plan,
    start: Forest | None,
    workers: Workers,
    progress: Callable[[float], None],
) -> Steps[Fitted]:
    """`start` is a model whose trees and votes stay, and to which the new trees add."""
    schema, turns = survey.schema, count(1)
    outcome = survey.first_outcome() if start is None else start.outcome
    batch = Batch(schema, plan, start.trees if start else Trees(1, split_width(schema, plan.settings.oblique)))
    fit = mode.fit(batch, spending, survey, outcome, lambda: progress(1 - 0.5 ** (next(turns) / _ROUNDS_TO_HALF)))
    if start is not None:
        return (yield from _go_on_from(start, mode, fit, workers))
    fit.send_whole()
    if plan.settings.exchanges is not None:
        return (yield from fit_in_few_trips(mode, fit, plan.settings.exchanges, workers))
    linear = yield from _regression(mode, fit)
    linear_outcome, stages = fit.outcome, LaterStages(mode, fit, linear, workers)
    if fit.has_many_classes:
        _temper(fit, linear)
    yield from _after_regression(mode, fit, stages)
    return stages.fitted(linear, linear_outcome)


def _regression(mode: Mode, fit: Fit) -> Steps[LinearStart]:
    """It takes in the rows set aside, unless they are to score the model or its terms are picked on the others."""
    design, all_rows = design_of(fit.survey), not fit.batch.plan.settings.oob_score
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", SHARES["baseline"])
    if (n_terms := len(design)) > tuning.MOST_TERMS:
        design, all_rows = (yield from screened(fit, design)), False
    regression = mode.regression(fit, design, all_rows)
    yield from regression.solve()
    linear = regression.result((yield from regression.errors()))
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", SHARES["baseline"])
    if n_terms == len(design):
        return linear
    # Terms that were picked from many look better than they are, all together and each by itself.
    together = linear.evidence - math.log(math.comb(n_terms, len(design)))
    alone = regression.strongest_term / fit.repeats / 2 - math.log(n_terms * fit.outcome.n_linear)
    return linear._replace(evidence=max(together, alone))


def _temper(fit: Fit, linear: LinearStart) -> None:
    """Draw bold scores in, so that the trees can overturn them."""
    coefficients = linear.linear.coefficients
    spread = abs(((linear.covariance @ coefficients) * coefficients).sum(axis=0).mean()) ** 0.5
    keep = float(tuning.BOLDEST_START / max(spread, tuning.BOLDEST_START))
    fit.move((1 - keep) * fit.outcome.start(fit.survey.shares), keep=keep)


def _after_regression(mode: Mode, fit: Fit, stages: LaterStages) -> Steps[None]:
    """The curves, the trees and the last fit."""
    share = SHARES["curves"] * last_fit.spare(fit) / tuning.CURVE_ROUNDS
    weigh_features(fit, (yield from stages.curves([share] * mode.curves.n_rounds(fit))))
    for n_trees in mode.stages(fit):
        yield from stages.relay(stages.plant(n_trees, mode.least_floor(fit)))
        gain = yield from stages.votes(last_fit.spare(fit), mode.n_rounds(fit))
        if fit.batch.plan.settings.n_estimators == "auto" and gain < tuning.SHOWN:
            break
    yield from last_fit.last_fit(fit)


def _go_on_from(start: Forest, mode: Mode, fit: Fit, workers: Workers) -> Steps[Fitted]:
    old, n_terms = start.fitted_votes, len(start.fitted_votes.linear.design)
    fit.intercepts, fit.bins, fit.leaves = old.intercepts, old.bins.values().astype(float), old.leaves.values()
    fit.n_voting = len(start.trees)
    fit.send_whole()
    yield from fit.measure_variance("curves")
    before = (start.record and start.record.stages) or Stages(n_terms, 0, 0, 0, True)
    linear = LinearStart(old.linear, np.eye(n_terms), np.inf if before.beats_constant else 0.0)
    stages = LaterStages(mode, fit, linear, workers, before)
    yield from _after_regression(mode, fit, stages)
    return stages.fitted(linear, old.linear_outcome)
