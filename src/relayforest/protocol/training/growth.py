"""Relay growth: each tree goes from site to site in an order of its own."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from relayforest.errors import ProtocolError
from relayforest.forest.splits import StoredSplits
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request, Steps
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.protocol.training.scoring import ScoredRows
from relayforest.protocol.wire.mirror import checked_ids
from relayforest.trees.chance import scramble_all
from relayforest.trees.nodes import Extension, NotOnLeaf


class Grow(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The splits that the site adds to the trees, chosen on its own rows. Each side of a split meets the minimum "
        "cell size."
    )
    reply_type: ClassVar[Any] = StoredSplits

    batch: Batch
    ids: np.ndarray  # of trees in the batch: int64, ascending

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.has_trees

    def least_floor(self) -> int:
        return self.batch.plan.floor

    def answer(self, site: Site) -> Extension:
        visits = ScoredRows.at(site, self.batch).visits() if self.batch.updates else site.visits(self.batch)
        return visits.grow(self.batch, self.ids)

    def check(self) -> None:
        checked_ids(self.batch, self.ids, as_sent=True)

    def store_reply(self, reply: Extension) -> StoredSplits:
        return StoredSplits.of(reply)

    def read_reply(self, stored: StoredSplits) -> Extension:
        return stored.checked(self.batch.schema, self.batch.plan.settings.oblique, len(self.ids))


def site_orders(plan: Plan, trees: np.ndarray) -> np.ndarray:
    """For each of these trees, the ranks of the sites in the order in which it visits them."""
    ranks = np.arange(len(plan.sites))
    if plan.settings.order == "fixed":
        return np.tile(ranks, (len(trees), 1))
    return np.argsort(scramble_all(scramble_all(plan.key("order", 0) ^ scramble_all(trees))[:, None] + ranks), axis=1)


def relay(federation: Federation, batch: Batch, ids: np.ndarray, progress: Callable[[float], None]) -> Steps[None]:
    """Pass these trees once through all sites."""
    orders = site_orders(batch.plan, batch.first_tree + ids)
    for step, ranks in enumerate(orders.T):
        requests = {batch.plan.sites[rank]: Grow(batch, ids[ranks == rank]) for rank in set(ranks.tolist())}
        if replies := (yield from federation.ask(requests)):
            grown = np.concatenate([requests[site].ids for site in replies])
            try:
                batch.trees.extend(grown, Extension.join(list(replies.values())))
            except NotOnLeaf as error:
                site = next(site for site in replies if error.tree in requests[site].ids)
                raise ProtocolError(f"Site {site!r} did not extend the trees that it was sent: {error}.") from None
        progress((step + 1) / len(orders.T))
