import numpy as np
import pandas as pd
import pytest
from command_line import error, run, summary
from hospitals import hospital, raw_hospitals, study_file, write
from sklearn.metrics import accuracy_score, brier_score_loss, roc_auc_score
from wired_site import WiredSite

from relayforest import RelayForestClassifier, load
from relayforest.errors import Refusal, SettingsError
from relayforest.estimators.inputs import training_set
from relayforest.forest.file import fingerprint
from relayforest.protocol.evaluation.validation import ScoreHeldOut
from relayforest.protocol.jobs.runner import ForestRunner
from relayforest.protocol.policy import JobTerms, Policy
from relayforest.protocol.site import Site, secret_from
from relayforest.runtime.local import carry, train
from relayforest.settings import Settings
from relayforest.study.folds import ValidationScheme
from relayforest.threads import ONE_THREAD

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")

FRAME = pd.concat([hospital(seed) for seed in range(3)], ignore_index=True)
SITES, Y = np.repeat(["a", "b", "c"], 120), (FRAME.pop("outcome") > 0).to_numpy().astype(int)
FRAME["ward"] = np.where(SITES == "c", "only c", np.tile(["east", "west"], 180))
DATA = training_set(FRAME, Y, SITES)


def fold_numbers(rows, n_folds, secret, name="all"):
    return Site(name, rows, Policy(validation="any"), secret).folds(n_folds)


def model(**settings):
    return RelayForestClassifier(6, random_state=3, min_samples_leaf=1, vote="share", n_jobs=1, **settings)


@pytest.mark.parametrize("design", ["leave-site-out", "kfold:3"])
def test_the_metrics_are_those_of_a_plain_loop_over_the_folds(design):
    """Its forests have never seen a held-out row, so neither can the bins and levels of equal ones."""
    dealt = np.concatenate([fold_numbers(rows, 3, secret_from(3), name) for name, rows in DATA.by_site().items()])
    folds, risks, plain = SITES if design == "leave-site-out" else dealt, np.empty(len(Y)), []
    for fold in np.unique(folds):
        held = folds == fold
        plain.append(model().fit(FRAME[~held], Y[~held], sites=SITES[~held]))
        risks[held] = plain[-1].predict_proba(FRAME[held])[:, 1]

    scored = []
    settings = Settings(6, random_state=3, min_samples_leaf=1, vote="share")
    train(
        DATA.by_site(),
        settings,
        DATA.given,
        watch=lambda asked, _: scored.extend(asked.values()),
        design=ValidationScheme.parse(design),
    )
    forests = next(request.forests for request in scored if isinstance(request, ScoreHeldOut))
    assert list(map(fingerprint, forests)) == [fingerprint(one.forest_) for one in plain]

    validated = model(validate=design).fit(FRAME, Y, sites=SITES)
    assert fingerprint(validated.forest_) == fingerprint(model().fit(FRAME, Y, sites=SITES).forest_)
    by_rows = {
        "all": (validated.validation_.overall, SITES != ""),
        "b": (validated.validation_.by_site["b"], SITES == "b"),
    }
    for metrics, rows in by_rows.values():
        assert metrics.rows == rows.sum()
        assert metrics.accuracy.value == pytest.approx(accuracy_score(Y[rows], risks[rows] > 0.5))
        assert metrics.auc.value == pytest.approx(roc_auc_score(Y[rows], risks[rows]), abs=5e-3)
        assert metrics.brier == pytest.approx(brier_score_loss(Y[rows], risks[rows]), abs=1e-4)


