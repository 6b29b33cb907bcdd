"""Samples: a tree's bag, and the rows on which one node's split is chosen."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.chance import below, fill_below, start_stream, uniform
from relayforest.trees.jit import Pointer, helper, inline, int64, kernel, raw
from relayforest.trees.workspace import Scratch, Training

_ROWS_TO_SEARCH = 64  # With more, the classes' ends are found sooner by bisection than row by row.


class Sample(NamedTuple):
    """The distinct rows on which a node's split is chosen; their weights and classes are in the scratch."""

    members: Pointer
    n_rows: int
    weight: int  # rows, counting every copy
    n_classes: int
    scale: float  # 0 for classes. For residuals, the factor that turns their table's chi-square into a test of means


@helper
def draw_bag(data: Training, bag_size: int, random: Pointer, copies: Pointer) -> None:
    """Draw rows or, `by_person`, whole people by their mean weight, until the next would not fit in the bag."""
    n, room = data.rows.n_rows, bag_size
    for row in range(n):
        copies[row] = int64(bag_size == 0)
    while room > 0:
        if data.weighted:
            row, span, target = 0, n, uniform(random) * data.cumulative_weights[n - 1]
            while span > 1:
                half = span >> 1
                row += half * int64(data.cumulative_weights[row + half - 1] <= target)
                span -= half
        else:
            row = below(random, n)
        if not data.by_person:
            copies[row] += 1
            room -= 1
            continue
        n_own = int64(data.people[2 * row + 1])
        if below(random, n_own) == 0:
            for _ in range(n_own * int64(n_own <= room)):
                copies[row] += 1
                row = int64(data.people[2 * row])
            room -= n_own


def bags(data: Training, bag_size: int, key: int, ids: np.ndarray) -> np.ndarray:
    """The copies of each row in the bags of these trees, as int32 of shape (trees, rows)."""
    copies = np.empty((len(ids), data.rows.n_rows), np.int32)
    for tree, row in zip(ids.tolist(), copies, strict=True):
        _bag(data, bag_size, key, tree, np.empty(1, np.int64), row)
    return copies


@kernel
def _bag(data: Training, bag_size: int, key: int, tree: int, random: np.ndarray, copies: np.ndarray) -> None:
    start_stream(raw(random), key, tree)
    draw_bag(raw(data), bag_size, raw(random), raw(copies))


@inline
def weigh(work: Scratch, copies: Pointer, members: Pointer, n_rows: int) -> int:
    """Put these rows' copies into `work.weights`. Returns their total."""
    total = 0
    for i in range(n_rows):
        work.weights[i] = weight = copies[members[i]]
        total += weight
    return total


@helper
def resample(work: Scratch, members: Pointer, n_rows: int, n_copies: int) -> int:
    """The second bootstrap: as many copies as the node has, drawn from them with replacement.

    The rows go to `work.drawn`, and their new weights replace the old. Returns their number.
    """
    picks, hits, weights = work.drawn, work.spare, work.weights
    fill_below(work.random, n_copies, picks)
    for copy in range(n_copies + 1):
        hits[copy] = 0
    for i in range(n_copies):
        hits[picks[i] + 1] += 1
    total = 0
    for copy in range(n_copies + 1):
        hits[copy] = total = total + hits[copy]
    n_drawn = end = before = 0
    for i in range(n_rows):
        end += weights[i]
        total = int64(hits[end])
        work.drawn[n_drawn], weights[n_drawn] = members[i], total - before
        n_drawn, before = n_drawn + int64(total > before), total
    return n_drawn


@helper
def by_class(data: Training, work: Scratch, members: Pointer, n_rows: int, weight: int) -> Sample:
    """The sample of these rows, whose `work.weights` add up to `weight`."""
    if data.max_label:
        return _by_residual(data, work, members, n_rows, weight)
    if n_rows > _ROWS_TO_SEARCH:
        return Sample(members, n_rows, weight, _search_classes(data, work, members, n_rows), 0.0)
    last, previous, total = 0, data.labels[members[0]], 0
    for i in range(n_rows):
        label = data.labels[members[i]]
        last += int64(label != previous)
        previous = label
        total += work.weights[i]
        work.classes[i] = last
        work.class_ends[last] = i + 1
        work.class_sums[last] = total
    before = 0
    for c in range(last + 1):
        work.class_inverses[c] = 1.0 / (work.class_sums[c] - before)
        before = work.class_sums[c]
    return Sample(members, n_rows, weight, last + 1, 0.0)


@inline
def _search_classes(data: Training, work: Scratch, members: Pointer, n_rows: int) -> int:
    """Find where each class ends by bisection. Returns the number of classes."""
    start = n_classes = 0
    while start < n_rows:
        label, last, span, total = data.labels[members[start]], start, n_rows - start, 0
        while span > 1:
            last += (span >> 1) * int64(data.labels[members[last + (span >> 1)]] == label)
            span -= span >> 1
        for i in range(start, last + 1):
            work.classes[i] = n_classes
            total += work.weights[i]
        work.class_ends[n_classes], work.class_inverses[n_classes] = last + 1, 1.0 / total
        start, n_classes = last + 1, n_classes + 1
    return n_classes


@inline
def _by_residual(data: Training, work: Scratch, members: Pointer, n_rows: int, weight: int) -> Sample:
    """The sample as two pseudo-classes: see `Training`. If all residuals are equal, it has one class."""
    total = squares = 0
    for i in range(n_rows):
        label, copies = int64(data.labels[members[i]]), int64(work.weights[i])
        work.parts[i], work.parts[n_rows + i] = copies * (data.max_label - label), copies * label
        work.classes[i] = 0
        total += copies * label
        squares += copies * label * label
    scatter = weight * squares - total * total
    if scatter == 0:
        work.class_inverses[0] = 1.0 / weight
        return Sample(members, n_rows, weight, 1, 0.0)
    work.class_inverses[0], work.class_inverses[1] = 1.0 / (weight * data.max_label - total), 1.0 / total
    return Sample(members, n_rows, weight, 2, total * (weight * data.max_label - total) / scatter)


@helper
def group_by_leaf(position: Pointer, members: Pointer, n_rows: int, work: Scratch) -> int:
    """Put these rows into `work.members`, leaf by leaf and in their order. Returns the number of leaves.

    `work.leaves` lists the leaves, and `work.leaf_rows[leaf]` is where a leaf's rows end: the caller zeroes it.
    """
    n_leaves = 0
    for i in range(n_rows):
        leaf = position[members[i]]
        work.leaves[n_leaves] = leaf
        n_leaves += int64(work.leaf_rows[leaf] == 0)
        work.leaf_rows[leaf] += 1
    start = 0
    for i in range(n_leaves):
        count = work.leaf_rows[work.leaves[i]]
        work.leaf_rows[work.leaves[i]] = start
        start += count
    for i in range(n_rows):
        leaf = position[members[i]]
        work.members[work.leaf_rows[leaf]] = members[i]
        work.leaf_rows[leaf] += 1
    return n_leaves
