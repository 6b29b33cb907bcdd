"""The linear start against the regressions of other libraries on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter
from made_up_outcomes import EFFECTS, ESTIMATORS, fit, made_up, terms_of
from sklearn.linear_model import LogisticRegression

from relayforest import tuning
from relayforest.data.frames import as_table
from relayforest.forest.linear import LARGEST_VALUE
from relayforest.protocol.training.regression.design import centers_and_scales


def estimates_and_errors(model):
    found = {(one.feature, one.level): (one.estimate, one.error) for one in model.forest_.coefficients}
    return np.array([found[term] for term in EFFECTS]).T


def pooled_regression(kind, X, y):
    if kind == "survival":
        cox = CoxPHFitter().fit(pd.DataFrame(terms_of(X)).join(y), "time", "event")
        return cox.params_.to_numpy(), cox.standard_errors_.to_numpy()
    design = sm.add_constant(terms_of(X))
    found = sm.Logit(y, design).fit(disp=False) if kind == "classes" else sm.OLS(y, design).fit()
    return found.params[1:], found.bse[1:]


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_exact_start_is_the_pooled_regression_with_its_standard_errors(kind):
    X, y = made_up(kind, 4000)
    model = fit(kind, X, y, exact=True, n_estimators=1)
    (estimates, errors), (expected, expected_errors) = estimates_and_errors(model), pooled_regression(kind, X, y)
    np.testing.assert_allclose(estimates / errors, expected / errors, atol=0.5)
    np.testing.assert_allclose(errors, expected_errors, rtol=0.12)
    assert {one.reference for one in model.forest_.coefficients} == {None, "a"}


def test_an_exact_start_is_coxs_where_a_strong_effect_keeps_moving_the_baseline():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=2000)})
    y = pd.DataFrame({"time": random.weibull(2, 2000) * np.exp(-X["x"]), "event": True})
    (found,) = fit("survival", X, y, exact=True, n_estimators=1).forest_.coefficients
    assert found.estimate == pytest.approx(CoxPHFitter().fit(X.join(y), "time", "event").params_["x"], rel=0.04)


def test_an_exact_start_for_many_classes_is_the_multinomial_regression():
    X, values = made_up("number", 3000)
    y = pd.qcut(values, 4, labels=False)
    start = fit("classes", X, y, exact=True, n_estimators=1).forest_.linear_start()
    expected = LogisticRegression(C=1e6, solver="newton-cholesky").fit(terms_of(X), y).predict_proba(terms_of(X))
    assert abs(start.predict(as_table(X)) - expected).mean() < 0.012


def test_coefficients_are_log_odds_of_the_positive_class():
    X, y = made_up("classes", 1000)
    of_one, of_zero = (estimates_and_errors(fit("classes", X, y, exact=True, positive=one)) for one in (None, 0))
    assert of_one[0, 0] > 0
    np.testing.assert_allclose(of_zero, of_one * [[-1], [1]])


@pytest.mark.parametrize("kind", ["classes", "number"])  # the ridge draws a hazard ratio in too far for this
def test_under_noise_the_coefficients_intervals_hold_the_truth(kind):
    truth = np.array([*EFFECTS.values()])
    found = [estimates_and_errors(fit(kind, *made_up(kind, 2000, seed), n_estimators=1)) for seed in range(24)]
    misses = np.array([abs(estimates - truth) / errors for estimates, errors in found])
    assert np.mean(misses < 1.96) >= 0.8
    assert np.median(misses) > 0.25  # nor are they far too wide


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_under_noise_estimates_are_drawn_in_a_little_and_vary_by_their_standard_errors(kind):
    truth = np.array([*EFFECTS.values()])
    found = [estimates_and_errors(fit(kind, *made_up(kind, 2000, seed), n_estimators=1)) for seed in range(12)]
    estimates, errors = np.swapaxes(found, 0, 1)
    assert 0.75 < np.mean(estimates[:, truth != 0] / truth[truth != 0]) < 1.08
    assert 0.4 < np.sqrt(np.mean(estimates.var(axis=0, ddof=1) / np.mean(errors**2, axis=0))) < 1.4


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "noise"])
def test_each_competing_cause_has_the_standard_errors_of_its_own_regression(exact):
    X, y = made_up("survival", 4000)
    y["event"] *= np.random.default_rng(0).choice([1, 2], len(y), p=[0.8, 0.2])
    terms = fit("survival", X, y, exact=exact, n_estimators=1).forest_.coefficients
    for cause in 1, 2:
        errors = {(one.feature, one.level): one.error for one in terms if one.output == str(cause)}
        _, pooled = pooled_regression("survival", X, y.assign(event=y["event"] == cause))
        ratios = np.array([errors[term] for term in EFFECTS]) / pooled
        assert 0.8 < ratios.min() < ratios.max() < (1.2 if exact else 3)


def test_noise_hardly_ever_invents_missing_values():
    random = np.random.default_rng(0)
    X, y = pd.DataFrame(random.choice(["no", "yes"], (600, 80))).add_prefix("x"), random.normal(size=600)
    models = [fit("number", X, y, n_estimators=1, random_state=seed) for seed in range(6)]
    assert sum(one.level not in ("no", "yes") for model in models for one in model.forest_.coefficients) <= 4


def plain_center_and_scale(values, rows, sigma):
    each = np.repeat(values, rows)
    gaps = np.sort(abs(each - values[rows.argmax()]))[rows.max() :]
    tail = min(max(sigma / len(each), tuning.MIN_WINSORISED_SHARE), len(gaps) / len(each) / tuning.LARGE_RATIO)
    each = each.clip(*np.quantile(each, [tail, 1 - tail], method="inverted_cdf"))
    return each.mean(), max(each.std(), np.quantile(gaps, 0.5, method="inverted_cdf") / LARGEST_VALUE)


@pytest.mark.parametrize("sigma", [0.0, 40.3])
def test_all_columns_are_standardised_at_once_as_each_would_be_alone(sigma):
    random = np.random.default_rng(0)
    values = np.sort(random.lognormal(size=(12, 30)), axis=1) * 10.0 ** np.arange(-6, 6)[:, None]
    rows = (2 * random.integers(1, 90, values.shape) * (np.arange(30) < np.arange(8, 32, 2)[:, None])).astype(int)
    rows[::3, 0] += 20_000  # mostly one value
    rows[:, 1] += 1  # so that no quantile falls between two rows
    values *= rows > 0  # as a column with few bins is filled up
    expected = [plain_center_and_scale(*column, sigma) for column in zip(values, rows, strict=True)]
    np.testing.assert_allclose(np.transpose(centers_and_scales(values, rows, sigma)), expected)
