"""Sending rows down a tree."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.jit import BLOCK, Pointer, at, helper, inline, int64, kernel, raw, stack_block, viewed
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, RULE, SUBSET, TreeArrays, Trees, tree_of, unpack_rule

_MIN_GROUP = 48  # Fewer rows at a node are routed one by one.


class Binned(NamedTuple):
    """Rows as kernels see them."""

    bins: np.ndarray  # uint8, one row a feature
    standard: np.ndarray  # int16, 256 a feature: each bin's standardised value; empty without oblique splits
    n_rows: int

    def take(self, rows: np.ndarray) -> "Binned":
        return Binned(self.bins.take(rows, axis=1), self.standard, len(rows))


@inline
def project(rows: Binned, terms: Pointer, n_terms: int, row: int) -> int:
    total = 0
    for i in range(n_terms):
        term = int64(terms[i])
        feature = term & 0xFFFF
        total += (term >> 16) * int64(rows.standard[256 * feature + int64(rows.bins[feature * rows.n_rows + row])])
    return total


@inline
def goes_right(rows: Binned, rule: Pointer, splits: Pointer, payload: int, row: int, plain: bool) -> int:
    """1 or 0. The split's payload is at `splits[payload]`; `plain` promises that no split has one."""
    # Loading the rule's little-endian parts is twice as fast as shifting them out.
    feature, cut, kind = int64(viewed(rule, np.uint16)[0]), viewed(rule, np.uint8)[2], viewed(rule, np.uint8)[3]
    value = rows.bins[feature * rows.n_rows + row]
    past_cut = int64(np.uint8((int64(value) - int64(kind)) & 255) > cut)
    if plain:
        return past_cut
    if kind == OBLIQUE:
        return int64(project(rows, at(splits, payload), int64(cut), row) > splits[payload + int64(cut)])
    # Branchless, since the processor predicts the kind no better than the side.
    is_subset = int64(kind) >> 1
    in_subset = int64(splits[(payload + (int64(value) >> 5)) & -is_subset]) >> (int64(value) & 31)
    return (in_subset & is_subset) | (past_cut & ~is_subset)


@inline
def child_of(rows: Binned, nodes: Pointer, splits: Pointer, width: int, node: int, row: int, plain: bool) -> int:
    left = int64(nodes[2 * node])
    return left + goes_right(rows, at(nodes, 2 * node + 1), splits, (left >> 1) * width + PAYLOAD, row, plain)


@helper
def partition(rows: Binned, split: Pointer, members: Pointer, n_rows: int, spare: Pointer) -> int:
    """Move the rows that go left to the front, keeping the order on both sides. Returns their number."""
    rule = stack_block()  # a copy, so that the compiler knows that no store below changes it
    rule[0] = split[RULE]
    plain = unpack_rule(int64(rule[0]))[1] < SUBSET
    n_left = n_right = 0
    for i in range(n_rows):
        row = members[i]
        right = goes_right(rows, rule, split, PAYLOAD, int64(row), plain)
        members[n_left] = spare[n_right] = row
        n_left += 1 - right
        n_right += right
    for i in range(n_right):
        members[n_left + i] = spare[i]
    return n_left


@inline
def _descend_in_groups(
    layout: TreeArrays, tree: int, rows: Binned, n_rows: int, position: Pointer, members: Pointer, reached: Pointer
) -> int:
    """Partition these rows from the root down, while enough share a node to gain from reading its split only once.

    Returns the number that are not yet in a leaf. They are left first in `members`, with their nodes in `reached`.
    """
    (nodes, splits, _), spare, waiting = tree_of(layout, tree), stack_block(), stack_block()
    waiting[0], waiting[1] = 0, n_rows  # a node, and where its rows end
    height, start, n_moving = 2, 0, 0
    while height:
        node, end = int64(waiting[height - 2]), int64(waiting[height - 1])
        left = int64(nodes[2 * node])
        if left == node:
            for i in range(start, end):
                position[members[i]] = node
        elif end - start < _MIN_GROUP or height == BLOCK:
            for i in range(start, end):
                members[n_moving], reached[n_moving] = members[i], node
                n_moving += 1
        else:
            n_left = partition(rows, at(splits, (left >> 1) * layout.width), at(members, start), end - start, spare)
            waiting[height - 2], waiting[height], waiting[height + 1] = left + 1, left, start + n_left
            height += 2
            continue
        height, start = height - 2, end
    return n_moving


@helper
def descend(layout: TreeArrays, tree: int, rows: Binned, n_rows: int, position: Pointer, from_root: bool) -> None:
    """Move the first `n_rows` rows to their leaves, from the root or else from the nodes in `position`.

    Each sweep moves all unfinished rows without a branch, so that the processor can overlap them.
    """
    nodes, splits, _ = tree_of(layout, tree)
    moving, reached, width, plain = stack_block(), stack_block(), layout.width, layout.width == PAYLOAD
    for block in range(0, n_rows, BLOCK):
        n_moving = min(BLOCK, n_rows - block)
        for i in range(n_moving):
            moving[i], reached[i] = block + i, position[block + i]
        if from_root:
            n_moving = _descend_in_groups(layout, tree, rows, n_moving, position, moving, reached)
        while n_moving:
            n_left = 0
            for i in range(n_moving):
                row, node = moving[i], reached[i]
                position[row] = reached[n_left] = node
                moving[n_left] = row
                n_left += int64(nodes[2 * int64(node)] != node)
            n_moving = n_left
            for _ in range(2 if plain else 0):
                for i in range(n_moving):
                    node = child_of(rows, nodes, splits, width, int64(reached[i]), int64(moving[i]), plain)
                    reached[i] = child_of(rows, nodes, splits, width, node, int64(moving[i]), plain)
            for _ in range(0 if plain else 3):
                for i in range(n_moving):
                    reached[i] = child_of(rows, nodes, splits, width, int64(reached[i]), int64(moving[i]), plain)


class Positions(NamedTuple):
    """Where some rows are in some trees."""

    nodes: np.ndarray  # int32: one row a tree
    sizes: np.ndarray  # int64: the number of splits that each tree had when its row was filled

    @classmethod
    def at_roots(cls, n_trees: int, n_rows: int) -> "Positions":
        return cls(np.zeros((n_trees, n_rows), np.int32), np.zeros(n_trees, np.int64))


def leaves(trees: Trees, rows: Binned, ids: np.ndarray | None = None) -> np.ndarray:
    """The leaf of each row in these trees (all by default), as int32 of shape (trees, rows)."""
    ids = np.arange(len(trees)) if ids is None else ids
    positions = Positions.at_roots(len(ids), rows.n_rows)
    advance(trees.layout, ids, rows, positions, np.arange(len(ids)))
    return positions.nodes


@kernel
def advance(layout: TreeArrays, ids: np.ndarray, rows: Binned, positions: Positions, slots: np.ndarray) -> None:
    """Bring the positions in `slots[i]` down to the leaves of tree `ids[i]`."""
    for i in range(len(ids)):
        tree, slot = raw(ids)[i], raw(slots)[i]
        position, size = at(raw(positions.nodes), slot * rows.n_rows), raw(layout.size)[tree]
        held = raw(positions.sizes)[slot]  # more than `size` if the site's last splits never arrived
        if size or held:  # even if they are equal, since growth moves only the rows of the bag
            descend(raw(layout), tree, raw(rows), rows.n_rows, position, held == 0 or size < held)
        raw(positions.sizes)[slot] = size
