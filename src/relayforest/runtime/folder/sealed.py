"""The carried file: a label that its sender has signed, and a message that only its two ends can read.

The message is under AES-GCM with a key of its own, which the label holds for each end under RSA-OAEP.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from relayforest.limits import MAX_MESSAGE_BYTES
from relayforest.runtime.parties import PartyError
from relayforest.runtime.parties.envelopes import RunId
from relayforest.runtime.parties.identity import Identity, rsa_key
from relayforest.runtime.parties.kits import COORDINATOR, SiteName

SUFFIX = ".sealed"
_MAGIC = b"relayforest sealed file 1\n"
_LENGTH_BYTES = 2
_OAEP = padding.OAEP(padding.MGF1(hashes.SHA256()), hashes.SHA256(), _MAGIC)
_NONCE = bytes(12)  # each key serves one message
_ALTERED = "It was altered or damaged, or is still being copied. Copy it again from its sender's folder."

_Count = Annotated[int, msgspec.Meta(ge=1)]


class BadFile(PartyError):
    """Says what is wrong with a file, without naming it."""


class UnrelatedFile(BadFile):
    """relayforest did not write it."""


class Address(msgspec.Struct, frozen=True, array_like=True):
    """What anyone who has the file can read."""

    kind: Literal["request", "model", "cohort", "answer", "refusal"]
    site: SiteName
    run: RunId
    trip: _Count
    attempt: _Count = 1  # a request is made again after a refusal
    replaces: tuple[RunId, ...] = ()  # the coordinator's earlier runs

    @property
    def is_delivery(self) -> bool:
        return self.kind in ("model", "cohort")

    @property
    def is_outward(self) -> bool:
        return self.kind == "request" or self.is_delivery

    @property
    def sender(self) -> str:
        return COORDINATOR if self.is_outward else self.site

    @property
    def recipient(self) -> str:
        return self.site if self.is_outward else COORDINATOR

    @property
    def file_name(self) -> str:
        """For people only: a file is known by its label, whatever it is called."""
        trip = f"{self.trip:02}" + (f".{self.attempt}" if self.attempt > 1 else "")
        return f"{self.run[:6]}-{trip}-{self.kind}-{'to' if self.is_outward else 'from'}-{self.site}{SUFFIX}"


class _Label(msgspec.Struct, frozen=True, array_like=True):
    address: Address
    senders_key: bytes
    recipients_key: bytes
    size: Annotated[int, msgspec.Meta(ge=0, le=MAX_MESSAGE_BYTES + 16)]  # of the encrypted message, as is the digest
    digest: bytes


def sealed_file(sender: Identity, address: Address, recipient: x509.Certificate, message: bytes) -> bytes:
    key = AESGCM.generate_key(256)
    body = AESGCM(key).encrypt(_NONCE, message, msgspec.msgpack.encode(address))
    keys = sender.key.public_key().encrypt(key, _OAEP), rsa_key(recipient).encrypt(key, _OAEP)
    label = msgspec.msgpack.encode(_Label(address, *keys, len(body), hashlib.sha256(body).digest()))
    head = msgspec.msgpack.encode((label, sender.sign(_MAGIC + label)))
    return b"".join([_MAGIC, len(head).to_bytes(_LENGTH_BYTES), head, body])


@dataclass(frozen=True)
class SealedFile:
    """A file of the right length, whose label a party of the federation has signed."""

    path: Path
    certificate: x509.Certificate  # its sender's, which may have expired since
    _label: _Label
    _start: int

    @property
    def address(self) -> Address:
        return self._label.address

    @classmethod
    def at(cls, path: Path, reader: Identity) -> "SealedFile":
        with open(path, "rb") as file:
            size, magic = os.fstat(file.fileno()).st_size, file.read(len(_MAGIC))
            if magic != _MAGIC and path.suffix != SUFFIX:
                raise UnrelatedFile("It is not a file that relayforest wrote into a job's folder.")
            head_size = int.from_bytes(file.read(_LENGTH_BYTES))
            head, start = file.read(head_size), len(_MAGIC) + _LENGTH_BYTES + head_size
        if not _MAGIC.startswith(magic):
            raise BadFile(_ALTERED)
        if size < start:
            raise _incomplete(f"{size:,} bytes")
        try:
            signed, signature = msgspec.msgpack.decode(head, type=tuple[bytes, bytes])
            label = msgspec.msgpack.decode(signed, type=_Label)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise BadFile(_ALTERED) from None
        try:
            certificate = reader.signer(label.address.sender, _MAGIC + signed, signature)
        except ValueError as error:
            raise BadFile(f"It was altered, or comes from other kits: {error}.") from None
        if size != start + label.size:
            is_short = size < start + label.size
            raise _incomplete(f"{size:,} of {start + label.size:,} bytes") if is_short else BadFile(_ALTERED)
        return cls(path, certificate, label, start)

    def message(self, reader: Identity, name: str) -> bytes:
        address, label = self.address, self._label
        if name not in (address.sender, address.recipient):
            raise BadFile(f"Only the coordinator and site {address.site} can read it, and this is the kit of {name}.")
        with open(self.path, "rb") as file:
            file.seek(self._start)
            body = file.read(label.size)
        if hashlib.sha256(body).digest() != label.digest:
            raise BadFile(_ALTERED)
        with suppress(ValueError, InvalidTag):
            key = reader.key.decrypt(label.senders_key if name == address.sender else label.recipients_key, _OAEP)
            return AESGCM(key).decrypt(_NONCE, body, msgspec.msgpack.encode(address))
        raise BadFile(f"It was sealed for another key than the one in the kit of {name}.")


def _incomplete(found: str) -> BadFile:
    return BadFile(f"It is incomplete, with {found}. If it is not still being copied, copy it again.")
