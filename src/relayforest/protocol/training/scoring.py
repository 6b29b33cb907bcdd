"""A site's rows under the fit so far: their bins, their leaves, their scores and their residuals."""

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from relayforest.data.binning import bin_rows, binned
from relayforest.data.people import person_numbers
from relayforest.data.schema import Schema
from relayforest.outcomes.model import Target, row_norms
from relayforest.packing import require
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch, Update
from relayforest.protocol.training.visits import Visits
from relayforest.trees.nodes import offsets
from relayforest.trees.partitions import add_cell_values, leaf_cells, sum_in_cells
from relayforest.trees.route import Binned

_KEPT_POSITIONS = 1 << 28  # rows times trees whose leaves are cached: a gigabyte. Past that, they are routed anew.
_MIN_WORK, _MAX_POSITIONS = 200_000, 1 << 22  # for one thread
_MIN_SCORES, _MAX_SCORES = 30_000, 100_000  # in a block of rows, so that it stays in the processor's cache
_LARGEST_SCORE = 1e4


class RowResiduals(NamedTuple):
    """`Residuals`, with the norm of each row's."""

    values: np.ndarray
    curvature: np.ndarray
    norms: np.ndarray


def set_aside(site: Site, share: float) -> np.ndarray:
    """For each row, whether it is kept out of the fit, for early stopping. A person's rows stay together."""
    return site.kept("set aside", (), lambda: site.draws("set aside")) < share


def bins_at(site: Site, schema: Schema, oblique: bool) -> Binned:
    def make() -> Binned:
        if (place := site.in_pool) is None or (pool := place.site()) is None:
            return bin_rows(schema, site.rows_for(schema).features, site.workers, oblique=oblique, quiet=True)
        with place.lock:
            return binned(schema, bins_at(pool, schema, oblique).bins[:, place.rows].copy(), oblique=oblique)

    return site.kept("bins", (schema, oblique), make)


