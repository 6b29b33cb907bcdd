"""A job that ends in two noisy counts, defined here. It gets the ledger, masks, a carrier and resuming for free."""

import shutil
from typing import ClassVar

import msgspec
import numpy as np
import pytest
from direct_federation import write_patients
from network_support import make_kits

from relayforest.data.options import ReadOptions
from relayforest.errors import Refusal
from relayforest.privacy.account import Account
from relayforest.privacy.accounting import Budget, Cost
from relayforest.protocol.jobs.disclosure import disclosures
from relayforest.protocol.jobs.forests import HandOver, TrainingJob
from relayforest.protocol.jobs.job import Delivery, Job
from relayforest.protocol.jobs.runner import Runner
from relayforest.protocol.policy import Policy
from relayforest.protocol.row_sums import Noise, RowSum, RowTerms
from relayforest.protocol.spending import Spending
from relayforest.protocol.wire.allowed import ALLOWED, JOBS
from relayforest.protocol.wire.codec import RequestWriter
from relayforest.runtime.folder.carrier import FolderCarrier, StillOut
from relayforest.runtime.folder.site_end import FolderSite
from relayforest.runtime.folder.tray import Tray
from relayforest.runtime.parties import site_run
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.envelopes import Answer, Ask, Refused, seal, unseal
from relayforest.runtime.parties.identity import Identity
from relayforest.runtime.parties.journal import CheckpointError
from relayforest.runtime.parties.kits import hold_state, open_kit
from relayforest.runtime.parties.ledger import Ledger
from relayforest.runtime.parties.sent_log import SentLog
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.settings import Settings
from relayforest.study.folds import SiteGroup


class Census(msgspec.Struct, frozen=True):
    people: float
    aged: float


class CountPeople(RowSum, frozen=True, eq=False):
    discloses: ClassVar[str] = "The number of people above an age."

    above: float

    def size(self):
        return 1

    def terms(self, site):
        counted = 1.0 * (site.rows.features["age"].values > self.above)
        return RowTerms(counted, lambda factors: np.float32([counted @ factors]))


class DeliverCensus(Delivery, frozen=True, eq=False):
    discloses: ClassVar[str] = "Only that the census has arrived."
    noun, suffix = "census", ".json"

    result: Census

    def file_content(self):
        return msgspec.json.encode(self.result)


class CensusRunner(Runner[Census]):
    def steps(self):
        spending, counts = Spending(self.federation), []
        for above in -1.0, 50.0:
            request = CountPeople(above, noise=spending.noise("counts", 0.5, 1.0), largest=1e4)
            counts.extend((yield from self.federation.real_total(request)))
        return Census(*map(float, counts))


class CensusJob(Job[Census], frozen=True):
    delivery, base_share = DeliverCensus, 0.25

    def runner(self, min_sites, saved):
        return CensusRunner(self.terms, min_sites)


SITES, N_ROWS = ("a", "b", "c"), 400
CENSUS, TRAINING = (kind("outcome", Settings(), SITES) for kind in (CensusJob, TrainingJob))
QUARTER = Cost(TRAINING.terms.cost.rho / 4, TRAINING.terms.cost.delta / 4)


class Parties:
    """They share a folder, and each is started anew for every trip. A site's limit is the cost of one training."""

    def __init__(self, home):
        self.home, self.kits = home, make_kits(home / "kits", SITES)
        self.tables = {name: write_patients(home / f"{name}.csv", seed, N_ROWS) for seed, name in enumerate(SITES)}
        self.trips = 0

    def site(self, name, unmasked=False):
        kit, policy = self.kits / name, Policy(unmasked=unmasked, exact=False, total=Budget(8, 1e-6))
        config = SiteConfig(str(self.tables[name]), policy, ReadOptions(), "outcome", name=name)
        log, identity = SentLog(kit / "sent.log"), Identity.of_kit(kit)
        with hold_state(kit) as state:
            return site_run.SiteRun(name, config, state, log, kit.joinpath, print, identity=identity)

    def trip(self, job=CENSUS, restart=False):
        """The result, once it is delivered."""
        kit, result = open_kit(self.kits / "coordinator", coordinator=True), None
        with hold_state(kit.folder) as state:
            run = CoordinatorRun(job, state, None, 600, restart, folder=self.home / "folder", kit=kit)
            carrier = FolderCarrier(Tray(self.home / "folder", kit, print), kit, state, run, once=True)
            try:
                carrier.deliver(run.deliveries(result := run.compute(carrier)))
            except StillOut:
                self.trips += 1
        for name in SITES:
            tray = Tray(self.home / "folder", open_kit(self.kits / name, coordinator=False), print)
            FolderSite(tray, self.kits / name / "state", self.site(name)).serve()
        return result

    def finish(self, restart=False):
        result = self.trip(restart=restart)
        while result is None:
            assert self.trips < 50
            result = self.trip()
        return result

    def spent(self, name):
        return Account(ledger=Ledger(self.kits / name / "state/ledger", self.tables[name]).entries).spent()


