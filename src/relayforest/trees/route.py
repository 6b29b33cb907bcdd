"""Sending rows down a tree."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.jit import BLOCK, Pointer, at, helper, inline, int64, kernel, raw, stack_block, viewed
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, TreeArrays, Trees, tree_of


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
    # Without a branch, since the kind is as hard to foresee as the side.
    is_subset = int64(kind) >> 1
    in_subset = int64(splits[(payload + (int64(value) >> 5)) & -is_subset]) >> (int64(value) & 31)
    return (in_subset & is_subset) | (past_cut & ~is_subset)


@inline
def child_of(rows: Binned, nodes: Pointer, splits: Pointer, width: int, node: int, row: int, plain: bool) -> int:
    left = int64(nodes[2 * node])
    return left + goes_right(rows, at(nodes, 2 * node + 1), splits, (left >> 1) * width + PAYLOAD, row, plain)


@helper
def descend(layout: TreeArrays, tree: int, rows: Binned, n_rows: int, position: Pointer) -> None:
    """Move the first `n_rows` rows from the nodes in `position` to their leaves.

    Each sweep moves all unfinished rows, which do not wait for each other and take no branch.
    """
    nodes, splits, _ = tree_of(layout, tree)
    moving, reached, width, plain = stack_block(), stack_block(), layout.width, layout.width == PAYLOAD
    for block in range(0, n_rows, BLOCK):
        n_moving = min(BLOCK, n_rows - block)
        for i in range(n_moving):
            moving[i], reached[i] = block + i, position[block + i]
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
    sizes: np.ndarray  # int64: the splits that each tree must have for its row to hold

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
        if size < raw(positions.sizes)[slot]:  # the site's last splits never arrived
            for row in range(rows.n_rows):
                position[row] = 0
        if size:
            descend(raw(layout), tree, raw(rows), rows.n_rows, position)
        raw(positions.sizes)[slot] = size
