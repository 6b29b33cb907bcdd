"""Growth for fitted votes, and the kernels that add up rows, each against a plain version."""

import numpy as np
import pandas as pd
import plain_method as plain
import pytest
from watched_run import noisy_table, watched_run

from relayforest.data.frames import as_table
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.protocol.training.visits import Visits
from relayforest.settings import Settings
from relayforest.threads import ONE_THREAD
from relayforest.trees.nodes import Trees, offsets
from relayforest.trees.partitions import add_cell_values, sum_by_side, sum_in_cells
from relayforest.trees.scores import Scores, in_lanes, lane_zeros, move_scores

SIZES = np.array([1, 7, 256, 2, 30, 3])  # of partitions: a group of four, and two more


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
@pytest.mark.parametrize("width", [1, 2, 5, 15, 26])
def test_rows_are_added_to_their_cells_and_cells_to_their_rows(width, dtype):
    random, first = np.random.default_rng(0), offsets(SIZES)
    cells = random.integers(0, SIZES[:, None], (len(SIZES), 700)).astype(dtype)
    members = (first[:-1, None, None] + cells[:, :, None] == np.arange(first[-1])).sum(axis=0)
    values, sums = random.normal(size=(700, width)).astype(np.float32), lane_zeros(first[-1], width, float) + 1
    sum_in_cells(cells, first, in_lanes(np.asfortranarray(values)), sums)
    np.testing.assert_allclose(sums[:, :width], 1 + members.T @ values, atol=1e-9)
    steps, scores = random.integers(-999, 999, (first[-1], width), np.int16), lane_zeros(600, width) + 1
    add_cell_values(cells, first, in_lanes(steps), 30, scores)
    np.testing.assert_array_equal(scores[:, :width], 1 + members[30:630] @ steps)


