"""A job with few exchanges masks its first total with keys from the kits."""

import shutil

import msgspec
import pytest
from command_line import run
from direct_federation import DirectFederation, write_patients
from network_support import make_kits

from relayforest.errors import Refusal, RelayForestError
from relayforest.protocol.jobs.forests import TrainingJob
from relayforest.protocol.masks.masked import Masked
from relayforest.protocol.policy import Policy
from relayforest.protocol.schema.level_counts import CountClasses
from relayforest.protocol.wire.codec import RequestWriter
from relayforest.runtime.parties import PartyError, identity
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.envelopes import Answer, Ask, Refused, seal, unseal
from relayforest.runtime.parties.identity import Identity, mask_certificates
from relayforest.runtime.parties.kits import open_kit, read_key
from relayforest.settings import Settings

NAMES = ("a", "b", "c")
JOB = TrainingJob("outcome", Settings(exact=True, exchanges=4), NAMES)
COUNT = CountClasses(("no", "yes"), 3)


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    return make_kits(tmp_path_factory.mktemp("kits"), NAMES)


@pytest.fixture
def federation(tmp_path, kits):
    federation = DirectFederation(tmp_path)
    for name in NAMES:
        federation.start(name, policy=Policy(unmasked=False), identity=Identity.of_kit(kits / name))
    return federation


def certificates(kits):
    return mask_certificates(open_kit(kits / "coordinator", coordinator=True), NAMES)


def two_totals(federation, kits):
    def steps():
        first = yield from coordinator.runner.federation.total(COUNT)
        return [first.dense(2).tolist(), (yield from coordinator.runner.federation.total(COUNT)).dense(2).tolist()]

    kit = open_kit(kits / "coordinator", coordinator=True)
    coordinator = CoordinatorRun(JOB, federation.folder / "coordinator", None, 1, restart=True, kit=kit)
    coordinator.runner.steps = steps
    return coordinator.compute(federation)


def ask(federation, request, run="0", step=0, job=JOB):
    sealed = seal(Ask(run * 16, step, RequestWriter().write(request), job))
    return unseal(federation.sites["a"].respond(sealed), Answer | Refused, "a")


def test_no_round_goes_to_keys(federation, kits):
    text = "".join(file.read_text() for file in federation.files.values())
    assert two_totals(federation, kits) == [[text.count(",no\n"), text.count(",yes\n")]] * 2
    assert federation.exchanges == 2


def test_a_total_that_would_not_hide_a_site_is_not_added_up(federation, kits):
    for seed, (name, n_rows) in enumerate(zip(NAMES, (3000, 10, 10), strict=True)):
        write_patients(federation.files[name], seed, n_rows)
    with pytest.raises(RelayForestError, match="to hide site 'a'"):
        two_totals(federation, kits)
    assert federation.exchanges == 1


def test_the_kits_masks_serve_one_total_of_one_run(federation, kits):
    request = Masked(COUNT, NAMES, 64, 0, 2, {}, certificates(kits))
    first = ask(federation, request)
    assert ask(federation, request) == first
    assert "only the first total" in ask(federation, msgspec.structs.replace(request, bits=63), step=1).reason
    assert ask(federation, request, run="1").reply != first.reply
    assert "has left this run" in ask(federation, request).reason


def test_a_site_takes_the_kits_keys_only_of_all_the_jobs_sites_and_with_few_exchanges(federation, kits, tmp_path):
    ours, theirs = certificates(kits), certificates(make_kits(tmp_path / "other", NAMES))
    for number, (given, job, reason) in enumerate(
        [
            (ours, TrainingJob("outcome", Settings(exact=True), NAMES), "only the first total"),
            (ours, TrainingJob("outcome", JOB.settings, (*NAMES, "d")), "all of its sites"),
            (ours | {"b": theirs["b"]}, JOB, "not from this federation"),
            (ours | {"b": ours["c"]}, JOB, "not that of b"),
        ]
    ):
        assert reason in ask(federation, Masked(COUNT, NAMES, 64, 0, 2, {}, given), str(number), job=job).reason


def test_older_kits_are_named_and_renewing_mends_them_at_the_coordinator_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(identity, "public_mask_key", lambda key: None)
        kits = make_kits(tmp_path / "kits", NAMES)
    federation = DirectFederation(tmp_path)
    for name in NAMES:
        federation.start(name, identity=Identity.of_kit(kits / name))
    with pytest.raises(PartyError, match=r"too old for that: a, b, c.*federation renew"):
        two_totals(federation, kits)
    run("federation", "renew", kits)
    assert sum(two_totals(federation, kits)[0]) == 360


def test_a_key_that_was_made_at_the_site_has_its_mask_key_vouched_for(federation, kits, tmp_path):
    kits = shutil.copytree(kits, tmp_path / "kits")
    run("federation", "request", "d", "-o", tmp_path / "d")
    run("federation", "add", kits, "--request", tmp_path / "d/d.csr")
    run("federation", "renew", kits)
    stated = identity.stated_mask_key(open_kit(kits / "coordinator", coordinator=True).certificate_of("d"))
    assert stated == identity.public_mask_key(read_key(tmp_path / "d/private.key"))


def test_a_key_that_is_not_signed_with_a_kit_is_refused(federation, kits):
    federation.start("b")
    with pytest.raises(Refusal, match="not signed with a site's kit"):
        federation.train()
