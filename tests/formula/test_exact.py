"""A formula without noise, against statsmodels and lifelines on the pooled rows."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulas import EFFECTS, FORMULA, STUDIES, fitted, found, patients, pooled, terms_of
from lifelines import CoxPHFitter
from made_up_outcomes import ESTIMATORS

from relayforest import load
from relayforest.errors import DataError, Notice, SettingsError
from relayforest.report.equation import WrittenEquation

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice", "ignore:.*lifelines")
STRATA = FORMULA + " + strata(site)"


def assert_agrees(kind, model, expected, names=EFFECTS):
    """To a twentieth of a standard error for Cox's regression, and else to a hundred thousandth."""
    names = [*names, "(intercept)"][: len(expected[0])]
    (estimates, errors), tolerance = found(model, names), 0.05 if kind == "survival" else 1e-5
    np.testing.assert_allclose(estimates / expected[1], expected[0] / expected[1], atol=tolerance, rtol=0)
    np.testing.assert_allclose(errors, expected[1], rtol=max(tolerance, 1e-4))


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("has_strata", [False, True], ids=["pooled", "strata"])
@pytest.mark.parametrize("rows", ["plain", "weights", "people"])
def test_estimates_and_errors_are_those_of_the_pooled_rows(kind, has_strata, rows):
    random, ids = np.random.default_rng(1), np.arange(1200) % 300 if rows == "people" else None
    X, y, sites = patients(kind, 1200, apart=1, frailty=0 if ids is None else 1.5 * random.normal(size=300)[ids])
    weights = random.exponential(size=1200) + 0.1 if rows == "weights" else None
    if kind == "survival" and rows != "plain":  # lifelines' sandwich does not allow for ties
        y["time"] += random.random(1200)
    model = fitted(kind, X, y, sites, STRATA if has_strata else FORMULA, exact=True, sample_weight=weights, ids=ids)
    assert_agrees(kind, model, pooled(kind, terms_of(X), y, sites if has_strata else None, weights, ids))
    assert model.forest_.estimates.inference.is_sandwich == (rows != "plain")


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("n_trees", [0, 5])
def test_eight_exchanges_are_enough_and_trees_leave_the_regression_as_it_is(kind, n_trees, tmp_path):
    X, y, sites = patients(kind, 1500, 1)
    (study := tmp_path / "study.toml").write_text(STUDIES[kind])
    model = fitted(kind, X, y, sites, exact=True, study=study, exchanges=8, n_estimators=n_trees)
    assert_agrees(kind, model, pooled(kind, terms_of(X), y))


def test_tied_times_follow_efrons_rule():
    X, y, sites = patients("survival", 3000, 2)
    y["time"] = np.ceil(y["time"] / 300) / 12
    assert_agrees("survival", fitted("survival", X, y, sites, exact=True), pooled("survival", terms_of(X), y))


def test_each_competing_cause_has_its_own_regression():
    X, y, sites = patients("survival", 2000, 3)
    y["event"] *= np.random.default_rng(0).choice([1, 2], len(y), p=[0.7, 0.3])
    terms = fitted("survival", X, y, sites, exact=True).forest_.coefficients
    for cause in 1, 2:
        expected, errors = pooled("survival", terms_of(X), y.assign(event=y["event"] == cause))
        own = {one.term: one.estimate for one in terms if one.output == str(cause)}
        np.testing.assert_allclose([own[name] for name in EFFECTS] / errors, expected / errors, atol=0.05)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_long_tail_is_not_capped(kind):
    X, y, sites = patients(kind, 1500, 4)
    model = fitted(kind, X.assign(crp=X["crp"] ** 2), y, sites, "crp + age", exact=True)
    assert_agrees(kind, model, pooled(kind, np.column_stack([X["crp"] ** 2, X["age"]]), y), ["crp", "age"])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_incomplete_rows_get_a_flag_or_are_left_out_and_counted(kind):
    X, y, sites = patients(kind, 1500, 5)
    random = np.random.default_rng(0)
    no_crp, no_grade = random.random(1500) < 0.1, random.random(1500) < 0.1
    gappy = X.assign(crp=X["crp"].mask(no_crp), bmi=X["bmi"].mask(no_crp), grade=X["grade"].mask(no_grade))
    kept, terms = ~(no_crp | no_grade), terms_of(gappy)
    dropping = fitted(kind, gappy, y, sites, exact=True, incomplete="drop")
    assert_agrees(kind, dropping, pooled(kind, terms[kept], y[kept]))
    inference = dropping.forest_.estimates.inference
    assert (inference.rows, inference.left_out) == (kept.sum(), (~kept).sum())
    with pytest.warns(Notice, match=f"takes the median .* {no_crp.sum()} in 'crp'"):
        dropping.predict(gappy)

    flagging = fitted(kind, gappy, y, sites, exact=True)
    expected = pooled(kind, np.column_stack([np.nan_to_num(terms), no_crp, no_grade]), y)
    assert_agrees(kind, flagging, [one[: len(EFFECTS)] for one in expected])
    notes = {one.term: one.note for one in flagging.forest_.coefficients if one.note}
    assert notes == {"bmi (missing)": "not estimable: collinear with other terms"}


