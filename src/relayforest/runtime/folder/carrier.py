"""The coordinator's end: a request in the folder for each site, and the answers out of it."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from relayforest.errors import listed
from relayforest.protocol.policy import Subject
from relayforest.runtime.folder.sealed import Address, SealedFile
from relayforest.runtime.folder.tray import OF_EARLIER_TRIP, Tray
from relayforest.runtime.parties import PartyError
from relayforest.runtime.parties.carrying import Heard
from relayforest.runtime.parties.coordinator_run import CoordinatorRun
from relayforest.runtime.parties.kits import Kit
from relayforest.runtime.parties.shelf import FolderShelf

_RUNS_NAMED = 100  # each request names up to so many earlier runs, which it replaces
_REMINDER_SECONDS = 30


class StillOut(Exception):
    """Nothing more can be done until these requests have been carried to their sites, and the answers back."""

    def __init__(self, requests: list[Address]) -> None:
        self.requests = requests


class _Trip(msgspec.Struct):
    run: str
    number: int
    began: float
    refusals: dict[str, int] = {}


class FolderCarrier:
    """Stores each answer as it finds it, so the answers need not all be in the folder at once."""

    trouble = ""

    def __init__(self, tray: Tray, kit: Kit, state: Path, run: CoordinatorRun, once: bool) -> None:
        self._tray, self._run, self._trip_number, self._once = tray, run.name, lambda: run.rounds + 1, once
        self._started, self._subject = time.time(), run.job.terms.subject
        if not tray.folder.exists():
            if not run.is_new and not run.was_delivered:
                raise PartyError(
                    f"There is no folder {tray.folder}, though the job is under way. Correct --folder, or make the "
                    "folder first."
                )
            tray.folder.mkdir(parents=True)
            tray.say(f"Made the folder {tray.folder}.")
        self._certificates = {site: kit.certificate_of(site) for site in run.job.sites}
        self._notes, self._answers = FolderShelf(state / "folder"), FolderShelf(state / "folder-answers")
        self._earlier = tuple(other for other in self._notes.get("runs", b"").decode().split() if other != run.name)
        self._notes["runs"] = " ".join([*self._earlier, run.name][-_RUNS_NAMED:]).encode()

    def gather(self, sites: Collection[str], timeout: float) -> set[str]:
        return set(sites)

    def exchange(self, requests: Mapping[str, bytes], timeout: float, heard: Heard | None = None) -> dict[str, bytes]:
        trip, asked, reminder = self._trip(), False, time.time() + _REMINDER_SECONDS
        replies = {site: self._answers[site] for site in requests if site in self._answers}
        while True:
            refusals = self._collect(trip, requests.keys(), replies)
            missing = [site for site in requests if site not in replies]
            if refusals or not missing:
                return replies | refusals
            if not asked:
                asked, out = True, [self._put("request", site, trip, requests[site]) for site in missing]
            if time.time() > trip.began + timeout and not (self._once and trip.began >= self._started):
                return replies
            if self._once:
                raise StillOut(out)
            if time.time() > reminder:
                reminder = float("inf")
                names = listed((each.file_name for each in out if each.site in missing), None)
                self._tray.say(f"Waiting for {listed(missing)}. Unless they share the folder, carry to them: {names}.")
            self._tray.pause(trip.began)

    def deliver(self, messages: Mapping[str, bytes]) -> list[Address]:
        """The last files of a job, to which no answer comes."""
        trip = self._trip()
        return [self._put(self._subject, site, trip, message) for site, message in messages.items()]

    def _trip(self) -> _Trip:
        trip = msgspec.json.decode(self._notes.get("trip", b"null"), type=_Trip | None)
        if trip is None or (trip.run, trip.number) != (self._run, self._trip_number()):
            self._answers.clear()
            self._notes["trip"] = msgspec.json.encode(trip := _Trip(self._run, self._trip_number(), time.time()))
        return trip

    def _put(self, kind: Literal["request"] | Subject, site: str, trip: _Trip, message: bytes) -> Address:
        address = Address(kind, site, self._run, trip.number, trip.refusals.get(site, 0) + 1, self._earlier)
        if not self._tray.holds(address):
            self._tray.put(address, self._certificates[site], message)
        return address

    def _collect(self, trip: _Trip, sites: Collection[str], replies: dict[str, bytes]) -> dict[str, bytes]:
        """Add the new answers to `replies`. Returns the refusals, each of which counts once."""
        refusals: dict[str, bytes] = {}
        for file in sorted(self._tray.incoming(), key=lambda file: file.address.kind == "refusal"):
            site = file.address.site
            if why := self._objection(file, trip, sites, replies):
                self._tray.pass_over(file, why)
            elif (message := self._tray.read(file)) is None:
                continue
            elif file.address.kind == "answer":
                self._answers[site] = replies[site] = message
            else:
                refusals[site], trip.refusals[site] = message, file.address.attempt
                self._notes["trip"] = msgspec.json.encode(trip)
        self._tray.report()
        return refusals

    def _objection(self, file: SealedFile, trip: _Trip, sites: Collection[str], answered: Collection[str]) -> str:
        address = file.address
        if address.run != self._run:
            return f"From another job, {address.run[:6]}. This one is {self._run[:6]}."
        if address.trip < trip.number:
            return OF_EARLIER_TRIP
        if address.trip > trip.number or address.site not in sites:
            return "An answer to nothing that is being asked now."
        if address.site in answered:
            return "A repeat: that site's answer to this trip has arrived already."
        if address.kind == "refusal" and address.attempt <= trip.refusals.get(address.site, 0):
            return "A refusal that has been reported. The site is being asked again."
        return ""
