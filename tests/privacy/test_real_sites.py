"""Whole jobs between the coordinator's and the sites' runs, with their ledgers and logs on disk."""

import gzip
import json
import re
import struct
from contextlib import suppress

import pytest
from direct_federation import DirectFederation
from guarded_sites import GUARDED

from relayforest.errors import Notice, Refusal
from relayforest.evaluation.results import TEST, VALIDATION
from relayforest.forest.file import to_bytes
from relayforest.privacy.account import Account
from relayforest.protocol.jobs.disclosure import disclosures
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.protocol.wire.codec import inflate
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.envelopes import unseal
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.settings import Settings
from relayforest.study.file import read_study
from relayforest.study.folds import ValidationScheme
from relayforest.study.study import NO_STUDY

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")

STUDY = """
label = "outcome"
features = ["age", "ward", "visits"]
epsilon = 6
columns.outcome.levels = ["no", "yes"]
columns.age.type = "number"
columns.visits.type = "number"
columns.ward.type = "text"
"""
LEVEL, NUMBER = "isolation-9", 987654.5


class Consortium(DirectFederation):
    """Its sites have the command line's policy. It keeps every message, unpacked."""

    def __init__(self, folder, names="abc", study=None, masked=True, design=None):
        self.study, self.masked, self.design, self.messages = NO_STUDY, masked, design, []
        if study:
            (folder / "study.toml").write_text(study)
            self.study = read_study(folder / "study.toml")
        super().__init__(folder, names)

    def start(self, name, policy=GUARDED, **config):
        policy = policy.under(self.study.completed(validate=self.design))
        super().start(name, policy=policy, study=self.study, **config)

    def coordinator(self, min_sites=None, restart=False, **settings):
        settings = self.study.resolve(Settings(**{"n_estimators": 3, "random_state": 0} | settings))
        self.job = TrainingJob(
            "outcome", settings, self.names, masked=self.masked, study=self.study, design=self.design
        )
        return CoordinatorRun(self.job, self.folder / "coordinator", min_sites, 1, restart)

    def exchange(self, requests, *more):
        replies = super().exchange(requests, *more)
        for sealed in [*requests.values(), *replies.values()]:
            self.messages.append(sealed)
            envelope = unseal(sealed, object, "")
            with suppress(ValueError):  # masked cells are not compressed
                self.messages.append(inflate(envelope.get("request") or envelope.get("reply") or b""))
        return replies

    def add_rows(self, name, line, count=1):
        self.files[name].write_text(self.files[name].read_text() + f"{line}\n" * count)

    def spent(self, name):
        return Account(ledger=FolderShelf(self.folder / name / "ledger")).spent()

    def log(self, name):
        return (self.folder / name / "sent.log").read_text()

    def numbers(self, name):
        return gzip.decompress((self.folder / name / "sent-numbers.jsonl.gz").read_bytes())


def traces(level, number):
    """Each form in which a value could be written."""
    return [level.encode(), f"{int(number)}.".encode(), struct.pack("<d", number), struct.pack(">d", number)]


def all_that_is_sent(folder, n_copies, how, **settings):
    """And all that is made or written, when site a has that many rows with the planted values."""
    consortium = Consortium(folder, **how)
    consortium.add_rows("a", f"{NUMBER},{LEVEL},3,yes", n_copies)
    for name, path in consortium.files.items():
        consortium.start(name, Policy(unmasked=not consortium.masked), test_path=str(path))
    model = to_bytes(consortium.train(**settings))
    logs = [consortium.log(name).encode() + consortium.numbers(name) for name in consortium.names]
    return b"".join([*consortium.messages, model, *logs, "".join(consortium.heard).encode()])


@pytest.mark.parametrize(
    ("how", "settings"),
    [({}, {}), ({"masked": False}, {}), ({"study": STUDY}, {}), ({}, {"exact": True})],
    ids=["default", "unmasked", "epsilon", "exact"],
)
def test_no_value_that_one_row_has_is_in_a_message_the_model_or_a_log(tmp_path, how, settings):
    everything = all_that_is_sent(tmp_path, 1, how, **settings)
    assert [trace for trace in traces(LEVEL, NUMBER) if trace in everything] == []
    assert b"visits" in everything


@pytest.mark.parametrize("how", [{}, {"masked": False}, {"study": STUDY}], ids=["default", "unmasked", "epsilon"])
def test_nor_is_a_level_that_meets_the_floor_with_noise(tmp_path, how):
    assert LEVEL.encode() not in all_that_is_sent(tmp_path, 3, how)


def test_that_search_finds_a_level_that_many_people_have(tmp_path):
    assert LEVEL.encode() in all_that_is_sent(tmp_path, 60, {})


