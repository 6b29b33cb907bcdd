"""A study from its plan to its report, between real parties that share nothing but carried files."""

import re

import numpy as np
import pytest
from carried_federation import CarriedFederation
from cohort_rows import STUDY, people
from command_line import error, run, summary
from direct_federation import DirectFederation
from network_support import make_kits
from pages import words

from relayforest import RelayForestClassifier
from relayforest.errors import Refusal
from relayforest.estimators.inputs import training_set
from relayforest.evaluation.results import VALIDATION, Evaluation
from relayforest.forest.file import read_forest
from relayforest.protocol.evaluation.validation import ScoreHeldOut
from relayforest.protocol.jobs.runner import ForestRunner
from relayforest.protocol.policy import JOB_LIMIT, JobTerms, Policy
from relayforest.protocol.side_by_side import parts_of
from relayforest.protocol.site import Site
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.runtime.local import carry
from relayforest.settings import Settings
from relayforest.study.agreement import require_same
from relayforest.study.file import read_study
from relayforest.study.folds import ValidationScheme, sites_in
from relayforest.threads import ONE_THREAD

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
PEOPLE = "--people", "a=500,b=500,c=500", "--rate", 0.3


def study_in(folder, top="", name="study.toml", end=""):
    (path := folder / name).write_text(top + STUDY + end)
    return path


def parties_of(folder, study):
    parties = CarriedFederation(folder, ("--study", study), ("--study", study))
    for seed, path in enumerate(parties.files.values()):
        people(500, seed).to_csv(path, index=False)
    return parties


def test_a_cohort_a_validated_model_and_a_rerun_take_what_the_plan_and_the_annex_say(tmp_path):
    study = study_in(tmp_path, 'validate = "leave-site-out"\nexchanges = 8\ntrees = 10')
    plan, parties = summary("study", "plan", study, *PEOPLE), parties_of(tmp_path, study)
    (people(500, 1).assign(size=lambda rows: rows["size"] / 10)).to_csv(parties.files["b"], index=False)

    def finish(*options):
        parties.job = "--study", study, *options
        while parties.trip():
            parties.job = tuple(one for one in parties.job if one != "--restart")

    finish("--cohort")
    assert not parties.model("a").exists()
    parties.terms["b"] = (
        "--study",
        study_in(tmp_path, study.read_text().removesuffix(STUDY), "own.toml", "[sites.b.columns.size]\nscale = 10"),
    )
    finish()
    finish("--restart")
    assert parties.trips == plan["trips"]["total"] == 18
    total = f"{plan['epsilon']['total']:.1f}"
    check = "site", parties.kits / "a", parties.files["a"], "--study", study, "--check"
    assert summary(*check)["spent"].startswith(f"epsilon {total} ")
    assert plan["epsilon"]["with_both_again"] <= 25
    run("study", "annex", study, "-o", tmp_path / "annex.html")
    run("report", parties.model(), "-o", tmp_path / "report.html")
    annex, report = (words((tmp_path / name).read_text("utf-8")) for name in ("annex.html", "report.html"))
    assert f"epsilon {total} in all" in annex
    assert f"one rerun, was epsilon {total}," in report
    rules = {party: read_forest(parties.model(party)).rules.sites for party in ("coordinator", "a", "b")}
    assert (rules["coordinator"], rules["a"], rules["b"]["b"].columns["size"].scale) == ({}, {}, 10)


@pytest.mark.parametrize("design", ["leave-site-out", "kfold:2", "kfold:10"])
@pytest.mark.parametrize("n_sites", [2, 3, 7, 40])
def test_validation_costs_at_most_two_trainings_and_no_person_can_spend_more(design, n_sites):
    terms = JobTerms(tuple(map(str, range(n_sites))), JOB_LIMIT, design=ValidationScheme.parse(design))
    one = JobTerms(terms.sites, JOB_LIMIT).cost
    assert terms.cost.rho <= 3 * one.rho * (1 + 1e-9)
    allowances = terms.rho + (len(terms.folds) - 1) * terms.rho_without(terms.folds[0])
    assert allowances + terms.size_cost.rho <= terms.cost.rho * (1 + 1e-9) < 1.01 * allowances
    if design == "leave-site-out":
        assert len(terms.folds) == min(n_sites, 5)
        assert sorted(site for fold in terms.folds for site in fold.names) == sorted(terms.sites)


