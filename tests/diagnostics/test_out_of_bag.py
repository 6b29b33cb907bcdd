import warnings

import numpy as np
import polars as pl
import pytest
from noisy_rows import VOTES, counting, noisy
from wired_site import WiredSite

import relayforest
from relayforest.diagnostics import out_of_bag, voters
from relayforest.diagnostics.sections import OUT_OF_BAG, OutOfBag
from relayforest.diagnostics.stability import tree_votes
from relayforest.errors import Notice, SettingsError
from relayforest.estimators.inputs import training_set
from relayforest.estimators.study_rows import under_study
from relayforest.forest.file import fingerprint, to_bytes
from relayforest.forest.record import RECORD
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.evaluation.out_of_bag.requests import (
    AddMeans,
    CountDonors,
    CountErrors,
    CountSettled,
    out_of_bag_votes,
)
from relayforest.protocol.masks.federation import MaskedFederation
from relayforest.protocol.messages import Failure
from relayforest.protocol.policy import OWN_PROCESS, JobTerms, Policy
from relayforest.protocol.site import Site, secret_from
from relayforest.protocol.training.labels import Label
from relayforest.protocol.training.plan import Batch
from relayforest.runtime.local import carry, train
from relayforest.settings import Settings
from relayforest.study.study import NO_STUDY
from relayforest.threads import ONE_THREAD
from relayforest.trees.sample import bags


def own_shares(votes):
    return votes / votes.sum(axis=-1, keepdims=True).clip(1e-30)


def watched(X, y, sites, n_trees=30, **settings):
    """The forest, the sites' rows, and every (site, request, reply)."""
    data, seen = training_set(X, y, sites), []
    forest = train(
        data.by_site(),
        Settings(n_trees, oob_score=True, random_state=0, **{"vote": "pooled", **settings}),
        data.given,
        watch=lambda requests, replies: seen.extend((site, requests[site], replies[site]) for site in requests),
    )
    return forest, data.by_site(), seen


def site_view(parts, seen, name):
    """The honest forest, the site's own state, and which rows each tree left out."""
    request = next(request for _, request, _ in seen if isinstance(request, AddMeans))
    site = Site(name, parts[name], OWN_PROCESS, secret_from(0))
    visits = site.visits(Batch(request.forest.schema, request.plan, request.forest.trees))
    left_out = bags(visits.data, visits.rules.bag_size, visits.bag_key, np.arange(len(request.forest.trees))) == 0
    return request, site, visits.data, left_out


@pytest.mark.parametrize("vote", VOTES)
@pytest.mark.parametrize("n_sites", [1, 4])
def test_random_labels_leave_every_figure_at_chance(vote, n_sites):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(2000, 5)), rng.integers(0, 2, 2000)
    model = counting(vote=vote, oob_score=True).fit(X, y, sites=np.arange(2000) % n_sites)
    metrics = model.out_of_bag_
    assert model.score(X, y) > 0.65  # the trees have learnt the noise
    assert model.oob_score_ == pytest.approx(0.5, abs=0.06)
    assert metrics.evaluation.overall.auc.value == pytest.approx(0.5, abs=0.08)
    assert all(score == pytest.approx(0.5, abs=0.13) for score in model.oob_score_by_site_.values())
    assert all(point.error == pytest.approx(0.5, abs=0.085) for point in metrics.errors)
    assert abs(metrics.strength) < 0.035
    assert np.abs(metrics.permutation_importances).max() < 0.025
    assert metrics.disagreement is None if n_sites == 1 else metrics.disagreement.contested < 28  # of 281 regions


