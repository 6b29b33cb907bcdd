"""A formula with noise. `benchmarks/formula.py` makes a thousand runs of each kind."""

import numpy as np
import pandas as pd
import pytest
from formulas import FORMULA, STUDIES, TRUTH, fitted, found, patients, terms_of
from made_up_outcomes import ESTIMATORS
from scipy.special import expit, logit

from relayforest.errors import Notice

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")


def notes_of(model):
    return {one.term: one.note for one in model.forest_.coefficients if one.note}


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("job", ["plain", "strata", "eight exchanges"])
def test_intervals_hold_the_truth_and_are_little_wider_than_the_pooled_ones(kind, job, tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDIES[kind])
    settings = {"strata": {"formula": FORMULA + " + strata(site)"}, "eight exchanges": {"study": study, "exchanges": 8}}
    tables = [patients(kind, 1500, seed, apart=job == "strata") for seed in range(40)]
    estimates, errors = np.swapaxes([found(fitted(kind, *table, **settings.get(job, {}))) for table in tables], 0, 1)
    exact = np.array([found(fitted(kind, *table, exact=True, **settings.get(job, {})))[1] for table in tables[:8]])
    assert 0.9 < np.mean(abs(estimates - TRUTH) < 1.96 * errors) < 0.99
    assert (abs(estimates.mean(axis=0) - TRUTH) < 0.8 * errors.mean(axis=0)).all()
    assert 1 < np.mean(errors[:8] / exact) < 1.25


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_errors_allow_for_people_with_several_rows(kind):
    """Four copies of a row tell no more than one."""
    ids, ratios = np.tile(np.arange(1500), 4), []
    for seed in range(4):
        X, y, sites = patients(kind, 1500, seed)
        repeated = fitted(kind, X.iloc[ids], y.iloc[ids], sites[ids], ids=ids)
        ratios.append(found(repeated)[1] / found(fitted(kind, X, y, sites, exact=True))[1])
    assert 1 < np.mean(ratios) < 1.3


def test_the_intervals_of_risks_hold_the_true_ones():
    new = patients("classes", 50, 99)[0]
    truth, hits = expit(terms_of(new) @ TRUTH - 5.8), []
    for seed in range(40):
        low, high = fitted("classes", *patients("classes", 1500, seed)).predict_interval(new).T
        hits.append((low < truth) & (truth < high))
    assert 0.9 < np.mean(hits) < 0.99


@pytest.mark.parametrize("kind", ["classes", "survival"])
def test_a_level_with_few_events_is_not_estimable_and_predicts_nothing_wild(kind, tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDIES[kind].replace('"c"]', '"c", "rare", "absent"]'))
    for seed in range(5):
        X, y, sites = patients(kind, 1500, seed)
        has_event = (y if kind == "classes" else y["event"]).to_numpy() == 1
        X.loc[[*np.flatnonzero(has_event)[:2], *np.flatnonzero(~has_event)[:12]], "grade"] = "rare"
        with pytest.warns(Notice, match="Not estimable.*grade = rare; grade = absent"):
            model = fitted(kind, X, y, sites, study=study)
        lacking = {one.term for one in model.forest_.coefficients if np.isnan(one.estimate)}
        assert lacking == {"grade = rare", "grade = absent"}
        assert [one.degrees for one in model.forest_.estimates.joint_tests()] == [2]
        scores = [model.forest_.scores(model._rows(X.assign(grade=level)))[:, 0].mean() for level in ("a", "absent")]
        assert np.ptp(scores) < 3


def test_a_level_with_enough_events_is_estimable_beside_a_common_one(tmp_path):
    (study := tmp_path / "study.toml").write_text('columns.ward.levels = ["usual", "rare"]')
    n_marked = 0
    for seed in range(10):
        X, y, sites = patients("classes", 1500, seed)
        X["ward"] = "usual"
        X.loc[[*np.flatnonzero(y == 1)[:22], *np.flatnonzero(y == 0)[:25]], "ward"] = "rare"
        n_marked += "ward = rare" in notes_of(fitted("classes", X, y, sites, "age + ward", study=study))
    assert n_marked <= 2


