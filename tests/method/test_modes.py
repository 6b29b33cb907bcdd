"""What noise and `exact` promise, for every outcome."""

import numpy as np
import pandas as pd
import pytest
from made_up_outcomes import ESTIMATORS, fit, made_up
from sklearn.metrics import roc_auc_score
from wired_site import WiredSite

from relayforest.errors import DataError, Notice, SettingsError
from relayforest.estimators.inputs import training_set
from relayforest.forest.file import fingerprint, to_bytes
from relayforest.protocol.coordinator import Coordinator
from relayforest.protocol.federation import Federation
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.site import Site, secret_from
from relayforest.runtime.local import carry, train
from relayforest.settings import Settings
from relayforest.threads import ONE_THREAD

BOTH_MODES = pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
EVERY_OUTCOME = pytest.mark.parametrize("kind", ESTIMATORS)
X, Y = made_up("classes", 600)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"sites": 1}, (None, "pooled", False)),
        ({"sites": 1, "exact": False}, (8, "fitted", True)),
        ({"sites": 1, "epsilon": 20}, (20, "fitted", False)),
        ({"sites": 1, "vote": "fitted"}, (None, "fitted", False)),
        ({}, (8, "fitted", True)),
        ({"random_state": None}, (8, "fitted", False)),
        ({"exact": True}, (None, "fitted", False)),
        ({"vote": "count"}, (None, "count", False)),
    ],
    ids=str,
)
def test_only_a_lone_site_or_a_choice_is_exact_and_seeded_noise_is_a_trial(settings, expected):
    record = fit("classes", X, Y, **settings).forest_.record
    assert (record.epsilon, record.vote, record.seeded_trial) == expected
    assert (record.exact, record.delta) == ((True, None) if record.epsilon is None else (False, 1e-6))


@pytest.mark.parametrize(
    "settings", [{"exact": True, "epsilon": 1}, {"exact": False, "vote": "count"}, {"exact": "yes"}], ids=str
)
def test_settings_that_leave_the_mode_in_doubt_are_refused(settings):
    with pytest.raises(SettingsError, match="exact"):
        fit("classes", X, Y, **settings)


@pytest.mark.parametrize("settings", [{"random_state": None}, {"epsilon": 20}], ids=str)
def test_noise_is_new_each_time_without_a_seed_and_with_epsilon_whatever_the_seed(settings):
    one, other = (fit("classes", X, Y, **settings).forest_ for _ in range(2))
    assert one.record.shares != other.record.shares


@BOTH_MODES
@EVERY_OUTCOME
def test_one_seed_gives_one_model_whatever_the_threads_and_the_order_of_the_sites(kind, exact):
    X, y = made_up(kind, 1500)
    model = fit(kind, X, y, exact=exact, n_estimators=40).forest_
    data = training_set(X, y, np.arange(1500) % 3, kind=kind)
    assert to_bytes(train(dict(reversed(data.by_site().items())), model.settings, data.given)) == to_bytes(model)
    assert fingerprint(fit(kind, X, y, exact=exact, n_estimators=40, n_jobs=4).forest_) == fingerprint(model)
    assert fingerprint(fit(kind, X, y, exact=exact, n_estimators=40, random_state=1).forest_) != fingerprint(model)


@EVERY_OUTCOME
def test_an_exact_job_over_the_wire_is_the_simulation_byte_for_byte(kind):
    data = training_set(*made_up(kind, 600), np.arange(600) % 3, kind=kind)
    settings, parts = Settings(5, exact=True, random_state=1), data.by_site()
    sites = {name: WiredSite(Site(name, rows, Policy(), secret_from(1))) for name, rows in parts.items()}
    steps = Coordinator(Federation(sites, terms=JobTerms.of(settings, sites, None)), settings, data.given).run()
    assert fingerprint(carry(steps, sites, ONE_THREAD)) == fingerprint(train(parts, settings, data.given))


@pytest.mark.parametrize(("settings", "is_named"), [({}, False), ({"epsilon": 8}, False), ({"exact": True}, True)])
def test_a_class_of_one_row_is_named_by_an_exact_model_alone(settings, is_named):
    model = fit("classes", X, ["rare disease", *np.where(Y[1:], "yes", "no")], **settings)
    assert (b"rare disease" in to_bytes(model.forest_)) == is_named
    assert len(model.classes_) == model.predict_proba(X).shape[1] == 2 + is_named


