"""How the trees' outputs for a row change when one of its features is replaced, for permutation importances."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.jit import Pointer, at, helper, inline, int64, kernel, raw
from relayforest.trees.nodes import NODE, OBLIQUE, PAYLOAD, TreeArrays, Trees, tree_of, unpack_rule
from relayforest.trees.route import child_of

_PSEUDO_COUNT = 30  # A split of this many rows keeps half of its effect.
WHOLE_VOTE = 8000


class Replacements(NamedTuple):
    features: np.ndarray  # int64, distinct
    bins: np.ndarray  # uint8, (features, rows)
    donors: np.ndarray  # int64: for each row, the column of `bins` that takes the place of its own


class LeafTable(NamedTuple):
    """What the leaves of some trees add."""

    ids: np.ndarray
    leaf_of: np.ndarray  # int32: for each of those trees' nodes that is a leaf, its row of `values`
    values: np.ndarray  # int16
    columns: np.ndarray  # int64: for each row, the first column that it reads


class _Walks(NamedTuple):
    """Scratch space. A detour is a row's path under one replacement, from where that first leaves its own path."""

    slots: np.ndarray  # each feature's index among those that are replaced, or -1
    own: np.ndarray  # each row's node
    moving: np.ndarray  # the rows, and later the detours, that have not reached a leaf
    detours: np.ndarray  # three words each: the row, the slot and the node
    has_turned: np.ndarray  # by row and slot


def add_leaf_changes(
    trees: Trees, table: LeafTable, rows: Binned, chosen: np.ndarray, replacements: Replacements, changes: np.ndarray
) -> None:
    """Add how the total of each chosen row's leaves changes with each replacement alone.

    `changes` is float32, of the shape (rows, features, columns). The rows' bins are changed meanwhile, and put back.
    """
    n_slots, slots = len(replacements.features), np.full(len(rows.bins), -1)
    slots[replacements.features] = np.arange(n_slots)
    most = len(chosen) * n_slots + 1  # the branchless loops write one entry past their last
    own, moving, detours = (np.empty(length, np.int32) for length in (rows.n_rows, most, 3 * most))
    walks = _Walks(slots, own, moving, detours, np.zeros(len(changes) * n_slots, np.uint8))
    replacements = replacements._replace(bins=np.ascontiguousarray(replacements.bins))
    _add_changes(trees.layout, table, rows, chosen, replacements, walks, changes)


@kernel
def _add_changes(
    trees: TreeArrays,
    table: LeafTable,
    rows: Binned,
    chosen: np.ndarray,
    replacements: Replacements,
    scratch: _Walks,
    changes: np.ndarray,
) -> None:
    (_, n_slots, width), walks, first_node = changes.shape, raw(scratch), 0
    for turn in range(len(table.ids)):
        tree, leaf_of = raw(table.ids)[turn], at(raw(table.leaf_of), first_node)
        for i in range(len(chosen)):
            walks.moving[i], walks.own[raw(chosen)[i]] = raw(chosen)[i], 0
        n_moving = len(chosen) * int64(raw(trees.size)[tree] > 0)
        n_detours = _find_detours(raw(trees), tree, raw(rows), n_moving, n_slots, raw(replacements), walks)
        _follow_detours(raw(trees), tree, raw(rows), n_detours, raw(replacements), walks)
        for i in range(n_detours):
            row, slot = int64(walks.detours[3 * i]), int64(walks.detours[3 * i + 1])
            values, stride = at(raw(table.values), raw(table.columns)[row]), table.values.shape[1]
            own = at(values, int64(leaf_of[walks.own[row]]) * stride)
            other = at(values, int64(leaf_of[walks.detours[3 * i + 2]]) * stride)
            change = at(raw(changes), (row * n_slots + slot) * width)
            for column in range(width):
                change[column] += int64(other[column]) - int64(own[column])
            walks.has_turned[row * n_slots + slot] = 0
        first_node += 2 * raw(trees.size)[tree] + 1


