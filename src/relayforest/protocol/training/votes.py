"""Fitting the votes: round by round, the leaves of some trees take a Newton step on the sum of their residuals.

The rows set aside tell how many rounds helped. Since they are few, the rounds are averaged by how well they did there.
"""

from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.forest.fitted import Rounded
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.blind import BlindSplitter
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.leaf_steps import LeafSteps
from relayforest.protocol.training.plan import Update
from relayforest.protocol.training.sums import CheckStep


class Rounds(NamedTuple):
    asked: int = 0
    kept: float = 0.0
    gain: float = 0.0  # in the log-likelihood of the rows set aside
    error: float = 0.0  # the deviation of the noise in `gain`


def fit_votes(fit: Fit, leaf_steps: LeafSteps, splitter: BlindSplitter, evidence: float) -> Steps[Rounds]:
    """Finish the trees that have no votes yet, and give them votes.

    `evidence` is the log-likelihood that the stages before have gained.
    """
    groups, checks, updates = _groups(fit, leaf_steps.n_rounds), Checks(fit, leaf_steps.share), list[Update]()
    variances = fit.variance, fit.peak_variance
    rate = fit.boldness if leaf_steps.n_rounds == 1 else 1  # no momentum repeats an only step
    for turn, (first, end) in zip(range(leaf_steps.n_rounds), cycle(groups), strict=False):
        if turn < len(groups):
            splitter.split(np.arange(first, end))
        steps, *_ = yield from fit.together(leaf_steps.newton(first, end), *[checks.last_step()] * (turn > 0))
        if checks.is_hopeless():
            break
        steps *= np.float32(rate / (end - first))
        momentum = tuning.MOMENTUM * (turn > 0)
        updates.append(Update(fit.outcome, 0 * fit.intercepts, None, Rounded.of(steps), first, end, 1.0, momentum))
        fit.batch.updates.append(updates[-1])
    chances = checks.chances(len(updates), evidence)
    _add_up(fit, updates, chances)
    fit.variance, fit.peak_variance = variances
    kept = float(chances @ np.arange(len(chances)))
    return Rounds(len(updates), kept, -float(chances @ checks.losses), checks.deviation * kept**0.5)


class Checks:
    """The loss of the rows set aside after each round, in log-likelihood and less that before the first."""

    def __init__(self, fit: Fit, share: float) -> None:
        self._fit, self._share, self.losses, self.deviation = fit, share, [0.0], 0.0
        self._tails = fit.tails

    def last_step(self) -> Steps[None]:
        """Those rows are in none of the votes' sums, so they pay for this from the same share."""
        fit, dispersion = self._fit, self._fit.dispersion
        clip = fit.clip * fit.score_unit * tuning.CHECKED_STEP_CLIP
        noise = fit.spending.unspent(self._share, clip)
        request = CheckStep(fit.batch, clip, noise=noise, largest=100 * dispersion, unit=0.01 * dispersion)
        (change,), deviation = yield from fit.total(request)
        self.losses.append(self.losses[-1] - change / dispersion)
        self.deviation = deviation / dispersion

    def is_hopeless(self) -> bool:
        since = len(self.losses) - 1 - int(np.argmin(self.losses))
        return (
            since > 1 and self.losses[-1] - min(self.losses) > tuning.STRONG_LOG_ODDS + 2 * self.deviation * since**0.5
        )

    def chances(self, n_rounds: int, evidence: float) -> np.ndarray:
        """That the model after each number of rounds is the best. If the rows do not vouch for one, all go to none."""
        losses = self.losses
        if len(losses) <= n_rounds:  # the last step is not checked, and is taken to do half as much as the one before
            losses.append(losses[-1] + (losses[-1] - losses[-2]) / 2 if n_rounds > 1 else -tuning.STRONG_LOG_ODDS)
        temperature = tuning.AVERAGING_TEMPERATURE * self._tails + self.deviation
        odds = (min(losses) - np.array(losses)) / temperature - self._price(evidence) * np.arange(len(losses))
        chances = np.exp(odds - np.logaddexp.reduce(odds))
        return chances if chances[0] < tuning.DROP_TREES_PROBABILITY else np.eye(len(chances))[0]

    def _price(self, evidence: float) -> float:
        """The log odds against each further round. Few events must not vouch for trees; and where the stages before
        found little, trees are unlikely to find more, and any noise in them would swamp the rest."""
        fit, is_noisy = self._fit, self.deviation > 0
        vouching = (
            min(fit.survey.n_events / self._tails / tuning.STOPPING_PENALTY_EVENTS, evidence) * fit.batch.plan.set_aside
        )
        return 0.0 if fit.has_many_classes else 1 / max(vouching, 1) + (is_noisy and evidence < tuning.STRONG_LOG_ODDS)


def _groups(fit: Fit, n_rounds: int) -> list[tuple[int, int]]:
    """The first tree and the end of each. The groups take turns, and each has at least two."""
    n_new = len(fit.batch.trees) - fit.n_voting
    n_groups = min(-(-n_new // tuning.TREES_PER_ROUND), max(n_rounds // 2, 1))
    return list(pairwise((fit.n_voting + np.arange(n_groups + 1) * n_new // n_groups).tolist()))


def _add_up(fit: Fit, updates: list[Update], chances: np.ndarray) -> None:
    """Make the fit the mean of the models after each round, with these chances."""
    first = fit.batch.trees.first_leaves()
    fit.leaves = np.pad(fit.leaves, ((0, first[-1] - len(fit.leaves)), (0, 0)))
    for turn, update in enumerate(updates):
        later = chances[turn + 1 :]
        weight = later @ (1 - tuning.MOMENTUM ** np.arange(1, len(later) + 1)) / (1 - tuning.MOMENTUM)
        assert update.leaves is not None
        own = slice(first[update.first_tree], first[update.end_tree])
        fit.leaves[own] += update.leaves.steps * np.float32(weight * update.leaves.unit)
    fit.n_voting = len(fit.batch.trees)
    fit.send_whole()
