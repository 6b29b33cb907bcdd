"""The best split, by Gini gain, of a candidate whose `bins` are a lane of `work.bins`."""

from relayforest.trees.chance import uniform
from relayforest.trees.jit import Pointer, at, helper, int64
from relayforest.trees.nodes import MISSING_LEFT, MISSING_RIGHT, PAYLOAD, RULE, SUBSET, pack_rule
from relayforest.trees.sample import Sample
from relayforest.trees.table import WEIGHT, bin_total, clear, tabulate, tabulate_in_order
from relayforest.trees.workspace import Scratch

NO_SPLIT = -1.0


@helper
def cut_numbers(work: Scratch, sample: Sample, bins: Pointer, feature: int, floor: int, split: Pointer) -> float:
    """Write the best threshold's rule into `split`. Returns its gain, or NO_SPLIT."""
    ascending = work.order
    n_bins = tabulate_in_order(work, sample, bins, ascending)

    # Missing rows are tried on the left and then on the right. Under the floor, they join the larger side unscored.
    n_missing = bin_total(work, sample, 0) >> 32 if work.seen[0] else 0
    scored = n_missing >= floor
    best = NO_SPLIT
    for attempt in range(1 + int64(scored)):
        skipped = attempt if scored else int64(work.seen[0])
        order = at(ascending, skipped)
        ascending[n_bins] = 0
        gain, n_left, left_is_larger = _best_prefix(work, sample, order, n_bins - skipped + attempt, floor)
        if gain > best:
            last, following = int64(order[n_left - 1]), int64(order[n_left])
            cut = 0 if last == 0 else 255 if following == 0 else (last + following - 1) >> 1
            missing_left = attempt == 0 if scored else left_is_larger
            best = gain
            split[RULE] = (
                pack_rule(feature, MISSING_LEFT, cut) if missing_left else pack_rule(feature, MISSING_RIGHT, cut - 1)
            )
    clear(work, sample, bins, ascending, n_bins)
    return best


@helper
def cut_levels(
    work: Scratch,
    sample: Sample,
    bins: Pointer,
    feature: int,
    floor: int,
    min_rows_per_level: int,
    split: Pointer,
    width: int,
) -> float:
    """Write the best subset's rule and payload into `split`. Returns its gain, or NO_SPLIT.

    Levels are sorted by their share of the node's largest class, which is optimal for two classes. With few rows
    per level that order is mostly chance, so they are sorted by name, which often has a meaning.
    """
    found, order = work.order, at(work.order, 258)
    n_found = tabulate(work, sample, bins, found)
    largest = 0
    for c in range(sample.n_classes):
        if work.class_inverses[c] < work.class_inverses[largest]:
            largest = c
    n_levels, by_name = 0, sample.n_rows < min_rows_per_level * n_found
    for i in range(n_found):
        level = int64(found[i])
        total = bin_total(work, sample, level)
        if total >> 32 >= floor or by_name:
            share = (work.cells[level * sample.n_classes + largest] & WEIGHT) / (total & WEIGHT)
            key = level if by_name else share + 1e-12 * uniform(work.random)  # ties at random
            place = n_levels
            while place and work.keys[place - 1] > key:
                work.keys[place], order[place] = work.keys[place - 1], order[place - 1]
                place -= 1
            work.keys[place], order[place] = key, level
            n_levels += 1

    gain, n_left, left_is_larger = _best_prefix(work, sample, order, n_levels, floor)
    if gain > NO_SPLIT and by_name:
        split[RULE] = pack_rule(feature, SUBSET, 0)
        first_right = int64(order[n_left - 1] + order[n_left]) // 2 + 1
        for word in range(width - PAYLOAD):
            n_low = first_right - 32 * word
            split[PAYLOAD + word] = 0 if n_low > 31 else -(1 << max(n_low, 0))
    elif gain > NO_SPLIT:
        # Levels that are unseen or under the floor go with the larger side, and look alike in the payload.
        split[RULE] = pack_rule(feature, SUBSET, 0)
        for word in range(PAYLOAD, width):
            split[word] = 0 if left_is_larger else -1
        for i in range(n_left if left_is_larger else 0, n_levels if left_is_larger else n_left):
            bit = int64(order[i]) & 31
            split[PAYLOAD + (order[i] >> 5)] ^= -(1 << 31) if bit == 31 else 1 << bit
    clear(work, sample, bins, found, n_found)
    return gain


@helper
def _best_prefix(work: Scratch, sample: Sample, order: Pointer, n_bins: int, floor: int) -> tuple[float, int, bool]:
    """The best gain from sending a prefix of these bins left, its length, and whether the left side is the larger.

    With one class every cut is as good as another, and a random one is taken.
    """
    n_classes = sample.n_classes
    left, totals = work.class_sums, at(work.class_sums, n_classes)
    everything, total_squares = 0, 0
    for c in range(n_classes):
        total = 0
        for i in range(n_bins):
            total += work.cells[order[i] * n_classes + c]
        everything += total
        left[c], totals[c] = 0, total & WEIGHT
        total_squares += totals[c] * totals[c]

    best, best_count, best_weight, passed = NO_SPLIT, 0, 0, 0
    for i in range(n_bins - 1):
        cells = at(work.cells, order[i] * n_classes)
        left_squares = right_squares = 0
        for c in range(n_classes):
            passed += cells[c]
            on_left = left[c] + (cells[c] & WEIGHT)
            left[c] = on_left
            left_squares += on_left * on_left
            right_squares += (totals[c] - on_left) * (totals[c] - on_left)
        rest = everything - passed
        left_weight, right_weight = float(passed & WEIGHT), float(rest & WEIGHT)
        purity = (left_squares * right_weight + right_squares * left_weight) / (left_weight * right_weight)
        if n_classes == 1:
            purity += uniform(work.random)
        if (purity > best) & (min(passed, rest) >> 32 >= floor):
            best, best_count, best_weight = purity, i + 1, passed & WEIGHT
    if best_count == 0:
        return NO_SPLIT, 0, False
    return max(best - total_squares / (everything & WEIGHT), 0.0), best_count, 2 * best_weight >= everything & WEIGHT
