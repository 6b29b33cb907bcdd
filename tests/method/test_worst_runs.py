"""Single runs on awkward but ordinary tables, at the default number of trees. `benchmarks/worst_runs.py` makes many."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from awkward_tables import FAMILIES, drawn, fitted, followed, happens, is_bad_run, waited

from relayforest.data.histogram import TARGET
from relayforest.data.schema import Feature
from relayforest.errors import Notice
from relayforest.protocol.schema.cells import Cells
from relayforest.protocol.schema.histograms import Histograms
from relayforest.protocol.schema.spans import Spans
from relayforest.report.effects import ratio_plot
from relayforest.report.equation import WrittenEquation

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice", "error::RuntimeWarning")
SEEDS = range(3)


@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
def test_hardly_any_run_is_weak_or_off_and_no_family_mostly_is(exact):
    """About 1 run in 50 is bad. Two in one family may be chance, so new runs decide."""

    def n_bad(family, seeds):
        return sum(is_bad_run(family, seed, exact=exact) for seed in seeds)

    bad = {family: n_bad(family, range(3)) for family in FAMILIES}
    assert sum(bad.values()) <= 7, bad
    for family in FAMILIES:
        assert bad[family] < 2 or n_bad(family, range(3, 23)) < 10, family


@pytest.mark.parametrize(
    "shape", [lambda x: x * 1e-30, lambda x: x * 1e30, lambda x: x - 1e9], ids=["tiny", "huge", "far"]
)
def test_a_column_is_not_lost_for_its_size(shape):
    X = np.random.default_rng(0).normal(size=(4000, 4))
    y, X = X[:, 0] > 0.3, np.column_stack([shape(X[:, 0]), X[:, 1:]])
    assert fitted("classes", X[:2000], y[:2000], 0).score(X[2000:], y[2000:]) > 0.93


def test_a_few_hundred_rows_are_enough_to_find_columns_far_from_0():
    scores = []
    for seed in range(11):
        X = np.random.default_rng(seed).normal(size=(2000, 6))
        y, X = X[:, :3].sum(axis=1) > 0, X + 1e6
        scores.append(fitted("classes", X[:300], y[:300], seed, n_estimators=1).score(X[300:], y[300:]))
    assert np.median(scores) > 0.88


def test_a_far_cell_of_noise_stays_out_of_a_targets_range():
    bounds, rows = (
        np.array([0, 4, 8, 1e6 - 2, 1e6 - 1, 1e6, 1e6 + 1, 1e6 + 2]),
        np.array([0, 23, 0, 50, 100, 100, 50.0]),
    )
    cells = Cells.of(np.zeros(7, int), bounds[:-1], bounds[1:], rows, np.full(7, 25.0))
    no, limits = np.array([False]), np.array([[-np.inf, np.inf]])
    spans = Spans(cells, np.array([300.0]), is_open=~no, is_whole=no, is_feature=no, is_target=~no)
    (found,) = spans.histograms(np.zeros(1), np.ones(1), limits, no)
    assert found.bounds[0] > 1e6 - 10


@pytest.mark.parametrize("share", [0, 0.002, 0.02, 0.2])
@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
def test_a_column_that_is_mostly_0_has_an_odds_ratio_that_can_be_read(exact, share):
    n_unreadable = 0
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        X = random.gamma(2, 3, (800, 6)) * (random.random((800, 6)) < share)
        X[:, 0] = random.normal(size=800)
        y, columns = happens(random, X[:, 0], 0), np.flatnonzero((X > 0).sum(axis=0) > 10 * exact - 1)
        formula = " + ".join(f"x{column}" for column in columns)
        forest = fitted("classes", X, y, seed, exact=exact, n_estimators=0, formula=formula).forest_
        drawing = ratio_plot(WrittenEquation.of(forest))
        is_tiny = "e-" in "".join(part.split("<")[0] for part in drawing.split(", per ")[1:])
        n_unreadable += is_tiny or max(map(len, re.findall(r"[\d.]+", re.sub("<[^>]*>", " ", drawing)))) > 8
    assert n_unreadable <= (not exact)  # in one fit of several hundred, noise passes for values near 0


def test_noise_seldom_passes_for_values_in_a_column_of_zeros():
    X = np.pad(np.random.default_rng(0).normal(size=(1500, 1)), ((0, 0), (0, 60)))
    features = fitted("classes", X, X[:, 0] > 0, 0, n_estimators=1).forest_.schema.features[1:]
    assert np.mean([one.edges[0] > -1e-9 and one.edges[-1] in (0, 1, 2, 4) for one in features]) > 0.75


def test_a_rare_level_that_holds_many_events_does_not_throw_the_regression_off():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.normal(size=60_000), "state": random.choice(["alert", "out"], 60_000, p=[0.985, 0.015])}
    )
    y = happens(random, 0.5 * X["x"] + 3 * (X["state"] == "out"), 4)
    found = {one.feature: one.estimate for one in fitted("classes", X, y, 0, n_estimators=1).forest_.coefficients}
    assert found == pytest.approx({"x": 0.5, "state": 3}, rel=0.45)


def test_rows_that_were_clear_stay_so_after_a_noisier_count():
    histograms = Histograms([Feature(TARGET, "number")], [None], [64])
    values = np.repeat([2.6, 10.2], [1000, 100])
    for deviation in 7.0, 10.0, 10.0, 28.0:
        (edges,) = histograms.edges()
        counts = np.bincount(edges.searchsorted(values) + 1, minlength=len(edges) + 2).astype(float)
        histograms.learn([counts], np.array([deviation]))
        histograms.refine()
    assert histograms.finished(len(values))[0].bounds[-1] >= 10.2


def mostly_one_value(pile, n_rows, n_others, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 6))
    return X, pile - random.gamma(2, 1, n_rows) * (X[:, 0].argsort().argsort() < n_others)


def test_a_few_dozen_rows_beside_a_pile_at_0_are_mostly_enough_to_find_their_size():
    fits = [fitted("number", *mostly_one_value(0, 600, 30, seed), seed, n_estimators=1) for seed in range(100)]
    assert sum(-13 < model.forest_.outcome.low < -4 for model in fits) > 50  # 72, give or take 5


def test_the_range_under_a_ceiling_ends_soon_after_the_values():
    fits = [fitted("number", *mostly_one_value(15, 1200, 50, seed), seed, n_estimators=1) for seed in range(15)]
    assert 4 < np.median([model.forest_.outcome.low for model in fits]) < 12


@pytest.mark.parametrize("pile", [0, 15])
def test_where_noise_hides_all_but_the_pile_the_predictions_stay_near_it_and_the_user_is_told(pile):
    near = told = 0
    for seed in range(20):
        X, y = mostly_one_value(pile, 600, 2, seed)
        with warnings.catch_warnings(record=True, action="always") as caught:
            near += abs(fitted("number", X, y, seed, n_estimators=1).predict(X).mean() - pile) < 0.2
        told += any("hid where the values" in str(one.message) for one in caught)
    assert min(near, told) >= 13


def test_a_few_huge_values_seldom_give_an_exact_model_a_curve():
    curves = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(700, 6)), random.lognormal(0, 1, 700) * (random.random(700) < 0.04)
        curves += fitted("number", X, y, seed, exact=True, n_estimators=1).forest_.record.stages.curves
    assert curves <= 15


@pytest.mark.parametrize("family", ["day 0", "one visit"])
def test_an_exact_regression_does_not_drift_against_a_baseline_with_piles(family):
    for seed in range(15):
        kind, n, X, _, y = drawn(family, seed)
        votes = fitted(kind, X[:n], y[:n], seed, exact=True, n_estimators=1).forest_.fitted_votes
        assert abs(votes.linear.intercepts).max() < 1


def test_alike_sites_are_not_said_to_differ_where_many_events_are_on_day_0():
    for seed in range(6):
        random = np.random.default_rng(seed)
        X = random.normal(size=(600, 3))
        y = followed(random, np.ceil(waited(random, X[:, 0], 900)) * ~happens(random, X[:, 0], 1.5))
        with warnings.catch_warnings(record=True, action="always") as caught:
            fitted("survival", X, y, seed, n_estimators=1)
        assert not any("The sites differ" in str(one.message) for one in caught)


def notices(kind, X, y, seed=0, **settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fitted(kind, X, y, seed, **settings)
    return model, [str(one.message) for one in caught if one.category is Notice and "rests on" in str(one.message)]


@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
@pytest.mark.parametrize("family", ["25 events", "counts", "30 deaths"])
def test_a_model_that_is_not_shown_to_beat_a_constant_says_so_however_many_rows_it_has(family, exact):
    said = []
    for seed in SEEDS:
        kind, n, X, _, y = drawn(family, seed)
        model, texts = notices(kind, X[-n:], y[:n], seed, exact=exact)
        said += [text for text in texts if "not shown to predict better than a constant" in text]
        assert model.forest_.is_unproven == any("not shown" in text for text in texts)
    assert len(said) >= 2
    assert all(("exact=True" in text) != exact and ("events" in text) == (kind != "number") for text in said)


@pytest.mark.parametrize("exact", [False, True], ids=["noise", "exact"])
@pytest.mark.parametrize("pile", [0, 15])
def test_a_handful_of_rows_off_a_pile_do_not_pass_for_a_signal(pile, exact):
    shown = 0
    for seed in range(10):
        X, y = mostly_one_value(pile, 2000, 4, seed)
        shown += not fitted("number", X[:, 1:], y, seed, exact=exact, n_estimators=10).forest_.is_unproven
    assert shown <= 2


@pytest.mark.parametrize(("n_rows", "interacts"), [(400, False), (4000, True)])
def test_a_model_that_predicts_well_gets_no_notice_whichever_stage_does_it(n_rows, interacts):
    X = np.random.default_rng(0).normal(size=(n_rows, 6))
    assert notices("classes", X, X[:, 0] * X[:, 1] > 0 if interacts else X[:, 0] + X[:, 1] > 0)[1] == []


def test_there_is_a_notice_where_noise_hides_much_of_what_could_be_explained():
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 40))
    (text,) = notices("classes", X, happens(random, X[:, :20].sum(axis=1) / 2, 0), epsilon=0.7)[1]
    assert "exact=True" in text
