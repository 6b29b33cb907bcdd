"""Importances from the trees alone, for counted votes whose importances were not measured.

A column with many values wins deep splits by chance, and can be split again and again. So only the top of a tree
counts, where the selector compares features on one scale, and a feature counts once on a path.
"""

import numpy as np

from relayforest.data.schema import Schema
from relayforest.diagnostics.stability import with_tree_probabilities
from relayforest.forest.conditions import edge_numbers, split_terms
from relayforest.forest.forest import Forest
from relayforest.trees.nodes import NODE, spans

_LEVELS = 6  # of splits that count
_DECAY = 8  # a split counts this many times as much as one a level further down
_TREES_AT_ONCE = 32
_MAX_TREES = 2048  # further ones would change the shares very little


def split_importances(forest: Forest) -> np.ndarray:
    """How far the votes differ between the sides of each feature's splits. They add up to 1, or all are 0."""
    forest = with_tree_probabilities(forest)
    ids, totals = np.arange(min(len(forest.trees), _MAX_TREES)), np.zeros(len(forest.schema.features))
    for first in range(0, len(ids), _TREES_AT_ONCE):
        features, evenness, shares = _tops(forest, ids[first : first + _TREES_AT_ONCE])
        for node in range(1, 1 << _LEVELS):
            depth, left, right = node.bit_length() - 1, shares[2 * node], shares[2 * node + 1]
            has_votes = left.any(axis=1) & right.any(axis=1)
            effects = ((left - right) ** 2).sum(axis=1) * has_votes * evenness[node] / _DECAY**depth
            above = features[node >> np.arange(1, depth + 1)]
            is_new = (features[node, :, :, None] != above[:, :, None, :]).all(axis=(0, 3))
            totals += np.bincount(features[node].ravel(), (effects[:, None] * is_new).ravel(), len(totals))
    return totals / (totals.sum() or 1)


def _tops(forest: Forest, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By node and tree: the features of the split, its evenness, and the classes' shares of the votes under the node.

    Nodes are numbered as in a heap: the root is 1, and p has the children 2p and 2p + 1. Each side weighs half.
    """
    counts, splits = forest.trees.splits(ids)
    first_nodes, leaf_values = forest.trees.first_nodes(ids), forest.leaf_values
    owners = np.repeat(np.arange(len(ids)), counts)
    split_at = np.full(first_nodes[-1], -1)
    split_at[first_nodes[owners] + splits[:, NODE]] = np.arange(len(splits))
    terms = split_terms(splits, forest.settings.oblique)
    features = np.zeros((2 << _LEVELS, len(ids), terms.shape[1]), np.int64)
    evenness = np.zeros(features.shape[:2])
    votes = np.zeros((2 << _LEVELS, len(ids), len(forest.schema.classes)))

    nodes, trees, heap_nodes, depth = first_nodes[:-1], np.arange(len(ids)), np.ones(len(ids), np.int64), 0
    while len(nodes):
        is_leaf = split_at[nodes] < 0
        starts, ends = leaf_values.spans[leaf_values.first_nodes[ids[0]] + nodes[is_leaf]].T
        # Any number of leaves may share an ancestor's votes, so those under one heap node are added together.
        keys = np.where(ends > starts, starts, -1) * len(votes) + heap_nodes[is_leaf]
        _, one, copies = np.unique(keys, return_index=True, return_counts=True)
        sizes = (ends - starts)[one]
        entries, leaf = spans(starts[one], sizes), np.repeat(np.flatnonzero(is_leaf)[one], sizes)
        amounts = leaf_values.values[entries] * np.repeat(copies, sizes) * 0.5**depth
        np.add.at(votes, (heap_nodes[leaf], trees[leaf], leaf_values.classes[entries]), amounts)
        split, trees, heap_nodes = split_at[nodes[~is_leaf]], trees[~is_leaf], heap_nodes[~is_leaf]
        sides = np.tile([0, 1], len(split))
        if depth < _LEVELS:
            features[heap_nodes, trees] = terms[split]
            evenness[heap_nodes, trees] = _evenness(forest.schema, splits[split], terms[split, 0])
        heap_nodes = 2 * heap_nodes.repeat(2) + sides if depth < _LEVELS else heap_nodes.repeat(2)
        trees, depth = trees.repeat(2), depth + 1
        nodes = 2 * split.repeat(2) + trees + 1 + sides  # each earlier tree has one more node than twice its splits

    for node in range(len(votes) - 1, 1, -1):
        votes[node // 2] += votes[node]
    sums = votes.sum(axis=2, keepdims=True)
    return features, evenness, np.divide(votes, sums, out=votes, where=sums > 0)


def _evenness(schema: Schema, splits: np.ndarray, features: np.ndarray) -> np.ndarray:
    """1 for a cut at the middle of its column, and near 0 for one at an end, where a few rows are pure by chance."""
    share = (edge_numbers(splits) + 1) / (np.array([len(feature.edges) for feature in schema.features])[features] + 1)
    return np.sqrt(np.where((share > 0) & (share < 1), 4 * share * (1 - share), 1))