@pytest.mark.parametrize(
    ("how", "settings", "options"),
    [
        ({}, {}, set()),
        ({"masked": False}, {}, set()),
        ({"study": STUDY}, {}, {"--test", "--scores-by-site"}),
        ({"design": ValidationScheme(2)}, {}, {"--allow-validation"}),
        ({}, {"exact": True}, {"--test"}),
        ({}, {"vote": "pooled"}, set()),
    ],
    ids=["default", "unmasked", "epsilon", "validated", "exact", "counted"],
)
def test_the_account_of_what_leaves_has_all_that_the_sent_log_has(tmp_path, how, settings, options):
    consortium = Consortium(tmp_path, **how)
    for name, path in consortium.files.items():
        policy = Policy(unmasked=not consortium.masked, scores_by_site="--scores-by-site" in options)
        consortium.start(name, policy, test_path=str(path) if "--test" in options else None)
    consortium.train(**settings)
    listed = {one.request: one for one in disclosures(consortium.job.terms, options)}
    sent = {json.loads(line)["request"] for line in consortium.numbers("a").splitlines()}
    assert sent <= listed.keys()
    assert {one.option for one in listed.values() if one.request in sent} == {None, *options}
    lines = [line for line in consortium.log("a").splitlines() if " Sent: " in line]
    for line in lines:
        one = listed[re.search(r"[0-9a-f]{64}\. (\w+)\. ", line)[1]]
        assert one.sentence in line
        assert one.protection in line
    assert ("exact" in {one.basis for one in listed.values()}) == bool(settings)


def test_a_job_that_is_stopped_in_every_round_spends_its_budget_once_and_sends_nothing_new(tmp_path):
    consortium = Consortium(tmp_path, study=STUDY)
    with pytest.raises(AssertionError, match="the run was over"):  # noqa: PT012
        for _ in range(60):
            consortium.stop_at(2)  # the second round's replies are lost, and are asked for again
            assert consortium.spent("a") == consortium.job.terms.cost
            consortium.start("a")
    sent = [json.loads(line) for line in consortium.numbers("a").splitlines()]
    answers = {(one["reply"], one["request"], one["sha256"]) for one in sent}
    assert len(sent) > 1.5 * len(answers) == 1.5 * len({answer[:2] for answer in answers}) > 20
    assert consortium.spent("a").epsilon(1e-6) == pytest.approx(6, abs=1e-3)
    assert not list(tmp_path.glob("a/ledger/.jobs/*/account"))

    consortium.after_round = lambda count: None
    for name in "abc":
        consortium.start(name)
    with pytest.raises(Refusal, match="has spent epsilon 6"):
        consortium.train()


def test_a_restart_is_paid_for_anew_and_has_other_noise_whatever_the_seeds(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.stop_at(4)
    consortium.after_round = lambda count: None
    consortium.train(restart=True)
    assert consortium.spent("a").rho == pytest.approx(2 * consortium.job.terms.cost.rho)
    sent = [json.loads(line) for line in consortium.numbers("a").splitlines()]
    first, second = (one["sent"] for one in sent if one["reply"] == 3)
    assert first != second


def test_a_job_that_fails_on_the_columns_has_spent_next_to_nothing(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.files["b"].write_text(consortium.files["b"].read_text().replace("visits", "visitss"))
    with pytest.raises(Exception, match="visits"):
        consortium.train()
    assert consortium.spent("a").rho < 0.01


def test_why_a_table_does_not_fit_a_job_with_noise_is_told_only_at_the_site(tmp_path):
    consortium = Consortium(tmp_path, study=STUDY)
    consortium.add_rows("b", "50,east,3,maybe", 7)
    with pytest.raises(Refusal, match=r"Its operator sees why\.$"):
        consortium.train()
    assert "outcome" in consortium.heard[-1] or "outcome" in consortium.heard[-2]
    assert consortium.spent("b").rho == 0


@pytest.mark.parametrize("how", [{"names": "ab"}, {"masked": False}], ids=str)
def test_a_job_that_would_show_a_sites_sums_is_refused_before_anything_is_sent(tmp_path, how):
    with pytest.raises(Refusal, match="--allow-unmasked"):
        (consortium := Consortium(tmp_path, **how)).train()
    assert "Sent" not in consortium.log("a")


@pytest.mark.parametrize("design", [ValidationScheme(2), ValidationScheme()], ids=str)
def test_a_class_of_one_row_is_not_named_and_stops_neither_training_nor_scoring(tmp_path, design):
    consortium = Consortium(tmp_path, design=design)
    consortium.add_rows("a", f"50,east,3,{LEVEL}")
    for name in consortium.names:
        consortium.start(name, test_path=str(consortium.files["a"]))
    forest = consortium.train()
    assert forest.schema.classes == ("no", "yes")
    assert {TEST, VALIDATION} <= forest.sections.keys()
    assert LEVEL.encode() not in b"".join(consortium.messages)
    assert consortium.spent("a").rho == pytest.approx((design.n_folds or 3) * consortium.job.terms.rho, rel=0.01)


def test_test_rows_that_the_others_cannot_hide_cost_the_scores_and_not_the_model(tmp_path):
    consortium, few = Consortium(tmp_path), tmp_path / "few.csv"
    few.write_text("\n".join(consortium.files["b"].read_text().splitlines()[:4]))
    for name, path in zip("abc", [consortium.files["a"], few, few], strict=True):
        consortium.start(name, test_path=str(path))
    with pytest.warns(Notice, match="too few test rows to hide site 'a'"):
        assert TEST not in consortium.train().sections


def test_a_site_lost_while_scores_are_summed_costs_the_scores_and_not_the_model(tmp_path):
    consortium = Consortium(tmp_path, "abcd")
    for name in "abcd":
        consortium.start(name, test_path=str(consortium.files[name]))
    consortium.before_round = lambda count: (
        count > 1 and "OfferScores" in consortium.log("d") and consortium.away.add("d")
    )
    with pytest.warns(Notice, match="test rows are not scored"):
        assert TEST not in consortium.train(min_sites=3).sections
