"""Masks and budgets between the coordinator's and the sites' runs, with their records on disk."""

import gzip
import re
import struct

import pytest

pytest.importorskip("fcntl")

from direct_federation import DirectFederation, write_patients
from guarded_sites import GUARDED

from relayforest.errors import Notice, Refusal, RelayForestError, SettingsError
from relayforest.forest.file import read_forest, to_bytes
from relayforest.metrics.evaluation import TEST
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import BUDGET, BudgetRecord
from relayforest.protocol.jobs import Job
from relayforest.protocol.site import Policy
from relayforest.protocol.study import NO_STUDY
from relayforest.protocol.study_terms import policy_under
from relayforest.protocol.wire.codec import inflate
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.envelopes import unseal
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.settings import Settings
from relayforest.study.file import read_study

STUDY = """
label = "outcome"
features = ["age", "ward", "visits"]
epsilon = 5
columns.outcome.levels = ["no", "yes"]
columns.age.type = "number"
columns.visits.type = "number"
columns.ward.type = "text"
"""
NAME, LEVEL, NUMBER = "Zebedee Quill", "isolation-9", 987654.5


class Consortium(DirectFederation):
    """Its sites have the command line's policy. It keeps every message, unpacked."""

    def __init__(self, folder, names="abc", study=None, masked=True):
        self.study, self.masked, self.messages = NO_STUDY, masked, []
        if study:
            (folder / "study.toml").write_text(study)
            self.study = read_study(folder / "study.toml")
        super().__init__(folder, names)

    def start(self, name, policy=GUARDED, **terms):
        super().start(name, policy=policy_under(self.study, policy), study=self.study, **terms)

    def coordinator(self, min_sites=None, restart=False, **settings):
        settings = self.study.resolve(Settings(**{"n_estimators": 3, "random_state": 0} | settings))
        job = Job("outcome", settings, self.names, masked=self.masked, study=self.study)
        return CoordinatorRun(job, self.folder / "coordinator", min_sites, 1, restart)

    def exchange(self, requests, *more):
        replies = super().exchange(requests, *more)
        for sealed in [*requests.values(), *replies.values()]:
            self.messages += [sealed, *_unpacked(sealed)]
        return replies

    def spent(self, name):
        return Account(ledger=FolderShelf(self.folder / name / "ledger")).spent()


def _unpacked(sealed):
    envelope = unseal(sealed, object, "")
    if (content := envelope.get("request") or envelope.get("reply")) and content[:2] == b"\x78\x01":
        yield inflate(content)


def traces(name, level, number):
    """Each form in which a value could be written. On the grid, a positive number's key has the float's own bits."""
    floats = [struct.pack(form, number) for form in ("<d", ">d")]
    texts = [name, name.lower(), level, str(int(number)) + "."]
    return [*(text.encode() for text in texts), *floats]


def run_with_planted(folder, n_copies, **how):
    """Everything that a run sent, made or wrote, when site a has that many rows with the planted values."""
    consortium = Consortium(folder, **how)
    for name, path in consortium.files.items():
        header, *lines = path.read_text().splitlines()
        lines = [f"{line},{['Ann', 'Bo', 'Cy'][row % 3]}" for row, line in enumerate(lines)]
        lines += [f"{NUMBER},{LEVEL},3,yes,{NAME}"] * n_copies * (name == "a")
        path.write_text("\n".join([f"{header},name", *lines]))
        consortium.start(name, Policy(unmasked=not consortium.masked), test_path=str(path))
    model = to_bytes(consortium.train(n_estimators=10))
    logs = [path.read_bytes() for path in folder.glob("*/sent.log")]
    numbers = [gzip.decompress(path.read_bytes()) for path in folder.glob("*/sent-numbers.jsonl.gz")]
    assert len(logs) == len(numbers) == 3
    return b"".join([*consortium.messages, model, *logs, *numbers, "".join(consortium.heard).encode()])


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
@pytest.mark.parametrize("how", [{}, {"masked": False}, {"study": STUDY}], ids=["default", "unmasked", "private"])
def test_no_value_that_one_row_has_is_in_a_message_the_model_or_a_log(tmp_path, how):
    everything = run_with_planted(tmp_path, 1, **how)
    assert [trace for trace in traces(NAME, LEVEL, NUMBER) if trace in everything] == []
    assert b"east" in everything


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
def test_that_search_finds_values_that_meet_the_floor(tmp_path):
    everything = run_with_planted(tmp_path, 30)
    assert NAME.encode() in everything
    assert LEVEL.encode() in everything
    assert any(trace in everything for trace in traces(NAME, LEVEL, NUMBER)[3:])


@pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
def test_a_private_job_stopped_in_every_round_spends_its_budget_once(tmp_path):
    consortium = Consortium(tmp_path, study=STUDY)
    with pytest.raises(AssertionError, match="the run was over"):  # noqa: PT012
        for _ in range(30):
            consortium.stop_at(2)  # the second round's replies are lost, and are asked for again
            consortium.start("a")
    record = read_forest(tmp_path / "a/model.forest").section(BUDGET, BudgetRecord)
    assert consortium.exchanges > 14
    assert consortium.spent("a").rho == pytest.approx(sum(record.rho.values()))
    assert consortium.spent("a").epsilon(1e-6) <= 5
    assert not list(tmp_path.glob("a/run/account/*"))
    assert re.search(r"rows in each bin: [\d,]+ counts, with noise, masked", (tmp_path / "a/sent.log").read_text())

    consortium.after_round = lambda count: None
    for name in "abc":
        consortium.start(name)
    with pytest.raises(Refusal, match="has spent epsilon"):
        consortium.train()


def test_why_a_table_does_not_fit_a_private_job_is_told_only_at_the_site(tmp_path):
    consortium = Consortium(tmp_path, study=STUDY)
    consortium.files["b"].write_text(consortium.files["b"].read_text().replace(",yes", ",maybe", 7))
    with pytest.raises(Refusal, match=r"does not fit the job's columns or classes\. Its operator sees why\.$"):
        consortium.train()
    assert "outcome" in consortium.heard[-1]
    assert consortium.spent("a").rho == 0


@pytest.mark.parametrize("how", [{"names": "ab"}, {"masked": False}], ids=str)
def test_a_job_that_would_show_a_sites_counts_is_refused_before_anything_is_sent(tmp_path, how):
    with pytest.raises(Refusal, match="--allow-unmasked"):
        Consortium(tmp_path, **how).train()
    assert "Sent" not in (tmp_path / "a/sent.log").read_text()


def test_what_needs_masks_is_refused_without_them():
    for settings in Settings(vote="pooled"), Settings(epsilon=1):
        with pytest.raises(SettingsError, match="mask"):
            Job("outcome", settings, ("a", "b", "c"), masked=False)


def test_a_site_too_small_to_train_still_scores_under_masks(tmp_path):
    consortium = Consortium(tmp_path, "abcd")
    write_patients(consortium.files["d"], 0, n_rows=2)
    for name in "abcd":
        consortium.start(name, test_path=str(consortium.files["a"]))
    with pytest.warns(Notice, match="fewer rows than the floor"):
        assert TEST in consortium.train().sections


def test_a_site_lost_while_scores_are_summed_costs_the_scores_and_not_the_model(tmp_path):
    def run(folder, last_round=None):
        folder.mkdir()
        consortium = Consortium(folder, "abcd")
        for name in "abcd":
            consortium.start(name, test_path=str(consortium.files[name]))
        consortium.before_round = lambda count: count == last_round and consortium.away.add("d")
        return consortium.train(min_sites=3), consortium.exchanges

    n_rounds = run(tmp_path / "whole")[1]
    with pytest.warns(Notice) as notices:
        assert TEST not in run(tmp_path / "cut", n_rounds - 1)[0].sections
    assert any("would give its scores away" in str(notice.message) for notice in notices)


def with_outcomes(consortium, name, outcome, n_rows, **terms):
    path = consortium.files[name]
    path.write_text(path.read_text() + f"50,east,3,{outcome}\n" * n_rows)
    consortium.start(name, **terms)


@pytest.mark.parametrize(("label", "planted"), [("outcome", f"50,east,3,{LEVEL}"), ("ward", f"50,{LEVEL},3,no")])
def test_a_job_cannot_learn_a_rare_value_by_choosing_its_column_as_the_label(tmp_path, label, planted):
    consortium = Consortium(tmp_path)
    consortium.files["a"].write_text(consortium.files["a"].read_text() + f"{planted}\n" * 2)
    job = Job(label, Settings(3, random_state=0), consortium.names)
    with pytest.raises(RelayForestError, match=r"'a'.* a class that no site has named.* --label") as raised:
        CoordinatorRun(job, tmp_path / "coordinator", None, 1, False).train(consortium)
    assert LEVEL.encode() not in b"".join(consortium.messages)
    assert not re.search(r"\d", str(raised.value))


@pytest.mark.parametrize(("at_b", "terms"), [(3, {}), (0, {"label": "outcome"})], ids=["by another", "by consent"])
def test_a_rare_class_is_used_once_it_is_named(tmp_path, at_b, terms):
    consortium = Consortium(tmp_path)
    with_outcomes(consortium, "a", "maybe", 1, **terms)
    with_outcomes(consortium, "b", "maybe", at_b)
    assert consortium.train().schema.classes == ("maybe", "no", "yes")
    assert ("maybe" in (tmp_path / "a/sent.log").read_text()) == bool(terms)


def test_the_advice_on_a_rare_class_works(tmp_path):
    consortium = Consortium(tmp_path)
    with_outcomes(consortium, "a", "maybe", 1)
    with pytest.raises(Refusal, match=r"--label.*--restart"):
        consortium.train()
    consortium.start("a", label="outcome")
    assert "maybe" in consortium.train(restart=True).schema.classes


def test_a_job_in_which_no_class_meets_the_floor_says_so(tmp_path):
    consortium = Consortium(tmp_path)
    for path in consortium.files.values():
        path.write_text("age,outcome\n1,no\n2,no\n3,yes\n4,yes\n")
    with pytest.raises(RelayForestError, match=r"No site has named a class.* --label"):
        consortium.train()
