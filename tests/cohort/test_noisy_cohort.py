"""With noise: each number is as far from the truth as its error says, and wrong units are found."""

import numpy as np
import pandas as pd
import pytest
from cohort_rows import FEATURES, OUTCOMES, STUDY, described, people, three_sites
from command_line import summary
from pages import words

from relayforest.cohort.life_table import log_rank


@pytest.mark.parametrize("outcome", ["classes", "number", "survival"])
def test_the_errors_are_neither_too_small_nor_far_too_large(tmp_path, outcome):
    tables, options = three_sites(outcome, 1500), (*OUTCOMES[outcome], "--by", "arm")
    truth = described(tmp_path, tables, *options, "--exact").lines
    noisy = pd.concat(described(tmp_path, tables, *options, "--seed", seed).lines for seed in range(3))
    both = noisy.merge(truth, on=["column", "level", "group", "statistic"], suffixes=("", "_true"))
    both = both[~both.statistic.str.contains("low|high|log_rank") & both.value_true.notna() & (both.level != "(other)")]
    assert both[both.column.isin(FEATURES)].value.notna().mean() > 0.99
    distances = (abs(both.value - both.value_true) / (both.error + 1e-9)).dropna()
    assert (distances < 2).mean() > 0.9
    assert (distances < 4).mean() > 0.99
    counts = both.query("statistic == 'count' and value_true > 100")
    assert counts.error.min() > 1
    assert ((counts.value - counts.value_true) / counts.error).std() == pytest.approx(1, abs=0.3)


def test_counts_are_whole_and_add_up_and_the_flow_has_noise(tmp_path):
    tables = three_sites()
    tables["a"].loc[:49, "ill"] = None
    runs = [described(tmp_path, tables, "--label", "ill") for _ in range(5)]
    assert len({numbers("(people)", "count", level="without an outcome") for numbers in runs}) > 1
    for numbers in runs:
        left_out, error = numbers.with_error("(people)", "count", level="without an outcome")
        assert abs(left_out - 50) < 6 * error < 50
        sizes = numbers.lines.query("level == 'analysed'").set_index("group").value
        assert sizes["all"] == sizes["ill=no"] + sizes["ill=yes"] == sizes.filter(like="site").sum()
        wards = numbers.lines.query("column == 'ward' and statistic != 'percent'")
        assert wards.groupby("group").value.sum().to_dict() == sizes.to_dict()
        assert (wards.value >= 0).all()
    assert "Privacy guarantee: epsilon 3.39" in words(runs[0].page)


def test_one_file_has_noise_too_and_a_seed_takes_the_guarantee_away(tmp_path):
    numbers = described(tmp_path, {"a": people(500, 0)}, "--label", "ill", "--seed", 1)
    assert numbers.with_error("arm", "count", level="drug")[1] > 1
    assert "No privacy guarantee" in words(numbers.page)


def test_no_value_of_one_person_is_published(tmp_path):
    tables = three_sites()
    tables["a"].loc[0, ["ward", "cost"]] = "isolation", 7654321.0
    numbers = described(tmp_path, tables, "--label", "ill")
    assert "isolation" not in numbers.page + numbers.printed
    assert numbers.lines.value.max() < 1e5


@pytest.mark.parametrize("n_rows", [4, 40])
def test_a_cohort_that_noise_drowns_gives_no_false_precision(tmp_path, n_rows):
    tables = three_sites("survival", n_rows)
    numbers = described(tmp_path, tables, *OUTCOMES["survival"], "--by", "arm", "--seed", 0)
    mean, error = numbers.with_error("age", "mean")
    assert not abs(mean - 62) > 5 * error + 10


def test_the_log_rank_test_keeps_its_level_under_noise_and_finds_a_difference():
    random = np.random.default_rng(0)

    def p_value(ratio):
        due, left = random.exponential([[1], [ratio]], (2, 800)), random.uniform(0, 3, (2, 800))
        cells = (np.minimum(due, left) * 3).astype(int).clip(max=6) * 2 + (due < left)
        leaving = np.array([np.bincount(one, minlength=14) for one in cells]).reshape(2, 7, 2) + random.normal(
            0, 10, (2, 7, 2)
        )
        draws = leaving + random.normal(0, 10, (101, 2, 7, 2)) * (np.arange(101) > 0)[:, None, None, None]
        return log_rank(draws, np.ones(6, bool))[1]

    assert 0.02 < np.mean([p_value(1) < 0.05 for _ in range(400)]) < 0.09
    assert np.mean([p_value(1.6) < 0.05 for _ in range(50)]) > 0.9


@pytest.mark.parametrize("exact", [(), ("--exact",)])
@pytest.mark.parametrize("wrong", "abc")
def test_the_site_with_a_wrong_unit_is_named_even_if_it_is_the_largest(tmp_path, wrong, exact):
    tables = {site: people(n_rows, n_rows) for site, n_rows in zip("abc", (400, 900, 250), strict=True)}
    tables[wrong]["size"] /= 10
    numbers = described(tmp_path, tables, "--label", "ill", *exact, "--seed", 0)
    [notice] = [line for line in numbers.said.splitlines() if "unit" in line]
    assert f"'size' seems to be in a wrong unit at site '{wrong}'" in notice
    assert "times as small" in notice
    assert "wrong unit" in words(numbers.page)


def test_months_among_days_and_swapped_codes_are_found_and_sound_sites_are_not(tmp_path):
    tables = three_sites("survival")
    assert "Notice" not in described(tmp_path, tables, *OUTCOMES["survival"], "--seed", 0).said
    tables["b"]["days"] /= 30.4
    assert (
        "'days' seems to be in a wrong unit at site 'b'"
        in described(tmp_path, tables, *OUTCOMES["survival"], "--seed", 0).said
    )
    tables = three_sites()
    tables["c"] = tables["c"].replace({"yes": "no", "no": "yes"}).assign(ph=np.nan)
    said = described(tmp_path, tables, "--label", "ill", "--seed", 0).said
    assert "commoner or rarer at site 'c'" in said
    assert "empty at site 'c': 'ph'" in said


def test_the_plan_gives_the_errors_that_a_run_then_has(tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY)
    planned = summary("study", "plan", study, "--people", "a=600,b=600,c=600")["cohort_noise"]["with sites"]
    numbers = described(tmp_path, three_sites(), "--study", study, "--seed", 0)
    for key, group in ("count_of_all", "all"), ("count_by_outcome", "ill=yes"), ("count_by_site", "site=a"):
        assert numbers.with_error("ward", "count", group, "east")[1] == pytest.approx(planned[key], rel=0.25)
    assert numbers.with_error("age", "mean")[1] / 11 == pytest.approx(planned["mean"], rel=0.5)


def test_a_rare_code_at_either_end_of_a_scale_is_within_its_range(tmp_path):
    random = np.random.default_rng(0)
    rows = people(4000, 0).assign(
        grade=random.choice([1, 2, 3], 4000, p=[0.03, 0.37, 0.6]),
        band=random.choice([1, 2, 3], 4000, p=[0.45, 0.45, 0.1]),
    )
    for seed in range(3):
        numbers = described(tmp_path, {"a": rows}, "--label", "ill", "--seed", seed)
        assert (numbers("grade", "sd"), numbers("band", "sd")) == pytest.approx(
            (rows.grade.std(), rows.band.std()), rel=0.07
        )
