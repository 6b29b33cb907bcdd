"""What a site says about a tree's nodes: a label for each leaf, or counts that all meet the floor.

All give (cell, count) pairs, where the cell of class c at node v is `v * n_classes + c`.
"""

from typing import NamedTuple

import numpy as np

from relayforest.trees.chance import below, start_stream, uniform
from relayforest.trees.grow import Visit
from relayforest.trees.jit import Pointer, at, helper, inline, int64, kernel, raw, top_bit
from relayforest.trees.nodes import NODE, TreeArrays, Trees, tree_of
from relayforest.trees.sample import draw_bag, group_by_leaf
from relayforest.trees.table import ONE_ROW, WEIGHT
from relayforest.trees.workspace import Scratch, Training


class Labelling(NamedTuple):
    floor: int
    bag_size: int  # 0 to use all rows
    only_open: bool
    first_nodes: np.ndarray  # of each tree of the visit, in the list that numbers the cells


@helper
def _weigh_rows(data: Training, visit: Visit, tree: int, bag_size: int, work: Scratch) -> None:
    """Put each row's say into `work.copies`: its copies in the bag, or without one its weight."""
    start_stream(work.random, visit.bag_key, visit.first_tree + tree)
    draw_bag(data, bag_size, work.random, work.copies)
    if data.weighted and not bag_size:
        for row in range(data.rows.n_rows):
            work.copies[row] = data.chances[row] - (data.chances[row - 1] if row else 0)


def majority_labels(trees: Trees, visit: Visit, data: Training, how: Labelling, scratch: Scratch) -> np.ndarray:
    """Name the majority class, ties at random, of each leaf that meets the floor."""
    pairs = _room_for_pairs(visit, data, how)
    return pairs[: _leaf_labels(trees.layout, visit, data, how, False, scratch, pairs)]


def drawn_labels(trees: Trees, visit: Visit, data: Training, how: Labelling, scratch: Scratch) -> np.ndarray:
    """Name the class of one random row of each leaf that meets the floor, with the weight of `floor` rows."""
    pairs = _room_for_pairs(visit, data, how)
    return pairs[: _leaf_labels(trees.layout, visit, data, how, True, scratch, pairs)]


def class_counts(trees: Trees, visit: Visit, data: Training, how: Labelling, scratch: Scratch) -> np.ndarray:
    """Count each row once, at the deepest node where it is one of `floor` or more uncounted rows of its class."""
    pairs = _room_for_pairs(visit, data, how)
    return pairs[: _class_counts(trees.layout, visit, data, how, scratch, pairs)]


