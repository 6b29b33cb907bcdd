"""A forest's trees as the attributes of ONNX's TreeEnsembleRegressor, whose targets are the totals of its leaves.

Its successor, TreeEnsemble, has one class a leaf, and onnxruntime may copy a subtree for each level of a split. Here
every split is a chain of links `value <= threshold`. A link that holds leads to one of the split's two children, and
one that fails to the next link, or from the last to the other child. Only a split on levels has more than one link.
onnxruntime lets a node have many parents, provided that it first meets the node where a link fails, or never does.
"""

from typing import Any, NamedTuple

import numpy as np

from relayforest.errors import ExportError
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_EXPORTED_ENTRIES
from relayforest.trees.nodes import NODE, PAYLOAD, RULE, SUBSET, offsets, spans, unpack_rules

_FLOAT32_BITS = 24
_SPARE_ENTRIES, _MOST_GROWTH = 2_000_000, 4  # so that a small file cannot ask for gigabytes


class _Links(NamedTuple):
    """In the order of their splits."""

    split: np.ndarray
    threshold: np.ndarray
    side: np.ndarray  # where a row goes if the link holds: 1 is right
    holds_if_missing: np.ndarray


def ensemble_attributes(forest: Forest) -> dict[str, Any]:
    """For an input that has numbers as they are and levels as their bins.

    Fitted votes are given in their whole steps. The operator's output is float32, so each total of counted votes comes
    in two parts that lose nothing: with C classes, target c has the leading bits of class c, and target C + c the rest.
    """
    counts, splits = forest.trees.splits()
    first_nodes, trees = forest.trees.first_nodes(), np.arange(len(counts))
    tree_of_node, tree_of_split = np.repeat(trees, np.diff(first_nodes)), np.repeat(trees, counts)
    parents = first_nodes[tree_of_split] + splits[:, NODE]
    lefts = 2 * np.arange(len(splits)) + tree_of_split + 1
    links = _links(forest, splits)
    is_last = np.diff(links.split, append=-1) != 0
    if_true, other_child = lefts[links.split] + links.side, lefts[links.split] + 1 - links.side

    # Each of our nodes takes as many of the operator's as it has links; a leaf takes one, or none if it is a repeat.
    sizes = np.bincount(parents[links.split], minlength=len(tree_of_node))
    is_leaf = sizes == 0
    twin = np.arange(len(sizes))
    if not forest.has_fitted_votes:
        shareable = is_leaf.copy()
        shareable[other_child[is_last]] = False
        twin[shareable] = _first_with_same_votes(forest, np.flatnonzero(shareable), tree_of_node)
    leaves = np.flatnonzero(is_leaf & (twin == np.arange(len(twin))))
    sizes[leaves] = 1
    starts = offsets(sizes)
    numbers = (starts[:-1] - starts[first_nodes[tree_of_node]])[twin]  # within the tree

    in_chain = np.arange(len(links.split)) - np.searchsorted(links.split, links.split)
    places, tree_ids = starts[parents[links.split]] + in_chain, np.repeat(tree_of_node, sizes)
    node_ids = spans(numbers, sizes)

    def placed(values: np.ndarray) -> np.ndarray:
        column = np.zeros(len(node_ids), values.dtype)
        column[places] = values
        return column

    votes_of = _fitted_votes if forest.has_fitted_votes else _counted_votes
    voters, targets, weights = votes_of(forest, leaves, len(node_ids))
    if not len(voters):  # the operator needs a vote
        voters, targets, weights = leaves[:1], np.zeros(1, np.int64), np.zeros(1, np.float32)
    return {
        "n_targets": forest.outcome.n_outputs if forest.has_fitted_votes else 2 * len(forest.schema.classes),
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": np.array([b"BRANCH_LEQ", b"LEAF"], object)[np.repeat(is_leaf, sizes).view(np.uint8)],
        "nodes_featureids": placed(unpack_rules(splits[links.split, RULE])[0]),
        "nodes_values_as_tensor": placed(links.threshold),
        "nodes_missing_value_tracks_true": placed(links.holds_if_missing.astype(np.int8)),
        "nodes_truenodeids": placed(numbers[if_true]),
        "nodes_falsenodeids": placed(np.where(is_last, numbers[other_child], node_ids[places] + 1)),
        "target_treeids": tree_of_node[voters],
        "target_nodeids": numbers[voters],
        "target_ids": targets,
        "target_weights": weights,
    }


