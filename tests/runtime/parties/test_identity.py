"""Who may sign what, and for how long."""

import dataclasses
import os
import warnings
from datetime import UTC, datetime, timedelta

import pytest
from carried_federation import EXACT, CarriedFederation
from command_line import run
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from direct_federation import trained
from guarded_sites import GUARDED, dealt, patients
from network_support import make_kits

from relayforest.errors import Notice, Refusal
from relayforest.privacy.accounting import Budget
from relayforest.protocol.masks.keys import OfferKey, learn_keys
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.site import Site
from relayforest.runtime.parties import authority, kits
from relayforest.runtime.parties.authority import Authority
from relayforest.runtime.parties.identity import Identity, encoded


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return make_kits(tmp_path_factory.mktemp("kits"), "abc")


@pytest.fixture(scope="module")
def simulated(tmp_path_factory, ours):
    federation = CarriedFederation(tmp_path_factory.mktemp("simulated"), kits=ours)
    run("train", *federation.files.values(), *EXACT, "-o", federation.model())
    return trained(federation.model())


def issued(ours, key, name, role=None):
    """What the authority's key can sign, as an existing NVFlare's does for its servers and administrators."""
    root, now = Identity.of_kit(ours / "a").authority, datetime.now(UTC)
    parts = {x509.NameOID.COMMON_NAME: name} | ({x509.NameOID.UNSTRUCTURED_NAME: role} if role else {})
    subject = x509.Name([x509.NameAttribute(*part) for part in parts.items()])
    builder = x509.CertificateBuilder(
        root.subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    )
    return Identity(key, builder.sign(kits.read_key(ours / "authority" / kits.KEY), hashes.SHA256()), root)


def take_keys(identities):
    """Site a is given a mask key from each of these parties."""
    rows, terms = dealt(*patients(100), 1)[0]["a"], JobTerms(tuple(identities), Budget(8, 1e-6), masked=True)
    sites = {name: Site(name, rows, GUARDED, b"", terms=terms, identity=one) for name, one in identities.items()}
    learn_keys(sites["a"], {name: site.answer(OfferKey()) for name, site in sites.items()})
    return sites["a"].account.recall("keys")


def test_a_signature_holds_for_its_party_message_and_federation_alone(ours, tmp_path):
    Authority.found(tmp_path / "theirs", "localhost", 8002, ["a", "b"], days=60)
    a, b, stranger = map(Identity.of_kit, (ours / "a", ours / "b", tmp_path / "theirs/a"))
    signature = a.sign(b"key")
    b.signer("a", b"key", signature)
    b.signer("coordinator", b"key", Identity.of_kit(ours / "coordinator").sign(b"key"))
    for wrong in [
        ("b", b"key", signature),
        ("a", b"other", signature),
        ("a", b"key", signature[:-1]),
        ("a", b"key", stranger.sign(b"key")),
    ]:
        with pytest.raises(ValueError, match=r"signature|certificate"):
            b.signer(*wrong)


def test_only_a_sites_certificate_signs_a_mask_key(ours):
    a, b, c, coordinator = (Identity.of_kit(ours / name) for name in (*"abc", "coordinator"))
    assert take_keys({"a": a, "b": b, "c": issued(ours, c.key, "c", "client")})
    root = Identity(kits.read_key(ours / "authority" / kits.KEY), a.authority, a.authority)
    a = dataclasses.replace(a, servers=("hub.example",))
    for name, party in {
        "coordinator": coordinator,
        "server": coordinator,
        kits.name_on(root.certificate): root,
        "hub.example": issued(ours, c.key, "hub.example"),
        "admin": issued(ours, c.key, "admin", "project_admin"),
    }.items():
        with pytest.raises(Refusal, match="not signed with a site's kit"):
            take_keys({"a": a, "b": b, name: party})
        with pytest.raises(ValueError, match="is not a site's"):
            a.kit_keys({name: encoded(party.certificate)})


def test_two_names_with_one_key_are_one_party(ours):
    a, b = (Identity.of_kit(ours / name) for name in "ab")
    with pytest.raises(Refusal, match="the same key"):
        take_keys({"a": a, "b": b, "c": issued(ours, b.key, "c")})


@pytest.mark.skipif(os.name != "posix", reason="Windows keeps its permissions elsewhere")
def test_a_private_key_that_others_can_read_gets_a_notice(tmp_path):
    kit = make_kits(tmp_path / "kits", "ab") / "a"
    with warnings.catch_warnings(action="error"):
        kits.open_kit(kit, coordinator=False)
    (kit / kits.KEY).chmod(0o644)
    with pytest.warns(Notice, match="chmod 600"):
        kits.open_kit(kit, coordinator=False)


@pytest.mark.parametrize("n_trips", [0, 1, 2])
@pytest.mark.parametrize("is_answered", [False, True])
def test_a_job_whose_certificates_expire_between_trips_says_so_and_goes_on_after_renewal(
    ours, simulated, tmp_path, monkeypatch, n_trips, is_answered
):
    class Later(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime.now(zone) + timedelta(400)

    federation = CarriedFederation(tmp_path, kits=ours)
    for _ in range(n_trips):
        federation.trip()
    federation.carry(federation.step("coordinator"))
    for site in "abc" * is_answered:
        federation.carry(federation.step(site))
    for module in authority, kits:
        monkeypatch.setattr(module, "datetime", Later)
    for party in "a", "coordinator":
        assert "federation renew" in federation.step(party, status=1)["said"]
    run("federation", "renew", federation.kits)
    assert "expired on" in federation.step("coordinator" if is_answered else "a")["said"]
    assert federation.finish() == simulated
