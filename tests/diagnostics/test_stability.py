from dataclasses import replace

import numpy as np
import pytest
from noisy_rows import VOTES, classifier, counting, noisy

from relayforest import RelayForestRegressor
from relayforest.diagnostics import stability
from relayforest.diagnostics.sections import SETTLING, Settling
from relayforest.diagnostics.stability import class_weights, largest_vote, tree_votes
from relayforest.diagnostics.voters import Voters
from relayforest.errors import Notice, SettingsError
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.file import fingerprint
from relayforest.theory import lead_is_certain
from relayforest.threads import ONE_THREAD
from relayforest.trees.route import leaves


@pytest.mark.parametrize("vote", VOTES)
def test_no_trees_lead_passes_one_and_their_votes_average_to_the_forests(vote):
    X, y, sites = noisy(300)
    forest = counting(12, vote=vote).fit(X, 2 * y + (X[:, 2] > 0), sites=sites).forest_
    rows = forest.bin(noisy(50, 1)[0])
    votes = tree_votes(forest, rows)
    assert votes.min() >= 0
    assert 0.5 < np.ptp(votes, axis=2).max() <= 1 + 1e-6
    np.testing.assert_allclose(votes.mean(axis=0), forest.scores(rows) / (12 * largest_vote(forest)), atol=1e-6)


@pytest.mark.parametrize(
    "calibration",
    [
        None,
        Calibration(1e-9, 0.7, (0.0, 1.0, -0.5), rows=9),
        Calibration(0.01, 1.5, (0.0, 0.4), rows=9, threshold=0.2),
        Calibration(0.1, 2, (0, 0), rows=9, threshold=0.7, positive=0),
    ],
)
def test_the_largest_weighted_vote_is_the_prediction(calibration):
    n_classes = len(calibration.intercepts) if calibration else 3
    X, y, sites = noisy(100)
    forest = counting(2, class_weight={0: 4.0}).fit(X, y % n_classes, sites=sites).forest_
    forest = forest.with_section(CALIBRATION, calibration) if calibration else forest
    votes = np.random.default_rng(0).dirichlet(np.ones(n_classes), 2000)
    np.testing.assert_array_equal(
        (votes * class_weights(forest)).argmax(axis=1), forest.decide(forest.predictions_of(votes))
    )


def test_squared_leads_are_those_of_each_trees_votes():
    X, y, sites = noisy(300)
    forest = counting(9).fit(X, y, sites=sites).forest_
    rows, weights, left_out = forest.bin(X), np.array([1, 0.5, 2]), np.random.default_rng(0).integers(0, 2, (9, 300))
    votes = tree_votes(forest, rows) * weights
    wanted = ((votes[:, np.arange(300), y, None] - votes) ** 2 * left_out[..., None]).sum(axis=0)
    voters = Voters(rows, ONE_THREAD, lambda ids: (1 - left_out[ids]).astype(np.int32))
    np.testing.assert_allclose(voters.squared_leads(forest, y, weights), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("values", "chances"), [((-1, 1), (0.5, 0.5)), ((-1, 0.02), (1 / 51, 50 / 51)), ((-0.1, 0.9), (0.9, 0.1))]
)
def test_a_lead_of_nothing_is_seldom_called_certain_however_often_one_looks(values, chances):
    leads, n = np.random.default_rng(0).choice(values, (1000, 400), p=chances), np.arange(1, 401)

    def ever_certain(leads):
        return lead_is_certain(leads.cumsum(axis=1) / n, (leads**2).cumsum(axis=1) / n, n, 0.2).any(axis=1).mean()

    assert ever_certain(leads) < 0.2
    assert ever_certain(leads + 0.3) > 0.95


