"""An existing score beside the model, against references that are written out or come from other libraries."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines.utils import concordance_index
from msgspec.structs import replace
from scored_rows import HORIZONS, MAKERS, counts_in, repeated, scored_classes, scored_numbers, scored_times
from sklearn.metrics import mean_absolute_error, r2_score, roc_auc_score, root_mean_squared_error
from sksurv.metrics import concordance_index_ipcw, cumulative_dynamic_auc
from sksurv.util import Surv

from relayforest.errors import ProtocolError, SettingsError
from relayforest.evaluation.layout import ScoreLayout
from relayforest.metrics.existing_score import ExistingScore, check_quantiles, grid_through, rough_quantiles
from relayforest.metrics.intervals import Z_95
from relayforest.metrics.marks import marked
from relayforest.metrics.score_ranks import ScoreRanks

SCALES = {
    "probability": lambda z: 1 / (1 + np.exp(3 - z)),
    "points": lambda z: np.round(2 * z).clip(0),
    "flag": lambda z: (z > 0.5) * 1.0,
    "far from 0": lambda z: 1e9 + z,
    "tiny and skewed": lambda z: 1e-12 * np.exp(3 * z),
}
seeds = st.integers(0, 10_000)


def with_score(make, n_rows, seed=0, scale="points", missing=0.0):
    """The score knows part of what the regression does. For a number it is a worse prediction."""
    (evaluator, scored), random = make(n_rows, seed), np.random.default_rng(seed + 1)
    start, noise = scored.linear.predictions, random.normal(size=n_rows)
    if make is scored_numbers:
        score = start[:, 0] + 3 + 9 * noise
    else:
        score = SCALES[scale](
            (np.log(start[:, 1] / start[:, 0]) if make is scored_classes else start[:, 0]) + noise / 2
        )
    score[random.random(n_rows) < missing] = np.nan
    return replace(evaluator, against=ExistingScore("score")), scored._replace(against=score)


def exact(evaluator, scored):
    return evaluator.exact_metrics(scored).against


def layout_for(evaluator, parts, floor, n_subgroups=0):
    grid = grid_through(rough_quantiles(part.against, part.person(), floor) for part in parts)
    return ScoreLayout(replace(evaluator, against=replace(evaluator.against, grid=grid)), n_subgroups)


def from_sites(evaluator, scored, n_sites, floor):
    parts = [scored.take(np.flatnonzero(scored.person() % n_sites == site)) for site in range(n_sites)]
    layout = layout_for(evaluator, parts, floor)
    total = sum(layout.encode(part, floor) for part in parts)
    metrics = layout.evaluator.metrics(layout.decode(total), floor)
    return marked(layout.evaluator.with_score(metrics, layout.decode_paired(total)), layout.whole_counts(total))


def error_of(one):
    return (one.difference.high - one.difference.low) / (2 * Z_95)


def delong_error(truth, one, other):
    def wins(values):
        return (np.sign(values[truth == 1][:, None] - values[truth == 0]) + 1) / 2

    less = wins(one) - wins(other)
    return np.sqrt(sum(less.mean(axis=1 - axis).var(ddof=1) / less.shape[axis] for axis in (0, 1)))


def bootstrap_errors(scored, differences, n_draws=400):
    draws = np.random.default_rng(0).integers(len(scored.truth), size=(n_draws, len(scored.truth)))
    return np.std([differences(scored.take(rows)) for rows in draws], axis=0, ddof=1)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("positive", [0, 1])
def test_the_aucs_are_scikit_learns_and_the_interval_is_delongs_on_the_rows_with_a_score(scale, positive):
    evaluator, scored = with_score(scored_classes, 900, scale=scale, missing=0.2)
    found = exact(replace(evaluator, against=ExistingScore("score", positive)), scored)
    has = ~np.isnan(scored.against)
    truth, risks, score = (scored.truth[has] == positive) * 1, scored.predictions[has, positive], scored.against[has]
    [auc] = found.comparisons
    assert (found.rows, found.rows_without, found.positive) == (has.sum(), (~has).sum(), "ab"[positive])
    assert (auc.forest, auc.score) == pytest.approx((roc_auc_score(truth, risks), roc_auc_score(truth, score)))
    assert auc.difference.value == pytest.approx(auc.forest - auc.score)
    assert error_of(auc) == pytest.approx(delong_error(truth, risks, score), rel=0.005)
    assert found.runs_other_way == (positive == 0)


@pytest.mark.parametrize("scale", ["points", "far from 0"])
def test_survival_agrees_with_lifelines_scikit_survival_and_a_bootstrap(scale):
    evaluator, scored = with_score(scored_times, 600, scale=scale)
    found = exact(evaluator, scored).comparisons

    def metrics(rows, risks, by_time):
        y = Surv.from_arrays(rows.truth > 0, rows.times)
        uno = concordance_index_ipcw(y, y, risks, HORIZONS[-1], tied_tol=0)[0]
        return np.r_[
            concordance_index(rows.times, -risks, rows.truth), uno, cumulative_dynamic_auc(y, y, by_time, HORIZONS)[0]
        ]

    ours, theirs = (
        metrics(scored, scored.predictions[:, 0], scored.predictions[:, 1:]),
        metrics(scored, *[scored.against] * 2),
    )
    assert [one.metric for one in found] == ["c_index", "uno_c", "auc", "auc"]
    assert [one.forest for one in found] == pytest.approx(ours, abs=1e-5)
    assert [one.score for one in found] == pytest.approx(theirs, abs=1e-5)
    resampled = bootstrap_errors(
        scored, lambda rows: [one.difference.value for one in exact(evaluator, rows).comparisons]
    )
    assert list(map(error_of, found)) == pytest.approx(resampled, rel=0.15)


def test_each_cause_has_its_own_auc():
    evaluator, scored = with_score(lambda n_rows, seed: scored_times(n_rows, seed, 2, censoring=1e-9), 500)
    found = [one for one in exact(evaluator, scored).comparisons if one.metric == "auc"]
    assert [(one.at, one.cause) for one in found] == [(time, cause) for time in HORIZONS for cause in "12"]
    for one in found:
        is_case = (scored.truth == int(one.cause)) & (scored.times <= one.at)
        assert one.score == pytest.approx(roc_auc_score(is_case, scored.against))


def test_a_numbers_errors_agree_with_scikit_learn_and_a_bootstrap_though_the_score_is_far_worse():
    evaluator, scored = with_score(scored_numbers, 800)
    found = exact(evaluator, scored).comparisons

    def metrics(truth, guess):
        return np.array([one(truth, guess) for one in (root_mean_squared_error, mean_absolute_error, r2_score)])

    assert [one.forest for one in found] == pytest.approx(metrics(scored.truth, scored.predictions[:, 0]))
    assert [one.score for one in found] == pytest.approx(metrics(scored.truth, scored.against))
    resampled = bootstrap_errors(
        scored, lambda rows: metrics(rows.truth, rows.predictions[:, 0]) - metrics(rows.truth, rows.against)
    )
    assert list(map(error_of, found)) == pytest.approx(resampled, rel=0.15)


@pytest.mark.parametrize("make", MAKERS[:3])
def test_a_persons_repeated_rows_do_not_narrow_the_interval(make):
    evaluator, scored = with_score(make, 600, missing=0.1)
    once = exact(evaluator, scored).comparisons[0]
    assert error_of(exact(evaluator, repeated(scored, 4)).comparisons[0]) == pytest.approx(error_of(once), rel=0.02)
    at_sites = from_sites(evaluator, repeated(scored, 4), 2, 3)
    assert at_sites.people == 600
    assert error_of(at_sites.against.comparisons[0]) == pytest.approx(error_of(once), rel=0.1)


@pytest.mark.parametrize("make", [scored_classes, scored_times])
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("n_sites", "floor", "tolerance"), [(3, 1, 0.004), (3, 3, 0.005), (20, 3, 0.012)])
def test_sites_favour_no_side_on_any_scale(make, scale, n_sites, floor, tolerance):
    """The mean of several tables, since the rounding in one is a matter of chance."""
    changes = []
    for seed in range(3):
        evaluator, scored = with_score(make, 4000, seed, scale, missing=0.1)
        pooled, found = exact(evaluator, scored), from_sites(evaluator, scored, n_sites, floor).against
        assert found.rows == pooled.rows
        assert error_of(found.comparisons[0]) == pytest.approx(error_of(pooled.comparisons[0]), rel=0.1)
        changes.append(found.comparisons[0].difference.value - pooled.comparisons[0].difference.value)
    assert abs(np.mean(changes)) < tolerance


def test_sites_whose_scores_lie_far_apart_share_one_grid():
    evaluator, scored = with_score(scored_classes, 3000, scale="far from 0")
    scored = scored._replace(against=scored.against + 1e4 * (np.arange(3000) % 3 == 0))
    found = from_sites(evaluator, scored, 3, 3).against.comparisons[0]
    assert found.score == pytest.approx(roc_auc_score(scored.truth, scored.against), abs=0.004)


def test_a_numbers_comparison_is_exact_at_sites_and_marked_only_if_rows_lack_the_score():
    evaluator, scored = with_score(scored_numbers, 900)
    pooled, found = exact(evaluator, scored), from_sites(evaluator, scored, 3, 3).against
    assert [one.score for one in found.comparisons] == pytest.approx([one.score for one in pooled.comparisons])
    assert list(map(error_of, found.comparisons)) == pytest.approx(list(map(error_of, pooled.comparisons)), rel=0.03)
    assert not any(one.approximate for one in found.values())
    scored.against[0] = np.nan
    found = from_sites(evaluator, scored, 3, 3).against
    assert found.rows_without == evaluator.least_people(3)
    assert all(one.approximate for one in found.values())


@settings(max_examples=200, deadline=None)
@given(
    st.sampled_from(MAKERS),
    st.integers(0, 70),
    st.integers(2, 8),
    st.integers(0, 2),
    st.sampled_from([0, 0.03, 0.3, 0.95, 1]),
    st.sampled_from(list(SCALES)),
    st.sampled_from([1, 3]),
    seeds,
)
def test_every_count_meets_the_floor_and_so_does_all_less_the_compared(
    make, n_people, floor, n_subgroups, missing, scale, copies, seed
):
    evaluator, scored = with_score(make, n_people, seed, scale, missing)
    scored = repeated(scored, copies) if copies > 1 else scored
    subgroups = np.random.default_rng(seed).integers(-1, n_subgroups, n_people + 1)[scored.person()]
    layout = layout_for(evaluator, [scored], floor, n_subgroups)
    vector = layout.encode(scored, floor, subgroups)
    for block in [*range(n_subgroups + 1), None]:
        whole = layout.decode(vector, block)
        counts = counts_in(whole.sums)
        if paired := layout.decode_paired(vector, block):
            assert paired.spread.rows <= scored.has_score().sum()
            rest = layout.evaluator.decode(layout.evaluator.encode(whole.sums) - layout.evaluator.encode(paired.sums))
            counts += [*counts_in(paired.sums), *counts_in(rest)]
            counts += [] if make is scored_numbers else [layout.evaluator.encode_score(paired.sums)]
            layout.evaluator.score_comparisons(paired)
        counts = np.concatenate(counts)
        assert ((counts == 0) | (counts >= floor * copies)).all()


@given(st.lists(st.integers(0, 12), min_size=6, max_size=60), st.integers(2, 6))
def test_no_cell_of_a_score_stands_for_fewer_people_than_the_floor(cells, floor):
    cells = np.array(cells)
    found = ScoreRanks.of(cells, floor, np.arange(len(cells)))
    shown = found.cells_at(found.of_rows, np.random.default_rng(0))
    assert np.unique(shown, return_counts=True)[1].min() >= floor
    assert (np.diff(shown[np.argsort(cells)]) >= 0).all()


@given(st.lists(st.floats(allow_infinity=False), max_size=300), st.integers(1, 8), st.integers(1, 4))
def test_any_values_give_quantiles_and_a_grid_that_both_ends_accept(values, floor, rows_a_person):
    values, people = np.array(values), np.arange(len(values)) // rows_a_person
    check_quantiles(quantiles := rough_quantiles(values, people, floor))
    assert len(quantiles) <= len(set(people[~np.isnan(values)])) // floor * rows_a_person
    assert bool(quantiles) == (len(set(people[~np.isnan(values)])) >= floor)
    ExistingScore("score", 1, grid_through([quantiles])).check()


def test_quantiles_do_not_give_the_extremes():
    values = np.r_[np.random.default_rng(0).normal(size=500), -1000, 1000]
    assert np.abs(rough_quantiles(values, np.arange(502), 3)).max() < 100


@pytest.mark.parametrize("make", MAKERS[:3])
def test_a_score_that_contradicts_the_other_totals_is_refused(make):
    evaluator, scored = with_score(make, 60)
    layout = layout_for(evaluator, [scored], 3)
    vector = layout.encode(scored, 3)
    start = ScoreLayout(replace(evaluator, against=None)).size + evaluator.size()
    vector[start : start + layout.evaluator.score_size()] *= -1
    with pytest.raises(ProtocolError):
        layout.decode_paired(vector)


@pytest.mark.parametrize("grid", [(1.0, 1.0), (0.0, np.nan), (0.0, np.inf), tuple(map(float, range(1000)))])
def test_a_grid_that_could_break_the_counting_is_refused(grid):
    with pytest.raises(ValueError, match="grid"):
        replace(scored_classes(9)[0], against=ExistingScore("score", 1, grid)).check_against()


def test_more_than_two_classes_are_refused():
    with pytest.raises(SettingsError, match="has 3 classes"):
        replace(scored_classes(9, n_classes=3)[0], against=ExistingScore("score")).check_against()
