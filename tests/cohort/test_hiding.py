"""No small count of an exact cohort can be read, or worked out from what is published."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cohort_rows import OUTCOMES, described, people, three_sites
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linprog

from relayforest.cohort.hiding import hidden_cells, hidden_counts, is_small


def reach(cell, known, totals):
    """How far the sum of these unknowns can vary while the `known` sums of them keep their totals."""
    low, high = (linprog(sign * cell, A_eq=np.array(known, float), b_eq=totals).fun for sign in (1, -1))
    return -high - low


@given(
    arrays(int, array_shapes(min_dims=2, max_dims=2, max_side=5), elements=st.sampled_from([0, 1, 2, 3, 4, 30])),
    st.sampled_from([3, 5]),
)
def test_each_small_cell_of_a_table_can_take_more_values_than_the_floor(table, floor):
    table = table[~is_small(table.sum(axis=1), floor)]
    table = table[:, ~is_small(table.sum(axis=0), floor)]
    table = table * (not is_small(table.sum(axis=1), floor).any())
    hidden, (rows, columns) = hidden_cells(table, floor), np.indices(table.shape).reshape(2, -1)
    assert hidden[is_small(table, floor)].all()
    assert hidden.any() == is_small(table, floor).any()
    cells = np.eye(table.size)
    known = [*(rows == one for one in set(rows)), *(columns == one for one in set(columns)), *cells[~hidden.ravel()]]
    for cell in cells[is_small(table, floor).ravel()]:
        assert reach(cell, known, np.array(known) @ table.ravel()) >= floor - 1e-6


@pytest.mark.parametrize(
    ("counts", "hidden"),
    [([50, 40, 0], []), ([50, 40, 1], [1, 2]), ([50, 2, 2], [1, 2]), ([50, 9, 1, 1, 1], [1, 2, 3, 4])],
)
def test_a_small_count_is_hidden_with_the_smallest_others_that_leave_it_open(counts, hidden):
    assert np.flatnonzero(hidden_counts(np.array(counts, float), 3)).tolist() == hidden


@pytest.mark.parametrize("seed", range(4))
def test_no_sum_of_the_published_counts_gives_a_small_one_back(tmp_path, seed):
    """The reader combines all tables: of the column, of the outcome, by arm and by site."""
    random = np.random.default_rng(seed)
    values = {
        "ward": ["east", "north", "west", "gap"],
        "ill": ["no", "yes"],
        "arm": ["drug", "none", "placebo"],
        "site": list("abc"),
    }
    shares = {"ward": [0.55, 0.3, 0.1, 0.05], "ill": [0.85, 0.15], "arm": [0.5, 0.06, 0.44], "site": [0.5, 0.4, 0.1]}
    rows = pd.DataFrame({name: random.choice(own, 90, p=shares[name]) for name, own in values.items()})
    tables = {site: own.drop(columns="site").replace("gap", None) for site, own in rows.groupby("site")}
    (study := tmp_path / "study.toml").write_text(
        "\n".join(f"columns.{name}.levels = {values[name][:3]}" for name in ("ward", "ill", "arm"))
    )
    lines = described(tmp_path, tables, "--label", "ill", "--by", "arm", "--exact", "--study", study).lines
    kinds = pd.DataFrame(itertools.product(*values.values()), columns=list(values))
    truth = rows.value_counts().reindex(pd.MultiIndex.from_frame(kinds), fill_value=0).to_numpy()

    def cell(line):
        conditions = [line.group.split("=")] * (line.group != "all")
        conditions += [(line.column, line.level or "gap")] * (line.column != "(people)")
        return np.all([np.ones(len(kinds)), *(kinds[name] == value for name, value in conditions)], axis=0).astype(
            float
        )

    counts = lines[lines.statistic.isin(["count", "missing"]) & ~lines.level.isin(["read", "without an outcome"])]
    known, totals = [cell(line) for line in counts.dropna().itertuples()], counts.dropna().value
    assert (np.array(known) @ truth).tolist() == totals.tolist()
    assert not is_small(totals, 3).any()
    assert (
        lines.query("statistic == 'percent'").value.isna().tolist()
        == counts.query("statistic == 'count' and column != '(people)'").value.isna().tolist()
    )
    small = [one for one in map(cell, counts.itertuples()) if is_small(one @ truth, 3)]
    assert small
    assert all(reach(one, known, totals) > 2 - 1e-6 for one in small)


def test_a_mean_does_not_give_away_the_one_person_who_differs(tmp_path):
    tables = {site: rows.assign(smoker=0, cost=0.0) for site, rows in three_sites(n_rows=100).items()}
    tables["a"].loc[0, ["smoker", "cost"]] = 1, 98765.0
    tables["b"].loc[:30, "smoker"] = 1
    numbers = described(tmp_path, tables, "--label", "ill", "--exact")
    assert np.isnan(
        [numbers("cost", statistic, group) for statistic in ("mean", "sd") for group in numbers.lines.group]
    ).all()
    assert numbers("smoker", "mean") == pytest.approx(32 / 300)
    assert np.isnan([numbers("smoker", "mean", f"site={site}") for site in "abc"]).tolist() == [True, True, False]


def test_precise_means_do_not_give_a_hidden_number_of_people_back(tmp_path):
    tables = {"a": people(200, 0), "b": people(200, 1).assign(ph=lambda rows: rows.ph + 0.02)}
    tables["a"].loc[0, "ph"] = tables["b"].loc[:9, "ph"] = np.nan
    numbers = described(tmp_path, tables, "--label", "ill", "--exact")
    assert np.isnan([numbers("ph", "missing", "site=a"), numbers("ph", "count", "site=b")]).all()
    whole, first, second = (numbers("ph", "mean", group) for group in ("all", "site=a", "site=b"))
    assert first == pytest.approx(tables["a"].ph.mean(), abs=0.001)
    step = 0.001  # to which the sites' means are rounded
    assert round(first, 3) == first
    implied = [numbers("ph", "count") * (whole - second) / (first + off - second) for off in (-step / 2, step / 2)]
    assert abs(implied[0] - implied[1]) > 3


def test_no_small_number_leaves_between_two_times_of_a_curve(tmp_path):
    tables = three_sites("survival", n_rows=70)
    numbers = described(tmp_path, tables, *OUTCOMES["survival"], "--exact", "--floor", 5)
    for group, rows in ("all", pd.concat(tables.values())), *((f"site={site}", own) for site, own in tables.items()):
        times = numbers.of("at_risk", group).level.astype(float)
        assert set(times) <= set(numbers.of("at_risk").level.astype(float))
        for died, side in (1, "left"), (0, "right"):
            assert not is_small(np.bincount(np.searchsorted(times, rows.days[rows.died == died], side)), 5).any()
    assert len(numbers.of("at_risk")) > len(numbers.of("at_risk", "site=a")) > 0


def test_a_class_or_a_site_of_one_person_is_not_shown(tmp_path):
    tables = three_sites(n_rows=100) | {"d": people(1, 9)}
    tables["a"].loc[0, "ill"], tables["b"].loc[0, "ill"] = "plague", None
    numbers = described(tmp_path, tables, "--label", "ill", "--exact")
    assert "plague" not in numbers.page + (tmp_path / "cohort.csv").read_text()
    assert len([group for group in numbers.lines.group.unique() if "site" in group]) == 2
    assert np.isnan([numbers("(people)", "count", level=one) for one in ("read", "without an outcome")]).all()


@pytest.mark.parametrize(("n_strays", "is_shown"), [(0, False), (1, False), (2, False), (3, True)])
@pytest.mark.parametrize("outcome", ["classes", "number"])
def test_two_groups_that_differ_by_a_few_people_are_not_both_shown(tmp_path, outcome, n_strays, is_shown):
    tables = {
        site: rows.assign(scanner="old" if site == "a" else "new") for site, rows in three_sites(outcome, 100).items()
    }
    tables["b"].loc[: n_strays - 1, "scanner"] = "old"
    numbers = described(tmp_path, tables, *OUTCOMES[outcome], "--by", "scanner", "--exact")
    assert {"scanner=old", "site=a"} & set(numbers.lines.group) == {"scanner=old", *["site=a"] * is_shown}
    assert ("not described by site" in numbers.said) == (not is_shown)


def test_a_column_that_is_the_outcome_but_for_one_person_makes_no_table(tmp_path):
    rows = people(300, 0).assign(icu=lambda rows: rows.ill.where(rows.index != (rows.ill == "no").idxmax(), "yes"))
    numbers = described(tmp_path, {"a": rows}, "--label", "ill", "--by", "icu", "--exact")
    assert set(numbers.lines.group) == {"all", "ill=no", "ill=yes"}
