"""What the commands and the report say of a formula."""

import re

import numpy as np
import pandas as pd
import pytest
from command_line import csv_rows, error, run, summary
from formulas import STUDIES, patients
from made_up_outcomes import ESTIMATORS
from pages import words
from scipy.special import expit

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
FORMULA = "rcs(age, 4) + log(crp + 1) + grade * sex + bmi + strata(site)"
OUTCOMES = {"classes": "--label y --positive 0", "number": "--target y", "survival": "--time time --event event"}


def trained(folder, kind, *options, formula=FORMULA):
    """The model's path, the table's, and its features."""
    X, y, sites = patients(kind, 2400)
    X.loc[:199, "bmi"] = np.nan
    pd.concat([X.assign(site=sites), y], axis=1).to_csv(table := folder / "rows.csv", index=False)
    options = *OUTCOMES[kind].split(), "--site-column", "site", *["--formula", formula] * bool(formula), *options
    run("train", table, "--trees", 0, "--seed", 1, *options, "-o", folder / "m.forest")
    return folder / "m.forest", table, X


def by_hand(text, X):
    """Each row's score, from nothing but what `describe` has printed."""
    text, table = " ".join(text.split()), text.split("The equation\n")[1].split("\n\n")[0]
    knots = list(map(float, re.search(r"age at (.*?)\. Let", text)[1].split(", ")))

    def spline(knot):
        a, b, c = ((X["age"] - one).clip(lower=0) ** 3 for one in (knot, *knots[-2:]))
        gap = knots[-1] - knots[-2]
        return (a - b * (knots[-1] - knot) / gap + c * (knots[-2] - knot) / gap) / (knots[-1] - knots[0]) ** 2

    terms = {"(constant)": 1, "age": X["age"], "age'": spline(knots[0]), "age''": spline(knots[1])}
    terms |= {"log(crp + 1)": np.log1p(X["crp"]), "bmi (missing)": X["bmi"].isna()}
    terms |= {"bmi": X["bmi"].fillna(float(re.search(r"bmi as ([\d.]*\d)", text)[1]))}
    terms |= {f"{name} = {level}": X[name] == level for name in ("grade", "sex") for level in set(X[name])}
    lines = [re.split(r"  +", line) for line in table.splitlines()[2:]]
    return sum(float(value) * np.prod([terms[one] for one in name.split(" : ")], axis=0) for name, value in lines)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("mode", ["--exact", "--no-exact"])
def test_the_printed_equation_gives_the_predictions(tmp_path, kind, mode):
    model, table, X = trained(tmp_path, kind, mode)
    text, options = run("describe", model, "--coefficients").stdout, ()
    expected, column = by_hand(text, X), "prediction"
    if kind == "classes":
        expected, column = expit(expected), "p_0"
    if kind == "survival":
        time, baseline = text.split("at a score of 0\n")[1].splitlines()[12].split()
        options, expected = ("--at", time), float(baseline) ** np.exp(expected)
    rows = pd.DataFrame(csv_rows(run("predict", model, table, *options).stdout))
    np.testing.assert_allclose(rows[rows.columns[1] if options else column].astype(float), expected, atol=2e-5)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_report_has_what_describe_has(tmp_path, kind):
    model = trained(tmp_path, kind, "--validate", "kfold:2")[0]
    found = summary("describe", model, "--coefficients")
    run("report", model, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (found["trees"], found["formula"]) == (0, FORMULA)
    one = next(one for one in found["coefficients"] if one["term"] == "grade = c")
    assert (one["feature"], one["level"], one["reference"]) == ("grade", "c", "a")
    assert one["high"] - one["low"] == pytest.approx(3.92 * one["error"], rel=1e-3)
    assert f"grade = c, against a {one['estimate']:#.4g}" in words(page, "coefficients")
    assert ", ".join(f"{knot:g}" for knot in found["equation"]["knots"]["age"]) in words(page, "equation")
    assert ("The baseline survival" in page) == (kind == "survival")
    assert FORMULA in words(page, "methods")
    assert not re.search(r"\b(nan|inf|None|(?i:trees?|ridge|leaf|leaves))\b", words(page).replace("leaves a site", ""))


def test_with_trees_the_report_says_what_they_add(tmp_path):
    model = trained(tmp_path, "classes", "--trees", 5, "--validate", "kfold:2")[0]
    run("report", model, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "the difference is what they add" in words(page, "linear")
    assert "adds its curves and trees" in words(page, "equation")


def test_a_level_gives_each_risk_an_interval(tmp_path):
    model, table, _ = trained(tmp_path, "classes")
    rows = pd.DataFrame(csv_rows(run("predict", model, table, "--level", 0.95).stdout)).astype(float)
    assert ((rows["lower"] < rows["p_0"]) & (rows["p_0"] < rows["upper"])).all()
    assert "level must be a share" in error("predict", model, table, "--level", 95)
    model, table, _ = trained(tmp_path, "survival")
    rows = pd.DataFrame(csv_rows(run("predict", model, table, "--level", 0.95, "--at", 365).stdout)).astype(float)
    assert rows["survival_365"].between(rows["survival_365_lower"], rows["survival_365_upper"], "neither").all()


@pytest.mark.parametrize("options", [{"formula": ""}, {}], ids=["penalised", "trees"])
def test_no_other_model_has_intervals_for_its_risks(tmp_path, options):
    model, table, _ = trained(tmp_path, "classes", "--trees", 0 if options else 3, **options)
    assert "--formula and --trees 0" in error("predict", model, table, "--level", 0.95)


def test_a_validation_leaves_out_the_incomplete_rows_too(tmp_path):
    model = trained(tmp_path, "classes", "--exact", "--incomplete", "drop", "--validate", "leave-site-out")[0]
    assert summary("evaluate", model)["rows"] == 2200
    assert "200 rows lacked a value" in " ".join(run("describe", model, "--coefficients").stdout.split())


def test_the_annex_and_the_plan_know_the_formula(tmp_path):
    def annex(keys):
        (study := tmp_path / "study.toml").write_text(keys + STUDIES["classes"])
        run("study", "annex", study, "-o", tmp_path / "annex.html")
        plan = summary("study", "plan", study, "--people", "a=500,b=500,c=500", "--rate", 0.2)
        return words((tmp_path / "annex.html").read_text("utf-8"), "leaves"), plan

    (alone, plan), (usual, usual_plan) = annex(f'formula = "{FORMULA}"\ntrees = 0\n'), annex("")
    assert all(text in alone for text in (FORMULA, "The study has no trees", "SumFormula"))
    assert all(name in usual and name not in alone for name in ("ChooseSplits", "SumByLeaf", "SumByBin", "SumGradient"))
    assert "SumFormula" not in usual
    assert plan["trips"]["model"] < usual_plan["trips"]["model"] - 10