@pytest.mark.parametrize("settings", [{}, {"vote": "count"}, {"class_weight": {0: 3}}])
def test_a_far_larger_forest_keeps_the_settled_predictions_and_changes_others(settings):
    (X, y, sites), new = noisy(240), noisy(1500, 1)[0]
    small = counting(80, **settings).fit(X, y, sites=sites)
    settled = small.predict_settled(new)
    changed = small.predict(new) != counting(1500, random_state=1, **settings).fit(X, y, sites=sites).predict(new)
    assert 0.05 < settled.mean() < 0.9
    assert (changed & settled).mean() < 0.002
    assert changed[~settled].mean() > 0.02
    assert small.predict_settled(new, 0.999).sum() < settled.sum()
    with pytest.raises(SettingsError, match="confidence"):
        small.predict_settled(new, 95)


@pytest.mark.parametrize("vote", ["pooled", "share"])
def test_automatic_trees_stop_at_the_first_look_that_settles_enough(vote):
    X, y, sites = noisy(300, noise=0.2)
    model = counting("auto", settled_share=0.6, vote=vote).fit(X, y, sites=sites)
    *earlier, last = model.forest_.section(SETTLING, Settling).points
    assert max(point.share for point in earlier) < 0.6 <= last.share
    assert last.trees == model.n_estimators_
    assert model.predict_settled(noisy(2000, 1)[0]).mean() > 0.6
    assert not hasattr(model, "oob_score_")
    fixed = counting(last.trees, oob_score=True, vote=vote).fit(X, y, sites=sites)
    assert fingerprint(fixed.forest_) == fingerprint(model.forest_)
    assert fixed.out_of_bag_.settled == last.share


def test_automatic_trees_say_when_the_limit_stopped_them():
    X, y, _ = noisy(100, noise=100)
    with pytest.warns(Notice, match="limit of 90 trees"):
        model = counting("auto", max_estimators=90).fit(X, y)
    assert model.n_estimators_ == 90
    assert not model.forest_.section(SETTLING, Settling).reached


def test_count_votes_stay_in_range_when_sites_were_lost_on_the_way():
    X, y, sites = noisy(200)
    forest = replace(counting(5, vote="count", max_depth=1).fit(X, y, sites=sites).forest_, n_sites=2)
    assert tree_votes(forest, forest.bin(X)).sum(axis=2).max() == pytest.approx(1)


def test_the_errors_of_fitted_scores_are_those_of_leaving_out_each_tree():
    X, y, sites = noisy(300)
    forest = classifier(9, exact=True).fit(X, y, sites=sites).forest_
    rows = forest.bin(X)
    numbers = forest.trees.leaf_numbers()[forest.trees.first_nodes()[:-1, None] + leaves(forest.trees, rows)]
    values = forest.fitted_votes.leaves.values()[numbers].astype(float)
    without_one = (values.sum(axis=0) - values) * 9 / 8
    wanted = np.sqrt(8 * without_one.var(axis=0))
    found = stability._jackknife_errors(forest, Voters(rows, ONE_THREAD))
    np.testing.assert_allclose(found, wanted, atol=0.02 * wanted.max())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_with_fitted_votes_it_is_mostly_the_unsettled_rows_that_other_trees_change(n_classes):
    (X, y, sites), new = noisy(3000), noisy(2000, 1)[0]
    y = np.where(abs(X[:, 2] - X[:, 3]) > 1, y, 2 - y).clip(max=n_classes - 1)
    one, other = (classifier(100, exact=True, random_state=seed).fit(X, y, sites=sites) for seed in (0, 1))
    settled, changed = one.predict_settled(new), one.predict(new) != other.predict(new)
    assert 0.3 < settled.mean() < 0.99
    assert changed[~settled].mean() > 4 * changed[settled].mean()
    assert one.predict_settled(new, 0.999).sum() < settled.sum()


def test_a_number_cannot_be_settled():
    X = noisy(100)[0]
    forest = RelayForestRegressor(3).fit(X, X[:, 0]).forest_
    with pytest.raises(SettingsError, match="is for a model of classes"):
        stability.settled_rows(forest, Voters(forest.bin(X), ONE_THREAD), forest.scores(X))