def test_many_thin_levels_bias_neither_the_common_ones_nor_their_risks(tmp_path):
    levels = ["a", "b", *(f"thin {at}" for at in range(15))]
    (study := tmp_path / "study.toml").write_text(f"columns.ward.levels = {levels}")
    X, gaps = pd.DataFrame({"ward": np.repeat(levels, [950, 950, *[16] * 15])}), []
    is_thin = X["ward"].to_numpy() > "c"
    for seed in range(8):
        y = np.random.default_rng(seed).random(len(X)) < np.where(is_thin, 0.8, 0.2)
        model = fitted("classes", X, y * 1, np.arange(len(X)) % 3, "ward", study=study)
        pooled = np.diff(logit([y[:950].mean(), y[950:1900].mean()]))[0]
        gaps.append([found(model, ["ward = b"])[0, 0] - pooled, model.predict_proba(X[:950])[0, 1] - y[:950].mean()])
    assert (abs(np.mean(gaps, axis=0)) < [0.08, 0.02]).all()


def test_a_thin_cell_of_an_interaction_marks_only_the_terms_that_rest_on_it():
    X, y, sites = patients("classes", 3000)
    X.loc[(X["sex"] == "m") & (X["er"] == "pos") & (np.arange(3000) > 20), "er"] = "neg"
    model = fitted("classes", X, y, sites)
    assert [term for term, note in notes_of(model).items() if "not estimable" in note] == ["sex = m : er = pos"]


def test_collinear_terms_are_marked_and_spoil_no_others():
    X, y, sites = patients("number", 3000)
    model = fitted("number", X.assign(months=X["age"] * 12), y, sites, FORMULA + " + months")
    assert {term for term, note in notes_of(model).items() if "collinear" in note} == {"age", "months"}
    estimates, errors = found(model)
    assert (abs(estimates - TRUTH)[1:] < 4 * errors[1:]).all()
    assert model.score(X.assign(months=X["age"] * 12), y) > fitted("number", X, y, sites, exact=True).score(X, y) - 0.01


def test_a_long_tail_that_is_entered_straight_is_noted():
    table = patients("classes", 6000)
    assert list(notes_of(fitted("classes", *table, "age + crp + diabetes"))) == ["crp"]
    assert "log or rcs" in notes_of(fitted("classes", *table, "crp"))["crp"]
    assert not notes_of(fitted("classes", *table, "age + rcs(crp, 3)"))
    assert not notes_of(fitted("classes", *table, "age + crp", exact=True))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_no_row_causes_a_refusal_and_the_logarithm_of_0_is_missing(kind):
    X, y, sites = patients(kind, 3000)
    X.loc[:299, "crp"], X.loc[300:302, "pressure"] = 0.0, [1e300, -1e300, 1e12]
    model = fitted(kind, X, y, sites)
    assert "log(crp) (missing)" in [one.term for one in model.forest_.coefficients]
    estimates, errors = found(model)
    assert (abs(estimates - TRUTH) < 4 * errors).all()
    left_out = fitted(kind, X, y, sites, incomplete="drop").forest_.estimates.inference.left_out
    assert (
        left_out != 300
        or fitted(kind, X, y, sites, incomplete="drop", random_state=1).forest_.estimates.inference.left_out != 300
    )
    assert left_out == pytest.approx(300, abs=60)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_regression_alone_gets_the_whole_budget(kind):
    table = patients(kind, 1500)
    alone, with_trees = (fitted(kind, *table, n_estimators=n_trees).forest_.record.spent for n_trees in (0, 5))
    assert sum(alone.values()) == pytest.approx(1, abs=1e-3)
    assert alone["regression"] > 0.65 > with_trees["regression"] > 0.4


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(("n_rows", "epsilon"), [(12, 8), (100, 8), (1500, 0.01), (1500, 1000)])
def test_any_size_and_epsilon_give_a_model_with_finite_predictions(kind, n_rows, epsilon, tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDIES[kind])
    X, y, sites = patients(kind, n_rows, 1)
    model = fitted(kind, X, y, sites, "rcs(age, 3) + log(crp) + grade + strata(site)", epsilon=epsilon, study=study)
    assert np.isfinite(model.forest_.predict(model._rows(X))).all()
