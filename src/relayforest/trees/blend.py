"""From class counts at any nodes to the leaves' votes. docs/method.md gives the reasons."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.jit import Pointer, at, helper, int64, kernel, raw
from relayforest.trees.nodes import NODE, TreeArrays, Trees, tree_of

ANCESTORS_KEPT = 0.6  # of a node's surroundings, the part that is its parent's surroundings and not its parent
LEAST_GUIDE = 0.01  # lets a count reach leaves where nothing is known of its class
_FEW_CLASSES = 3
_SMALL_VOTE = 0.02  # with more classes than those, a vote under this and under a quarter of its class's mean is dropped


class _Sparse(NamedTuple):
    counts: np.ndarray  # of each node's entries
    classes: np.ndarray
    values: np.ndarray


def blend(trees: Trees, n_classes: int, cells: np.ndarray, counts: np.ndarray, contrast: float) -> _Sparse:
    """Each leaf's class shares, less `contrast` times those of its surroundings, where that leaves anything.

    `cells` ascend; that of class c at node v is `v * n_classes + c`.
    """
    first_nodes = trees.first_nodes()
    first_cells = np.searchsorted(cells, first_nodes * n_classes)
    scratch = np.empty((2, (2 * trees.sizes.max() + 1) * n_classes), np.float32)
    small_vote = _SMALL_VOTE if n_classes > _FEW_CLASSES else 0.0
    most_entries = int(trees.sizes.sum() + len(trees)) * n_classes + 1
    out = _Sparse(np.zeros(first_nodes[-1], np.uint16), np.empty(most_entries, np.uint16), np.empty(most_entries, "f4"))
    n = _blend(trees.layout, first_nodes, first_cells, cells, counts, n_classes, contrast, small_vote, scratch, out)
    return _Sparse(out.counts, out.classes[:n].copy(), out.values[:n].copy())


@kernel
def _blend(
    trees: TreeArrays,
    first_nodes: np.ndarray,
    first_cells: np.ndarray,
    cells: np.ndarray,
    counts: np.ndarray,
    n_classes: int,
    contrast: float,
    small_vote: float,
    scratch: np.ndarray,
    votes: _Sparse,
) -> int:
    mass, other, out, n_entries = raw(scratch), at(raw(scratch), scratch.shape[1]), raw(votes), 0
    for tree in range(len(trees.size)):
        nodes, splits, _ = tree_of(raw(trees), tree)
        n_splits, first = raw(trees.size)[tree], raw(first_nodes)[tree]
        for cell in range((2 * n_splits + 1) * n_classes):
            mass[cell] = 0
        for i in range(raw(first_cells)[tree], raw(first_cells)[tree + 1]):
            mass[raw(cells)[i] - first * n_classes] = raw(counts)[i]
        _spread(splits, trees.width, n_splits, n_classes, mass, other)
        _surround(splits, trees.width, n_splits, n_classes, mass, other)

        for node in range(2 * n_splits + 1):
            if nodes[2 * node] != node:
                continue
            own, around, before = at(mass, node * n_classes), at(other, node * n_classes), n_entries
            for c in range(n_classes):
                vote = own[c] - contrast * around[c]
                out.classes[n_entries], out.values[n_entries] = c, vote
                n_entries += int64(vote > min(small_vote, other[c] / 4))
            out.counts[first + node] = n_entries - before
    return n_entries


@helper
def _spread(splits: Pointer, width: int, n_splits: int, n_classes: int, mass: Pointer, guide: Pointer) -> None:
    """Move all mass down to the leaves.

    A node's own count is made of remainders from both children, so each gets half. What comes from further up
    follows the class's mass in each subtree.
    """
    for cell in range((2 * n_splits + 1) * n_classes):
        guide[cell] = mass[cell] + np.float32(LEAST_GUIDE)
    for k in range(n_splits - 1, -1, -1):
        parent, left = int64(splits[k * width + NODE]) * n_classes, (2 * k + 1) * n_classes
        for c in range(n_classes):
            half = mass[parent + c] * np.float32(0.5)
            guide[left + c] += half
            guide[left + n_classes + c] += half
            guide[parent + c] = guide[left + c] + guide[left + n_classes + c]
            mass[left + c] += half
            mass[left + n_classes + c] += half
            mass[parent + c] = 0
    for k in range(n_splits):
        parent, left = int64(splits[k * width + NODE]) * n_classes, (2 * k + 1) * n_classes
        for c in range(n_classes):
            rate = mass[parent + c] / (guide[left + c] + guide[left + n_classes + c])
            mass[left + c] += rate * guide[left + c]
            mass[left + n_classes + c] += rate * guide[left + n_classes + c]
            mass[parent + c] = 0


@helper
def _surround(splits: Pointer, width: int, n_splits: int, n_classes: int, mass: Pointer, around: Pointer) -> None:
    """Turn the leaves' mass into shares, and give each node the fading mean of its ancestors' shares.

    An ancestor's shares are the mean of its leaves'.
    """
    for node in range(2 * n_splits + 1):
        shares = at(mass, node * n_classes)
        total = _total(shares, n_classes)
        if total > 0:
            for c in range(n_classes):
                shares[c] /= total
    for k in range(n_splits - 1, -1, -1):
        parent, left = int64(splits[k * width + NODE]) * n_classes, (2 * k + 1) * n_classes
        for c in range(n_classes):
            mass[parent + c] = mass[left + c] + mass[left + n_classes + c]
    scale = np.float32(1 / max(_total(mass, n_classes), 1e-9))
    for c in range(n_classes):
        around[c] = mass[c] * scale
    for k in range(n_splits):
        parent, left = int64(splits[k * width + NODE]) * n_classes, (2 * k + 1) * n_classes
        scale = np.float32((1 - ANCESTORS_KEPT) / max(_total(at(mass, parent), n_classes), 1e-9))
        for c in range(n_classes):
            around[left + c] = around[left + n_classes + c] = (
                np.float32(ANCESTORS_KEPT) * around[parent + c] + scale * mass[parent + c]
            )


@helper
def _total(values: Pointer, n: int) -> float:
    total = np.float32(0)
    for i in range(n):
        total += values[i]
    return total  # type: ignore[return-value]
