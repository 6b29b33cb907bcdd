"""Adjustment: the sites label the trees' nodes, and the coordinator turns the totals into votes."""

from typing import ClassVar, Literal

import numpy as np

from relayforest.forest.votes import Votes
from relayforest.packing import require
from relayforest.protocol.counts import Counts
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps, Sum
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.protocol.wire.mirror import checked_ids
from relayforest.trees.blend import blend
from relayforest.trees.grow import Visit
from relayforest.trees.label import Labelling, class_counts, drawn_labels, majority_labels
from relayforest.trees.workspace import Scratch

Kind = Literal["majority", "contest", "drawn", "counts", "blend", "pooled"]

_MOST_TURNS = 1 << 16
_USUAL_COUNT = 1 << 11
_METHODS = {
    "majority": [majority_labels],
    "contest": [majority_labels],
    "drawn": [drawn_labels],
    "counts": [class_counts],
    "blend": [drawn_labels, class_counts],
    "pooled": [class_counts],
}


class Label(Sum, frozen=True, eq=False):
    """One cell for each node of these trees and each class.

    - "majority": 1 for the majority class of each leaf.
    - "contest": the same for the open leaves, from the rows in the bag.
    - "drawn": as much as the floor, for the class of one row of each leaf, drawn at random.
    - "counts": each class's rows, at the deepest nodes where they meet the floor.
    - "blend": the sum of "drawn" and "counts".
    - "pooled": each leaf's counts, with no floor.
    """

    discloses: ClassVar[str] = (
        "The classes of the site's rows in the trees' leaves: as a majority, or as counts that may be of single rows."
    )

    batch: Batch
    ids: np.ndarray
    kind: Kind
    turn: int = 0

    def least_floor(self) -> int:
        return self.batch.plan.label_floor

    def size(self) -> int:
        return int(self.batch.trees.first_nodes(self.ids)[-1]) * len(self.batch.schema.classes)

    def answer(self, site: Site) -> Counts:
        visits, trees = site.visits(self.batch), self.batch.trees
        first_nodes = trees.first_nodes(self.ids)
        in_bag = self.kind == "contest" or self.batch.plan.settings.label_rows == "bag"

        def label(visit: Visit, scratch: Scratch, part: slice) -> list[np.ndarray]:
            how = Labelling(
                1 if self.kind == "pooled" else self.least_floor(),
                visits.rules.bag_size * in_bag,
                self.kind == "contest",
                first_nodes[part],
            )
            return [method(trees, visit, visits.data, how, scratch) for method in _METHODS[self.kind]]

        parts = visits.run(self.batch, self.ids, visits.key(self.kind, self.turn), label)
        return Counts.of_pairs([pairs for part in parts for pairs in part])

    def quantities(self) -> set[str]:
        return {"labels", *super().quantities()} if class_counts in _METHODS[self.kind] else {"labels"}

    def check(self) -> None:
        check_visit(self.batch, self.ids, self.turn)


def check_visit(batch: Batch, ids: np.ndarray, turn: int) -> None:
    require(ids.dtype == np.int64, "the trees' numbers have the wrong type")
    checked_ids(batch, ids)
    require(0 <= turn < _MOST_TURNS, "the pass is out of range")


def contested_leaves(federation: Federation, batch: Batch, ids: np.ndarray, turn: int) -> Steps[np.ndarray]:
    """For each node of these trees, whether it is an open leaf to which sites gave different labels."""
    total = yield from federation.total(Label(batch, ids, "contest", turn), len(federation.sites))
    if not federation.simulated:  # where no site is ever lost
        batch.contests.append((ids, batch.trees.first_nodes(ids), total))
    return np.bincount(total.cells // len(batch.schema.classes), minlength=batch.trees.first_nodes(ids)[-1]) > 1


def final_votes(federation: Federation, batch: Batch) -> Steps[Votes]:
    plan, trees, n_classes = batch.plan, batch.trees, len(batch.schema.classes)
    kind = _final_kind(plan)
    largest = len(federation.sites) if kind == "majority" else _USUAL_COUNT
    total = yield from federation.total(Label(batch, np.arange(len(trees)), kind), largest)
    if plan.settings.vote == "blend" and (plan.label_floor > 1 or plan.contrast):
        return Votes(*blend(trees, n_classes, *total, plan.contrast))
    return Votes.of_cells(trees, n_classes, *total, as_shares=plan.settings.vote != "count")


def _final_kind(plan: Plan) -> Kind:
    if plan.settings.vote != "blend":
        return "pooled" if plan.settings.vote == "pooled" else "majority"
    return "counts" if plan.label_floor == 1 else "blend" if plan.counts_classes else "drawn"