@pytest.mark.parametrize("seed", range(3))
def test_seven_sites_are_left_out_in_five_groups_side_by_side_in_two_more_trips(seed):
    rows = people(1400, seed)
    data = training_set(rows.drop(columns="ill"), rows.ill, np.arange(1400) % 7)
    terms = JobTerms(tuple(data.by_site()), JOB_LIMIT, design=ValidationScheme(), masked=True)
    policy, rounds = Policy(validation="any", scores_by_site=True), []
    sites = {name: Site(name, own, policy, bytes([seed]), terms=terms) for name, own in data.by_site().items()}

    def watch(requests, replies):
        rounds.append([(site, part) for site, request in requests.items() for part in parts_of(request)])

    forest = carry(ForestRunner(terms, Settings(10, random_state=seed), data.given).steps(), sites, ONE_THREAD, watch)
    assert all(any(part.held_out is None for _, part in asked) for asked in rounds)  # no round serves the folds alone
    scoring = [
        asked
        for asked in rounds
        if isinstance(getattr(asked[0][1], "score", getattr(asked[0][1], "counts", None)), ScoreHeldOut)
    ]
    assert len(scoring) == 2
    assert not any(site in sites_in(part.held_out) for asked in rounds for site, part in asked)
    score = scoring[-1][0][1].counts
    for name, site in sites.items():
        [own] = score.forests_for(site)
        assert name in score.groups[[one is own for one in score.forests].index(True)].names
    evaluation = forest.section(VALIDATION, Evaluation)
    assert (evaluation.site_groups, len(evaluation.by_site), evaluation.overall.rows) == (5, 7, 1400)
    assert "5 groups" in evaluation.about_folds
    assert "noisier than the model" in evaluation.about_folds


def test_an_exact_validation_still_leaves_out_each_site_alone():
    rows = people(700, 0)
    model = RelayForestClassifier(4, exact=True, vote="share", validate="leave-site-out")
    assert not model.fit(rows.drop(columns="ill"), rows.ill, sites=np.arange(700) % 7).validation_.about_folds


@pytest.mark.parametrize(
    ("top", "own", "limit"),
    [
        ("", (), 25),
        ("total_epsilon = 12", (), 12),
        ("total_epsilon = 12", ("--total-epsilon", 30), 12),
        ("total_epsilon = 40", (), 25),
        ("total_epsilon = 40", ("--total-epsilon", 40), 40),
        ("epsilon = 2\ntotal_epsilon = 9", (), 9),
    ],
)
def test_the_studys_total_sets_the_limit_but_above_25_only_with_the_sites_option(tmp_path, top, own, limit):
    people(100, 0).to_csv(tmp_path / "a.csv", index=False)
    check = "site", make_kits(tmp_path / "kits", "ab") / "a", tmp_path / "a.csv", "--check", "--folder", tmp_path
    assert summary(*check, "--study", study_in(tmp_path, top), *own)["allowed"].startswith(f"epsilon {limit} ")


def test_the_plan_says_what_to_change_if_the_limit_or_the_people_fall_short(tmp_path):
    text = " ".join(
        run("study", "plan", study_in(tmp_path, "epsilon = 1"), "--people", "a=40,b=90", "--rate", 0.05).stdout.split()
    )
    wanted = re.search(r"Set total_epsilon = ([\d.]+) in", text)[1]
    assert all(part in text for part in ("refuse even the first run", "too few", "--allow-unmasked"))
    needed = int(re.search(r"takes about ([\d,]+) people", text)[1].replace(",", ""))
    study = study_in(tmp_path, f"epsilon = 1\ntotal_epsilon = {wanted}")
    plan = summary("study", "plan", study, "--people", f"a={needed // 2},b={needed // 2 + 1}", "--rate", 0.05)
    assert plan["epsilon"]["total"] <= plan["epsilon"]["limit"]
    assert plan["model"]["verdict"] == "enough"
    assert "no separator of thousands" in error("study", "plan", study, "--people", "a=1,200", status=2)


def test_the_plans_trips_are_near_those_of_a_full_job(tmp_path):
    study, federation = study_in(tmp_path, "trees = 5"), DirectFederation(tmp_path)
    for seed, site in enumerate(federation.names):
        people(500, seed).to_csv(federation.files[site], index=False)
        federation.start(site, label="ill")
    federation.train(label="ill", exact=False)
    trips = summary("study", "plan", study, *PEOPLE)["trips"]
    assert trips["model"] / 2 < federation.exchanges - 1 <= trips["model_at_most"]


