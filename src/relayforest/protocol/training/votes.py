"""Fitting the votes: round by round, the leaves of some trees take a Newton step on the sum of their residuals.

The rows set aside tell how many rounds helped. Since they are few, the rounds are averaged by how well they did there.
"""

from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

from relayforest.forest.fitted import Rounded
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.blind import BlindSplitter
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.plan import Update
from relayforest.protocol.training.sums import SumByLeaf

TREES_A_ROUND = 20
NOISY_ROUNDS, EXACT_ROUNDS = 14, 22
_ROW_WEIGHT = 0.35  # against a clipped residual
# Pairs are for few scores, and for many classes, whose votes need far more.
_STRETCH = 0.9, 1.4
_MOMENTUM = 0.8
_RATE, _EXACT_RATE = 0.8, 0.55
_RATE_OF_MANY = 2.0
_RAMP = 3  # rounds
_ONLY_STEP = 3.0  # times the usual, if there is just one round
_DOUBT, _FEW_EVENTS = 0.2, 8.0
_LEAST_SHRINK = 0.6
_SHRINK, _EXACT_SHRINK = (45.0, 35.0), 3.0
_LOSS_WEIGHT = 3.0
_HOPELESS = 4.0  # in log-likelihood
_TEMPERATURE = 1.5


class Rounds(NamedTuple):
    asked: int
    kept: float
    gain: float  # in the log-likelihood of the rows set aside


def noise_a_tree(fit: Fit, share: float) -> float:
    """The noise of one round in one leaf, in clipped residuals, if the votes may spend this share."""
    return fit.spending.deviation(share * _STRETCH[fit.has_many_classes] / NOISY_ROUNDS)


class NoisyVotes:
    def __init__(self, fit: Fit) -> None:
        self._fit, self._mean_square = fit, fit.mean_square
        self._sizes: dict[int, np.ndarray] = {}
        self.rate = _RATE_OF_MANY if fit.has_many_classes else 1

    def loss_weight(self, length: float) -> float:
        return _LOSS_WEIGHT * length

    def largest(self, seen: float, length: float) -> float:
        return self._fit.n_fitted * length / 5

    def denominators(self, request: SumByLeaf, sums: np.ndarray, deviation: float, curvature: float) -> np.ndarray:
        fit, start, n_trees = self._fit, request.first_tree, request.end_tree - request.first_tree
        if weight := request.row_weight:
            self._sizes[start] = _leaf_sizes(sums[:, -1] / weight, deviation / weight, fit.n_fitted * n_trees)
        shrink = 5 + _SHRINK[fit.has_many_classes] * deviation / (n_trees * self._mean_square) ** 0.5
        return curvature * (self._sizes[start] + shrink) / _RATE

    def doubt(self) -> float:
        """The log odds against each further round."""
        return _DOUBT


class ExactVotes:
    rate = 1

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    def loss_weight(self, length: float) -> float:
        return 1.0

    def largest(self, seen: float, length: float) -> float:
        return max(seen, 300.0)

    def denominators(self, request: SumByLeaf, sums: np.ndarray, deviation: float, curvature: float) -> np.ndarray:
        return (sums[:, -1].clip(0) + max(_EXACT_SHRINK * curvature, _LEAST_SHRINK)) / _EXACT_RATE

    def doubt(self) -> float:
        """Exact trees overfit fast, so a few events must not vouch for them."""
        n_events = self._fit.survey.n_events * self._fit.batch.plan.set_aside
        return min(_FEW_EVENTS / max(n_events, 1e-9), 1)


Votes = NoisyVotes | ExactVotes


