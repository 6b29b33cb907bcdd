"""Makes a federation's kits, and updates them as sites join and leave.

The folder holds one kit a party, and `authority/`: the key that signs, and a copy of each certificate that it gave.
"""

import hashlib
import ipaddress
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from relayforest.files import write_whole
from relayforest.limits import MAX_SITES
from relayforest.runtime.parties import PartyError, identity, kits
from relayforest.runtime.parties.kits import AUTHORITY, CARD, CERTIFICATE, COORDINATOR, KEY, MEMBERS, SERVER, Card

_AUTHORITY_DAYS = 30 * 365
_CLOCK_SLACK = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Issued:
    name: str
    kit: Path
    ends: datetime
    key_fingerprint: str


class _PublicKeys(NamedTuple):
    signing: rsa.RSAPublicKey
    masking: bytes | None

    @classmethod
    def of(cls, key: rsa.RSAPrivateKey) -> "_PublicKeys":
        return cls(key.public_key(), identity.public_mask_key(key))

    @classmethod
    def stated_in(cls, document: x509.Certificate | x509.CertificateSigningRequest) -> "_PublicKeys":
        return cls(identity.rsa_key(document), identity.stated_mask_key(document))


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder, self._own = folder, folder / "authority"
        if not (self._own / KEY).is_file():
            raise PartyError(f"{folder} has no authority/{KEY}. Give the folder that 'federation init' wrote.")
        self._card = kits.read_card(self._own)
        self._certificate, self._key = kits.read_certificate(self._own / AUTHORITY), kits.read_key(self._own / KEY)

    @classmethod
    def found(cls, folder: Path, host: str | None, port: int, sites: Sequence[str], days: int) -> list[Issued]:
        """Start a federation in a new or empty folder."""
        if host is not None and not re.match(kits.HOST_NAME, host):
            raise PartyError(f"{host!r} is not a host name or an IPv4 address. Give the port with --port.")
        _check_new_names(sites, taken=[])
        if folder.exists() and any(folder.iterdir()):
            raise PartyError(f"{folder} is not empty. Choose a new folder, or admit a site with 'federation add'.")
        own = folder / "authority"
        key = _make_key(own)
        name = _name(f"federation-{fingerprint(key.public_key())[:4]}")
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        own_certificate = (
            _draft(name, name, key, key.public_key(), _AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .add_extension(signs_certificates, critical=True)
        )
        _write(own / AUTHORITY, own_certificate.sign(key, hashes.SHA256()).public_bytes(_PEM))
        _write_card(own, Card(COORDINATOR, host or "localhost", port, has_host=host is not None))
        authority = cls(folder)
        coordinator = authority._issue(COORDINATOR, _PublicKeys.of(_make_key(folder / COORDINATOR)), days)
        return [coordinator, *authority.add(sites, [], days)]

    def add(self, names: Sequence[str], requests: Sequence[Path], days: int) -> list[Issued]:
        """Admit sites: by name, making their keys here, or by the requests of those that made their own."""
        requested = [_read_request(path) for path in requests]
        newcomers = [*names, *(name for name, _ in requested)]
        _check_new_names(newcomers, self._card.sites)
        removed = {path.stem.lower() for path in self._own.glob("issued/*.crt")}
        for name in newcomers:
            if name.lower() in removed:  # sites are admitted by name, so the old key would be let in again
                raise PartyError(f"A site named {name!r} was removed. Choose a new name, so that its key stays out.")
        self._check_new_keys(requested)
        made = [(name, _PublicKeys.of(_make_key(self.folder / name))) for name in names]
        issued = [self._issue(name, key, days) for name, key in made + requested]
        self._set_sites([*self._card.sites, *newcomers])
        return issued

    def remove(self, names: Sequence[str]) -> None:
        self._check_members(names, self._card.sites)
        self._set_sites([site for site in self._card.sites if site not in names])

    def renew(self, names: Sequence[str], days: int) -> list[Issued]:
        """New certificates for the same keys, which need not be here. No name means every party."""
        parties = [COORDINATOR, *self._card.sites]
        self._check_members(names, parties)
        issued = [self._issue(name, self._keys_of(name), days) for name in names or parties]
        self._set_sites(self._card.sites)
        return issued

    def _keys_of(self, name: str) -> _PublicKeys:
        """An older certificate gains its mask key if the party's private key was made here, and still is."""
        stated = _PublicKeys.stated_in(kits.read_certificate(self._issued_path(name)))
        if stated.masking is None and (self.folder / name / KEY).is_file():
            found = _PublicKeys.of(kits.read_key(self.folder / name / KEY))
            return found if found.signing == stated.signing else stated
        return stated

    def _check_new_keys(self, requested: Sequence[tuple[str, _PublicKeys]]) -> None:
        """One party under two names would hold two shares of the noise."""
        records = self._own.glob("issued/*.crt") if requested else ()
        holders = {fingerprint(identity.rsa_key(kits.read_certificate(path))): path.stem for path in records}
        for name, keys in requested:
            if (holder := holders.setdefault(fingerprint(keys.signing), name)) != name:
                raise PartyError(f"The request of {name!r} has the key of {holder!r}. Each party needs its own.")

    def _check_members(self, names: Sequence[str], members: Sequence[str]) -> None:
        for name in names:
            if name not in members:
                raise PartyError(f"The federation has no site {name!r}. It has: {', '.join(self._card.sites)}.")

    def _issued_path(self, name: str) -> Path:
        return self._own / "issued" / f"{name}.crt"

    def _set_sites(self, sites: Sequence[str]) -> None:
        self._card = msgspec.structs.replace(self._card, sites=tuple(sorted(sites)))
        _write_card(self._own, self._card)
        _write_card(self.folder / COORDINATOR, self._card)
        for site in sites:
            _write(self.folder / COORDINATOR / MEMBERS / f"{site}.crt", self._issued_path(site).read_bytes())

    def _issue(self, name: str, keys: _PublicKeys, days: int) -> Issued:
        kit, serves = self.folder / name, name == COORDINATOR
        names = [_address(self._card.host) if serves else x509.DNSName(name)]
        if keys.masking and not serves:
            names.append(identity.as_name(keys.masking))
        draft = _draft(_name(SERVER if serves else name), self._certificate.subject, self._key, keys.signing, days)
        certificate = draft.add_extension(x509.SubjectAlternativeName(names), False).sign(self._key, hashes.SHA256())
        _write(self._issued_path(name), certificate.public_bytes(_PEM))
        _write(kit / CERTIFICATE, certificate.public_bytes(_PEM))
        _write(kit / AUTHORITY, self._certificate.public_bytes(_PEM))
        _write_card(kit, self._card if serves else msgspec.structs.replace(self._card, name=name, sites=()))
        return Issued(name, kit, certificate.not_valid_after_utc, fingerprint(keys.signing))


def request_admission(name: str, kit: Path) -> tuple[Path, str]:
    """At a site: make its key, and a request to send in the key's place. Returns that file, and the fingerprint."""
    kits.check_site_name(name)
    key = _make_key(kit)
    mask_key = x509.SubjectAlternativeName([identity.as_name(identity.public_mask_key(key))])
    request = x509.CertificateSigningRequestBuilder(_name(name)).add_extension(mask_key, critical=False)
    _write(kit / f"{name}.csr", request.sign(key, hashes.SHA256()).public_bytes(_PEM))
    return kit / f"{name}.csr", fingerprint(key.public_key())


def fingerprint(public_key: rsa.RSAPublicKey) -> str:
    """Short enough to compare over the telephone."""
    encoded = public_key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).digest()[:16].hex("-", 2)