@pytest.mark.parametrize("settings", [{}, {"vote": "count"}, {"class_weight": {"0": np.pi}}])  # which ties no votes
def test_the_metrics_are_those_of_the_pooled_out_of_bag_votes(settings, monkeypatch):
    monkeypatch.setattr(voters, "_COPIES_AT_ONCE", 400)
    forest, parts, seen = watched(*noisy(450), min_samples_leaf=1, **settings)
    votes, left_out, truth = [], [], []
    for name in parts:
        request, _, data, own = site_view(parts, seen, name)
        votes.append(tree_votes(request.forest, data.rows))
        left_out.append(own)
        truth.append(data.labels)
    votes, left_out, truth = np.hstack(votes), np.hstack(left_out), np.hstack(truth)
    metrics, rows = forest.section(OUT_OF_BAG, OutOfBag), np.arange(450)

    for point in metrics.errors:
        totals = (votes * left_out[..., None])[: point.trees].sum(axis=0, dtype=float).round(4)  # keeps ties
        wrong = request.forest.decide(request.forest.predictions_of(totals)) != truth
        assert point.error == pytest.approx(wrong[left_out[: point.trees].any(axis=0)].mean(), abs=0.015)  # near ties
    assert [point.trees for point in metrics.errors] == [1, 2, 3, 5, 7, 10, 15, 20, 30]

    votes = own_shares(votes * forest.class_scale)
    means = votes.mean(axis=0, where=left_out[..., None])
    rivals = np.where(np.eye(3)[truth], -1, means).argmax(axis=1)
    margins, own_margins = means[rows, truth] - means[rows, rivals], votes[:, rows, truth] - votes[:, rows, rivals]
    correlation = margins.var() / own_margins.std(axis=1, where=left_out).mean() ** 2
    assert metrics.strength == pytest.approx(margins.mean(), abs=1e-5)
    assert metrics.correlation == pytest.approx(correlation, rel=0.01)
    assert metrics.bound == pytest.approx(correlation * (1 / margins.mean() ** 2 - 1), rel=0.01)
    assert metrics.bound > metrics.errors[-1].error


@pytest.mark.parametrize("settings", [{}, {"oblique": 2, "selector": "gini"}])
def test_a_features_loss_is_that_of_predicting_again_with_it_replaced(settings):
    X, y, sites = noisy(300)
    frame = pl.DataFrame(X).with_columns(ward=np.array(list("abc"))[(y + (X[:, 2] > 1)) % 3])
    _, parts, seen = watched(frame, y, sites, 8, **settings)
    request, site, data, left_out = site_view(parts, seen, "0")
    donors, kept = request.donors[:, 300:301].repeat(request.donors.shape[1], axis=1), data.rows.bins.copy()
    losses = out_of_bag_votes(site, request.forest, request.plan)[1].means(donors, 5).losses

    def own_votes(bins):
        votes = own_shares(tree_votes(request.forest, data.rows._replace(bins=bins)))
        return votes[:, np.arange(100), data.labels][left_out]

    for feature, loss in enumerate(losses):
        bins = kept.copy()
        bins[feature] = donors[feature, 0]
        assert loss == pytest.approx((own_votes(kept) - own_votes(bins)).mean(), abs=1e-5)
    assert losses.max() > 0.05
    np.testing.assert_array_equal(data.rows.bins, kept)


def test_the_score_is_close_to_that_on_new_rows_and_only_useful_features_lose():
    (X, y, sites), (new_X, new_y, _) = noisy(1500, noise=0.5), noisy(3000, 1, noise=0.5)
    model = counting(60, oob_score=True).fit(X, y, sites=sites)
    assert model.oob_score_ == pytest.approx(model.score(new_X, new_y), abs=0.055)
    losses = np.array(model.out_of_bag_.permutation_importances)
    assert losses[:2].min() > 0.05
    assert np.abs(losses[2:]).max() < 0.015


def test_probing_a_share_of_the_rows_gives_nearly_the_same_metrics(monkeypatch):
    X, y, _ = noisy(3000)
    whole = counting(oob_score=True).fit(X, y).out_of_bag_
    monkeypatch.setattr(out_of_bag, "_ROWS_PROBED", 1000)
    thinned = counting(oob_score=True).fit(X, y).out_of_bag_
    assert thinned.permutation_importances != whole.permutation_importances
    assert thinned.permutation_importances == pytest.approx(whole.permutation_importances, abs=0.03)
    assert thinned.correlation == pytest.approx(whole.correlation, rel=0.03)


