"""Keeping compiled kernels between runs. Whatever is wrong with the cache, a kernel is just compiled again.

Numba's own cache misses an edit in a called file, stops at a damaged file or a full disk, passes over the kernels in
a read-only folder, and takes a third of a second to import its compiler before it loads anything.
"""

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

from relayforest.files import require_writable, write_whole

_HERE = Path(__file__).parent
_USER = os.getuid() if hasattr(os, "getuid") else 0  # as Windows gives every file's owner
_DIGEST_BYTES = 32


class KernelCache(caching.NullCache):
    """One file for each kernel, types of arguments and processor: a digest, then what Numba pickles."""

    def __init__(self, function: Callable) -> None:
        assert function.__closure__ is None, "a kernel's name must say what it does"
        self._name = f"{function.__module__}.{function.__qualname__}"

    def is_empty(self) -> bool:
        return not any(file for folder in _folders() for file in folder.glob(f"{self._prefix}*.kernel"))

    @property
    def _prefix(self) -> str:
        return ".".join(self._name.split(".")[-2:]) + "-"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        name = self._file_name(sig, target_context.codegen())
        for folder in _folders():
            with suppress(Exception), open(folder / name, "rb") as file:
                digest, content = file.read(_DIGEST_BYTES), file.read()
                # It is code, so it must come from someone who could change the program anyway.
                trusted = os.fstat(file.fileno()).st_uid in (0, _USER, _HERE.stat().st_uid)
                if trusted and digest == _digest(name, content):
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(content))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # addresses that hold in this process alone
            name, content = self._file_name(sig, cres.codegen), serialize.dumps(cres._reduce())
            with suppress(OSError):
                write_whole(_folders()[-1] / name, _digest(name, content) + content, 0o644)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        key = repr((self._name, signature, codegen.magic_tuple()))
        return f"{self._prefix}{hashlib.sha256(key.encode()).hexdigest()[:24]}.kernel"


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(f"{_stamp()}/{name}".encode() + content).digest()


@cache
def _stamp() -> str:
    versions = f"{sys.implementation.cache_tag} {numba.__version__} {llvmlite.__version__}"
    sources = b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.py")))
    return hashlib.sha256(sources + versions.encode()).hexdigest()[:16]


@cache
def _folders() -> list[Path]:
    """Where to look, in order. The last is the first that can be written to."""
    folders = []
    with suppress(OSError):
        for place in filter(None, _places()):
            folders.append(folder := Path(place, f"kernels-{_stamp()}"))
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                require_writable(folder)
                break
    return folders


def _places() -> Iterator[str | Path]:
    yield numba.config.CACHE_DIR  # type: ignore[attr-defined]
    yield _HERE / "__pycache__"
    yield user_cache_dir("relayforest")
    private = Path(tempfile.gettempdir(), f"relayforest-{_USER}")
    private.mkdir(mode=0o700, exist_ok=True)
    if private.lstat().st_uid == _USER:  # anyone may have made it first
        yield private
