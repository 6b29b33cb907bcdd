"""No copy of a kit, and no restart, spends a table's budget a second time."""

import os
import shutil

import pytest
from direct_federation import DirectFederation, write_patients
from guarded_sites import AddAges

from relayforest.errors import Refusal
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget, Cost
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.policy import Policy
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import RequestWriter
from relayforest.runtime.parties import PartyError, site_run
from relayforest.runtime.parties.envelopes import Answer, Ask, Refused, seal, unseal
from relayforest.runtime.parties.ledger import STATE_VARIABLE, Ledger, require_state_folder, state_folder
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")

ONE_JOB = Policy(total=Budget(9, 1e-6))
JOB = TrainingJob("outcome", Settings(), ("a",), masked=False)


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.setattr(site_run, "ALLOWED", (*ALLOWED, AddAges))
    federation = DirectFederation(tmp_path)
    federation.start("a", policy=ONE_JOB)
    return federation


def with_a_new_kit(federation, copy=False):
    """Site a, started from another folder. It returns the one that was running."""
    running, old = federation.sites["a"], federation.folder
    federation.folder = old / "new"
    shutil.copytree(old / "a", federation.folder / "a") if copy else (federation.folder / "a").mkdir(parents=True)
    federation.start("a", policy=ONE_JOB)
    federation.folder = old
    for name in "bc":
        federation.start(name)
    return running


def ask(site, step, deviation):
    request = RequestWriter().write(AddAges(noise=Noise(deviation), largest=100.0))
    return unseal(
        site.respond(seal(Ask("0" * 16, step, request, JOB if site._joined is None else None))), Answer | Refused, "a"
    )


@pytest.mark.parametrize("change", ["nothing", "moved", "edited"])
def test_a_new_kit_finds_what_was_spent_on_the_same_table(federation, change):
    federation.train(exact=False)
    if change == "moved":
        federation.files["a"] = federation.files["a"].rename(federation.folder / "elsewhere.csv")
    elif change == "edited":
        write_patients(federation.files["a"], 0, 121)
    with_a_new_kit(federation)
    with pytest.raises(Refusal, match="has spent epsilon 8,"):
        federation.train(exact=False)


def test_another_table_has_a_budget_of_its_own(federation):
    federation.train(exact=False)
    federation.files["a"] = write_patients(federation.folder / "other.csv", 9)
    with_a_new_kit(federation)
    assert not federation.train(exact=False).record.exact


def test_an_entry_of_release_0_2_0_still_counts(federation):
    name = "0abc55f4f7c73c8cd03a6b2f8b0d4f66"
    entry = f'{{"job":"{name}","cost":{{"rho":1.0523562806566438,"delta":0.0}}}}'
    FolderShelf(federation.folder / "a/ledger")[name] = entry.encode()
    with pytest.raises(Refusal, match="has spent epsilon 8,"):
        federation.train(exact=False)


def test_the_kits_own_ledger_counts_on_another_machine(federation):
    federation.train(exact=False)
    shutil.rmtree(state_folder())
    with_a_new_kit(federation, copy=True)
    with pytest.raises(Refusal, match="has spent epsilon 8,"):
        federation.train(exact=False)


def test_copies_of_a_kit_that_serve_one_run_share_each_persons_allowance(federation):
    assert isinstance(ask(federation.sites["a"], 0, 1000.0), Answer)
    first, second = with_a_new_kit(federation, copy=True), federation.sites["a"]
    for site, step, deviation in (second, 1, 900.0), (first, 1, 0.01), (second, 2, 800.0):
        assert isinstance(ask(site, step, deviation), Answer)
    assert second._joined.site.allowance.spent == pytest.approx(JOB.terms.rho)  # the first copy took all
    assert (
        Account(ledger=Ledger(federation.folder / "a/ledger", federation.files["a"]).entries).spent() == JOB.terms.cost
    )


def test_a_kit_that_was_copied_before_a_run_cannot_begin_it_again(federation):
    first = with_a_new_kit(federation, copy=True)
    assert isinstance(ask(first, 0, 5.0), Answer)
    assert "a copy of its kit has served it" in ask(federation.sites["a"], 0, 6.0).reason


def test_a_copy_cannot_go_on_with_a_run_that_is_over(federation):
    federation.stop_at(3, exact=False)
    federation.after_round = lambda count: None
    shutil.copytree(federation.folder / "coordinator", federation.folder / "earlier")
    first = with_a_new_kit(federation, copy=True)
    federation.train(exact=False)
    shutil.rmtree(federation.folder / "coordinator")
    (federation.folder / "earlier").rename(federation.folder / "coordinator")
    federation.sites["a"] = first
    with pytest.raises(Refusal, match=r"Site 'a' .* a copy of its kit has served it"):
        federation.train(exact=False)


def test_a_jobs_entries_add_up_to_its_cost_in_every_union_of_ledgers():
    job, early, limit = {}, {}, Budget(25, 1e-6)
    Account(job, early).reserve(Cost(0.25), limit)
    Account(job, late := dict(early)).reserve(Cost(1.0, 1e-8), limit)
    assert Account(ledger=early | late).spent() == Account(ledger=late | early).spent() == Cost(1.0, 1e-8)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it tells which file a descriptor is")
def test_an_entry_and_its_name_are_on_the_disk_before_the_write_returns(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.readlink(f"/proc/self/fd/{descriptor}")))
    FolderShelf(tmp_path / "ledger")["entry"] = b"spent"
    assert (synced[0], synced[1].endswith(".part"), synced[2]) == (str(tmp_path), True, str(tmp_path / "ledger"))


def test_a_state_folder_that_cannot_be_made_names_the_way_out(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv(STATE_VARIABLE, str(tmp_path / "file/state"))
    with pytest.raises(PartyError, match=STATE_VARIABLE):
        require_state_folder()
