import hashlib
import json
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from command_line import error, run
from hypothesis import given, settings
from hypothesis import strategies as st
from watched_run import noisy_table, watched_run

from relayforest import load
from relayforest.data.frames import as_table
from relayforest.errors import ModelFileError
from relayforest.evaluation.results import Evaluation
from relayforest.forest.file import from_bytes, to_bytes
from relayforest.settings import preset
from relayforest.trees.binned import Binned

HEAD = 48
SAVED = Path(__file__).parent / "saved"
X, Y = noisy_table(90, 3)
CAUSES = np.rec.fromarrays([np.arange(90) // 2 % 3, 100 / (1 + Y) + X.whole], names="event,time")
MODELS = {
    "two classes": (Y > 0, "classes", {}),
    "three classes": (Y, "classes", {"exact": True}),
    "counted votes": (Y, "classes", preset("forest-rc")),
    "number": (Y + X.whole / 3, "number", {"exact": True}),
    "survival": (CAUSES, "survival", {"exact": True}),
}
pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")


@pytest.fixture(scope="module", params=MODELS)
def forest(request):
    y, kind, settings = MODELS[request.param]
    return watched_run(
        X, y, np.array(["St Mary", "St Luke"])[np.arange(90) % 2], kind, n_estimators=3, **settings
    ).forest


def all_outputs(forest, rows):
    """Whatever a model of this outcome can say about these rows."""
    outputs, scores = {"predictions": forest.predict(rows)}, forest.scores(rows)
    if forest.schema.outcome == "number":
        outputs["intervals"] = forest.outcome.interval(scores, 0.9)
    if forest.schema.outcome == "survival":
        outputs["incidence"] = forest.outcome.incidence(scores, [10, 60])
    if forest.has_fitted_votes:
        outputs["linear start"] = forest.linear_start().predict(rows)
    return outputs


def resealed(content, body):
    return content[: HEAD - 32] + hashlib.sha256(body).digest() + body


def test_a_model_comes_back_whole_and_holds_no_sites_name(forest):
    content = to_bytes(forest.with_section("from a later release", {"kept": 1}))
    again = from_bytes(content)
    assert to_bytes(again) == content
    np.testing.assert_equal(all_outputs(again, as_table(X)), all_outputs(forest, as_table(X)))
    np.testing.assert_equal(again.coefficients, forest.coefficients)
    assert b"St Mary" not in content


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.forest")), ids=lambda path: path.stem)
def test_a_saved_model_opens_and_predicts_as_it_did(path, tmp_path):
    run("describe", path)
    run("report", path, "-o", tmp_path / "report.html")
    then, model = json.loads(path.with_suffix(".json").read_text()), load(path)
    now = all_outputs(model.forest_, as_table(pd.DataFrame(then["rows"])))
    for name, values in (then.get("outputs") or {"predictions": then["probabilities"]}).items():
        np.testing.assert_allclose(now[name], values, atol=1e-6, rtol=1e-5)
    assert sorted(model.forest_.sections) == then["sections"]


def saved_with(name, place, value):
    """A saved model with this value at a place that may lie inside a section, under a right checksum."""

    def put(whole, path):
        if isinstance(whole, bytes):
            return msgspec.msgpack.encode(put(msgspec.msgpack.decode(whole), path))
        whole[path[0]] = put(whole[path[0]], path[1:]) if path[1:] else value
        return whole

    content = (SAVED / f"format-1-{name}.forest").read_bytes()
    return resealed(content, put(content[HEAD:], place))


@pytest.mark.parametrize(
    "place",
    [
        (),
        ("settings",),
        ("model",),
        ("model", "splits"),
        ("model", "schema"),
        ("model", "schema", "features", 0),
        ("sections", "calibration"),
        ("sections", "rules"),
        ("sections", "rules", "columns", "whole"),
        ("sections", "rules", "sites", "north"),
    ],
    ids=str,
)
def test_an_unknown_field_that_could_shape_predictions_is_refused(place):
    with pytest.raises(ModelFileError, match=r"later release.*`novel`.*Upgrade"):
        from_bytes(saved_with("sections", (*place, "novel"), 1))


def test_an_unknown_field_among_metrics_is_passed_over():
    forest = from_bytes(saved_with("sections", ("sections", "test", "novel"), 1))
    assert forest.section("test", Evaluation).overall.rows == 150


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("sections", ("calibration", "slope"), float("nan")),
        ("sections", ("calibration", "intercepts"), [0.0]),
        ("sections", ("rules", "columns", "whole", "kind"), "text"),
        ("sections", ("test", "overall", "confusion", 1, 1), -1),
        ("sections", ("test", "overall", "classes", 1, "rows"), 0),
        ("sections", ("test", "overall", "classes", 1, "curves", "calibration"), []),
        ("sections", ("validation", "overall", "classes", 1, "curves", "decision"), []),
        ("sections", ("out_of_bag", "evaluation", "positive"), 2),
        ("sections", ("settling", "points"), None),
        ("private", ("budget", "budget", "epsilon"), -1.0),
    ],
    ids=str,
)
def test_a_damaged_section_gets_a_plain_error(name, place, value, tmp_path):
    (path := tmp_path / "m.forest").write_bytes(saved_with(name, ("sections", *place), value))
    assert "is damaged" in error("report", path, "-o", tmp_path / "report.html")


