import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scored_rows import scored_rows

from relayforest.errors import ProtocolError
from relayforest.metrics import ScoreLayout, classifier_metrics, tally_rows
from relayforest.metrics.groups import group_rows

seeds = st.integers(0, 10_000)


@settings(max_examples=150)
@given(st.integers(0, 80), st.integers(2, 5), st.integers(2, 10), st.integers(0, 3), st.floats(0, 6), seeds)
def test_every_count_and_every_remainder_meets_the_floor(n_rows, n_classes, floor, n_subgroups, rarity, seed):
    probabilities, truth = scored_rows(n_rows, n_classes, seed, rarity)
    subgroups = np.random.default_rng(seed).integers(-1, n_subgroups, n_rows)
    layout = ScoreLayout(n_classes, n_subgroups)
    vector = layout.encode(probabilities, truth, floor, subgroups=subgroups)
    assert layout.decode(vector).n_rows == (n_rows if n_rows >= floor else 0)
    assert vector.any() == (n_rows >= floor)
    for block in range(n_subgroups + 1):
        tally = layout.decode(vector, block)
        counts = [tally.confusion.ravel()]
        for position, (risks, events, others) in enumerate(tally.histograms):
            # A risk above a half lies inside the count of rows that are predicted to have the class.
            hits, called = tally.confusion[position, position], tally.confusion[:, position].sum()
            counts += [events, others]
            if n_classes == 2:
                counts.append([abs(hits - events[risks > 0.5].sum()), abs(called - hits - others[risks > 0.5].sum())])
        counts = np.concatenate(counts)
        assert ((counts == 0) | (counts >= floor)).all()


@given(st.integers(10, 200), st.integers(2, 6), st.integers(2, 10), seeds)
def test_groups_keep_what_the_floor_allows(n_rows, n_classes, floor, seed):
    probabilities, truth = scored_rows(n_rows, n_classes, seed)
    groups = group_rows(probabilities, truth, probabilities.argmax(axis=1), floor)
    assert groups.sizes.min() >= floor
    if n_classes > 2:
        np.testing.assert_allclose(groups.sizes @ groups.probabilities, probabilities.sum(axis=0))
    exact, floored = tally_rows(probabilities, truth), tally_rows(probabilities, truth, floor)
    assert abs(floored.confusion.trace() - exact.confusion.trace()) < 2 * floor
    if not np.isin(exact.confusion.sum(axis=1), range(1, floor)).any():
        np.testing.assert_array_equal(floored.confusion.sum(axis=1), exact.confusion.sum(axis=1))
        assert (floored.log_loss, floored.squared_error) == pytest.approx((exact.log_loss, exact.squared_error))
    if not np.isin(exact.confusion, range(1, floor)).any():
        np.testing.assert_array_equal(floored.confusion, exact.confusion)


def test_a_lone_event_is_hidden_or_shown_as_a_group_and_is_right_on_average():
    truth = np.array([1] + [0] * 29)
    tallies = [tally_rows(scored_rows(30, seed=seed, rarity=9)[0], truth, floor=3) for seed in range(600)]
    events = [tally.confusion[1].sum() for tally in tallies]
    assert set(events) == {0, 3}
    assert np.mean(events) == pytest.approx(1, abs=0.15)
    hidden = [tally.log_loss for tally, count in zip(tallies, events, strict=True) if count == 0]
    assert np.median(hidden) < 1  # the event's own loss is about 12


def test_asking_twice_gives_the_same_answer():
    rows = scored_rows(40, 6)
    np.testing.assert_array_equal(ScoreLayout(6).encode(*rows, 3), ScoreLayout(6).encode(*rows, 3))


@pytest.mark.parametrize(("n_classes", "rarity", "spread"), [(2, 0, 2), (2, 6, 2), (20, 0, 15)])
def test_the_floor_hardly_moves_the_total_of_many_small_sites(n_classes, rarity, spread):
    probabilities, truth = scored_rows(12_000, n_classes, rarity=rarity, spread=spread)
    layout, names = ScoreLayout(n_classes), list(map(str, range(n_classes)))
    total = sum(layout.encode(probabilities[k::60], truth[k::60], 3) for k in range(60))
    exact, floored = (
        classifier_metrics(tally_rows(probabilities, truth), names),
        classifier_metrics(layout.decode(total), names),
    )
    assert floored.rows == exact.rows
    assert floored.accuracy.value == pytest.approx(exact.accuracy.value, abs=0.002)
    assert floored.auc.value == pytest.approx(exact.auc.value, abs=0.02)
    assert floored.classes[-1].rows == pytest.approx(exact.classes[-1].rows, rel=0.05)


@pytest.mark.parametrize(("rarity", "n_sites"), [(0, 180), (4, 60)])
def test_small_sites_do_not_flatter_the_auc_or_the_slope(rarity, n_sites):
    probabilities, truth = scored_rows(9000, rarity=rarity, spread=1.3, overconfidence=2)
    layout = ScoreLayout(2)
    total = sum(layout.encode(probabilities[k::n_sites], truth[k::n_sites], 3) for k in range(n_sites))
    exact, floored = (
        classifier_metrics(tally, "ab") for tally in (tally_rows(probabilities, truth), layout.decode(total))
    )
    assert floored.auc.value == pytest.approx(exact.auc.value, abs=0.003)
    slopes = [figures.classes[1].calibration_slope.value for figures in (floored, exact)]
    assert slopes[0] == pytest.approx(slopes[1], rel=0.05)


def test_subgroups_add_up_to_the_whole_and_a_tiny_one_is_in_the_whole_only():
    probabilities, truth = scored_rows(302)
    subgroups = np.repeat([0, 1, 2], [200, 100, 2])
    layout = ScoreLayout(2, 3)
    vector = layout.encode(probabilities, truth, 3, subgroups=subgroups)
    sizes = [layout.decode(vector, subgroup).n_rows for subgroup in (0, 1, 2, None)]
    assert sizes in ([199, 100, 0, 302], [200, 99, 0, 302])
    vector = layout.encode(probabilities, truth, 1, subgroups=subgroups)
    np.testing.assert_array_equal(
        layout.decode(vector, 1).confusion, tally_rows(probabilities[200:300], truth[200:300]).confusion
    )


def test_the_confusion_follows_a_given_prediction():
    probabilities, truth = scored_rows(300)
    layout, predicted = ScoreLayout(2), (probabilities[:, 1] >= 0.1) * 1
    assert layout.decode(layout.encode(probabilities, truth, 3, predicted)).confusion[:, 1].sum() == predicted.sum()


@pytest.mark.parametrize("damage", [lambda v: v[:-1], lambda v: -v, lambda v: np.r_[v[0] + 1, v[1:]]])
def test_a_total_that_cannot_be_one_is_refused(damage):
    with pytest.raises(ProtocolError):
        ScoreLayout(2).decode(damage(ScoreLayout(2).encode(*scored_rows(50), 3)))
