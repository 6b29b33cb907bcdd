"""Each tree's vote, and whether more trees would change a prediction."""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
from msgspec import structs

from relayforest.diagnostics.voters import Voters
from relayforest.forest.fitted import Rounded
from relayforest.forest.forest import Forest
from relayforest.forest.votes import Votes
from relayforest.outcomes import require_option
from relayforest.theory import lead_is_certain
from relayforest.theory.conditions import require_chance
from relayforest.trees.binned import Binned
from relayforest.trees.nodes import offsets, spans
from relayforest.trees.route import leaves


def largest_vote(forest: Forest) -> int:
    """The most that one tree's vote for a class can lead that for another by."""
    if forest.settings.vote != "count":
        return 1
    # More sites may have labelled the first trees than took part at the end.
    node_totals = np.diff(offsets(forest.counted_votes.values)[forest.counted_votes.bounds()])
    return max(forest.n_sites, int(node_totals.max()))


def tree_votes(forest: Forest, rows: Binned) -> np.ndarray:
    """Each tree's votes, from 0 to 1, as float32 of shape (trees, rows, classes)."""
    ids, leaf_values = np.arange(len(forest.trees)), forest.leaf_values
    starts, ends = leaf_values.spans[(leaf_values.first_nodes[ids, None] + leaves(forest.trees, rows, ids)).ravel()].T
    entries = spans(starts, ends - starts)
    votes = np.zeros((len(starts), len(forest.schema.classes)), np.float32)
    votes[np.repeat(np.arange(len(starts)), ends - starts), leaf_values.classes[entries]] = leaf_values.values[entries]
    votes /= largest_vote(forest)
    return votes.reshape(len(ids), rows.n_rows, votes.shape[1])


def with_tree_probabilities(forest: Forest) -> Forest:
    """The same trees, each voting the probabilities that it would give as a forest of one."""
    counts, classes, values = forest.counted_votes
    nodes, scaled = np.repeat(np.arange(len(counts)), counts), values * forest.class_scale[classes]
    sums = np.bincount(nodes, scaled)[nodes]
    return replace(forest, votes=Votes(counts, classes, (scaled / np.where(sums > 0, sums, 1)).astype(np.float32)))


def class_weights(forest: Forest) -> np.ndarray:
    """The predicted class is the one whose total of votes, times this, is the largest.

    A calibration's smoothing is allowed for exactly with two classes, and on average with more.
    """
    if (calibration := forest.calibration) is None:
        return forest.class_scale
    shifts = np.array(calibration.intercepts, np.float64)
    if calibration.threshold is not None:
        shifts[calibration.positive] -= math.log(calibration.threshold / (1 - calibration.threshold))
    factors = np.exp((shifts - shifts.max()) / calibration.slope)
    others = (factors.sum() - factors) / max(len(factors) - 1, 1)
    return forest.class_scale * (factors + calibration.smoothing * (factors - others)).clip(0) ** (1 / forest.power)


def settled_rows(
    forest: Forest,
    voters: Voters,
    totals: np.ndarray,
    confidence: float | None = None,
    n_voters: np.ndarray | None = None,
) -> np.ndarray:
    """For each row, with its `forest.scores`, whether its class would be the same with other random trees.

    With counted votes it is the class of the infinite forest, and a row is marked wrongly with probability at most
    1 - `confidence`, by default that of the forest's settings. With fitted votes there is no such bound.
    `n_voters` is the number of trees behind each row's totals, where that is not all of them.
    """
    confidence = forest.settings.settled_confidence if confidence is None else confidence
    require_chance(confidence=confidence)
    require_option(forest.kind, "stability", "Settling a prediction")
    n_rows, n_classes = len(totals), len(forest.schema.classes)
    if n_classes == 1 or n_rows == 0:
        return np.ones(n_rows, bool)
    if forest.has_fitted_votes:
        return _is_stable_by_jackknife(forest, voters, totals, confidence)
    n_trees = np.full(n_rows, len(forest.trees)) if n_voters is None else np.maximum(n_voters, 1)
    leaders, weights = forest.decide(forest.predictions_of(totals)), class_weights(forest)
    squares, reach = voters.squared_leads(forest, leaders, weights), largest_vote(forest)

    # The prediction is wrong only if one of the other classes wins its contest with the true leader.
    delta, is_settled = (1 - confidence) / (n_classes - 1), np.ones(n_rows, bool)
    for rival in range(n_classes):
        rows = np.flatnonzero(is_settled & (leaders != rival))
        own, n = leaders[rows], n_trees[rows]
        unit = reach * np.maximum(weights[own], max(weights[rival], np.finfo(np.float32).tiny))
        lead = (weights[own] * totals[rows, own] - weights[rival] * totals[rows, rival]) / unit
        is_settled[rows] = lead_is_certain(lead / n, squares[rows, rival] / unit**2 / n, n, delta)
    return is_settled


def _is_stable_by_jackknife(forest: Forest, voters: Voters, scores: np.ndarray, confidence: float) -> np.ndarray:
    """Whether the class stays when every score moves against it by z jackknife standard errors over the trees.

    It is a rule of thumb: fitted votes depend on each other, and the regression is taken as it is.
    """
    leaders = forest.decide(forest.predictions_of(scores))
    is_own = leaders[:, None] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1)
    reach = max(NormalDist().inv_cdf(confidence), 0) * _jackknife_errors(forest, voters)
    return forest.decide(forest.predictions_of(scores + np.where(is_own, -reach, reach))) == leaders


def _jackknife_errors(forest: Forest, voters: Voters) -> np.ndarray:
    votes, n_trees = forest.fitted_votes, len(forest.trees)

    def total(leaves: Rounded) -> np.ndarray:
        zeros = {"intercepts": 0 * votes.intercepts, "bins": Rounded(0 * votes.bins.steps, 1.0)}
        alone = structs.replace(votes, leaves=leaves, equation=None, **zeros)
        return replace(forest, votes=alone).scores(voters.rows, voters.workers)

    sums, squares = total(votes.leaves), total(Rounded.of(votes.leaves.values() ** 2))
    return np.sqrt((n_trees * squares - sums**2).clip(0) / (n_trees - 1) if n_trees > 1 else squares)
