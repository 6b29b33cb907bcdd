"""A kit: one party's certificate and key, and the coordinator's address. It holds no code and no policy."""

import os
import re
import shlex
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import filelock
import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from relayforest.errors import notice
from relayforest.files import require_writable
from relayforest.runtime.parties import PartyError

CARD, AUTHORITY, CERTIFICATE, KEY = "kit.json", "authority.crt", "certificate.crt", "private.key"
COORDINATOR = "coordinator"
SERVER = "server"  # what NVFlare calls the coordinator; its certificate carries this name
SITE_NAME = r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,47}\Z"
HOST_NAME = r"\A[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?\Z"
RENEW = "Whoever set up the federation makes a new one with 'relayforest federation renew'."
MEMBERS = "members"  # in the coordinator's kit: each site's certificate
_WINDOWS_DEVICES = r"con|prn|aux|nul|(com|lpt)\d"  # no folder can have such a name there

SiteName = Annotated[str, msgspec.Meta(pattern=SITE_NAME)]


class Card(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `kit.json` says. Only the coordinator's lists the sites."""

    name: SiteName
    host: Annotated[str, msgspec.Meta(pattern=HOST_NAME)]
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    sites: tuple[SiteName, ...] = ()
    has_host: bool = True  # False if none was given, so that `host` is this machine, for rehearsals

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Kit:
    folder: Path
    card: Card
    ends: datetime

    def certificate_of(self, site: str) -> x509.Certificate:
        """At the coordinator. An older kit has none, so the authority's copies are used if they are there."""
        for folder in self.folder / MEMBERS, self.folder.resolve().parent / "authority" / "issued":
            if (folder / f"{site}.crt").is_file():
                return read_certificate(folder / f"{site}.crt")
        raise PartyError(
            f"{self.folder} lacks the certificate of site {site!r}. Where the folder 'authority' is, run "
            "'relayforest federation renew KITS coordinator', and copy the coordinator's kit here again."
        )


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise PartyError(f"{folder} is not a kit: it has no {CARD}. 'relayforest federation init' makes kits.")
    try:
        return msgspec.json.decode((folder / CARD).read_bytes(), type=Card)
    except msgspec.DecodeError as error:
        raise PartyError(f"{folder / CARD} is damaged ({error}). Copy the kit again.") from None


def open_kit(folder: Path, *, coordinator: bool) -> Kit:
    """The kit in this folder, if it is whole, for this role, and valid today."""
    card = read_card(folder)
    if coordinator != (card.name == COORDINATOR):
        owner, wanted = ("a site's", "the coordinator's") if coordinator else ("the coordinator's", "a site's")
        raise PartyError(f"{folder} is {owner} kit. This command needs {wanted}.")
    if not (folder / KEY).is_file():
        raise PartyError(f"{folder} has no {KEY}. If you made the key yourself, copy the kit into its folder.")
    certificate = read_certificate(folder / CERTIFICATE)
    try:
        certificate.verify_directly_issued_by(read_certificate(folder / AUTHORITY))
        fits = read_key(folder / KEY).public_key() == certificate.public_key()
    except (ValueError, TypeError, InvalidSignature):
        fits = False
    if not fits or name_on(certificate) != (SERVER if coordinator else card.name):
        raise PartyError(f"The certificate in {folder} does not go with the kit's key, name or federation.")
    if reason := why_invalid(certificate, f"in {folder}"):
        raise PartyError(reason)
    if (ends := certificate.not_valid_after_utc) - datetime.now(UTC) < timedelta(days=30):
        notice(f"The certificate in {folder} ends on {ends:%Y-%m-%d}. {RENEW}")
    return Kit(folder, card, ends)


def read_key(path: Path) -> rsa.RSAPrivateKey:
    """A copy by mail or on a stick often loses its permissions, so they are checked, except on Windows."""
    if os.name == "posix" and path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
        notice(f"Other users of this machine can read the private key. Run: chmod 600 {shlex.quote(str(path))}")
    with suppress(ValueError, TypeError):
        if isinstance(key := _loaded_key(path.read_bytes()), rsa.RSAPrivateKey):
            return key
    raise PartyError(f"{path} is not a kit's private key. Copy the kit again.")


@lru_cache(maxsize=1)
def _loaded_key(pem: bytes) -> object:
    """Cached, since checking its primes is slow."""
    return serialization.load_pem_private_key(pem, None)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise PartyError(f"{path} is not a certificate. Copy the kit again.") from None


def name_on(document: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return "".join(str(part.value) for part in document.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME))


def why_invalid(certificate: x509.Certificate, whose: str) -> str | None:
    """Why it is not valid today, and what to do. None if it is valid."""
    now, ends = datetime.now(UTC), certificate.not_valid_after_utc
    if now > ends:
        return f"The certificate {whose} expired on {ends:%Y-%m-%d}. {RENEW}"
    if now < certificate.not_valid_before_utc:
        return f"The certificate {whose} is not valid yet. Check this machine's clock."
    return None


def check_site_name(name: str) -> None:
    if not re.match(SITE_NAME, name):
        raise PartyError(f"{name!r} cannot name a site. Use up to 48 letters (a to z), digits, '-' and '_'.")
    if re.fullmatch(f"{COORDINATOR}|{SERVER}|server_parent|authority|{_WINDOWS_DEVICES}", name.lower()):
        raise PartyError(f"{name!r} is reserved. Give the site another name.")


@contextmanager
def hold_state(folder: Path) -> Iterator[Path]:
    """Yield the private folder in which the party at `folder` keeps its records, for this process alone."""
    state = folder / "state"
    state.mkdir(exist_ok=True)
    state.chmod(0o700)
    require_writable(state)
    try:
        lock = filelock.FileLock(state / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise PartyError(f"Another relayforest command is using {folder}. Stop it first.") from None
    with lock:
        yield state
