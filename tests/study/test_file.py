import re

import numpy as np
import pytest
from command_line import error, run
from hospitals import STUDY, hospital, study_file, write
from hypothesis import given, settings
from hypothesis import strategies as st

from relayforest.data.table import Levels, Table
from relayforest.errors import SettingsError
from relayforest.forest.file import read_forest
from relayforest.io.spellings import level_text, tidy
from relayforest.settings import Settings
from relayforest.study.draft import draft
from relayforest.study.file import read_study


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('lable = "y"', "lable is not a known key. Did you mean 'label'"),
        ("[columns.chol]\nmising = [0]", "columns.chol.mising is not a known key. Did you mean 'missing'"),
        ("[column.chol]\nmissing = [0]", "Did you mean 'columns'"),
        ("[sites.a]\nrenam = {}", "sites.a.renam is not a known key"),
        ("[columns.a]\nfloor = 5", "go above the first"),
        ("[columns.a]\nrange = [700, 50]", "the lower one first"),
        ("[columns.a]\nrange = [nan, 50]", "the lower one first"),
        ("[columns.a]\nmissing = 0", "must be a list"),
        ('[columns.a]\ntype = ["x"]', "number, text or date"),
        ('[columns.a]\nlevels = ["x"]\nrange = [0, 1]', "does not fit"),
        ('[columns.a]\nlevels = ["x"]\nmap = { 1 = "z" }', "'z', which is not among the levels"),
        ('[columns.a]\nmap = { 1.5 = "z" }', '"1.5" = "yes"'),
        ('[columns.a]\nmap = { "1" = "x", "1.0" = "z" }', "has '1' twice"),
        ('[columns.a]\ntype = "date"\nrange = [0, 1]', "2020-01-31"),
        ('label = "y"\n[columns.y]\nrange = [0, 1]', "does not fit the label"),
        ('label = "y"\nfeatures = ["a", "y"]', "has the label"),
        ('label = "y"\nfeatures = ["chol"]\n[columns.chl]\nmissing = [0]', "columns.chl is neither"),
        ('id = "a"\nfeatures = ["a"]', "IDs is neither"),
        ("# nothing", "says nothing"),
        ("floor = 2.5", "whole number"),
        ('validate = "kfold:1"', "from 2 to 20"),
        ("trees = -1", "trees must be a whole number"),
        ('formula = "age +"', "formula cannot be read at its end"),
        ('features = ["age"]\nformula = "age + sex"', "formula has 'sex', which is not among the features"),
        ('[columns.sex]\nlevels = ["f", "m"]\nreference = "x"', "columns.sex.reference is 'x', which is not among"),
        ("[columns.age]\nrange = [0, 9]\nreference = 1", "columns.age.reference is for a feature with levels"),
        ("trees = 5\nn_estimators = 5", "another name for trees"),
        ('label = "y"\ntarget = "z"', "one outcome"),
        ('time = "t"', "go together"),
        ('target = "y"\n[columns.y]\ntype = "text"', "does not fit the target"),
        ('time = "t"\nevent = "e"\n[columns.e]\nlevels = ["stroke"]', "columns.e.levels must give 0"),
        ('[sites.a]\ndecimal = ","', 'sites.a.decimal must be "point" or "comma"'),
        ("[sites.a.columns.b]\nscale = 0", "sites.a.columns.b.scale must be a number other than 0"),
        ("[sites.a.columns.b]\nscal = 2", "Did you mean 'scale'"),
        ('[columns.b]\nlevels = ["x"]\n[sites.a.columns.b]\noffset = 2', "does not fit a column of the type text"),
        pytest.param("a" + ".a" * 30_000 + " = 1", "line 1 has a key with over ten dots", id="dotted"),
        pytest.param('\n["a"' + ' . "a"' * 30_000 + "]", "line 2 has a key with over ten dots", id="quoted dots"),
        pytest.param("floor = " + "9" * 5000, "line 1 has a number of over 400 digits", id="digits"),
        pytest.param("trees = 0x" + "f" * 5000, "line 1 has a number of over 400 digits", id="hexadecimal"),
        ("label = “y”", "straight double quotes"),
    ],
)
def test_a_fault_is_named_with_its_key(tmp_path, text, message):
    with pytest.raises(SettingsError, match=f"study.toml: .*{re.escape(message)}"):
        read_study(study_file(tmp_path, text))


