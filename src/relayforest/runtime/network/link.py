"""The private socket between a relayforest command and NVFlare's processes on the same machine.

The rows, the protocol and the records stay in the command. NVFlare's processes only pass bytes on.
"""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

CHUNK_BYTES = 1 << 17  # in which NVFlare sends a long message
_SOCKET = "relayforest.sock"


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True):
    pass


class Parcel(_Message, frozen=True):
    """Bytes for a site, or from it. A reply has its request's serial number."""

    data: bytes
    site: str = ""
    serial: int = 0


class Event(_Message, frozen=True):
    """Something that the site's operator should hear of."""

    text: str


class Presence(_Message, frozen=True):
    """Who is connected, each with a token that changes when it reconnects, and whether a job is starting."""

    sites: dict[str, str]
    jobs_settled: int  # how many of the jobs asked for have ended, or failed to start
    trouble: str


class StartJob(_Message, frozen=True):
    sites: list[str]


class JobStarted(_Message, frozen=True):
    sites: list[str]


class Moving(_Message, frozen=True):
    """Another chunk of a long message has come from this site, or reached it."""

    site: str


Message = Parcel | Event | Presence | StartJob | JobStarted | Moving


class Link(Connection):
    """Sends messages as MessagePack, never as pickles. Raises EOFError or OSError once the other end is gone."""

    def __init__(self, connected: socket.socket) -> None:
        super().__init__(connected.detach())
        self._sending = threading.Lock()

    def send(self, message: Message) -> None:
        with self._sending:
            self.send_bytes(msgspec.msgpack.encode(message))

    def recv(self) -> Message:
        return msgspec.msgpack.decode(self.recv_bytes(), type=Message)


def connect(workspace: str | Path) -> Link:
    with _address(workspace) as address, socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        return Link(connection)


@contextmanager
def listening(workspace: Path) -> Iterator[socket.socket]:
    """Listen in an NVFlare workspace, to this user's processes only."""
    path = workspace / _SOCKET
    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with _address(workspace) as address:
            listener.bind(address)
        path.chmod(0o600)
        listener.listen()
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def _address(workspace: str | Path) -> Iterator[str]:
    """A socket's path is cut off at 107 bytes; this one is short however deep the workspace lies."""
    folder = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{_SOCKET}"
    finally:
        os.close(folder)
