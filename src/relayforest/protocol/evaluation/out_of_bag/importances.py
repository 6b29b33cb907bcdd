"""Permutation importances for a central forest, from the out-of-bag rows of a few of its trees."""

from typing import ClassVar

import numpy as np

from relayforest.diagnostics.importances import critical_z
from relayforest.protocol.messages import Request
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch
from relayforest.trees.replace import WHOLE_VOTE, LeafTable, Replacements, add_leaf_changes, shrunk_shares
from relayforest.trees.route import leaves
from relayforest.trees.sample import bags

_TREES = 10
_VOTING_ROWS, _PROBED_ROWS, _MIN_PROBED_ROWS = 8000, 3000, 300
_MAX_CHANGES = 1 << 20
_VARIANCE_INFLATION = 1.5  # A row also affects the trees it is in, which the variance between rows misses.


class MeasureImportances(Request, frozen=True, eq=False):
    """Only a lone site in the coordinator's own process is asked. It probes the last trees from `first_tree` on."""

    discloses: ClassVar[str] = "For each column, how much worse some trees predict when it is replaced at random."

    batch: Batch
    first_tree: int

    def answer(self, site: Site) -> tuple[float, ...]:
        visits, trees = site.visits(self.batch), self.batch.trees
        data, ids = visits.data, np.arange(self.first_tree, len(trees))[-_TREES:]
        random = np.random.default_rng(visits.key("importances") % 2**64)
        rows = random.choice(data.rows.n_rows, min(data.rows.n_rows, _VOTING_ROWS), replace=False)
        labels = data.labels[rows]
        n_probed = min(len(rows), _PROBED_ROWS, max(_MAX_CHANGES // data.n_features, _MIN_PROBED_ROWS))
        shares, columns = np.bincount(labels, minlength=data.n_classes) / len(labels), labels.astype(np.int64)
        donors = [random.integers(len(rows), size=n_probed) for _ in ids]

        def probe(part: slice) -> np.ndarray:
            voting = data.rows.take(rows)  # a thread's own copy, since probing changes it
            changes = np.zeros((n_probed, data.n_features, 1), np.float32)
            for tree, donor in zip(ids[part, None], donors[part], strict=True):
                copies = bags(data, visits.rules.bag_size, visits.bag_key, tree)[0, rows]
                votes = shrunk_shares(trees, tree[0], leaves(trees, voting, tree)[0], copies, labels, shares)
                table = LeafTable(tree, np.arange(len(votes), dtype=np.int32), votes, columns)
                others = Replacements(np.arange(data.n_features), voting.bins, donor)
                add_leaf_changes(trees, table, voting, np.flatnonzero(copies[:n_probed] == 0), others, changes)
            return changes[:, :, 0]

        # Votes are whole numbers, so their sum does not depend on the number of threads.
        gains = -np.sum(site.workers.map(probe, site.workers.shares(len(ids), 1, 1, _TREES)), axis=0)
        if visits.people is not None:
            people = np.unique(visits.people[rows[:n_probed]], return_inverse=True)[1]
            by_row, gains = gains, np.zeros((people.max() + 1, data.n_features), np.float32)
            np.add.at(gains, people, by_row)
        totals = gains.sum(axis=0, dtype=np.float64)
        variances = (np.einsum("ij,ij->j", gains, gains) - totals**2 / len(gains)).clip(0)
        is_significant = totals > critical_z(data.n_features) * np.sqrt(_VARIANCE_INFLATION * variances)
        return tuple(np.where(is_significant, totals / n_probed / len(ids) / WHOLE_VOTE, 0.0).tolist())