def test_spellings_of_one_study_are_equal(tmp_path):
    one = read_study(study_file(tmp_path))
    other = STUDY.replace('"0" = "no"', '"0.0" = "no"').replace("[50, 700]", "[50.0, 7e2]").replace("\n", "\r\n")
    assert read_study(study_file(tmp_path, "\ufeff# agreed" + other)) == one


def test_differences_name_their_keys(tmp_path):
    one = read_study(study_file(tmp_path))
    other = read_study(
        study_file(tmp_path, "floor = 5" + STUDY.replace("700", "900").replace('"2" = "yes"', '"2" = "no"'))
    )
    assert one.differences(other) == ["columns.chol.range", "columns.outcome.map", "floor"]


def test_a_job_cannot_contradict_the_study(tmp_path):
    study = read_study(study_file(tmp_path, "floor = 5" + STUDY))
    assert (
        study.resolve(Settings()).min_samples_leaf == study.resolve(Settings(min_samples_leaf=5)).min_samples_leaf == 5
    )
    for settings_ in Settings(min_samples_leaf=4), Settings(label_floor=4), Settings(vote="pooled"):
        with pytest.raises(SettingsError, match="floor"):
            study.resolve(settings_)
    with pytest.raises(SettingsError, match="to label 'outcome', not label 'age'"):
        study.completed("age")


def test_a_draft_holds_no_rare_value_and_trains_its_own_table(tmp_path):
    table = hospital(0).assign(
        name=[f"Person{row}" for row in range(120)], ward=["east", "west"] * 59 + ["Zanzibar"] * 2
    )
    table.loc[0, "age"], table.loc[1:2, "outcome"], table.loc[10:30, "chol"] = 98765, 4321, 0
    (path,), study = write(tmp_path, {"a": table}), tmp_path / "study.toml"
    run("study", "init", path, "--label", "outcome", "-o", study)
    text = study.read_text()
    assert not re.search("Person|Zanzibar|98765|4321|name", text.split("[sites")[0].split("features")[1])
    assert '# levels = ["east", "west"]' in text
    assert "# missing = [0]" in text
    run("train", path, "--study", study, "--trees", 2, "-o", tmp_path / "m.forest")
    assert "exists" in error("study", "init", path, "-o", study)
    assert study.read_text() == text


def test_a_draft_lists_no_level_that_a_few_people_share(tmp_path):
    rows = np.arange(120)
    table = hospital(0).assign(
        patient_id=np.maximum(rows, 39),
        email=[f"family{row // 5}@example.org" for row in rows],
        ward=np.where(rows < 40, "isolation", "east"),
    )
    (path,) = write(tmp_path, {"a": table})
    text = run("study", "init", path, "--label", "outcome", "-o", "-").stdout
    assert '"east"' in text
    assert not re.search("family|isolation", text)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.text(min_size=1).filter(str.strip), st.text(min_size=1).filter(str.strip))
def test_any_name_survives_a_draft(tmp_path_factory, name, level):
    name, level = tidy(name), level_text(level, False)
    table = Table({name: Levels(np.zeros(30, np.int32), (level,))}, 30)
    study = read_study(study_file(tmp_path_factory.getbasetemp(), draft(table, None, 3, lambda n_texts: 3)))
    assert study.rules.columns[name].levels == (level,)


@pytest.mark.parametrize("label", ["outcome", "OUTCOME"])
def test_a_draft_without_a_label_leaves_it_to_the_job(tmp_path, label):
    (path,), model = write(tmp_path, {"a": hospital(0)}), tmp_path / "m.forest"
    run("study", "init", path, "-o", study := tmp_path / "study.toml")
    job = "train", path, "--study", study, "--label", label, "--trees", 2, "-o", model
    run(*job)
    assert read_forest(model).schema.names == list(hospital(0).columns.drop("outcome"))
    run("evaluate", model, path)
    assert "The study lists 'age' among its columns" in error(*job, "--id", "age")
