"""A copy of an engine's process, made once NVFlare is imported, which becomes its first job's process."""

import os
import sys
from typing import NoReturn

import msgspec


class _Start(msgspec.Struct):
    arguments: list[bytes]
    environment: dict[bytes, bytes]
    folder: bytes


_waiting: list[tuple[int, int]] = []  # its process id, and the pipe to it


def fork_spare() -> bool:
    """Call it before any thread starts. In the copy it returns True, once `sys.argv` is set for a job."""
    reader, writer = os.pipe()
    if copy := os.fork():
        os.close(reader)
        _waiting.append((copy, writer))
        return False
    os.close(writer)
    with open(reader, "rb") as pipe:
        start = msgspec.msgpack.decode(pipe.read() or _end(), type=_Start)
    sys.argv[1:] = map(os.fsdecode, start.arguments)
    os.environb.update(start.environment)
    os.chdir(start.folder)
    return True


def _end() -> NoReturn:
    """The engine has ended without a job."""
    os._exit(0)


def start_spare(arguments: list[str], environment: dict[str, str]) -> int | None:
    """Its process id. None if it has been used."""
    if not _waiting:
        return None
    copy, writer = _waiting.pop()
    encoded = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
    with open(writer, "wb") as pipe:
        pipe.write(msgspec.msgpack.encode(_Start(list(map(os.fsencode, arguments)), encoded, os.getcwdb())))
    return copy
