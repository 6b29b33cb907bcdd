"""When `export` writes a calculator, and what the file holds."""

import base64
import json
import re
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from calculators import FEATURES, FORMULA, patients, trained
from command_line import error, run, summary
from msgspec.structs import replace
from pages import words

from relayforest import load
from relayforest.errors import ExportError
from relayforest.forest.file import read_forest, write_forest
from relayforest.forest.fitted import Rounded
from relayforest.forest.record import RECORD
from relayforest.report.calculator import scoring

SAVED = Path(__file__).parents[1] / "forest/saved"
pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("private"), "two classes")


def written(model, *options):
    """The page, and the arrays in it."""
    run("export", model, "-o", "c.html", *options)
    page = Path("c.html").read_text("utf-8")
    arrays = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["scoring"]["arrays"]
    return page, {
        name: np.frombuffer(zlib.decompress(base64.b64decode(one["deflated"])), one["type"])
        for name, one in arrays.items()
    }


def refusal(model):
    text = error("export", model, "-o", "refused.html")
    assert "--allow-exact" in text
    assert not list(Path().glob("*refused*"))
    return text


def test_the_ending_chooses_and_a_calculator_needs_no_extra(private, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for module in [name for name in sys.modules if name.startswith(("relayforest.export.", "relayforest.onnx_graph"))]:
        monkeypatch.delitem(sys.modules, module)
    assert summary("export", private, "-o", "c.HTM")["private"] is True
    load(private).export(Path("c.html"))
    assert Path("c.html").read_bytes() == Path("c.HTM").read_bytes()
    assert "epsilon 8 with delta 1e-06" in words(Path("c.html").read_text("utf-8"))
    assert "extra 'onnx'" in error("export", private, "-o", "c.html.onnx")


def test_an_exact_model_needs_consent_for_a_calculator_alone(tmp_path):
    model = trained(tmp_path, "two classes", "--exact")
    assert "holds all of its trees" in refusal(model)
    with pytest.raises(ExportError, match="allow_exact=True"):
        load(model).export("c.html")
    load(model).export("c.html", allow_exact=True)
    assert "There is no privacy guarantee" in Path("c.html").read_text("utf-8")
    done = run("export", model, "-o", "c.html", "--allow-exact", "--json")
    assert ("holds all of its trees" in done.stderr, json.loads(done.stdout)["private"]) == (True, False)
    run("export", model, "-o", "m.onnx")


def test_an_exact_regression_is_said_to_hold_less_and_does(tmp_path):
    model = trained(tmp_path, "survival", "--exact", "--trees", 0, "--formula", FORMULA)
    text = refusal(model)
    assert ("holds no trees" in text, "baseline hazard" in text, "bins" in text) == (True, True, False)
    page, arrays = written(model, "--allow-exact")
    assert ("nodes" in arrays, len(arrays["edges"]), "covariance" in page) == (False, 0, False)


def test_trees_that_add_nothing_are_left_out(tmp_path):
    forest = read_forest(trained(tmp_path, "number", "--exact"))
    votes = replace(forest.votes, leaves=Rounded.of(0.0 * forest.votes.leaves.steps))
    write_forest(type(forest)(forest.schema, forest.trees, votes, forest.class_scale, 3, forest.settings), "m.forest")
    assert forest.trees.sizes.all()
    assert "holds no trees" in refusal("m.forest")
    assert "nodes" not in written("m.forest", "--allow-exact")[1]


def test_a_seeded_run_needs_consent_and_the_file_has_no_seed_site_or_metric(tmp_path):
    study = 'validate = "leave-site-out"\n[sites."St Luke".columns.age]\nmissing = [31337]'
    model = trained(tmp_path, "two classes", "--seed", 987654321, study=study)
    assert "followed a seed" in refusal(model)
    assert b"St Luke" in model.read_bytes()
    page = written(model, "--allow-exact")[0]
    assert not re.search("St Luke|St Mary|987654321|31337|AUC|differentially private", page)
    write_forest(read_forest(model).without_sections("validation"), "bare.forest")
    assert written("bare.forest", "--allow-exact")[0] == page


@pytest.mark.parametrize("options", [(), ("--intercept-only",)])
def test_a_private_model_that_was_calibrated_needs_consent(private, options):
    patients(200, 3)[[*FEATURES, "died"]].to_csv("mine.csv", index=False)
    run("calibrate", private, "mine.csv", *options, "-o", "mine.forest")
    text = refusal("mine.forest")
    assert ("recalibrated without noise" in text, "trees" in text) == (True, False)


def test_models_of_earlier_releases_are_judged_by_what_they_record(private):
    assert summary("export", SAVED / "format-1-private.forest", "-o", "c.html")["private"]
    assert "holds all of its trees" in refusal(SAVED / "format-1-oblique.forest")
    forest = read_forest(private)
    write_forest(forest.with_section(RECORD, replace(forest.record, levels_paid=False)), "old.forest")
    assert "named the model's levels without noise" in refusal("old.forest")


def test_an_option_of_another_outcome_is_refused(private):
    assert "--level" in error("export", private, "-o", "c.html", "--level", 0.5)
    assert "--at" in error("export", private, "-o", "c.html", "--at", 365)


@pytest.mark.parametrize(("limit", "said"), [("MAX_FIELDS", "6 columns"), ("MAX_ENTRIES", "nodes and votes")])
def test_a_model_past_a_limit_is_refused_and_the_old_file_stays(private, limit, said, monkeypatch):
    monkeypatch.setattr(scoring, limit, 5)
    Path("c.html").write_text("old")
    assert said in error("export", private, "-o", "c.html")
    assert Path("c.html").read_text() == "old"


def test_a_kind_of_outcome_without_a_script_is_refused(private, monkeypatch):
    from count_outcome import CountKind

    model = load(private)
    monkeypatch.setattr(type(model.forest_), "kind", CountKind())
    with pytest.raises(ExportError, match="A model of a count has no calculator"):
        model.export("c.html")
