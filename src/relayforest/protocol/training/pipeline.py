"""The one pipeline for fitted votes: the order of its stages. docs/method.md explains each."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.arrays import keep_freed_memory
from relayforest.forest.forest import Forest
from relayforest.forest.formula_design import FormulaDesign
from relayforest.forest.record import Stages
from relayforest.forest.splits import split_width
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import SHARES, Spending
from relayforest.protocol.training import last_fit
from relayforest.protocol.training.curves import weigh_features
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.modes import Mode
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.protocol.training.regression.base import LinearStart
from relayforest.protocol.training.regression.design import design_of, most_varied, screened
from relayforest.protocol.training.regression.formula.regression import fit_formula
from relayforest.protocol.training.stages import Fitted, LaterStages
from relayforest.settings import LEAST_EXCHANGES, LEAST_FORMULA_EXCHANGES, Settings
from relayforest.study.folds import SCORING_TRIPS
from relayforest.threads import Workers
from relayforest.trees.nodes import Trees

_ROUNDS_TO_HALF = 10  # The progress bar covers half of what is left in this many rounds.


def fit_forest(
    mode: Mode,
    spending: Spending,
    survey: Survey,
    plan: Plan,
    design: FormulaDesign | None,
    start: Forest | None,
    workers: Workers,
    progress: Callable[[float], None],
) -> Steps[Fitted]:
    """`design` is that of a formula. `start` is the model of a warm start: it stays, and the new trees add to it."""
    schema, turns = survey.schema, count(1)
    keep_freed_memory()
    outcome = survey.first_outcome() if start is None else start.outcome
    batch = Batch(schema, plan, start.trees if start else Trees(1, split_width(schema, plan.settings.oblique)))
    fit = mode.fit(batch, spending, survey, outcome, lambda: progress(1 - 0.5 ** (next(turns) / _ROUNDS_TO_HALF)))
    if start is not None:
        return (yield from _warm_start(start, mode, fit, workers))
    fit.send_model()
    if plan.settings.exchanges is not None:
        n_trips = _trips(plan.settings.exchanges, spending.federation) - survey.took_spare_trip
        return (yield from _in_few_trips(mode, fit, design, n_trips, workers))
    linear = yield from (fit_formula(fit, design, mode.newton) if design else _regression(mode, fit))
    if not fit.has_trees:
        return (yield from _alone(mode, fit, linear, last_fit.last_fit(fit), workers))
    linear_outcome, stages = fit.outcome, LaterStages(mode, fit, linear, workers)
    if fit.has_many_classes:
        _shrink_scores(fit, linear)
    yield from _after_regression(mode, fit, stages)
    return stages.fitted(linear, linear_outcome)


def has_spare_trip(settings: Settings, federation: Federation) -> bool:
    """Whether the survey may take a second trip from the regression, which keeps one step between its others."""
    n_trips = _trips(settings.exchanges or 0, federation)
    return n_trips > LEAST_FORMULA_EXCHANGES if settings.formula else _regression_steps(n_trips) > 1


def _trips(exchanges: int, federation: Federation) -> int:
    """A validation's folds end sooner, and are scored during the model's last trips."""
    return exchanges - SCORING_TRIPS * (federation.held_out is not None)


def _regression_steps(n_trips: int) -> int:
    """The regression and the leaves take turns at getting each trip beyond the least."""
    return (n_trips - LEAST_EXCHANGES + 1) // 2


def _regression(mode: Mode, fit: Fit) -> Steps[LinearStart]:
    """It uses the rows set aside too, unless they are to score the model or the terms were screened without them."""
    design, all_rows = design_of(fit.survey), not fit.batch.plan.settings.oob_score
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", SHARES["baseline"])
    if (n_terms := len(design)) > tuning.MAX_TERMS:
        design, all_rows = (yield from screened(fit, design)), False
    regression = mode.regression(fit, design, all_rows)
    yield from regression.solve()
    linear = regression.result()
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", SHARES["baseline"])
    if n_terms == len(design):
        return linear
    # Screened terms look better than they are, so the evidence is corrected for selection: jointly, and singly.
    joint = linear.evidence - math.log(math.comb(n_terms, len(design)))
    single = regression.max_chi_square / fit.design_effect / 2 - math.log(n_terms * fit.outcome.n_linear)
    return linear._replace(evidence=max(joint, single))


def _alone(mode: Mode, fit: Fit, linear: LinearStart, match_totals: Steps[None], workers: Workers) -> Steps[Fitted]:
    """A regression without trees takes in the last fit, so that its equation is the whole model."""
    before = fit.intercepts
    if not (fit.equation and fit.spending.exact):
        yield from match_totals
    elif not fit.outcome.has_baseline:  # its totals match already, and a number lacks only its intervals
        yield from fit.refit_outcome("last fit", 0.0)
    linear = linear._replace(
        linear=replace(linear.linear, intercepts=linear.linear.intercepts + fit.intercepts - before)
    )
    return LaterStages(mode, fit, linear, workers).fitted(linear, fit.outcome)


def _shrink_scores(fit: Fit, linear: LinearStart) -> None:
    """Shrink very large scores towards the constant model, so that the trees can overturn them."""
    coefficients = linear.linear.coefficients
    sd = abs(((linear.covariance @ coefficients) * coefficients).sum(axis=0).mean()) ** 0.5
    keep = float(tuning.MAX_MULTICLASS_SCORE_SD / max(sd, tuning.MAX_MULTICLASS_SCORE_SD))
    fit.move((1 - keep) * fit.outcome.start(fit.survey.shares), keep=keep)


def _after_regression(mode: Mode, fit: Fit, stages: LaterStages) -> Steps[None]:
    """The curves, the trees and the last fit."""
    share = SHARES["curves"] * last_fit.spare_share(fit) / tuning.CURVE_ROUNDS
    weigh_features(fit, (yield from stages.curves([share] * mode.curves.n_rounds(fit))))
    for n_trees in mode.stages(fit):
        yield from stages.relay(stages.add_trees(n_trees, mode.least_floor(fit)))
        gain = yield from stages.votes(last_fit.spare_share(fit), mode.n_rounds(fit))
        if fit.batch.plan.settings.n_estimators == "auto" and gain < tuning.STRONG_LOG_ODDS:
            break
    yield from last_fit.last_fit(fit)


def _in_few_trips(mode: Mode, fit: Fit, design: FormulaDesign | None, n_trips: int, workers: Workers) -> Steps[Fitted]:
    """The fit in a given number of trips to the sites, for those that exchange files by hand.

    Sums that do not depend on each other travel together, the regression takes fewer steps, and no site chooses a
    split. It needs at least four trips: the survey, which is done already, the regression's start, the curves with the
    leaves, and the last fit. `n_trips` counts the survey once, even if it took a spare trip.
    """
    n_spare, last_steps, reserved = n_trips - LEAST_EXCHANGES + (not fit.has_trees), [], 0.0
    if design:  # it gets all that it can use, and an exact one no less than it usually needs
        n_steps = min(n_spare, max(mode.newton.usual_rounds - 1, n_spare // 2))
        n_steps += fit.spending.exact and not (fit.has_trees or fit.outcome.has_own_variance)  # there is no last fit
        linear = yield from fit_formula(fit, design, mode.newton, n_steps + 1)
    else:
        took_spare = fit.survey.took_spare_trip
        n_steps = min(
            _regression_steps(n_trips + took_spare) - took_spare if fit.has_trees else n_spare, tuning.NEWTON_STEPS
        )
        regression = mode.regression(fit, most_varied(fit.survey, design_of(fit.survey)), all_rows=True)
        total_share = max(regression.share(), 2 * SHARES["regression"])  # few rounds of leaves need less than usual
        has_last_step = fit.has_trees and not fit.has_many_classes  # there it would undo the shrinking of the scores
        gradient_share = total_share * (1 - tuning.GRAM_SHARE) / (n_steps + 1 + has_last_step)
        yield from regression.descend(n_steps, total_share * tuning.GRAM_SHARE, gradient_share)
        linear, reserved = regression.result(), gradient_share * has_last_step
        last_steps = [regression.last_step(gradient_share)] if has_last_step else []
    if not fit.has_trees:
        return (yield from _alone(mode, fit, linear, last_fit.in_one_round(fit), workers))
    linear_outcome, stages = fit.outcome, LaterStages(mode, fit, linear, workers)
    if fit.has_many_classes:
        _shrink_scores(fit, linear)
    yield from _hurried_trees(mode, fit, stages, n_spare - n_steps, reserved)
    yield from fit.together(*last_steps, last_fit.in_one_round(fit))
    return stages.fitted(linear, linear_outcome) if design else stages.fitted(regression.result(), fit.outcome)


def _hurried_trees(mode: Mode, fit: Fit, stages: LaterStages, n_spare: int, reserved: float) -> Steps[None]:
    """The curves and the leaves, in one trip and the spare ones. They leave the `reserved` share of the budget."""
    n_rounds = min(n_spare + (n_spare > 0 and not mode.curves.n_rounds(fit)), mode.n_rounds(fit))
    weigh_features(fit, np.zeros(len(fit.batch.schema.features)))
    stages.add_trees(mode.stages(fit)[-1])
    share = max(last_fit.spare_share(fit) - reserved, SHARES["relay"])
    curves_shares = [share * SHARES["curves"]][: mode.curves.n_rounds(fit)]
    votes = stages.votes(share - sum(curves_shares), max(n_rounds, 1), is_hurried=n_rounds > 0)
    if n_rounds:
        weigh_features(fit, (yield from stages.curves(curves_shares)))
        yield from votes
    else:  # both then see the same residuals, so the curves take a shorter step
        yield from fit.together(stages.curves(curves_shares, 0.5**0.5), votes)


def _warm_start(start: Forest, mode: Mode, fit: Fit, workers: Workers) -> Steps[Fitted]:
    old, n_terms, fit.equation = start.fitted_votes, len(start.fitted_votes.linear.design), start.equation
    fit.intercepts, fit.bins, fit.leaves = old.intercepts, old.bins.values().astype(float), old.leaves.values()
    fit.n_voting = len(start.trees)
    fit.send_model()
    yield from fit.measure_variance("curves")
    before = (start.record and start.record.stages) or Stages(n_terms, 0, 0, 0, True)
    linear = LinearStart(old.linear, np.eye(n_terms), np.inf if before.beats_constant else 0.0)
    stages = LaterStages(mode, fit, linear, workers, before)
    yield from _after_regression(mode, fit, stages)
    return stages.fitted(linear, old.linear_outcome)
