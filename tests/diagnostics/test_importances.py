import numpy as np
import polars as pl
import pytest
from guarded_sites import dealt, patients, run_masked
from msgspec import structs
from noisy_rows import classifier, counting, noisy, of_outcome

from relayforest.data.frames import as_table
from relayforest.diagnostics import split_importances
from relayforest.diagnostics.importances import importance_basis, importances, score_changes
from relayforest.forest.record import RECORD
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.trees.replace import WHOLE_VOTE, shrunk_shares
from relayforest.trees.route import leaves

MODELS = [
    ("classes", 1, {}),
    ("classes", 4, {}),
    ("classes", 4, {"exact": True}),
    ("number", 1, {}),
    ("number", 4, {}),
    ("survival", 4, {}),
]


def claims_something(model):
    return model.feature_importances_.any() and "may be chance" not in importance_basis(model.forest_)


def useless_columns(rng, n_rows):
    levels = {f"{count} levels": rng.integers(0, count, n_rows).astype(str) for count in (2, 5, 40)}
    return pl.DataFrame({**levels, "normal": rng.normal(size=n_rows), "0 or 1": rng.integers(0, 2, n_rows)})


@pytest.mark.parametrize(("kind", "n_sites", "settings"), MODELS)
def test_a_strong_feature_leads_a_weak_one_and_useless_ones_get_next_to_nothing(kind, n_sites, settings):
    found = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        strong, weak = rng.normal(size=4000), rng.integers(0, 2, 4000)
        estimator, y = of_outcome(kind, 1.2 * strong + weak - 0.5, rng)
        X, model = useless_columns(rng, 4000).with_columns(weak=weak, strong=strong), estimator(20, **settings)
        found.append(
            model.set_params(random_state=seed).fit(X, y, sites=np.arange(4000) % n_sites).feature_importances_
        )
    *useless, weak, strong = np.array(found).T
    np.testing.assert_allclose(np.sum(found, axis=1), 1)
    assert (strong > 2 * weak).all()
    assert (weak > np.max(useless, axis=0)).all()
    assert np.sum(useless, axis=0).max() < 0.18


@pytest.mark.parametrize(("kind", "n_sites", "settings"), MODELS)
def test_pure_noise_is_seldom_ranked_without_a_warning(kind, n_sites, settings):
    n_ranked = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        estimator, y = of_outcome(kind, np.zeros(600), rng)
        model = estimator(12, random_state=seed, **settings)
        model.fit(useless_columns(rng, 600), y, sites=np.arange(600) % n_sites)
        n_ranked += claims_something(model)
    assert n_ranked <= 3  # of 10


@pytest.mark.parametrize("n_sites", [1, 3])
def test_features_that_matter_only_together_are_found(n_sites):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 5))
    model = classifier(60, exact=True).fit(X, X[:, 1] * X[:, 3] > 0, sites=np.arange(4000) % n_sites)
    assert model.feature_importances_[[1, 3]].min() > 0.35


@pytest.mark.parametrize("n_sites", [1, 3])
def test_a_persons_repeated_rows_do_not_make_noise_stand_out(n_sites):
    rng, people, n_ranked = np.random.default_rng(0), np.arange(800).repeat(8), 0
    for seed in range(5):
        X, y = rng.normal(size=(800, 6))[people], rng.integers(0, 2, 800)[people]
        model = classifier(12, exact=True, random_state=seed).fit(X, y, sites=people % n_sites, ids=people)
        n_ranked += claims_something(model)
    assert n_ranked <= (3 if n_sites == 1 else 1)  # of 5


@pytest.mark.parametrize("n_sites", [1, 3])
def test_the_useful_features_of_a_wide_table_are_found(n_sites):
    X = np.random.default_rng(0).normal(size=(1500, 150))
    found = classifier(20).fit(X, X[:, 90] + X[:, 140] > 0, sites=np.arange(1500) % n_sites).feature_importances_
    assert found[[90, 140]].min() > 0.25


@pytest.mark.parametrize("settings", [{}, {"oblique": 2, "selector": "gini"}])
def test_the_change_in_scores_is_that_of_scoring_again(settings):
    X, y, sites = noisy(600, noise=0.2)
    X = pl.DataFrame(X).with_columns(ward=np.array(list("abc"))[(y + (X[:, 2] > 1)) % 3])
    forest = classifier(8, exact=True, **settings).fit(X, y, sites=sites).forest_
    rows, features = forest.bin(as_table(X)), np.array([4, 0, 2])
    changes = score_changes(forest, rows, features, rows.bins[features, ::-1])
    for place, feature in enumerate(features):
        bins = rows.bins.copy()
        bins[feature] = bins[feature, ::-1]
        wanted = forest.scores(rows._replace(bins=bins)) - forest.scores(rows)
        np.testing.assert_allclose(changes[:, place], wanted, atol=1e-4)


