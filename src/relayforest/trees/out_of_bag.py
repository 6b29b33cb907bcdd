"""The trees' votes on their out-of-bag rows. `copies` counts each row in each tree's bag, so 0 marks such a row."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.chance import bits, scramble, start_stream
from relayforest.trees.jit import Pointer, at, helper, inline, int64, kernel, raw
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, TreeArrays, tree_of, unpack_rule
from relayforest.trees.route import child_of, descend
from relayforest.trees.vote import LeafValues

UNIT = 1 << 20  # sums are in fixed point, so that their order does not matter
N_DONORS = 1024


class Part(NamedTuple):
    """Some trees and some rows."""

    copies: np.ndarray  # int32, of all rows
    first_tree: int
    n_trees: int
    first_row: int
    n_rows: int
    scratch: np.ndarray  # int32, one a row


class Probe(NamedTuple):
    labels: np.ndarray  # int32
    rivals: np.ndarray  # int32: each row's strongest wrong class
    donors: np.ndarray  # uint8, N_DONORS a feature: the bins that a replacement is drawn from
    key: int


class Findings(NamedTuple):
    """int64, and zero at first."""

    margins: np.ndarray  # for each tree: its rows, the sum of their margins, and that of the squares
    losses: np.ndarray  # for each feature: the votes for the true class that replacing it loses
    tried: np.ndarray  # scratch, one a feature
    random: np.ndarray


@helper
def _route(layout: TreeArrays, turn: int, rows: Binned, part: Part) -> Pointer:
    """Put the leaf of each out-of-bag row into the scratch. Returns the rows' copies."""
    tree, copies = part.first_tree + turn, at(part.copies, turn * rows.n_rows + part.first_row)
    for row in range(part.n_rows):
        part.scratch[row] = 2 * layout.size[tree] * int64(copies[row] > 0)  # the last node is a leaf: they stay there
    descend(layout, tree, rows, part.first_row, part.n_rows, part.scratch, False)
    return copies


@kernel
def add_out_of_bag_votes(trees: TreeArrays, votes: LeafValues, rows: Binned, some: Part, totals: np.ndarray) -> None:
    leaf_values, part, n_classes = raw(votes), raw(some), totals.shape[1]
    for turn in range(part.n_trees):
        copies = _route(raw(trees), turn, raw(rows), part)
        spans = at(leaf_values.spans, 2 * leaf_values.first_nodes[part.first_tree + turn])
        for row in range(part.n_rows):
            leaf, total = int64(part.scratch[row]), at(raw(totals), (part.first_row + row) * n_classes)
            entry = spans[2 * leaf]
            end = entry if copies[row] else spans[2 * leaf + 1]
            while entry < end:
                total[int64(leaf_values.classes[entry])] += leaf_values.values[entry]
                entry += 1


@kernel
def add_out_of_bag_squares(
    trees: TreeArrays,
    votes: LeafValues,
    rows: Binned,
    some: Part,
    leaders: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """With x a tree's weighted votes, add x * (x - 2 * x[leader]). Less the leader's own, that is the squared lead."""
    leaf_values, part, n_classes = raw(votes), raw(some), sums.shape[1]
    for turn in range(part.n_trees):
        copies = _route(raw(trees), turn, raw(rows), part)
        spans = at(leaf_values.spans, 2 * leaf_values.first_nodes[part.first_tree + turn])
        for row in range(part.n_rows):
            if copies[row] == 0:
                leaf, leader = int64(part.scratch[row]), raw(leaders)[part.first_row + row]
                leading = raw(weights)[leader] * _vote(leaf_values, spans, leaf, leader)
                for entry in range(spans[2 * leaf], spans[2 * leaf + 1]):
                    label = int64(leaf_values.classes[entry])
                    vote = raw(weights)[label] * leaf_values.values[entry]
                    raw(sums)[(part.first_row + row) * n_classes + label] += vote * (vote - 2 * leading)


@kernel
def probe_out_of_bag(
    trees: TreeArrays, votes: LeafValues, rows: Binned, some: Part, asked: Probe, findings: Findings
) -> None:
    """Add margins and permutation importances to `findings`. It changes the rows' bins meanwhile, and restores them."""
    leaf_values, part, probe, found = raw(votes), raw(some), raw(asked), raw(findings)
    for turn in range(part.n_trees):
        tree, copies = part.first_tree + turn, _route(raw(trees), turn, raw(rows), part)
        spans, margins = at(leaf_values.spans, 2 * leaf_values.first_nodes[tree]), at(found.margins, 3 * tree)
        start_stream(found.random, probe.key, tree)
        key = bits(found.random)
        for place in range(part.n_rows):
            if copies[place] == 0:
                row, leaf = part.first_row + place, int64(part.scratch[place])
                label, rival = int64(probe.labels[row]), int64(probe.rivals[row])
                own = _vote(leaf_values, spans, leaf, label)
                margin = own - _vote(leaf_values, spans, leaf, rival)
                margins[0] += 1
                margins[1] += int64(UNIT * margin)
                margins[2] += int64(UNIT * margin * margin)
                row_key = scramble(key + row)
                _replace_each(raw(trees), tree, leaf_values, spans, raw(rows), row, own, row_key, probe, found)


@inline
def _vote(leaf_values: LeafValues, spans: Pointer, node: int, label: int) -> float:
    vote = 0.0
    for entry in range(spans[2 * node], spans[2 * node + 1]):
        vote += leaf_values.values[entry] * (leaf_values.classes[entry] == label)
    return vote


@inline
def _replace_each(
    layout: TreeArrays,
    tree: int,
    leaf_values: LeafValues,
    spans: Pointer,
    rows: Binned,
    row: int,
    own: float,
    key: int,
    probe: Probe,
    found: Findings,
) -> None:
    """Only a feature on the row's path matters, and only from the first node where its replacement leaves the path."""
    nodes, splits, _ = tree_of(layout, tree)
    node = 0
    while nodes[2 * node] != node:
        following = child_of(rows, nodes, splits, layout.width, node, row, layout.width == PAYLOAD)
        feature, kind, cut = unpack_rule(int64(nodes[2 * node + 1]))
        for term in range(cut if kind == OBLIQUE else 1):
            if kind == OBLIQUE:
                feature = int64(splits[(int64(nodes[2 * node]) >> 1) * layout.width + PAYLOAD + term]) & 0xFFFF
            if found.tried[feature] == key:
                continue
            cell = at(rows.bins, feature * rows.n_rows + row)
            kept = cell[0]
            cell[0] = probe.donors[feature * N_DONORS + (scramble(key + feature) & (N_DONORS - 1))]
            other = child_of(rows, nodes, splits, layout.width, node, row, layout.width == PAYLOAD)
            if other != following:
                while nodes[2 * other] != other:
                    other = child_of(rows, nodes, splits, layout.width, other, row, layout.width == PAYLOAD)
                loss = own - _vote(leaf_values, spans, other, int64(probe.labels[row]))
                found.losses[feature] += int64(UNIT * loss)
                found.tried[feature] = key
            cell[0] = kept
        node = following
