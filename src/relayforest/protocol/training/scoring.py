"""A site's rows under the fit so far: their bins, their leaves, their scores and their residuals."""

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from relayforest.data.binning import bin_rows, binned
from relayforest.data.people import person_numbers
from relayforest.data.schema import Schema
from relayforest.forest.formula_design import FormulaDesign
from relayforest.outcomes.model import Target, row_norms
from relayforest.packing import require
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch, Update
from relayforest.protocol.training.visits import Visits
from relayforest.trees.binned import Binned
from relayforest.trees.lanes import LANES
from relayforest.trees.nodes import offsets
from relayforest.trees.partitions import add_cell_values, sum_in_cells
from relayforest.trees.route import leaf_cells
from relayforest.trees.scores import Scores, in_lanes, lane_zeros, move_scores

_KEPT_POSITIONS = 1 << 28  # rows times trees whose leaves are cached: a gigabyte. Past that, they are routed anew.
_MIN_WORK = 200_000  # additions of a vector, which take about as long as waking a thread
_MAX_POSITIONS = 1 << 22
_MIN_SCORES, _MAX_SCORES = 250_000, 500_000  # in a block. With fewer, threads would mostly wait for the GIL.


class RowResiduals(NamedTuple):
    """`Residuals`, with the norm of each row's."""

    values: np.ndarray
    curvature: np.ndarray
    norms: np.ndarray


def set_aside(site: Site, share: float) -> np.ndarray:
    """For each row, whether it is kept out of the fit, for early stopping. A person's rows stay together."""
    return site.draws("set aside") < share


def bins_at(site: Site, schema: Schema, oblique: bool) -> Binned:
    def make() -> Binned:
        if (place := site.in_pool) is None or (pool := place.site()) is None:
            return bin_rows(schema, site.rows_for(schema).features, site.workers, oblique=oblique, quiet=True)
        with place.lock:
            return binned(schema, bins_at(pool, schema, oblique).bins[:, place.rows].copy(), oblique=oblique)

    return site.kept("bins", (schema, oblique), make)


def formula_rows(site: Site, schema: Schema, design: FormulaDesign, rows: Binned | None = None) -> Binned:
    """The site's binned rows, with the values that this formula needs."""
    return design.with_values(rows or bins_at(site, schema, False), site.rows_for(schema).features, schema)


