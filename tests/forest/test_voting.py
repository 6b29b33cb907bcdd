from dataclasses import replace

import numpy as np
import plain_method as plain
import pytest
from msgspec import structs
from watched_run import noisy_table, watched_run

from relayforest.data.frames import as_table
from relayforest.forest.fitted import Rounded
from relayforest.forest.votes import Votes
from relayforest.settings import preset
from relayforest.threads import Workers
from relayforest.trees.route import leaves

NUMBERS = ["skewed", "whole", "gaps"]


def plain_totals(forest, rows):
    """Each row takes the votes of the deepest node on its path that has any."""
    (counts, classes, values), first = forest.votes, forest.trees.first_nodes()
    own = np.zeros((len(counts), len(forest.schema.classes)))
    own[np.repeat(np.arange(len(counts)), counts), classes] = values
    totals = np.zeros((rows.n_rows, own.shape[1]))
    for tree in range(len(forest.trees)):
        votes = np.zeros(totals.shape)
        for node, reach in enumerate(
            plain.rows_at_nodes(plain.tree_splits(forest.trees, tree), rows.bins, rows.standard)
        ):
            if counts[first[tree] + node]:
                votes[reach] = own[first[tree] + node]
        totals += votes
    return totals


@pytest.mark.parametrize("n_rows", [1, 7, 5000])
@pytest.mark.parametrize("n_classes", [2, 9])
@pytest.mark.parametrize(
    ("columns", "settings"), [(NUMBERS, {}), ([*NUMBERS, "ward"], {}), ([*NUMBERS, "ward"], preset("forest-rc"))]
)
def test_rows_reach_the_leaves_and_votes_that_a_plain_walk_finds(columns, settings, n_classes, n_rows):
    X, y = noisy_table(300, n_classes)
    forest = watched_run(X[columns], y, np.arange(300) % 2, n_estimators=11, **{"vote": "share"} | settings).forest
    rows = forest.bin(as_table(noisy_table(5000, seed=1)[0][:n_rows]))
    np.testing.assert_allclose(forest.scores(rows, Workers(3)), plain_totals(forest, rows), atol=1e-6)
    reach = plain.rows_at_nodes(plain.tree_splits(forest.trees, 0), rows.bins, rows.standard)
    np.testing.assert_array_equal(leaves(forest.trees, rows)[0], len(reach) - 1 - reach[::-1].argmax(axis=0))


@pytest.mark.parametrize("n_classes", [2, 9])
@pytest.mark.parametrize("density", [0.002, 0.05, 0.6])
def test_votes_may_sit_at_any_node_and_a_row_without_any_gets_the_overall_shares(density, n_classes):
    X, y = noisy_table(300, n_classes)
    forest, random = watched_run(X, y, n_estimators=4, max_depth=7).forest, np.random.default_rng(0)
    n_cells = forest.trees.first_nodes()[-1] * n_classes
    cells = np.sort(random.choice(n_cells, max(1, round(density * n_cells)), replace=False))
    forest = replace(forest, votes=Votes.of_cells(forest.trees, n_classes, cells, random.random(len(cells))))
    rows = forest.bin(as_table(X))
    totals = plain_totals(forest, rows)
    totals[~totals.any(axis=1)] = np.bincount(forest.votes.classes, forest.votes.values, n_classes)
    np.testing.assert_allclose(forest.predict(rows), totals / totals.sum(axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("n_rows", [1, 7, 5000])
@pytest.mark.parametrize(("n_classes", "settings"), [(2, {}), (5, {}), (2, preset("forest-rc", vote="fitted"))])
def test_fitted_scores_are_the_intercepts_and_a_value_from_each_bin_and_each_leaf(n_classes, settings, n_rows):
    X, y = noisy_table(600, n_classes)
    forest = watched_run(X, y, np.arange(600) % 2, n_estimators=5, exact=True, **settings).forest
    random, votes = np.random.default_rng(0), forest.votes
    of_bins, of_leaves = (Rounded.of(random.normal(size=part.steps.shape)) for part in (votes.bins, votes.leaves))
    forest = replace(forest, votes=structs.replace(votes, bins=of_bins, leaves=of_leaves))
    rows = forest.bin(as_table(noisy_table(5000, seed=1)[0][:n_rows]))
    expected = votes.intercepts + of_bins.values()[forest.schema.first_bins[:-1, None] + rows.bins].sum(axis=0)
    values = iter(of_leaves.values())
    for tree in range(5):
        splits = plain.tree_splits(forest.trees, tree)
        for reach in plain.rows_at_nodes(splits, rows.bins, rows.standard)[plain.leaves_of(splits)]:
            expected[reach] += next(values)
    np.testing.assert_allclose(forest.scores(rows, Workers(3)), expected, atol=1e-5)


@pytest.mark.parametrize("vote", ["fitted", "share"])
def test_a_rows_probabilities_do_not_depend_on_the_rows_beside_it(vote):
    X, y = noisy_table(3000, 3)
    matrix = X[NUMBERS].to_numpy()
    forest = watched_run(matrix, y, np.arange(3000) % 2, n_estimators=37, vote=vote).forest
    alone = [forest.predict(matrix[row : row + 1])[0] for row in range(20)]
    np.testing.assert_array_equal(forest.predict(matrix, Workers(2))[:20], alone)