def test_a_file_that_is_cut_off_or_altered_anywhere_is_refused(forest):
    content = to_bytes(forest)
    for place in [*range(HEAD + 2), *range(HEAD, len(content), 97)]:
        for damaged in content[:place], content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]:
            with pytest.raises(ModelFileError):
                from_bytes(damaged)


def test_a_newer_format_and_another_kind_of_file_are_named(forest, tmp_path):
    content = to_bytes(forest)
    with pytest.raises(ModelFileError, match=r"has format 9.*Upgrade"):
        from_bytes(content[:12] + (9).to_bytes(4, "little") + content[16:])
    X.to_csv(tmp_path / "table.csv")
    with pytest.raises(ModelFileError, match=r"table\.csv is not a relayforest model"):
        load(tmp_path / "table.csv")


def places_in(value, path=()):
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [place for key, part in parts for place in [(*path, key), *places_in(part, (*path, key))]]


@settings(max_examples=250)
@given(st.data())
def test_a_forged_file_with_a_right_checksum_is_refused_or_safe_to_use(forest, data):
    content = to_bytes(forest)
    body = parent = msgspec.msgpack.decode(content[HEAD:])
    *path, key = data.draw(st.sampled_from(places_in(body)))
    for step in path:
        parent = parent[step]
    if isinstance(old := parent[key], bytes) and old:
        place = data.draw(st.integers(0, len(old) - 1))
        parent[key] = old[:place] + data.draw(st.binary(min_size=1, max_size=1)) + old[place + 1 :]
    else:
        parent[key] = data.draw(
            st.sampled_from([None, -1, 0, 3, 2**40, 1e300, 1e-300, np.nan, "", "text", "<i4", [], {}, b""])
        )
    try:
        forged = from_bytes(resealed(content, msgspec.msgpack.encode(body)))
    except ModelFileError:
        return
    bins = np.random.default_rng(0).integers(0, [[one.n_bins] for one in forged.schema.features], (4, 50), np.uint8)
    outputs = all_outputs(forged, Binned(bins, forged.schema.standard, 50))
    assert all(np.isfinite(values).all() for values in outputs.values())
    assert {one.feature for one in forged.coefficients} <= set(forged.schema.names)
    if forged.schema.outcome == "classes":
        np.testing.assert_allclose(outputs["predictions"].sum(axis=1), 1)


def test_no_number_in_a_file_is_so_large_or_small_that_it_loads_and_overflows(forest):
    content, bins = to_bytes(forest), forest.typical_rows(20).bins
    for *path, key in places_in(msgspec.msgpack.decode(content[HEAD:])["model"]):
        for value in 1.7e308, -1.7e308, 5e-324:
            body = msgspec.msgpack.decode(content[HEAD:])
            parent = reduce(getitem, path, body["model"])
            if isinstance(old := parent[key], list) and old[:1] == ["<f8"]:
                old[2] = old[2][:-8] + np.float64(value).tobytes()
            elif isinstance(old, float):
                parent[key] = value
            else:
                break
            with suppress(ModelFileError), np.errstate(all="ignore"):
                forged = from_bytes(resealed(content, msgspec.msgpack.encode(body)))
                outputs = all_outputs(forged, Binned(bins, forged.schema.standard, 20))
                assert all(np.isfinite(values).all() for values in outputs.values()), (path, key, value)


def test_many_classes_do_not_make_a_file_large():
    random = np.random.default_rng(0)
    y = random.integers(0, 200, 3000)
    forest = watched_run(y[:, None] + random.normal(size=(3000, 3)), y, n_estimators=5).forest
    assert len(to_bytes(forest)) < 25 * forest.trees.sizes.sum()
