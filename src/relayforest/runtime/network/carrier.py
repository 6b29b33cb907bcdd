"""The coordinator's end of the carrier: bytes out to each site, and bytes back.

A site that connects anew cannot join a running NVFlare job. So whenever one that is waited for is connected but not
in the job, the carrier starts another job and asks again. Its caller sees only answers, or silence.
"""

import os
import re
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from multiprocessing.connection import wait
from pathlib import Path

from relayforest.runtime.network import NetworkError, link, process
from relayforest.runtime.network.link import JobStarted, Link, Moving, Parcel, Presence, StartJob
from relayforest.runtime.network.workspace import write_server_workspace
from relayforest.runtime.parties.carrying import Heard
from relayforest.runtime.parties.kits import Kit

_REMINDER_SECONDS = 30


class NetworkCarrier:
    def __init__(self, listener: socket.socket, say: Callable[[str], None], check: Callable[[], None]) -> None:
        self._listener, self._say, self._check_engine = listener, say, check
        self._links: list[Link] = []
        self._dispatcher: Link | None = None  # stays None under an NVFlare that somebody else runs
        self._job: Link | None = None
        self._present: dict[str, str] = {}
        self._in_job: set[str] = set()
        self._invited: dict[str, str] = {}  # who was present when the last job was asked for
        self._jobs_asked = 0
        self._job_is_due = False
        self._serials = count(1)
        self._unsent: dict[str, Parcel] = {}
        self._awaited: dict[str, Parcel] = {}
        self._replies: dict[str, bytes] = {}
        self._heard: Heard | None = None
        self._last_progress = 0.0
        self.trouble = ""  # what NVFlare said of sites that did not take the last job

    def gather(self, sites: Collection[str], timeout: float) -> set[str]:
        """Wait for these sites to join. Returns those that have."""
        self._wait_for(lambda: set(sites) - self._present.keys(), timeout)
        return self._present.keys() & set(sites)

    def exchange(self, requests: Mapping[str, bytes], timeout: float, heard: Heard | None = None) -> dict[str, bytes]:
        """The reply of each site that gives one in time, even after reconnecting. A transfer extends the time."""
        self._heard = heard
        self._awaited = {site: Parcel(data, site, next(self._serials)) for site, data in requests.items()}
        self._unsent, self._replies = dict(self._awaited), {}
        self._wait_for(self._awaited.keys, timeout)
        self._awaited, self._unsent = {}, {}
        return self._replies

    def close(self) -> None:
        for each in self._links:
            each.close()

    def _wait_for(self, missing: Callable[[], Collection[str]], timeout: float) -> None:
        self._last_progress, reminder = time.monotonic(), time.monotonic() + _REMINDER_SECONDS
        while missing() and (now := time.monotonic()) < (deadline := self._last_progress + timeout):
            if now > reminder:
                self._say(f"Still waiting for {', '.join(sorted(missing()))}, up to {deadline - now:.0f} seconds more.")
                reminder = now + _REMINDER_SECONDS
            self._check_engine()
            self._send_pending()
            for ready in wait([self._listener, *self._links], 0.2):
                if ready is self._listener:
                    self._links.append(Link(self._listener.accept()[0]))
                elif isinstance(ready, Link) and ready in self._links:
                    self._receive(ready)

    def _send_pending(self) -> None:
        with suppress(OSError):  # a link that broke is dropped when it is next read
            left_out = (self._awaited.keys() & self._present.keys()) - self._in_job
            if left_out and self._dispatcher and not self._job_is_due:
                self._drop(self._job)
                self._invited, self._job_is_due = dict(self._present), True
                self._jobs_asked += 1
                self._dispatcher.send(StartJob(sorted(self._present)))
            for site in sorted(self._unsent.keys() & self._in_job):
                assert self._job
                self._job.send(self._unsent.pop(site))

    def _receive(self, source: Link) -> None:
        try:
            message = source.recv()
        except (EOFError, OSError):
            return self._drop(source)
        match message:
            case Presence(sites, jobs_settled, trouble):
                self._dispatcher, self.trouble = source, trouble or self.trouble
                if jobs_settled == self._jobs_asked:
                    self._job_is_due = False
                self._note_presence(sites)
            case JobStarted(sites):
                self._drop(self._job)
                self._job, self._job_is_due, self._in_job = source, False, set(sites)
                if not self._dispatcher:
                    self._invited = dict.fromkeys(sites, "")
                self._note_presence(self._present if self._dispatcher else self._invited)
            case Moving(site) if site in self._awaited:
                self._last_progress = time.monotonic()
            case Parcel(data, site, serial) if site in self._awaited and self._awaited[site].serial == serial:
                self._replies[site] = data
                del self._awaited[site]
                self._unsent.pop(site, None)
                if self._heard:
                    self._heard(site, data)

    def _note_presence(self, sites: dict[str, str]) -> None:
        for site, token in sorted(self._present.items()):
            if sites.get(site) != token:
                self._say(f"Lost the connection to site {site}.")
        for site, token in sorted(sites.items()):
            if self._present.get(site) != token:
                self._say(f"Site {site} has joined.")
        self._present = sites
        self._in_job = {site for site in self._in_job if site in sites and sites[site] == self._invited.get(site)}

    def _drop(self, gone: Link | None) -> None:
        if gone in self._links:
            self._links.remove(gone)
            gone.close()
        if gone is self._job:
            self._job, self._in_job, self._unsent = None, set(), dict(self._awaited)


@contextmanager
def own_carrier(kit: Kit, state: Path, say: Callable[[str], None]) -> Iterator[NetworkCarrier]:
    """A carrier on an NVFlare server of its own, which ends with the block."""
    _check_port(kit)
    workspace = state.resolve() / "engine"
    workspace.mkdir(exist_ok=True)
    process.engine_log(workspace).unlink(missing_ok=True)
    write_server_workspace(kit, workspace)
    with link.listening(workspace) as listener, process.running_engine("server", workspace) as engine:
        process.release(engine)

        def check_engine() -> None:
            if engine.poll() is not None:
                log = process.engine_log(workspace)
                raise NetworkError(f"NVFlare's server stopped; see {log}. Run the same command again to resume.")

        with closing(NetworkCarrier(listener, say, check_engine)) as carrier:
            yield carrier


@contextmanager
def attached_carrier(workspace: Path, say: Callable[[str], None]) -> Iterator[NetworkCarrier]:
    """A carrier on the job that somebody submits to the NVFlare server with this workspace."""
    with link.listening(workspace) as listener, closing(NetworkCarrier(listener, say, lambda: None)) as carrier:
        yield carrier


def _check_port(kit: Kit) -> None:
    """Bind as NVFlare will, which would fail silently."""
    host = "127.0.0.1" if kit.card.host.lower() == "localhost" else kit.card.host
    try:
        socket.create_server((host if re.fullmatch(r"127(\.\d+){3}", host) else "", kit.card.port)).close()
    except OSError as error:
        raise NetworkError(
            f"Cannot listen on port {kit.card.port}: {os.strerror(error.errno or 0)}. Free the port, "
            'or change "port" in kit.json here and at every site.'
        ) from None
