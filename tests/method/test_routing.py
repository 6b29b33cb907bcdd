"""Many rows go down a tree in groups, and a few in sweeps. Both ways must end alike."""

import numpy as np
import pytest
from mixed_rows import mixed_rows

from relayforest import RelayForestClassifier
from relayforest.trees.partitions import leaf_cells
from relayforest.trees.route import leaves


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("oblique", [0, 2])
def test_rows_reach_the_same_leaves_in_groups_as_alone(oblique):
    X, y = mixed_rows(2500, n_classes=3)
    model = RelayForestClassifier(n_estimators=2, oblique=oblique, selector="gini", random_state=0).fit(X, y)
    trees, rows = model.forest_.trees, model.forest_.bin(model._rows(X))
    alone = np.hstack([leaves(trees, rows.take(np.array([row]))) for row in range(rows.n_rows)])
    np.testing.assert_array_equal(leaves(trees, rows), alone)
    numbers = trees.leaf_numbers()[alone + trees.first_nodes()[:-1, None]] - trees.first_leaves()[:-1, None]
    np.testing.assert_array_equal(leaf_cells(trees, np.arange(2), rows), numbers)
