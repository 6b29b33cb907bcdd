"""Writing a file so that a failure leaves the old one whole."""

import errno
import hashlib
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # in seconds


def replaceable(path: Path) -> Path:
    """The ordinary file that writing to `path` would replace or make, at the end of any links."""
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode  # fails on a loop of links, and on a link that the system would not follow
        if stat.S_ISDIR(mode):
            raise IsADirectoryError(errno.EISDIR, "This is a folder; give the name of a file", str(path))
        if not stat.S_ISREG(mode):
            raise _not_ordinary(path)
    target = path
    while target.is_symlink():
        if target.parent.resolve().is_relative_to("/proc"):  # /dev/stdout leads here, and on to a file that is open
            raise _not_ordinary(path)
        target = target.parent / target.readlink()
    return target


def _not_ordinary(path: Path) -> OSError:
    return OSError(errno.EINVAL, "This is not an ordinary file, but a stream or device; name a file", str(path))


@contextmanager
def naming_full_disk(path: str | os.PathLike[str]) -> Iterator[None]:
    """Round writes to an open file, whose errors would not say which file it is."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = os.fspath(path)
        raise


@contextmanager
def atomic_write(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` once the block ends without an error."""
    target = replaceable(Path(path))
    with suppress(FileNotFoundError):
        mode &= target.stat().st_mode  # a private file stays private
    draft = _draft_of(target)
    try:
        with naming_full_disk(path), open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _patiently(lambda: os.replace(draft, target))
    except OSError as error:
        if error.filename == str(draft):  # the user knows the target's name, not the draft's
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        _discard(draft)


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")


def _discard(draft: Path) -> None:
    with suppress(OSError):  # it must not hide the error that led here
        if draft.exists():
            _patiently(draft.unlink)


def _patiently(change: Callable[[], None]) -> None:
    """Windows refuses to move or delete a file for as long as a virus scanner or a sync client has it open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return change()
        time.sleep(pause)
    change()


def require_writable(folder: Path) -> None:
    """With one try. On Windows, `tempfile` and older releases of `filelock` take a refusal as a reason to try again."""
    probe = _draft_of(folder / "probe")
    try:
        probe.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from None
    _discard(probe)


def write_whole(path: str | os.PathLike[str], content: bytes, mode: int = 0o666) -> None:
    with atomic_write(path, mode) as file:
        file.write(content)


def sync_folder(folder: Path) -> None:
    """A file's name outlasts a power cut only once its folder is on the disk too. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_private_folder(folder: Path) -> None:
    """With any parents that it lacks, each for its owner alone and each on the disk."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def content_hash(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
