"""A kit: one party's certificate and key, and the coordinator's address. It holds no code and no policy."""

import fcntl
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization

from relayforest.errors import Notice
from relayforest.runtime.network import NetworkError

CARD, AUTHORITY, CERTIFICATE, KEY = "kit.json", "authority.crt", "certificate.crt", "private.key"
COORDINATOR = "coordinator"
SERVER = "server"  # what NVFlare calls the coordinator; its certificate carries this name
SITE_NAME = r"\A[A-Za-z0-9][A-Za-z0-9_-]{0,47}\Z"
HOST_NAME = r"\A[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?\Z"
RENEW = "Whoever set up the federation makes a new one with 'relayforest federation renew'."

SiteName = Annotated[str, msgspec.Meta(pattern=SITE_NAME)]


class Card(msgspec.Struct, frozen=True, omit_defaults=True):
    """What `kit.json` says. Only the coordinator's lists the sites."""

    name: SiteName
    host: Annotated[str, msgspec.Meta(pattern=HOST_NAME)]
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    sites: tuple[SiteName, ...] = ()

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Kit:
    folder: Path
    card: Card
    ends: datetime


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise NetworkError(f"{folder} is not a kit: it has no {CARD}. 'relayforest federation init' makes kits.")
    try:
        return msgspec.json.decode((folder / CARD).read_bytes(), type=Card)
    except msgspec.DecodeError as error:
        raise NetworkError(f"{folder / CARD} is damaged ({error}). Copy the kit again.") from None


def open_kit(folder: Path, *, coordinator: bool) -> Kit:
    """The kit in this folder, if it is whole, for this role, and valid today."""
    card = read_card(folder)
    if coordinator != (card.name == COORDINATOR):
        owner, wanted = ("a site's", "the coordinator's") if coordinator else ("the coordinator's", "a site's")
        raise NetworkError(f"{folder} is {owner} kit. This command needs {wanted}.")
    if not (folder / KEY).is_file():
        raise NetworkError(f"{folder} has no {KEY}. If you made the key yourself, copy the kit into its folder.")
    certificate = read_certificate(folder / CERTIFICATE)
    try:
        certificate.verify_directly_issued_by(read_certificate(folder / AUTHORITY))
        key = serialization.load_pem_private_key((folder / KEY).read_bytes(), None)
        fits = key.public_key() == certificate.public_key()
    except (ValueError, TypeError, InvalidSignature):
        fits = False
    if not fits or name_on(certificate) != (SERVER if coordinator else card.name):
        raise NetworkError(f"The certificate in {folder} does not go with the kit's key, name or federation.")
    _check_dates(certificate, folder)
    return Kit(folder, card, certificate.not_valid_after_utc)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise NetworkError(f"{path} is not a certificate. Copy the kit again.") from None


def name_on(document: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return "".join(str(part.value) for part in document.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME))


def _check_dates(certificate: x509.Certificate, folder: Path) -> None:
    now, ends = datetime.now(UTC), certificate.not_valid_after_utc
    if now > ends:
        raise NetworkError(f"The certificate in {folder} expired on {ends:%Y-%m-%d}. {RENEW}")
    if now < certificate.not_valid_before_utc:
        raise NetworkError(f"The certificate in {folder} is not valid yet. Check this machine's clock.")
    if ends - now < timedelta(days=30):
        warnings.warn(f"The certificate in {folder} ends on {ends:%Y-%m-%d}. {RENEW}", Notice, stacklevel=2)


def check_site_name(name: str) -> None:
    if not re.match(SITE_NAME, name):
        raise NetworkError(f"{name!r} cannot name a site. Use up to 48 letters (a to z), digits, '-' and '_'.")
    if name.lower() in {COORDINATOR, SERVER, "server_parent", "authority"}:
        raise NetworkError(f"{name!r} is reserved. Give the site another name.")


@contextmanager
def hold_state(folder: Path) -> Iterator[Path]:
    """Yield the private folder in which the party at `folder` keeps its records, for this process alone."""
    if not folder.is_dir():
        raise NetworkError(f"There is no folder {folder}.")
    state = folder / "state"
    state.mkdir(exist_ok=True)
    state.chmod(0o700)
    with open(state / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NetworkError(f"Another relayforest command is using {folder}. Stop it first.") from None
        yield state
