import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scored_rows import (
    MAKERS,
    counts_in,
    metrics_of,
    repeated,
    scored_classes,
    scored_numbers,
    scored_rows,
    scored_times,
)

from relayforest.errors import ProtocolError
from relayforest.evaluation.layout import ScoreLayout
from relayforest.metrics.groups import run_sizes, shown_count, split_rows
from relayforest.metrics.scored import Scored
from relayforest.outcomes.classes.evaluator import ClassEvaluator
from relayforest.outcomes.classes.tally import group_rows, tally_of

seeds = st.integers(0, 10_000)


def classes(n_classes):
    return ClassEvaluator(tuple(map(str, range(n_classes))))


def check_counts(evaluator, scored, floor, n_subgroups, seed, least_count):
    subgroups = np.random.default_rng(seed).integers(-1, n_subgroups, len(scored.truth) + 1)[scored.person()]
    layout, has_enough = ScoreLayout(evaluator, n_subgroups), scored.n_people() >= evaluator.least_people(floor)
    vector = layout.encode(scored, floor, subgroups)
    assert vector.any() == has_enough
    assert layout.decode(vector).spread.rows == len(scored.truth) * has_enough
    for block in range(n_subgroups + 1):
        counts = np.concatenate(counts_in(layout.decode(vector, block).sums))
        assert ((counts == 0) | (counts >= least_count)).all()


@settings(max_examples=150)
@given(st.integers(0, 80), st.integers(2, 5), st.integers(2, 10), st.integers(0, 3), st.floats(0, 6), seeds)
def test_every_count_of_classes_meets_the_floor(n_rows, n_classes, floor, n_subgroups, rarity, seed):
    check_counts(
        classes(n_classes), Scored(*scored_rows(n_rows, n_classes, seed, rarity)), floor, n_subgroups, seed, floor
    )


@settings(max_examples=150, deadline=None)
@given(
    st.sampled_from(MAKERS), st.integers(0, 60), st.integers(2, 12), st.integers(0, 2), st.sampled_from([1, 4]), seeds
)
def test_every_count_of_any_outcome_meets_the_floor_in_people(make, n_people, floor, n_subgroups, copies, seed):
    evaluator, scored = make(n_people, seed)
    check_counts(
        evaluator, repeated(scored, copies) if copies > 1 else scored, floor, n_subgroups, seed, floor * copies
    )


@given(st.integers(30, 90), st.integers(2, 6), st.integers(1, 9), seeds)
def test_parts_and_runs_hold_enough_people_whose_rows_differ(n_rows, floor, n_keys, seed):
    rng = np.random.default_rng(seed)
    people = np.r_[np.arange(floor), rng.geometric(0.2, n_rows - floor)]
    parts = split_rows(np.arange(n_rows), rng.geometric(1 / n_keys, n_rows), rng.random((n_rows, 2)), floor, people)
    runs = [run for part in parts for run in np.split(part, np.cumsum(run_sizes(part, floor, people))[:-1])]
    assert sorted(np.concatenate(runs)) == list(range(n_rows))
    assert min(len(set(people[run])) for run in runs) >= floor


def test_a_small_count_is_shown_as_none_or_enough_and_is_right_on_average():
    shown = [shown_count(np.arange(30) > 0, scored_numbers(30, seed)[1], 3) for seed in range(600)]
    assert set(shown) == {27, 30}
    assert np.mean(shown) == pytest.approx(29, abs=0.3)


@given(st.integers(10, 200), st.integers(2, 6), st.integers(2, 10), seeds)
def test_groups_keep_what_the_floor_allows(n_rows, n_classes, floor, seed):
    scored = Scored(*scored_rows(n_rows, n_classes, seed))
    groups = group_rows(scored, floor)
    assert groups.sizes.min() >= floor
    if n_classes > 2:
        np.testing.assert_allclose(groups.sizes @ groups.probabilities, scored.predictions.sum(axis=0))
    exact, floored = tally_of(scored)[0], tally_of(scored, floor)[0]
    assert abs(floored.confusion.trace() - exact.confusion.trace()) < n_classes * floor
    if not np.isin(exact.confusion.sum(axis=1), range(1, floor)).any():
        np.testing.assert_array_equal(floored.confusion.sum(axis=1), exact.confusion.sum(axis=1))
        assert floored.losses == pytest.approx(exact.losses)
    if not np.isin(exact.confusion, range(1, floor)).any():
        np.testing.assert_array_equal(floored.confusion, exact.confusion)


