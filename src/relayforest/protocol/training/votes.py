"""Fitting the votes: round by round, the leaves of some trees take a Newton step on the sum of their residuals.

The rows set aside tell how many rounds helped. Since they are few, the rounds are averaged by how well they did there.
"""

from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

from relayforest.forest.fitted import Rounded
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.plan import Update
from relayforest.protocol.training.sums import CountLeaves, SumResiduals

TREES_A_ROUND = 20
NOISY_ROUNDS, EXACT_ROUNDS = 14, 30
_SIZES_SHARE = 0.12  # of what the votes may spend
_STRETCH = 2.0
_AHEAD = 0.5
_MOMENTUM = 0.7
_RATE, _EXACT_RATE = 0.5, 0.3
_RATE_OF_MANY = 2.0
_RAMP = 3  # rounds
_SHRINK, _EXACT_SHRINK = 4.0, 0.6
_LOSS_WEIGHT = 3.0
_HOPELESS = 4.0  # in log-likelihood
_TEMPERATURE = 1.0


class Rounds(NamedTuple):
    asked: int
    kept: float
    gain: float  # in the log-likelihood of the rows set aside


def noise_a_tree(fit: Fit, share: float) -> float:
    """The noise of one round in one leaf, in clipped residuals, if the votes may spend this share."""
    return fit.spending.deviation(share * (1 - _SIZES_SHARE) * _STRETCH / NOISY_ROUNDS)


def fit_votes(fit: Fit, share: float, n_rounds: int) -> Steps[Rounds]:
    """Give votes to the trees that have none yet. `share` is what that may spend."""
    batch, first_new = fit.batch, fit.n_voting
    n_new = len(batch.trees) - first_new
    n_groups = min(-(-n_new // TREES_A_ROUND), max(n_rounds // 2, 1))
    groups = list(pairwise((first_new + np.arange(n_groups + 1) * n_new // n_groups).tolist()))
    first = batch.trees.first_leaves()
    sizes = None if fit.exact else (yield from _leaf_sizes(fit, share * _SIZES_SHARE))
    each = share * (1 - _SIZES_SHARE) / n_rounds
    updates: list[Update] = []
    losses, variance, largest = [0.0], 0.0, fit.n_fitted / 50
    for turn, (start, end) in zip(range(n_rounds), cycle(groups), strict=False):
        length = fit.clip * (end - start) ** 0.5
        weight = (1.0 if fit.exact else _LOSS_WEIGHT * length) / fit.dispersion
        weights = fit.gauges(length, loss_set_aside=weight * (turn > 0))
        noise = fit.spending.noise("votes", each, length, _STRETCH, _AHEAD * each * (n_rounds - 1 - turn))
        unit = 0.01 * fit.dispersion**0.5
        largest = max(largest, 300.0) if fit.exact else fit.n_fitted * length / 5
        request = SumResiduals(
            batch, fit.clip, weights, False, start, end, fit.exact, noise=noise, largest=largest, unit=unit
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
        sums = total[: -len(weights)].reshape(first[end] - first[start], -1)
        own = None if sizes is None else sizes[first[start] - first[first_new] : first[end] - first[first_new]]
        rate = min((turn + 1) / _RAMP, 1) / (end - start)
        steps = _newton_steps(fit, sums, own, deviation / (end - start) ** 0.5, rate)
        momentum = _MOMENTUM * (turn > 0)
        updates.append(Update(fit.outcome, 0 * fit.intercepts, None, Rounded.of(steps), start, end, 1.0, momentum))
        batch.updates.append(updates[-1])
    else:  # the last step is not scored; it is taken to do half as much as the one before
        losses.append(losses[-1] + (losses[-1] - losses[-2]) / 2 if len(losses) > 1 else -_HOPELESS)
    chances = np.exp((min(losses) - np.array(losses)) / (_TEMPERATURE + variance**0.5))
    chances /= chances.sum()
    _add_up(fit, updates, chances)
    return Rounds(len(updates), float(chances @ np.arange(len(chances))), -float(chances @ losses))


def _leaf_sizes(fit: Fit, share: float) -> Steps[np.ndarray]:
    n_trees = len(fit.batch.trees) - fit.n_voting
    noise = fit.spending.noise("leaves' sizes", share, n_trees**0.5)
    sizes, deviation = yield from fit.total(CountLeaves(fit.batch, fit.n_voting, noise=noise, largest=fit.n_fitted))
    mean = fit.n_fitted * n_trees / len(sizes)
    spread = max(sizes.var() - deviation**2, mean**2 / 4)
    return (mean + (sizes - mean) * spread / (spread + deviation**2)).clip(0)


def _newton_steps(fit: Fit, sums: np.ndarray, sizes: np.ndarray | None, noise: float, rate: float) -> np.ndarray:
    """Without `sizes`, the last of each leaf's sums is its curvature."""
    rate *= _RATE_OF_MANY if fit.outcome.n_outputs > 2 and fit.batch.schema.outcome == "classes" else 1
    if sizes is None:
        shrink = _EXACT_SHRINK * fit.squared_curvature / fit.curvature * 5
        return np.multiply(sums[:, :-1], (_EXACT_RATE * rate / (sums[:, -1].clip(0) + shrink))[:, None], dtype="f4")
    curvature = min(max(fit.squared_curvature / fit.curvature, fit.curvature), 8 * fit.curvature)
    shrink = 5 + _SHRINK * noise / fit.mean_square**0.5
    return np.multiply(sums, (_RATE * rate / (curvature * (sizes + shrink)))[:, None], dtype="f4")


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
