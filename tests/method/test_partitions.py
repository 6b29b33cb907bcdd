"""The kernels that route rows and add over cells, each against the plainest way."""

import numpy as np
import pytest
from mixed_rows import mixed_rows

from relayforest import RelayForestClassifier
from relayforest.trees.partitions import add_cell_values, leaf_cells, sum_in_cells
from relayforest.trees.route import leaves


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 13, 26])
def test_sums_and_values_over_cells_have_every_column(width):
    random, first = np.random.default_rng(width), np.array([0, 9, 18])
    cells, values = random.integers(0, 9, (3, 700), np.uint8), random.integers(-9, 9, (700, width)).astype(np.float32)
    sums, expected = np.zeros((2, 27, width))
    sum_in_cells(cells, first, values, sums)
    np.add.at(expected, cells + first[:, None], values)
    np.testing.assert_array_equal(sums, expected)

    table, scores = sums.astype(np.int16), np.zeros((600, width), np.float32)
    add_cell_values(cells, first, table, 50, scores)
    np.testing.assert_array_equal(scores, table[cells + first[:, None]].sum(axis=0)[50:650])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("oblique", [0, 2])
def test_rows_reach_the_same_leaves_in_groups_as_alone(oblique):
    X, y = mixed_rows(2500, n_classes=3)
    model = RelayForestClassifier(n_estimators=2, oblique=oblique, random_state=0).fit(X, y)
    trees, rows = model.forest_.trees, model.forest_.bin(model._rows(X))
    alone = np.hstack([leaves(trees, rows.take(np.array([row]))) for row in range(rows.n_rows)])
    np.testing.assert_array_equal(leaves(trees, rows), alone)
    numbers = trees.leaf_numbers()[alone + trees.first_nodes()[:-1, None]] - trees.first_leaves()[:-1, None]
    np.testing.assert_array_equal(leaf_cells(trees, np.arange(2), rows), numbers)
