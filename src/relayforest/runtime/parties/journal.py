"""A checkpoint: what a run began with, and one record a round. The protocol is deterministic, so that is enough."""

import hashlib
import shutil
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from relayforest.errors import RelayForestError
from relayforest.files import atomic_write

Head = TypeVar("Head")
Record = TypeVar("Record")
T = TypeVar("T")

START_AFRESH = "To start afresh, run the coordinator with --restart."


class CheckpointError(RelayForestError):
    """A run cannot go on from its checkpoint."""


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


class Journal(Generic[Head, Record]):
    """A folder of files, each written whole or not at all, and each with a checksum."""

    def __init__(self, folder: Path, head_type: type[Head], record_type: type[Record]) -> None:
        self._folder, self._head_type, self._record_type = folder, head_type, record_type
        self._length = len(list(folder.glob("round-*")))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Record:
        return self._read(f"round-{index + 1}", self._record_type)

    def head(self) -> Head | None:
        return self._read("head", self._head_type) if (self._folder / "head").exists() else None

    def begin(self, head: Head) -> None:
        self.discard()
        self._folder.mkdir(mode=0o700)
        self._write("head", head)

    def append(self, record: Record) -> None:
        self._write(f"round-{self._length + 1}", record)
        self._length += 1

    def discard(self) -> None:
        (self._folder / "head").unlink(missing_ok=True)  # first, so that a partly deleted run is never resumed
        if self._folder.exists():
            shutil.rmtree(self._folder)
        self._length = 0

    def _write(self, name: str, value: object) -> None:
        content = msgspec.msgpack.encode(value)
        with atomic_write(self._folder / name, 0o600) as file:
            file.writelines([digest(content), content])

    def _read(self, name: str, kind: type[T]) -> T:
        try:
            stored = (self._folder / name).read_bytes()
            if stored[:32] == digest(stored[32:]):
                return msgspec.msgpack.decode(stored[32:], type=kind)
        except (FileNotFoundError, msgspec.DecodeError):
            pass
        raise CheckpointError("The checkpoint is damaged. Start afresh: run the coordinator with --restart.")
