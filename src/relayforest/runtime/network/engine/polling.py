"""NVFlare starts in steps that each sleep for a second or so before they look whether the last is done.

Here those sleeps begin short, and grow to NVFlare's own as a wait goes on.
"""

import threading
import time
from importlib import import_module
from typing import Any

from relayforest.runtime.parties.carrying import pause_after

# Each module, with the seconds of its sleeps that are shortened.
_AT_ANY = {"fuel.f3.cellnet.connector_manager": 0.5}  # for a listener that nobody needs until a job starts
_AT_A_SITE = {
    "private.fed.app.client.client_train": 1.0,  # for the connection
    "private.fed.client.communicator": 0.5,  # for the same
    "private.fed.authenticator": 0.5,  # for the server to answer on it
    "private.fed.client.client_app_runner": 0.5,  # for a job's connection to its parent
    "private.fed.client.client_runner": 0.5,  # for the server's job
}
_AT_THE_SERVER = {
    "private.fed.server.job_runner": 1.0,  # for a job to run
    "private.fed.server.server_engine": 1.0,  # for a job's connection to its parent
}
_woken = threading.Condition()


class Clock:
    """Stands in for the module `time`. A wait begins with its first sleep, and again at `wake`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.since: float | None = None
        _CLOCKS.append(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)

    def pause(self) -> float:
        self.since = since = self.since or time.monotonic()
        return pause_after(time.monotonic() - since, self._seconds)

    def sleep(self, seconds: float) -> None:
        if seconds != self._seconds:
            return time.sleep(seconds)
        with _woken:
            _woken.wait(self.pause())


_CLOCKS: list[Clock] = []


def shorten_sleeps(at_site: bool) -> None:
    for name, seconds in (_AT_ANY | (_AT_A_SITE if at_site else _AT_THE_SERVER)).items():
        vars(import_module(f"nvflare.{name}"))["time"] = Clock(seconds)


def wake() -> None:
    """Something has happened that one of them may be waiting for."""
    with _woken:
        for clock in _CLOCKS:
            clock.since = None
        _woken.notify_all()