def test_the_reference_is_the_studys_or_else_its_first_level(tmp_path):
    X, y, sites = patients("classes", 900)
    plain = found(fitted("classes", X, y, sites, "grade", exact=True), ["grade = b", "grade = c"])[0]
    for rule in 'reference = "C"', 'levels = ["c", "a", "b"]':
        (study := tmp_path / "study.toml").write_text(f'label = "y"\n[columns.grade]\n{rule}')
        model = fitted("classes", X, y, sites, "grade", exact=True, study=study)
        assert {one.reference for one in model.forest_.coefficients[1:]} == {"c"}
        np.testing.assert_allclose(found(model, ["grade = a", "grade = b"])[0], [-plain[1], plain[0] - plain[1]], 1e-6)


@pytest.mark.parametrize("positive", [0, 1])
def test_risks_and_their_intervals_are_those_of_statsmodels(positive, tmp_path):
    X, y, sites = patients("classes", 900, 6)
    fitted("classes", X, y, sites, exact=True, positive=positive).save(tmp_path / "m.forest")
    model, terms = load(tmp_path / "m.forest"), sm.add_constant(terms_of(X))
    expected = sm.GLM(y == positive, terms, sm.families.Binomial()).fit().get_prediction(terms)
    np.testing.assert_allclose(model.predict_proba(X)[:, positive], expected.predicted_mean, atol=1e-7)
    np.testing.assert_allclose(model.predict_interval(X, 0.9), expected.conf_int(alpha=0.1), atol=1e-6)


def test_a_linear_regression_has_t_intervals_f_tests_and_prediction_intervals():
    X, y, sites = patients("number", 600, 7)
    model, ols = fitted("number", X, y, sites, exact=True), sm.OLS(y.to_numpy(), sm.add_constant(terms_of(X))).fit()
    terms = {one.term: one for one in model.forest_.coefficients}
    own = np.array([[terms[name].low, terms[name].high, terms[name].p_value] for name in ["(intercept)", *EFFECTS]])
    np.testing.assert_allclose(own, np.column_stack([ols.conf_int(), ols.pvalues]), atol=1e-5)
    [grade] = model.forest_.estimates.joint_tests()
    assert grade.p_value == pytest.approx(ols.f_test(np.eye(11)[5:7]).pvalue, rel=1e-4)
    low, high = model.predict_interval(X, 0.8).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.8, abs=0.03)


def test_survival_is_that_of_lifelines():
    X, y, sites = patients("survival", 1500, 8)
    model, table = fitted("survival", X, y, sites, exact=True), pd.DataFrame(terms_of(X)).rename(columns=str)
    times = model.forest_.outcome.times[2:-3]
    expected = CoxPHFitter().fit(table.join(y), "time", "event").predict_survival_function(table[:50], np.floor(times))
    np.testing.assert_allclose(model.predict_survival(X[:50], times), expected.T, atol=0.006)


def test_intervals_of_survival_and_incidence_are_as_wide_as_the_predictions_vary():
    def run(seed):
        X, y, sites = patients("survival", 600, seed)
        y["event"] *= np.random.default_rng(seed).choice([1, 2], len(y), p=[0.7, 0.3])
        forest = fitted("survival", X, y, sites, "age + log(crp)", exact=True).forest_
        rows = ESTIMATORS["survival"]()._adopt(forest)._rows(pd.DataFrame({"age": [50, 75], "crp": [2.0, 6.0]}))
        columns = forest.risk_outputs(0.95, [500]).columns(forest.predicted(rows, with_errors=True))
        names = "survival_500", "incidence_1_500", "incidence_2_500"
        return [[columns[name + end] for name in names] for end in ("", "_lower", "_upper")]

    values, low, high = np.moveaxis([run(seed) for seed in range(80)], 1, 0)
    assert ((low < values) & (values < high)).all()
    np.testing.assert_allclose((high - low).mean(axis=0) / 3.92, values.std(axis=0), rtol=0.25)


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("age + months", "collinear: months follows from age"),
        ("age + rcs(age, 3)", "has age twice"),
        ("age + year", "'year' is the same in all rows"),
        ("age + beds + strata(site)", "beds is the same in all rows within each site"),
        ("age + leak", "separation: by leak"),
        ("age + ward", "separation: by ward = day"),
        ("log(diabetes)", r"has no logarithm.*log\(diabetes \+ 1\)"),
        ("typo", "10,000 standard deviations"),
    ],
)
def test_what_cannot_be_estimated_is_named(formula, said):
    X, y, sites = patients("classes", 600, 9)
    ward = np.where((y == 0) & (X["age"] > 70), "day", "acute")
    typo = np.append(X["bmi"][1:], 1e12)
    X = X.assign(months=X["age"] * 12, year=2020, beds=sites * 100, leak=y + X["bmi"] / 100, ward=ward, typo=typo)
    with pytest.raises(DataError, match=said):
        fitted("classes", X, y, sites, formula, exact=True)


