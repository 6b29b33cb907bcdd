"""Where a site counts what its rows have spent: in the kit and in the user's state folder, since kits get copied."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import filelock
import platformdirs

from relayforest.files import content_hash, make_private_folder, require_writable
from relayforest.privacy.account import Account
from relayforest.runtime.parties import PartyError
from relayforest.runtime.parties.journal import START_AFRESH, CheckpointError
from relayforest.runtime.parties.shelf import Copies, FolderShelf

STATE_VARIABLE = "RELAYFOREST_STATE"


def state_folder() -> Path:
    return Path(os.environ.get(STATE_VARIABLE) or platformdirs.user_state_path("relayforest", appauthor=False))


def require_state_folder() -> None:
    try:
        with _lock(state_folder()):
            pass
    except OSError as error:
        raise PartyError(
            f"The site cannot keep its second ledger in {state_folder()}: {error.strerror}. Set the environment "
            f"variable {STATE_VARIABLE} to a folder that it can write to, and that lasts as long as the rows."
        ) from None


class Ledger:
    """The union of the site's own folder and two of the user's: one for the table's path, and one for its bytes."""

    def __init__(self, own: Path, table: str) -> None:
        content = content_hash(table)[:32]
        place, ledgers = _hashed(os.path.realpath(table)), state_folder() / "ledgers"
        self.folders = ledgers / f"path-{place}", ledgers / f"bytes-{content}", own

    @property
    def entries(self) -> Copies:
        return _union(self.folders)

    def job(self, site: str, run: str) -> "OpenJob":
        name = _hashed(f"{site} {run}")
        return OpenJob(self, (state_folder() / "jobs" / name, self.folders[-1] / ".jobs" / name))


class OpenJob:
    """What a site has spent and promised in one run. Every copy of its kit on this machine finds the same."""

    def __init__(self, ledger: Ledger, folders: Sequence[Path]) -> None:
        self._ledger, self._folders, self._marks = ledger, folders, _union(folders)

    def account(self) -> Account:
        return Account(_union([folder / "account" for folder in self._folders]), self._ledger.entries)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this for each answer. All processes take the locks in one order, so they cannot deadlock."""
        with ExitStack() as locks:
            for folder in sorted({folder.resolve() for folder in (*self._folders, *self._ledger.folders)}):
                locks.enter_context(_lock(folder))
            yield

    def require_resumable(self, n_recorded: int) -> None:
        """Refuse a run that is over, or whose answers are not on record. It could get others under the same masks."""
        if "over" in self._marks or ("answered" in self._marks and not n_recorded):
            raise CheckpointError(
                f"The site has left this run for another, or a copy of its kit has served it. {START_AFRESH}"
            )

    def note_answered(self) -> None:
        self._marks.setdefault("answered", b"")

    def close(self) -> None:
        """Delete the run's secrets and spending. If it has answered, it may never resume, or it could spend again."""
        if "answered" in self._marks:
            self._marks["over"] = b""
        for folder in self._folders:
            if (folder / "account").exists():
                shutil.rmtree(folder / "account")


_require_writable_once = cache(require_writable)  # the trial takes as long as a small answer


def _lock(folder: Path) -> filelock.BaseFileLock:
    make_private_folder(folder)
    _require_writable_once(folder)
    return filelock.FileLock(folder / ".lock")


def _union(folders: Sequence[Path]) -> Copies:
    return Copies(*map(FolderShelf, folders))


def _hashed(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