def test_a_level_that_meets_the_floor_is_kept_under_noise_only_where_its_total_reaches_ten():
    few, many = [f"few {i}" for i in range(40)], [f"many {i}" for i in range(8)]
    X = pd.DataFrame({"x": np.repeat([*few, *many], [3] * 40 + [60] * 8)})
    kept = set(fit("classes", X, Y, sites=np.arange(600) // 3 % 3).forest_.schema.features[0].levels)
    assert kept >= set(many)
    assert len(kept) < 8 + 10
    assert len(fit("classes", X, Y, sites=np.arange(600) // 3 % 3, exact=True).forest_.schema.features[0].levels) == 48


@pytest.mark.parametrize("settings", [{}, {"epsilon": 3}], ids=str)
@pytest.mark.parametrize("values", [100_000 + np.arange(-5.0, 6), np.linspace(99_995, 100_005, 999)], ids=len)
def test_noisy_bins_find_values_that_are_close_together_and_far_from_zero(values, settings):
    x = np.random.default_rng(0).choice(values, (6000, 1))
    y = x[:, 0] > 100_001.5
    assert fit("classes", x, y, **settings).score(x, y) > 0.9


@BOTH_MODES
@pytest.mark.parametrize(("intercept", "max_depth"), [(-4.3, None), (-4.3, 2), (-1.5, 1), (-1.5, 4)])
def test_risks_are_right_on_average_for_a_rare_outcome_and_at_any_depth(intercept, max_depth, exact):
    (X, y), (new, outcomes) = (made_up("classes", 12_000, seed, intercept) for seed in (0, 1))
    risks = fit("classes", X, y, exact=exact, max_depth=max_depth).predict_proba(new)[:, 1]
    assert risks.mean() == pytest.approx(y.mean(), rel=0.1 if exact else 0.16)
    assert roc_auc_score(outcomes, risks) > 0.6
    assert risks.min() > 0


@BOTH_MODES
def test_the_trees_find_what_the_linear_start_cannot(exact):
    X = np.random.default_rng(0).normal(size=(6000, 4))
    y = X[:, 0] * X[:, 1] > 0
    model = fit("classes", X[:4000], y[:4000], exact=exact, n_estimators=30)
    assert model.score(X[4000:], y[4000:]) > 0.85
    assert np.mean(model.forest_.linear_start().predict_classes(X) == y) < 0.75  # a line can get two thirds right


@pytest.mark.parametrize("mode", [{}, {"exact": True}, {"vote": "pooled"}, {"vote": "share"}], ids=str)
@pytest.mark.parametrize("n_noise", [0, 8])
def test_classes_that_never_meet_at_a_site_are_parted(n_noise, mode):
    y = np.arange(2400) % 3
    X = np.random.default_rng(0).normal(size=(2400, 2 + n_noise))
    X[:, :2] += 3 * np.column_stack([np.cos(2.1 * y), np.sin(2.1 * y)])
    assert fit("classes", X[:1800], y[:1800], sites=y[:1800], n_estimators=30, **mode).score(X[1800:], y[1800:]) > 0.8


@pytest.mark.parametrize("settings", [{"sites": 1}, {"exact": True}, {}], ids=str)
def test_row_weights_set_the_odds(settings):
    y = np.arange(3000) % 2
    model = fit("classes", np.zeros((3000, 1)), y, sample_weight=1 + 2 * y, **settings)
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.75, abs=0.03)


@BOTH_MODES
def test_row_weights_set_the_mean_and_the_survival(exact):
    X, late = np.zeros((4000, 1)), np.arange(4000) % 2
    spread, options = np.random.default_rng(0).random(4000), {"sample_weight": 1 + 2 * late, "exact": exact}
    assert fit("number", X, 4 * late + spread, **options).predict([[0]])[0] == pytest.approx(3.5, abs=0.15)
    model = fit("survival", X, pd.DataFrame({"time": 1 + late + spread, "event": 1}), **options)
    assert model.predict_survival([[0]], [2])[0, 0] == pytest.approx(0.75, abs=0.05)


@BOTH_MODES
def test_class_weights_scale_the_odds_and_balanced_goes_by_the_whole_federation(exact):
    y = np.arange(2000) % 4 == 0
    X, sites = made_up("classes", 2000)[0], np.where(y, 0, np.arange(2000) % 3)
    plain, weighted, balanced = (
        fit("classes", X, y, sites, exact=exact, class_weight=weights).predict_proba(X)
        for weights in (None, {True: 3}, "balanced")
    )
    np.testing.assert_allclose(weighted, plain * [1, 3] / (plain @ [1, 3])[:, None], atol=1e-9)
    np.testing.assert_allclose(balanced, weighted, atol=1e-9 if exact else 0.035)


@BOTH_MODES
def test_a_person_with_many_rows_counts_once_towards_a_floor_and_under_noise_once_in_all(exact):
    X, y = made_up("classes", 1500)
    X.loc[:299, "ward"], y[:300], ids = "one person's", 1, np.maximum(np.arange(1500), 299)
    with_ids, without = (fit("classes", X, y, ids // 500, ids=given, exact=exact).forest_ for given in (ids, None))
    assert b"one person's" in to_bytes(without)
    assert b"one person's" not in to_bytes(with_ids)
    assert with_ids.record.rows == pytest.approx(1500 if exact else 1201, abs=60)


@pytest.mark.parametrize(
    ("common", "rare", "positive", "expected"),
    [
        ("survived", "died", None, "died"),
        ("alive", "dead", None, "dead"),
        ("yes", "no", None, "yes"),
        (1, 0, None, 1),
        (True, False, None, True),
        ("survived", "died", "survived", "survived"),
        (1, 0, 0, 0),
    ],
)
def test_the_positive_class_is_the_chosen_one_or_a_yes_or_the_rarer(common, rare, positive, expected):
    model = fit("classes", X, np.where(np.arange(600) % 5, common, rare), positive=positive, n_estimators=1)
    assert model.classes_[model.forest_.schema.positive] == expected


@pytest.mark.parametrize(("y", "positive"), [(Y, "yes"), (np.arange(600) // 3 % 3, 1)], ids=["unknown", "of three"])
def test_a_positive_class_that_cannot_be_is_refused(y, positive):
    with pytest.raises(SettingsError, match="positive must be one of two classes"):
        fit("classes", X, y, positive=positive)


@BOTH_MODES
@EVERY_OUTCOME
def test_a_site_with_no_rows_is_left_out_with_a_notice(kind, exact):
    data = training_set(*made_up(kind, 600), np.arange(600) % 3, kind=kind)
    parts = data.by_site()
    with pytest.warns(Notice, match="Site 'empty' has fewer rows"):
        forest = train(parts | {"empty": parts["0"].take(np.arange(0))}, Settings(3, exact, random_state=0), data.given)
    assert forest.n_sites == 3
    assert np.isfinite(forest.predict(data.rows.features)).all()


@pytest.mark.parametrize("settings", [{}, {"exact": True}, {"sites": 1}], ids=str)
@EVERY_OUTCOME
@pytest.mark.parametrize("columns", [{"a": 7.0, "b": "same"}, {"a": np.nan, "b": None}], ids=["constant", "empty"])
def test_columns_that_say_nothing_give_every_row_the_average(columns, kind, settings):
    X, y = pd.DataFrame(columns, index=range(2000)), made_up(kind, 2000)[1]
    model = fit(kind, X, y, **settings)
    if kind == "survival":
        found, expected = model.predict_survival(X, [100])[:, 0], 1 - y.event[y.time <= 100].sum() / (2000 * 0.97)
    else:
        found, expected = model.predict(X) if kind == "number" else model.predict_proba(X)[:, 1], y.mean()
    assert np.ptp(found) == 0
    assert found[0] == pytest.approx(expected, abs=0.1 if kind == "number" else 0.05)


def test_an_outcome_too_rare_to_name_is_refused_and_not_predicted_as_impossible():
    y = np.arange(len(X)) < 2
    with pytest.raises(DataError, match="Declare them"):
        ESTIMATORS["classes"](random_state=0).fit(X, y, sites=np.arange(len(X)) % 10)


def test_a_table_too_large_to_keep_its_leaves_gives_the_same_model(monkeypatch):
    data = training_set(*made_up("classes", 600), np.arange(600) % 3, kind="classes")
    asked = data.by_site(), Settings(7, exact=True, random_state=1), data.given
    expected = fingerprint(train(*asked))
    monkeypatch.setattr("relayforest.protocol.training.scoring._KEPT_POSITIONS", 0)
    monkeypatch.setattr("relayforest.protocol.training.scoring._MAX_POSITIONS", 1200)
    assert fingerprint(train(*asked)) == expected
