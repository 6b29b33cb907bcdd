"""Sites whose files differ in format, names, codes, units and columns, against the same rows written alike."""

import numpy as np
import pandas as pd
import pytest
from command_line import csv_rows, error, run, summary
from hospitals import hospital, study_file, write

from relayforest import RelayForestClassifier
from relayforest.data.absent import shared_columns
from relayforest.errors import DataError, Notice, SettingsError
from relayforest.forest.file import fingerprint, read_forest
from relayforest.study.study import LEFT_OUT

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
STUDY = """
label = "outcome"
features = ["age", "chol", "grade", "sex"]
exact = true
trees = 6
seed = 1
[columns.sex]
levels = ["f", "m"]
[columns.chol]
range = [50, 700]
[sites.a.columns.sex]
map = { "1" = "m", "2" = "f" }
[sites.b]
rename = { "Cholésterol" = "chol" }
encoding = "cp1252"
delimiter = ";"
decimal = "comma"
skip_rows = 1
[sites.b.columns.sex]
map = { "1" = "f", "2" = "m" }
[sites.b.columns."Cholésterol"]
missing = [-1, "not done"]
scale = 32
offset = 100
[sites.b.columns.outcome]
map = { well = "no", ill = "yes" }
missing = ["lost"]
[sites.c]
"""


def alike():
    tables = {site: hospital(seed) for seed, site in enumerate("abc")}
    for table in tables.values():
        table["sex"] = np.where(table["outcome"] == 1, "m", np.where(table["age"] % 4, "f", "m"))
        table["outcome"] = np.where(table["outcome"] > 0, "yes", "no")
    tables["b"].loc[:9, "chol"], tables["c"]["grade"] = np.nan, np.nan
    return tables


