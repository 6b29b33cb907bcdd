"""Classes, numbers and times to an event, from files and from columns."""

import numpy as np
import pandas as pd
import pytest
from command_line import error, run, summary
from hospitals import hospital, study_file, write

from relayforest import RelayForestClassifier, RelayForestSurvival
from relayforest.data.class_names import class_positions, classes_in
from relayforest.data.frames import as_column
from relayforest.data.pooling import pool
from relayforest.errors import DataError, Notice, SettingsError
from relayforest.outcomes import kind_named
from relayforest.outcomes.classes.labels import looks_measured
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.study.file import read_study
from relayforest.tables.files import SiteFiles
from relayforest.tables.training_files import read_sites

SURVIVAL = OutcomeColumns("days", "survival", "died")


def times(time, event):
    return kind_named("survival").reader.read_to_train([as_column(time, "time"), as_column(event, "event")])


@pytest.mark.parametrize("event", [[0, 1, 1], [0.0, 1.0, 1.0], [False, True, True], ["No", "yes", "TRUE"]])
def test_events_are_taken_as_people_write_them(event):
    found = times([0, 2, 3.5], event)
    assert (found.event.names, found.event.codes.tolist(), classes_in(found)) == (("0", "1"), [0, 1, 1], ("1",))


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ([1, -2, 3], [0, 1, 1], "negative in 1 row.*data row 2"),
        ([1, 2, np.inf], [0, 1, 1], "infinity.*data row 3"),
        ([1, None, 3], [0, 1, 1], "missing"),
        ([1, 2, 3], [0, None, 1], "missing"),
        ([1, "soon", 3], [0, 1, 1], "holds text"),
        (np.array(["2020-01-01"] * 3, "M8[D]"), [0, 1, 1], "holds dates"),
        *(([1, 2, 3], [0, 1, code], "unknown code.*data row 3") for code in (-1, 0.5, 99, "dead")),
        ([1, 2, 3], [0, 1, 9], "skip a number"),
        ([1, 2, 3], [0, 0, 0], "Every row of y is censored"),
    ],
)
def test_a_bad_time_or_event_is_named(time, event, message):
    with pytest.raises(DataError, match=message):
        times(time, event)


def test_events_of_one_and_two_alone_are_questioned():
    with pytest.warns(Notice, match="If 1 means censored"):
        assert classes_in(times([1, 2], [1, 2])) == ("1", "2")


@pytest.mark.parametrize(
    ("y", "message"), [([2, 2], "same in every row"), ([1, -np.inf], "infinity"), ([1, None], "NaN")]
)
def test_a_bad_target_is_named(y, message):
    with pytest.raises(DataError, match=message):
        kind_named("number").reader.read_to_train([as_column(y, "y")])


def test_files_give_times_without_the_rows_that_lack_one(tmp_path):
    a = pd.DataFrame({"x": [1, 2, 3, 4], "days": [5, None, 0, 7], "died": ["no", "yes", "yes", None]})
    b = pd.DataFrame({"x": [5, 6], "days": [8, 9], "died": [0, 0]})  # a site may have no event
    with pytest.warns(Notice, match="2 row.* no outcome.* 2 of 4 at 'a'"):
        sites = read_sites(SiteFiles(write(tmp_path, {"a": a, "b": b}), SURVIVAL))
    rows = pool(list(sites.parts.values()))
    assert [part.left_out for part in sites.parts.values()] == [2, 0]
    assert (rows.features.names, rows.features["x"].values.tolist()) == (["x"], [1, 3, 5, 6])
    assert (rows.labels.time.tolist(), rows.labels.event.codes.tolist()) == ([5, 0, 8, 9], [0, 1, 0, 0])


def test_a_study_maps_events_and_bounds_times(tmp_path):
    text = """
    time = "days"
    event = "died"
    [columns.days]
    range = [0, 400]
    [columns.died]
    map = { alive = 0, stroke = 1, other = 2 }
    [sites.b.columns.days]
    scale = 7
    [sites.b.columns.died]
    map = { "1" = "alive", "2" = "stroke" }
    """
    study = read_study(study_file(tmp_path, text))
    a = pd.DataFrame({"x": [1, 2], "days": [5, 6], "died": ["Other", "alive"]})
    b = pd.DataFrame({"x": [3, 4], "days": [1, 2], "died": [1, 2]})
    sites = read_sites(SiteFiles(write(tmp_path, {"a": a, "b": b}), None).under(study))
    labels = pool(list(sites.parts.values())).labels
    assert (labels.time.tolist(), labels.event.codes.tolist()) == ([5, 6, 7, 14], [2, 0, 0, 1])
    assert study.given().classes == ("1", "2")
    with pytest.raises(DataError, match=r"'days' .* outside the study's range"):
        read_sites(SiteFiles(write(tmp_path, {"a": a, "b": b.assign(days=60)}), None).under(study))


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
def test_in_python_a_study_recodes_the_outcome_before_it_is_checked(tmp_path):
    table = hospital(0)
    X, settings = table[["chol", "grade"]], {"n_estimators": 3, "random_state": 0}
    text = 'time = "t"\nevent = "e"\n[columns.t]\nmissing = [-1]\n[columns.e]\nmap = { alive = 0, dead = 1 }'
    plain = pd.DataFrame({"time": table["age"], "event": table["outcome"] > 0})
    raw = plain.assign(event=np.where(plain["event"], "dead", "alive"), time=plain["time"].where(plain.index > 4, -1))
    model = RelayForestSurvival(study=study_file(tmp_path, text), **settings).fit(X, raw)
    by_hand = RelayForestSurvival(**settings).fit(X[5:], plain[5:])
    assert np.array_equal(model.predict(X), by_hand.predict(X))
    assert model.score(X[5:], raw[5:]) == by_hand.score(X[5:], plain[5:])
    with pytest.raises(SettingsError, match="needs a label"):
        RelayForestClassifier(study=model.study).fit(X, table["outcome"])