def _room_for_pairs(visit: Visit, data: Training, how: Labelling) -> np.ndarray:
    return np.empty((len(visit.ids) * (data.rows.n_rows // how.floor) + 2, 2), np.int64)


@kernel
def _leaf_labels(
    trees: TreeArrays,
    visit: Visit,
    training: Training,
    how: Labelling,
    drawn: bool,
    scratch: Scratch,
    pairs: np.ndarray,
) -> int:
    floor, bag_size, only_open, first_nodes = how
    mean_weight = raw(training.chances)[training.rows.n_rows - 1] // training.rows.n_rows if training.weighted else 1
    say = floor * (1 if bag_size else mean_weight) if drawn else 1
    data, work, out, n_rows, n_pairs = raw(training), raw(scratch), raw(pairs), training.rows.n_rows, 0
    for turn in range(len(visit.ids)):
        tree = raw(visit.ids)[turn]
        position = at(raw(visit.positions.nodes), raw(visit.slots)[turn] * n_rows)
        room = tree_of(raw(trees), tree)[2]
        _weigh_rows(data, raw(visit), tree, bag_size, work)
        start_stream(work.random, visit.key, visit.first_tree + tree)
        n_members = 0
        for row in range(n_rows):
            work.spare[n_members] = row
            n_members += int64((work.copies[row] > 0) & ((room[position[row]] > 0) | (not only_open)))
        start = 0
        for i in range(group_by_leaf(position, work.spare, n_members, work)):
            leaf = int64(work.leaves[i])
            end = int64(work.leaf_rows[leaf])
            work.leaf_rows[leaf] = 0
            if end - start >= floor:
                members = at(work.members, start)
                label = (
                    _draw(data, work, members, end - start) if drawn else _majority(data, work, members, end - start)
                )
                out[2 * n_pairs], out[2 * n_pairs + 1] = (raw(first_nodes)[turn] + leaf) * data.n_classes + label, say
                n_pairs += 1
            start = end
    return n_pairs


@helper
def _draw(data: Training, work: Scratch, members: Pointer, n_rows: int) -> int:
    weight = 0
    for i in range(n_rows):
        weight += work.copies[members[i]]
    ticket, drawn = int64(uniform(work.random) * weight), 0
    for i in range(n_rows):
        ticket -= work.copies[members[i]]
        drawn += int64(ticket >= 0)
    return int64(data.labels[members[drawn]])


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
def _class_counts(
    trees: TreeArrays, visit: Visit, training: Training, how: Labelling, scratch: Scratch, pairs: np.ndarray
) -> int:
    data, work, out, n_rows, n_pairs = raw(training), raw(scratch), raw(pairs), training.rows.n_rows, 0
    for turn in range(len(visit.ids)):
        tree = raw(visit.ids)[turn]
        position = at(raw(visit.positions.nodes), raw(visit.slots)[turn] * n_rows)
        _weigh_rows(data, raw(visit), tree, how.bag_size, work)
        row = 0
        while row < n_rows:
            label = data.labels[row]
            while row < n_rows and data.labels[row] == label:
                _pass_to(work, int64(position[row]), (ONE_ROW if work.copies[row] else 0) + int64(work.copies[row]))
                row += 1
            groups = at(out, 2 * n_pairs)
            n_groups = _gather_upwards(raw(trees), tree, work, how.floor, groups)
            for i in range(n_groups):
                groups[2 * i] = (raw(how.first_nodes)[turn] + groups[2 * i]) * data.n_classes + label
                groups[2 * i + 1] &= WEIGHT
            n_pairs += n_groups
    return n_pairs


@inline
def _pass_to(work: Scratch, node: int, total: int) -> None:
    """Add rows to a node, and mark the split above it as pending."""
    work.node_totals[node] += total
    split = max(node - 1, 0) >> 1
    work.pending[split >> 5] |= int64((total > 0) & (node > 0)) << (split & 31)


@helper
def _gather_upwards(trees: TreeArrays, tree: int, work: Scratch, floor: int, groups: Pointer) -> int:
    """Write (node, total) for each group of one class's rows, passing those under the floor up to the parent."""
    splits, n_groups = tree_of(trees, tree)[1], 0
    for word in range(trees.size[tree] >> 5, -1, -1):  # a split comes after its parent's, so the last goes first
        while work.pending[word]:
            split, short = 32 * word + top_bit(work.pending[word]), 0
            work.pending[word] ^= 1 << (split & 31)
            for child in (2 * split + 1, 2 * split + 2):
                total, work.node_totals[child] = work.node_totals[child], 0
                enough = int64(total >> 32 >= floor)
                groups[2 * n_groups], groups[2 * n_groups + 1] = child, total
                n_groups += enough
                short += total & (enough - 1)
            _pass_to(work, int64(splits[split * trees.width + NODE]), short)
    at_root, work.node_totals[0] = work.node_totals[0], 0
    groups[2 * n_groups], groups[2 * n_groups + 1] = 0, at_root
    if at_root >> 32 >= floor:
        return n_groups + 1
    return 1 + hide_remainder(groups, n_groups, floor) if at_root and n_groups else n_groups


@helper
def hide_remainder(groups: Pointer, n_groups: int, floor: int) -> int:
    """Bring the remainder after these (place, total) groups up to the floor, or subtraction would reveal it.

    The rows come from the largest group, which joins the remainder if too few would stay. Returns the groups left.
    """
    largest = 0
    for i in range(n_groups):
        largest = i if groups[2 * i + 1] > groups[2 * largest + 1] else largest
    total, remainder = groups[2 * largest + 1], groups[2 * n_groups + 1]
    lacking = floor - (remainder >> 32)
    if (total >> 32) - lacking >= floor:
        moved = lacking * (ONE_ROW + (total & WEIGHT) // (total >> 32))
        groups[2 * largest + 1] -= moved
        groups[2 * n_groups + 1] += moved
        return n_groups
    groups[2 * largest], groups[2 * largest + 1] = groups[2 * n_groups - 2], groups[2 * n_groups - 1]
    groups[2 * n_groups - 2], groups[2 * n_groups - 1] = groups[2 * n_groups], remainder + total
    return n_groups - 1
