import re

import msgspec
import numpy as np
import pytest
from command_line import csv_rows, error, run, summary
from scored_rows import scored_rows
from small_forest import patients, small_forest

from relayforest import load
from relayforest.errors import ModelFileError
from relayforest.evaluation.recalibrate import fit_calibration
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.file import from_bytes, to_bytes, write_forest

HELD_OUT, NEW = patients(3000, 1), patients(3000, 2)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_forest(small_forest(), "m.forest")
    HELD_OUT.write_csv("held.csv")
    NEW.write_csv("new.csv")


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_known_overconfidence_is_undone(n_classes):
    probabilities, truth = scored_rows(20_000, n_classes, spread=1, overconfidence=2)
    true_risks = scored_rows(20_000, n_classes, spread=1, overconfidence=1)[0]
    assert np.abs(fit_calibration(probabilities, truth).apply(probabilities) - true_risks).mean() < 0.017


def test_risks_come_right_on_new_rows_and_keep_their_order():
    for seed, (name, n_rows) in enumerate({"train.csv": 600, "held.csv": 20_000, "new.csv": 20_000}.items()):
        patients(n_rows, seed).write_csv(name)
    options = "--label", "ill", "--site-column", "site", "--vote", "share", "--trees", 20, "--seed", 0
    run("train", "train.csv", *options, "-o", "m.forest")  # unlike fitted votes, these need it
    run("calibrate", "m.forest", "held.csv", "-o", "m2.forest")
    before, after = summary("evaluate", "m.forest", "m2.forest", "new.csv")
    assert after["log_loss"] < before["log_loss"]
    assert after["auc"] == pytest.approx(before["auc"], abs=1e-4)
    assert after["classes"][1]["calibration_slope"] == pytest.approx(1, abs=0.12)
    assert after["classes"][1]["calibration_intercept"] == pytest.approx(0, abs=0.15)


@pytest.mark.parametrize(("options", "positive", "other"), [([], "yes", "no"), (["--positive", "NO"], "no", "yes")])
def test_every_prediction_honours_the_threshold(options, positive, other):
    run("calibrate", "m.forest", "held.csv", "--threshold", 0.1, *options, "-o", "m2.forest")
    lines = csv_rows(run("predict", "m2.forest", "new.csv").stdout)
    expected = [positive if float(line[f"p_{positive}"]) >= 0.1 else other for line in lines]
    assert [line["prediction"] for line in lines] == expected == load("m2.forest").predict(NEW).tolist()
    assert summary("describe", "m2.forest").items() >= {"positive": positive, "threshold": 0.1}.items()
    assert expected != load("m.forest").predict(NEW).tolist()
    assert summary("evaluate", "m2.forest", "new.csv")["accuracy"] == pytest.approx((NEW["ill"] == expected).mean())


def test_calibrating_again_starts_from_the_raw_votes(tmp_path):
    run("calibrate", "m.forest", "new.csv", "--threshold", 0.3, "-o", "first.forest")
    for name in "m", "first":
        run("calibrate", f"{name}.forest", "held.csv", "-o", f"{name}2.forest")
    assert (tmp_path / "m2.forest").read_bytes() == (tmp_path / "first2.forest").read_bytes()


@pytest.mark.parametrize("rows", [HELD_OUT.head(19), HELD_OUT.filter(ill="no")])
def test_rows_that_cannot_calibrate_are_refused(rows, tmp_path):
    rows.write_csv("held.csv")
    assert "at least two classes" in error("calibrate", "m.forest", "held.csv", "-o", "m2.forest")
    assert not (tmp_path / "m2.forest").exists()


@pytest.mark.parametrize("threshold", ["0", "1", "10", "nan"])
def test_a_threshold_is_a_risk(threshold):
    assert "--threshold" in error("calibrate", "m.forest", "held.csv", "--threshold", threshold, "-o", "x", status=2)


@pytest.mark.parametrize(
    "damage",
    [{"smoothing": 0.0}, {"slope": np.nan}, {"intercepts": (0.0,)}, {"threshold": 1.5}, {"positive": 2}, {"slope": ""}],
)
def test_a_damaged_calibration_is_refused_on_loading(damage):
    sound = Calibration(0.01, 1.0, (0.0, 0.0), 100, 0.1)
    assert from_bytes(to_bytes(small_forest().with_section(CALIBRATION, sound))).calibration == sound
    with pytest.raises(ModelFileError):
        from_bytes(to_bytes(small_forest().with_section(CALIBRATION, msgspec.structs.replace(sound, **damage))))


def test_the_metrics_are_written_as_evaluate_writes_them():
    printed = run("calibrate", "m.forest", "held.csv", "-o", "m2.forest").stdout
    assert re.search(r"(?m)^accuracy +\d+\.\d% +\d+\.\d%$", printed)