def as_kept():
    a, b, c = alike().values()
    chol = ((b["chol"] - 100) / 32).astype(object)
    chol[:5], chol[5:10] = -1, "not done"
    b = b.assign(chol=chol, sex=b["sex"].map({"f": 1, "m": 2}), outcome=b["outcome"].map({"no": "well", "yes": "ill"}))
    b = pd.concat([b, b[:3].assign(outcome="lost")]).rename(columns={"chol": "Cholésterol"})
    return {"a": a.assign(sex=a["sex"].map({"m": 1, "f": 2})), "b": b, "c": c.drop(columns="grade")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways")
    paths = write(folder, as_kept())
    text = "Export of 1 May\n" + paths[1].read_text("utf-8").replace(",", ";").replace(".", ",")
    paths[1].write_text(text, "cp1252")
    (folder / "study.toml").write_text(STUDY, "utf-8")
    plain = study_file(write(folder / "alike", alike())[0].parent, STUDY.split("[sites")[0])
    run("train", *sorted(plain.parent.glob("*.csv")), "--study", plain, "-o", folder / "alike.forest")
    notices = run("train", *paths, "--study", folder / "study.toml", "-o", folder / "m.forest").stderr
    assert "'c' lacks 'grade'" in notices
    assert "3 row(s) have no outcome" in notices
    return folder


def test_raw_files_give_the_model_of_files_written_alike(folder):
    forest = read_forest(folder / "m.forest")
    assert fingerprint(forest) == fingerprint(read_forest(folder / "alike.forest"))
    assert (len(forest.trees), forest.section(LEFT_OUT, int)) == (6, 3)


def test_stacked_frames_and_a_site_column_give_that_model_too(folder, tmp_path):
    frame = pd.concat(table.assign(site=site) for site, table in as_kept().items())
    model = RelayForestClassifier(study=folder / "study.toml").fit(frame, frame["outcome"], sites=frame["site"])
    wanted = fingerprint(read_forest(folder / "alike.forest"))
    assert (fingerprint(model.forest_), model.classes_.tolist()) == (wanted, ["no", "yes"])
    wanted_risks = model.predict_proba(pd.concat(alike().values()))
    scored = frame[frame["outcome"] != "lost"]
    assert np.array_equal(model.predict_proba(model.harmonise(scored, scored["site"])), wanted_risks)
    assert np.array_equal(model.predict_proba(model.harmonise(as_kept()["b"][:120], "b")), wanted_risks[120:240])
    with pytest.raises(SettingsError, match="sites="):
        model.fit(frame, frame["outcome"])

    frame["chol"] = frame["chol"].astype(object).where(frame["site"] != "b", frame.pop("Cholésterol"))
    (path,) = write(tmp_path, {"all": frame})
    run("train", path, "--study", folder / "study.toml", "--site-column", "site", "-o", tmp_path / "m.forest")
    assert fingerprint(read_forest(tmp_path / "m.forest")) == wanted
    scoring = "evaluate", folder / "m.forest"
    by_file = summary(*scoring, *(folder / f"{site}.csv" for site in "abc"))
    assert summary(*scoring, path, "--site-column", "site")["brier"] == pytest.approx(by_file["brier"])


@pytest.mark.parametrize("site", "abc")
def test_predict_and_evaluate_take_a_sites_file_as_it_is(folder, tmp_path, site):
    def risks(*arguments):
        return [row["p_yes"] for row in csv_rows(run("predict", *arguments).stdout)][:120]

    (new := tmp_path / "new.csv").write_bytes((folder / f"{site}.csv").read_bytes())
    plain, model = (folder / "alike.forest", folder / "alike" / f"{site}.csv"), folder / "m.forest"
    assert risks(model, new, "--site", site) == risks(model, folder / f"{site}.csv") == risks(*plain)
    assert summary("evaluate", model, new, "--site", site)["brier"] == summary("evaluate", *plain)["brier"]


def test_a_file_of_no_known_site_is_said_to_be_taken_in_the_studys_codes(folder, tmp_path):
    (new,) = write(tmp_path, {"new": alike()["a"]})
    assert "the study's own codes" in run("predict", folder / "m.forest", new).stderr
    assert "no site 'd'" in error("predict", folder / "m.forest", new, "--site", "d")


def test_only_a_column_that_a_site_lacked_may_be_lacking_at_prediction(folder, tmp_path):
    table = alike()["a"]
    paths = write(tmp_path, {"x": table.drop(columns="age"), "y": table.rename(columns={"grade": "grades"})})
    assert "no column 'age'" in error("predict", folder / "m.forest", paths[0])
    assert "but it has 'grades'" in error("predict", folder / "m.forest", paths[1])


def test_an_option_cannot_overrule_a_sites_format_or_a_fixed_setting(folder, tmp_path):
    job = "train", *(folder / f"{site}.csv" for site in "abc"), "--study", folder / "study.toml", "-o", tmp_path / "m"
    assert "decimal to 'comma' for site 'b'" in error(*job, "--decimal", "point")
    assert "n_estimators to 6, not 7" in error(*job, "--trees", 7)


@pytest.mark.parametrize("near", ["Cholesterol", "chl", "cohl", "ch_ol"])
def test_a_near_match_is_an_error(near):
    with pytest.raises(DataError, match=r"has no column .* but it has"):
        shared_columns({"a": ["age", "chol"], "b": ["age", near]})


@pytest.mark.parametrize(
    "names", [[["visit1"], ["visit2"]], [["sbp"], ["dbp"]], [["height"], ["weight"], ["height", "weight"]], [["x"], []]]
)
def test_other_columns_are_kept_with_a_notice(names):
    with pytest.warns(Notice, match="trains without it"):
        found = shared_columns({f"s{number}": ["age", *own] for number, own in enumerate(names)})
    assert set(found) == {"age"}.union(*names)


def test_a_site_with_no_column_in_common_is_an_error():
    with pytest.raises(DataError, match="'c' has no column in common"):
        shared_columns({"a": ["age", "sex"], "b": ["age"], "c": ["63", "1"]})


def test_without_a_study_a_lacking_column_is_an_empty_one(tmp_path):
    tables, models = alike(), [tmp_path / "empty.forest", tmp_path / "lacking.forest"]
    for model, c in zip(models, [tables["c"], tables["c"].drop(columns="grade")], strict=True):
        paths = write(tmp_path, tables | {"c": c})
        run("train", *paths, "--label", "outcome", "--preset", "classic", "--trees", 4, "--seed", 1, "-o", model)
    assert fingerprint(read_forest(models[0])) == fingerprint(read_forest(models[1]))
    assert "lacks 'grade'" in run("predict", models[1], paths[2]).stderr


def test_a_subgroup_can_be_given_by_its_position(tmp_path):
    paths = write(tmp_path, {"a": hospital(0), "b": hospital(1)})
    job = "train", *paths, "--label", "last", "--preset", "classic", "--trees", 2, "--validate", "kfold:2"
    assert "grade" in run(*job, "--subgroup", 3, "-o", tmp_path / "m.forest").stdout
