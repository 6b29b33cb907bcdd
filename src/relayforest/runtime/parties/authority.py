"""Makes a federation's kits, and keeps them up as sites come and go.

The folder holds one kit a party, and `authority/`: the key that signs, and a copy of each certificate that it gave.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from nvflare.lighter import utils as lighter

from relayforest.files import write_whole
from relayforest.limits import MAX_SITES
from relayforest.runtime.network import NetworkError
from relayforest.runtime.parties import kits
from relayforest.runtime.parties.kits import AUTHORITY, CARD, CERTIFICATE, COORDINATOR, KEY, SERVER, Card

_AUTHORITY_DAYS = 30 * 365
_CLOCK_SLACK = timedelta(hours=1)


@dataclass(frozen=True)
class Issued:
    name: str
    kit: Path
    ends: datetime
    key_fingerprint: str


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder, self._own = folder, folder / "authority"
        if not (self._own / KEY).is_file():
            raise NetworkError(f"{folder} has no authority/{KEY}. Give the folder that 'federation init' wrote.")
        self._card = kits.read_card(self._own)
        self._certificate = kits.read_certificate(self._own / AUTHORITY)

    @classmethod
    def found(cls, folder: Path, host: str, port: int, sites: Sequence[str], days: int) -> list[Issued]:
        """Start a federation in a new or empty folder."""
        if not re.match(kits.HOST_NAME, host):
            raise NetworkError(f"{host!r} is not a host name or an IPv4 address. Give the port with --port.")
        _check_new_names(sites, taken=[])
        if folder.exists() and any(folder.iterdir()):
            raise NetworkError(f"{folder} is not empty. Choose a new folder, or admit a site with 'federation add'.")
        own = folder / "authority"
        key = _make_key(own)
        identity = lighter.Identity(f"federation-{fingerprint(key.public_key())[:4]}")
        _write(own / AUTHORITY, _sign(identity, identity, key, key.public_key(), _AUTHORITY_DAYS, ca=True))
        _write_card(own, Card(COORDINATOR, host, port))
        authority = cls(folder)
        coordinator = authority._issue(COORDINATOR, _make_key(folder / COORDINATOR).public_key(), days)
        return [coordinator, *authority.add(sites, [], days)]

    def add(self, names: Sequence[str], requests: Sequence[Path], days: int) -> list[Issued]:
        """Admit sites: by name, making their keys here, or by the requests of those that made their own."""
        requested = [_read_request(path) for path in requests]
        newcomers = [*names, *(name for name, _ in requested)]
        _check_new_names(newcomers, self._card.sites)
        removed = {path.stem.lower() for path in self._own.glob("issued/*.crt")}
        for name in newcomers:
            if name.lower() in removed:  # sites are admitted by name, so the old key would be let in again
                raise NetworkError(f"A site named {name!r} was removed. Choose a new name, so that its key stays out.")
        made = [(name, _make_key(self.folder / name).public_key()) for name in names]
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
        old = {name: kits.read_certificate(self._record(name)) for name in names or parties}
        return [self._issue(name, certificate.public_key(), days) for name, certificate in old.items()]

    def _check_members(self, names: Sequence[str], members: Sequence[str]) -> None:
        for name in names:
            if name not in members:
                raise NetworkError(f"The federation has no site {name!r}. It has: {', '.join(self._card.sites)}.")

    def _record(self, name: str) -> Path:
        return self._own / "issued" / f"{name}.crt"

    def _set_sites(self, sites: Sequence[str]) -> None:
        self._card = msgspec.structs.replace(self._card, sites=tuple(sorted(sites)))
        _write_card(self._own, self._card)
        _write_card(self.folder / COORDINATOR, self._card)

    def _issue(self, name: str, public_key: object, days: int) -> Issued:
        kit, serves = self.folder / name, name == COORDINATOR
        pem = _sign(
            lighter.Identity(SERVER if serves else name),
            lighter.Identity(kits.name_on(self._certificate)),
            lighter.load_private_key_file(self._own / KEY),
            public_key,
            days,
            server_default_host=self._card.host if serves else None,
        )
        _write(self._record(name), pem)
        _write(kit / CERTIFICATE, pem)
        _write(kit / AUTHORITY, lighter.serialize_cert(self._certificate))
        _write_card(kit, self._card if serves else Card(name, self._card.host, self._card.port))
        return Issued(name, kit, x509.load_pem_x509_certificate(pem).not_valid_after_utc, fingerprint(public_key))


def request_admission(name: str, kit: Path) -> tuple[Path, str]:
    """At a site: make its key, and a request to send in the key's place. Returns that file, and the fingerprint."""
    kits.check_site_name(name)
    key = _make_key(kit)
    request = x509.CertificateSigningRequestBuilder(lighter.x509_name(name)).sign(key, hashes.SHA256())
    _write(kit / f"{name}.csr", request.public_bytes(serialization.Encoding.PEM))
    return kit / f"{name}.csr", fingerprint(key.public_key())


def fingerprint(public_key: object) -> str:
    """Short enough to compare over the telephone."""
    assert isinstance(public_key, rsa.RSAPublicKey)
    encoded = public_key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).digest()[:16].hex("-", 2)


def _check_new_names(names: Sequence[str], taken: Sequence[str]) -> None:
    if len(names) + len(taken) > MAX_SITES:
        raise NetworkError(f"A federation has at most {MAX_SITES:,} sites.")
    seen = {name.lower() for name in taken}
    for name in names:
        kits.check_site_name(name)
        if name.lower() in seen:
            raise NetworkError(f"There is a site named {name!r} already. Names must differ in more than case.")
        seen.add(name.lower())


def _read_request(path: Path) -> tuple[str, rsa.RSAPublicKey]:
    try:
        request = x509.load_pem_x509_csr(path.read_bytes())
        key = request.public_key()
        if request.is_signature_valid and isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
            return kits.name_on(request), key
    except ValueError:
        pass
    raise NetworkError(f"{path} is not a request that 'relayforest federation request' wrote.")


def _sign(subject: object, issuer: object, key: object, public_key: object, days: int, **options: object) -> bytes:
    now = datetime.now(UTC)
    dates = {"not_valid_before": now - _CLOCK_SLACK, "not_valid_after": now + timedelta(days=days)}
    return lighter.serialize_cert(lighter.generate_cert(subject, issuer, key, public_key, **dates, **options))


def _make_key(kit: Path) -> rsa.RSAPrivateKey:
    if (kit / KEY).exists():
        raise NetworkError(f"{kit} has a private key already, which would be lost. Choose another folder.")
    key, _ = lighter.generate_keys()
    _write(kit / KEY, lighter.serialize_pri_key(key), mode=0o600)
    return key


def _write_card(kit: Path, card: Card) -> None:
    _write(kit / CARD, msgspec.json.format(msgspec.json.encode(card)) + b"\n")


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content, mode)
