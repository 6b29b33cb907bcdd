import datetime
import hashlib
import re

import pytest
from command_line import run
from direct_federation import DirectFederation, write_patients
from markupsafe import Markup
from pages import words

from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.settings import Settings
from relayforest.study.file import read_study

STUDY = """
label = "outcome"
features = ["age", "ward", "visits"]
columns.outcome.levels = ["no", "yes"]
columns.age.range = [0, 120]
columns.ward.type = "text"
columns.visits.type = "number"
"""
SITES = "--site", "St Anne", "--site", "Riverside", "--site", "Hillview"
# What a lay reader may not know, as the start of a word.
JARGON = """allowance baseline bin censor class coordinator cut delta epsilon exact feature fingerprint floor fold
gradient hazard key leaf leaves ledger level linear loss margin mask node noise out-of-bag residual root row score split
subgroup tree validation vote"""


def annex(folder, top="", *options):
    (study := folder / "study.toml").write_text(top + STUDY)
    run("study", "annex", study, *options)
    return (folder / "study.html").read_text("utf-8")


def test_it_names_the_parties_the_date_and_the_file(tmp_path):
    parties = words(annex(tmp_path, "", *SITES, "--coordinator", "<b>Trials</b> unit"), "parties")
    assert "St Anne; Riverside; Hillview Coordinator <b>Trials</b> unit" in parties
    assert any(str(datetime.date.today() - datetime.timedelta(days)) in parties for days in (0, 1))
    assert hashlib.sha256((tmp_path / "study.toml").read_bytes()).hexdigest() in parties


def test_without_names_it_takes_the_study_files_and_says_so(tmp_path):
    assert "Basel" in words(annex(tmp_path, 'sites.Basel.rename = { alter = "age" }'), "parties")
    assert "give --site for each" in run("study", "annex", tmp_path / "study.toml").stderr


@pytest.mark.parametrize("top", ["", "exact = true", "epsilon = 1", 'validate = "kfold:3"'])
def test_it_opens_with_five_sentences_and_explains_its_terms(tmp_path, top):
    page = annex(tmp_path, top, *SITES)
    summary, terms = words(page, "summary"), " ".join(re.findall("<dt>(.*?)</dt>", page)).lower()
    assert page.index("<section") == page.index('<section id="summary"')
    assert summary.count(".") == 5
    used = [word for word in JARGON.split() if re.search(rf"\b{word}s?\b", words(page))]
    assert len(used) > 15
    assert [word for word in used if word.replace("leaves", "leaf") not in terms + words(page, "terms")] == []
    assert [word for word in used if re.search(rf"\b{word}s?\b", summary)] == ["coordinator"]


@pytest.mark.parametrize(
    ("top", "said", "unsaid"),
    [
        ("", "epsilon 8 with delta 1e-06", "single rows may be read"),
        ("exact = true", "could work out facts about single patients", "It has noise"),
        ('preset = "classic"', "exact job, which needs each site's separate consent", "What the study spends"),
        ("floor = 7", "The minimum cell size is 7.", "Totals are not masked"),
        ("masking = false", "sees each site's own", "only the total"),
        ('validate = "leave-site-out"', "can work out each site's own totals", "under the minimum cell size"),
        ('validate = "kfold:4"', "together spend as much as two trainings", "ledger allows"),
        ('validate = "kfold:4"\nexact = true', "counts under the minimum cell size", "spend"),
        (
            'validate = "kfold:10"\ntotal_epsilon = 20',
            "more than a site's ledger allows",
            "under the minimum cell size",
        ),
        ("exact_cohort = true", "That consent reaches no further", "Every number in them has noise"),
        ("total_epsilon = 40", "each site must consent to it separately", "unless the site sets another"),
        ("epsilon = 0.5", "together pass epsilon 0.5", "learns the names and types"),
        ("", "A dishonest coordinator can read single rows", "this study asks for"),
        ("", "the largest is taken to be public", "cannot hide"),
        ("largest_weight = 3", "which column, if any, holds patient IDs", "the largest is taken"),
        ('id = "patient"', "All rows of one patient", "is protected less"),
    ],
)
def test_it_follows_the_study(tmp_path, top, said, unsaid):
    page = words(annex(tmp_path, top, *SITES))
    assert said in page
    assert unsaid not in page
    assert "0 to 120" in page


def test_it_does_not_say_that_masks_hide_one_of_two_sites(tmp_path):
    assert "Totals are masked" in words(annex(tmp_path, "", *SITES))
    page = words(annex(tmp_path, "", *SITES[:4]))
    assert "Totals are masked" not in page
    assert "Masks cannot hide either of two sites" in page


def sent_log_of_a_job(folder):
    """That of one of three real sites, whose messages are handed over as the bytes that a network would carry."""
    federation, study = DirectFederation(folder), read_study(folder / "study.toml")
    for seed, site in enumerate(federation.names):
        test = write_patients(folder / f"{site}-test.csv", seed)
        federation.start(site, policy=Policy(unmasked=False).under(study), study=study, test_path=str(test))
    settings = study.resolve(Settings(3, max_depth=3))
    job = TrainingJob(
        "outcome", settings, federation.names, masked=study.masked(False), study=study, design=study.validate
    )
    coordinator = CoordinatorRun(job, folder / "coordinator", None, 1)
    coordinator.hand_over(federation, coordinator.compute(federation))
    return (folder / "a/sent.log").read_text("utf-8")


@pytest.mark.parametrize(
    "top", ["", "epsilon = 4", 'exact = true\nvote = "share"\nvalidate = "kfold:2"\nmasking = false']
)
def test_it_lists_all_that_a_real_site_sends_as_its_log_has_it(tmp_path, top):
    page = annex(tmp_path, top, *SITES)
    rows = re.findall(r"<tr><td>(.*?) <small>In the log: (\w+).*?</td><td>(.*?)</td>", page)
    listed = {
        kind: Markup(f"{sentence} {protection}").unescape().removesuffix(" It needs nothing more.")
        for sentence, kind, protection in rows
    }
    sent = re.findall(r"SHA-256 \w+\. (\w+)\. (.*?) Sent: ", sent_log_of_a_job(tmp_path))
    assert {kind for kind, _ in sent} >= {"Score", "HandOver"}
    for kind, line in sent:
        assert line.startswith(listed[kind])

    run("report", tmp_path / "a/model.forest", "-o", tmp_path / "report.html")
    printed = (tmp_path / "report.html").read_text("utf-8")
    assert "separate parties" in printed
    assert {kind for kind, _ in sent} <= set(re.findall(r"In the log: (\w+)", printed)) <= listed.keys()
