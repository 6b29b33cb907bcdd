"""Sending rows down a tree."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.jit import BLOCK, Pointer, at, helper, inline, int64, kernel, on_stack, raw, viewed
from relayforest.trees.lanes import WORD
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, RULE, SUBSET, TreeArrays, Trees, tree_of, unpack_rule
from relayforest.trees.row_sets import MOST_SPLITS, descend_top

_NO_NUMBERS = np.empty(0, np.int32)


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
    rule = on_stack(np.int32, 1)  # a copy, so that the compiler knows that no store below changes it
    rule[0] = split[RULE]
    if unpack_rule(int64(rule[0]))[1] < SUBSET:
        n_left = _part(rows, rule, split, members, n_rows, spare, True)
    else:
        n_left = _part(rows, rule, split, members, n_rows, spare, False)
    for i in range(n_rows - n_left):
        members[n_left + i] = spare[i]
    return n_left


@inline
def _part(
    rows: Binned, rule: Pointer, split: Pointer, members: Pointer, n_rows: int, spare: Pointer, plain: bool
) -> int:
    n_right = 0
    for i in range(n_rows):
        row = members[i]
        right = goes_right(rows, rule, split, PAYLOAD, int64(row), plain)
        members[i - n_right] = spare[n_right] = row
        n_right += right
    return n_rows - n_right


@helper
def descend(
    layout: TreeArrays, tree: int, rows: Binned, first: int, n_rows: int, position: Pointer, from_root: bool
) -> None:
    """Move `n_rows` rows, from row `first` on, to their leaves: from the root, or else from the nodes in `position`.

    Each sweep moves all unfinished rows without a branch, so that the processor can overlap them.
    """
    if from_root and n_rows >= WORD:
        if descend_top(layout, tree, rows, first, n_rows, position):
            return
    elif from_root:
        for row in range(n_rows):
            position[row] = 0
    (nodes, splits, _), width, plain = tree_of(layout, tree), layout.width, layout.width == PAYLOAD
    moving, reached = on_stack(np.int32, BLOCK), on_stack(np.int32, BLOCK)
    for block in range(0, n_rows, BLOCK):
        n_moving = min(BLOCK, n_rows - block)
        for i in range(n_moving):
            moving[i], reached[i] = first + block + i, position[block + i]
        while n_moving:
            n_left = 0
            for i in range(n_moving):
                row, node = int64(moving[i]), int64(reached[i])
                position[row - first] = reached[n_left] = node
                moving[n_left] = row
                n_left += int64(nodes[2 * node] != node)
            n_moving = n_left
            for _sweep in range(2 if plain else 0):
                for i in range(n_moving):
                    node = child_of(rows, nodes, splits, width, int64(reached[i]), int64(moving[i]), True)
                    reached[i] = child_of(rows, nodes, splits, width, node, int64(moving[i]), True)
            for _sweep in range(0 if plain else 3):
                for i in range(n_moving):
                    reached[i] = child_of(rows, nodes, splits, width, int64(reached[i]), int64(moving[i]), False)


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
    advance(trees, ids, rows, positions, np.arange(len(ids)))
    return positions.nodes


def leaf_cells(trees: Trees, ids: np.ndarray, rows: Binned, cells: np.ndarray | None = None) -> np.ndarray:
    """As `leaves`, but with each leaf's number among those of its tree, in place of its node."""
    cells = np.empty((len(ids), rows.n_rows), np.int32) if cells is None else cells
    positions, numbers = Positions(cells, np.zeros(len(ids), np.int64)), np.empty(trees.most_nodes, np.int32)
    _advance(trees.layout, ids, rows, positions, np.arange(len(ids)), numbers)
    return cells


def advance(trees: Trees, ids: np.ndarray, rows: Binned, positions: Positions, slots: np.ndarray) -> None:
    """Bring the positions in `slots[i]` down to the leaves of tree `ids[i]`."""
    _advance(trees.layout, ids, rows, positions, slots, _NO_NUMBERS)


@kernel
def _advance(
    trees: TreeArrays, ids: np.ndarray, rows: Binned, positions: Positions, slots: np.ndarray, numbers: np.ndarray
) -> None:
    """Given room for the `numbers` of a tree's nodes, it ends with the leaves' numbers."""
    layout, n_rows = raw(trees), rows.n_rows
    for turn in range(len(ids)):
        tree, slot = raw(ids)[turn], raw(slots)[turn]
        position, size = at(raw(positions.nodes), slot * n_rows), layout.size[tree]
        held = raw(positions.sizes)[slot]  # more than `size` if the site's last splits never arrived
        is_quick = (size < MOST_SPLITS // 2) & (n_rows >= WORD) & (layout.width == PAYLOAD)  # from the root
        # Even if they are equal some rows may move, since growth moves only the rows of the bag.
        descend(layout, tree, raw(rows), 0, n_rows, position, (held == 0) | (size < held) | is_quick)
        raw(positions.sizes)[slot] = size
        if len(numbers):
            nodes, n_leaves = tree_of(layout, tree)[0], 0
            for node in range(2 * size + 1):
                raw(numbers)[node] = n_leaves
                n_leaves += int64(nodes[2 * node] == node)
            for row in range(n_rows):
                position[row] = raw(numbers)[position[row]]