@pytest.mark.parametrize("policy", [Policy(out_of_bag=True, unmasked=False), Policy()])
def test_a_site_lost_after_growth_costs_the_metrics_and_not_the_model(policy):
    """Either the lost site's counts must stay hidden, or too few sites are left that give theirs."""
    data = training_set(*noisy(400)[:2], np.arange(400) % 4)
    policies = dict.fromkeys("0123", Policy(out_of_bag=True, unmasked=policy.unmasked)) | {"0": policy}
    sites = {
        name: Site(name, rows, policies[name], secret_from(0), terms=JobTerms(tuple("0123")))
        for name, rows in data.by_site().items()
    }
    answer, settings = sites["3"].answer, Settings(5, vote="pooled", oob_score=True, random_state=0)

    def until_errors(request):
        return Failure("it is gone") if isinstance(getattr(request, "counts", None), CountErrors) else answer(request)

    sites["3"].answer = until_errors
    with pytest.warns(Notice) as notices:
        forest = carry(Coordinator(MaskedFederation(sites, 3), settings, data.given).run(), sites, ONE_THREAD)
    assert "no metrics" in str(notices[-1].message)
    assert OUT_OF_BAG not in forest.sections
    assert fingerprint(forest) == fingerprint(train(data.by_site(), settings, data.given))


def test_a_region_where_one_site_labels_the_other_way_is_named():
    rng = np.random.default_rng(0)
    wards = rng.choice(["a", "b", "c"], 4800, p=[0.7, 0.06, 0.24])  # so that no mix of them is near a tie
    X, sites = pl.DataFrame({"ward": wards, "age": rng.normal(size=4800)}), np.arange(4800) % 4
    y = np.where(X["ward"] == "a", sites == 0, X["ward"] == "b")
    found = counting(oob_score=True).fit(X, y, sites=sites).out_of_bag_.disagreement
    assert 0 < found.contested < found.compared
    everywhere, narrower, *others = found.regions
    assert everywhere.sites == narrower.sites == {"False": 3, "True": 1}
    assert everywhere.conditions == []
    assert narrower.conditions[-1].startswith("ward is a")
    assert all(region.sites["True"] == 1 for region in others)


def test_no_count_is_under_the_floor_and_rows_are_never_counted_beside_the_bag():
    X, y, sites = noisy(200)
    _, _, seen = watched(X, y, np.where(np.arange(200) < 7, 3, sites), min_samples_leaf=5)
    counts = [
        reply.values for _, request, reply in seen if isinstance(request, CountDonors | CountErrors | CountSettled)
    ]
    assert len(counts) == 12
    assert not (np.concatenate(counts) % 5).any()
    assert all(request.batch.plan.settings.label_rows == "bag" for _, request, _ in seen if isinstance(request, Label))
    request, reply = next(
        (request, reply) for site, request, reply in seen if isinstance(request, AddMeans) and site == "3"
    )
    assert set(reply.dense(request.size()).reshape(2, -1)[0]) == {0, 7}


def test_majority_votes_give_the_model_that_a_plain_fit_gives():
    X, y, sites = noisy(200)
    plain, scored = (
        counting(vote="count", bootstrap=True, oob_score=oob).fit(X, y, sites=sites) for oob in (False, True)
    )
    assert fingerprint(plain.forest_) == fingerprint(scored.forest_)
    assert not hasattr(plain, "oob_score_")


def test_threads_change_nothing_and_the_metrics_are_saved(tmp_path):
    X, y, sites = noisy(6000)
    one, many = (counting(oob_score=True, n_jobs=n_jobs).fit(X, y, sites=sites) for n_jobs in (1, 3))
    assert to_bytes(one.forest_) == to_bytes(many.forest_)
    one.save(tmp_path / "m.forest")
    assert relayforest.load(tmp_path / "m.forest").oob_score_by_site_ == one.oob_score_by_site_
    assert not hasattr(one.set_params(oob_score=False, n_estimators=1).fit(X, y), "oob_score_")


