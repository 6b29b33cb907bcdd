"""Each outcome's arithmetic against plain formulas."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.special import softmax
from sksurv.metrics import concordance_index_censored

from relayforest.errors import SettingsError
from relayforest.metrics.concordance import concordance
from relayforest.outcomes import Classes, Number, Survival
from relayforest.tables.table import Levels, Numbers, Times

N = 60
RANDOM = np.random.default_rng(0)
GRID = np.array([1.0, 2.5, 3, 5, 8, 13])
TIMES = np.append([0, 0, 2.5, 13, 20, 20], RANDOM.uniform(0, 14, N - 6).round())  # with ties, and past the grid
CODES = np.append([1, 0, 2, 1, 1, 0], RANDOM.integers(0, 3, N - 6)).astype(np.int32)
CAUSES = Survival(GRID, RANDOM.uniform(0.02, 0.3, (2, 6)))
CASES = {
    "two classes": (Classes(2), Levels(CODES % 2, ("a", "b")), ("a", "b")),
    "three classes": (Classes(3), Levels(CODES, ("a", "b", "c")), ("a", "b", "c")),
    "number": (Number(5.0, 3.0, 0.0, 15.0), Numbers(TIMES), ()),
    "survival": (Survival(GRID, CAUSES.hazards[:1]), Times(TIMES, Levels(CODES % 2, ("0", "1"))), ("1",)),
    "causes": (CAUSES, Times(TIMES, Levels(CODES, ("0", "1", "2"))), ("1", "2")),
}


def scores_for(outcome):
    return np.random.default_rng(1).normal(0, 0.7, (N, outcome.n_outputs))


@pytest.mark.parametrize("name", CASES)
def test_a_residual_is_the_slope_of_the_loss_and_the_curvature_is_that_of_the_residual(name):
    outcome, labels, classes = CASES[name]
    scores, target, steps = scores_for(outcome), outcome.target(labels, classes), 1e-4 * np.eye(outcome.n_outputs)

    def falls(of):
        return np.stack([(of(scores - step) - of(scores + step)) / 2e-4 for step in steps], axis=1)

    residuals = outcome.residuals(scores, target)
    np.testing.assert_allclose(residuals.values, falls(lambda at: outcome.losses(at, target)), atol=1e-5)
    bends = np.einsum("ijj->ij", falls(lambda at: outcome.residuals(at, target).values))[:, : outcome.n_linear]
    expected = bends.sum(axis=1) / 2 if name == "three classes" else bends.max(axis=1)
    np.testing.assert_allclose(residuals.curvature, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["two classes", "three classes"])
def test_the_loss_of_classes_is_that_of_their_probabilities(name):
    outcome, labels, classes = CASES[name]
    scores = scores_for(outcome)
    expected = softmax(np.pad(scores, ((0, 0), (len(classes) - outcome.n_outputs, 0))), axis=1)
    np.testing.assert_allclose(outcome.predict(scores), expected)
    losses = outcome.losses(scores, outcome.target(labels, classes))
    np.testing.assert_allclose(losses, -np.log(expected[np.arange(N), labels.codes]))
    np.testing.assert_allclose(outcome.predict(outcome.start(expected[0])[None]), expected[:1])


@pytest.mark.parametrize("name", CASES)
def test_wild_scores_give_finite_sums(name):
    outcome, labels, classes = CASES[name]
    scores, target = (1e4 * scores_for(outcome)).astype(np.float32), outcome.target(labels, classes)
    for values in *outcome.residuals(scores, target), outcome.losses(scores, target), outcome.predict(scores):
        assert np.isfinite(values).all()


def plain_hazards(row_scores, time):
    """The cumulative hazard of each cause in each interval, for one row up to this time."""
    tilts = np.linspace(-0.8, 0.8, 4)[[0, 0, 1, 2, 2, 3]]
    passed = [np.clip((time - start) / (end - start), 0, 1) for start, end in zip([0, *GRID], GRID, strict=False)]
    return CAUSES.hazards * np.exp(row_scores[:2, None] + row_scores[2:, None] * tilts) * passed


def test_the_summary_of_survival_is_the_events_that_happened_and_those_expected():
    scores, factors = scores_for(CAUSES), np.random.default_rng(2).random(N)
    rows = np.zeros((N, 2, 2, 6))
    for row, (time, code) in enumerate(zip(TIMES, CODES, strict=True)):
        if code and time <= GRID[-1]:
            rows[row, 0, code - 1, np.sum(time > GRID)] = 1
            if time in (0, *GRID):  # an event at an interval's end counts as half way through it
                time = np.convolve([0, *GRID], [0.5, 0.5], "valid")[np.sum(time > GRID)]
        rows[row, 1] = plain_hazards(scores[row], time)
    summary, rows = CAUSES.summary(scores, CAUSES.target(*CASES["causes"][1:]), np.zeros(N, bool)), rows.reshape(N, -1)
    np.testing.assert_allclose(summary.add_up(factors), factors @ rows, rtol=1e-6)
    lengths = np.linalg.norm(rows, axis=1)
    assert ((lengths <= summary.lengths) & (summary.lengths <= 1.2 * lengths)).all()


def test_incidence_is_that_of_a_chain_with_these_hazards():
    scores, times = scores_for(CAUSES)[:8], [4, 0, 0.3, 2.5, 13, 99, 4]
    incidence, survival = CAUSES.incidence(scores, times), CAUSES.survival(scores, times)
    for row, column in np.ndindex(survival.shape):
        state = np.array([1.0, 0, 0])
        for one, other in plain_hazards(scores[row], times[column]).T:
            state = state @ expm(np.array([[-one - other, one, other], [0, 0, 0], [0, 0, 0]]))
        np.testing.assert_allclose([survival[row, column], *incidence[row, column]], state, atol=1e-7)


@pytest.mark.parametrize("times", [[-1], [np.nan], ["soon"], [[1, 2]], None], ids=str)
def test_times_that_are_none_are_refused(times):
    with pytest.raises(SettingsError, match="numbers of at least 0"):
        CAUSES.survival(scores_for(CAUSES), times)


def test_an_interval_is_normal_at_first_and_then_has_the_residuals_quantiles():
    outcome, values = Number(0.0, 1.0, -99.0, 99.0), np.random.default_rng(0).laplace(size=20_000)
    np.testing.assert_allclose(outcome.interval(np.ones((1, 1)), 0.5), [[1 - 0.674, 1 + 0.674]], atol=0.02)
    summary = outcome.summary(np.zeros((20_000, 1)), outcome.target(Numbers(values), ()), np.arange(20_000) % 2 == 0)
    outcome = outcome.refitted(summary.add_up(np.ones(20_000)), 0.0)
    for level in 0.5, 0.9, 0.99:
        assert np.mean(abs(values) < outcome.interval(np.zeros((1, 1)), level)[0, 1]) == pytest.approx(level, abs=0.015)


@pytest.mark.parametrize("decimals", [0, 1, 6])
@pytest.mark.parametrize("n_rows", [5, 700])
def test_the_c_index_is_scikit_survivals_with_ties_in_times_and_in_risks(n_rows, decimals):
    random = np.random.default_rng(0)
    risks, events = random.normal(size=n_rows).round(decimals), random.random(n_rows) < 0.7
    times = random.exponential(3 * np.exp(-risks)).round(decimals)
    assert concordance(times, events, risks) == pytest.approx(concordance_index_censored(events, times, risks)[0])
    copies = random.integers(1, 4, n_rows)
    repeated = (np.repeat(values, copies) for values in (times, events, risks))
    assert concordance(times, events, risks, copies / 7) == pytest.approx(concordance(*repeated))
    assert np.isnan(concordance(times, events & False, risks))