def test_a_target_is_never_left_out_as_an_id(tmp_path):
    table = pd.DataFrame({"dose": np.arange(100), "x": np.arange(100) % 7})
    (rows,) = read_sites(SiteFiles(write(tmp_path, {"a": table}), OutcomeColumns("first", "number"))).parts.values()
    assert rows.labels.values.tolist() == list(range(100))


def test_measurements_are_told_from_numbered_classes():
    rng = np.random.default_rng(0)
    measured = [rng.geometric(0.05, 2000), rng.integers(30, 80, 500), rng.normal(size=50), rng.poisson(12, 3000)]
    classes = [
        rng.integers(0, 100, 3000),
        rng.integers(1, 27, 500),
        rng.geometric(0.5, 500),
        rng.integers(0, 9, 99) / 2,
    ]
    assert [looks_measured(as_column(y, "y").as_levels()) for y in measured + classes] == [True] * 4 + [False] * 4


def test_a_label_that_is_a_measurement_is_refused_unless_it_is_said_to_be_classes(tmp_path):
    (path,), model = write(tmp_path, {"a": hospital(0)}), tmp_path / "m.forest"
    assert "--target 'age'" in error("train", path, "--label", "age", "-o", model)
    assert "--target 'age'" in error("study", "init", path, "--label", "age", "-o", "-")
    run("train", path, "--label", "age", "--categorical", "age", "--trees", 2, "-o", model)


@pytest.mark.parametrize("options", [["--time", "age"], ["--event", "grade"], ["--label", "grade", "--target", "age"]])
def test_options_must_name_one_whole_outcome(options):
    message = error("train", "a.csv", *options, "-o", "m.forest", status=2)
    assert options[0] in message
    assert "go together" in message


def test_a_draft_of_each_outcome_can_be_read(tmp_path):
    (path,) = write(tmp_path, {"a": hospital(0)})
    for options, wanted in [
        (["--target", "chol"], OutcomeColumns("chol", "number")),
        (["--time", "1", "--event", "last"], OutcomeColumns("age", "survival", "outcome")),
    ]:
        study = read_study(study_file(tmp_path, run("study", "init", path, *options, "-o", "-").stdout))
        assert read_sites(SiteFiles([path], None).under(study)).outcome == wanted


def test_a_label_finds_its_class_whatever_the_other_rows_have():
    labels = as_column(["yes", "YES", "yes.", "no", "No.", "maybe", None], "y")
    assert class_positions(labels, ["no.", "yes"]).tolist() == [1, 1, 1, 0, 0, -1, -1]
    assert class_positions(as_column(["aa", "Aa", "a."], "y"), ["AA", "Aa", "a", "a."]).tolist() == [-1, 1, 3]


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
def test_score_and_evaluate_agree_about_a_final_full_stop(tmp_path):
    table = hospital(0).assign(outcome=lambda table: np.where(table["outcome"] > 0, ">50K", "<=50K"))
    model = RelayForestClassifier(5, random_state=0).fit(table.drop(columns="outcome"), table["outcome"])
    model.save(tmp_path / "m.forest")
    dotted = table.assign(outcome=table["outcome"] + ".")
    accuracy = summary("evaluate", tmp_path / "m.forest", *write(tmp_path, {"test": dotted}))["accuracy"]
    assert model.score(dotted, dotted["outcome"]) == model.score(table, table["outcome"]) == pytest.approx(accuracy)


def test_a_study_that_lists_no_cause_refuses_the_events(tmp_path):
    [rows] = write(tmp_path, {"a": pd.DataFrame({"x": [1, 2, 3] * 20, "days": range(60), "died": [0, 1] * 30})})
    study = study_file(tmp_path, 'time = "days"\nevent = "died"\n[columns.died]\nlevels = [0]')
    assert "30 value(s) that the study does not list" in error("train", rows, "--study", study, "-o", tmp_path / "m")


def test_the_c_index_takes_no_infinite_weight():
    X, y = np.arange(60)[:, None], pd.DataFrame({"time": range(60), "event": [0, 1] * 30})
    with pytest.raises(DataError, match="sample_weight needs"):
        RelayForestSurvival(2).fit(X, y).score(X, y, [np.inf] + [1] * 59)
