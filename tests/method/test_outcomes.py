"""Each outcome's arithmetic against plain formulas."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.special import softmax
from sksurv.metrics import concordance_index_censored

from relayforest.data.table import Levels, Numbers
from relayforest.errors import SettingsError
from relayforest.outcomes.classes.model import Classes
from relayforest.outcomes.number.model import Number
from relayforest.outcomes.survival.censoring import c_index
from relayforest.outcomes.survival.labels import Times
from relayforest.outcomes.survival.model import Survival

N = 60
RANDOM = np.random.default_rng(0)
GRID = np.array([1.0, 2.5, 3, 5, 8, 13])
TIMES = np.append([0, 0, 2.5, 13, 20, 20], RANDOM.uniform(0, 14, N - 6).round())  # with ties, and past the grid
CODES = np.append([1, 0, 2, 1, 1, 0], RANDOM.integers(0, 3, N - 6)).astype(np.int32)
CAUSES = Survival(GRID, RANDOM.uniform(0.02, 0.3, (2, 6)))
PILED = Survival(GRID, CAUSES.hazards * 3, np.uint8([0, 1, 5]))
CASES = {
    "two classes": (Classes(2), Levels(CODES % 2, ("a", "b")), ("a", "b")),
    "three classes": (Classes(3), Levels(CODES, ("a", "b", "c")), ("a", "b", "c")),
    "number": (Number(5.0, 3.0, 0.0, 15.0), Numbers(TIMES), ()),
    "survival": (Survival(GRID, CAUSES.hazards[:1]), Times(TIMES, Levels(CODES % 2, ("0", "1"))), ("1",)),
    "causes": (CAUSES, Times(TIMES, Levels(CODES, ("0", "1", "2"))), ("1", "2")),
    "piles": (PILED, Times(TIMES, Levels(CODES, ("0", "1", "2"))), ("1", "2")),
}


def scores_for(outcome):
    return np.random.default_rng(1).uniform(-1.15, 1.15, (N, outcome.n_outputs))  # no hazard reaches its cap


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
    if name == "piles":  # there it errs on the side of short steps
        assert (residuals.curvature > expected - 1e-5).all()
    else:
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


def plain_hazards(outcome, row_scores, time):
    """The cumulative hazard of each cause in each interval, for one row up to this time."""
    tilts = np.linspace(-0.8, 0.8, 4)[[0, 0, 1, 2, 2, 3]]
    passed = [np.clip((time - start) / (end - start), 0, 1) for start, end in zip([0, *GRID], GRID, strict=False)]
    passed = [float(share > 0 or at == 0) if at in outcome.jumps else share for at, share in enumerate(passed)]
    return outcome.hazards * np.exp(row_scores[:2, None] + row_scores[2:, None] * tilts) * passed


@pytest.mark.parametrize("outcome", [CAUSES, PILED], ids=["steady", "piles"])
def test_the_summary_of_survival_is_the_events_less_those_expected_and_the_slope_of_those(outcome):
    scores, factors = scores_for(outcome), np.random.default_rng(2).random(N)
    rows = np.zeros((N, 2, 2, 6))
    for row, (time, code) in enumerate(zip(TIMES, CODES, strict=True)):
        if code and time <= GRID[-1]:
            rows[row, 0, code - 1, np.sum(time > GRID)] = 1
        hazards = plain_hazards(outcome, scores[row], time)
        expected, slopes, whole = hazards.copy(), hazards.copy(), hazards.sum(axis=0)
        for at in outcome.jumps[whole[outcome.jumps] > 0]:
            expected[:, at] *= (1 - np.exp(-whole[at])) / whole[at]
            slopes[:, at] *= np.exp(-whole[at])
        rows[row] += -expected, 0.5 * slopes
    summary = outcome.summary(scores, outcome.target(*CASES["causes"][1:]), np.zeros(N, bool), 0.5)
    rows = rows.reshape(N, -1)
    np.testing.assert_allclose(summary.add_up(factors), factors @ rows, atol=1e-5)
    lengths = np.linalg.norm(rows, axis=1)
    np.testing.assert_allclose(summary.norms, lengths, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("outcome", [CAUSES, PILED], ids=["steady", "piles"])
def test_incidence_is_that_of_a_chain_with_these_hazards(outcome):
    scores, times = scores_for(outcome)[:8], [4, 0, 0.3, 1, 1.01, 2.5, 13, 99, 4]
    incidence, survival = outcome.incidence(scores, times), outcome.survival(scores, times)
    for row, column in np.ndindex(survival.shape):
        state = np.array([1.0, 0, 0])
        for one, other in plain_hazards(outcome, scores[row], times[column]).T:
            state = state @ expm(np.array([[-one - other, one, other], [0, 0, 0], [0, 0, 0]]))
        np.testing.assert_allclose([survival[row, column], *incidence[row, column]], state, atol=1e-6)


def test_a_numbers_clip_holds_nearly_all_of_its_mean_and_not_only_of_its_rows():
    assert Number(0.0, 1.0, -5.0, 5.0).clip(1.0) == pytest.approx(1.4, abs=0.1)
    cost = Number(1.0, 10.0, 0.0, 100.0).with_spread(np.array([0.0, 100.0]), np.array([99.0, 1.0]))
    assert cost.clip(1.0) > 6  # the one row in a hundred that has a cost lies 9.9 deviations out


@pytest.mark.parametrize("times", [[-1], [np.nan], ["soon"], [[1, 2]], None], ids=str)
def test_times_that_are_none_are_refused(times):
    with pytest.raises(SettingsError, match="numbers of at least 0"):
        CAUSES.survival(scores_for(CAUSES), times)


def test_an_interval_is_normal_at_first_and_then_has_the_residuals_quantiles():
    outcome, values = Number(0.0, 1.0, -99.0, 99.0), np.random.default_rng(0).laplace(size=20_000)
    np.testing.assert_allclose(outcome.interval(np.ones((1, 1)), 0.5), [[1 - 0.674, 1 + 0.674]], atol=0.02)
    summary = outcome.summary(
        np.zeros((20_000, 1)), outcome.target(Numbers(values), ()), np.arange(20_000) % 2 == 0, 1.0
    )
    outcome = outcome.refitted(summary.add_up(np.ones(20_000)), 0.0, 1.0)
    for level in 0.5, 0.9, 0.99:
        assert np.mean(abs(values) < outcome.interval(np.zeros((1, 1)), level)[0, 1]) == pytest.approx(level, abs=0.025)


@pytest.mark.parametrize("decimals", [0, 1, 6])
@pytest.mark.parametrize("n_rows", [5, 700])
def test_the_c_index_is_scikit_survivals_with_ties_in_times_and_in_risks(n_rows, decimals):
    random = np.random.default_rng(0)
    risks, events = random.normal(size=n_rows).round(decimals), random.random(n_rows) < 0.7
    times = random.exponential(3 * np.exp(-risks)).round(decimals)
    times[0], events[1] = times[1] + 1, True  # so that some pair can be compared
    assert c_index(times, events, risks) == pytest.approx(concordance_index_censored(events, times, risks)[0])
    copies = random.integers(1, 4, n_rows)
    repeated = (np.repeat(values, copies) for values in (times, events, risks))
    assert c_index(times, events, risks, copies / 7) == pytest.approx(c_index(*repeated))
    assert np.isnan(c_index(times, events & False, risks))
