"""An existing score and a subgroup that are no features: in the commands, in Python and at real sites."""

import gzip
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest
from carried_federation import CarriedFederation
from command_line import csv_rows, error, run, summary
from direct_federation import SEED, DirectFederation
from hospitals import hospital, study_file, write
from lifelines.utils import concordance_index
from network_support import make_kits
from pages import words
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, roc_auc_score
from study_jobs import NAMES, WARY, carried_out

from relayforest import RelayForestClassifier, load
from relayforest.errors import DataError, Notice, ProtocolError, Refusal, SettingsError
from relayforest.evaluation.results import TEST, VALIDATION, Evaluation
from relayforest.evaluation.rows import evaluator_for
from relayforest.forest.file import fingerprint, read_forest
from relayforest.privacy.account import Account
from relayforest.protocol.evaluation.scores import OfferScores, Score
from relayforest.protocol.evaluation.set_aside import ScoreSetAside
from relayforest.protocol.jobs.cohorts import CohortJob
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.settings import Settings
from relayforest.study.file import read_study

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
FEATURES = ["age", "chol", "grade"]
LISTED = 'features = ["age", "chol", "grade"]\n'
STUDY = """
label = "outcome"
against = "news2"
subgroup = "region"
[columns.news2]
missing = [99]
range = [0, 20]
[columns.region]
map = { N = "north", S = "south" }
[sites.hungary]
rename = { NEWS = "news2" }
columns.news2 = { missing = [990], scale = 0.1 }
"""
QUICK = "--trees", 4, "--seed", SEED, "--exact"


