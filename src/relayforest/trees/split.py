"""Choosing one node's split: draw candidates, score them, and cut the best that can be cut."""

import math

from relayforest.trees.chance import below, uniform
from relayforest.trees.cut import NO_SPLIT, cut_levels, cut_numbers
from relayforest.trees.jit import Pointer, at, helper, inline, int64
from relayforest.trees.lanes import LANES
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, RULE, pack_rule, unpack_rule
from relayforest.trees.sample import Sample
from relayforest.trees.select import chi_squares, wilson_hilferty
from relayforest.trees.table import gather, gather_combination
from relayforest.trees.vectors import store
from relayforest.trees.workspace import FULL_WEIGHT, Rules, Scratch, Training

_LARGEST_COEFFICIENT = 127
_TRIED = -2.0
_WEIGHTS_A_TRY = 16


@helper
def choose_split(
    data: Training, rules: Rules, work: Scratch, sample: Sample, start: int, resampled: bool, split: Pointer, width: int
) -> bool:
    """Write a split's rule and payload into `split`. Returns whether any is allowed.

    The node's rows begin at `start` in `work.members`.
    """
    # Any feature that varies parts two rows perfectly, and none parts one class: the first drawn is as good as any.
    wanted = 1 if sample.n_rows == 2 or sample.n_classes == 1 else rules.n_candidates
    deflation = 1.0 / (1 + int64(rules.bag_size > 0) + int64(resampled)) if rules.deflate else 1.0
    n_drawn, is_tested = 0, wanted > 1 and not rules.gini
    while n_drawn < data.n_features:
        n_candidates = 0
        while n_candidates < wanted and n_drawn < data.n_features:
            n_lanes = 0
            while n_lanes < LANES and n_candidates + n_lanes < wanted and n_drawn < data.n_features:
                feature = _draw_feature(data, work, n_drawn, rules.weigh_features)
                constant, n_drawn = at(work.constant, 2 * feature), n_drawn + 1
                if (constant[0] <= start) & (start < constant[1]):
                    continue
                if not gather(data, work, sample, feature, n_lanes):
                    if not resampled:
                        constant[0], constant[1] = start, start + sample.n_rows
                    continue
                terms = at(work.terms, (n_candidates + n_lanes) * (rules.n_terms + 1))
                terms[0] = feature
                if rules.n_terms:
                    _draw_terms(data, rules.n_terms, work, terms)
                    n_drawn -= 1  # a feature may lead several combinations
                work.scores[n_candidates + n_lanes] = 0.0
                if rules.gini and wanted > 1:
                    work.scores[n_candidates + n_lanes] = _cut(data, rules, work, sample, n_lanes, terms, split, width)
                n_lanes += 1
            if is_tested and n_lanes:
                statistics, dof = chi_squares(data, work, sample, n_lanes, rules.on_values)
                store(at(work.scores, n_candidates), wilson_hilferty(statistics * deflation, dof))
            n_candidates += n_lanes

        if rules.explore > 0 and n_candidates and uniform(work.random) < rules.explore:
            work.scores[below(work.random, n_candidates)] = math.inf
        for _ in range(n_candidates):
            best = 0  # candidates are in random order, so the first of equals is a random one
            for candidate in range(1, n_candidates):
                best = candidate if work.scores[candidate] > work.scores[best] else best
            terms, lane = at(work.terms, best * (rules.n_terms + 1)), best & (LANES - 1)
            if terms[0] != work.gathered[lane]:
                gather(data, work, sample, int64(terms[0]), lane)
            if _cut(data, rules, work, sample, lane, terms, split, width) > NO_SPLIT:
                return True
            work.scores[best] = _TRIED
        if sample.n_classes > 1 or rules.n_terms:
            break
    return False


@inline
def _draw_feature(data: Training, work: Scratch, n_drawn: int, weighted: bool) -> int:
    """A feature that has not been drawn at this node."""
    left, n_left = at(work.features, n_drawn), data.n_features - n_drawn
    pick = _by_weight(data.feature_weights, left, n_left, work.random) if weighted else below(work.random, n_left)
    feature = int64(left[pick])
    left[pick], left[0] = left[0], feature
    return feature


@helper
def _by_weight(weights: Pointer, features: Pointer, n: int, random: Pointer) -> int:
    """A place among these features. Rejection sampling is tried for about as long as adding up their weights takes."""
    for _ in range(n // _WEIGHTS_A_TRY):
        pick = below(random, n)
        if below(random, FULL_WEIGHT) < weights[features[pick]]:
            return pick
    total = pick = 0
    for i in range(n):
        total += weights[features[i]]
    target = below(random, total)
    for i in range(n):
        target -= weights[features[i]]
        pick += int64(target >= 0)
    return pick


@helper
def _draw_terms(data: Training, n_terms: int, work: Scratch, terms: Pointer) -> None:
    """Add distinct numeric features to the one in `terms[0]`, and write the combination after it."""
    if data.is_text[terms[0]]:
        return
    for i in range(n_terms):
        feature, taken = int64(terms[0]), i > 0
        while taken:
            feature = below(work.random, data.n_features)
            taken = data.is_text[feature] != 0
            for j in range(i):
                taken |= terms[1 + j] & 0xFFFF == feature
        size = 1 + below(work.random, _LARGEST_COEFFICIENT)
        terms[1 + i] = (size if uniform(work.random) < 0.5 else -size) << 16 | feature


@helper
def _cut(
    data: Training, rules: Rules, work: Scratch, sample: Sample, lane: int, terms: Pointer, split: Pointer, width: int
) -> float:
    feature, bins = int64(terms[0]), at(work.bins, lane)
    if data.is_text[feature]:
        return cut_levels(work, sample, bins, feature, rules.floor, rules.min_rows_per_level, split, width)
    for word in range(PAYLOAD, width):
        split[word] = 0
    first = scale = 0
    if rules.n_terms:
        first, scale = gather_combination(data, work, sample, at(terms, 1), rules.n_terms, bins)
    gain = cut_numbers(work, sample, bins, feature, rules.floor, split)
    if rules.n_terms and gain > NO_SPLIT:
        _, kind, cut = unpack_rule(int64(split[RULE]))
        split[RULE] = pack_rule(0, OBLIQUE, rules.n_terms)
        for i in range(rules.n_terms):
            split[PAYLOAD + i] = terms[1 + i]
        split[PAYLOAD + rules.n_terms] = ((first + cut + kind) << scale) - 1
    return gain
