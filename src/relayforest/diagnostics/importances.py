"""Each feature's importance, for any model."""

from functools import cache
from statistics import NormalDist

import numpy as np

from relayforest.diagnostics.split_importances import split_importances
from relayforest.forest.forest import Forest
from relayforest.trees.binned import Binned
from relayforest.trees.replace import LeafTable, Replacements, add_leaf_changes

_ALPHA = 0.05  # the family-wise error rate of the features' tests
_SYNTHETIC_ROWS = 512
_MAX_CHANGES = 1 << 23


def importances(forest: Forest) -> np.ndarray:
    """Each feature's share. They add up to 1, or all are 0. `importance_basis` says what they are."""
    if _is_measured(forest):
        found = np.nan_to_num(np.array(forest.record.importances), posinf=0).clip(0, 1e100)  # type: ignore[union-attr]
    else:
        found = reliance(forest) if forest.has_fitted_votes else split_importances(forest)
    return found / (found.sum() or 1)


def importance_basis(forest: Forest) -> str:
    """One or two sentences for the reader of `importances`."""
    if forest.has_fitted_votes and not _is_measured(forest):
        return (
            "How far the model's scores move when a feature is replaced at random, on made-up rows. No real row was "
            "asked, so a useless feature may get a small share."
        ) + " This model is not shown to beat a constant, so all of them may be chance." * forest.is_unproven
    if not _is_measured(forest):
        return "Taken from the trees' top splits. It was not checked on any rows, so a useless feature may get a share."
    rows = "the rows set aside" if forest.has_fitted_votes else "out-of-bag rows"
    return (
        f"How much worse {rows} are predicted when a feature is replaced at random. A feature that does not stand out "
        "from chance has 0."
    )


@cache
def critical_z(n_tests: int) -> float:
    """The one-sided critical z, with a Bonferroni correction."""
    return -NormalDist().inv_cdf(_ALPHA / max(n_tests, 4))


def _is_measured(forest: Forest) -> bool:
    return forest.record is not None and len(forest.record.importances) == len(forest.schema.features)


def score_changes(forest: Forest, rows: Binned, features: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """How synthetic rows' scores change as each feature alone takes its row of `bins`: (rows, features, scores)."""
    votes, every = forest.fitted_votes, np.arange(rows.n_rows)
    leaves = LeafTable(np.arange(len(forest.trees)), forest.scorer.leaf_of, votes.leaves.steps, 0 * every)
    changes = np.zeros((rows.n_rows, len(features), len(votes.intercepts)), np.float32)
    add_leaf_changes(forest.trees, leaves, rows, every, Replacements(features, bins, every), changes)
    changes *= np.float32(votes.leaves.unit)
    first, table = forest.schema.first_bins[features], votes.bins.steps
    own, others = table[first + rows.bins[features].T], table[first + bins.T]
    changes += np.subtract(others, own, dtype=np.float32) * np.float32(votes.bins.unit)
    if equation := votes.equation:
        before = equation.scores(rows)
        for at in np.flatnonzero(np.isin(features, [one.feature for one in equation.design.codings])).tolist():
            replaced = rows.bins.copy()
            replaced[features[at]] = bins[at]
            changes[:, at, : before.shape[1]] += equation.scores(forest.rows_in(replaced)) - before
    return changes


def reliance(forest: Forest) -> np.ndarray:
    """The mean squared change in the fitted scores of synthetic rows, when each feature is replaced."""
    if forest.kind.predicts_classes and len(forest.schema.classes) == 1:  # its scores mean nothing
        return np.zeros(len(forest.schema.features))
    n_features, outcome, rows = len(forest.schema.features), forest.outcome, forest.typical_rows(_SYNTHETIC_ROWS)
    step, found = max(_MAX_CHANGES // (rows.n_rows * outcome.n_outputs), 1), np.zeros(n_features)
    shares = np.array(forest.record.shares if forest.record else ())
    weights = (
        outcome.curvature_parts(shares) if len(shares) == len(forest.schema.classes) else np.ones(outcome.n_outputs)
    )
    for first in range(0, n_features, step):
        features = np.arange(first, min(first + step, n_features))
        changes = score_changes(forest, rows, features, np.roll(rows.bins[features], 1, axis=1))
        if outcome.split_target(changes[:0, 0]) is None:  # a change in all classes' scores changes no probability
            changes -= changes.mean(axis=2, keepdims=True)
        found[features] = np.einsum("ijk,ijk->jk", changes, changes) @ weights / rows.n_rows
    return found
