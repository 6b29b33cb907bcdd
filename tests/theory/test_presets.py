"""Bagging, Forest-RI and Forest-RC against their definitions."""

import numpy as np
import pytest
from scipy.stats import binomtest, kstest

from relayforest import RelayForestClassifier, load
from relayforest.diagnostics.stability import tree_votes
from relayforest.trees.nodes import OBLIQUE, PAYLOAD, RULE, unpack_rules

PRESETS = ["bagging", "forest-ri", "forest-rc"]


def fit(name, X, y, sites=None, **changes):
    return RelayForestClassifier.preset(name, random_state=0, n_jobs=1, **changes).fit(X, y, sites=sites)


def splits(model):
    return model.forest_.trees.splits().splits


def terms(model):
    """Each oblique split's features, and its coefficients scaled to [-1, 1]."""
    words = splits(model)[:, PAYLOAD : PAYLOAD + model.oblique]
    return words & 0xFFFF, (words >> 16) / 127


def noise(n_rows, n_features, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n_rows, n_features)), random.integers(2, size=n_rows)


def slanted(n_rows, seed):
    X, _ = noise(n_rows, 3, seed)
    return X, X.sum(axis=1) > 0


@pytest.mark.parametrize(("name", "n_candidates"), [("bagging", 16), ("forest-ri", 5)])
def test_a_root_takes_the_one_useful_feature_as_often_as_it_is_a_candidate(name, n_candidates):
    X, _ = noise(200, 16)
    roots = unpack_rules(splits(fit(name, X, X[:, 3] > 0, n_estimators=2000, max_depth=1))[:, RULE])[0]
    assert binomtest((roots == 3).sum(), 2000, n_candidates / 16).pvalue > 1e-4


def test_bagging_takes_the_best_gini_split_of_the_node_itself():
    X, y = noise(60, 5)

    def purity(right):
        return sum((np.bincount(y[side]) ** 2).sum() / side.sum() for side in (right, ~right) if side.any())

    model = fit("bagging", X, y, n_estimators=20, max_depth=1, bootstrap=False)
    best = max(purity(column > value) for column in X.T for value in column)
    bins = model.forest_.bin(X).bins
    for feature, kind, cut in zip(*unpack_rules(splits(model)[:, RULE]), strict=True):
        assert purity(bins[feature] - kind > cut) == pytest.approx(best)


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("bag_size", [1.0, 0.5])
def test_leaves_are_labelled_by_the_bag_alone(name, bag_size):
    """With random labels a tree is right on its bag, and on half of the other rows."""
    X, y = noise(240, 6)
    forest = fit(name, X, y, max_samples=bag_size).forest_
    votes = tree_votes(forest, forest.bin(X))
    assert np.isin(votes, [0, 1]).all()
    assert votes[:, np.arange(len(y)), y].mean() == pytest.approx(1 - np.exp(-bag_size) / 2, abs=0.055)


def test_a_combination_has_three_distinct_features_and_uniform_coefficients():
    model = fit("forest-rc", *noise(200, 6), n_estimators=20, max_features=1)
    features, coefficients = terms(model)
    assert (unpack_rules(splits(model)[:, RULE])[1] == OBLIQUE).all()
    assert (np.diff(np.sort(features), axis=1) > 0).all()
    assert np.bincount(features.ravel()) / features.size == pytest.approx(np.full(6, 1 / 6), abs=0.03)
    assert kstest(coefficients.ravel(), "uniform", (-1, 2)).pvalue > 1e-4
    assert len(np.unique(coefficients, axis=0)) > 0.99 * len(coefficients)  # drawn anew at each node


def test_combinations_do_not_depend_on_the_features_units():
    X, y = slanted(200, 0)
    rescaled = X * [1 / 1024, 1, 4096] + [0, 1000, 0]
    np.testing.assert_array_equal(
        fit("forest-rc", X, y).predict_proba(X), fit("forest-rc", rescaled, y).predict_proba(rescaled)
    )


@pytest.mark.filterwarnings("ignore:The sites differ")
@pytest.mark.parametrize("dealing", ["one site", "even", "one class a site"])
def test_oblique_splits_follow_a_slanted_boundary_and_survive_the_file(dealing, tmp_path):
    (X, y), (X_test, y_test) = slanted(600, 0), slanted(10_000, 1)
    sites = {"one site": None, "even": np.arange(600) % 4, "one class a site": 2 * y + np.arange(600) % 2}[dealing]
    oblique, upright = fit("forest-rc", X, y, sites), fit("forest-ri", X, y, sites)
    assert 0.87 < upright.score(X_test, y_test) < oblique.score(X_test, y_test)
    oblique.save(tmp_path / "m.forest")
    np.testing.assert_array_equal(load(tmp_path / "m.forest").predict_proba(X_test), oblique.predict_proba(X_test))
