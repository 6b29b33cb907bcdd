"""Trees as append-only lists of splits, so that what a site adds to a tree is the end of its list.

A tree's k-th split turns one leaf into the parent of nodes 2k+1 (left) and 2k+2 (right); node 0 is the root.
A split is a row of int32: the node, its rule, then as many payload words as the forest's splits need.
Bin 0 of every feature means missing.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from relayforest.trees.jit import Pointer, at, inline, int64, kernel, raw

# The kinds of split, and when a row goes right.
MISSING_LEFT = 0  # bin > cut
MISSING_RIGHT = 1  # (bin - 1) mod 256 > cut
SUBSET = 2  # the payload's bit number `bin` is set
OBLIQUE = 3  # `cut` payload words of (coefficient << 16 | feature) add up to more than the word after them

LEAF_RULE = 255 << 16  # sends no row right; a leaf is its own left child
UNLIMITED_DEPTH = 65535
NODE, RULE, PAYLOAD = 0, 1, 2  # the words of a split


def pack_rules(feature: Any, kind: Any, cut: Any) -> Any:
    return kind << 24 | cut << 16 | feature


def unpack_rules(rule: Any) -> tuple[Any, Any, Any]:
    """The feature, the kind and the cut."""
    return rule & 0xFFFF, rule >> 24, rule >> 16 & 255


pack_rule = inline(pack_rules)
unpack_rule = inline(unpack_rules)


class NotOnLeaf(ValueError):
    def __init__(self, tree: int) -> None:
        super().__init__("a split is not on an open leaf")
        self.tree = tree


class Extension(NamedTuple):
    """New splits for some trees, one tree after another."""

    counts: np.ndarray  # int64, one a tree
    splits: np.ndarray  # int32, one row a split

    @classmethod
    def join(cls, parts: Sequence["Extension"]) -> "Extension":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


class TreeArrays(NamedTuple):
    """Trees as kernels see them. Tree t's splits begin at `start[t]`, and its nodes at `2 * start[t] + t`."""

    start: np.ndarray
    size: np.ndarray  # splits in each tree
    splits: np.ndarray
    nodes: np.ndarray  # the left child and the rule
    depth_left: np.ndarray  # how many levels may still grow under each node; 0 closes a leaf
    width: int  # words in a split


class Trees:
    """Trees that can grow. Arrays with a value for each node list them tree by tree, from `first_nodes()`."""

    def __init__(self, n_trees: int, width: int, max_depth: int | None = None) -> None:
        self.layout = _allocate(np.zeros(n_trees, np.int64), np.zeros(n_trees, np.int64), width)
        self.layout.nodes[:] = 0, LEAF_RULE
        self.layout.depth_left[:] = min(max_depth or UNLIMITED_DEPTH, UNLIMITED_DEPTH)
        self.most_nodes = 1  # no tree has more

    @classmethod
    def from_splits(cls, whole: Extension) -> Self:
        return cls.from_parts([whole])

    @classmethod
    def from_parts(cls, parts: list[Extension]) -> Self:
        """The trees of one part after another. It empties the list as it goes, so that no split is held twice."""
        sizes = np.concatenate([part.counts for part in parts])
        trees, end = cls(len(sizes), parts[0].splits.shape[1]), len(sizes)
        trees._move(sizes)
        while parts:
            part = parts.pop()
            trees.extend(np.arange(end - len(part.counts), end), part)
            end -= len(part.counts)
        return trees

    def __len__(self) -> int:
        return len(self.layout.size)

    @property
    def sizes(self) -> np.ndarray:
        """The number of splits in each tree."""
        return self.layout.size

    def first_nodes(self, ids: np.ndarray | None = None) -> np.ndarray:
        """Where each tree's nodes begin in a list of these trees' nodes (all by default); last, that list's length."""
        return offsets(2 * (self.sizes if ids is None else self.sizes[ids]) + 1)

    def extend(self, ids: np.ndarray, extension: Extension) -> None:
        """Append splits to distinct trees. After a NotOnLeaf, the trees must not be used."""
        layout = self.layout
        if (layout.start[ids] + layout.size[ids] + extension.counts > layout.start[ids + 1]).any():
            needed = layout.size.copy()
            needed[ids] += extension.counts
            self._move(needed + (needed.max() if layout.size.any() else 0))
        if (tree := _append(self.layout, ids, extension.counts, extension.splits)) >= 0:
            raise NotOnLeaf(tree)

    def splits(self, ids: np.ndarray | None = None, since: np.ndarray | int = 0) -> Extension:
        """The splits of these trees (all by default), leaving out the first `since` of each."""
        ids = np.arange(len(self)) if ids is None else ids
        counts = self.sizes[ids] - since
        runs, rows = zip((self.layout.start[ids] + since).tolist(), counts.tolist(), strict=True), self.layout.splits
        return Extension(counts, np.concatenate([rows[:0], *(rows[start : start + count] for start, count in runs)]))

    def first_leaves(self, ids: np.ndarray | None = None) -> np.ndarray:
        """As `first_nodes`, for a list of the leaves alone."""
        return offsets((self.sizes if ids is None else self.sizes[ids]) + 1)

    def n_leaves(self, first_tree: int, end_tree: int) -> int:
        return int(self.sizes[first_tree:end_tree].sum()) + end_tree - first_tree

    def leaf_numbers(self, ids: np.ndarray | None = None) -> np.ndarray:
        """For each node of these trees that is a leaf, its index in the list of leaves, as int32."""
        ids = np.arange(len(self)) if ids is None else ids
        n_nodes = 2 * self.sizes[ids] + 1
        is_leaf = self.layout.nodes[spans(2 * self.layout.start[ids] + ids, n_nodes), 0] == spans(0 * ids, n_nodes)
        return np.cumsum(is_leaf, dtype=np.int32) - 1

    def _move(self, capacities: np.ndarray) -> None:
        old, new = self.layout, _allocate(capacities, self.sizes, self.layout.width)
        roots, old_roots = (2 * layout.start[:-1] + np.arange(len(self)) for layout in (new, old))
        new.nodes[roots], new.depth_left[roots] = old.nodes[old_roots], old.depth_left[old_roots]
        for tree in np.flatnonzero(old.size).tolist():
            source, target, size = int(old.start[tree]), int(new.start[tree]), int(old.size[tree])
            new.splits[target : target + size] = old.splits[source : source + size]
            source, target, size = 2 * source + tree, 2 * target + tree, 2 * size + 1
            new.nodes[target : target + size] = old.nodes[source : source + size]
            new.depth_left[target : target + size] = old.depth_left[source : source + size]
        self.layout, self.most_nodes = new, 2 * int(capacities.max()) + 1


