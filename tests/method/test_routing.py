"""Many rows go down the top of a tree as sets of bits, and the rest of the way in sweeps. All must end alike."""

import numpy as np
import plain_method as plain
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mixed_rows import mixed_rows

from relayforest import RelayForestClassifier
from relayforest.trees.binned import Binned
from relayforest.trees.jit import INTERPRETED
from relayforest.trees.nodes import PAYLOAD, SUBSET, Extension, Trees, pack_rules
from relayforest.trees.route import Positions, advance, leaf_cells, leaves


def random_splits(random, n_splits, n_words, recent):
    """Each is on one of the `recent` last leaves, so that a tree may be a chain, or wide."""
    splits, open_leaves = random.integers(-(2**31), 2**31, (n_splits, PAYLOAD + n_words), np.int32), [0]
    for k, split in enumerate(splits):
        kind = random.integers(SUBSET + (n_words > 0))
        split[0] = open_leaves.pop(-1 - random.integers(min(recent, len(open_leaves))))
        split[1] = pack_rules(3 if kind == SUBSET else random.integers(3), kind, random.integers(256))
        open_leaves += random.permutation([2 * k + 1, 2 * k + 2]).tolist()
    return splits


@settings(max_examples=4 if INTERPRETED else 60)
@given(
    st.integers(0, 999),
    st.sampled_from([1, 63, 64, 65, 511, 512, 513, 575, 700] + [2049, 4200] * (not INTERPRETED)),
    st.sampled_from([0, 1, 7, 90] + [1022, 1023, 1024, 2500] * (not INTERPRETED)),
    st.sampled_from([0, 1, 8]),
    st.sampled_from([1, 6, 9999]),
)
@example(0, 520, 30, 8, 6)
def test_rows_reach_the_leaves_that_plain_rules_give(seed, n_rows, n_splits, n_words, recent):
    random = np.random.default_rng(seed)
    splits = random_splits(random, n_splits, n_words, recent)
    bins = random.integers(0, [[256], [256], [3], [32 * n_words or 1]], (4, n_rows)).astype(np.uint8)
    rows, first = Binned(bins, np.empty((0, 256), np.int16), n_rows), np.arange(1)
    numbers = plain.rows_at_nodes(splits, bins)[plain.leaves_of(splits)].argmax(axis=0)
    expected = np.array(plain.leaves_of(splits))[numbers]

    trees, positions = Trees(1, PAYLOAD + n_words), Positions.at_roots(1, n_rows)
    for part in np.array_split(splits, 2):  # as when a tree comes to a site again
        trees.extend(first, Extension(np.array([len(part)]), part))
        advance(trees, first, rows, positions, first)
    np.testing.assert_array_equal(positions.nodes[0], expected)
    np.testing.assert_array_equal(leaves(trees, rows)[0], expected)
    np.testing.assert_array_equal(leaf_cells(trees, first, rows)[0], numbers)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_many_rows_pass_oblique_splits_as_each_does_alone():
    X, y = mixed_rows(100 if INTERPRETED else 2500, n_classes=3)
    model = RelayForestClassifier(n_estimators=6, oblique=2, selector="gini", random_state=0).fit(X, y)
    trees, rows = model.forest_.trees, model.forest_.bin(model._rows(X))
    alone = np.hstack([leaves(trees, rows.take(np.array([row]))) for row in range(rows.n_rows)])
    np.testing.assert_array_equal(leaves(trees, rows), alone)
