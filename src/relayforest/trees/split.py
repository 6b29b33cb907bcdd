"""Choosing one node's split: draw candidates, score them, and cut the best that can be cut."""

import math

from relayforest.trees.chance import below, uniform
from relayforest.trees.cut import NO_SPLIT, cut_levels, cut_numbers
from relayforest.trees.jit import Pointer, at, helper, inline, int64
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, RULE, pack_rule, unpack_rule
from relayforest.trees.sample import Sample
from relayforest.trees.select import chi_square, wilson_hilferty
from relayforest.trees.table import gather, gather_combination
from relayforest.trees.workspace import Rules, Scratch, Training

_LARGEST_COEFFICIENT = 127
_TRIED = -2.0


@inline
def choose_split(
    data: Training, rules: Rules, work: Scratch, sample: Sample, n_bootstraps: int, split: Pointer, width: int
) -> bool:
    """Write a split's rule and payload into `split`. Returns whether any is allowed."""
    # Any feature that varies parts two rows perfectly, and none parts one class: the first drawn is as good as any.
    wanted = 1 if sample.n_rows == 2 or sample.n_classes == 1 else rules.n_candidates
    deflation = 1.0 / (1 + n_bootstraps) if rules.deflate else 1.0
    n_drawn = gathered = 0
    while n_drawn < data.n_features:
        n_candidates = 0
        while n_candidates < wanted and n_drawn < data.n_features:
            feature = _draw_feature(data, work, n_drawn, rules.weigh_features)
            n_drawn, gathered = n_drawn + 1, feature
            if not gather(data, work, sample, feature):
                continue
            terms = at(work.terms, n_candidates * (rules.n_terms + 1))
            terms[0] = feature
            if rules.n_terms:
                _draw_terms(data, rules.n_terms, work, terms)
                n_drawn -= 1  # a feature may lead several combinations
            if wanted == 1:
                score = 0.0
            elif rules.gini:
                score = _cut(data, rules, work, sample, terms, split, width)
            else:
                statistic, dof = chi_square(data, work, sample, feature, rules.on_values)
                score = wilson_hilferty(statistic * deflation, dof)
            work.scores[n_candidates] = score
            n_candidates += 1

        if rules.explore > 0 and n_candidates and uniform(work.random) < rules.explore:
            work.scores[below(work.random, n_candidates)] = math.inf
        for _ in range(n_candidates):
            best = 0  # candidates are in random order, so the first of equals is a random one
            for candidate in range(1, n_candidates):
                best = candidate if work.scores[candidate] > work.scores[best] else best
            terms = at(work.terms, best * (rules.n_terms + 1))
            if terms[0] != gathered:
                gathered = int64(terms[0])
                gather(data, work, sample, int64(terms[0]))
            if _cut(data, rules, work, sample, terms, split, width) > NO_SPLIT:
                return True
            work.scores[best] = _TRIED
        if sample.n_classes > 1 or rules.n_terms:
            break
    return False


@inline
def _draw_feature(data: Training, work: Scratch, n_drawn: int, weighted: bool) -> int:
    """A feature that has not been drawn at this node. If `weighted`, it is drawn by rejection sampling."""
    pick = n_drawn + below(work.random, data.n_features - n_drawn)
    while weighted and uniform(work.random) > data.feature_weights[work.features[pick]]:
        pick = n_drawn + below(work.random, data.n_features - n_drawn)
    feature = work.features[pick]
    work.features[pick] = work.features[n_drawn]
    work.features[n_drawn] = feature
    return int64(feature)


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
    data: Training, rules: Rules, work: Scratch, sample: Sample, terms: Pointer, split: Pointer, width: int
) -> float:
    feature = int64(terms[0])
    if data.is_text[feature]:
        return cut_levels(work, sample, feature, rules.floor, rules.min_rows_per_level, split, width)
    for word in range(PAYLOAD, width):
        split[word] = 0
    first = scale = 0
    if rules.n_terms:
        first, scale = gather_combination(data, work, sample, at(terms, 1), rules.n_terms)
    gain = cut_numbers(work, sample, feature, rules.floor, split)
    if rules.n_terms and gain > NO_SPLIT:
        _, kind, cut = unpack_rule(int64(split[RULE]))
        split[RULE] = pack_rule(0, OBLIQUE, rules.n_terms)
        for i in range(rules.n_terms):
            split[PAYLOAD + i] = terms[1 + i]
        split[PAYLOAD + rules.n_terms] = ((first + cut + kind) << scale) - 1
    return gain
