"""The stages that follow the regression, and the record of what is kept of each."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.forest.fitted import FittedVotes, Rounded
from relayforest.forest.record import Stages
from relayforest.outcomes.model import Outcome
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.blind import BlindSplitter, n_synthetic_rows, synthetic_bins
from relayforest.protocol.training.curves import fit_curves, null_chi_square
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.modes import Mode
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.regression.base import LinearStart
from relayforest.protocol.training.votes import fit_votes
from relayforest.threads import Workers
from relayforest.trees.nodes import Trees

_MAX_LEAVES, _MAX_VOTES = 4000, 16_000  # in a tree, from blind splits: limits on the size of messages and models


class Fitted(NamedTuple):
    trees: Trees
    votes: FittedVotes
    stages: Stages
    rounds: int
    rounds_kept: float


class LaterStages:
    """`before` is the record of the model to which a warm start adds."""

    def __init__(
        self, mode: Mode, fit: Fit, linear: LinearStart, workers: Workers, before: Stages | None = None
    ) -> None:
        self._mode, self._fit, self._plan, self._workers = mode, fit, fit.batch.plan, workers
        self._random = np.random.default_rng(self._plan.key("coordinator", fit.n_voting) % 2**64)
        if fit.has_trees:
            self._synthetic = synthetic_bins(fit.survey, linear, n_synthetic_rows(fit, self._n_leaves()), self._random)
        self._evidence, self._rounds, self._rounds_kept = linear.evidence, 0, 0.0
        is_significant, lost = linear.evidence > tuning.STRONG_LOG_ODDS, round(linear.lost_to_noise, 3)
        self._kept = before or Stages(
            len(fit.equation.design if fit.equation else linear.linear.design), 0, 0, 0, is_significant, lost
        )

    def curves(self, shares: list[float], rate: float = 1.0) -> Steps[np.ndarray]:
        """Returns each feature's chi-square in excess of chance."""
        gains = yield from fit_curves(self._fit, self._mode.curves, self._synthetic, shares, rate)
        self._evidence += gains.sum() / 2
        self._kept = replace(self._kept, curves=max(self._kept.curves, int(np.count_nonzero(gains))))
        # A curve is the best of very many that were tried, so it counts as evidence only far beyond chance.
        limit = 2 * (null_chi_square(len(gains)) + tuning.STRONG_LOG_ODDS) * self._fit.outcome.n_outputs**0.5
        self._note_evidence(gains.max() > limit)
        return gains

    def add_trees(self, n_trees: int, least_floor: int = 0) -> np.ndarray:
        """Start a batch with the fitted trees, and bare roots up to `n_trees`. Returns the new trees' indices."""
        fit, old, n_old = self._fit, self._fit.batch, self._fit.n_voting
        trees = Trees(n_trees, old.trees.layout.width, self._plan.settings.max_depth)
        if n_old:
            trees.extend(np.arange(n_old), old.trees.splits(np.arange(n_old)))
        fit.batch = Batch(old.schema, replace(self._plan, floor=max(self._plan.floor, least_floor)), trees)
        fit.send_model()
        return np.arange(n_old, n_trees)

    def relay(self, ids: np.ndarray) -> Steps[None]:
        return self._mode.relay(self._fit, ids, self._n_leaves(), self._random)

    def votes(self, share: float, n_rounds: int, is_hurried: bool = False) -> Steps[float]:
        """Add blind splits and fit the leaves. Returns the log-likelihood gained on the rows set aside."""
        fit, first = self._fit, self._fit.n_voting
        n_site_splits = int(fit.batch.trees.sizes[first:].sum())
        splitter = BlindSplitter(fit, self._synthetic, self._n_leaves(), self._random, self._workers)
        leaf_steps = self._mode.leaf_steps(fit, share, n_rounds)
        if is_hurried:
            leaf_steps.lengthen()
        rounds = yield from fit_votes(fit, leaf_steps, splitter, self._evidence)
        self._rounds, self._rounds_kept = self._rounds + rounds.asked, self._rounds_kept + rounds.kept
        if rounds.kept:
            kept, n_blind_splits = self._kept, int(fit.batch.trees.sizes[first:].sum()) - n_site_splits
            self._kept = replace(
                kept, site_splits=kept.site_splits + n_site_splits, blind_splits=kept.blind_splits + n_blind_splits
            )
        is_significant = rounds.gain / fit.design_effect > tuning.STRONG_LOG_ODDS + tuning.Z_WEAK * rounds.sigma
        self._note_evidence(n_rounds > 1 and is_significant)
        return rounds.gain

    def fitted(self, linear: LinearStart, linear_outcome: Outcome) -> Fitted:
        fit = self._fit
        parts = fit.intercepts, Rounded.of(fit.bins), Rounded.of(fit.leaves)
        votes = FittedVotes(fit.outcome, linear.linear, linear_outcome, *parts, fit.equation)
        # If the survey missed the outcome's range, the outcome may be clipped to a constant, and any gain is spurious.
        kept = replace(self._kept, beats_constant=self._kept.beats_constant and fit.survey.is_outcome_found)
        return Fitted(fit.batch.trees, votes, kept, self._rounds, round(self._rounds_kept, 2))

    def _note_evidence(self, is_significant: bool | np.bool) -> None:
        self._kept = replace(self._kept, beats_constant=self._kept.beats_constant or bool(is_significant))

    def _n_leaves(self) -> int:
        """The leaves that blind splits are to give a tree; 1 for no blind splits."""
        if (rows := self._mode.rows_per_blind_leaf(self._fit)) is None:
            return 1
        most = min(_MAX_LEAVES, _MAX_VOTES // self._fit.outcome.n_outputs + 2)
        return int(np.clip(self._fit.n_fitted / rows, 2, most))
