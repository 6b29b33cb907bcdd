import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from calculators import FEATURES, FORMULA, new_patients, patients, predicted, trained
from command_line import error, run, summary
from hypothesis import given
from hypothesis import strategies as st
from mixed_rows import calibrated, fitted, mixed_rows

from relayforest import RelayForestClassifier, load
from relayforest.data.frames import as_column, as_table
from relayforest.data.rows import Rows
from relayforest.data.schema import Feature, Schema
from relayforest.errors import ExportError, Notice
from relayforest.export import ensemble, graph
from relayforest.export.coding import coded_rows
from relayforest.forest.file import write_forest
from relayforest.forest.fitted import FittedVotes, Rounded
from relayforest.forest.forest import Forest
from relayforest.forest.splits import StoredSplits
from relayforest.forest.votes import Votes
from relayforest.outcomes.classes.model import Classes
from relayforest.runtime.local import train
from relayforest.settings import Settings
from relayforest.study.column_rule import ColumnRule
from relayforest.study.public import PublicSchema
from relayforest.study.rules import ColumnRules
from relayforest.trees.nodes import SUBSET, Trees


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def assert_agrees(model, X, folder):
    model.export(folder / "m.onnx")
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    labels, probabilities = runtime(folder / "m.onnx").run(["label", "probabilities"], {"X": model.onnx_input(X)})
    np.testing.assert_allclose(probabilities, model.predict_proba(X), rtol=0, atol=1e-9)
    assert labels.tolist() == model.predict(X).tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"exact": True},
        {"vote": "count"},
        {"vote": "pooled"},
        {"class_weight": {0: 0, 1: 3.5}},
        {"vote": "share", "label_floor": 40},
        {"epsilon": 20},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
def test_onnxruntime_agrees_on_every_kind_of_column(settings, tmp_path):
    assert_agrees(fitted(*mixed_rows(), **settings), mixed_rows(seed=1)[0], tmp_path)


def test_a_value_on_a_threshold_or_next_to_it_goes_our_way(tmp_path):
    X = 1.7e9 + np.arange(400.0)[:, None] % 40
    model = fitted(X, X[:, 0] % 2, exact=True)
    edges = model.forest_.schema.features[0].edges
    values = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, 0), [np.inf, -np.inf, np.nan]])
    assert (model.predict(edges[:, None]) != model.predict(np.nextafter(edges, np.inf)[:, None])).any()
    assert_agrees(model, values[:, None], tmp_path)


@pytest.mark.parametrize(
    ("n_classes", "changes"), [(4, {}), (2, {}), (2, {"threshold": 0.1}), (2, {"threshold": 0.9, "positive": 0})]
)
def test_calibration_and_threshold_are_exported(n_classes, changes, tmp_path):
    X, y = mixed_rows(n_classes=n_classes)
    model = fitted(X, y)
    changed = calibrated(model, tmp_path, **changes)
    assert (changed.predict(X) != model.predict(X)).any()
    assert_agrees(changed, X, tmp_path)


@pytest.mark.parametrize("classes", [["nö", "yes"], [False, True], [33, 2], [2.0, 10.0], [7, 7]], ids=str)
def test_labels_keep_their_type(classes, tmp_path):
    X, y = mixed_rows(n_classes=2)
    assert_agrees(fitted(X, np.array(classes)[y]), X, tmp_path)


@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("two classes", "--trees 0"),
        ("two classes", "--exact"),
        ("number", "--exact --trees 0 --incomplete drop"),
        ("causes", "--exact"),
    ],
)
@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
def test_onnxruntime_agrees_on_a_formula(outcome, options, tmp_path):
    model = trained(tmp_path, outcome, "--formula", FORMULA, *options.split())
    rows = pd.concat([new_patients(), patients(100, 2)[FEATURES]])
    times = ("--at", "30,365") * (outcome == "causes")
    expected = predicted(model, rows, tmp_path, *times).select_dtypes("number")
    run("export", model, "-o", tmp_path / "m.onnx", *times)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    X = load(model).onnx_input(pd.read_csv(tmp_path / "new.csv", parse_dates=["admitted"], date_format="ISO8601"))
    outputs = [one for one in runtime(tmp_path / "m.onnx").run(None, {"X": X}) if one.dtype == np.float64]
    found = np.hstack([one.reshape(len(X), -1, order="F") for one in outputs])
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


SCHEMA = Schema(
    (
        Feature("x0", "number", np.array([-1.0, 0.0, 2.0])),
        Feature("x1", "text", levels=("0", "7", "a")),
        Feature("x2", "text", levels=tuple(f"l{level}" for level in range(254))),
        Feature("x3", "number", np.arange(254.0)),
        Feature("x4", "text"),
    ),
    ("a", "b", "c"),
    label_type="str",
)


