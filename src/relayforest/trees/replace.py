"""What trees make of a row when one of its features is replaced."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.jit import Pointer, at, helper, int64, kernel, raw
from relayforest.trees.nodes import NODE, OBLIQUE, PAYLOAD, TreeArrays, Trees, tree_of, unpack_rule
from relayforest.trees.route import Binned, child_of

_SHRINK = 30  # rows, at which a split keeps half of its effect
WHOLE_VOTE = 8000


class Replacements(NamedTuple):
    features: np.ndarray  # int64, distinct
    bins: np.ndarray  # uint8, (features, rows): what takes the place of each row's bin


class _Probe(NamedTuple):
    slots: np.ndarray  # each feature's place among those that are replaced, or -1
    bins: np.ndarray
    values: np.ndarray
    stride: int  # of `values`
    columns: np.ndarray
    leaf_of: np.ndarray
    turned: np.ndarray  # scratch: the slots that have left this path
    reached: np.ndarray  # scratch: for each slot the leaf that it then reached, or -1


def leaf_changes(
    trees: Trees,
    ids: np.ndarray,
    leaf_of: np.ndarray,
    values: np.ndarray,
    rows: Binned,
    replacements: Replacements,
    columns: np.ndarray | None = None,
) -> np.ndarray:
    """How the total of a row's leaves changes with each replacement alone, with the shape (rows, features, columns).

    `leaf_of` has a row of the int16 `values` for each leaf among the nodes of the trees `ids`. With `columns`, each
    row reads only its own one.
    """
    features, stride = replacements.features, values.shape[1]
    changes = np.zeros((rows.n_rows, len(features), stride if columns is None else 1), np.float32)
    slots, (turned, reached) = np.full(len(rows.bins), -1), np.full((2, len(features)), -1)
    slots[features] = np.arange(len(features))
    columns = np.zeros(rows.n_rows, np.int64) if columns is None else columns.astype(np.int64)
    bins = np.ascontiguousarray(replacements.bins)
    probe = _Probe(slots, bins, values, stride, columns, leaf_of, turned, reached)
    _add_changes(trees.layout, ids, rows._replace(bins=rows.bins.copy()), probe, changes)
    return changes


@kernel
def _add_changes(trees: TreeArrays, ids: np.ndarray, rows: Binned, asked: _Probe, changes: np.ndarray) -> None:
    """It changes the rows' bins while it works, and puts them back."""
    (n_rows, n_slots, width), probe, first_node = changes.shape, raw(asked), 0
    for turn in range(len(ids)):
        tree, leaf_of = raw(ids)[turn], at(probe.leaf_of, first_node)
        nodes, splits, _ = tree_of(raw(trees), tree)
        for row in range(n_rows):
            node, n_turned = _follow(nodes, splits, trees.width, raw(rows), row, probe)
            values = at(probe.values, probe.columns[row])
            own = at(values, int64(leaf_of[node]) * probe.stride)
            for i in range(n_turned):
                slot = probe.turned[i]
                other = at(values, int64(leaf_of[probe.reached[slot]]) * probe.stride)
                change = at(raw(changes), (row * n_slots + slot) * width)
                for column in range(width):
                    change[column] += int64(other[column]) - int64(own[column])
                probe.reached[slot] = -1
        first_node += 2 * raw(trees.size)[tree] + 1


@helper
def _follow(nodes: Pointer, splits: Pointer, width: int, rows: Binned, row: int, probe: _Probe) -> tuple[int, int]:
    """The row's leaf, and how many replacements turn off its path. Each is followed from where it first does."""
    node = n_turned = 0
    while nodes[2 * node] != node:
        following = child_of(rows, nodes, splits, width, node, row, False)
        feature, kind, cut = unpack_rule(int64(nodes[2 * node + 1]))
        for term in range(cut if kind == OBLIQUE else 1):
            if kind == OBLIQUE:
                feature = int64(splits[(int64(nodes[2 * node]) >> 1) * width + PAYLOAD + term]) & 0xFFFF
            slot = probe.slots[feature]
            if slot < 0 or probe.reached[slot] >= 0:
                continue
            cell, other = at(rows.bins, feature * rows.n_rows + row), node
            kept, cell[0] = cell[0], probe.bins[slot * rows.n_rows + row]
            while other != following and nodes[2 * other] != other:
                other = child_of(rows, nodes, splits, width, other, row, False)
            cell[0] = kept
            if other != following:
                probe.turned[n_turned], probe.reached[slot] = slot, other
                n_turned += 1
        node = following
    return node, n_turned


def shrunk_shares(
    trees: Trees, tree: int, leaves: np.ndarray, copies: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each node's classes in the bag as int16, less what a row of a random class would get by these `shares`.

    A split counts by the rows that it had (hierarchical shrinkage), so that the deep ones add little chance.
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
        weight = WHOLE_VOTE * int64(own[n] > 0) / (all_rows[n] + _SHRINK)
        ratio, mean = all_rows[n] / max(own[n], 1.0), 0.0
        for label in range(n):
            mean += raw(shares)[label] * (ratio * own[label] - all_rows[label])
        for label in range(n):
            step = weight * (ratio * own[label] - all_rows[label] - mean)
            raw(votes)[node * n + label] = raw(votes)[above * n + label] + int64(step)
