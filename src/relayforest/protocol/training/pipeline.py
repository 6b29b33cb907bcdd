"""The one pipeline for fitted votes. A mode only sizes its steps; docs/method.md explains each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import structs

from relayforest.forest.fitted import FittedVotes, Rounded
from relayforest.forest.forest import Forest
from relayforest.forest.splits import split_width
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import Spending
from relayforest.protocol.training import last_fit, votes
from relayforest.protocol.training.blind import BlindSplitter, rows_to_make_up
from relayforest.protocol.training.curves import fit_curves
from relayforest.protocol.training.few_trips import fit_in_few_trips
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.linear_start import LinearStart, fit_linear_start
from relayforest.protocol.training.made_up import made_up_bins
from relayforest.protocol.training.modes import ExactMode, Mode, NoisyMode
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.threads import Workers
from relayforest.trees.nodes import Extension, Trees

_BASELINE_SHARE = 0.03  # of a person's allowance, each time
_MOST_LEAVES, _MOST_VOTES = 4000, 16_000  # in a tree, from blind splits
_LEAST_MADE_UP = 1000
_WORTH_A_STAGE = 2.0  # in the log-likelihood of the rows set aside
_EXPECTED_SUMS = 45


class Fitted(NamedTuple):
    trees: Trees
    votes: FittedVotes
    rounds: votes.Rounds
    fit: Fit


def fit_forest(
    spending: Spending,
    survey: Survey,
    plan: Plan,
    start: Forest | None,
    workers: Workers,
    progress: Callable[[float], None],
) -> Steps[Fitted]:
    """`start` is a model whose trees and votes stay, and to which the new trees add."""
    settings, schema, turns = plan.settings, survey.schema, iter(range(1, 1 << 30))
    random = np.random.default_rng(plan.key("coordinator", len(start.trees) if start else 0) % 2**64)
    outcome, intercepts = survey.outcome(spending) if start is None else (start.outcome, start.fitted_votes.intercepts)
    batch = Batch(schema, plan, start.trees if start else Trees(1, split_width(schema, settings.oblique)))
    mode = ExactMode() if spending.exact else NoisyMode()
    fit = mode.fit(
        batch, spending, survey, outcome, intercepts, lambda: progress(1 - 0.1 ** (next(turns) / _EXPECTED_SUMS))
    )
    if start is not None:
        old = start.fitted_votes
        fit.bins, fit.leaves, fit.n_voting = old.bins.values().astype(float), old.leaves.values(), len(start.trees)
    fit.send_whole()
    if settings.exchanges is not None:

        def prepare(linear: LinearStart) -> tuple[np.ndarray, BlindSplitter]:
            _plant(fit, mode.stages(fit)[-1], plan.floor)
            made_up = _made_up(fit, mode, linear, random)
            return made_up, BlindSplitter(fit, made_up, _blind_leaves(fit, mode), random, workers)

        linear, rounds = yield from fit_in_few_trips(fit, mode, settings.exchanges, prepare)
        linear_outcome = fit.outcome
    elif start is None:
        linear = yield from _linear_start(fit, mode)
        linear_outcome = fit.outcome
        rounds = yield from _curves_and_trees(fit, mode, linear, random, workers)
    else:
        linear, linear_outcome = LinearStart(old.linear, np.eye(len(old.linear.design))), old.linear_outcome
        rounds = yield from _curves_and_trees(fit, mode, linear, random, workers)
    parts = fit.intercepts, Rounded.of(fit.bins), Rounded.of(fit.leaves)
    return Fitted(fit.batch.trees, FittedVotes(fit.outcome, linear.linear, linear_outcome, *parts), rounds, fit)


def _curves_and_trees(
    fit: Fit, mode: Mode, linear: LinearStart, random: np.random.Generator, workers: Workers
) -> Steps[votes.Rounds]:
    n_leaves, made_up, rounds = _blind_leaves(fit, mode), _made_up(fit, mode, linear, random), votes.Rounds(0, 0.0, 0.0)
    yield from fit_curves(fit, mode.curves, made_up)
    before_trees = (yield from last_fit.sum_errors(fit, 0.0)) if mode.misleads_the_mean(fit) else None
    stages, floor = mode.stages(fit), fit.batch.plan.floor
    for n_trees in stages:
        ids = _plant(fit, n_trees, max(floor, mode.least_floor(fit, len(stages))))
        yield from mode.relay(fit, ids, random)
        splitter = BlindSplitter(fit, made_up, n_leaves, random, workers)
        n_rounds = mode.n_rounds(len(stages))
        stage = yield from votes.fit_votes(
            fit, mode.votes(fit), splitter, fit.spending.left - _last_share(fit), n_rounds
        )
        rounds = votes.Rounds(rounds.asked + stage.asked, rounds.kept + stage.kept, rounds.gain + stage.gain)
        if stage.gain < _WORTH_A_STAGE and fit.batch.plan.settings.n_estimators == "auto":
            break
    yield from last_fit.last_fit(fit, before_trees)
    return rounds


def _made_up(fit: Fit, mode: Mode, linear: LinearStart, random: np.random.Generator) -> np.ndarray:
    return made_up_bins(fit.survey, linear, max(rows_to_make_up(_blind_leaves(fit, mode)), _LEAST_MADE_UP), random)


def _linear_start(fit: Fit, mode: Mode) -> Steps[LinearStart]:
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", _BASELINE_SHARE)
    linear = yield from fit_linear_start(fit, mode.regression, all_rows=not fit.batch.plan.settings.oob_score)
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", _BASELINE_SHARE)
    return linear


def _last_share(fit: Fit) -> float:
    return last_fit.SHARE * (2 if fit.outcome.summary_size else 1)


def _blind_leaves(fit: Fit, mode: Mode) -> int:
    """How many equal leaves a tree can have before they hold too few rows to stand out from the noise."""
    if (rows := mode.rows_a_blind_leaf(fit)) is None:
        return 1
    return int(np.clip(fit.n_fitted / rows, 2, min(_MOST_LEAVES, _MOST_VOTES // fit.outcome.n_outputs + 2)))


def _plant(fit: Fit, n_trees: int, floor: int) -> np.ndarray:
    """Start a batch with the trees that vote, and bare roots for the rest. Returns the new trees' numbers."""
    old, n_old = fit.batch, fit.n_voting
    trees = Trees(n_trees, old.trees.layout.width, old.plan.settings.max_depth)
    if n_old:
        trees.extend(np.arange(n_old), Extension(*old.trees.splits(np.arange(n_old))))
    fit.batch = Batch(old.schema, structs.replace(old.plan, floor=floor), trees)
    fit.send_whole()
    return np.arange(n_old, n_trees)
