"""A site's rows under the fit so far: their bins, their leaves, their scores and their residuals."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from relayforest.forest.linear import BinTerms, Design
from relayforest.outcomes import Residuals, Target
from relayforest.packing import pack, require
from relayforest.protocol.people import person_numbers
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch, Update
from relayforest.protocol.training.visits import Visits
from relayforest.tables.binning import bin_rows
from relayforest.trees.nodes import offsets
from relayforest.trees.partitions import add_cell_values, sum_in_cells
from relayforest.trees.route import leaves

_KEPT_POSITIONS = 1 << 26  # of a row in a tree; past that, rows start from the root every time
_LEAST_WORK, _MOST_POSITIONS = 200_000, 1 << 22  # for one thread
_LARGEST_SCORE = 1e4


def set_aside(site: Site, share: float) -> np.ndarray:
    """For each row, whether it is kept out of the fit in order to check it. A person's rows stay together."""
    return site.draws("set aside") < share


class ScoredRows:
    """A cache: all of it follows from the site's rows and the batch. No row's scores depend on another row."""

    def __init__(self, site: Site, batch: Batch) -> None:
        self._site, self._batch, self._workers = site, batch, site.workers
        schema, oblique = batch.schema, batch.plan.settings.oblique > 0
        self.rows = site.kept(
            "bins",
            (schema, oblique),
            lambda: bin_rows(schema, site.rows_for(schema).features, site.workers, oblique=oblique, quiet=True),
        )
        self.set_aside = set_aside(site, batch.plan.set_aside)
        self.outcome = batch.updates[0].outcome
        self.target = self.outcome.target(site.rows.labels, schema.classes)
        self.scores, self.step = np.zeros((2, self.rows.n_rows, self.outcome.n_outputs), np.float32)
        self._n_updates = 0
        self._appeal: np.ndarray | None = None
        self._residuals: Residuals | None = None
        self._visits: Visits | None = None
        self._checking: tuple[np.ndarray, Target] | None = None
        self._terms: tuple[bytes, BinTerms, np.ndarray] | None = None
        self._leaves: dict[int, tuple[int, np.ndarray]] = {}

    @classmethod
    def at(cls, site: Site, batch: Batch) -> "ScoredRows":
        require(batch.updates, "there is no fit to score")
        scored = site.kept("scores", (batch,), lambda: cls(site, batch))
        for update in batch.updates[scored._n_updates :]:
            scored._apply(update)
        return scored

    @property
    def residuals(self) -> Residuals:
        if self._residuals is None:
            self._residuals = self.outcome.residuals(self.scores, self.target)
        return self._residuals

    def residuals_for(self, noise: Noise | None) -> Residuals:
        """Under noise they are weighted, and their curvature with them."""
        if noise is None or isinstance(kept := self.outcome.kept_under_noise(self.residuals), float):
            return self.residuals
        return Residuals(self.residuals.values * kept[:, None], self.residuals.curvature * kept)

    def checking(self) -> tuple[np.ndarray, Target]:
        """The rows set aside, and their outcomes."""
        if self._checking is None:
            rows = np.flatnonzero(self.set_aside & self.target.known)
            self._checking = rows, self.outcome.target(self._site.rows.labels.take(rows), self._batch.schema.classes)
        return self._checking

    def change_set_aside(self) -> np.ndarray:
        """By how much the last step changed the loss of each row that is set aside; 0 for the others."""
        (rows, target), changes = self.checking(), np.zeros(len(self.scores), np.float32)
        scores = self.scores[rows]
        changes[rows] = self.outcome.losses(scores, target) - self.outcome.losses(scores - self.step[rows], target)
        return changes

    def terms(self, design: Design) -> tuple[BinTerms, np.ndarray]:
        """The terms that each bin sets, and the length of each row's centred terms, with the constant."""
        if self._terms is None or self._terms[0] != pack(design):
            terms, values = by_bin = design.by_bin(self._batch.schema)
            n_bins = np.diff(self._batch.schema.first_bins)
            unset = np.bincount(design.features, design.means**2, len(n_bins)).repeat(n_bins)
            squares = (unset + values * (values - 2 * np.append(design.means, 0)[terms])).clip(0)  # so none cancel
            lengths = np.sqrt(self.of_bins(squares.astype(np.float32)[:, None])[:, 0] + 1)
            self._terms = pack(design), by_bin, lengths * 1.001  # rounding must not make them too short
        return self._terms[1:]

    def visits(self) -> Visits:
        """The rows that are not set aside, ready to grow trees on their residuals or classes."""
        if self._visits is None:
            site, batch = self._site, self._batch
            used = self.target.known & ~self.set_aside
            if site.rows.ids is not None and batch.plan.floor > 1:  # a person counts once towards the floor
                used &= np.isin(np.arange(len(used)), np.unique(person_numbers(site.rows), return_index=True)[1])
            residuals = self.outcome.split_target(self.residuals.values)
            classes = self.target.parts[0] % self.outcome.n_outputs
            targets = np.where(used, classes, -1) if residuals is None else np.where(used, residuals, np.nan)
            keys = batch.plan.sites.index(site.name), site.secret
            weights = site.rows.weights
            self._visits = Visits(
                self.rows, targets, weights, batch.schema, batch.plan, *keys, self._workers, self._appeal
            )
        return self._visits

    def leaves(self, ids: np.ndarray) -> np.ndarray:
        """The number of each row's leaf within each of these trees, as int32 of shape (trees, rows)."""
        trees = self._batch.trees
        found = leaves(trees, self.rows, ids)
        numbers = np.split(trees.leaf_numbers(ids), trees.first_nodes(ids)[1:-1])
        for nodes, own, first in zip(found, numbers, trees.first_leaves(ids).tolist(), strict=False):
            np.take(own - first, nodes, out=nodes)
        return found

    def sum_by_bin(self, values: np.ndarray, features: np.ndarray | slice = slice(None)) -> np.ndarray:
        """These float32 values, one row of them for each row, summed in each bin of these features."""
        bins, first = self.rows.bins[features], offsets(np.diff(self._batch.schema.first_bins)[features])
        sums = np.zeros((first[-1], values.shape[1]), np.float64)
        parts = self._workers.shares(len(bins), values.size, _LEAST_WORK, 1 << 62)
        self._workers.map(lambda part: sum_in_cells(bins[part], first[part], values, sums), parts)
        return sums

    def sum_by_leaf(self, first_tree: int, end_tree: int, values: np.ndarray) -> np.ndarray:
        """The same in each leaf of these trees."""
        first = self._batch.trees.first_leaves(np.arange(first_tree, end_tree))
        sums = np.zeros((first[-1], values.shape[1]), np.float64)
        self._for_trees(first_tree, end_tree, lambda cells, at: sum_in_cells(cells, first[at:], values, sums))
        return sums

    def of_bins(self, table: np.ndarray) -> np.ndarray:
        """For each row, the total of its bins' rows of this table."""
        totals = np.zeros((self.rows.n_rows, table.shape[1]), np.float32)
        add_cell_values(self.rows.bins, self._batch.schema.first_bins, table, totals)
        return totals

    def _of_leaves(self, first_tree: int, end_tree: int, table: np.ndarray) -> np.ndarray:
        first, totals = self._batch.trees.first_leaves(np.arange(first_tree, end_tree)), np.zeros_like(self.scores)
        self._for_trees(first_tree, end_tree, lambda cells, at: add_cell_values(cells, first[at:], table, totals), 1)
        return totals

    def _for_trees(
        self, first_tree: int, end_tree: int, work: Callable[[np.ndarray, int], None], n_threads: int | None = None
    ) -> None:
        """Call `work` with each tree's leaves, and its place among these trees."""
        trees, n_rows = self._batch.trees, self.rows.n_rows
        is_kept = len(trees) * n_rows <= _KEPT_POSITIONS
        step = end_tree - first_tree if is_kept else max(_MOST_POSITIONS // n_rows, self._workers.count)
        for start, end in pairwise([*range(first_tree, end_tree, max(step, 1)), end_tree]):
            self._leaves = self._leaves if is_kept else {}
            stale = np.array([t for t in range(start, end) if self._leaves.get(t, (-1,))[0] != trees.sizes[t]], int)
            parts = self._workers.shares(len(stale), n_rows, _LEAST_WORK // 10, _MOST_POSITIONS) if len(stale) else []
            for part, found in zip(parts, self._workers.map(self.leaves, [stale[one] for one in parts]), strict=True):
                self._leaves |= {t: (trees.sizes[t], own[None]) for t, own in zip(stale[part], found, strict=True)}

            def do(part: slice, start: int = start) -> None:
                for tree in range(start + part.start, start + part.stop):
                    work(self._leaves[tree][1], tree - first_tree)

            least = 1 << 62 if n_threads == 1 else _LEAST_WORK
            self._workers.map(do, self._workers.shares(end - start, self.scores.size, least, 1 << 62))

    def _apply(self, update: Update) -> None:
        if update.outcome is not self.outcome:
            self.outcome, self._checking = update.outcome, None
            self.target = self.outcome.target(self._site.rows.labels, self._batch.schema.classes)
        self.step *= np.float32(update.momentum)
        self.step += update.intercepts.astype(np.float32)
        if update.bins:
            self.step += self.of_bins(update.bins.steps) * np.float32(update.bins.unit)
        if update.leaves:
            totals = self._of_leaves(update.first_tree, update.end_tree, update.leaves.steps)
            self.step += np.multiply(totals, np.float32(update.leaves.unit), out=totals)
        if update.keep != 1:
            self.scores *= np.float32(update.keep)
        self.scores += self.step
        self.scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE, out=self.scores)  # whatever is sent, they stay finite
        self._appeal = self._appeal if update.appeal is None else update.appeal
        self._n_updates, self._residuals, self._visits = self._n_updates + 1, None, None
