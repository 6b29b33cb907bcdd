"""What a site says about a tree's nodes: each leaf's majority class, or its count of each class.

Both give (cell, count) pairs, where the cell of class c at node v is `v * n_classes + c`.
"""

from typing import NamedTuple

import numpy as np

from relayforest.trees.chance import below, start_stream
from relayforest.trees.grow import Visit
from relayforest.trees.jit import Pointer, at, helper, int64, kernel, raw
from relayforest.trees.sample import draw_bag, group_by_leaf
from relayforest.trees.workspace import Scratch, Training


class Labelling(NamedTuple):
    floor: int
    bag_size: int  # 0 to use all rows
    first_nodes: np.ndarray  # of each tree of the visit, in the list that numbers the cells


@helper
def _weigh_rows(data: Training, visit: Visit, tree: int, bag_size: int, work: Scratch) -> None:
    """Put each row's weight into `work.copies`: its copies in the bag or, without a bag, its sample weight."""
    start_stream(work.random, visit.bag_key, visit.first_tree + tree)
    draw_bag(data, bag_size, work.random, work.copies)
    if data.weighted and not bag_size:
        for row in range(data.rows.n_rows):
            work.copies[row] = data.cumulative_weights[row] - (data.cumulative_weights[row - 1] if row else 0)


def label_leaves(visit: Visit, data: Training, how: Labelling, scratch: Scratch, pooled: bool) -> np.ndarray:
    """Each leaf's class counts if `pooled`. Else the majority class, ties at random, of each that meets the floor."""
    pairs = np.empty((len(visit.ids) * (data.rows.n_rows // how.floor) + 2, 2), np.int64)
    return pairs[: (_class_counts if pooled else _leaf_labels)(visit, data, how, scratch, pairs)]


@kernel
def _leaf_labels(visit: Visit, training: Training, how: Labelling, scratch: Scratch, pairs: np.ndarray) -> int:
    floor, bag_size, first_nodes = how
    data, work, out, n_rows, n_pairs = raw(training), raw(scratch), raw(pairs), training.rows.n_rows, 0
    for turn in range(len(visit.ids)):
        tree = raw(visit.ids)[turn]
        position = at(raw(visit.positions.nodes), raw(visit.slots)[turn] * n_rows)
        _weigh_rows(data, raw(visit), tree, bag_size, work)
        start_stream(work.random, visit.key, visit.first_tree + tree)
        n_members = 0
        for row in range(n_rows):
            work.spare[n_members] = row
            n_members += int64(work.copies[row] > 0)
        start = 0
        for i in range(group_by_leaf(position, work.spare, n_members, work)):
            leaf = int64(work.leaves[i])
            end = int64(work.leaf_rows[leaf])
            work.leaf_rows[leaf] = 0
            if end - start >= floor:
                label = _majority(data, work, at(work.members, start), end - start)
                out[2 * n_pairs], out[2 * n_pairs + 1] = (raw(first_nodes)[turn] + leaf) * data.n_classes + label, 1
                n_pairs += 1
            start = end
    return n_pairs


@helper
def _majority(data: Training, work: Scratch, members: Pointer, n_rows: int) -> int:
    winner = int64(data.labels[members[0]])
    if winner == data.labels[members[n_rows - 1]]:
        return winner
    most = weight = n_tied = 0
    for i in range(n_rows):
        label = int64(data.labels[members[i]])
        weight += work.copies[members[i]]
        if i + 1 == n_rows or data.labels[members[i + 1]] != label:
            n_tied = 1 if weight > most else n_tied + int64(weight == most)
            if weight > most or (weight == most and below(work.random, n_tied) == 0):
                winner, most = label, weight
            weight = 0
    return winner


@kernel
def _class_counts(visit: Visit, training: Training, how: Labelling, scratch: Scratch, pairs: np.ndarray) -> int:
    data, work, out, n_rows, n_pairs = raw(training), raw(scratch), raw(pairs), training.rows.n_rows, 0
    for turn in range(len(visit.ids)):
        tree = raw(visit.ids)[turn]
        position = at(raw(visit.positions.nodes), raw(visit.slots)[turn] * n_rows)
        _weigh_rows(data, raw(visit), tree, how.bag_size, work)
        row = 0
        while row < n_rows:
            label, first = data.labels[row], n_pairs
            while row < n_rows and data.labels[row] == label:
                leaf = int64(position[row])
                out[2 * n_pairs] = leaf
                n_pairs += int64((work.leaf_rows[leaf] == 0) & (work.copies[row] > 0))
                work.leaf_rows[leaf] += work.copies[row]
                row += 1
            for pair in range(first, n_pairs):
                leaf = out[2 * pair]
                out[2 * pair] = (raw(how.first_nodes)[turn] + leaf) * data.n_classes + label
                out[2 * pair + 1], work.leaf_rows[leaf] = work.leaf_rows[leaf], 0
    return n_pairs
