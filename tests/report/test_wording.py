"""What the pages and the terminal say of the guarantee, and of each kind of outcome."""

import re

import pytest
from command_line import run
from network_support import make_kits
from pages import OUTCOMES, trained, words
from small_forest import patients, site_rows

from relayforest.errors import Refusal
from relayforest.forest.file import read_forest
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.protocol.schema.level_counts import CountClasses
from relayforest.protocol.site import Site
from relayforest.report.lettering import with_breaks
from relayforest.report.model import notebook_summary
from relayforest.settings import Settings


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    return make_kits(tmp_path_factory.mktemp("wording") / "kits", "ab") / "a"


def report(model):
    run("report", model, "-o", model.with_suffix(".html"))
    return model.with_suffix(".html").read_text("utf-8")


def guarantee(page):
    return words("<main>" + re.search(r'<p id="guarantee".*?</p>', page.split("<section")[0], re.DOTALL)[0])


def annex(folder, study):
    (folder / "study.toml").write_text(study)
    run("study", "annex", folder / "study.toml")
    return (folder / "study.html").read_text("utf-8")


@pytest.mark.parametrize("outcome", ["number", "causes"])
@pytest.mark.parametrize("exact", [False, True])
def test_only_classes_are_called_classes(tmp_path, kit, outcome, exact):
    model, test = trained(tmp_path, outcome, *["--exact"] * exact, "--oob", n_rows=400)
    options = OUTCOMES[outcome]
    study = "".join(f'{key[2:]} = "{name}"\n' for key, name in zip(options[::2], options[1::2], strict=True))
    consent = ("--allow-exact", "--allow-oob") if exact else ("--epsilon", 1)
    texts = [
        words(report(model)),
        words(annex(tmp_path, study + ("exact = true" if exact else "epsilon = 1"))),
        notebook_summary(read_forest(model)).striptags(),
        run("describe", model, "--coefficients").stdout,
        run("site", "--check", kit, test, *options, *consent, "--folder", tmp_path).stdout.split("Privacy budget")[0],
    ]
    assert re.findall(r"(?i).{0,30}(?:class|label).{0,30}", "\n".join(texts)) == []


def test_a_site_refuses_what_is_not_listed_for_its_outcome():
    def site(outcome):
        terms = TrainingJob(outcome, Settings(exact=True), ("a",)).terms
        return Site("a", site_rows(patients(100, 0))["a"], Policy(), b"", terms=terms)

    request = CountClasses(("no", "yes"), 3)
    assert request.admitted(site("ill"), None)
    with pytest.raises(Refusal, match="no part of the job"):
        request.admitted(site(OutcomeColumns("days", "survival", "died")), None)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--epsilon", 2.5), "Privacy guarantee: epsilon 2.5 with delta 1e-06."),
        (("--seed", 1), "No privacy guarantee. The noise in this trial run followed a seed"),
        (("--exact",), "No privacy guarantee. Training added no noise"),
    ],
)
def test_a_report_opens_with_its_guarantee_and_quotes_no_budget_without_one(tmp_path, options, said):
    page = report(trained(tmp_path, "classes", *options, n_rows=400)[0])
    assert guarantee(page).startswith(said)
    assert bool(re.search(r"epsilon \d", words(page))) == ("--epsilon" in options)


@pytest.mark.parametrize(
    ("top", "said"),
    [
        ("epsilon = 1", "in all, but each hospital stops at 1."),
        ('validate = "kfold:4"', "epsilon 24.4 in all, and each hospital stops at 25."),
        ('validate = "leave-site-out"', "at most epsilon 24.4 in all"),
        ("exact = true", "No privacy guarantee."),
    ],
)
def test_an_annex_opens_with_all_that_the_study_spends(tmp_path, top, said):
    page = annex(tmp_path, f'label = "ill"\n{top}')
    assert said in guarantee(page)
    assert "names" not in words(page, "summary")  # a lay reader takes those for the patients'


@pytest.mark.parametrize(
    ("html", "marked"),
    [
        ("<td>max_heart_rate</td>", "<td>max_heart_rate</td>"),
        ("Gastroenterology/Otorhinolaryngology", "Gastroenterology/<wbr>Otorhinolaryngology"),
        ("&lt;" * 31, "<wbr>".join(["&lt;" * 10] * 3 + ["&lt;"])),
        ("on 2019-01-01", 'on <span style="white-space: nowrap">2019-01-01</span>'),
        ("<text>1e-09</text>", "<text>1e-09</text>"),
    ],
)
def test_only_what_is_no_word_may_be_divided(html, marked):
    assert with_breaks(html) == with_breaks(marked) == marked