@helper
def _find_detours(
    layout: TreeArrays, tree: int, rows: Binned, n_moving: int, n_slots: int, others: Replacements, walks: _Walks
) -> int:
    """Move the rows to their leaves. As in `descend`, all move one step at a time, almost without branches."""
    (nodes, splits, _), n_detours = tree_of(layout, tree), 0
    while n_moving:
        n_kept = 0
        for i in range(n_moving):
            row = int64(walks.moving[i])
            node = int64(walks.own[row])
            following = child_of(rows, nodes, splits, layout.width, node, row, layout.width == PAYLOAD)
            feature, kind, cut = unpack_rule(int64(nodes[2 * node + 1]))
            for term in range(cut if kind == OBLIQUE else 1):
                if kind == OBLIQUE:
                    feature = int64(splits[(int64(nodes[2 * node]) >> 1) * layout.width + PAYLOAD + term]) & 0xFFFF
                slot = walks.slots[feature]
                if slot >= 0:
                    other = _step(nodes, splits, layout.width, rows, others, row, slot, node)
                    is_new = int64(other != following) & (1 - int64(walks.has_turned[row * n_slots + slot]))
                    detour = at(walks.detours, 3 * n_detours)
                    detour[0], detour[1], detour[2] = row, slot, other
                    walks.has_turned[row * n_slots + slot] = int64(walks.has_turned[row * n_slots + slot]) | is_new
                    n_detours += is_new
            walks.own[row], walks.moving[n_kept] = following, row
            n_kept += int64(nodes[2 * following] != following)
        n_moving = n_kept
    return n_detours


@helper
def _follow_detours(
    layout: TreeArrays, tree: int, rows: Binned, n_moving: int, others: Replacements, walks: _Walks
) -> None:
    nodes, splits, _ = tree_of(layout, tree)
    for i in range(n_moving):
        walks.moving[i] = i
    while n_moving:
        n_kept = 0
        for i in range(n_moving):
            detour = at(walks.detours, 3 * int64(walks.moving[i]))
            row, slot = int64(detour[0]), int64(detour[1])
            node = _step(nodes, splits, layout.width, rows, others, row, slot, int64(detour[2]))
            detour[2], walks.moving[n_kept] = node, walks.moving[i]
            n_kept += int64(nodes[2 * node] != node)
        n_moving = n_kept


@inline
def _step(
    nodes: Pointer, splits: Pointer, width: int, rows: Binned, others: Replacements, row: int, slot: int, node: int
) -> int:
    """The child to which a row goes with one feature replaced."""
    cell = at(rows.bins, others.features[slot] * rows.n_rows + row)
    kept = cell[0]
    cell[0] = others.bins[slot * rows.n_rows + others.donors[row]]
    child = child_of(rows, nodes, splits, width, node, row, width == PAYLOAD)
    cell[0] = kept
    return child


def shrunk_shares(
    trees: Trees, tree: int, leaves: np.ndarray, copies: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each node's class shares in the bag as int16, centred so that a random class with these `shares` gets 0.

    Each split's effect is shrunk by its number of rows (hierarchical shrinkage), so that deep ones add little variance.
    """
    n_nodes = 2 * int(trees.sizes[tree]) + 1
    counts, votes = np.zeros((n_nodes, len(shares) + 1), np.float32), np.zeros((n_nodes, len(shares)), np.int16)
    _shrink(trees.layout, tree, leaves, copies, labels, shares, counts, votes)
    return votes


@kernel
def _shrink(
    trees: TreeArrays,
    tree: int,
    leaves: np.ndarray,
    copies: np.ndarray,
    labels: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    votes: np.ndarray,
) -> None:
    """The last of a node's `counts` is their total."""
    (n_nodes, n), splits = votes.shape, tree_of(raw(trees), tree)[1]
    for row in range(len(leaves)):
        own = at(raw(counts), int64(raw(leaves)[row]) * (n + 1))
        own[int64(raw(labels)[row])] += raw(copies)[row]
        own[n] += raw(copies)[row]
    for node in range(n_nodes - 1, 0, -1):
        own, above = at(raw(counts), node * (n + 1)), int64(splits[((node - 1) >> 1) * trees.width + NODE])
        for label in range((n + 1) * int64(own[n] > 0)):
            raw(counts)[above * (n + 1) + label] += own[label]
    for node in range(1, n_nodes):
        above = int64(splits[((node - 1) >> 1) * trees.width + NODE])
        own, all_rows = at(raw(counts), node * (n + 1)), at(raw(counts), above * (n + 1))
        weight = WHOLE_VOTE * int64(own[n] > 0) / (all_rows[n] + _PSEUDO_COUNT)
        ratio, mean = all_rows[n] / max(own[n], 1.0), 0.0
        for label in range(n):
            mean += raw(shares)[label] * (ratio * own[label] - all_rows[label])
        for label in range(n):
            step = weight * (ratio * own[label] - all_rows[label] - mean)
            raw(votes)[node * n + label] = raw(votes)[above * n + label] + int64(step)
