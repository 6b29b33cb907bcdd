"""Routing many rows through the top of a tree, with each node's rows as a set of bits.

A split then costs one comparison for 64 rows, whichever of them reach it. That beats following each row for as long as
a level has few splits, which in a small tree is down to its leaves.
"""

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.jit import Pointer, at, helper, inline, int64, low_bit, on_stack
from relayforest.trees.lanes import LANES, WORD, add_where, and_words, bits_over, or_words, xor_words
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, SUBSET, TreeArrays, tree_of, unpack_rule

MOST_SPLITS = 1023  # in the top
_N_WORDS = LANES  # in a set. All sets together then fill about the first-level cache.
_ROWS = _N_WORDS * WORD
_N_SETS = MOST_SPLITS + 3
_ALL_WORDS, _QUEUE = _N_SETS * _N_WORDS, 2 * _N_SETS
# Counted in steps of a single row, a split costs one for so many rows, and a few more to set it up.
_ROWS_A_STEP, _STEPS_A_SPLIT = 120, 4


@helper
def descend_top(layout: TreeArrays, tree: int, rows: Binned, first: int, n_rows: int, position: Pointer) -> bool:
    """Move WORD or more rows, from row `first` on, from the root to the nodes under the top.

    Returns whether those are all leaves.
    """
    nodes, splits, _ = tree_of(layout, tree)
    # Split k takes rows out of the set `parted[k]` of the node `parents[k]`, and puts them into set k + 1.
    parted, parents, node_of = on_stack(np.int32, _QUEUE), on_stack(np.int32, _N_SETS), on_stack(np.int32, _N_SETS)
    widest = n_rows // (_STEPS_A_SPLIT + n_rows // _ROWS_A_STEP)
    parted[0] = node_of[0] = n_splits = 0
    n_queued = int64(nodes[0] != 0)
    while 0 < n_queued - n_splits <= widest and n_splits < MOST_SPLITS:
        own = int64(parted[n_splits])
        parents[n_splits] = node = int64(node_of[own])
        if nodes[2 * node + 1] >> 24 == OBLIQUE:
            break
        left, n_splits = int64(nodes[2 * node]), n_splits + 1
        node_of[own], node_of[n_splits] = left, left + 1
        parted[n_queued] = own
        n_queued += int64(nodes[2 * left] != left)
        parted[n_queued] = n_splits
        n_queued += int64(nodes[2 * left + 2] != left + 1)

    sets, numbers = on_stack(np.int64, _ALL_WORDS), on_stack(np.int16, _ROWS)
    for block in range(0, n_rows, _ROWS):
        start = min(block, n_rows - WORD)  # so that no word passes the end, the last may overlap the one before
        last = min(n_rows - start, _ROWS) - WORD
        for word in range(_N_WORDS):
            sets[word] = -1
        for k in range(n_splits):
            node = int64(parents[k])
            feature, kind, cut = unpack_rule(int64(nodes[2 * node + 1]))
            column = at(rows.bins, feature * rows.n_rows + first + start)
            right = at(sets, (k + 1) * _N_WORDS)
            if kind == SUBSET:
                payload = at(splits, (int64(nodes[2 * node]) >> 1) * layout.width + PAYLOAD)
                _in_subset(column, last, payload, layout.width - PAYLOAD, right)
            elif last == _ROWS - WORD:
                for word in range(_N_WORDS):
                    right[word] = bits_over(at(column, word * WORD), kind, cut)
            else:
                for word in range(_N_WORDS):
                    right[word] = bits_over(at(column, min(word * WORD, last)), kind, cut)
        for k in range(n_splits):
            own_set, right = at(sets, int64(parted[k]) * _N_WORDS), at(sets, (k + 1) * _N_WORDS)
            and_words(own_set, right, right)
            xor_words(own_set, right, own_set)
        _number_rows(sets, n_splits + 1, numbers)
        for word in range((last + 2 * WORD - 1) // WORD):
            out = at(position, start + min(word * WORD, last))
            for row in range(WORD):
                out[row] = node_of[int64(numbers[word * WORD + row])]
    return n_queued == n_splits


@inline
def _in_subset(column: Pointer, last: int, payload: Pointer, n_payload: int, out: Pointer) -> None:
    """A row's membership flips at each bin that differs in that from the next."""
    for word in range(_N_WORDS):
        out[word] = -(int64(payload[0]) & 1)
    for place in range(n_payload):
        members = int64(payload[place]) & 0xFFFFFFFF
        before = int64(payload[place - 1]) >> 31 & 1 if place else members & 1
        flips = (members ^ (members << 1 | before)) & 0xFFFFFFFF
        while flips:
            cut = 32 * place + low_bit(flips) - 1
            for word in range(_N_WORDS):
                out[word] ^= bits_over(at(column, min(word * WORD, last)), 0, cut)
            flips &= flips - 1


@inline
def _number_rows(sets: Pointer, n_sets: int, numbers: Pointer) -> None:
    """Find the set of each row, a binary digit at a time: the odd sets have a 1. Pairs of sets are then merged."""
    for row in range(_ROWS):
        numbers[row] = 0
    odd, digit = on_stack(np.int64, _N_WORDS), 1
    while n_sets > 1:
        for word in range(_N_WORDS):
            odd[word] = sets[n_sets * _N_WORDS + word] = 0
        n_sets = (n_sets + 1) >> 1
        for pair in range(n_sets):
            or_words(at(sets, 2 * pair * _N_WORDS), at(sets, (2 * pair + 1) * _N_WORDS), at(sets, pair * _N_WORDS))
            or_words(odd, at(sets, (2 * pair + 1) * _N_WORDS), odd)
        for word in range(_N_WORDS):
            add_where(at(numbers, word * WORD), odd[word], digit)
        digit *= 2