def fit_votes(fit: Fit, votes: Votes, splitter: BlindSplitter, share: float, n_rounds: int) -> Steps[Rounds]:
    """Finish the trees that have no votes yet, and give them votes. `share` is what that may spend."""
    batch, first_new = fit.batch, fit.n_voting
    n_new = len(batch.trees) - first_new
    n_groups = min(-(-n_new // TREES_A_ROUND), max(n_rounds // 2, 1))
    groups = list(pairwise((first_new + np.arange(n_groups + 1) * n_new // n_groups).tolist()))
    each, gauged = share / n_rounds, (fit.curvature, fit.squared_curvature, fit.mean_square)
    curvature = min(max(fit.squared_curvature / fit.curvature, fit.curvature), 8 * fit.curvature)
    doubt = 0.0 if fit.has_many_classes else votes.doubt()
    updates: list[Update] = []
    losses, variance, largest = [0.0], 0.0, fit.n_fitted / 50
    for turn, (start, end) in zip(range(n_rounds), cycle(groups), strict=False):
        if turn < n_groups:
            splitter.split(np.arange(start, end))
        length, row_weight = fit.clip * (end - start) ** 0.5, _ROW_WEIGHT * fit.clip * (turn < n_groups)
        weight = votes.loss_weight(length) / fit.dispersion
        weights = fit.gauges(length, loss_set_aside=weight * (turn > 0))
        noise = fit.spending.noise("votes", each, length, _STRETCH[fit.has_many_classes] if n_rounds > 1 else 1.0)
        unit = 0.01 * fit.dispersion**0.5
        largest = votes.largest(largest, length)
        request = SumByLeaf(
            batch, fit.clip, weights, False, start, end, row_weight, noise=noise, largest=largest, unit=unit
        )
        total, deviation = yield from fit.total(request)
        largest = 2 * max(total.max(), -total.min())
        change = fit.read_gauges(weights, total, deviation, fit.n_fitted).loss_set_aside / fit.dispersion
        variance = (deviation / weight / fit.dispersion) ** 2
        if turn:
            losses.append(losses[-1] + change)
            since = turn - np.argmin(losses)
            if since > 1 and losses[-1] - min(losses) > _HOPELESS + 2 * (since * variance) ** 0.5:
                break
        sums = total[: -len(weights)].reshape(batch.trees.first_leaves(np.arange(start, end))[-1], -1)
        bottoms = votes.denominators(request, sums, deviation, curvature)
        rate = (min((turn + 1) / min(_RAMP, n_rounds), 1) if n_rounds > 1 else _ONLY_STEP) / (end - start) * votes.rate
        steps = Rounded.of(np.multiply(sums[:, : fit.outcome.n_outputs], (rate / bottoms)[:, None], dtype=np.float32))
        updates.append(Update(fit.outcome, 0 * fit.intercepts, None, steps, start, end, 1.0, _MOMENTUM * (turn > 0)))
        batch.updates.append(updates[-1])
        if turn + 1 < n_groups:
            splitter.follow(updates[-1])
    else:  # the last step is not scored; it is taken to do half as much as the one before
        losses.append(losses[-1] + (losses[-1] - losses[-2]) / 2 if len(losses) > 1 else -10 * _HOPELESS)
    chances = np.exp((min(losses) - np.array(losses)) / (_TEMPERATURE + variance**0.5) - doubt * np.arange(len(losses)))
    chances /= chances.sum()
    _add_up(fit, updates, chances)
    fit.curvature, fit.squared_curvature, fit.mean_square = gauged
    return Rounds(len(updates), float(chances @ np.arange(len(chances))), -float(chances @ losses))


def _leaf_sizes(counts: np.ndarray, deviation: float, n_rows: float) -> np.ndarray:
    """Noisy counts, drawn towards their mean as far as noise explains their spread."""
    mean = n_rows / len(counts)
    spread = max(counts.var() - deviation**2, mean**2 / 4)
    return (mean + (counts - mean) * spread / (spread + deviation**2)).clip(0)


def _add_up(fit: Fit, updates: list[Update], chances: np.ndarray) -> None:
    """Make the fit the mean of the models after each round, with these chances."""
    first = fit.batch.trees.first_leaves()
    fit.leaves = np.concatenate([fit.leaves, np.zeros((first[-1] - len(fit.leaves), fit.leaves.shape[1]), "f4")])
    for turn, update in enumerate(updates):
        later = chances[turn + 1 :]
        weight = later @ (1 - _MOMENTUM ** np.arange(1, len(later) + 1)) / (1 - _MOMENTUM)
        assert update.leaves is not None
        fit.leaves[first[update.first_tree] : first[update.end_tree]] += update.leaves.steps * np.float32(
            weight * update.leaves.unit
        )
    fit.n_voting = len(fit.batch.trees)
    fit.send_whole()
