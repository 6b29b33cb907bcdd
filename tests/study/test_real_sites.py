"""Studies between the coordinator's and the sites' runs, through every message's bytes and under masks."""

import gzip
import re
from dataclasses import replace

import pytest
from command_line import run
from direct_federation import SEED, DirectFederation, Stopped
from hospitals import STUDY, hospital, raw_hospitals, study_file, write
from study_jobs import NAMES, WARY, carried_out

from relayforest.errors import DataError, Notice, Refusal, SettingsError
from relayforest.evaluation.results import TEST, VALIDATION, Evaluation
from relayforest.forest.file import fingerprint, read_forest
from relayforest.settings import Settings
from relayforest.study.file import read_study
from relayforest.study.folds import ValidationScheme
from relayforest.study.study import NO_STUDY

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")


def federation_of(folder, study, names=NAMES):
    federation, tables = DirectFederation(folder, names), raw_hospitals()
    federation.files |= zip(tables, write(folder, tables), strict=True)
    for name in NAMES:
        federation.start(name, policy=WARY.under(study), study=study)
    return federation


def in_one_process(federation):
    paths, model = [federation.files[name] for name in NAMES], federation.folder / "m.forest"
    run("train", *paths, "--study", federation.folder / "study.toml", "--trees", 4, "--seed", SEED, "-o", model)
    return read_forest(model)


@pytest.mark.parametrize("design", ["leave-site-out", "kfold:3"])
def test_real_sites_give_the_model_and_the_figures_of_one_process(tmp_path, design):
    study = read_study(study_file(tmp_path, f'exact = true\nfloor = 4\nvalidate = "{design}"' + STUDY))
    federation = federation_of(tmp_path, study)
    forest, local = carried_out(federation, study), in_one_process(federation)
    assert fingerprint(forest) == fingerprint(local)
    assert forest.rules == local.rules
    assert forest.section(VALIDATION, Evaluation) == local.section(VALIDATION, Evaluation)
    assert list(forest.section(VALIDATION, Evaluation).by_site) == list(NAMES)


def test_a_run_resumes_inside_a_fold_with_the_sites_own_secrets(tmp_path):
    study = read_study(study_file(tmp_path, 'validate = "kfold:2"' + STUDY))
    federation = federation_of(tmp_path, study)

    def restart_sites():
        for name in NAMES:
            federation.start(name, seed=None, policy=WARY.under(study), study=study)

    def stop(count):
        if "without fold 2 of 2" in (tmp_path / "ohio" / "sent.log").read_text():
            raise Stopped

    restart_sites()
    federation.after_round = stop
    with pytest.raises(Stopped):
        carried_out(federation, study)
    restart_sites()
    federation.after_round = lambda count: None
    assert carried_out(federation, study, restart=False).section(VALIDATION, Evaluation).overall.rows == 360
    assert sum(line.startswith("Going on with") for line in federation.heard) == 3


def test_a_job_reaches_no_column_outside_the_studys_features(tmp_path):
    study = read_study(study_file(tmp_path, 'features = ["chol", "grade"]' + STUDY))
    federation = federation_of(tmp_path, study)
    assert carried_out(federation, study).schema.names == ["chol", "grade"]
    assert b"age" not in re.findall(rb"\w+", gzip.decompress((tmp_path / "ohio/sent-numbers.jsonl.gz").read_bytes()))


def test_a_site_refuses_a_job_that_differs_from_its_copy(tmp_path):
    study = read_study(study_file(tmp_path, "floor = 4\nmasking = true" + STUDY))
    other = read_study(study_file(tmp_path, "floor = 4\nmasking = true" + STUDY.replace("700", "701")))
    federation = federation_of(tmp_path, study)
    for job, changes, reason in [
        (other, {}, "differs from the site's copy in columns.chol.range"),
        (NO_STUDY, {}, "the job has none"),
        (study, {"settings": Settings(min_samples_leaf=9)}, "not those of its study"),
        (study, {"masked": False}, "not those of its study"),
        (study, {"design": ValidationScheme(5)}, "--allow-validation kfold:5"),
    ]:
        with pytest.raises(Refusal, match=reason):
            carried_out(federation, job, **changes)
    federation.start("ohio")
    with pytest.raises(Refusal, match="the site has none"):
        carried_out(federation, study)


