import re
import warnings

import numpy as np
import pandas as pd
import pytest
from command_line import run, summary
from hospitals import hospital, write

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival


def tables(n_sites=4, n=300):
    made = {f"s{seed}": hospital(seed, n) for seed in range(n_sites)}
    for seed, table in enumerate(made.values()):
        rng = np.random.default_rng(seed)
        table["kg"], table["sex"] = rng.normal(75, 12, n).round(1), rng.choice(["f", "m"], n)
        table["rare"] = rng.random(n) < 0.005
        table["state"] = rng.choice(["alert", "drowsy", "out"], n, p=[0.77, 0.2, 0.03])
    return made


def found(folder, made):
    sites = summary("study", "check", *write(folder, made), "--label", "outcome")
    return {(site, kind): names for site in sites for kind, names in sites[site]["mismatches"].items() if names}


@pytest.mark.parametrize(
    ("column", "change", "wanted"),
    [
        ("age", lambda age: age, {}),
        ("age", lambda age: age + 10, {}),
        ("outcome", lambda outcome: outcome.clip(upper=1), {"outcome": ["'2' in 0% of rows"]}),
        ("age", lambda age: 109 - age, {"effects": ["age"]}),
        ("grade", lambda grade: 4 - grade, {"effects": ["grade"]}),
        ("state", lambda state: state.replace({"alert": "out", "out": "alert"}), {"levels": ["state"]}),
        ("chol", lambda chol: 0, {"constant": ["chol"]}),
        ("chol", lambda chol: np.nan, {"empty": ["chol"]}),
        ("chol", lambda chol: (chol / 38.67).round(2), {"scale": ["chol"]}),
        ("kg", lambda kg: kg * 2.2, {"scale": ["kg"]}),
        ("sex", lambda sex: "m", {"constant": ["sex"]}),
        ("sex", lambda sex: None, {"empty": ["sex"]}),
        ("sex", lambda sex: sex.map({"f": "female", "m": "male"}), {"levels": ["sex"]}),
        ("sex", lambda sex: sex.str.upper(), {}),
    ],
)
def test_a_fault_is_found_at_its_site_and_at_no_other(tmp_path, column, change, wanted):
    made = tables(n=800 if "effects" in wanted else 300)
    made["s1"][column] = change(made["s1"][column])
    kinds = found(tmp_path, made)
    if phrases := kinds.get(("s1", "outcome")):  # the class that took the rows is on the edge of being named too
        kinds["s1", "outcome"] = [one.partition(" against")[0] for one in phrases if not one.startswith("'1'")]
    if "scale" in wanted and kinds.get(("s1", "effects")) == [column]:  # another unit changes the slope too
        del kinds["s1", "effects"]
    assert kinds == {("s1", kind): names for kind, names in wanted.items()}


def test_of_two_sites_on_two_scales_both_are_told(tmp_path):
    made = tables(2)
    made["s1"]["kg"] *= 2.2
    assert found(tmp_path, made) == {("s0", "scale"): ["kg"], ("s1", "scale"): ["kg"]}


def test_the_totals_are_those_of_the_pooled_rows_and_hold_no_extreme(tmp_path):
    made = tables()
    made["s0"].loc[:99, "chol"], made["s2"].loc[0, "kg"] = np.nan, 512.3
    pooled, paths = pd.concat(made.values()), write(tmp_path, made)
    site = summary("study", "check", *paths, "--label", "outcome")["s0"]
    shares = [one["share_at_all"] for one in site["classes"]]
    assert shares == pytest.approx(pooled["outcome"].value_counts(normalize=True).sort_index().tolist())
    columns = {one["column"]: one for one in site["columns"]}
    assert (columns["chol"]["missing"], columns["chol"]["missing_at_all"]) == pytest.approx((1 / 3, 1 / 12))
    assert columns["kg"]["range"] == [made["s0"]["kg"].min(), made["s0"]["kg"].max()]
    assert columns["kg"]["range_at_all"] == pytest.approx(pooled["kg"].quantile([0.05, 0.95]).tolist(), abs=3)
    assert "33%" in run("study", "check", *paths, "--label", "outcome").stdout