def _check_new_names(names: Sequence[str], taken: Sequence[str]) -> None:
    if len(names) + len(taken) > MAX_SITES:
        raise PartyError(f"A federation has at most {MAX_SITES:,} sites.")
    seen = {name.lower() for name in taken}
    for name in names:
        kits.check_site_name(name)
        if name.lower() in seen:
            raise PartyError(f"There is a site named {name!r} already. Names must differ in more than case.")
        seen.add(name.lower())


def _read_request(path: Path) -> tuple[str, _PublicKeys]:
    with suppress(ValueError):
        request = x509.load_pem_x509_csr(path.read_bytes())
        if request.is_signature_valid:
            return kits.name_on(request), _PublicKeys.stated_in(request)
    raise PartyError(f"{path} is not a request that 'relayforest federation request' wrote.")


def _name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _address(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    subject: x509.Name, issuer: x509.Name, issuer_key: rsa.RSAPrivateKey, key: rsa.RSAPublicKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(
            issuer, subject, key, x509.random_serial_number(), now - _CLOCK_SLACK, now + timedelta(days=days)
        )
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key.public_key()), critical=False)
    )


def _make_key(kit: Path) -> rsa.RSAPrivateKey:
    if (kit / KEY).exists():
        raise PartyError(f"{kit} has a private key already, which would be lost. Choose another folder.")
    key = rsa.generate_private_key(65537, 2048)
    content = key.private_bytes(_PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    _write(kit / KEY, content, mode=0o600)
    return key


def _write_card(kit: Path, card: Card) -> None:
    _write(kit / CARD, msgspec.json.format(msgspec.json.encode(card)) + b"\n")


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content, mode)
