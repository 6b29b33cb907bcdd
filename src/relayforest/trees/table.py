"""One candidate's bins at a node, and their contingency table against the classes."""

from relayforest.trees.jit import Pointer, at, helper, inline, int64
from relayforest.trees.route import project
from relayforest.trees.sample import Sample
from relayforest.trees.workspace import Scratch, Training

ONE_ROW = 1 << 32  # a cell counts distinct rows in its high half, and their weight in its low half
WEIGHT = ONE_ROW - 1


@inline
def gather(data: Training, work: Scratch, sample: Sample, feature: int) -> bool:
    """Fill `work.values` with the sample's bins. Returns whether they vary."""
    column = at(data.rows.bins, feature * data.rows.n_rows)
    first, differences = int64(column[sample.members[0]]), 0
    for i in range(sample.n_rows):
        value = int64(column[sample.members[i]])
        work.values[i] = value
        differences |= value ^ first
    return differences != 0


@helper
def gather_combination(data: Training, work: Scratch, sample: Sample, terms: Pointer, n_terms: int) -> tuple[int, int]:
    """Fill `work.values` with a linear combination, in 255 equal steps. Returns the first step and their scale.

    Value v holds the sums whose `>> scale` is `first + v - 1`: a threshold lies on a grid, not on a row.
    """
    lowest, highest = 1 << 40, -(1 << 40)
    for i in range(sample.n_rows):
        total = project(data.rows, terms, n_terms, int64(sample.members[i]))
        work.values[i] = total
        lowest, highest = min(lowest, total), max(highest, total)
    scale = 0
    while (highest >> scale) - (lowest >> scale) > 254:
        scale += 1
    for i in range(sample.n_rows):
        work.values[i] = (int64(work.values[i]) >> scale) - (lowest >> scale) + 1
    return lowest >> scale, scale


@inline
def tabulate(work: Scratch, sample: Sample, found: Pointer) -> int:
    """Count `work.values` by class into `work.cells`, and list the bins met in `found`. Returns their number."""
    n_found = 0
    for i in range(sample.n_rows):
        value = int64(work.values[i])
        if sample.scale:
            work.cells[2 * value] += ONE_ROW + int64(work.parts[i])
            work.cells[2 * value + 1] += int64(work.parts[sample.n_rows + i])
        else:
            work.cells[value * sample.n_classes + work.classes[i]] += ONE_ROW + int64(work.weights[i])
        found[n_found] = value
        n_found += 1 - work.seen[value]
        work.seen[value] = 1
    return n_found


@inline
def bin_total(work: Scratch, sample: Sample, value: int) -> int:
    total = 0
    for c in range(sample.n_classes):
        total += work.cells[value * sample.n_classes + c]
    return total


@inline
def clear(work: Scratch, sample: Sample, found: Pointer, n_found: int) -> None:
    for i in range(n_found):
        work.seen[found[i]] = 0
    if sample.n_rows < 4 * n_found + 16 and not sample.scale:
        for i in range(sample.n_rows):
            work.cells[int64(work.values[i]) * sample.n_classes + work.classes[i]] = 0
    else:
        for i in range(n_found):
            for c in range(sample.n_classes):
                work.cells[found[i] * sample.n_classes + c] = 0
