import numpy as np
import plain_method as plain
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from watched_run import noisy_table, watched_run

from relayforest.protocol.messages import Sum
from relayforest.protocol.training.labels import Label
from relayforest.trees.nodes import SUBSET


@pytest.mark.parametrize("vote", ["fitted", "share"])
@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(2, 4), st.sampled_from([3, 5]), st.booleans(), st.sampled_from(["wh", "gini"]))
def test_no_split_parts_fewer_of_a_sites_rows_than_the_floor(vote, seed, n_classes, floor, bootstrap, selector):
    X, y = noisy_table(200, n_classes, seed)
    sites = np.where(np.arange(200) % 4, y, 0)
    chosen = {"min_samples_leaf": floor, "bootstrap": bootstrap, "selector": selector, "vote": vote}
    run = watched_run(X, y, sites, n_estimators=2, exact=True, **chosen)
    splits = plain.tree_splits(run.forest.trees, 0)
    assert len(splits) > 3
    for site, before, after in run.visits(0):
        reach = plain.rows_at_nodes(splits, run.bins[site])
        assert (reach[2 * before + 1 : 2 * after + 1].sum(axis=1) >= floor).all()
        for split in splits[before:after]:
            if split[1] >> 24 == SUBSET and vote != "fitted":  # a level under the floor goes where unseen ones go
                rows = np.bincount(run.bins[site][split[1] & 0xFFFF, reach[split[0]]], minlength=32)
                sides = plain.goes_right(split, np.tile(np.arange(32), (4, 1)))
                assert len(set(sides[rows < floor])) == 1


def test_with_counted_votes_every_count_meets_the_floor_and_so_does_every_leaf_that_a_site_labels():
    X, y = noisy_table(400, 3)
    run = watched_run(X, y, np.arange(400) % 3, n_estimators=1, vote="share")
    counts = [reply.values for _, request, reply in run.of_kind(Sum) if not isinstance(request, Label)]
    assert np.concatenate(counts).min() == 3
    splits = plain.tree_splits(run.forest.trees, 0)
    for site, request, reply in run.of_kind(Label):
        labelled = reply.dense(request.size()).reshape(-1, 3).any(axis=1)
        assert plain.rows_at_nodes(splits, run.bins[site])[labelled].sum(axis=1).min() == 3
