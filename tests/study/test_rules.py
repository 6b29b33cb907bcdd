import numpy as np
import pandas as pd
import pytest
from command_line import csv_rows, error, run, summary
from hospitals import STUDY, by_hand, hospital, raw_hospitals, study_file, write
from msgspec.structs import replace
from sklearn.base import clone

from relayforest import RelayForestClassifier, load
from relayforest.errors import DataError, ModelFileError, Notice, SettingsError
from relayforest.forest.file import fingerprint, from_bytes, read_forest, to_bytes
from relayforest.study.column_rule import ColumnRule
from relayforest.study.rules import RULES

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
HEADER = 'header = ["age", "chol", "grade", "outcome"]'


def train(folder, tables, *options, **writing):
    paths = write(folder, tables, **writing)
    run("train", *paths, "--trees", 8, "--seed", 1, "--exact", "-o", folder / "m.forest", *options)
    return folder / "m.forest"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One trained under the study, and one on tables that were mended by hand."""
    folder, tables = tmp_path_factory.mktemp("study"), raw_hospitals()
    mended = {name: by_hand(table) for name, table in tables.items()}
    return (
        train(folder / "raw", tables, "--study", study_file(folder, HEADER + STUDY)),
        train(folder / "mended", mended, "--label", "outcome", "--categorical", "grade"),
    )


def test_a_study_gives_the_model_of_tables_mended_by_hand(models):
    assert fingerprint(read_forest(models[0])) == fingerprint(read_forest(models[1]))
    assert RULES not in read_forest(models[1]).sections


def test_the_header_names_the_columns_of_files_that_have_none(models, tmp_path):
    model = train(tmp_path, raw_hospitals(), "--study", study_file(tmp_path, HEADER + STUDY), header=False)
    assert fingerprint(read_forest(model)) == fingerprint(read_forest(models[0]))
    ended = write(tmp_path, {"ended": hospital(0).assign(blank=None), "plain": hospital(0)}, header=False)
    assert run("predict", model, ended[0]).stdout == run("predict", model, ended[1]).stdout
    (short,) = write(tmp_path, {"short": hospital(0)[["age", "chol"]]}, header=False)
    assert "has 2 column(s)" in error("predict", model, short)


def test_one_frame_with_sites_gives_the_model_of_the_files(models, tmp_path):
    tables = {name: table.rename(columns={"cholesterol": "chol"}) for name, table in raw_hospitals().items()}
    frame, sites = pd.concat(tables.values()), np.repeat(list(tables), 120)
    model = RelayForestClassifier(8, random_state=1, exact=True, study=study_file(tmp_path, HEADER + STUDY))
    for X in frame, frame.drop(columns="outcome").to_numpy():  # the label is no feature, though X has it
        model.fit(X, frame["outcome"].to_numpy(), sites=sites)
        assert fingerprint(model.forest_) == fingerprint(read_forest(models[0]))
        assert model.classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("site", ["basel", "hungary"])
def test_every_way_to_predict_applies_the_rules_once(models, tmp_path, site):
    raw, ruled, plain = raw_hospitals()[site], load(models[0]), load(models[1])
    wanted, features = plain.predict_proba(by_hand(raw)), raw.drop(columns="outcome")
    for X in raw, features, features.to_numpy(), features.to_numpy().tolist():
        np.testing.assert_array_equal(ruled.predict_proba(X), wanted)
    accuracy = plain.score(by_hand(raw), by_hand(raw)["outcome"])
    assert ruled.score(features, raw["outcome"]) == accuracy

    files = [*write(tmp_path, {site: raw, "new": raw}), *write(tmp_path, {"a": raw, "b": features}, header=False)]
    for path in files:
        predicted = csv_rows(run("predict", models[0], path).stdout)
        np.testing.assert_allclose([float(row["p_yes"]) for row in predicted], wanted[:, 1], atol=1e-5)
    assert summary("evaluate", models[0], files[0])["accuracy"] == pytest.approx(accuracy)


def test_a_value_out_of_range_stops_training_and_marks_its_row(models, tmp_path):
    table = hospital(5)
    table.loc[[3, 8], "chol"], table.loc[8, "grade"], table.loc[0, "chol"] = 7777, 9, 700
    (path,) = write(tmp_path, {"new": table})
    message = error("train", path, "--study", study_file(tmp_path), "-o", tmp_path / "m.forest").replace(str(path), "")
    assert "'chol' of  has 2 value(s) outside the study's range, the first in data row 4" in message
    assert "'grade'" in message
    assert "7777" not in message
    assert not (tmp_path / "m.forest").exists()

    marks = [row["out_of_range"] for row in csv_rows(run("predict", models[0], path).stdout)]
    assert {row: mark for row, mark in enumerate(marks) if mark} == {3: "chol", 8: "chol; grade"}
    with pytest.warns(Notice, match="2 in 'chol', 1 in 'grade'"):
        load(models[0]).predict(table)


def test_a_label_that_the_map_does_not_list_stops_training(tmp_path):
    table = hospital(0)
    with pytest.raises(DataError, match=r"'outcome' .* that the study does not list"):
        RelayForestClassifier(2, study=study_file(tmp_path)).fit(table, table["outcome"] * 2)


def test_a_misspelt_column_or_site_is_an_error(tmp_path):
    paths = write(tmp_path, raw_hospitals())
    for old, new, message in ("s.chol]", "s.chl]", "no column 'chl'"), ("hungary", "hungry", "called 'hungary'"):
        study = study_file(tmp_path, STUDY.replace(old, new))
        assert message in error("train", *paths, "--study", study, "-o", tmp_path / "m.forest")


def test_a_run_may_leave_out_a_site_with_a_name_like_anothers(tmp_path):
    study = study_file(tmp_path, STUDY.replace("hungary", "hospital_10"))
    paths = write(tmp_path, {"hospital_11": hospital(0)})
    assert "not among the sites" in run("train", *paths, "--study", study, "--trees", 1, "-o", tmp_path / "m").stderr


def test_codes_and_bounds_hold_in_single_precision(tmp_path):
    study = study_file(tmp_path, "[columns.x0]\nmissing = [-9.9]\nrange = [0, 0.1]")
    X = np.array([[0], [0.1], [-9.9]] * 5, np.float32)
    model = RelayForestClassifier(5, study=study).fit(X, [0, 1, 2] * 5)
    assert model.predict(np.array([[0], [0.1], [np.nan]])).tolist() == [0, 1, 2]


def test_words_codes_and_dates_in_columns_of_their_own(tmp_path):
    text = """
    features = ["dose", "seen", "ward"]
    [columns.dose]
    type = "number"
    missing = ["none given", -9]
    map = { "<5" = 2.5 }
    [columns.seen]
    missing = [1900-01-01]
    range = [2020-01-01, 2020-12-31]
    [columns.ward]
    levels = ["none given", "East", "unused"]
    """
    table = pd.DataFrame(
        {
            "dose": ["<5", "7.25", "none given", "-9.0"] * 10,
            "seen": ["2020-03-01", "1900-01-01", "2020-12-31", "2020-01-01"] * 10,
            "ward": ["none given", "east"] * 20,
            "junk": [*range(39), "a stray word"],
            "y": [0, 1] * 20,
        }
    )
    forest = read_forest(train(tmp_path, {"a": table}, "--study", study_file(tmp_path, text), "--label", "y"))
    dose, seen, ward = forest.schema.features
    assert (len(dose.edges), len(seen.edges), seen.kind) == (1, 2, "date")
    assert 2.5 < dose.edges[0] < 7.25
    assert ward.levels == ("East", "none given", "unused")
    assert not any(
        row["out_of_range"] for row in csv_rows(run("predict", tmp_path / "m.forest", tmp_path / "a.csv").stdout)
    )


@pytest.mark.parametrize(
    "columns",
    [{"other": ColumnRule("number")}, {"chol": ColumnRule("text")}, {"chol": ColumnRule("number", range=(2, 1))}],
)
def test_rules_that_do_not_fit_their_model_are_refused_on_load(models, columns):
    forest = read_forest(models[0])
    with pytest.raises(ModelFileError, match="damaged"):
        from_bytes(to_bytes(forest.with_section(RULES, replace(forest.rules, columns=columns))))


def test_describe_lists_the_rules(models):
    lines = [" ".join(line.split()) for line in run("describe", models[0]).stdout.splitlines()]
    assert {"chol 50 to 700 0", "hungary cholesterol chol"} <= set(lines)
    assert any(line.startswith("outcome") and "2 as yes" in line for line in lines)
    assert summary("describe", models[0])["rules"]["columns"]["chol"]["range"] == [50, 700]
    assert "rules" not in run("describe", models[1]).stdout


MISSING_ONLY = 'label = "outcome"\nfeatures = ["age", "chol"]\n[columns.chol]\nmissing = [0]\n'


def test_a_warm_start_takes_the_same_study_and_no_other(tmp_path):
    rows, study = hospital(0), study_file(tmp_path, MISSING_ONLY)
    model = RelayForestClassifier(4, study=study, random_state=0, warm_start=True).fit(rows, rows.outcome)
    whole = RelayForestClassifier(8, study=study, random_state=0).fit(rows, rows.outcome)
    assert fingerprint(model.set_params(n_estimators=8).fit(rows, rows.outcome).forest_) == fingerprint(whole.forest_)
    model.set_params(n_estimators=9, study=study_file(tmp_path, MISSING_ONLY.replace("[0]", "[1]")))
    with pytest.raises(SettingsError, match="the same study file"):
        model.fit(rows, rows.outcome)


def test_a_clone_of_a_loaded_model_trains_under_its_rules(tmp_path):
    rows = hospital(0)
    model = RelayForestClassifier(4, study=study_file(tmp_path, MISSING_ONLY), random_state=0).fit(rows, rows.outcome)
    model.save(tmp_path / "m.forest")
    assert fingerprint(clone(load(tmp_path / "m.forest")).fit(rows, rows.outcome).forest_) == fingerprint(model.forest_)


@pytest.mark.parametrize(("kind", "option"), [("number", "--categorical"), ("text", "--numeric")])
def test_an_option_may_not_retype_a_column_of_the_study(tmp_path, kind, option):
    study = study_file(tmp_path, f'label = "outcome"\n[columns.age]\ntype = "{kind}"\n')
    (path,) = write(tmp_path, {"one": hospital(0)})
    assert f"the type {kind}" in error("train", path, "--study", study, option, "AGE", "-o", tmp_path / "m.forest")
