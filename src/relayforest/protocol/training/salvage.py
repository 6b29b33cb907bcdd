"""Votes for a batch whose growth was cut short, because a site was lost and masked totals must not give it away."""

import warnings

import numpy as np

from relayforest.errors import Notice
from relayforest.forest.votes import Votes
from relayforest.protocol.counts import Counts
from relayforest.protocol.federation import Federation, SumBlocked
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.labels import Label
from relayforest.protocol.training.plan import Batch


def votes_after_loss(federation: Federation, batch: Batch) -> Steps[Votes]:
    """Majority labels, which add up to no count: new ones if that site never gave any, else those already summed."""
    try:
        total = yield from federation.total(
            Label(batch, np.arange(len(batch.trees)), "majority"), len(federation.sites)
        )
    except SumBlocked:
        if not batch.contests:
            raise
        total = _latest_labels(batch)
    federation.salvaged |= batch.first_tree == 0
    text = (
        "Totals without the lost site would give its counts away, so the leaves vote by the sites' majority labels. "
        "For the usual model, train again."
    )
    warnings.warn(text, Notice, stacklevel=2)
    return Votes.of_cells(batch.trees, len(batch.schema.classes), *total, as_shares=True)


def _latest_labels(batch: Batch) -> Counts:
    """Each node's labels from the last contest in which it was a leaf. Trees only grow, so it kept its number."""
    n_classes, first_nodes = len(batch.schema.classes), batch.trees.first_nodes()
    taken, parts = np.zeros(first_nodes[-1], bool), []
    for ids, first_then, (cells, values) in reversed(batch.contests):
        place = np.searchsorted(first_then, cells // n_classes, "right") - 1
        cells = cells + (first_nodes[ids[place]] - first_then[place]) * n_classes
        is_latest = ~taken[cells // n_classes]
        parts.append(Counts(cells[is_latest], values[is_latest]))
        taken[cells // n_classes] = True
    return Counts.total(parts)