def notices(X, y, sites, estimator=RelayForestClassifier, weights=None, **settings):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator(n_estimators=2, n_jobs=1, random_state=0, **settings).fit(X, y, weights, sites=sites)
    return [text for warning in caught if (text := str(warning.message)).startswith("The sites differ")]


def patients(n=4000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] + X[:, 1] / 2 + rng.normal(size=n), np.arange(n) % 5


@pytest.mark.parametrize("exact", [False, True])
def test_a_reversed_outcome_of_each_kind_is_found_at_its_site_alone(exact):
    X, risk, sites = patients()
    for estimator, outcome in [
        (RelayForestClassifier, lambda risk: risk > 0),  # its rate is the same either way
        (RelayForestRegressor, lambda risk: risk),
        (RelayForestSurvival, lambda risk: pd.DataFrame({"time": np.exp(-risk).clip(max=2), "event": risk > -0.7})),
    ]:
        assert notices(X, outcome(risk), sites, estimator, exact=exact) == []
        (notice,) = notices(X, outcome(np.where(sites == 3, -risk, risk)), sites, estimator, exact=exact)
        (line,) = notice.splitlines()[1:]
        assert re.fullmatch(r".*as if it were reversed: '\w+' at '3'.", line)


def test_an_outcome_at_another_rate_or_in_another_unit_is_found():
    X, risk, sites = patients()
    (notice,) = notices(X, np.where((risk > 0.8) != (sites == 3), "died", "lived"), sites)
    assert re.search(r"'died' in [67]\d% of rows against [34]\d% in all at '3'\.", notice)
    (notice,) = notices(X, (30 + 8 * risk) / np.where(sites == 3, 7, 1), sites, RelayForestRegressor)
    assert re.search(r"a mean of about 4\.\d+ against .* at '3'\.", notice)
    y = pd.DataFrame({"time": np.exp(-risk) * np.where(sites == 3, 1, 30), "event": X[:, 2] > 0})
    assert re.search(r"a typical event at time .* at '3'\.", notices(X, y, sites, RelayForestSurvival)[0])


@pytest.mark.parametrize("settings", [{}, {"exact": True}, {"vote": "count"}])
@pytest.mark.parametrize("factor", [1, 20])
def test_weights_that_follow_the_outcome_raise_no_alarm(settings, factor):
    X, risk, sites = patients()
    assert notices(X.round(), risk > 1, sites, weights=1 + factor * (risk > 1), **settings) == []


def test_a_fit_gives_one_short_notice_or_none():
    rng = np.random.default_rng(0)
    X, y = (
        rng.exponential(size=(2000, 40)) * (rng.random((2000, 40)) < np.geomspace(0.002, 1, 40)),
        np.arange(2000) % 10,
    )
    assert notices(X, y, np.arange(2000) // 200) == []
    (notice,) = notices(X, y, y)
    assert len(notice) < 500
    assert "7 more site(s)" in notice


@pytest.mark.parametrize("n_rows", [150, 3000])
def test_noisy_bins_raise_no_alarm_at_sites_that_are_alike(n_rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"inr{k}": rng.choice([2.0, 2.5, 3.0], n_rows, p=[0.05, 0.9, 0.05]) + k / 7 for k in range(6)})
    X["calories"], y = rng.gamma(4, 200, n_rows).round(), rng.normal(size=n_rows)
    with warnings.catch_warnings(record=True, action="always") as given:
        for seed in range(3):
            RelayForestRegressor(1, random_state=seed).fit(X, y, sites=np.arange(n_rows) % 3)
    assert [str(one.message) for one in given if "sites differ" in str(one.message)] == []


@pytest.mark.parametrize("exact", [False, True])
def test_many_columns_of_all_kinds_raise_no_alarm_at_sites_that_are_alike(exact):
    rng, n_rows = np.random.default_rng(0), 1500
    seldom_filled = np.where(rng.random((n_rows, 100)) < np.geomspace(0.002, 0.3, 100), 5.0, np.nan)
    X = np.hstack([rng.normal(size=(n_rows, 300)), seldom_filled, rng.poisson(0.1, (n_rows, 100))])
    assert notices(X, X[:, 0] + rng.normal(size=n_rows) > 0, np.arange(n_rows) % 6, exact=exact) == []