def _links(forest: Forest, splits: np.ndarray) -> _Links:
    features, kinds, cuts = unpack_rules(splits[:, RULE])
    on_numbers, on_levels = np.flatnonzero(kinds != SUBSET), np.flatnonzero(kinds == SUBSET)

    edge = (cuts + kinds - 1)[on_numbers]
    only_missing_left = edge < 0  # then every number goes right, minus infinity too
    thresholds = np.where(only_missing_left, np.inf, forest.schema.padded_edges[features[on_numbers], edge])
    missing_right = (-kinds & 255)[on_numbers] > cuts[on_numbers]
    number_links: tuple[np.ndarray, ...] = on_numbers, thresholds, only_missing_left, missing_right == only_missing_left

    payloads = np.ascontiguousarray(splits[on_levels, PAYLOAD:], "<i4")
    sides = np.unpackbits(payloads.view(np.uint8), axis=1, bitorder="little")
    last_bins = np.array([feature.n_bins - 1 for feature in forest.schema.features])[features[on_levels]]
    ends_run = (sides != np.roll(sides, -1, axis=1)) & (np.arange(sides.shape[1]) < last_bins[:, None])
    one_sided = np.flatnonzero(~ends_run.any(axis=1))
    ends_run[one_sided, last_bins[one_sided]] = True
    _check_size(forest, int(np.count_nonzero(ends_run)) + 2 * len(splits))
    split, bins = np.nonzero(ends_run)
    level_links: tuple[np.ndarray, ...] = on_levels[split], bins, sides[split, bins], np.zeros(len(bins), bool)

    links = [np.concatenate(pair) for pair in zip(number_links, level_links, strict=True)]
    order = np.argsort(links[0], kind="stable")
    return _Links(*(column[order] for column in links))


def _first_with_same_votes(forest: Forest, leaves: np.ndarray, tree_of_node: np.ndarray) -> np.ndarray:
    """For each of these leaves, the first in its tree that has the same single vote, or the same ancestor's votes."""
    leaf_values = forest.leaf_values
    first, end = leaf_values.spans[leaves].T
    keys, single = np.where(end > first, -2 - first, -1), end - first == 1
    entries = first[single]
    keys[single] = leaf_values.classes[entries].astype(np.int64) << 32 | leaf_values.values[entries].view(np.uint32)
    ranks = np.unique(keys, return_inverse=True)[1]
    _, firsts, groups = np.unique(tree_of_node[leaves] * len(leaves) + ranks, return_index=True, return_inverse=True)
    return leaves[firsts][groups]


def _check_size(forest: Forest, n_entries: int) -> None:
    """Call it with the nodes and votes that the operator will have, before memory is spent on them."""
    n_votes = forest.fitted_votes.leaves.steps.size if forest.has_fitted_votes else forest.counted_votes.values.size
    most = min(MAX_EXPORTED_ENTRIES, _SPARE_ENTRIES + _MOST_GROWTH * (int(forest.trees.first_nodes()[-1]) + n_votes))
    if n_entries > most:
        raise ExportError(
            f"In ONNX the model would have at least {n_entries:,} nodes and votes, and the limit for one of its size "
            f"is {most:,}. Train fewer trees, set max_depth, or join the rare levels of columns that have many."
        )


def _fitted_votes(forest: Forest, leaves: np.ndarray, n_nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leaf, the target and the weight of each vote."""
    steps = forest.fitted_votes.leaves.steps
    _check_size(forest, n_nodes + int(np.count_nonzero(steps)))
    voters, targets = np.nonzero(steps)
    return leaves[voters], targets, steps[voters, targets].astype(np.float32)


def _counted_votes(forest: Forest, leaves: np.ndarray, n_nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leaf, the target and the weight of each part of a vote."""
    leaf_values = forest.leaf_values
    first, end = leaf_values.spans[leaves].T
    _check_size(forest, n_nodes + int((end - first).sum()))
    entries, voters = spans(first, end - first), np.repeat(leaves, end - first)
    classes, values = leaf_values.classes[entries].astype(np.int64), leaf_values.values[entries]
    # Whole multiples of this unit add up exactly in float32.
    unit = 2.0 ** (np.frexp(len(forest.trees) * float(np.abs(values).max(initial=1)))[1] - _FLOAT32_BITS)
    leading = (np.trunc(values / unit) * unit).astype(np.float32)
    weights = np.stack([leading, values - leading], axis=1)
    targets = np.stack([classes, classes + len(forest.schema.classes)], axis=1)
    kept = weights != 0
    return np.repeat(voters, kept.sum(axis=1)), targets[kept], weights[kept]
