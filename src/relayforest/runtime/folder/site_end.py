"""A site's end: finds the request that is due, and puts the reply beside it."""

import time
from pathlib import Path

import msgspec

from relayforest.errors import listed
from relayforest.runtime.folder.sealed import Address, SealedFile
from relayforest.runtime.folder.tray import OF_EARLIER_TRIP, Tray
from relayforest.runtime.parties.carrying import Responder
from relayforest.runtime.parties.shelf import FolderShelf


class _Progress(msgspec.Struct):
    run: str | None = None  # that has been answered, and is not over
    trip: int = 0
    over: set[str] = set()  # runs that are finished or given up


class FolderSite:
    """Serves one job until it has the result, or the coordinator has replaced it. Other files are ignored."""

    def __init__(self, tray: Tray, state: Path, responder: Responder, restart: bool = False) -> None:
        self._tray, self._responder, self._notes = tray, responder, FolderShelf(state / "folder")
        self._progress = msgspec.json.decode(self._notes.get("progress", b"{}"), type=_Progress)
        self._served: set[Address] = set()
        if restart and self._progress.run:
            self._advance(None, 0, {self._progress.run})

    def watch(self) -> None:
        """Until the site has the result."""
        self._tray.say(f"Watching {self._tray.folder}.")
        since = time.time()
        while not self._responder.finished:
            if reply := self.serve():
                self._tray.say(f"Wrote {reply.file_name} for the coordinator.")
                since = time.time()
            self._tray.pause(since)

    def serve(self) -> Address | None:
        """Deal with the request that is due, if there is one. Returns the reply that is to be carried."""
        due = [file for file in self._due() if file.address not in self._served]
        self._tray.report()  # now, so that it does not bury what the request leads to
        reply = None
        for file in due:
            if file.address in self._served:
                self._tray.pass_over(file, "A repeat of a file that has been dealt with.")
            elif (request := self._tray.read(file)) is not None:
                self._served.add(file.address)
                reply = self._reply(file, request)
        self._tray.report()
        return reply

    def _reply(self, file: SealedFile, request: bytes) -> Address | None:
        asked = file.address
        reply = Address("answer", asked.site, asked.run, asked.trip)
        if self._tray.holds(reply):
            self._tray.say(f"{file.path.name} has been answered already.")
            return reply
        message = self._responder.respond(request)
        if self._responder.finished:
            self._advance(None, 0, {asked.run, *asked.replaces})
            return None
        if self._responder.refused:
            reply = Address("refusal", asked.site, asked.run, asked.trip, asked.attempt)
        else:
            self._advance(asked.run, asked.trip, set(asked.replaces))
        self._tray.put(reply, file.certificate, message)
        return reply

    def _advance(self, run: str | None, trip: int, over: set[str]) -> None:
        self._progress = _Progress(run, trip, self._progress.over | over)
        self._notes["progress"] = msgspec.json.encode(self._progress)

    def _due(self) -> list[SealedFile]:
        """The copies of the latest request of the job that the site serves."""
        files, own = self._tray.incoming(), self._progress.run
        over = self._progress.over.union(*(file.address.replaces for file in files))
        if any(file.address.run == own and file.address.is_delivery for file in files):
            over -= {own}  # the next job has begun, but the site still lacks this one's result
        runs = {file.address.run for file in files} - over
        if own in over:
            runs = {file.address.run for file in files if own in file.address.replaces} - over
        elif own:
            runs = {own}
        turns = [(file.address.trip, file.address.attempt) for file in files if file.address.run in runs]
        latest = max([*turns, (self._progress.trip if own in runs else 0, 0)])
        due = []
        for file in files:
            if (run := file.address.run) in over:
                self._tray.pass_over(file, "From a job that is finished, or was given up.")
            elif run not in runs:
                why = f"From another job, {run[:6]}. The site is in job {str(own)[:6]}; to give that up, add --restart."
                self._tray.pass_over(file, why)
            elif len(runs) > 1:
                names = listed(sorted(other[:6] for other in runs))
                self._tray.pass_over(file, f"The folder holds several jobs: {names}. Take all but one out.")
            elif (file.address.trip, file.address.attempt) < latest:
                self._tray.pass_over(file, OF_EARLIER_TRIP)
            else:
                due.append(file)
        return due
