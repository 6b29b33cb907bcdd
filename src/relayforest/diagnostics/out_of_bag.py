"""One site's out-of-bag votes, and the means that are taken from them."""

from itertools import pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np

from relayforest.diagnostics.stability import settled_rows, with_tree_probabilities
from relayforest.diagnostics.voters import Voters
from relayforest.forest.forest import Forest
from relayforest.metrics.scored import Scored
from relayforest.trees.out_of_bag import UNIT, Findings, Part, Probe, probe_out_of_bag

_ROWS_PROBED = 10_000  # by each tree at a site; more would take time and hardly change a mean


def stops_of(n_trees: int) -> list[int]:
    """The numbers of trees at which the forest is evaluated. The last is `n_trees`."""
    steps = {int(step * 10**power) for power in range(6) for step in (1, 1.5, 2, 3, 5, 7)}
    return [*sorted(step for step in steps if step < n_trees), n_trees]


class Means(NamedTuple):
    """Over a site's scored rows. Each lies from -1 to 1."""

    margin: np.ndarray  # the forest's: its mean, and that of its square
    tree_margins: np.ndarray  # the same for each tree, over the rows that it left out
    tree_rows: np.ndarray  # the number of those
    losses: np.ndarray  # for each feature


class OutOfBagVotes:
    """A row is scored if any tree left it out. The forest's votes must come from the bags alone."""

    def __init__(self, forest: Forest, voters: Voters, labels: np.ndarray, people: np.ndarray | None = None) -> None:
        self.forest, self._voters, self._labels = forest, voters, labels
        self._totals = np.zeros((len(labels), len(forest.schema.classes)))
        self._n_voters = np.zeros(len(labels), np.int64)
        right_and_wrong = []
        for first, end in pairwise([0, *stops_of(len(forest.trees))]):
            self._n_voters += voters.add_votes(forest, range(first, end), self._totals)
            self._rows = np.flatnonzero(self._n_voters)
            probabilities = forest.predictions_of(self._totals[self._rows])
            self.scored = Scored(probabilities, labels[self._rows], forest.decide(probabilities))
            n_right = np.count_nonzero(self.scored.truth == self.scored.predicted)
            right_and_wrong.append((n_right, len(self._rows) - n_right))
        self.scored = self.scored._replace(people=None if people is None else people[self._rows])
        self.right_and_wrong = np.array(right_and_wrong, np.int64)  # at each stop

    def settled(self, confidence: float) -> np.ndarray:
        return settled_rows(self.forest, self._voters, self._totals, confidence, self._n_voters)[self._rows]

    def means(self, donors: np.ndarray, key: int) -> Means:
        """Breiman's margins, and the permutation importances: a feature's value is replaced by one of its `donors`."""
        forest, n_trees, n_features = with_tree_probabilities(self.forest), len(self.forest.trees), len(donors)
        margins, rivals = self._margins(forest)
        layout, leaf_values, probe = forest.trees.layout, forest.leaf_values, Probe(self._labels, rivals, donors, key)
        rows = self._voters.rows._replace(bins=self._voters.rows.bins.copy())
        sums, losses, adding = np.zeros((n_trees, 3), np.int64), np.zeros(n_features, np.int64), Lock()

        def examine(part: Part) -> None:
            findings = Findings(*(np.zeros_like(like) for like in (sums, losses, losses, losses[:1])))
            probe_out_of_bag(layout, leaf_values, rows, part, probe, findings)
            with adding:
                sums[:] += findings.margins
                losses[:] += findings.losses

        self._voters.thinned(_ROWS_PROBED).run(range(n_trees), examine)
        return Means(
            margin=np.array([margins.mean(), (margins**2).mean()]),
            tree_margins=sums[:, 1:] / UNIT / np.maximum(sums[:, :1], 1),
            tree_rows=sums[:, 0],
            losses=losses / UNIT / sums[:, 0].sum(),
        )

    def _margins(self, forest: Forest) -> tuple[np.ndarray, np.ndarray]:
        """Each scored row's margin over the strongest wrong class, and that class for all rows."""
        totals, rows = np.zeros_like(self._totals), np.arange(len(self._labels))
        self._voters.add_votes(forest, range(len(forest.trees)), totals)
        own = totals[rows, self._labels]
        totals[rows, self._labels] = -1
        rivals = totals.argmax(axis=1)
        leads = own - totals[rows, rivals].clip(0)  # a lone class has no rival
        return leads[self._rows] / self._n_voters[self._rows], rivals.astype(np.int32)