def offsets(lengths: np.ndarray) -> np.ndarray:
    """The start of each run when runs of these lengths are laid end to end, and then the end of the last."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=bounds[1:], dtype=np.int64)
    return bounds


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges with these starts and lengths, joined."""
    bounds = offsets(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def pieces(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Runs of these lengths. `np.split` takes ten times as long over each."""
    return [values[start:end] for start, end in pairwise(offsets(lengths).tolist())]


def _allocate(capacities: np.ndarray, sizes: np.ndarray, width: int) -> TreeArrays:
    start = offsets(capacities)
    n_nodes = 2 * start[-1] + len(sizes)
    splits, nodes = np.empty((start[-1], width), np.int32), np.empty((n_nodes, 2), np.int32)
    return TreeArrays(start, sizes, splits, nodes, np.empty(n_nodes, np.uint16), width)


@inline
def tree_of(layout: TreeArrays, tree: int) -> tuple[Pointer, Pointer, Pointer]:
    """One tree's nodes, splits and `depth_left`."""
    first, splits = 2 * layout.start[tree] + tree, at(layout.splits, layout.start[tree] * layout.width)
    return at(layout.nodes, 2 * first), splits, at(layout.depth_left, first)


@kernel
def _append(arrays: TreeArrays, ids: np.ndarray, counts: np.ndarray, new_splits: np.ndarray) -> int:
    """Returns the first tree that a split does not fit, or -1."""
    layout, split = raw(arrays), raw(new_splits)
    for turn in range(len(ids)):
        tree = raw(ids)[turn]
        nodes, splits, depth_left = tree_of(layout, tree)
        for k in range(layout.size[tree], layout.size[tree] + raw(counts)[turn]):
            node = int64(split[NODE])
            if node < 0 or node > 2 * k or depth_left[node] == 0:
                return tree
            for word in range(layout.width):
                splits[k * layout.width + word] = split[word]
            for child in (2 * k + 1, 2 * k + 2):
                nodes[2 * child] = child
                nodes[2 * child + 1] = LEAF_RULE
                depth_left[child] = int64(depth_left[node]) - 1
            nodes[2 * node] = 2 * k + 1
            nodes[2 * node + 1] = split[RULE]
            depth_left[node] = 0
            layout.size[tree] = k + 1
            split = at(split, layout.width)
    return -1
