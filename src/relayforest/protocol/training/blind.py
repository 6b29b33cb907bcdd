"""Blind splits: the coordinator grows the trees further on made-up rows, which the model so far has labelled."""

from dataclasses import replace

import msgspec
import numpy as np

from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.plan import Update
from relayforest.protocol.training.visits import BLIND, Visits
from relayforest.tables.binning import binned
from relayforest.threads import Workers
from relayforest.trees.partitions import add_cell_values, leaf_cells

_MADE_UP_A_LEAF = 2  # at least
_POOL = 3  # times a tree's made-up rows
_CANDIDATES = 2
_LATER_CANDIDATES = 5
_LABEL_NOISE = 1.0
_LATER_NOISE = 0.3
_ADDITIVE = 0.15


def rows_to_make_up(n_leaves: int) -> int:
    return _POOL * _bag_size(n_leaves)


def _bag_size(n_leaves: int) -> int:
    return int(1.5 * _MADE_UP_A_LEAF * n_leaves) + 1


class BlindSplitter:
    """Cuts leaves wherever more rows are expected in them than in one of `n_leaves` equal ones.

    It follows the fit, so later trees cut where the votes of earlier ones have found something.
    """

    def __init__(
        self, fit: Fit, made_up: np.ndarray, n_leaves: int, random: np.random.Generator, workers: Workers
    ) -> None:
        self._fit, self._n_leaves, self._random, self._workers = fit, n_leaves, random, workers
        bins = np.ascontiguousarray(made_up[:, : rows_to_make_up(n_leaves)])
        self._rows = binned(fit.batch.schema, bins, oblique=fit.batch.plan.settings.oblique > 0)
        self._additive = np.tile(fit.intercepts.astype(np.float32), (bins.shape[1], 1))
        add_cell_values(bins, fit.batch.schema.first_bins, fit.bins.astype(np.float32), 0, self._additive)
        self._votes, self._step = np.zeros((2, *self._additive.shape), np.float32)

    def follow(self, update: Update) -> None:
        assert update.leaves is not None
        trees, ids = self._fit.batch.trees, np.arange(update.first_tree, update.end_tree)
        totals = np.zeros_like(self._step)
        add_cell_values(leaf_cells(trees, ids, self._rows), trees.first_leaves(ids), update.leaves.steps, 0, totals)
        self._step = self._step * np.float32(update.momentum) + totals * np.float32(update.leaves.unit)
        self._votes += self._step

    def split(self, ids: np.ndarray) -> None:
        if self._n_leaves == 1:
            return
        batch, plan, has_votes = self._fit.batch, self._fit.batch.plan, self._votes.any()
        n_candidates = _LATER_CANDIDATES if has_votes else _CANDIDATES
        settings = replace(
            plan.settings,
            max_features=n_candidates if plan.settings.max_features == "auto" else plan.settings.max_features,
            max_samples=_bag_size(self._n_leaves),
            bootstrap=True,
            node_bootstrap=False,
        )
        plan = msgspec.structs.replace(plan, settings=settings, floor=_MADE_UP_A_LEAF, bootstrap=True)
        visits = Visits(
            self._rows, self._targets(), None, batch.schema, plan, BLIND, b"", self._workers, self._fit.appeal
        )
        batch.trees.extend(ids, visits.grow(batch, ids))

    def _targets(self) -> np.ndarray:
        additive, votes = map(self._fit.outcome.split_target, (self._additive, self._votes))
        if additive is None or votes is None:
            scores = self._additive + self._votes
            gumbel = -np.log(self._random.standard_exponential(scores.shape, np.float32) + 1e-30)
            return (scores + _LABEL_NOISE * gumbel).argmax(axis=1)
        additive, votes = ((part - part.mean()) / (part.std() or 1) for part in (additive, votes))
        chance = self._random.standard_normal(len(votes))
        return votes + _ADDITIVE * additive + _LATER_NOISE * chance if votes.any() else additive + _LABEL_NOISE * chance