def over_the_wire(policies, **settings):
    data = training_set(*noisy(300, noise=0.1))
    sites = {
        name: WiredSite(Site(name, rows, policy, secret_from(0), terms=JobTerms(tuple(data.by_site()))))
        for (name, rows), policy in zip(data.by_site().items(), policies, strict=True)
    }
    settings = Settings(**{"n_estimators": 10, "vote": "pooled", "oob_score": True, "random_state": 0, **settings})
    forest = carry(Coordinator(MaskedFederation(sites), settings, data.given).run(), sites, ONE_THREAD)
    return forest, train(data.by_site(), settings, data.given)


@pytest.mark.parametrize("settings", [{}, {"vote": "share", "n_estimators": "auto", "settled_share": 0.5}])
def test_real_messages_give_the_simulations_metrics(settings):
    wired, simulated = over_the_wire([Policy(out_of_bag=True, scores_by_site=True)] * 3, **settings)
    assert to_bytes(wired.without_sections(RECORD)) == to_bytes(simulated.without_sections(RECORD))


def test_totals_leave_only_the_sites_that_allow_them():
    wired, _ = over_the_wire([Policy(out_of_bag=True)] * 3)
    evaluation = wired.section(OUT_OF_BAG, OutOfBag).evaluation
    assert (evaluation.n_sites, evaluation.by_site) == (3, {})
    with pytest.warns(Notice, match="leave out the rows of '1', '2'"):
        wired, _ = over_the_wire([Policy(out_of_bag=True, scores_by_site=True), Policy(), Policy()])
    assert wired.section(OUT_OF_BAG, OutOfBag).evaluation.overall.rows <= 100
    with warnings.catch_warnings(action="ignore"), pytest.raises(SettingsError, match="started with"):
        over_the_wire([Policy(out_of_bag=True), Policy(out_of_bag=True), Policy()])


def test_what_cannot_be_scored_says_so():
    X, y, _ = noisy(30)
    with pytest.raises(SettingsError, match="need the bootstrap"):
        counting(oob_score=True, bootstrap=False).fit(X, y)
    with pytest.warns(Notice, match="too few rows were left out"):
        model = counting(2, oob_score=True, max_samples=3000).fit(X, y)
    assert not hasattr(model, "oob_score_")
    assert counting(oob_score=True).fit(X, np.zeros(30), sites=y).oob_score_ == 1


@pytest.mark.parametrize("n_sites", [1, 3])
def test_a_persons_rows_do_not_vouch_for_each_other(n_sites):
    rng = np.random.default_rng(0)
    people = rng.permutation(np.arange(600).repeat(3))
    X, y = rng.normal(size=(600, 4))[people], rng.integers(0, 2, 600)[people]
    unaware, aware = (
        counting(oob_score=True).fit(X, y, sites=people % n_sites, ids=ids).out_of_bag_.evaluation.overall
        for ids in (None, people)
    )
    assert unaware.auc.value > 0.75
    assert aware.auc.value == pytest.approx(0.5, abs=0.17)
    assert (aware.rows, aware.people) == (1800, 600)


def test_a_bag_draws_each_person_equally_often_with_all_their_rows():
    people = np.arange(60).repeat(np.tile([1, 2, 6], 20))
    X, y, _ = noisy(len(people))
    data, seen = under_study(training_set(X, y, None), NO_STUDY, people), []
    train(data.by_site(), Settings(1), data.given, watch=lambda requests, _: seen.extend(requests.values()))
    [(name, rows)] = data.by_site().items()
    visits = Site(name, rows, OWN_PROCESS, secret_from(0)).visits(seen[-1].batch)
    copies = bags(visits.data, visits.rules.bag_size, visits.bag_key, np.arange(1000))[:, np.argsort(visits.order)]
    by_person = copies[:, np.unique(people, return_index=True)[1]]
    np.testing.assert_array_equal(copies, by_person[:, people])
    assert copies.sum(axis=1).max() <= len(people)
    np.testing.assert_allclose(by_person.reshape(-1, 3).mean(axis=0), 1, atol=0.06)
