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


def estimates_of(model):
    found = {(one.feature, one.level): one.estimate for one in model.forest_.coefficients}
    return np.array([found[term] for term in EFFECTS])


def pooled_regression(kind, X, y):
    if kind == "survival":
        cox = CoxPHFitter().fit(pd.DataFrame(terms_of(X)).join(y), "time", "event")
        return cox.params_.to_numpy(), cox.standard_errors_.to_numpy()
    design = sm.add_constant(terms_of(X))
    found = sm.Logit(y, design).fit(disp=False) if kind == "classes" else sm.OLS(y, design).fit()
    return found.params[1:], found.bse[1:]


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_exact_start_is_near_the_pooled_regression_and_claims_no_errors(kind):
    X, y = made_up(kind, 4000)
    model, (expected, errors) = fit(kind, X, y, exact=True, n_estimators=1), pooled_regression(kind, X, y)
    np.testing.assert_allclose(estimates_of(model) / errors, expected / errors, atol=0.5)
    assert np.isnan([one[5:9] for one in model.forest_.coefficients]).all()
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
    of_one, of_zero = (estimates_of(fit("classes", X, y, exact=True, positive=one)) for one in (None, 0))
    assert of_one[0] > 0
    np.testing.assert_allclose(of_zero, -of_one)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("n_trees", [0, 1])
def test_under_noise_estimates_are_drawn_in_a_little(kind, n_trees):
    truth = np.array([*EFFECTS.values()])
    found = np.array([estimates_of(fit(kind, *made_up(kind, 2000, seed), n_estimators=n_trees)) for seed in range(12)])
    assert 0.75 < np.mean(found[:, truth != 0] / truth[truth != 0]) < 1.08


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