def patients(seed, n_rows=240):
    table, random = hospital(seed, n_rows), np.random.default_rng(seed)
    points = ((table.age - 30) // 8 + random.integers(3, size=n_rows)).where(np.arange(n_rows) % 10 > 0)
    return table.assign(outcome=table.outcome.clip(upper=1), news2=points, region=random.choice(["N", "S"], n_rows))


def raw(name, table):
    """As `STUDY` says that this site has it."""
    table = table.assign(news2=table.news2.fillna(99))
    return table.assign(NEWS=10 * table.news2).drop(columns="news2") if name == "hungary" else table


TABLES = {name: patients(seed) for seed, name in enumerate(NAMES)}
ALL = pd.concat(TABLES.values())


def raw_files(folder, tables=TABLES):
    return write(folder, {name: raw(name, table) for name, table in tables.items()})


def auc_of_score(table):
    return roc_auc_score(table.dropna().outcome, table.dropna().news2)


def assert_compared(evaluation, table=ALL):
    against = evaluation.overall.against
    assert (against.column, against.rows) == ("news2", table.news2.notna().sum())
    assert against.comparisons[0].score == pytest.approx(auc_of_score(table), abs=0.02)
    assert {name: one.rows for name, one in evaluation.by_subgroup.items()} == {
        "north": (table.region == "N").sum(),
        "south": (table.region == "S").sum(),
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("against")
    study = study_file(folder, LISTED + STUDY)
    run("train", *raw_files(folder), "--study", study, "--validate", "kfold:3", *QUICK, "-o", folder / "m.forest")
    return folder / "m.forest"


def test_validation_reads_both_columns_by_the_studys_rules_and_trains_on_neither(model, tmp_path):
    assert_compared(read_forest(model).section(VALIDATION, Evaluation))
    plain = write(tmp_path, {name: table[[*FEATURES, "outcome"]] for name, table in TABLES.items()})
    run("train", *plain, "--label", "outcome", *QUICK, "-o", tmp_path / "plain.forest")
    assert fingerprint(read_forest(tmp_path / "plain.forest")) == fingerprint(read_forest(model))
    assert run("predict", model, plain[0]).stdout == run("predict", tmp_path / "plain.forest", plain[0]).stdout
    assert "Against “news2”" in run("evaluate", model).stdout


def test_evaluate_applies_the_models_rules_and_says_the_same_everywhere(model, tmp_path):
    table = patients(9)
    [path] = raw_files(tmp_path, {"hungary": table})
    arguments = model, path, "--against", "NEWS2", "--subgroup", "region"
    found = summary("evaluate", *arguments, "--csv", tmp_path / "m.csv")
    [auc], known = found["against"]["comparisons"], table.dropna()
    risks = load(model).predict_proba(known[FEATURES])[:, 1]
    assert (auc["forest"], auc["score"]) == pytest.approx((roc_auc_score(known.outcome, risks), auc_of_score(table)))
    assert (found["rows"], found["against"]["rows"], found["against"]["rows_without"]) == (240, 216, 24)
    [north] = found["by_subgroup"]["north"]["against"]["comparisons"]
    assert north["score"] == pytest.approx(auc_of_score(table[table.region == "N"]))
    assert "'news2' on the 216 rows that had it (24 were left out)" in found["methods"]

    lines = {one["figure"]: one for one in csv_rows((tmp_path / "m.csv").read_text()) if one["by"] == "overall"}
    assert [float(lines[name]["value"]) for name in ("paired_auc", "against_auc")] == [auc["forest"], auc["score"]]
    assert [float(lines["auc_less_against"][end]) for end in ("low", "high")] == auc["difference_interval"]
    run("report", *arguments, "-o", tmp_path / "r.html")
    for text in run("evaluate", *arguments).stdout, words((tmp_path / "r.html").read_text("utf-8"), "against"):
        text = " ".join(text.split())
        assert f"AUC {auc['forest']:.3f} {auc['score']:.3f} {auc['difference']:.4f}" in text
        assert "on the same 216 rows. The other 24 have no value" in text
        assert "other way" not in text


def test_a_score_that_runs_the_other_way_is_called_so_and_its_name_stays_text(model, tmp_path):
    name = "<i>GCS</i>"
    [path] = write(tmp_path, {"test": patients(9).assign(**{name: lambda table: 15 - table.news2})})
    said = " ".join(run("evaluate", model, path, "--against", name).stdout.split())
    assert f"since its AUC is under 0.5. Turned round, it would have {auc_of_score(patients(9)):.3f}" in said
    assert not summary("evaluate", model, path, "--against", name, "--positive", 0)["against"]["runs_other_way"]
    run("report", model, path, "--against", name, "-o", tmp_path / "r.html")
    assert name not in (page := (tmp_path / "r.html").read_text("utf-8"))
    assert f"“{name}” seems to run the other way" in words(page, "against")


@pytest.mark.parametrize("floor", [1, 3])
def test_a_score_that_no_row_has_is_reported_and_the_model_is_still_scored(model, tmp_path, floor):
    [path] = write(tmp_path, {"test": patients(9).assign(news2=None)})
    arguments = "evaluate", model, path, "--against", "news2", "--floor", floor
    assert "Nothing is compared with “news2”" in run(*arguments).stdout
    assert summary(*arguments)["auc"] == summary("evaluate", model, path, "--floor", floor)["auc"]


@pytest.mark.parametrize(
    ("changes", "column", "said"),
    [
        ({}, "news3", "has no column 'news3'"),
        ({}, "outcome", "names the outcome"),
        ({}, "region", "must hold numbers"),
        ({"news2": 21}, "news2", "outside the study's range"),
        ({"other": np.inf}, "other", "infinity"),
        ({"other": "2020-01-31"}, "other", "date"),
    ],
)
def test_evaluate_refuses_what_is_no_score(model, tmp_path, changes, column, said):
    [path] = write(tmp_path, {"test": patients(9).assign(**changes)})
    assert said in error("evaluate", model, path, "--against", column)


@pytest.mark.parametrize(
    ("options", "features"),
    [
        (("--against", "news2", "--subgroup", "region"), [*FEATURES, "region"]),
        (("--against", 5, "--subgroup", "region", "--drop", 6), FEATURES),
        (("--against", "news2", "--subgroup", "Region", "--drop", "region,news2"), FEATURES),
    ],
)
def test_on_the_command_line_a_subgroup_stays_a_feature_unless_it_is_dropped(tmp_path, options, features):
    job = *write(tmp_path, TABLES), "--label", "outcome", "--validate", "kfold:2", *QUICK, "-o", tmp_path / "m.forest"
    found = summary("train", *job, *options)["validation"]
    assert read_forest(tmp_path / "m.forest").schema.names == features
    assert not read_forest(tmp_path / "m.forest").rules
    assert (list(found["by_subgroup"]), found["against"]["rows"]) == (["N", "S"], ALL.news2.notna().sum())


@pytest.mark.parametrize("features", [FEATURES, [*FEATURES, "news2"]])
def test_a_score_is_trained_on_only_if_the_study_lists_it(tmp_path, features):
    study = study_file(tmp_path, f'label = "outcome"\nvalidate = "kfold:2"\nfeatures = {features}')
    options = "--against", "news2", "--subgroup", "region", *QUICK, "-o", tmp_path / "m.forest"
    found = summary("train", *write(tmp_path, TABLES), "--study", study, *options)["validation"]
    assert read_forest(tmp_path / "m.forest").schema.names == features
    assert found["against"]["comparisons"][0]["score"] == pytest.approx(auc_of_score(ALL), abs=0.02)
    assert list(found["by_subgroup"]) == ["N", "S"]


def test_a_number_and_a_time_take_a_score_in_their_unit(tmp_path):
    table = ALL.assign(guess=ALL.chol + ALL.age - 55)
    days, hours = table.chol.astype(str) + " days", (24 * table.guess).astype(str) + " hours"
    [path] = write(tmp_path, {"all": table.assign(chol=days, guess=hours)})
    job = "train", path, "--against", "guess", "--validate", "kfold:2", *QUICK, "-o", tmp_path / "m.forest"
    _, mae, _ = summary(*job, "--target", "chol")["validation"]["against"]["comparisons"]
    assert mae["score"] == pytest.approx(mean_absolute_error(table.chol, table.guess))
    found = summary(*job, "--time", "chol", "--event", "outcome")["validation"]["against"]
    index = concordance_index(table.chol, -table.guess, table.outcome)
    assert (found["comparisons"][0]["score"], found["runs_other_way"]) == (pytest.approx(index, abs=0.015), True)
    assert "predicts worse than the outcome's mean" in run(*job, "--target", "age", "--drop", "chol").stdout


@pytest.mark.parametrize(
    ("top", "options", "said"),
    [
        ("", ("--label", "grade", "--against", "news2"), "the outcome has 3 classes"),
        ('label = "grade"\nagainst = "news2"\ncolumns.grade.levels = [1, 2, 3]', (), "study.toml: An existing score"),
        ('label = "outcome"\nagainst = "news2"', ("--against", "age"), "sets against to news2, not age"),
        ('label = "outcome"\nsubgroup = "outcome"', (), "subgroup names the outcome"),
        ('label = "outcome"\nagainst = "apache"', (), "no column 'apache'"),
        (LISTED + 'label = "outcome"\nsubgroup = "region"\ncolumns.region.levels = ["N"]', (), "does not list"),
    ],
)
def test_train_refuses_clearly(tmp_path, top, options, said):
    study = ("--study", study_file(tmp_path, top)) if top else ()
    job = *write(tmp_path, TABLES), *study, "--validate", "kfold:2", *QUICK, "-o", tmp_path / "m.forest"
    assert said in error("train", *job, *options)


def test_without_a_validation_the_option_is_refused(tmp_path):
    job = *write(tmp_path, TABLES), "--label", "outcome", "--against", "news2", "-o", tmp_path / "m.forest"
    assert "Add --validate" in error("train", *job, status=2)


def test_python_gives_the_commands_results_through_the_study(model, tmp_path):
    rows = pd.concat(raw(name, table).assign(site=name) for name, table in TABLES.items())
    fitted = RelayForestClassifier(
        4, study=model.with_name("study.toml"), validate="kfold:3", exact=True, random_state=SEED
    )
    fitted.fit(rows, rows.outcome, sites=rows.site)
    assert fitted.validation_ == read_forest(model).section(VALIDATION, Evaluation)
    without = rows[FEATURES]
    with pytest.raises(DataError, match="no column 'news2', 'region'"):
        clone(fitted).fit(without, rows.outcome, sites=rows.site)
    again = clone(load(model)).set_params(validate="kfold:2").fit(without, rows.outcome, sites=rows.site)
    assert again.validation_.overall.against is None


@pytest.mark.parametrize("top", ["", LISTED])
def test_the_cohort_has_the_score_only_if_it_goes_by_it(tmp_path, top):
    arguments = "cohort", *raw_files(tmp_path), "--study", study_file(tmp_path, top + STUDY), "--exact"
    for more, has_score in ((), False), (("--by", "news2"), True):
        run(*arguments, *more, "-o", tmp_path / "c.html", "--csv", tmp_path / "c.csv")
        assert ("news2" in (tmp_path / "c.csv").read_text()) == has_score


def federation_of(folder, text, tables=TABLES, **terms):
    federation, study = DirectFederation(folder, NAMES), read_study(study_file(folder, text))
    tests = raw_files(folder / "tests", tables)
    for name, path, test in zip(NAMES, raw_files(folder, tables), tests, strict=True):
        federation.files[name] = path
        federation.start(name, **{"policy": WARY.under(study), "study": study, "test_path": str(test)} | terms)
    return federation, study


def test_real_sites_give_the_validation_of_one_process_and_score_test_rows_and_saved_models(model, tmp_path):
    federation, study = federation_of(tmp_path, 'exact = true\nvalidate = "kfold:3"\n' + LISTED + STUDY)
    forest = carried_out(federation, study)
    assert forest.section(VALIDATION, Evaluation) == read_forest(model).section(VALIDATION, Evaluation)
    assert_compared(forest.section(TEST, Evaluation))
    for name in NAMES:
        federation.start(name, policy=WARY.under(study), study=study, test_path=str(tmp_path / f"tests/{name}.csv"))
    scored = carried_out(federation, study, forest.without_sections(TEST), scored=fingerprint(forest))
    assert scored.section(TEST, Evaluation) == forest.section(TEST, Evaluation)


def test_with_noise_odd_scores_stop_nothing_and_only_the_scoring_names_the_columns(tmp_path):
    tables = {name: table.copy() for name, table in TABLES.items()}
    tables["basel"].loc[1, ["news2", "region"]] = 1.2345e300, "Lonely Island"
    tables["hungary"].loc[2:, "news2"] = np.nan
    text = 'validate = "kfold:2"\n' + LISTED + STUDY.split("[columns")[0] + "columns.news2.missing = [99]\n[sites"
    federation, study = federation_of(tmp_path, text + STUDY.split("[sites")[1], tables)
    tables["ohio"].drop(columns=["news2", "region"]).to_csv(federation.files["ohio"], index=False)
    with pytest.warns(Notice) as notices:
        found = carried_out(federation, study).section(VALIDATION, Evaluation)
    assert any("no column 'news2', so its rows are not compared" in str(one.message) for one in notices)
    assert found.overall.rows == len(ALL)
    assert {name: one.against.rows > 0 for name, one in found.by_site.items()} == dict(
        zip(NAMES, [1, 0, 0], strict=True)
    )
    sent = gzip.decompress((tmp_path / "basel/sent-numbers.jsonl.gz").read_bytes()).decode()
    assert not any(text in sent for text in ("news2", "region", "Lonely", "1.2345e"))


@pytest.mark.parametrize("top", ["", LISTED])
def test_no_training_or_cohort_request_can_reach_a_column_that_is_no_feature(tmp_path, top):
    federation, study = federation_of(tmp_path, top + STUDY)
    config = federation.sites["hungary"]._config
    for job in (
        TrainingJob("outcome", Settings(), NAMES, study=study),
        CohortJob("outcome", study.cohort_settings(Settings()), NAMES, study=study),
    ):
        assert config.site_for("hungary", job, b"", Account()).rows.features.names == FEATURES + ["region"] * (not top)


def test_a_site_scores_only_the_columns_that_its_own_study_names(model, tmp_path):
    federation, study = federation_of(tmp_path, LISTED + STUDY)
    config, forest = federation.sites["basel"]._config, read_forest(model)
    job = TrainingJob("outcome", Settings(), NAMES, study=study)

    def answer(request):
        return request.answer(config.site_for("basel", job, b"", Account()))

    def score(against, subgroup=None):
        return Score((forest,), 3, subgroup, pool=NAMES, evaluator=evaluator_for(forest, against=against))

    assert answer(OfferScores(score("news2", "region"))).quantiles
    for request, key in (score("age"), "`against`"), (score(None, "news2"), "`subgroup`"):
        with pytest.raises(Refusal, match=key):
            answer(OfferScores(request))
    with pytest.raises(ProtocolError, match="grid"):
        answer(score("news2"))
    with pytest.raises(ValueError, match="model alone"):
        ScoreSetAside((forest,), 3, evaluator=score("news2").evaluator, share=0.1).check()
    other = replace(study, rules=msgspec.structs.replace(study.rules, against="age"))
    with pytest.raises(Refusal, match="differs from the site's copy in against"):
        carried_out(federation, other)


def test_a_site_learns_before_any_job_that_its_subgroups_are_too_many(tmp_path):
    tables = {name: table.assign(region=np.arange(len(table)) % 60) for name, table in TABLES.items()}
    federation, _ = federation_of(tmp_path, LISTED + 'label = "outcome"\nsubgroup = "region"', tables)
    with pytest.raises(DataError, match="more than 50 subgroups"):
        federation.sites["basel"]._config.preview()


def test_a_model_of_three_classes_is_kept_though_its_test_rows_cannot_be_compared(tmp_path):
    federation, study = federation_of(tmp_path, 'exact = true\nlabel = "grade"\nfeatures = ["chol"]\nagainst = "age"')
    with pytest.warns(Notice, match="has 3 classes"):
        forest = carried_out(federation, study)
    assert forest.section(TEST, Evaluation).overall.against is None
    with pytest.raises(SettingsError, match="has 3 classes"):
        evaluator_for(forest, against="age")


def test_a_job_of_few_trips_takes_no_more_and_the_coordinator_needs_the_study(tmp_path):
    ranges = "".join(f"columns.{name}.range = [0, 400]\n" for name in FEATURES) + "columns.outcome.levels = [0, 1]\n"
    text = LISTED + ranges + 'label = "outcome"\nvalidate = "kfold:2"\n'
    study = study_file(tmp_path, text + 'against = "news2"\nsubgroup = "region"')
    federation = CarriedFederation(tmp_path, ("--study", study, "--trees", 4, "--exchanges", 6), ("--study", study))
    write(tmp_path, dict(zip("abc", TABLES.values(), strict=True)))
    federation.finish()
    found = read_forest(federation.model("a")).section(VALIDATION, Evaluation)
    assert (federation.trips, found.overall.against.rows, list(found.by_subgroup)) == (6, 648, ["N", "S"])
    study_file(tmp_path, text)
    for key, column in ("against", "news2"), ("subgroup", "region"):
        assert f'{key} = "{column}"' in federation.step("coordinator", f"--{key}", column, status=1)["said"]


def test_the_check_and_the_annex_say_what_is_sent(tmp_path):
    study = study_file(tmp_path, 'validate = "kfold:3"\nby = "region"\n' + LISTED + STUDY)
    kit, path = make_kits(tmp_path / "kits", NAMES) / "hungary", raw_files(tmp_path)[1]
    check = "site", kit, path, "--study", study, "--check", "--folder", tmp_path, "--test", path
    said = run(*check, "--scores-by-site", "--allow-oob", "--subgroup", "grade").stdout
    assert len(said.split()) < 200
    assert f"news2 {TABLES['hungary'].news2.median():g} 10%" in " ".join(said.split())
    assert all(text in said for text in ("(the study's against)", "(the study's subgroup)", "(--subgroup)"))
    assert "20 rounded means" in " ".join(run(*check, "--verbose").stdout.split())
    assert "must be the study file's `subgroup`" in error(*check, "--subgroup", "news2")
    run("study", "annex", study)
    page = words(study.with_suffix(".html").read_text("utf-8"))
    assert "news2 (only to judge the model) number 0 to 20 99" in page
    assert "region (only to describe the cohort and to judge the model)" in page
    assert page.count("The model is not trained on that column") == 2


def test_a_model_without_trees_is_not_compared_with_its_regression(model):
    forest = read_forest(model)
    assert evaluator_for(forest).linear
    assert not evaluator_for(replace(forest, settings=replace(forest.settings, n_estimators=0))).linear


def test_a_subgroup_that_is_named_like_an_id_must_be_dropped(tmp_path):
    [path] = write(tmp_path, {"all": ALL.assign(patient_id=np.arange(len(ALL)) % 40)})
    job = "train", path, "--label", "outcome", "--validate", "kfold:2", *QUICK, "-o", tmp_path / "m.forest"
    assert "give it to --drop" in error(*job, "--subgroup", "patient_id")
    assert len(summary(*job, "--subgroup", "patient_id", "--drop", "patient_id")["validation"]["by_subgroup"]) == 40


@pytest.mark.parametrize("last", ["N", "n"])
def test_subgroups_that_differ_only_in_case_get_a_notice(tmp_path, last):
    [path] = write(tmp_path, {"all": ALL.assign(region=np.resize(["N", "S", last], len(ALL)))})
    model, by = tmp_path / "m.forest", ("--subgroup", "region")
    job = "train", path, "--label", "outcome", "--drop", "region", "--validate", "kfold:2", *QUICK, "-o", model
    for command in job, ("evaluate", model, path):
        assert ("differ only in case" in " ".join(run(*command, *by).stderr.split())) == (last == "n")