class ScoredRows:
    """A cache: all of it follows from the site's rows and the batch. No row's scores depend on another row."""

    def __init__(self, site: Site, batch: Batch) -> None:
        self._site, self._batch, self._workers = weakref.proxy(site), batch, site.workers  # weak: the site holds this
        schema, oblique = batch.schema, batch.plan.settings.oblique > 0
        self.rows = bins_at(site, schema, oblique)
        self.set_aside = set_aside(site, batch.plan.set_aside)
        self.outcome = batch.updates[-1].outcome
        self.target = self.outcome.target(site.rows.labels, schema.classes)
        self._scores = Scores(*np.zeros((2, self.outcome.n_outputs, self.rows.n_rows), np.float32))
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
            scored._scores = Scores(*(one[:, place.rows].copy() for one in pooled._scores))
        if (outcome := batch.updates[-1].outcome) is not scored.outcome:
            scored.outcome, scored._set_aside_rows = outcome, None
            scored.target = outcome.target(site.rows.labels, batch.schema.classes)
        if equation := next((update.equation for update in reversed(batch.updates) if update.equation), None):
            scored._leave_out_incomplete(equation.design)
        scored._n_updates, scored._residuals, scored._visits = len(batch.updates), None, None
        return scored

    @property
    def scores(self) -> np.ndarray:
        """A row for each of the site's rows. Each column lies in one piece."""
        return self._scores.now.T

    @property
    def step(self) -> np.ndarray:
        """The last change in the scores."""
        return self._scores.step.T

    def used(self, all_rows: bool) -> np.ndarray:
        """Which rows count in a sum over all rows, or over those that are not set aside."""
        return self.target.known if all_rows else self.target.known & ~self.set_aside

    def residuals(self) -> RowResiduals:
        def of_block(block: slice) -> RowResiduals:
            values, curvature = self.outcome.residuals(self.scores[block], self.outcome.part_of(self.target, block))
            return RowResiduals(values, curvature, row_norms(values))

        if self._residuals is None:
            blocks = self._workers.shares(self.rows.n_rows, self.scores.shape[1], _MIN_SCORES, _MAX_SCORES)
            parts = self._workers.map(of_block, blocks)
            self._residuals = (
                parts[0] if len(parts) == 1 else RowResiduals(*map(np.concatenate, zip(*parts, strict=True)))
            )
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

    def sum_by_bin(self, values: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Sum the rows' float32 `values` in each bin of these features."""
        first = offsets(self._batch.schema.n_bins[features])
        return self._sums([(self._bins_of(features), first)], first[-1], values)

    def sum_by_leaf(self, first_tree: int, end_tree: int, values: np.ndarray) -> np.ndarray:
        """Sum the rows' float32 `values` in each leaf of these trees."""
        n_leaves = self._batch.trees.n_leaves(first_tree, end_tree)
        return self._sums(self._leaf_cells(first_tree, end_tree), n_leaves, values)

    def _sums(
        self, partitions: Iterable[tuple[np.ndarray, np.ndarray]], n_cells: int, values: np.ndarray
    ) -> np.ndarray:
        sums, wide = lane_zeros(n_cells, values.shape[1], np.float64), in_lanes(values)
        for cells, first in partitions:
            parts = self._workers.shares(len(cells), len(wide) * _n_vectors(wide), _MIN_WORK, 1 << 62)
            self._workers.map(lambda job: sum_in_cells(*job, wide, sums), [(cells[one], first[one]) for one in parts])
        return sums[:, : values.shape[1]]

    def of_bins(self, table: np.ndarray) -> np.ndarray:
        """For each row, the sum over the features of its bin's entry in `table`, in lanes."""
        totals, first = lane_zeros(self.rows.n_rows, table.shape[1]), self._batch.schema.first_bins[:-1]
        features = np.flatnonzero(np.logical_or.reduceat(table.ravel() != 0, first * table.shape[1]))
        self._add([(self._bins_of(features), first[features])], table, totals)
        return totals

    def _bins_of(self, features: np.ndarray) -> np.ndarray:
        """These must ascend."""
        return self.rows.bins if len(features) == len(self.rows.bins) else self.rows.bins[features]

    def _add(self, partitions: Iterable[tuple[np.ndarray, np.ndarray]], table: np.ndarray, totals: np.ndarray) -> None:
        wide = in_lanes(table)
        for cells, first in partitions:
            parts = self._workers.shares(len(totals), len(cells) * _n_vectors(wide), _MIN_WORK, 1 << 62)
            jobs = [(cells, first, wide, part.start, totals[part]) for part in parts]
            self._workers.map(lambda job: add_cell_values(*job), jobs)

    def _leaf_cells(self, first_tree: int, end_tree: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For a few trees at a time: each row's leaf, and the index of each tree's first leaf among all."""
        trees, n_rows, kept = self._batch.trees, self.rows.n_rows, self._leaves
        ids = np.arange(first_tree, end_tree)
        first, step = trees.first_leaves(ids), max(_MAX_POSITIONS // max(n_rows, 1), self._workers.count)
        for start in range(0, len(ids), step):
            some = ids[start : start + step]
            cells = np.empty((len(some), n_rows), np.int32) if kept is None else kept[some[0] : some[-1] + 1]
            if kept is None or (self._sizes[some] != trees.sizes[some]).any():
                parts = self._workers.shares(len(some), n_rows, _MIN_WORK // 4, 1 << 62)
                jobs = [(trees, some[part], self.rows, cells[part]) for part in parts]
                self._workers.map(lambda job: leaf_cells(*job), jobs)
                self._sizes[some] = trees.sizes[some]
            yield cells, first[start:]

    def _leave_out_incomplete(self, design: FormulaDesign) -> None:
        if design.drops_incomplete:
            is_kept = design.kept(formula_rows(self._site, self._batch.schema, design, self.rows))
            self.target, self._set_aside_rows = self.target._replace(known=self.target.known & is_kept), None

    def _apply(self, update: Update) -> None:
        totals = (
            self.of_bins(update.bins.values()) if update.bins else lane_zeros(self.rows.n_rows, self.scores.shape[1])
        )
        if update.leaves:
            self._add(self._leaf_cells(update.first_tree, update.end_tree), update.leaves.values(), totals)
        if equation := update.equation:
            rows = formula_rows(self._site, self._batch.schema, equation.design, self.rows)
            totals[:, : self.outcome.n_linear] += equation.scores(rows)
        move_scores(self._scores, totals, np.array(update.intercepts), float(update.momentum), float(update.keep))


def _n_vectors(wide: np.ndarray) -> int:
    """In a row of a matrix in lanes, counting one more for finding it."""
    return wide.shape[1] // LANES + 1
