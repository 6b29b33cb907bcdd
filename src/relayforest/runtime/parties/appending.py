"""Files that only grow, and whose records survive a crash or a full disk."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from relayforest.errors import notice
from relayforest.files import atomic_write, naming_full_disk

_GZIP = b"\x1f\x8b\x08"
_STEP = 1 << 16


def append_line(path: Path, line: str) -> None:
    is_cut_off = False
    with suppress(OSError), open(path, "rb") as file:  # no file yet, or an empty one
        file.seek(-1, os.SEEK_END)
        is_cut_off = file.read(1) != b"\n"
    _append(path, b"\n" * is_cut_off + line.encode() + b"\n")


def append_compressed(path: Path, record: bytes) -> None:
    """One gzip member a record. A truncated one would hide all later ones from a reader, so it is removed first."""
    checked = path.with_name(f".{path.name}.checked")  # its length when it was last known to be whole
    if path.exists() and (not checked.exists() or checked.read_bytes() != b"%d" % path.stat().st_size):
        _remove_truncated(path)
    _append(path, gzip.compress(record, 1))
    with naming_full_disk(checked):
        checked.write_bytes(b"%d" % path.stat().st_size)


def compressed_records(path: Path) -> Iterator[bytes]:
    """Each complete record, including those after a truncated one."""
    return (record for record, _ in _members(path.read_bytes()))


def _append(path: Path, content: bytes) -> None:
    """All of it is on the disk when this returns, and none of it if this raises."""
    with naming_full_disk(path), open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        size, rest = file.seek(0, os.SEEK_END), memoryview(content)
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise


def _remove_truncated(path: Path) -> None:
    content = path.read_bytes()
    whole = [span for _, span in _members(content)]
    if sum(span.stop - span.start for span in whole) < len(content):
        with atomic_write(path, 0o600) as file:
            file.writelines(content[span] for span in whole)
        text = f"{path} held a record that was cut off, and whose reply was therefore never sent. It is taken out."
        notice(f"{text} The other {len(whole):,} are whole.")


def _members(content: bytes) -> Iterator[tuple[bytes, slice]]:
    start = 0
    while (start := content.find(_GZIP, start)) >= 0:
        stream, parts, end = zlib.decompressobj(31), [], start
        with suppress(zlib.error):
            while not stream.eof and end < len(content):
                parts.append(stream.decompress(step := content[end : end + _STEP]))
                end += len(step) - len(stream.unused_data)
        if stream.eof:
            yield b"".join(parts), slice(start, end)
        start = end if stream.eof else start + 1
