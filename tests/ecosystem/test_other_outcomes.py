"""`predict`, ONNX and explanations give what the model itself gives, for each kind of outcome."""

import io
import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from command_line import error, run, summary

from relayforest import load
from relayforest.cli import prediction_columns
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.file import read_forest, write_forest

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
TIMES = [0, 30.5, 365, 7, 1e6]


@pytest.fixture
def rows(trained):
    return pd.read_csv(trained / "rows.csv", parse_dates=["day"])


def predicted(trained, name, *options, file="rows.csv"):
    printed = run("predict", trained / f"{name}.forest", trained / file, *options).stdout
    return pd.read_csv(io.StringIO(printed), float_precision="round_trip")


def exported(trained, name, rows, folder, *options):
    """The graph's outputs by name, and its metadata."""
    facts = summary("export", trained / f"{name}.forest", "-o", folder / "m.onnx", *options)
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    outputs = session.run(facts["outputs"], {"X": load(trained / f"{name}.forest").onnx_input(rows)})
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    return dict(zip(facts["outputs"], outputs, strict=True)), metadata


@pytest.mark.parametrize(("options", "level"), [((), 0.9), (("--level", 0.5), 0.5)])
def test_a_number_comes_with_its_interval(trained, rows, options, level, tmp_path, monkeypatch):
    monkeypatch.setattr(prediction_columns, "_BYTES_AT_ONCE", 10_000)
    model, table = load(trained / "number.forest"), predicted(trained, "number", "--keep", "stamp", *options)
    assert list(table) == ["stamp", "prediction", "lower", "upper"]
    np.testing.assert_array_equal(table.stamp, rows.stamp)
    outputs, metadata = exported(trained, "number", rows, tmp_path, *options)
    assert metadata["level"] == level
    for prediction, interval in (table.prediction, table[["lower", "upper"]]), outputs.values():
        np.testing.assert_allclose(prediction, model.predict(rows), atol=1e-9)
        np.testing.assert_allclose(interval, model.predict_interval(rows, level), atol=1e-9)


@pytest.mark.parametrize("name", ["survival", "competing causes", "visits"])
def test_a_risk_comes_with_survival_and_each_causes_incidence(trained, rows, name, tmp_path):
    model, at = load(trained / f"{name}.forest"), ("--at", "0,30.5,365", "--at", "7,1e6")
    risk, survival = model.predict(rows), model.predict_survival(rows, TIMES)
    incidence = model.predict_incidence(rows, TIMES)
    assert np.ptp(survival[:, 1]) > 0.2

    names, table = ["0", "30.5", "365", "7", "1000000"], predicted(trained, name, *at)
    expected = {"risk": risk} | {f"survival_{time}": survival[:, i] for i, time in enumerate(names)}
    if name != "survival":
        expected |= {f"incidence_{c + 1}_{time}": incidence[:, i, c] for c in (0, 1) for i, time in enumerate(names)}
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected), check_dtype=False, atol=1e-12)

    outputs, metadata = exported(trained, name, rows, tmp_path, *at)
    assert metadata["times"] == TIMES
    for found, wanted in zip(outputs.values(), (risk, survival, incidence), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_without_times_predict_gives_the_risk_and_export_takes_the_models_own(trained, rows, tmp_path):
    assert list(predicted(trained, "survival")) == ["risk"]
    outputs, metadata = exported(trained, "survival", rows, tmp_path)
    expected = load(trained / "survival.forest").predict_survival(rows, metadata["times"])
    np.testing.assert_allclose(outputs["survival"], expected, atol=1e-6)


def test_a_time_past_the_follow_up_gets_a_notice(trained):
    assert "follow-up ends" in run("predict", trained / "survival.forest", trained / "rows.csv", "--at", 1e6).stderr


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("number", ["--at", 5], "This one predicts a number"),
        ("two classes", ["--level", 0.9], "Train with --formula and --trees 0"),
        ("number", ["--level", 90], "such as 0.9"),
        ("number", ["--stability"], "is for a model of classes"),
        ("survival", ["--at", "-1"], "at least 0"),
        ("survival", ["--at", "nan"], "at least 0"),
        ("survival", ["--at", ",".join(map(str, range(1001)))], "at most 1,000 times"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(trained, name, options, message):
    assert message in error("predict", trained / f"{name}.forest", trained / "rows.csv", *options)


@pytest.mark.parametrize(
    ("name", "column"), [("two classes", "p_died"), ("number", "prediction"), ("competing causes", "risk")]
)
def test_reasons_add_up_to_the_positive_class_the_number_or_the_risk(trained, rows, name, column, tmp_path):
    rows[:20].to_csv(tmp_path / "few.csv", index=False)
    table = predicted(trained, name, "--explain", "--background", trained / "rows.csv", file=tmp_path / "few.csv")
    np.testing.assert_allclose(table.base + table.filter(like="effect_").sum(axis=1), table[column], atol=1e-9)
    assert table.effect_1.min() < 0 < table.effect_1.max()


@pytest.mark.parametrize("name", ["number", "survival"])
def test_a_number_or_a_risk_is_explained_in_shaps_shape_for_regression(trained, rows, name):
    model = load(trained / f"{name}.forest")
    explanation = model.explain(rows[:9], rows, walks=5)
    assert explanation.values.shape == (9, 5)
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), model.predict(rows[:9]))


@pytest.mark.parametrize(("name", "output"), [("number", "prediction"), ("competing causes", "risk")])
def test_a_calibration_reaches_predict_onnx_and_explanations(trained, rows, name, output, tmp_path):
    forest = read_forest(trained / f"{name}.forest")
    calibration = Calibration(0.5, 0.7, tuple(np.linspace(0.3, -0.2, forest.outcome.n_linear).tolist()), rows=100)
    write_forest(forest.with_section(CALIBRATION, calibration), tmp_path / "m.forest")
    model = load(tmp_path / "m.forest")
    expected = model.predict(rows)
    assert np.abs(expected - load(trained / f"{name}.forest").predict(rows)).mean() > 0.05

    np.testing.assert_allclose(predicted(tmp_path, "m", file=trained / "rows.csv")[output], expected, atol=1e-9)
    np.testing.assert_allclose(exported(tmp_path, "m", rows, tmp_path)[0][output], expected, atol=1e-6)
    explanation = model.explain(rows[:5], rows, walks=3)
    assert explanation.scale == f"calibrated {output}"
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected[:5])
