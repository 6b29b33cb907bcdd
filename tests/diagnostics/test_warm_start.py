from pathlib import Path

import numpy as np
import polars as pl
import pytest
from noisy_rows import classifier, counting, noisy, of_outcome

import relayforest
from relayforest.errors import DataError, Notice, SettingsError
from relayforest.forest.file import to_bytes
from relayforest.forest.record import RECORD

SAVED = Path(__file__).parent.parent / "forest/saved"


def content(forest):
    return to_bytes(forest.without_sections(RECORD))


@pytest.mark.parametrize("settings", [{}, {"oob_score": True}, {"oob_score": True, "vote": "count"}])
@pytest.mark.parametrize("n_sites", [1, 3])
def test_two_fits_give_the_model_of_one(settings, n_sites, tmp_path):
    X, y, sites = noisy(200)
    counting(7, **settings).fit(X, y, sites=sites % n_sites).save(tmp_path / "m.forest")
    model = relayforest.load(tmp_path / "m.forest").set_params(warm_start=True, n_estimators=12)
    whole = counting(12, **settings).fit(X, y, sites=sites % n_sites)
    assert content(model.fit(X, y, sites=sites % n_sites).forest_) == content(whole.forest_)


@pytest.mark.parametrize("seed", [None, np.random.RandomState(0)])
def test_the_first_fits_seed_goes_on(seed):
    X, y, _ = noisy(100)
    model = counting(3, warm_start=True, random_state=seed).fit(X, y).set_params(n_estimators=5).fit(X, y)
    whole = counting(5, random_state=model.forest_.settings.random_state).fit(X, y)
    assert content(model.forest_) == content(whole.forest_)


def test_new_rows_add_trees_and_keep_the_old_ones_and_the_classes():
    (X, y, _), (new_X, new_y, _) = noisy(100), noisy(100, 1)
    model = counting(3, warm_start=True).fit(X, y)
    old = model.apply(X)
    model.set_params(n_estimators=5).fit(new_X[new_y > 0], new_y[new_y > 0])
    np.testing.assert_array_equal(model.apply(X)[:, :3], old)
    assert (model.n_estimators_, model.classes_.tolist()) == (5, [0, 1, 2])


def test_automatic_trees_go_on_from_those_that_are_there():
    X, y, sites = noisy(200, noise=0.1)
    model = counting("auto", settled_share=0.3, warm_start=True).fit(X, y, sites=sites)
    n_first = model.n_estimators_
    whole = counting("auto", settled_share=0.8).fit(X, y, sites=sites)
    assert n_first < model.set_params(settled_share=0.8).fit(X, y, sites=sites).n_estimators_ == whole.n_estimators_


def test_what_does_not_fit_the_model_is_refused_and_loses_nothing():
    X, y, _ = noisy(100)
    model = counting(4, warm_start=True, oob_score=True).fit(X, y)
    before = to_bytes(model.forest_)
    with pytest.warns(Notice, match="4 trees already"):
        model.fit(X, y)
    with pytest.raises(SettingsError, match="cannot make that 3"):
        model.set_params(n_estimators=3).fit(X, y)
    with pytest.raises(SettingsError, match="max_depth=None, not 2"):
        model.set_params(n_estimators=6, max_depth=2).fit(X, y)
    model.set_params(max_depth=None)
    with pytest.raises(DataError, match="same rows in the same order"):
        model.fit(X[::-1], y[::-1])
    with pytest.raises(DataError, match="same columns"):
        model.fit(np.hstack([X, X]), y)
    with pytest.raises(DataError, match="none of the model's classes"):
        model.fit(X, y + 1)
    assert to_bytes(model.forest_) == before


@pytest.mark.parametrize(
    ("first", "then", "words"),
    [
        ({"epsilon": 5}, {}, "pays for one fit"),
        ({}, {"epsilon": 5}, "pays for one fit"),
        ({}, {"exact": True}, "is not exact"),
        ({"exact": True}, {"exact": "auto"}, "is exact"),
        ({"exact": True}, {"vote": "count"}, "vote='auto', not 'count'"),
        ({"random_state": None}, {"random_state": 0}, "noise is secret"),
        ({}, {"oob_score": True}, "from the first fit"),
    ],
)
def test_a_warm_start_keeps_to_the_models_mode(first, then, words):
    X, y, sites = noisy(600)
    model = classifier(4, warm_start=True, **first).fit(X, y, sites=sites)
    with pytest.raises(SettingsError, match=words):
        model.set_params(n_estimators=6, **then).fit(X, y, sites=sites)


