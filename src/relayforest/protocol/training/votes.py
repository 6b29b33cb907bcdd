"""Boosting the leaves: in each round, the leaves of some trees take a Newton step on their summed residuals.

The rows set aside serve early stopping. They are few, so the rounds are averaged by their loss instead of picking one.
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
    asked: int  # the rounds that were run
    kept: float  # the expected number of them in the average
    gain: float  # in the log-likelihood of the rows set aside
    sigma: float  # of the noise in `gain`


def fit_votes(fit: Fit, leaf_steps: LeafSteps, splitter: BlindSplitter, evidence: float) -> Steps[Rounds]:
    """Finish the trees without votes, and fit their leaves. The earlier stages gained the log-likelihood `evidence`."""
    groups, updates = _groups(fit, leaf_steps.n_rounds), list[Update]()
    stopping = EarlyStopping(fit, leaf_steps.share)
    variances = fit.variance, fit.peak_variance
    splitting = splitter.split([np.arange(*group) for group in groups])
    for turn, (first, end) in zip(range(leaf_steps.n_rounds), cycle(groups), strict=False):
        next(splitting, None)
        steps, *_ = yield from fit.together(leaf_steps.newton(first, end), *[stopping.check_last_step()] * (turn > 0))
        if stopping.should_stop():
            break
        steps *= np.float32(leaf_steps.rate / (end - first))
        momentum = tuning.MOMENTUM * (turn > 0)
        updates.append(Update(fit.outcome, 0 * fit.intercepts, None, Rounded.of(steps), first, end, 1.0, momentum))
        fit.batch.updates.append(updates[-1])
        if fit.federation.is_behind("votes"):
            break
    fit.federation.finish("votes")
    round_weights = stopping.round_weights(len(updates), evidence)
    _add_up(fit, updates, round_weights)
    fit.variance, fit.peak_variance = variances
    kept = float(round_weights @ np.arange(len(round_weights)))
    return Rounds(len(updates), kept, -float(round_weights @ stopping.losses), stopping.sigma * kept**0.5)


class EarlyStopping:
    """`losses` is the negative log-likelihood of the rows set aside after each round, less that before the first."""

    def __init__(self, fit: Fit, share: float) -> None:
        self._fit, self._share, self._kurtosis_ratio = fit, share, fit.kurtosis_ratio
        self.losses, self.sigma = [0.0], 0.0

    def check_last_step(self) -> Steps[None]:
        """The rows set aside are in none of the leaves' sums, so the same share pays (parallel composition)."""
        fit, dispersion = self._fit, self._fit.dispersion
        clip = fit.clip * fit.score_unit * tuning.CHECKED_STEP_CLIP
        noise = fit.spending.noise_from_unspent(self._share, clip)
        request = CheckStep(fit.batch, clip, noise=noise, largest=100 * dispersion, unit=0.01 * dispersion)
        (change,), sigma = yield from fit.total(request)
        self.losses.append(self.losses[-1] - change / dispersion)
        self.sigma = sigma / dispersion

    def should_stop(self) -> bool:
        since = len(self.losses) - 1 - int(np.argmin(self.losses))
        return since > 1 and self.losses[-1] - min(self.losses) > tuning.STRONG_LOG_ODDS + 2 * self.sigma * since**0.5

    def round_weights(self, n_rounds: int, evidence: float) -> np.ndarray:
        """The probability that the model after 0, 1, 2... rounds is the best. If 0 is likely enough, it gets all."""
        losses = self.losses
        if len(losses) <= n_rounds:  # the last step is unchecked, and is assumed to gain half as much as the one before
            losses.append(losses[-1] + (losses[-1] - losses[-2]) / 2 if n_rounds > 1 else -tuning.STRONG_LOG_ODDS)
        temperature = tuning.AVERAGING_TEMPERATURE * self._kurtosis_ratio + self.sigma
        penalties = self._stopping_penalty(evidence) * np.arange(len(losses))
        log_weights = (min(losses) - np.array(losses)) / temperature - penalties
        weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        return weights if weights[0] < tuning.DROP_TREES_PROBABILITY else np.eye(len(weights))[0]

    def _stopping_penalty(self, evidence: float) -> float:
        """The prior log odds against each further round. A few events cannot show that trees help. And where the
        earlier stages found little, trees are unlikely to find more, and their noise would swamp the rest."""
        fit, is_weak_and_noisy = self._fit, self.sigma > 0 and evidence < tuning.STRONG_LOG_ODDS
        support = min(fit.survey.n_events / self._kurtosis_ratio / tuning.STOPPING_PENALTY_EVENTS, evidence)
        return 0.0 if fit.has_many_classes else 1 / max(support * fit.batch.plan.set_aside, 1) + is_weak_and_noisy


def _groups(fit: Fit, n_rounds: int) -> list[tuple[int, int]]:
    """The first tree and the end of each group. The groups take turns, and each gets two rounds where possible."""
    n_new = len(fit.batch.trees) - fit.n_voting
    n_groups = min(-(-n_new // tuning.TREES_PER_ROUND), max(n_rounds // 2, 1))
    return list(pairwise((fit.n_voting + np.arange(n_groups + 1) * n_new // n_groups).tolist()))


def _add_up(fit: Fit, updates: list[Update], round_weights: np.ndarray) -> None:
    """Make the fit the weighted mean of the models after each round, with each update's momentum added up."""
    first = fit.batch.trees.first_leaves()
    fit.leaves = np.pad(fit.leaves, ((0, first[-1] - len(fit.leaves)), (0, 0)))
    for turn, update in enumerate(updates):
        later = round_weights[turn + 1 :]
        weight = later @ (1 - tuning.MOMENTUM ** np.arange(1, len(later) + 1)) / (1 - tuning.MOMENTUM)
        assert update.leaves is not None
        leaves = slice(first[update.first_tree], first[update.end_tree])
        fit.leaves[leaves] += update.leaves.steps * np.float32(weight * update.leaves.unit)
    fit.n_voting = len(fit.batch.trees)
    fit.send_model()