def test_ids_keep_a_patients_rows_in_one_fold(tmp_path):
    """The labels are random, so only a patient's other rows can predict one."""
    rng = np.random.default_rng(0)
    patients = pd.DataFrame(rng.normal(size=(150, 3)), columns=list("abc")).assign(who=range(150), y=[0, 1] * 75)
    visits = pd.concat([patients] * 4).sample(frac=1, random_state=0)
    paths = write(tmp_path, {"a": visits[:300], "b": visits[300:]})
    arguments = "train", *paths, "--label", "y", "--validate", "kfold:4", "--trees", 10, "--seed", 0, "--floor", 1
    arguments += "--vote", "share"
    assert summary(*arguments, "--drop", "who", "-o", tmp_path / "m")["validation"]["auc"] > 0.9
    assert summary(*arguments, "--id", "who", "-o", tmp_path / "m")["validation"]["auc"] < 0.75
    assert load(tmp_path / "m").feature_names_in_.tolist() == list("abc")
    fitted = model(validate="kfold:4").fit(visits[list("abc")], visits["y"], ids=visits["who"])
    assert fitted.validation_.overall.auc.value < 0.75


def test_folds_are_even_in_each_class_and_follow_the_secret():
    folds = fold_numbers(DATA.rows, 5, b"one")
    assert np.ptp(pd.crosstab(Y, folds).to_numpy(), axis=1).max() <= 1
    assert (folds != fold_numbers(DATA.rows, 5, b"two")).mean() > 0.6


def test_a_class_of_the_held_out_site_alone_is_scored_as_missed():
    labels = np.where((SITES == "c") & (Y == 1), 2, Y)
    metrics = model(validate="leave-site-out").fit(FRAME, labels, sites=SITES).validation_.by_site["c"]
    assert (metrics.classes[2].rows, metrics.classes[2].sensitivity.value) == ((labels == 2).sum(), 0)


def over_the_wire(design, allowed):
    policy = Policy(validation=allowed and ValidationScheme.parse(allowed))
    terms = JobTerms(tuple(DATA.by_site()), design=ValidationScheme.parse(design))
    sites = {
        name: WiredSite(Site(name, rows, policy, secret_from(3), terms=terms)) for name, rows in DATA.by_site().items()
    }
    job = ForestRunner(terms, Settings(3, random_state=3, exact=True), DATA.given)
    return carry(job.steps(), sites, ONE_THREAD)


@pytest.mark.parametrize("design", ["leave-site-out", "kfold:2"])
def test_a_real_site_takes_part_only_in_the_design_that_it_allows(design):
    validated = (
        RelayForestClassifier(3, random_state=3, exact=True, validate=design).fit(FRAME, Y, sites=SITES).validation_
    )
    wired = RelayForestClassifier()._adopt(over_the_wire(design, design)).validation_
    assert (wired.overall, wired.by_site) == (validated.overall, {})
    for allowed in None, "kfold:3":
        with pytest.raises(Refusal, match=f"--allow-validation {design}"):
            over_the_wire(design, allowed)


def test_the_study_asks_for_it_and_the_model_keeps_the_metrics(tmp_path):
    study = study_file(tmp_path, 'validate = "leave-site-out"' + study_file(tmp_path).read_text())
    arguments = "train", *write(tmp_path, raw_hospitals()), "--study", study, "--trees", 4, "-o", tmp_path / "m"
    assert "By grade" in run(*arguments, "--subgroup", "grade").stdout
    assert list(load(tmp_path / "m").validation_.by_site) == ["basel", "hungary", "ohio"]
    assert "sets validate to leave-site-out" in error(*arguments, "--validate", "kfold:5")
    assert "kfold:N" in error(*arguments, "--validate", "5", status=2)


@pytest.mark.parametrize(
    ("settings", "sites", "message"),
    [
        ({"validate": "leave-site-out"}, None, "at least two sites"),
    ],
)
def test_what_cannot_be_validated_is_refused(settings, sites, message):
    with pytest.raises(SettingsError, match=message):
        RelayForestClassifier(**settings).fit(FRAME, Y, sites=sites)


def test_trees_from_a_warm_start_are_never_validated():
    fitted = model(warm_start=True).fit(FRAME, Y, sites=SITES)
    with pytest.raises(SettingsError, match="warm start"):
        fitted.set_params(n_estimators=8, validate="kfold:2").fit(FRAME, Y, sites=SITES)
