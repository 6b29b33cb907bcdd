"""One candidate's bins at a node, and their contingency table against the classes."""

from relayforest.trees.jit import Pointer, at, helper, inline, int64, low_bit, without_low_bit
from relayforest.trees.lanes import LANES, WORD, bits_over
from relayforest.trees.route import project
from relayforest.trees.sample import Sample
from relayforest.trees.workspace import Scratch, Training

ONE_ROW = 1 << 32  # a cell counts distinct rows in its high half, and their weight in its low half
WEIGHT = ONE_ROW - 1
_ROWS_TO_PEEK = 32  # In a larger node it pays to see first whether three rows show that a feature varies.


@inline
def gather(data: Training, work: Scratch, sample: Sample, feature: int, lane: int) -> bool:
    """Fill a lane of `work.bins` with the sample's bins. Returns whether they vary."""
    column, bins = at(data.rows.bins, feature * data.rows.n_rows), at(work.bins, lane)
    members, n_rows, work.gathered[lane] = sample.members, sample.n_rows, feature
    first = int64(column[members[0]])
    if n_rows > _ROWS_TO_PEEK and (first != column[members[n_rows >> 1]]) | (first != column[members[n_rows - 1]]):
        for i in range(n_rows):
            bins[i * LANES] = column[members[i]]
        return True
    in_any = in_all = first
    for i in range(n_rows):
        bins[i * LANES] = value = int64(column[members[i]])
        in_any, in_all = in_any | value, in_all & value
    return in_any != in_all


@helper
def gather_combination(
    data: Training, work: Scratch, sample: Sample, terms: Pointer, n_terms: int, bins: Pointer
) -> tuple[int, int]:
    """Fill a lane with a linear combination, in 255 equal steps. Returns the first step and their scale.

    Value v holds the sums whose `>> scale` is `first + v - 1`: a threshold lies on a grid, not on a row.
    """
    lowest, highest = 1 << 40, -(1 << 40)
    for i in range(sample.n_rows):
        work.spare[i] = total = project(data.rows, terms, n_terms, int64(sample.members[i]))
        lowest, highest = min(lowest, total), max(highest, total)
    scale = 0
    while (highest >> scale) - (lowest >> scale) > 254:
        scale += 1
    for i in range(sample.n_rows):
        bins[i * LANES] = (int64(work.spare[i]) >> scale) - (lowest >> scale) + 1
    return lowest >> scale, scale


@helper
def _count(work: Scratch, sample: Sample, bins: Pointer) -> None:
    """Count a lane's `bins` by class into `work.cells`, and mark them in `work.seen`."""
    for i in range(sample.n_rows if sample.scale else 0):
        value = int64(bins[i * LANES])
        work.cells[2 * value] += ONE_ROW + int64(work.parts[i])
        work.cells[2 * value + 1] += int64(work.parts[sample.n_rows + i])
        work.seen[value] = 1
    for i in range(0 if sample.scale else sample.n_rows):
        value = int64(bins[i * LANES])
        work.cells[value * sample.n_classes + work.classes[i]] += ONE_ROW + int64(work.weights[i])
        work.seen[value] = 1


@helper
def tabulate(work: Scratch, sample: Sample, bins: Pointer, found: Pointer) -> int:
    """Count a lane's `bins`, and list them in `found` as they are met. Returns how many."""
    n_found = 0
    for i in range(sample.n_rows):
        found[n_found] = value = int64(bins[i * LANES])
        n_found += 1 - int64(work.seen[value])
        work.seen[value] = 1
    _count(work, sample, bins)
    return n_found


@inline
def tabulate_in_order(work: Scratch, sample: Sample, bins: Pointer, found: Pointer) -> int:
    """As `tabulate`, but the list ascends."""
    _count(work, sample, bins)
    n_found = 0
    for first in range(0, 256, WORD):
        met = bits_over(at(work.seen, first), 0, 0)
        while met:
            found[n_found] = first + low_bit(met)
            n_found, met = n_found + 1, without_low_bit(met)
    return n_found


@inline
def bin_total(work: Scratch, sample: Sample, value: int) -> int:
    total = 0
    for c in range(sample.n_classes):
        total += work.cells[value * sample.n_classes + c]
    return total


@helper
def clear(work: Scratch, sample: Sample, bins: Pointer, found: Pointer, n_found: int) -> None:
    for i in range(n_found):
        work.seen[found[i]] = 0
    if sample.n_rows < 4 * n_found + 16 and not sample.scale:
        for i in range(sample.n_rows):
            work.cells[int64(bins[i * LANES]) * sample.n_classes + work.classes[i]] = 0
    else:
        for i in range(n_found):
            for c in range(sample.n_classes):
                work.cells[found[i] * sample.n_classes + c] = 0
