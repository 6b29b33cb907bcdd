"""One party's view of the folder. It adds files, deletes none, and says why it ignores any."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography import x509

from relayforest.data.names import is_misspelling
from relayforest.errors import listed
from relayforest.files import write_whole
from relayforest.runtime.folder.sealed import SUFFIX, Address, BadFile, SealedFile, UnrelatedFile, sealed_file
from relayforest.runtime.parties import PartyError
from relayforest.runtime.parties.carrying import pause_after
from relayforest.runtime.parties.identity import Identity
from relayforest.runtime.parties.kits import COORDINATOR, Kit, why_invalid

OF_EARLIER_TRIP = "A repeat or a late copy from an earlier trip, which is no longer needed."
_LONGEST_PAUSE = 2  # seconds between two looks
_GLANCES = 5  # at the folder's own time, in a pause


def party(name: str) -> str:
    return "the coordinator" if name == COORDINATOR else f"site {name}"


def refuse_misspelt(folder: Path) -> None:
    """Stop at a folder that is not there, if one of nearly the same name holds a job's files."""
    for other in () if folder.exists() else folder.parent.glob("*/"):
        if is_misspelling(other.name.casefold(), folder.name.casefold(), 0.75) and any(other.glob(f"*{SUFFIX}")):
            raise PartyError(
                f"There is no folder {folder}. Did you mean {other}? Correct --folder, or make the folder first."
            )


class Tray:
    def __init__(self, folder: Path, kit: Kit, say: Callable[[str], None]) -> None:
        self.folder, self.name, self.say = folder, kit.card.name, say
        self._identity = Identity.of_kit(kit.folder)
        self._known: dict[tuple[str, int, int], SealedFile] = {}
        self._dealt_with: set[Path] = set()
        self._passed: dict[str, list[str]] = defaultdict(list)
        self._said: set[str] = set()
        self._last_change: int | None = None  # of the folder, before the last look

    def incoming(self) -> list[SealedFile]:
        """The files for this party, the last written first."""
        self._last_change = self._changed_at()
        try:
            entries = [entry for entry in os.scandir(self.folder) if entry.name[0] != "." and entry.is_file()]
            marks = [(entry.name, entry.stat().st_size, entry.stat().st_mtime_ns) for entry in entries]
        except OSError as error:  # a share or a stick may come back
            self._say_once(f"Cannot read {self.folder}: {error.strerror}. Check --folder, unless it is still to come.")
            return []
        found = []
        for mark in sorted(marks, key=lambda mark: (-mark[2], mark[0])):
            if file := self._known.get(mark) or self._open(self.folder / mark[0]):
                self._known[mark], recipient = file, file.address.recipient
                if recipient == self.name:
                    found.append(file)
                elif file.address.sender != self.name:
                    self.pass_over(file, f"Meant for {party(recipient)}, not for {party(self.name)}.")
        return found

    def read(self, file: SealedFile) -> bytes | None:
        sender = party(file.address.sender)
        if reason := why_invalid(file.certificate, f"of {sender}"):
            self.pass_over(file, f"{reason} With a valid kit, {sender} runs its command again to write the file anew.")
            return None
        try:
            message = file.message(self._identity, self.name)
        except (BadFile, OSError) as error:
            self._say_fault(file.path, error)
            return None
        self._dealt_with.add(file.path)
        return message

    def holds(self, address: Address) -> bool:
        """Whether this party's own file is here, whole and still valid."""
        try:
            file = SealedFile.at(self.folder / address.file_name, self._identity)
            file.message(self._identity, self.name)
        except BadFile:
            self.say(f"{address.file_name} is incomplete or damaged, and is written again.")
            return False
        except OSError:
            return False
        if why_invalid(file.certificate, ""):
            self.say(f"{address.file_name} is signed with a certificate that is no longer valid, and is written again.")
            return False
        return file.address == address

    def put(self, address: Address, recipient: x509.Certificate, message: bytes) -> None:
        write_whole(self.folder / address.file_name, sealed_file(self._identity, address, recipient, message))

    def pass_over(self, file: SealedFile, why: str) -> None:
        if file.path not in self._dealt_with:
            self._passed[why].append(file.path.name)

    def report(self) -> None:
        """One line for each reason, however many files a shared folder has gathered."""
        for why, names in self._passed.items():
            self._say_once(f"Passed over {listed(names, 3)}. {why}", why)
        self._passed.clear()

    def pause(self, since: float) -> None:
        """Sleep before the next look at the folder, or until it is seen to change. A share may not show that."""
        seconds = pause_after(time.time() - since, _LONGEST_PAUSE)
        for _ in range(_GLANCES):
            time.sleep(seconds / _GLANCES)
            if self._changed_at() != self._last_change:
                return

    def _changed_at(self) -> int | None:
        with suppress(OSError):
            return self.folder.stat().st_mtime_ns
        return None

    def _open(self, path: Path) -> SealedFile | None:
        try:
            return SealedFile.at(path, self._identity)
        except UnrelatedFile:
            return None
        except (BadFile, OSError) as error:
            self._say_fault(path, error)
            return None

    def _say_fault(self, path: Path, error: Exception) -> None:
        why = f"{error.strerror}." if isinstance(error, OSError) else str(error)
        self._say_once(
            f"Cannot use {path.name}. {why}", path.name + why.partition(",")[0]
        )  # once, though its size changes

    def _say_once(self, text: str, subject: str = "") -> None:
        if (subject or text) not in self._said:
            self._said.add(subject or text)
            self.say(text)
