"""Typed into the page, a row gets what `predict` gives it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from calculators import FEATURES, FORMULA, OUTCOMES, new_patients, patients, predicted, trained
from command_line import run

from relayforest.forest.file import read_forest

SAVED = Path(__file__).parents[1] / "forest/saved"
TIMES = "--at", "0,30,200.5,365,1e6"


def in_predicts_order(numbers):
    if "probabilities" in numbers:
        return numbers["probabilities"]
    if "risk" not in numbers:
        return [numbers[name] for name in ("prediction", "lower", "upper")]
    by_cause = np.transpose(numbers["incidence"])
    return [numbers["risk"], *numbers["survival"], *(by_cause.ravel() if len(by_cause) > 1 else ())]


def assert_agrees(opened, model, folder, *options, rows=None, typed=None):
    rows = new_patients() if rows is None else rows
    if "--at" not in options and read_forest(model).kind.has_follow_up:
        options += TIMES
    expected, calculator = predicted(model, rows, folder, *options), opened(model, *options)
    found = [calculator.enter(row).numbers for row in (rows if typed is None else typed).to_dict("records")]
    expected = expected.drop(columns="out_of_range", errors="ignore")
    if "probabilities" in found[0]:
        assert [one["prediction"] for one in found] == expected.pop("prediction").astype(str).tolist()
    assert np.ptp(expected.to_numpy(), axis=0).max() > 0.01
    np.testing.assert_allclose(list(map(in_predicts_order, found)), expected, rtol=0, atol=1e-6)
    return calculator


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_each_outcome(opened, outcome, tmp_path):
    model = trained(tmp_path, outcome, "--exact", "--seed", 0)
    votes = read_forest(model).fitted_votes
    assert votes.leaves.steps.any(axis=0).all()  # so there are tilts too
    assert outcome != "piles" or len(votes.outcome.jumps)
    assert_agrees(opened, model, tmp_path)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("two classes", ""),
        ("two classes", "--exact --class-weight yes=4,no=1 --positive no"),
        ("two classes", "--preset classic"),
        ("two classes", "--preset bagging"),
        ("many classes", "--preset forest-ri"),
        ("many classes", "--preset forest-rc"),
        ("many classes", "--vote pooled --class-weight I=0,II=2,III=1,IV=1"),
        ("many classes", "--vote share --label-floor 4"),
        ("two classes", "--exact --oblique 2 --selector gini"),
    ],
)
def test_each_way_to_train(opened, outcome, options, tmp_path):
    assert_agrees(opened, trained(tmp_path, outcome, *options.split()), tmp_path)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("two classes", "--exact --trees 0"),
        ("two classes", "--trees 0"),
        ("survival", ""),
        ("number", "--exact --trees 0 --incomplete drop"),
        ("causes", "--exact"),
    ],
)
def test_a_formula(opened, outcome, options, tmp_path):
    assert_agrees(opened, trained(tmp_path, outcome, "--formula", FORMULA, *options.split()), tmp_path)


@pytest.mark.parametrize(
    ("outcome", "training", "options"),
    [
        ("two classes", ["--vote", "count"], ["--threshold", 0.8, "--positive", "no"]),
        ("many classes", [], []),
        ("number", ["--formula", FORMULA], []),
        ("causes", [], []),
    ],
)
def test_a_calibration(opened, outcome, training, options, tmp_path):
    model, other = trained(tmp_path, outcome, "--exact", *training), tmp_path / "other.csv"
    rows = patients(300, 2)
    rows.assign(age=rows.age // 2 + 20)[[*FEATURES, *OUTCOMES[outcome][1::2]]].to_csv(other, index=False)
    run("calibrate", model, other, "--held-out", *options, "-o", tmp_path / "calibrated.forest")
    assert_agrees(opened, tmp_path / "calibrated.forest", tmp_path)


@pytest.mark.parametrize("model", sorted(SAVED.glob("*.forest")), ids=lambda path: path.stem)
def test_a_saved_model(opened, model, tmp_path):
    forest, rows = read_forest(model), pd.DataFrame(json.loads(model.with_suffix(".json").read_text())["rows"][:8])
    for name, rule in forest.rules.limits.items():
        if rule.levels:  # the page offers no others
            rows[name] = rows[name].where(rows[name].isin(rule.levels))
    times = ("--at", "0,10,60") * forest.kind.has_follow_up
    assert_agrees(opened, model, tmp_path, *times, rows=rows[forest.schema.names].astype("string").fillna(""))


def test_a_value_on_an_edge_or_next_to_it(opened, tmp_path):
    model = trained(tmp_path, "number", "--exact")
    edges = read_forest(model).schema.features[2].edges[::80]
    sizes = [repr(one) for one in np.append(edges, np.nextafter(edges, np.inf)).tolist()]
    rows = pd.DataFrame(dict.fromkeys(FEATURES, "") | {"size": sizes})
    assert_agrees(opened, model, tmp_path, rows=rows)


def test_a_studys_codes_maps_and_ranges(opened, tmp_path):
    study = """
    columns.stay = { range = [0, 20], unit = "days" }
    columns.age = { range = [18, 100], missing = [99, "not asked"] }
    columns.crp = { type = "number", range = [0, inf], map = { "<5" = 2.5, "1" = 300 } }
    columns.grade = { levels = ["low", "middle", "high", "odd", "never seen"], map = { G3 = "high" } }
    columns.er = { map = { 0 = "negative", 1 = "positive" } }
    """
    model = trained(tmp_path, "number", "--exact", "--missing", 888, study=study)
    rows = new_patients()[:7].assign(
        age=["99", "99.0", "Not asked", "150", "100", "30", "50"],
        crp=["<5", "1", "1.0", "-1", "", "0", "5"],
        size=["888", "1", "20", "90", "", "25", "3"],
        grade=["G3", "never seen", "odd", "", "high", "low", "middle"],
    )
    typed = rows.replace({"grade": {"G3": "high"}, "er": {"0": "negative", "1": "positive"}})
    calculator = assert_agrees(opened, model, tmp_path, "--level", 0.99, rows=rows, typed=typed)
    assert calculator.numbers["lower"] == 0 or calculator.numbers["upper"] == 20
    assert calculator.field("grade").locator("option").all_inner_texts() == [
        *("(unknown)", "low", "middle", "high (recorded as G3)", "odd", "never seen")
    ]


def test_durations_and_per_cents_are_typed_in_the_units_of_the_training_files(opened, tmp_path):
    def with_units(rows):
        return rows.assign(**{name: rows[name].map(f"{{}}{unit}".format) for name, unit in units.items()})

    units, rows = {"age": " days", "size": "%", "er": ":30"}, patients(8, 1)[FEATURES].astype("string").fillna("")
    model = trained(tmp_path, "two classes", "--exact", rows=with_units(patients(900)))
    labels = {"age": "age (days)", "size": "size (%)", "er": "er (seconds)"}
    typed = rows.assign(er=with_units(rows).er).rename(columns=labels)
    assert_agrees(opened, model, tmp_path, rows=with_units(rows), typed=typed)