class ScoredRows:
    """A cache: all of it follows from the site's rows and the batch. No row's scores depend on another row."""

    def __init__(self, site: Site, batch: Batch) -> None:
        self._site, self._batch, self._workers = weakref.proxy(site), batch, site.workers  # weak: the site holds this
        schema, oblique = batch.schema, batch.plan.settings.oblique > 0
        self.rows = bins_at(site, schema, oblique)
        self.set_aside = set_aside(site, batch.plan.set_aside)
        self.outcome = batch.updates[-1].outcome
        self.target = self.outcome.target(site.rows.labels, schema.classes)
        self.scores, self.step = np.zeros((2, self.rows.n_rows, self.outcome.n_outputs), np.float32)
        self._blocks = site.workers.shares(self.rows.n_rows, self.outcome.n_outputs, _MIN_SCORES, _MAX_SCORES)
        self._n_updates = 0
        self._residuals: RowResiduals | None = None
        self._visits: Visits | None = None
        self._set_aside_rows: tuple[np.ndarray, Target] | None = None
        is_kept = len(batch.trees) * self.rows.n_rows <= _KEPT_POSITIONS
        self._leaves = np.empty((len(batch.trees), self.rows.n_rows), np.int32) if is_kept else None
        self._sizes = np.full(len(batch.trees), -1)  # each tree's number of splits when its leaves were cached

    @classmethod
    def at(cls, site: Site, batch: Batch) -> "ScoredRows":
        require(batch.updates, "there is no fit to score")
        scored = site.kept("scores", (batch,), lambda: cls(site, batch))
        if scored._n_updates == len(batch.updates):
            return scored
        if (place := site.in_pool) is None or (pool := place.site()) is None:
            updates = batch.updates[scored._n_updates :]
            resets = [place for place, update in enumerate(updates) if update.keep == update.momentum == 0]
            for update in updates[max(resets, default=0) :]:
                scored._apply(update)
        else:
            with place.lock:
                pooled = cls.at(pool, batch)
            scored.scores, scored.step = pooled.scores[place.rows].copy(), pooled.step[place.rows].copy()
        if (outcome := batch.updates[-1].outcome) is not scored.outcome:
            scored.outcome, scored._set_aside_rows = outcome, None
            scored.target = outcome.target(site.rows.labels, batch.schema.classes)
        scored._n_updates, scored._residuals, scored._visits = len(batch.updates), None, None
        return scored

    def used(self, all_rows: bool) -> np.ndarray:
        """Which rows count in a sum over all rows, or over those that are not set aside."""
        return self.target.known if all_rows else self.target.known & ~self.set_aside

    def residuals(self) -> RowResiduals:
        if self._residuals is None:
            found = self._residuals = RowResiduals(np.empty_like(self.scores), *np.empty((2, len(self.scores)), "f4"))

            def fill(block: slice) -> None:
                values, curvature = self.outcome.residuals(self.scores[block], self.outcome.part_of(self.target, block))
                for whole, own in zip(found, (values, curvature, row_norms(values)), strict=True):
                    whole[block] = own

            self._workers.map(fill, self._blocks)
        return self._residuals

    def weighted_residuals(self, noise: Noise | None) -> RowResiduals:
        """Under noise, an outcome may weight the rows so that their residuals stay within the clip."""
        values, curvature, norms = plain = self.residuals()
        if noise is None or (weights := self.outcome.noise_weights(curvature)) is None:
            return plain
        return RowResiduals(values * weights[:, None], curvature * weights, norms * weights)

    def set_aside_rows(self) -> tuple[np.ndarray, Target]:
        """The rows set aside, and their outcomes."""
        if self._set_aside_rows is None:
            rows = np.flatnonzero(self.set_aside & self.target.known)
            target = self.outcome.target(self._site.rows.labels.take(rows), self._batch.schema.classes)
            self._set_aside_rows = rows, target
        return self._set_aside_rows

    def visits(self) -> Visits:
        """The rows that are not set aside, ready to grow trees on their residuals or classes."""
        if self._visits is None:
            site, batch = self._site, self._batch
            used = self.used(False)
            if site.rows.ids is not None and batch.plan.floor > 1:  # a person counts once towards the floor
                used &= np.isin(np.arange(len(used)), np.unique(person_numbers(site.rows), return_index=True)[1])
            residuals = self.outcome.split_target(self.residuals().values)
            classes = self.target.parts[0]
            targets = np.where(used, classes, -1) if residuals is None else np.where(used, residuals, np.nan)
            keys = batch.plan.sites.index(site.name), site.secret
            weights = site.rows.weights
            sent = (update.feature_weights for update in reversed(batch.updates) if update.feature_weights is not None)
            self._visits = Visits(
                self.rows, targets, weights, batch.schema, batch.plan, *keys, self._workers, next(sent, None)
            )
        return self._visits

    def sum_by_bin(self, values: np.ndarray, features: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Sum the rows' float32 `values` in each bin of these features."""
        bins, first = self.rows.bins[features], offsets(np.diff(self._batch.schema.first_bins)[features])
        sums = np.zeros((first[-1], values.shape[1]), np.float64)
        parts = self._workers.shares(len(bins), values.size, _MIN_WORK, 1 << 62)
        self._workers.map(lambda part: sum_in_cells(bins[part], first[part], values, sums), parts)
        return sums

    def sum_by_leaf(self, first_tree: int, end_tree: int, values: np.ndarray) -> np.ndarray:
        """Sum the rows' float32 `values` in each leaf of these trees."""
        sums = np.zeros((self._batch.trees.first_leaves(np.arange(first_tree, end_tree))[-1], values.shape[1]))
        for cells, own in self._leaf_cells(first_tree, end_tree):
            parts = self._workers.shares(len(cells), values.size, _MIN_WORK, 1 << 62)
            self._workers.map(lambda job: sum_in_cells(*job, values, sums), [(cells[one], own[one]) for one in parts])
        return sums

    def of_bins(self, table: np.ndarray) -> np.ndarray:
        """For each row, the sum over the features of its bin's entry in `table`."""
        return self._totals([(self.rows.bins, self._batch.schema.first_bins)], table)

    def _totals(self, partitions: Iterable[tuple[np.ndarray, np.ndarray]], table: np.ndarray) -> np.ndarray:
        totals = np.zeros((self.rows.n_rows, table.shape[1]), np.float32)
        for cells, first in partitions:
            parts = self._workers.shares(len(totals), len(cells) * table.shape[1], _MIN_WORK, 1 << 62)
            jobs = [(cells, first, table, part.start, totals[part]) for part in parts]
            self._workers.map(lambda job: add_cell_values(*job), jobs)
        return totals

    def _leaf_cells(self, first_tree: int, end_tree: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For a few trees at a time: each row's leaf, and the index of each tree's first leaf among all."""
        trees, n_rows, kept = self._batch.trees, self.rows.n_rows, self._leaves
        ids = np.arange(first_tree, end_tree)
        first, step = trees.first_leaves(ids), max(_MAX_POSITIONS // max(n_rows, 1), self._workers.count)
        for start in range(0, len(ids), step):
            some = ids[start : start + step]
            cells = np.empty((len(some), n_rows), np.int32) if kept is None else kept[some[0] : some[-1] + 1]
            if kept is None or (self._sizes[some] != trees.sizes[some]).any():
                parts = self._workers.shares(len(some), n_rows, _MIN_WORK // 10, 1 << 62)
                jobs = [(trees, some[part], self.rows, cells[part]) for part in parts]
                self._workers.map(lambda job: leaf_cells(*job), jobs)
                self._sizes[some] = trees.sizes[some]
            yield cells, first[start:]

    def _apply(self, update: Update) -> None:
        parts = [(self.of_bins(update.bins.steps), update.bins.unit)] if update.bins else []
        if update.leaves:
            cells = self._leaf_cells(update.first_tree, update.end_tree)
            parts.append((self._totals(cells, update.leaves.steps), update.leaves.unit))

        def move(block: slice) -> None:
            step, scores = self.step[block], self.scores[block]
            step *= np.float32(update.momentum)
            if update.intercepts.any():
                step += update.intercepts.astype(np.float32)
            for totals, unit in parts:
                step += np.multiply(totals[block], np.float32(unit), out=totals[block])
            if update.keep == 0:
                scores[:] = 0
            elif update.keep != 1:
                step += np.float32(update.keep - 1) * scores
            scores += step
            scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE, out=scores)  # keeps them finite, whatever is sent

        self._workers.map(move, self._blocks)
