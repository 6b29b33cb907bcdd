import numpy as np
import plain_method as plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from watched_run import noisy_table, watched_run

from relayforest.estimators.inputs import training_set
from relayforest.protocol.messages import Sum
from relayforest.protocol.policy import OWN_PROCESS
from relayforest.protocol.site import Site
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.labels import Label
from relayforest.trees.nodes import SUBSET


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(2, 4), st.sampled_from([3, 5]), st.booleans(), st.sampled_from(["wh", "gini"]))
def test_no_split_parts_fewer_of_a_sites_rows_than_the_floor(seed, n_classes, floor, bootstrap, selector):
    X, y = noisy_table(200, n_classes, seed)
    sites = np.where(np.arange(200) % 4, y, 0)
    run = watched_run(X, y, sites, n_estimators=2, min_samples_leaf=floor, bootstrap=bootstrap, selector=selector)
    splits = plain.tree_splits(run.forest.trees, 0)
    assert len(splits) > 3
    for site, _, before, after in run.visits(0):
        reach = plain.rows_at_nodes(splits, run.bins[site])
        assert (reach[2 * before + 1 : 2 * after + 1].sum(axis=1) >= floor).all()
        for split in splits[before:after]:
            if split[1] >> 24 == SUBSET:  # a level under the floor goes where unseen ones go
                rows = np.bincount(run.bins[site][split[1] & 0xFFFF, reach[split[0]]], minlength=32)
                sides = plain.goes_right(split, np.tile(np.arange(32), (4, 1)))
                assert len(set(sides[rows < floor])) == 1


def test_every_count_that_a_default_run_sends_meets_the_floor():
    X, y = noisy_table(400, 3)
    replies = [message[1:] for message in watched_run(X, y, np.arange(400) % 3, n_estimators=5).of_kind(Sum)]
    counts = [reply.values for request, reply in replies if getattr(request, "kind", None) != "contest"]
    assert np.concatenate(counts).min() == 3


def plain_counts(splits, reach, labels, n_classes, floor):
    counts = np.zeros((len(reach), n_classes), int)
    for leaf in plain.leaves_of(splits):
        counts[leaf] = np.bincount(labels[reach[leaf]], minlength=n_classes)
    for node in range(len(reach) - 1, 0, -1):
        short = counts[node] * (counts[node] < floor)
        counts[node] -= short
        counts[splits[(node - 1) // 2, 0]] += short
    return counts


@pytest.fixture(scope="module")
def asked():
    """A run, and a function that asks its first site for labels of some kind."""
    X, y = noisy_table(600, 3)
    sites = np.arange(600) % 3
    run = watched_run(X, y, sites, n_estimators=12)
    site, batch = Site("0", training_set(X, y, sites).by_site()["0"], OWN_PROCESS, b""), run.of_kind(Grow)[0][1].batch

    def ask(kind, tree, turn=0):
        request = Label(batch, np.array([tree]), kind, turn)
        splits = plain.tree_splits(run.forest.trees, tree)
        return (
            site.answer(request).dense(request.size()).reshape(-1, 3),
            splits,
            plain.rows_at_nodes(splits, run.bins["0"]),
        )

    return ask, run.labels["0"]


@pytest.mark.parametrize("tree", range(12))
def test_each_row_is_counted_once_at_the_deepest_node_where_its_class_meets_the_floor(asked, tree):
    ask, labels = asked
    said, splits, reach = ask("counts", tree)
    expected = plain_counts(splits, reach, labels, 3, 3)
    assert list(said.sum(axis=0)) == list(np.bincount(labels))
    assert said[said > 0].min() >= 3
    for c in range(3):  # a remainder at the root borrows from one group, or subtraction would reveal it
        assert np.count_nonzero(said[:, c] != expected[:, c]) == (2 if 0 < expected[0, c] < 3 else 0)


def test_a_drawn_label_is_that_of_a_random_row_in_a_leaf_that_meets_the_floor(asked):
    ask, labels = asked
    _, splits, reach = ask("drawn", 0)
    exact = plain_counts(splits, reach, labels, 3, 1)
    np.testing.assert_array_equal(ask("pooled", 0)[0], exact)
    rows = exact.sum(axis=1, keepdims=True)
    drawn = np.mean([ask("drawn", 0, turn)[0] for turn in range(300)], axis=0) / 3
    np.testing.assert_allclose(drawn, exact / np.maximum(rows, 1) * (rows >= 3), atol=0.1)
    assert not drawn[(exact == 0) | (rows < 3)].any()


@pytest.mark.parametrize(("share", "n_rows", "floor"), [(0.3, 4000, 3), (0.02, 4000, 12), (0.02, 220, 5)])
def test_the_floor_rises_for_a_rare_outcome_as_far_as_the_sites_can_bear(share, n_rows, floor):
    X, _ = noisy_table(n_rows)
    run = watched_run(X, np.arange(n_rows) < share * n_rows, np.arange(n_rows) % 4, n_estimators=1)
    plan = run.of_kind(Grow)[0][1].batch.plan
    assert (plan.floor, plan.label_floor) == (floor, floor)
