"""A site's end of the carrier: stays connected to the coordinator, and hands each request to a function."""

import math
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from relayforest.runtime.network import link, process
from relayforest.runtime.network.probe import Unreachable, not_admitted, probe, proxy_for
from relayforest.runtime.network.workspace import write_site_workspace
from relayforest.runtime.parties import PartyError
from relayforest.runtime.parties.carrying import Responder, pause_after
from relayforest.runtime.parties.identity import Identity
from relayforest.runtime.parties.kits import Kit, open_kit, read_certificate, read_key

_RETRY_SECONDS = 1
_LINGER_SECONDS = 10  # for the last reply to leave, unless the coordinator hangs up sooner


class _Server(msgspec.Struct):
    identity: str  # the name on its certificate


class _Client(msgspec.Struct):
    servers: list[_Server]


def serve(kit: Kit, state: Path, responder: Responder, say: Callable[[str], None]) -> None:
    """Run a locked-down engine, and a fresh one after each break, until the responder has finished."""
    workspace = state.resolve() / "engine"
    workspace.mkdir(exist_ok=True)
    process.engine_log(workspace).unlink(missing_ok=True)
    with link.listening(workspace) as listener:
        while not responder.finished:
            variables, card = (f"uid={kit.card.name}", "heart_beat_interval=4"), kit.card
            with process.running_engine("site", workspace, *variables, proxy=proxy_for(kit)) as engine:
                _wait_for_coordinator(kit, say)
                kit = open_kit(kit.folder, coordinator=False)  # it may have expired, or been renewed, while we waited
                if kit.card != card:
                    continue
                write_site_workspace(kit, workspace)
                process.release(engine)
                say(f"Connected to the coordinator at {kit.card.address}.")
                deadline = math.inf
                while engine.poll() is None and time.monotonic() < deadline:
                    if select.select([listener], [], [], 0.05)[0]:
                        _respond_once(listener, responder, say)
                        deadline = time.monotonic() + _LINGER_SECONDS if responder.finished else math.inf
            if engine.returncode == process.NOT_ADMITTED:
                raise not_admitted(kit)
            if not responder.finished and engine.returncode != process.DISCONNECTED:
                say(f"NVFlare stopped, and is started again. Its log is {process.engine_log(workspace)}.")
                time.sleep(5 * _RETRY_SECONDS)


def serve_attached(workspace: Path, responder: Responder, say: Callable[[str], None]) -> None:
    """Answer the job in the workspace of an NVFlare client that somebody else runs."""
    with link.listening(workspace) as listener:
        say(f"Waiting for the job in {workspace}.")
        while not responder.finished:
            _respond_once(listener, responder, say)


def identity_in(workspace: Path) -> Identity:
    """From the startup kit of an NVFlare client that somebody else runs."""
    key, certificate, authority = (workspace / "startup" / name for name in ("client.key", "client.crt", "rootCA.pem"))
    try:
        client = msgspec.json.decode((workspace / "startup" / "fed_client.json").read_bytes(), type=_Client)
    except msgspec.DecodeError as error:
        raise PartyError(f"The startup kit in {workspace} does not name its server: {error}.") from None
    servers = tuple(server.identity for server in client.servers)
    return Identity(read_key(key), read_certificate(certificate), read_certificate(authority), servers)


def _wait_for_coordinator(kit: Kit, say: Callable[[str], None]) -> None:
    told, began = False, time.monotonic()
    while True:
        try:
            return probe(kit)
        except Unreachable as error:
            if not told:
                say(f"{error} Waiting for it.")
            told = True
            time.sleep(pause_after(time.monotonic() - began, _RETRY_SECONDS))


def _respond_once(listener: socket.socket, responder: Responder, say: Callable[[str], None]) -> None:
    with link.Link(listener.accept()[0]) as engine:
        try:
            message = engine.recv()
        except (EOFError, OSError):
            return
        if isinstance(message, link.Event):
            say(message.text)
        elif isinstance(message, link.Parcel):
            reply = responder.respond(message.data)
            with suppress(OSError):  # the job ended meanwhile; the next one asks again
                engine.send(link.Parcel(reply))
