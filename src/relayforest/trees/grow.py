"""One site's visit to some trees: grow every open leaf that its rows reach."""

from typing import Any, NamedTuple

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.chance import start_stream
from relayforest.trees.jit import INTERPRETED, Pointer, at, helper, inline, int64, kernel, raw
from relayforest.trees.nearby import copy_rows, restore_rows
from relayforest.trees.nodes import NODE, Extension, TreeArrays, Trees, tree_of
from relayforest.trees.route import Positions, partition
from relayforest.trees.sample import by_class, draw_bag, group_by_leaf, resample, weigh
from relayforest.trees.split import choose_split
from relayforest.trees.workspace import Rules, Scratch, Training

_RESAMPLED_SHARE = 0.1  # Nodes with more than this share of the site's sample get the second bootstrap.
_MIN_NEARBY = 64  # A node that fills less than 1/64 of the copy's buffer has too few levels below it to pay for a copy.


class Visit(NamedTuple):
    """Which trees, where the site's rows are in them, and the keys of their random streams."""

    ids: np.ndarray
    positions: Positions  # those in `slots[i]` are the rows' leaves in tree `ids[i]`
    slots: np.ndarray
    first_tree: int  # the index of tree 0 in the whole forest
    bag_key: int
    key: int


def new_splits(trees: Trees, visit: Visit, data: Training, rules: Rules, scratch: Scratch) -> Extension:
    counts = np.empty(len(visit.ids), np.int64)
    out = np.empty((len(counts) * (data.rows.n_rows // rules.floor) + 1, trees.layout.width), np.int32)
    return Extension(counts, out[: grow_kernel(trees.layout, visit, data, rules, scratch, counts, out)].copy())


@kernel
def grow_kernel(
    trees: TreeArrays, visit: Visit, data: Training, rules: Rules, scratch: Scratch, counts: np.ndarray, out: np.ndarray
) -> int:
    """Write the new splits into `out`, and each tree's number of them into `counts`. Returns their total."""
    layout, work, n_rows, total = raw(trees), raw(scratch), data.rows.n_rows, 0
    copied = Binned(work.nearby_bins, raw(data.rows.standard), work.n_nearby, raw(data.rows.values))
    near = raw(Training(copied, work.nearby_words, *data[2:]))  # see `nearby`
    for turn in range(len(visit.ids)):
        tree, slot = raw(visit.ids)[turn], raw(visit.slots)[turn]
        position = at(raw(visit.positions.nodes), slot * n_rows)
        depth_left = tree_of(layout, tree)[2]
        start_stream(work.random, visit.bag_key, visit.first_tree + tree)
        draw_bag(raw(data), rules.bag_size, work.random, work.copies)
        start_stream(work.random, visit.key, visit.first_tree + tree)
        for feature in range(data.n_features):
            work.features[feature], work.constant[2 * feature + 1] = feature, 0

        n_members = 0
        for row in range(n_rows):
            work.spare[n_members] = row
            n_members += int64((work.copies[row] > 0) & (depth_left[position[row]] > 0))
        for i in range(n_members):
            work.starting[i] = 0
        n_waiting = start = 0
        for i in range(group_by_leaf(position, work.spare, n_members, work)):
            leaf = int64(work.leaves[i])
            end = int64(work.leaf_rows[leaf])
            work.leaf_rows[leaf] = 0
            n_waiting = _push(raw(data), raw(rules), work, n_waiting, leaf, start, end, int64(depth_left[leaf]))
            start = end

        new = at(raw(out), total * layout.width)
        raw(counts)[turn] = _grow_waiting(
            raw(data), near, raw(rules), work, n_waiting, layout.size[tree], new, layout.width
        )
        total += raw(counts)[turn]

        leaf = 0  # these rows' new leaves are known, so they need not be routed again
        for i in range(n_members):
            leaf = int64(work.starting[i]) | (leaf & -int64(work.starting[i] == 0))
            position[work.members[i]] = leaf
        raw(visit.positions.sizes)[slot] = layout.size[tree] + raw(counts)[turn]
    return total


@inline
def _push(
    data: Training, rules: Rules, work: Scratch, n_waiting: int, node: int, start: int, end: int, depth_left: int
) -> int:
    """Put a node on the stack if it can be split. Returns the stack's height."""
    entry = at(work.stack, 4 * n_waiting)
    entry[0], entry[1], entry[2], entry[3] = node, start, end, depth_left
    work.starting[start] = node
    mixed = data.labels[work.members[start]] != data.labels[work.members[end - 1]]
    return n_waiting + int64((end - start >= 2 * rules.floor) & (depth_left > 0) & (mixed | rules.split_pure))


@helper
def _grow_waiting(
    whole: Training, near: Training, rules: Rules, work: Scratch, n_waiting: int, n_old: int, out: Pointer, width: int
) -> int:
    resampled_over = _RESAMPLED_SHARE * (rules.bag_size or whole.rows.n_rows) if rules.node_bootstrap else np.inf
    data, copies = whole, work.copies
    n_new = n_near = near_start = near_height = 0
    while n_waiting or n_near:
        if n_near and n_waiting == near_height:  # the subtree of the copied node is finished
            restore_rows(work, at(work.members, near_start), n_near)
            data, copies, n_near = whole, work.copies, 0
            continue
        n_waiting -= 1
        entry = at(work.stack, 4 * n_waiting)
        node, start, end, depth_left = int64(entry[0]), int64(entry[1]), int64(entry[2]), int64(entry[3])
        members, split = at(work.members, start), at(out, n_new * width)
        if n_near == 0 and work.n_nearby // _MIN_NEARBY <= end - start <= work.n_nearby:
            copy_rows(whole, work, members, end - start)
            data, copies = near, at(work.nearby_words, work.n_nearby)
            n_near, near_start, near_height = end - start, start, n_waiting

        # A resample that is pure or cannot be cut says nothing about the node, whose own rows then decide.
        found, is_mixed = False, data.labels[members[0]] != data.labels[members[end - start - 1]] or data.max_label > 0
        for attempt in range(2):
            drawn, n_drawn, weight = members, end - start, weigh(work, copies, members, end - start)
            again = attempt == 0 and weight > resampled_over and is_mixed
            if again:
                drawn, n_drawn = work.drawn, resample(work, members, n_drawn, weight)
            sample = by_class(data, work, drawn, n_drawn, weight)
            if again and sample.n_classes == 1:
                continue
            found = choose_split(data, rules, work, sample, start, again, split, width)
            if found or not again:
                break
        if not found:
            continue

        split[NODE] = node
        middle = start + partition(data.rows, split, members, end - start, work.spare)
        left = 2 * (n_old + n_new) + 1
        n_waiting = _push(data, rules, work, n_waiting, left + 1, middle, end, depth_left - 1)
        n_waiting = _push(data, rules, work, n_waiting, left, start, middle, depth_left - 1)
        n_new += 1
    return n_new


def growth_is_compiled() -> bool:
    compiled: Any = grow_kernel
    return INTERPRETED or bool(compiled.signatures) or not compiled._cache.is_empty()
