"""A site's record of all that it sent: a line in words for each reply, and beside it every number."""

import gzip
import hashlib
import os
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from relayforest.forest.splits import StoredSplits
from relayforest.protocol.counts import Counts
from relayforest.protocol.masking import Masked
from relayforest.protocol.messages import Request
from relayforest.protocol.row_sums import RowSum
from relayforest.trees.nodes import Extension


class SentLog:
    """Appends to `path`, and to a file of JSON lines next to it. A reply is written down before it is sent."""

    def __init__(self, path: Path) -> None:
        self.path, self.numbers = path, path.with_name(f"{path.stem}-numbers.jsonl.gz")

    def note(self, text: str) -> None:
        line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
        with open(self.path, "a", encoding="utf-8", opener=_for_owner) as file:
            file.write(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z}  {line}\n")

    def record(self, run: str, step: int, request: Request, reply: Any, sent: bytes) -> None:
        cover, fold = "", request.held_out
        if isinstance(request, Masked):  # the words look random, so the record has the counts that are under them
            cover = f", masked for a total over {len(request.sites)} sites, SHA-256 {hashlib.sha256(sent).hexdigest()}"
            first, reply = request.first_cell, Counts.of_dense(reply.under)
            reply = reply._replace(cells=reply.cells + first)
            request = request.counts
        kind = type(request).__name__
        if isinstance(request, RowSum) and isinstance(reply, np.ndarray):
            reply = Counts.of_dense(reply)
        if isinstance(reply, Counts):
            guard = "with noise" if request.own_basis() == "noisy" else "exact"
            content = f"{len(reply.cells):,} counts, {guard}"
            self._keep(run, step, kind, Counts.total([reply])._asdict())
        elif isinstance(reply, Extension):
            content = f"{len(reply.splits):,} new in {len(reply.counts):,} trees"
            self._keep(run, step, kind, StoredSplits.of(reply))
        else:
            content = _json(reply).decode()
        subject = kind + (f" without {fold}" if fold else "") + f". {request.discloses}"
        self.note(f"Reply {step + 1} of run {run}, {len(sent):,} bytes. {subject} Sent: {content}{cover}")

    def _keep(self, run: str, step: int, kind: str, numbers: object) -> None:
        line = _json({"run": run, "reply": step + 1, "request": kind, "sent": numbers}) + b"\n"
        with open(self.numbers, "ab", opener=_for_owner) as file:
            file.write(gzip.compress(line, 1))


def _for_owner(path: str, flags: int) -> int:
    """The record has the site's counts without their masks."""
    return os.open(path, flags, 0o600)


def _json(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=np.ndarray.tolist)