def test_a_lone_event_is_hidden_or_shown_as_a_group_and_is_right_on_average():
    truth = np.array([1] + [0] * 29)
    tallies = [tally_of(Scored(scored_rows(30, seed=seed, rarity=9)[0], truth), 3)[0] for seed in range(600)]
    events = [tally.confusion[1].sum() for tally in tallies]
    assert set(events) == {0, 3}
    assert np.mean(events) == pytest.approx(1, abs=0.25)
    hidden = [tally.losses[0] for tally, count in zip(tallies, events, strict=True) if count == 0]
    assert np.median(hidden) < 1  # the event's own loss is about 12


@pytest.mark.parametrize("make", MAKERS)
def test_asking_twice_gives_the_same_answer(make):
    evaluator, scored = make(40)
    np.testing.assert_array_equal(ScoreLayout(evaluator).encode(scored, 3), ScoreLayout(evaluator).encode(scored, 3))


@pytest.mark.parametrize(("n_classes", "rarity", "spread"), [(2, 0, 2), (2, 6, 2), (20, 0, 15)])
def test_the_floor_hardly_moves_the_total_of_many_small_sites(n_classes, rarity, spread):
    scored = Scored(*scored_rows(12_000, n_classes, rarity=rarity, spread=spread))
    exact, floored = metrics_of(classes(n_classes), scored), metrics_of(classes(n_classes), scored, 60, 3)
    assert floored.rows == exact.rows
    assert floored.accuracy.value == pytest.approx(exact.accuracy.value, abs=0.005)
    assert floored.auc.value == pytest.approx(exact.auc.value, abs=0.02)
    assert floored.classes[-1].rows == pytest.approx(exact.classes[-1].rows, rel=0.05)


@pytest.mark.parametrize(("rarity", "n_sites"), [(0, 180), (4, 60)])
def test_small_sites_do_not_flatter_the_auc_or_the_slope(rarity, n_sites):
    def auc_and_slope(*sites):
        """The mean of several tables, since the rounding in one is a matter of chance."""
        tables = (Scored(*scored_rows(9000, 2, seed, rarity, spread=1.3, overconfidence=2)) for seed in range(4))
        found = [metrics_of(classes(2), scored, *sites) for scored in tables]
        return np.mean([(one.auc.value, one.classes[1].calibration_slope.value) for one in found], axis=0)

    (auc, slope), (floored_auc, floored_slope) = auc_and_slope(), auc_and_slope(n_sites, 3)
    assert floored_auc == pytest.approx(auc, abs=0.003)
    assert floored_slope == pytest.approx(slope, rel=0.05)


@pytest.mark.parametrize("make", [scored_classes, scored_times])
def test_small_sites_favour_neither_the_forest_nor_its_linear_start(make):
    def figures(*sites):
        """The mean of several tables, since in one the rounding moves a difference by 0.003."""
        found = [metrics_of(*make(8000, seed), *sites).linear for seed in range(4)]
        return np.mean([[(one.forest, one.linear, one.difference.value) for one in each] for each in found], axis=0)

    exact, floored = figures(), figures(100, 3)
    assert floored[:, :2] == pytest.approx(exact[:, :2], abs=0.014)
    assert floored[:, 2] == pytest.approx(exact[:, 2], abs=0.011)


def test_subgroups_add_up_to_the_whole_and_a_tiny_one_is_in_the_whole_only():
    scored, subgroups = Scored(*scored_rows(302)), np.repeat([0, 1, 2], [200, 100, 2])
    layout = ScoreLayout(classes(2), 3)
    vector = layout.encode(scored, 3, subgroups)
    sizes = [layout.decode(vector, subgroup).spread.rows for subgroup in (0, 1, 2, None)]
    assert sizes in ([199, 100, 0, 302], [200, 99, 0, 302])
    second = layout.decode(layout.encode(scored, 1, subgroups), 1).sums
    np.testing.assert_array_equal(second.confusion, tally_of(scored.take(np.arange(200, 300)))[0].confusion)


def test_the_confusion_follows_a_given_prediction():
    probabilities, truth = scored_rows(3000)  # so that no cell is under the floor
    predicted = (probabilities[:, 1] >= 0.1) * 1
    ours = metrics_of(classes(2), Scored(probabilities, truth, predicted), 1, 3)
    assert np.sum(ours.confusion, axis=0)[1] == predicted.sum()


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("damage", [lambda v: v[:-1], lambda v: -v, lambda v: np.r_[v[0] + 1, v[1:]]])
def test_a_total_that_cannot_be_one_is_refused(make, damage):
    evaluator, scored = make(50)
    with pytest.raises(ProtocolError):
        ScoreLayout(evaluator).decode(damage(ScoreLayout(evaluator).encode(scored, 3)))
