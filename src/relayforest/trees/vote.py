"""Adding up the trees' votes for rows."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.jit import BLOCK, Pointer, at, inline, int64, kernel, on_stack, prefetch, raw
from relayforest.trees.nodes import NODE, TreeArrays, Trees, tree_of
from relayforest.trees.route import descend

_SEVERAL = -1


class LeafValues(NamedTuple):
    """The votes that a row in each node gets, its own or an ancestor's."""

    first_nodes: np.ndarray  # of each tree
    spans: np.ndarray  # int64: for each node, its first entry and the one after its last
    classes: np.ndarray  # uint16
    values: np.ndarray  # float32
    # Two float32 a node, which spare most rows a look at the entries. With two classes they are the two votes.
    # With more they are the only vote's class and value, or _SEVERAL.
    pairs: np.ndarray


def leaf_values_of(
    trees: Trees, n_classes: int, bounds: np.ndarray, classes: np.ndarray, values: np.ndarray
) -> LeafValues:
    """From each node's own votes: entries `bounds[node]` to `bounds[node + 1]`."""
    spans = np.empty((len(bounds) - 1, 2), np.int64)
    leaf_values = LeafValues(trees.first_nodes(), spans, classes, values, np.zeros(spans.shape, np.float32))
    _fill(trees.layout, n_classes, bounds, leaf_values)
    return leaf_values


@kernel
def _fill(trees: TreeArrays, n_classes: int, bounds: np.ndarray, votes: LeafValues) -> None:
    leaf_values = raw(votes)
    for tree in range(len(trees.size)):
        first, splits = leaf_values.first_nodes[tree], tree_of(raw(trees), tree)[1]
        for node in range(first, leaf_values.first_nodes[tree + 1]):
            entry, end, pair = raw(bounds)[node], raw(bounds)[node + 1], at(leaf_values.pairs, 2 * node)
            if entry == end and node > first:
                parent = first + splits[((node - first - 1) >> 1) * trees.width + NODE]
                entry, end = leaf_values.spans[2 * parent], leaf_values.spans[2 * parent + 1]
            leaf_values.spans[2 * node], leaf_values.spans[2 * node + 1] = entry, end
            if n_classes == 2:
                for i in range(entry, end):
                    pair[int64(leaf_values.classes[i])] += leaf_values.values[i]
            elif end > entry:
                pair[0] = int64(leaf_values.classes[entry]) if end == entry + 1 else _SEVERAL
                pair[1] = leaf_values.values[entry]


@kernel
def add_votes(trees: TreeArrays, votes: LeafValues, rows: Binned, first: int, end: int, totals: np.ndarray) -> None:
    """Add every tree's votes for rows `first` to `end` to `totals`, which has those rows alone."""
    leaf_values, position, n_classes = raw(votes), on_stack(np.int32, BLOCK), totals.shape[1]
    for tree in range(len(trees.size)):
        first_node, n_nodes = leaf_values.first_nodes[tree], 2 * raw(trees.size)[tree] + 1
        if 4 * (end - first) > n_nodes:  # the rows will need most of the tree, and reading it in order is far faster
            for word in range(0, 2 * n_nodes, 16):
                prefetch(at(tree_of(raw(trees), tree)[0], word))
                prefetch(at(leaf_values.pairs, 2 * first_node + word))
        for start in range(first, end, BLOCK):
            n_rows = min(BLOCK, end - start)
            descend(raw(trees), tree, raw(rows), start, n_rows, position, True)
            _add(leaf_values, first_node, position, n_rows, n_classes, at(raw(totals), (start - first) * n_classes))


@inline
def _add(
    leaf_values: LeafValues, first_node: int, position: Pointer, n_rows: int, n_classes: int, totals: Pointer
) -> None:
    for row in range(n_rows):
        node, total = first_node + position[row], at(totals, row * n_classes)
        first, second = leaf_values.pairs[2 * node], leaf_values.pairs[2 * node + 1]
        if n_classes == 2:
            total[0] += first
            total[1] += second
        elif first != _SEVERAL:
            total[int64(first)] += second
        else:
            entry, end = leaf_values.spans[2 * node], leaf_values.spans[2 * node + 1]
            while entry < end:
                total[int64(leaf_values.classes[entry])] += leaf_values.values[entry]
                entry += 1
