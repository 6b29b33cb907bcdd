"""Some rows, and which trees vote on each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from relayforest.forest.forest import Forest
from relayforest.threads import Workers
from relayforest.trees.binned import Binned
from relayforest.trees.out_of_bag import Part, add_out_of_bag_squares, add_out_of_bag_votes

_COPIES_AT_ONCE = 1 << 22  # of a row in a bag: 4 bytes each
_MIN_VISITS, _MAX_ROWS = 20_000, 16_384  # for one call of a kernel


class Voters(NamedTuple):
    """A tree votes on the rows that have no copy in its bag. Without `bags`, that is every row."""

    rows: Binned
    workers: Workers
    bags: Callable[[np.ndarray], np.ndarray] | None = None  # from trees' numbers to each row's copies

    def thinned(self, most_rows: int) -> "Voters":
        """Each tree votes only on every n-th row, from an offset that depends on the tree."""
        step = -(-self.rows.n_rows // most_rows)

        def bags(ids: np.ndarray) -> np.ndarray:
            copies = self._copies(ids)
            kept = np.ones_like(copies)
            for tree, own, row in zip(ids.tolist(), copies, kept, strict=True):
                row[tree % step :: step] = own[tree % step :: step]
            return kept

        return self._replace(bags=bags) if step > 1 else self

    def add_votes(self, forest: Forest, trees: range, totals: np.ndarray) -> np.ndarray:
        """Add these trees' votes to `totals`. Returns how many of them voted on each row."""
        layout, leaf_values, n_voters = forest.trees.layout, forest.leaf_values, np.zeros(self.rows.n_rows, np.int64)

        def add(part: Part) -> None:
            add_out_of_bag_votes(layout, leaf_values, self.rows, part, totals)
            rows = slice(part.first_row, part.first_row + part.n_rows)
            n_voters[rows] += np.count_nonzero(part.copies[:, rows] == 0, axis=0)

        self.run(trees, add)
        return n_voters

    def squared_leads(self, forest: Forest, leaders: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each row and class, the sum over the trees of (the leader's weighted vote less this class's) squared."""
        layout, leaf_values, sums = forest.trees.layout, forest.leaf_values, np.zeros((len(leaders), len(weights)))
        trees = range(len(forest.trees))
        self.run(
            trees, lambda part: add_out_of_bag_squares(layout, leaf_values, self.rows, part, leaders, weights, sums)
        )
        sums -= sums[np.arange(len(leaders)), leaders, None]
        return sums

    def run(self, trees: range, work: Callable[[Part], None]) -> None:
        """Call `work` on a few trees at a time, in parallel over slices of the rows."""
        n_rows = self.rows.n_rows
        step = max(1, _COPIES_AT_ONCE // max(n_rows, 1))
        for first in trees[::step]:
            copies, parts = self._copies(np.arange(first, min(first + step, trees.stop))), []
            for rows in self.workers.shares(n_rows, len(copies), _MIN_VISITS, _MAX_ROWS * len(copies)):
                size = rows.stop - rows.start
                parts.append(Part(copies, first, len(copies), rows.start, size, np.empty(size, np.int32)))
            self.workers.map(work, parts)

    def _copies(self, ids: np.ndarray) -> np.ndarray:
        return np.zeros((len(ids), self.rows.n_rows), np.int32) if self.bags is None else self.bags(ids)