@pytest.fixture
def parties(tmp_path, monkeypatch):
    monkeypatch.setattr(site_run, "JOBS", (*JOBS, CensusJob))
    monkeypatch.setattr(site_run, "ALLOWED", (*ALLOWED, CountPeople, DeliverCensus))
    return Parties(tmp_path)


def ask(site, job, request, step=0):
    sealed = seal(Ask("0" * 16, step, RequestWriter().write(request), job))
    return unseal(site.respond(sealed), Answer | Refused, "a")


def test_it_is_masked_resumed_on_every_trip_delivered_and_charged_a_quarter(parties):
    census = parties.finish()
    ages = np.concatenate([np.loadtxt(path, delimiter=",", skiprows=1, usecols=0) for path in parties.tables.values()])
    sigma = (1.5 / CENSUS.terms.rho) ** 0.5  # each count has half of the allowance; three sites add half the variance
    assert (census.people, census.aged) == pytest.approx((len(ages), (ages > 50).sum()), abs=8 * sigma)
    assert parties.trips == 3  # the keys, and each count
    for name in SITES:
        (file,) = (parties.kits / name).glob("census-*.json")
        assert msgspec.json.decode(file.read_bytes(), type=Census) == census
        assert (parties.kits / name / "sent.log").read_text().count("It is masked for a total over 3 sites") == 2
        assert msgspec.structs.astuple(parties.spent(name)) == pytest.approx(
            (QUARTER.rho, QUARTER.delta), rel=1e-12, abs=0
        )
    shutil.rmtree(parties.home / "folder")
    assert parties.trip() == census  # from the journal alone


def test_four_cost_one_training_and_a_fifth_is_refused(parties):
    for _ in range(4):
        parties.finish(restart=True)
    with pytest.raises(Refusal, match="It has spent epsilon 8,"):
        parties.finish(restart=True)
    assert parties.spent("a").rho == pytest.approx(TRAINING.terms.cost.rho)


def test_a_coordinator_cannot_spend_more_than_the_quarter(parties):
    """Not by naming a share, by asking for less noise, by asking in a fold, or by changing the job in the run."""
    site, job = parties.site("a", unmasked=True), CensusJob("outcome", Settings(), SITES, masked=False)
    greedy = CountPeople(-1.0, noise=Noise(1e-3, spend_to=100), largest=1e4)
    assert isinstance(ask(site, job.as_dict() | {"base_share": 1e-3}, greedy), Answer)
    spent = site._joined.site.allowance.spent
    assert 0.99 * QUARTER.rho < spent.min() <= spent.max() <= QUARTER.rho == parties.spent("a").rho
    assert isinstance(ask(site, job, msgspec.structs.replace(greedy, held_out=SiteGroup(("b",))), 1), Refused)
    training = TrainingJob("outcome", Settings(), SITES, masked=False)
    assert "job has changed" in ask(site, training, greedy, 1).reason


def test_a_site_takes_only_the_delivery_of_the_job_that_it_joined(parties):
    site = parties.site("a")
    assert "no part of the job" in ask(site, TRAINING, DeliverCensus(Census(1, 1))).reason
    assert not site.finished
    assert HandOver.__name__ not in {one.request for one in disclosures(CENSUS.terms)}


def test_a_kind_of_job_that_is_not_listed_is_refused(parties, monkeypatch):
    monkeypatch.setattr(site_run, "JOBS", JOBS)
    with pytest.raises(Refusal, match="unknown kind of job"):
        parties.finish()


def test_a_checkpoint_does_not_serve_another_kind_of_job(parties):
    parties.trip()
    with pytest.raises(CheckpointError, match="another kind of job"):
        parties.trip(TRAINING)
