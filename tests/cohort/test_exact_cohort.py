"""An exact cohort against the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from cohort_rows import FEATURES, OUTCOMES, STUDY, described, people, three_sites
from command_line import error
from pages import words
from sksurv.compare import compare_survival
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv


def pooled(tables):
    return pd.concat(table.assign(site=site) for site, table in tables.items())


@pytest.mark.parametrize("outcome", ["classes", "number", "survival"])
def test_table_one_is_that_of_the_pooled_rows(tmp_path, outcome):
    tables = three_sites(outcome)
    rows, numbers = pooled(tables), described(tmp_path, tables, *OUTCOMES[outcome], "--by", "arm", "--exact")
    assert list(numbers.lines) == ["column", "level", "group", "statistic", "value", "error"]
    assert set(numbers.lines.error.dropna()) == {0}
    assert numbers.lines.group.nunique() == 1 + 2 + 2 + 3
    for group in numbers.lines.group.unique():
        name, _, value = group.partition("=")
        is_cut = "<" in group or ">" in group
        own = rows if group == "all" else rows.query(group) if is_cut else rows[rows[name].astype(str) == value]
        assert numbers("(people)", "count", group, "analysed") == len(own)
        assert numbers("ward", "count", group, "east") == (own.ward == "east").sum()
        assert numbers("ward", "percent", group, "east") == pytest.approx(100 * (own.ward == "east").mean())
        assert numbers("ward", "missing", group) == own.ward.isna().sum()
        for column in FEATURES[:5]:
            values = own[column].dropna()
            assert (numbers(column, "count", group), numbers(column, "missing", group)) == (
                len(values),
                len(own) - len(values),
            )
            assert (numbers(column, "mean", group), numbers(column, "sd", group)) == pytest.approx(
                (values.mean(), values.std()), rel=1e-7
            )
            for statistic, share in ("q1", 0.25), ("median", 0.5), ("q3", 0.75):
                reach = 0.08 * values.std()
                low, high = np.quantile(values, [share - 0.005, share + 0.005], method="inverted_cdf")
                assert low - reach <= numbers(column, statistic, group) <= high + reach, (group, column, statistic)


def test_curves_and_the_log_rank_test_are_those_of_scikit_survival(tmp_path):
    tables = three_sites("causes")
    rows, numbers = pooled(tables), described(tmp_path, tables, *OUTCOMES["causes"], "--by", "arm", "--exact")
    for group, own in ("all", rows), ("arm=drug", rows[rows.arm == "drug"]):
        times, survival = kaplan_meier_estimator(own.cause > 0, own.days)
        _, incidences = cumulative_incidence_competing_risks(own.cause.to_numpy(), own.days.to_numpy())
        published = numbers.of("survival", group)
        assert len(published) > 5
        for line in published.itertuples():
            time = float(line.level)
            at = times.searchsorted(time, "right") - 1
            assert time % 50 == 0
            assert line.value == pytest.approx(survival[at], abs=0.002)
            assert numbers("days", "incidence_2", group, line.level) == pytest.approx(incidences[2, at], abs=0.002)
            at_risk = (own.days > time) | ((own.days == time) & (own.cause == 0))
            assert numbers("days", "at_risk", group, line.level) == at_risk.sum()
    chi_square, _ = compare_survival(Surv.from_arrays(rows.cause > 0, rows.days), rows.arm.to_numpy())
    assert numbers("days", "log_rank_chi_square", level="arm") == pytest.approx(chi_square, rel=0.02)
    times, followed = kaplan_meier_estimator(rows.cause > 0, rows.days, reverse=True)
    assert numbers("days", "follow_up_median") == pytest.approx(times[(followed <= 0.5).argmax()], rel=0.02)
    assert all(
        part in words(numbers.page, "survival") for part in ("Numbers at risk", "Log-rank test by arm", "cause 2")
    )


def test_censoring_of_all_at_one_round_time_does_not_raise_the_hazard_before_it(tmp_path):
    rows = people(2000, 0, "survival")
    rows = rows.assign(died=rows.died * (rows.days < 200), days=rows.days.clip(upper=200))
    numbers = described(tmp_path, {"a": rows}, *OUTCOMES["survival"], "--exact")
    assert numbers("days", "survival", level="200") == pytest.approx(1 - rows.died.mean())


def test_the_flow_counts_people_by_their_first_row_with_an_outcome(tmp_path):
    first = people(300, 0).assign(who=range(300))
    unknown = first.assign(ill=None, age=1.0)
    rows = pd.concat([unknown, first[:260], first[:100].assign(age=99.0)])
    numbers = described(tmp_path, {"a": rows}, "--label", "ill", "--id", "who", "--exact")
    assert [numbers("(people)", "count", level=one) for one in ("read", "without an outcome", "analysed")] == [
        300,
        40,
        260,
    ]
    assert numbers("age", "mean") == pytest.approx(first.age[:260].mean())


def test_dates_are_in_years_and_empty_constant_and_negative_columns_are_described(tmp_path):
    rows = people(400, 0).assign(empty=None, same=2.5, debt=-np.arange(400) % 77 - 60.5)
    rows["admitted"] = pd.date_range("2020-01-01", periods=400).strftime("%Y-%m-%d")
    numbers = described(tmp_path, {"a": rows}, "--label", "ill", "--exact")
    assert numbers("admitted", "median") == pytest.approx(2020 + 200 / 366, abs=0.01)
    assert "2020.5" in numbers.printed
    assert (numbers("empty", "missing"), np.isnan(numbers("empty", "mean"))) == (400, True)
    assert (numbers("same", "mean"), numbers("same", "sd")) == pytest.approx((2.5, 0), abs=1e-6)
    assert numbers("debt", "median") == pytest.approx(rows.debt.median(), abs=1)


def test_a_study_names_a_column_that_is_no_feature_and_makes_the_cohort_exact(tmp_path):
    text = 'by = "period"\nexact_cohort = true\nepsilon = 1' + STUDY + 'period.map = { "1" = "early", "2" = "late" }'
    (study := tmp_path / "study.toml").write_text(text)
    tables = {site: rows.assign(period=1 + rows.index % 2) for site, rows in three_sites().items()}
    numbers = described(tmp_path, tables, "--study", study)
    assert numbers.with_error("(people)", "count", "period=late", "analysed") == (900, 0)
    assert "sets by to period" in error(
        "cohort", tmp_path / "a.csv", "--study", study, "--by", "arm", "-o", tmp_path / "x"
    )


@pytest.mark.parametrize(
    ("by", "said"), [("ill", "is the outcome"), ("ph", "more than 50 values"), ("armm", "no column 'armm'")]
)
def test_a_column_that_makes_no_groups_is_refused(tmp_path, by, said):
    people(300, 0).to_csv(tmp_path / "a.csv", index=False)
    assert said in error("cohort", tmp_path / "a.csv", "--label", "ill", "--by", by, "-o", tmp_path / "x.html")
    assert not (tmp_path / "x.html").exists()


def test_names_stay_text_in_the_page_and_in_the_csv(tmp_path):
    rows = people(300, 0).replace({"drug": "=cmd()", "placebo": "<script>x</script>"})
    numbers = described(tmp_path, {"a": rows}, "--label", "ill", "--by", "arm", "--exact")
    assert "<script>" not in numbers.page
    assert numbers("arm", "count", level="'=cmd()") == (rows.arm == "=cmd()").sum()


def test_a_few_weeks_of_dates_and_a_column_of_durations_keep_their_scale(tmp_path):
    days = np.arange(400) % 40
    rows = people(400, 0).assign(seen=np.datetime64("2020-01-01") + days, wait=[f"{day} days" for day in days])
    numbers = described(tmp_path, {"a": rows}, "--label", "ill", "--exact")
    assert numbers("seen", "q1") == pytest.approx(2020 + 9.5 / 366, abs=0.005)
    assert (numbers("wait", "mean"), "wait, in days" in numbers.printed) == (19.5, True)


def test_levels_that_are_spelt_like_the_further_cells_stay_apart_from_them(tmp_path):
    arm = ["(other)"] * 100 + ["(missing)"] * 120 + [None] * 140 + [f"rare {at}" for at in range(40)]
    numbers = described(tmp_path, {"a": people(400, 0).assign(arm=arm)}, "--label", "ill", "--by", "arm", "--exact")
    counts = [numbers("arm", "count", level=level) for level in ("(other)", "(missing)", "((other))")]
    assert (counts, numbers("arm", "missing")) == ([100, 120, 40], 140)
    assert {"arm=(other)", "arm=((other))", "arm=(missing)", "arm=((missing))"} <= set(numbers.lines.group)


def test_a_cohort_of_too_few_people_does_not_speak_of_training(tmp_path):
    people(2, 0).to_csv(table := tmp_path / "a.csv", index=False)
    assert "nothing to describe" in error("cohort", table, "--label", "ill", "-o", tmp_path / "cohort.html")
