"""Relay growth: each tree goes from site to site in an order of its own, then again where the sites disagree."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from relayforest.errors import ProtocolError
from relayforest.forest.splits import StoredSplits
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request, Steps
from relayforest.protocol.site import Site
from relayforest.protocol.training.labels import check_visit, contested_leaves
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.trees.chance import scramble_all
from relayforest.trees.grow import Visit, new_splits
from relayforest.trees.nodes import Extension, NotOnLeaf
from relayforest.trees.workspace import Scratch


class Grow(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The splits that the site adds to the trees, chosen on its own rows. Each side of a split meets the floor."
    )
    reply_type: ClassVar[Any] = StoredSplits

    batch: Batch
    ids: np.ndarray  # of trees in the batch: int64, ascending
    turn: int  # 0 for the first pass; in later ones a leaf of one class is split too

    def least_floor(self) -> int:
        return self.batch.plan.floor

    def answer(self, site: Site) -> Extension:
        visits = site.visits(self.batch)
        rules = visits.refining_rules if self.turn else visits.rules

        def grow(visit: Visit, scratch: Scratch, _: slice) -> Extension:
            return new_splits(self.batch.trees, visit, visits.data, rules, scratch)

        return Extension.join(visits.run(self.batch, self.ids, visits.key("grow", self.turn), grow))

    def check(self) -> None:
        check_visit(self.batch, self.ids, self.turn)

    def store_reply(self, reply: Extension) -> StoredSplits:
        return StoredSplits.of(reply)

    def read_reply(self, stored: StoredSplits) -> Extension:
        return stored.checked(self.batch.schema, self.batch.plan.settings.oblique, len(self.ids))


def site_orders(plan: Plan, trees: np.ndarray, turn: int) -> np.ndarray:
    """For each of these trees of the forest, the ranks of the sites in the order of its visits in one pass."""
    ranks = np.arange(len(plan.sites))
    if plan.settings.order == "fixed":
        return np.tile(ranks, (len(trees), 1))
    return np.argsort(
        scramble_all(scramble_all(plan.key("order", turn) ^ scramble_all(trees))[:, None] + ranks), axis=1
    )


def grow_batch(federation: Federation, batch: Batch, progress: Callable[[float], None]) -> Steps[None]:
    """Grow the batch's trees to the end. Each stops by itself, so that they stay independent."""
    trees, n_sites = batch.trees, len(batch.plan.sites)
    ids, n_passes = np.arange(len(trees)), 1 + batch.plan.settings.passes(n_sites)
    for turn in range(n_passes):
        if turn:
            ids = yield from _close_agreed(federation, batch, ids, turn)
        before, orders = trees.sizes[ids], site_orders(batch.plan, batch.first_tree + ids, turn)
        for step, ranks in enumerate(orders.T):
            yield from _visit(federation, batch, ids, ranks, turn)
            progress((turn * n_sites + step + 1) / (n_passes * n_sites))
        if turn:
            ids = ids[trees.sizes[ids] > before]
        if len(ids) == 0:
            break


def _visit(federation: Federation, batch: Batch, ids: np.ndarray, ranks: np.ndarray, turn: int) -> Steps[None]:
    requests = {batch.plan.sites[rank]: Grow(batch, ids[ranks == rank], turn) for rank in set(ranks.tolist())}
    if replies := (yield from federation.ask(requests)):
        grown = np.concatenate([requests[site].ids for site in replies])
        try:
            batch.trees.extend(grown, Extension.join(list(replies.values())))
        except NotOnLeaf as error:
            site = next(site for site in replies if error.tree in requests[site].ids)
            raise ProtocolError(f"Site {site!r} did not extend the trees that it was sent: {error}.") from None


def _close_agreed(federation: Federation, batch: Batch, ids: np.ndarray, turn: int) -> Steps[np.ndarray]:
    """Leave only contested leaves open. Returns the trees that have any."""
    contested = yield from contested_leaves(federation, batch, ids, turn)
    batch.trees.close(ids, ~contested)
    return ids[np.logical_or.reduceat(contested, batch.trees.first_nodes(ids)[:-1])]