def test_a_study_with_a_budget_trains_privately_on_its_public_columns(tmp_path):
    text = 'epsilon = 2\nfeatures = ["chol", "grade"]' + STUDY
    study = read_study(study_file(tmp_path, text))
    federation = federation_of(tmp_path, study)
    forest = carried_out(federation, study)
    assert (forest.settings.epsilon, forest.schema.names) == (2, ["chol", "grade"])


def test_a_site_is_told_its_own_mismatches_and_no_others(tmp_path):
    federation = DirectFederation(tmp_path, NAMES)
    write(tmp_path, {"basel": hospital(0).assign(chol=0), "hungary": hospital(1), "ohio": hospital(2)})
    with pytest.warns(Notice) as notices:
        carried_out(federation, NO_STUDY, settings=Settings(4, random_state=SEED, exact=True))
    assert [str(one.message).split("\n")[1:] for one in notices if "site differs" in str(one.message)] == [
        ["  Columns that vary at other sites are constant: 'chol'."]
    ]


@pytest.mark.parametrize("top", ["", 'features = ["age", "chol", "ward"]\n'])
@pytest.mark.parametrize("outcome", ['label = "outcome"', 'target = "grade"', 'time = "grade"\nevent = "outcome"'])
def test_a_real_site_may_lack_a_column_and_some_outcomes(tmp_path, top, outcome):
    study = read_study(study_file(tmp_path, f"exact = true\n{top}{outcome}"))
    federation = federation_of(tmp_path, study)
    tables = {name: hospital(seed).assign(ward=["east", "west"] * 60) for seed, name in enumerate(NAMES)}
    tables["ohio"] = tables["ohio"].drop(columns=["chol", "ward"])
    tables["ohio"].loc[:4, ["grade", "outcome"]] = None
    write(tmp_path, tables)
    with pytest.warns(Notice) as notices:
        forest = carried_out(federation, study)
    assert all(any(text in str(one.message) for one in notices) for text in ("'ohio' lacks 'chol'", "5 row(s) have no"))
    assert fingerprint(forest) == fingerprint(in_one_process(federation))
    assert forest.rules.optional == ("chol", "ward")


def test_a_site_with_test_rows_alone_scores_a_new_model_or_a_saved_one(tmp_path):
    study = read_study(study_file(tmp_path, "exact = true" + STUDY))
    federation = federation_of(tmp_path, study, (*NAMES, "new"))
    (test,), federation.files["new"] = (
        write(tmp_path, {"new": hospital(9, 77).rename(columns={"chol": "cholesterol"})}),
        None,
    )
    policy = replace(WARY, unmasked=True)
    federation.start("new", policy=policy, study=study, test_path=str(test))
    forest = carried_out(federation, study)
    assert fingerprint(forest) == fingerprint(in_one_process(federation))
    assert fingerprint(read_forest(tmp_path / "new" / "model.forest")) == fingerprint(forest)
    figures = forest.section(TEST, Evaluation).overall
    assert figures.rows == 77
    assert figures.auc.value > 0.75

    federation.start("new", policy=policy, test_path=str(test))  # the model's own rules do
    scoring = {"saved": forest.without_sections(TEST), "scored": fingerprint(forest), "sites": ("new",)}
    assert carried_out(federation, NO_STUDY, **scoring).section(TEST, Evaluation).overall == figures
    federation.start("ohio", policy=policy)
    with pytest.raises(DataError, match="--test FILE"):
        carried_out(federation, NO_STUDY, **scoring | {"sites": ("ohio",)})
    with pytest.raises(SettingsError, match="recodes 'chol'"):
        read_study(study_file(tmp_path, STUDY.replace("missing = [0]", ""))).for_scoring(
            forest.schema, forest.rules, None
        )