def random_forest(random):
    """Any trees and votes that a model file may hold: lone leaves, one-sided splits, nodes with no vote."""
    counts, nodes = random.integers(0, 12, random.integers(1, 5)), []
    for count in counts:
        leaves = [0]
        for split in range(count):
            nodes.append(leaves.pop(random.integers(len(leaves))))
            leaves += [2 * split + 1, 2 * split + 2]
    features = random.integers(0, len(SCHEMA.features), len(nodes))
    kinds = np.where(SCHEMA.is_text[features], SUBSET, random.integers(0, 2, len(nodes)))
    cuts = random.choice([0, 1, 2, 3, 4, 100, 253, 254, 255], len(nodes))
    payloads = random.integers(-(2**31), 2**31, (np.count_nonzero(kinds == SUBSET), 8), np.int32)
    splits = StoredSplits(counts, np.array(nodes, int), features, kinds, cuts, payloads)
    trees = Trees.from_splits(splits.checked(SCHEMA, 0))
    if random.random() < 0.5:
        sizes = SCHEMA.first_bins[-1], counts.sum() + len(counts)
        bins, leaves = (Rounded.of(random.normal(size=(size, 3)) * random.choice([0, 1, 30])) for size in sizes)
        fitted_votes = FittedVotes(Classes(3), None, Classes(3), random.normal(size=3), bins, leaves)
        return Forest(SCHEMA, trees, fitted_votes, random.choice([0.5, 1], 3), 1, Settings())
    cells = np.flatnonzero(random.random(trees.first_nodes()[-1] * 3) < random.choice([0, 0.05, 0.3, 1]))
    votes = Votes.of_cells(trees, 3, cells, random.choice([1 / 3, 2 / 3, 1, 0.01, 5], len(cells)))
    return Forest(SCHEMA, trees, votes, random.choice([0.5, 1], 3), 1, Settings(), random.choice([1, 1.35]))


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
@given(st.integers(0, 2**32))
def test_onnxruntime_agrees_on_any_forest(seed):
    random = np.random.default_rng(seed)
    forest = random_forest(random)
    choices = (
        [-np.inf, -1, -0.0, 1, 2, np.inf, None],
        ["0", "7", "a", "new", None],
        [*SCHEMA.features[2].levels, None],
        [-1, 0, 99, 100, 101, 252, 253, 254, None],
        ["new", None],
    )
    rows = as_table(np.stack([random.choice(np.array(cells, object), 200) for cells in choices], axis=1))
    session, expected = runtime(graph.to_onnx(forest).SerializeToString()), forest.predict(rows)
    labels, probabilities = session.run(None, {"X": coded_rows(forest, rows)})
    np.testing.assert_allclose(probabilities, expected, rtol=0, atol=1e-9)
    assert labels.tolist() == [SCHEMA.classes[position] for position in forest.decide(expected)]


def test_the_files_metadata_is_enough_to_code_a_row(tmp_path):
    X, y = mixed_rows()
    model, row = fitted(X, y, exact=True), X[:1].assign(ward="unheard of", grade=0)
    model.save(tmp_path / "m.forest")
    facts = summary("export", tmp_path / "m.forest", "-o", tmp_path / "m.onnx")
    assert facts["coded"] == ["ward", "grade"]
    session = runtime(tmp_path / "m.onnx")
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classes"] == [0, 1, 2]
    assert metadata["columns"][1]["codes"] == dict(zip("abcdefg", range(7), strict=True))
    assert metadata["columns"][3] == {"name": "grade", "kind": "text", "codes": {"0": 0, "2": 2, "10": 10}}
    coded = np.array([[row.dose[0], -1, row.stamp[0], -0.0, row.day[0].timestamp()]])
    with pytest.warns(Notice, match="1 in 'ward'"):
        np.testing.assert_allclose(session.run(["probabilities"], {"X": coded})[0], model.predict_proba(row))
    assert session.run(["probabilities"], {"X": coded[:0]})[0].shape == (0, 3)


def test_oblique_splits_are_refused_by_name_and_leave_no_file(tmp_path):
    RelayForestClassifier.preset("forest-rc", n_estimators=2).fit(*mixed_rows(60)).save(tmp_path / "m.forest")
    assert "Oblique splits" in error("export", tmp_path / "m.forest", "-o", tmp_path / "m.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["m.forest"]


def test_a_model_too_large_for_onnx_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "MAX_EXPORTED_ENTRIES", 10)
    with pytest.raises(ExportError, match="nodes and votes"):
        fitted(*mixed_rows(60)).export(tmp_path / "m.onnx")


def model_of_a_study(X, y, folder, **columns):
    rules = ColumnRules("label", columns)
    ruled = Rows(rules.apply(as_table(X)), as_column(y, "y").as_levels())
    forest = train({"all": ruled}, Settings(10, random_state=0), PublicSchema()).with_rules(rules)
    write_forest(forest, folder / "m.forest")
    return load(folder / "m.forest")


def test_the_graph_applies_a_studys_rules_to_values_as_they_were_recorded(tmp_path):
    recorded = np.random.default_rng(0).choice([0.0, 1, 2, 3, 9], (500, 3))
    X = pd.DataFrame(recorded, columns=["chol", "sex", "pain"]).assign(smoker=["no", "N", "yes", "?", "7"] * 100)
    y = (X.chol == 0) * 1 + (X.sex == 1) + (X.pain == 1) + (X.smoker == "yes")
    model = model_of_a_study(
        X,
        y,
        tmp_path,
        chol=ColumnRule(missing=("0", "9")),
        sex=ColumnRule("number", map={"1": "0", "2": "1"}),
        pain=ColumnRule("text", missing=("9",), map={"1": "2", "2": "sharp"}),
        smoker=ColumnRule("number", missing=("?",), map={"no": "0", "N": "0", "yes": "1"}),
    )
    assert_agrees(model, X, tmp_path)
    session = runtime(tmp_path / "m.onnx")
    codes = json.loads(session.get_modelmeta().custom_metadata_map["columns"])[3]["codes"]
    by_hand = np.column_stack([recorded, X.smoker.map(codes | {"7": 7})])
    np.testing.assert_allclose(session.run(["probabilities"], {"X": by_hand})[0], model.predict_proba(X), atol=1e-9)


def test_a_map_that_onnx_input_cannot_express_is_refused_by_its_column(tmp_path):
    X = pd.DataFrame({"dose": ["low", "1", "5"] * 10})
    model = model_of_a_study(X, [0, 1, 0] * 10, tmp_path, dose=ColumnRule("number", map={"low": "1", "1": "2"}))
    with pytest.raises(ExportError, match="column 'dose'"):
        model.export(tmp_path / "m.onnx")