@pytest.mark.parametrize("kind", ["classes", "number", "survival"])
def test_new_trees_are_fitted_to_what_the_old_ones_left(kind):
    rng, sites = np.random.default_rng(0), np.arange(1500) % 3
    X = rng.normal(size=(3000, 4))
    estimator, y = of_outcome(kind, 3 * (X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3]), rng)  # too much for one tree
    model = estimator(1, exact=True, max_depth=4, warm_start=True, random_state=0).fit(X[:1500], y[:1500], sites=sites)
    leaves, votes, score = model.apply(X), model.forest_.fitted_votes.leaves.values(), model.score(X[1500:], y[1500:])
    model.set_params(n_estimators=40).fit(X[:1500], y[:1500], sites=sites)
    np.testing.assert_array_equal(model.apply(X)[:, :1], leaves)
    kept = model.forest_.fitted_votes.leaves.values()[: len(votes)]
    scale = abs(kept).sum() / (abs(votes).sum() or 1)  # of the last fit; a first tree that did not help has no votes
    np.testing.assert_allclose(kept, votes * scale, atol=1e-3)
    assert model.score(X[1500:], y[1500:]) > score + 0.02
    assert (model.n_estimators_, model.forest_.record.runs) == (40, 2)


def test_a_loaded_private_model_spends_again_and_stays_private(tmp_path):
    X, y, sites = noisy(600)
    classifier(4, random_state=None).fit(X, y, sites=sites).save(tmp_path / "m.forest")
    model = relayforest.load(tmp_path / "m.forest").set_params(warm_start=True)
    with pytest.warns(Notice, match="4 trees already"):
        assert to_bytes(model.fit(X, y, sites=sites).forest_) == (tmp_path / "m.forest").read_bytes()
    with pytest.warns(Notice, match="spends the privacy budget again"):
        record = model.set_params(n_estimators=8).fit(X, y, sites=sites).forest_.record
    assert (record.runs, record.exact, record.seeded_trial) == (2, False, False)


@pytest.mark.parametrize("exact", [True, False])
def test_the_rows_set_aside_are_scored_again_only_if_they_are_the_same(exact):
    X, y, sites = noisy(900)
    model = classifier(4, exact=exact, warm_start=True, oob_score=True).fit(X, y, sites=sites)
    rows = model.out_of_bag_.evaluation.overall.rows
    with pytest.raises(DataError, match="same rows in the same order"):
        model.set_params(n_estimators=8).fit(X[::-1], y[::-1], sites=sites)
    assert model.fit(X, y, sites=sites).out_of_bag_.evaluation.overall.rows == rows


def test_a_kind_of_tree_that_is_no_longer_grown_says_so():
    model = relayforest.load(SAVED / "format-1-sections.forest").set_params(warm_start=True, n_estimators=500)
    X = pl.DataFrame(dict.fromkeys(model.feature_names_in_, np.arange(30.0)))
    with pytest.raises(SettingsError, match="can no longer be grown"):
        model.set_params(study=None).fit(X, np.arange(30) % 2, sites=np.arange(30) % 3)


def test_trees_whose_leaves_counted_all_rows_give_no_out_of_bag_score():
    X, y, _ = noisy(100)
    model = counting(4, warm_start=True).fit(X, y)
    with pytest.raises(SettingsError, match="from the first fit"):
        model.set_params(n_estimators=6, oob_score=True).fit(X, y)


def test_a_warm_start_neither_forgets_sites_nor_changes_the_votes_silently():
    rows = np.arange(120.0)[:, None]
    labels, places = rows[:, 0] > 60, np.arange(120)
    model = counting(4, warm_start=True, class_weight={True: 9}).fit(rows, labels, sites=places % 4)
    with pytest.raises(SettingsError, match="cannot mix them"):
        model.set_params(n_estimators=5).fit(rows, labels)
    with pytest.warns(Notice, match="class_weight=None"):
        assert model.set_params(class_weight=None).fit(rows, labels, sites=places % 2).n_sites_ == 4
