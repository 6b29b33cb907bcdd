"""Finding where values lie from counts with noise, and reading a covariance through noise."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relayforest.data.histogram import TARGET
from relayforest.data.schema import MAX_EDGES, Feature
from relayforest.protocol.schema.histograms import Histograms
from relayforest.protocol.training.regression.symmetric import denoised


def surveyed(columns, deviation, random, n_counts=7, name="x"):
    histograms = Histograms([Feature(name, "number")] * len(columns), [None] * len(columns), [64] * len(columns))
    for turn in range(n_counts):
        if turn:
            histograms.refine()
        edges = histograms.edges()
        assert all(len(own) <= MAX_EDGES and (np.diff(own) > 0).all() for own in edges)
        counts = [
            np.bincount(1 + own.searchsorted(x), minlength=len(own) + 2) for own, x in zip(edges, columns, strict=True)
        ]
        histograms.learn(
            [own + random.normal(0, deviation, len(own)) for own in counts], np.full(len(columns), deviation)
        )
        if not turn:
            histograms.find_whole_numbers(np.array([np.count_nonzero(x % 1) for x in columns]))
    return histograms.finished(len(columns[0]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from([0, 1, -1, 40, 1e6]), st.integers(-60, 60), st.sampled_from([0.0, 5.0]), st.integers(0, 99))
def test_a_columns_mean_and_spread_are_found_wherever_it_lies(center, power, deviation, seed):
    random = np.random.default_rng(seed)
    x = random.normal(center, 1, 2000) * 10.0**power
    [found] = surveyed([x], deviation, random)
    values, shares = (found.values - x.mean()) / x.std(), found.rows / found.rows.sum()
    assert (np.diff(found.bounds) > 0).all()
    assert abs(values @ shares) < 0.25
    assert 0.8 < np.sqrt(values**2 @ shares) < 1.5
    assert np.mean((x > found.bounds[0]) & (x <= found.bounds[-1])) > 0.97


def test_a_column_is_surveyed_beside_others_as_it_is_alone():
    random = np.random.default_rng(0)
    columns = [random.normal(size=900), random.integers(0, 3, 900) * 1.0, random.lognormal(9, 2, 900), np.zeros(900)]
    for together, column in zip(surveyed(columns, 0.0, random), columns, strict=True):
        [alone] = surveyed([column], 0.0, random)
        np.testing.assert_allclose(together.bounds, alone.bounds)
        np.testing.assert_allclose(together.rows, alone.rows, atol=1e-6)


def test_noise_seldom_widens_a_range_tenfold():
    random = np.random.default_rng(0)
    found = surveyed(list(random.normal(70, 10, (300, 500))), 8.0, random, 3)
    assert sum(np.ptp(one.bounds) > 600 for one in found) <= 3


@pytest.mark.parametrize(("n_zeros", "is_believed"), [(7, False), (20, True)])
def test_an_outcome_far_from_zero_needs_more_zeros_than_noise_could_give(n_zeros, is_believed):
    y = np.append(np.linspace(1e6, 1e6 + 5, 300), np.zeros(n_zeros))  # seven are 3.7 deviations over all counts
    [found] = surveyed([y], 5.0, SimpleNamespace(normal=lambda *_: 0.0), name=TARGET)
    assert (found.bounds[0] < 1e5) == is_believed


@pytest.mark.parametrize("signal", [0, 3, 30])
def test_a_matrix_is_nearer_to_the_truth_without_its_noise(signal):
    random = np.random.default_rng(0)
    directions, noise = np.linalg.qr(random.normal(size=(40, 3)))[0], random.normal(size=(40, 40))
    truth, noise = signal * directions @ directions.T, (noise + noise.T) / np.sqrt(2 * 40)
    assert np.linalg.norm(denoised(truth + noise, 40**-0.5)[0] - truth) < 0.7 * np.linalg.norm(noise)