@pytest.mark.parametrize(("momentum", "keep"), [(0.0, 0.0), (0.8, 1.0), (0.5, 0.25), (0.5, 0.0)])
@pytest.mark.parametrize("width", [1, 2, 11])
def test_scores_move_as_an_update_says(width, momentum, keep):
    now, step, totals = np.random.default_rng(0).normal(size=(3, 300, width)).astype(np.float32)
    totals[0], intercepts = 1e9, np.arange(width) / 4
    scores = Scores(now.T.copy(), step.T.copy())
    move_scores(scores, in_lanes(totals), intercepts, momentum, keep)
    own = momentum * step + totals + intercepts
    np.testing.assert_allclose(scores.now.T, (keep * now + own).clip(-1e4, 1e4), atol=1e-5)
    np.testing.assert_allclose(scores.step.T, own + (keep - 1) * now * (keep > 0), rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("columns", [["skewed", "gaps"], ["whole", "gaps", "ward"]])
def test_rows_are_added_on_their_side_of_each_candidate(columns):
    (X, y), random, first = noisy_table(400), np.random.default_rng(0), offsets(np.array([1, 4]))
    forest = watched_run(X[columns], y, n_estimators=2).forest
    rows, splits = forest.bin(as_table(X)), random.choice(forest.trees.splits().splits, (5, 6))
    cells, values = random.integers(0, [[1], [4]], (2, 400), np.int32), random.normal(size=(400, 3)).astype(np.float32)
    sums = sum_by_side(cells, first, splits, rows, values)
    for cell, candidate, side in np.ndindex(5, 6, 2):
        inside = (first[:-1, None] + cells == cell).any(axis=0)
        chosen = inside & (plain.goes_right(splits[cell, candidate], rows.bins) == side)
        np.testing.assert_allclose(sums[cell, candidate, side], values[chosen].sum(axis=0), atol=1e-4)


def grown_on(X, residuals, **changes):
    """The features, the rows' bins, and the splits of one tree that leaves nothing to chance."""
    forest = watched_run(X, np.arange(len(X)) % 2, n_estimators=1, max_depth=1).forest
    settings = Settings(selector="gini", node_bootstrap=False, max_features=None, **changes)
    plan, rows = Plan(settings, ("a",), 0, 3, 3, False, "fitted"), forest.bin(as_table(X))
    batch = Batch(forest.schema, plan, Trees(1, forest.trees.layout.width, settings.max_depth))
    visits = Visits(rows, residuals, None, forest.schema, plan, 0, b"", ONE_THREAD)
    return forest.schema.features, rows.bins, visits.grow(batch, np.arange(1)).splits


def fall_in_squares(right, residuals):
    return sum(residuals[side].sum() ** 2 / side.sum() for side in (right, ~right)) - residuals.sum() ** 2 / len(right)


def test_a_split_on_residuals_lowers_their_variance_as_far_as_any_can(monkeypatch):
    monkeypatch.setattr("relayforest.tuning.MIN_ROWS_PER_LEVEL", 0)  # the next test has the rule for small nodes
    X, y = noisy_table(900, 20)
    X = X.assign(gaps=X.gaps.fillna(0), ward=X.ward.fillna("e"))
    residuals = np.append([-127.5, 127.5], 10.0 * y[2:] - 95.5)  # which rounding to 256 steps leaves as they are
    features, bins, splits = grown_on(X, residuals, max_depth=3)
    assert len(splits) == 7
    for split, reach in zip(splits, plain.rows_at_nodes(splits, bins)[splits[:, 0]], strict=True):
        sides = [side for one in zip(features, bins[:, reach], strict=True) for side in plain.all_sides(*one)]
        best = max(fall_in_squares(side, residuals[reach]) for side in sides if 3 <= side.sum() <= len(side) - 3)
        assert fall_in_squares(plain.goes_right(split, bins[:, reach]), residuals[reach]) == pytest.approx(best)


@pytest.mark.parametrize("n_levels", [6, 70])
def test_levels_are_cut_in_the_order_of_their_names_unless_each_has_many_rows(n_levels):
    last = n_levels * 2 // 3
    effects = 2.0 * (np.arange(n_levels) > last) + 3.0 * (np.arange(n_levels) == 1)

    def sent_with_the_last(min_rows_per_level):
        levels = np.tile(np.arange(n_levels), min_rows_per_level)
        _, bins, splits = grown_on(pd.DataFrame({"x": [f"l{i:02}" for i in levels]}), effects[levels], max_depth=1)
        right = plain.goes_right(splits[0], bins)[:n_levels]
        return np.flatnonzero(right == right[-1]).tolist()

    assert sent_with_the_last(5) == [*range(last + 1, n_levels)]
    assert sent_with_the_last(40) == [1, *range(last + 1, n_levels)]


@pytest.mark.parametrize(
    ("n_sites", "options", "expected"),
    [(1, {}, True), (2, {}, False), (2, {"max_samples": 0.5}, True), (1, {"bootstrap": False}, False)],
)
def test_the_first_bootstrap_is_on_where_nothing_else_makes_trees_differ(n_sites, options, expected):
    run = watched_run(*noisy_table(60), np.arange(60) % n_sites, n_estimators=1, exact=True, **options)
    assert run.of_kind(Grow)[0][1].batch.plan.bootstrap == expected


@pytest.mark.parametrize("mode", [{}, {"exact": True}, {"vote": "share"}], ids=str)
def test_no_leaf_is_deeper_than_max_depth_whoever_grew_it(mode):
    run = watched_run(*noisy_table(4000, 3), np.arange(4000) % 4, n_estimators=4, max_depth=3, **mode)
    splits = [plain.tree_splits(run.forest.trees, tree) for tree in range(4)]
    assert max(plain.rows_at_nodes(one, run.bins["0"]).sum(axis=0).max() for one in splits) == 4


@pytest.mark.parametrize("n_features", [4, 48])  # the weights are added up, or else rejection sampling is tried first
def test_features_are_drawn_by_their_weights(n_features):
    X = np.tile(np.arange(8.0)[:, None], n_features)
    forest = watched_run(X, np.arange(8) % 2, n_estimators=1, max_depth=1).forest
    plan = Plan(Settings(max_features=1, node_bootstrap=False), ("a",), 0, 1, 1, False, "fitted")
    batch, weights = Batch(forest.schema, plan, Trees(8000, 2, 1)), np.resize([1, 0.5, 0.1, 0.01], n_features)
    visits = Visits(forest.bin(X), X[:, 0], None, forest.schema, plan, 0, b"", ONE_THREAD, weights)
    features = visits.grow(batch, np.arange(8000)).splits[:, 1] & 0xFFFF
    expected = 8000 * weights[:4] / weights[:4].sum()
    assert (abs(np.bincount(features % 4, minlength=4) - expected) < 4.5 * np.sqrt(expected)).all()