def test_a_flag_whose_rows_have_one_outcome_leaves_the_other_estimates_right():
    X, y, sites = patients("classes", 900, 10)
    is_missing = np.isin(np.arange(900), np.flatnonzero(y == 0)[:4])
    with pytest.warns(Notice, match="separation: the rows with bmi .missing."):
        model = fitted("classes", X.assign(bmi=X["bmi"].mask(is_missing)), y, sites, exact=True)
    assert_agrees("classes", model, pooled("classes", terms_of(X)[~is_missing], y[~is_missing]))
    assert model.predict_proba(X.assign(bmi=np.nan))[:, 1].mean() == pytest.approx(y.mean(), abs=0.03)


@pytest.mark.parametrize(
    ("formula", "classes", "said"),
    [
        ("agee", 2, "'agee', which is not among the features: age"),
        ("log(sex)", 2, "which holds text"),
        ("relapse ~ age", 2, "The outcome is 'y'"),
        ("age", 3, "needs two classes"),
    ],
)
def test_a_formula_that_does_not_fit_the_table_is_refused(formula, classes, said):
    X, y, sites = patients("classes", 300)
    with pytest.raises(SettingsError, match=said):
        fitted("classes", X, y + (classes > 2) * X["diabetes"].rename("y"), sites, formula)


def test_trees_add_what_the_formula_lacks_and_a_warm_start_keeps_it():
    X, y, sites = patients("number", 3000, 11)
    y += 3 * (X["bmi"] > 30)
    alone = fitted("number", X[:2000], y[:2000], sites[:2000], "age + log(crp)", exact=True)
    model = fitted("number", X[:2000], y[:2000], sites[:2000], "age + log(crp)", exact=True, n_estimators=10)
    assert alone.forest_.schema.names == ["age", "crp"]
    assert model.score(X[2000:], y[2000:]) > alone.score(X[2000:], y[2000:]) + 0.2
    model.set_params(n_estimators=20, warm_start=True).fit(X[:2000], y[:2000], sites=sites[:2000])
    np.testing.assert_allclose(model.forest_.linear_start().predict(model._rows(X))[:, 0], alone.predict(X), atol=1e-6)
    assert model.score(X[2000:], y[2000:]) > alone.score(X[2000:], y[2000:]) + 0.2


def test_explanations_tell_values_in_one_bin_apart():
    X, y, sites = patients("number", 600, 12)
    model = fitted("number", X, y, sites, "pressure + bmi", exact=True)
    slopes, columns = found(model, ["pressure", "bmi"])[0], X[["pressure", "bmi"]]
    expected = (columns[:20] - columns[20:40].mean()) * slopes
    np.testing.assert_allclose(model.explain(X[:20], X[20:40]).values, expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["classes", "number"])
def test_the_outcome_of_arrays_may_have_any_name(kind):
    X, y, sites = patients(kind, 300)
    model = fitted(kind, X[["age"]].to_numpy(), y.to_numpy(), sites, "died ~ x0", exact=True)
    assert_agrees(kind, model, pooled(kind, X[["age"]].to_numpy(), y), ["x0"])


def test_a_date_counts_in_years_as_the_equation_says():
    X, y, sites = patients("number", 300)
    days = 15000 + 100 * X["age"]
    model = fitted("number", pd.DataFrame({"seen": pd.to_datetime(days, unit="D")}), y, sites, "seen", exact=True)
    said = " ".join(WrittenEquation.of(model.forest_).about_equation())
    first, year = map(float, re.search(r"counts as (\d+), plus the days .* divided by ([\d.]+)\.", said).groups())
    assert_agrees("number", model, pooled("number", (first + days / year).to_numpy()[:, None], y), ["seen"])
