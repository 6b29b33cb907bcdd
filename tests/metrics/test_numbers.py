import numpy as np
import pytest
import statsmodels.api as sm
from scored_rows import metrics_of, scored_numbers
from sklearn import metrics

from relayforest.evaluation.layout import ScoreLayout
from relayforest.metrics.scored import Scored
from relayforest.outcomes.number.evaluator import NumberEvaluator

EVALUATOR, ROWS = scored_numbers(3000)


@pytest.mark.parametrize(("n_sites", "floor"), [(None, 1), (3, 1), (30, 3)])
def test_the_metrics_are_scikit_learns(n_sites, floor):
    ours, truth = metrics_of(EVALUATOR, ROWS, n_sites, floor), ROWS.truth
    (guess, low, high), start = ROWS.predictions.T, ROWS.linear.predictions[:, 0]
    scorers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    for score, estimate, versus in zip(scorers, (ours.rmse, ours.mae, ours.r_squared), ours.linear, strict=True):
        assert (estimate.value, versus.forest) == pytest.approx((score(truth, guess),) * 2)
        assert versus.linear == pytest.approx(score(truth, start))
    assert ours.coverage.value == pytest.approx(np.mean((low <= truth) & (truth <= high)), abs=(floor - 1) / 1000)
    assert (ours.mean, ours.mean_prediction, ours.interval_width) == pytest.approx((truth.mean(), guess.mean(), 18))
    fit = sm.OLS(truth, sm.add_constant(guess)).fit(cov_type="HC0")
    assert ours.calibration_slope.value == pytest.approx(fit.params[1])
    ends = [ours.calibration_slope.low, ours.calibration_slope.high]
    assert ends == pytest.approx(fit.conf_int()[1], abs=3e-3 if n_sites == 30 else 1e-3)
    assert ours.calibration_intercept.value == pytest.approx(np.mean(truth - guess), abs=1e-5)


def test_the_calibration_curve_is_that_of_the_rows():
    curve = metrics_of(EVALUATOR, ROWS).calibration
    for point, rows in zip(curve, np.split(np.argsort(ROWS.predictions[:, 0]), 10), strict=True):
        assert (point.mean_risk, point.observed) == pytest.approx(
            (ROWS.predictions[rows, 0].mean(), ROWS.truth[rows].mean())
        )
    for exact, floored in zip(curve, metrics_of(EVALUATOR, ROWS, 10, 3).calibration, strict=True):
        assert floored.observed - floored.mean_risk == pytest.approx(exact.observed - exact.mean_risk, abs=0.7)
        assert floored.high - floored.low == pytest.approx(exact.high - exact.low, rel=0.45)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_an_outlier_survives_the_sums_in_any_unit(unit):
    truth = ROWS.truth * unit
    truth[0] *= 1e5
    ours = metrics_of(NumberEvaluator(48 * unit, 11 * unit), Scored(ROWS.predictions * unit, truth), 3, 3)
    assert ours.rmse.value / metrics.root_mean_squared_error(truth, ROWS.predictions[:, 0] * unit) == pytest.approx(1)
    assert ours.rmse.high > 1.5 * ours.rmse.value


@pytest.mark.parametrize("n_sites", [None, 2])
def test_constant_values_leave_what_they_do_not_define(n_sites):
    evaluator, rows = NumberEvaluator(48, 11), ROWS.take(np.arange(40))._replace(linear=None)
    for value in np.linspace(1, 90, 20):  # the rounding of the sites' sums leaves some of these a variance
        assert metrics_of(evaluator, rows._replace(truth=np.full(40, value)), n_sites).r_squared is None
    assert metrics_of(evaluator, rows._replace(predictions=np.full((40, 3), 7.3)), n_sites).calibration_slope is None
    assert metrics_of(evaluator, rows.take(np.arange(1)), n_sites).rmse.high == np.inf


def test_too_few_people_for_their_moments_give_nothing():
    assert not ScoreLayout(EVALUATOR).encode(ROWS.take(np.arange(9)), 3).any()
    assert ScoreLayout(EVALUATOR).encode(ROWS.take(np.arange(10)), 3).any()