def test_an_annex_that_may_lack_a_site_says_so_and_gives_the_most(tmp_path):
    def annex(end, *sites):
        run("study", "annex", study := study_in(tmp_path, 'validate = "leave-site-out"', end=end), *sites)
        return words(study.with_suffix(".html").read_text("utf-8"))

    listed = annex("[sites.a]\nsheet = 'x'\n[sites.b]\nsheet = 'x'")
    assert all(part in listed for part in ("may lack a hospital", "at most epsilon 24.4 in all"))
    named = annex("", "--site", "A", "--site", "B")
    assert "may lack" not in named
    assert "If further hospitals join, it is at most 24.4" in named


@pytest.mark.parametrize("n_more", [0, 100])
def test_check_opens_briefly_with_what_an_operator_can_verify(tmp_path, monkeypatch, n_more):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the kit has no host"))
    rows = people(400, 0, "survival")
    rows.assign(**{f"blood test {at}": rows.ph * at + 1 for at in range(1, n_more // 2)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    run("federation", "init", "--sites", "a,b", "-o", tmp_path / "kits")
    check = "site", tmp_path / "kits/a", tmp_path / "a.csv", "--time", "days", "--event", "died", "--check"
    check += (
        "--allow-exact",
        "--allow-oob",
        "--scores-by-site",
        "--share-checks",
        "--allow-validation",
        "leave-site-out",
    )
    brief, whole = run(*check).stdout, run(*check, "--verbose").stdout
    assert len(brief.split()) < 200 < len(whole.split())
    assert brief.startswith(f"Read 400 people: {rows.died.sum()} events.")
    assert re.search(rf"size +{rows['size'].median():.4g} +{rows['size'].isna().mean():.0%}", brief)
    assert "single rows (--allow-exact)" in brief
    assert [kind for kind in ALLOWED if re.search(rf"\b{kind.__name__}\b", whole)] == []


def test_a_mistyped_folder_is_named_and_changes_nothing(tmp_path):
    parties = parties_of(tmp_path, study_in(tmp_path))
    parties.trip()
    for party in "a", "coordinator":
        command = (
            ["coordinator", parties.kits / party, "-o", tmp_path / "m"]
            if party == "coordinator"
            else ["site", parties.kits / party, parties.files[party]]
        )
        command += "--study", tmp_path / "study.toml", "--once", "--folder"
        assert f"Did you mean {parties.folder(party)}?" in error(*command, tmp_path / f"fodler-of-{party}")
        assert "Correct --folder" in error(*command, tmp_path / "stick/x")
    assert not [*tmp_path.glob("fodler*"), *tmp_path.glob("stick")]
    assert parties.step("coordinator")["trip"] == 2


def test_a_forgotten_study_and_a_refused_job_in_the_way_are_named(tmp_path):
    parties = parties_of(tmp_path, study := study_in(tmp_path))
    parties.job = "--label", "ill"
    parties.trip()
    assert "Add --study FILE to the coordinator's command" in parties.step("coordinator", status=1)["said"]
    parties.job = "--study", study, "--cohort"
    said = parties.step("coordinator", status=1)["said"]
    assert all(part in said for part in ("was refused", "blocks this one", "--restart", "The site has a study file"))
    parties.carry(parties.step("coordinator", "--restart"))
    parties.job, parties.terms["a"] = ("--label", "ill", "--cohort"), ("--label", "ill")
    assert "--study is missing" in parties.step("coordinator", status=1)["said"]
    assert "Add --study FILE to the site's command" in parties.step("a")["said"]


def test_a_site_takes_its_cohort_though_the_next_job_has_come(tmp_path):
    parties = parties_of(tmp_path, study := study_in(tmp_path))
    parties.job += ("--cohort",)
    parties.trip()
    parties.trip()
    parties.carry(parties.step("coordinator"))
    parties.job = "--study", study
    parties.carry(parties.step("coordinator"))
    assert parties.step("a")["page"].endswith(".html")
    assert parties.step("a")["carry"]


def test_a_site_may_differ_from_the_job_only_in_the_tables_of_sites(tmp_path):
    own = read_study(study_in(tmp_path, end="[sites.a]\nsheet = 'x'"))
    require_same(own, read_study(study_in(tmp_path, end="[sites.b.columns.age]\nscale = 2")))
    with pytest.raises(Refusal, match="differs from the site's copy in by"):
        require_same(own, read_study(study_in(tmp_path, 'by = "arm"')))
