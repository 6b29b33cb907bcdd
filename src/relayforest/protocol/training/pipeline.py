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
from relayforest.protocol.training.choosing import relay_choices
from relayforest.protocol.training.curves import fit_curves
from relayforest.protocol.training.few_trips import fit_in_few_trips
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.growth import relay
from relayforest.protocol.training.linear_start import LinearStart, fit_linear_start
from relayforest.protocol.training.made_up import made_up_bins
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.settings import DEFAULT_TREES
from relayforest.threads import Workers
from relayforest.trees.nodes import Extension, Trees

_BASELINE_SHARE = 0.03  # of a person's allowance, each time
_ROWS_A_LEAF, _ROWS_A_NOISE = 10, (40, 16)  # a blind leaf is to hold the first, and the second for each unit of noise
# An exact job has blind splits where sites are too small to cut finely, or stop at a leaf of one class.
_TINY_SITE, _TINY_LEAF, _LEAF_OF_CLASSES = 100, 5, 8
_LOPSIDED = 0.3
_COARSE_FLOOR = 8  # in the first stage: small leaves learn noise before they learn broad shapes
_MOST_LEAVES, _MOST_VOTES = 4000, 16_000  # in a tree, from blind splits
_LEAST_MADE_UP = 1000
_TREES_A_STAGE = 50  # with n_estimators="auto"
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
    fit = Fit(batch, spending, survey, outcome, intercepts, lambda: progress(1 - 0.1 ** (next(turns) / _EXPECTED_SUMS)))
    if start is not None:
        old = start.fitted_votes
        fit.bins, fit.leaves, fit.n_voting = old.bins.values().astype(float), old.leaves.values(), len(start.trees)
    fit.send_whole()
    if settings.exchanges is not None:

        def prepare(linear: LinearStart) -> tuple[np.ndarray, BlindSplitter]:
            _plant(fit, _stages(fit)[-1], plan.floor)
            made_up = _made_up(fit, linear, random)
            return made_up, BlindSplitter(fit, made_up, _blind_leaves(fit), random, workers)

        linear, rounds = yield from fit_in_few_trips(fit, settings.exchanges, prepare)
        linear_outcome = fit.outcome
    elif start is None:
        linear = yield from _linear_start(fit)
        linear_outcome = fit.outcome
        rounds = yield from _curves_and_trees(fit, linear, random, workers)
    else:
        linear, linear_outcome = LinearStart(old.linear, np.eye(len(old.linear.design))), old.linear_outcome
        rounds = yield from _curves_and_trees(fit, linear, random, workers)
    parts = fit.intercepts, Rounded.of(fit.bins), Rounded.of(fit.leaves)
    return Fitted(fit.batch.trees, FittedVotes(fit.outcome, linear.linear, linear_outcome, *parts), rounds, fit)


def _curves_and_trees(
    fit: Fit, linear: LinearStart, random: np.random.Generator, workers: Workers
) -> Steps[votes.Rounds]:
    n_leaves, made_up, rounds = _blind_leaves(fit), _made_up(fit, linear, random), votes.Rounds(0, 0.0, 0.0)
    yield from fit_curves(fit, made_up)
    # Trees that know their rows by heart move the mean prediction only where most rows lie on one side of the link.
    is_misled = fit.exact and not fit.n_voting and fit.survey.n_events < _LOPSIDED * fit.survey.n_rows
    before_trees = (yield from last_fit.sum_errors(fit, 0.0)) if is_misled else None
    stages, floor = _stages(fit), fit.batch.plan.floor
    for n_trees in stages:
        is_coarse = fit.exact and not fit.n_voting and len(stages) > 1 and not fit.has_many_classes
        ids = _plant(fit, n_trees, max(floor, _COARSE_FLOOR * is_coarse))
        yield from (
            relay(fit.federation, fit.batch, ids, lambda _: None) if fit.exact else relay_choices(fit, ids, random)
        )
        splitter = BlindSplitter(fit, made_up, n_leaves, random, workers)
        n_rounds = votes.EXACT_ROUNDS // min(len(stages), 2) if fit.exact else votes.NOISY_ROUNDS
        stage = yield from votes.fit_votes(fit, splitter, fit.spending.left - _last_share(fit), n_rounds)
        rounds = votes.Rounds(rounds.asked + stage.asked, rounds.kept + stage.kept, rounds.gain + stage.gain)
        if stage.gain < _WORTH_A_STAGE and fit.batch.plan.settings.n_estimators == "auto":
            break
    yield from last_fit.last_fit(fit, before_trees)
    return rounds


def _made_up(fit: Fit, linear: LinearStart, random: np.random.Generator) -> np.ndarray:
    return made_up_bins(fit.survey, linear, max(rows_to_make_up(_blind_leaves(fit)), _LEAST_MADE_UP), random)


def _linear_start(fit: Fit) -> Steps[LinearStart]:
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", _BASELINE_SHARE)
    linear = yield from fit_linear_start(fit, all_rows=not fit.batch.plan.settings.oob_score)
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("baseline", _BASELINE_SHARE)
    return linear


def _last_share(fit: Fit) -> float:
    return last_fit.SHARE * (2 if fit.outcome.summary_size else 1)


def _blind_leaves(fit: Fit) -> int:
    """How many equal leaves a tree can have before they hold too few rows to stand out from the noise."""
    if not fit.exact:
        rows = _ROWS_A_LEAF + _ROWS_A_NOISE[fit.has_many_classes] * votes.noise_a_tree(fit, fit.spending.left * 0.8)
    elif fit.n_fitted < _TINY_SITE * len(fit.batch.plan.sites):
        rows = _TINY_LEAF
    elif fit.has_many_classes or fit.batch.plan.settings.exchanges:
        rows = _LEAF_OF_CLASSES
    else:
        return 1
    return int(np.clip(fit.n_fitted / rows, 2, min(_MOST_LEAVES, _MOST_VOTES // fit.outcome.n_outputs + 2)))


def _stages(fit: Fit) -> list[int]:
    """The number of trees after each stage of growth. Under noise there is one, since the budget pays for one."""
    settings, n_old = fit.batch.plan.settings, fit.n_voting
    if settings.n_estimators != "auto":
        # Amounts gain from trees that are grown on later residuals; classes gain more from fitting all trees together.
        n_stages = 2 if fit.exact and fit.batch.schema.outcome != "classes" else 1
        return sorted(
            {n_old + (settings.n_trees - n_old) * (stage + 1) // n_stages for stage in range(n_stages)} - {n_old}
        )
    if not fit.exact or settings.exchanges:
        return [n_trees for n_trees in [min(n_old + DEFAULT_TREES, settings.max_estimators)] if n_trees > n_old]
    return [*range(n_old + _TREES_A_STAGE, settings.max_estimators, _TREES_A_STAGE), settings.max_estimators][
        : None if settings.max_estimators > n_old else 0
    ]


def _plant(fit: Fit, n_trees: int, floor: int) -> np.ndarray:
    """Start a batch with the trees that vote, and bare roots for the rest. Returns the new trees' numbers."""
    old, n_old = fit.batch, fit.n_voting
    trees = Trees(n_trees, old.trees.layout.width, old.plan.settings.max_depth)
    if n_old:
        trees.extend(np.arange(n_old), Extension(*old.trees.splits(np.arange(n_old))))
    fit.batch = Batch(old.schema, structs.replace(old.plan, floor=floor), trees)
    fit.send_whole()
    return np.arange(n_old, n_trees)