def test_shrunk_shares_add_up_each_splits_damped_step():
    X, y, _ = noisy(200)
    forest, rng = classifier(1).fit(X, y).forest_, np.random.default_rng(0)
    own, copies, shares = leaves(forest.trees, forest.bin(X))[0], rng.integers(1, 3, 200), np.array([0.2, 0.5, 0.3])
    found = shrunk_shares(forest.trees, 0, own, copies.astype(np.int32), y.astype(np.int32), shares) / WHOLE_VOTE
    parents, counts = np.append(0, forest.trees.splits().splits[:, 0].repeat(2)), np.zeros(found.shape)
    for node, label, count in zip(own, y, copies, strict=True):
        while node:
            counts[node, label] += count
            node = parents[node]
        counts[0, label] += count
    rows = counts.sum(axis=1, keepdims=True)
    steps = (counts / rows - (counts / rows)[parents]) * (rows / (rows + 30))[parents]
    np.testing.assert_allclose(found - found[parents], steps - (steps @ shares)[:, None], atol=1e-3)


@pytest.mark.parametrize("exact", [True, False])
def test_real_sites_give_them_under_masks(exact):
    parts, given = dealt(*patients(1500), 3)
    forest, _ = run_masked(parts, given, n_estimators=5, exact=exact)
    age, dose, ward = importances(forest)
    assert min(age, ward) > 0.15 > 3 * dose
    if exact:
        simulated = train(parts, Settings(5, exact=True, random_state=0), given)
        np.testing.assert_array_equal(importances(forest), importances(simulated))


@pytest.mark.parametrize("exact", [True, False])
def test_a_small_table_shares_them_among_all_features_that_matter(exact):
    def forest_of(rng):
        X = rng.normal(size=(500, 8))
        y = X[:, :5].sum(axis=1) + rng.normal(size=500) > 0
        return classifier(exact=exact).fit(X, y, sites=np.arange(500) % 4).forest_

    forests = list(map(forest_of, np.random.default_rng(0).spawn(5)))
    found = np.median(list(map(importances, forests)), axis=0)
    assert found[:5].min() > max(0.03, found[5:].max())
    assert "made-up rows" in importance_basis(forests[0])


def test_a_column_that_tells_only_by_being_missing_has_its_share():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 3)), rng.random(3000) < 0.4
    X[y & (rng.random(3000) < 0.7), 1] = np.nan
    assert classifier(5).fit(X, y, sites=np.arange(3000) % 3).feature_importances_[1] > 0.8


def test_those_that_an_earlier_release_measured_are_kept():
    X, y, sites = noisy(300)
    forest = classifier(2).fit(X, y, sites=sites).forest_
    forest = forest.with_section(RECORD, structs.replace(forest.record, importances=(0.0, 1.0, 3.0, 0.0), stages=None))
    assert importances(forest).tolist() == [0, 0.25, 0.75, 0]
    assert "set aside" in importance_basis(forest)


@pytest.mark.parametrize("settings", [{}, {"max_features": 1}, {"vote": "count"}, {"oblique": 2, "selector": "gini"}])
def test_useful_columns_lead_in_the_top_splits(settings):
    X, y, sites = noisy(2400, noise=0.3)
    found = counting(240, **settings).fit(X, y, sites=sites).feature_importances_
    assert found[:2].min() > found[2:].max()


def test_taking_the_trees_a_few_at_a_time_changes_nothing(monkeypatch):
    X, y, sites = noisy(200)
    model = counting(7).fit(X, y, sites=sites)
    together = model.feature_importances_
    monkeypatch.setattr(split_importances, "_TREES_AT_ONCE", 1)
    np.testing.assert_allclose(model.feature_importances_, together)


@pytest.mark.parametrize("n_sites", [1, 2])
def test_a_lone_class_gives_zeros(n_sites):
    model = classifier(3, exact=True).fit(noisy(20)[0], np.zeros(20), sites=np.arange(20) % n_sites)
    assert model.feature_importances_.tolist() == [0] * 4
