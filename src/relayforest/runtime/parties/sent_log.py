"""A site's record of all that it sent: a line in words for each reply, and beside it every number."""

import hashlib
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from relayforest.forest.splits import StoredSplits
from relayforest.protocol.counts import Counts
from relayforest.protocol.jobs.disclosure import disclosure_of
from relayforest.protocol.masks.masked import Masked
from relayforest.protocol.messages import Request
from relayforest.protocol.row_sums import RowSum
from relayforest.protocol.side_by_side import SideBySide, parts_of
from relayforest.protocol.together import SumsAtOnce
from relayforest.runtime.parties.appending import append_compressed, append_line, compressed_records
from relayforest.trees.nodes import Extension


def in_words(request: Request) -> str:
    """What the reply discloses. It follows from the request alone."""
    if isinstance(request, SideBySide):
        return " ".join([request.discloses, *(f"[{at}] {in_words(part)}" for at, part in enumerate(request.parts, 1))])
    disclosure, inner = disclosure_of(request), request.counts if isinstance(request, Masked) else request
    parts = [
        f"({at}) {part.discloses}" for at, part in enumerate(inner.parts if isinstance(inner, SumsAtOnce) else (), 1)
    ]
    fold = f"It is for validation, and goes without {request.held_out}." if request.held_out else ""
    masks = f"It is masked for a total over {len(request.sites)} sites." if isinstance(request, Masked) else ""
    return " ".join(filter(None, [disclosure.sentence, disclosure.protection, *parts, masks, fold]))


class SentLog:
    """Appends to `path`, and to a file of JSON lines next to it. A reply is on the disk before it is sent."""

    def __init__(self, path: Path) -> None:
        self.path, self.numbers = path, path.with_name(f"{path.stem}-numbers.jsonl.gz")

    def note(self, text: str) -> None:
        line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
        append_line(self.path, f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z}  {line}")

    def record(self, run: str, step: int, request: Request, reply: Any, sent: bytes) -> None:
        """Each of several answers in one reply gets a line of its own."""
        digest = hashlib.sha256(sent).hexdigest()
        for part, answer in zip(parts_of(request), reply if isinstance(request, SideBySide) else [reply], strict=True):
            kind, (content, numbers) = disclosure_of(part).request, _contents(part, answer)
            record = {"run": run, "reply": step + 1, "request": kind, "sha256": digest, "sent": numbers}
            append_compressed(self.numbers, _json(record) + b"\n")
            self.note(
                f"Reply {step + 1} of run {run}, {len(sent):,} bytes, SHA-256 {digest}. "
                f"{kind}. {in_words(part)} Sent: {content}"
            )

    def numbers_of(self, sent: bytes, n_parts: int = 1) -> Any:
        """What was recorded of this reply, or a list if it has several parts. None if it is not in the log."""
        mark = _json(hashlib.sha256(sent).hexdigest())
        records = compressed_records(self.numbers) if self.numbers.exists() else ()
        found = (msgspec.json.decode(record)["sent"] for record in records if mark in record[:300])
        return next(found, None) if n_parts == 1 else list(islice(found, n_parts)) or None


def _contents(request: Request, reply: Any) -> tuple[str, object]:
    """In brief, and in full."""
    if isinstance(request, Masked):  # what is sent looks random, so the record has the counts that are under it
        counts = Counts.of_dense(reply.under)
        reply = counts._replace(cells=counts.cells + request.first_cell)
    elif isinstance(request, RowSum):
        reply = Counts.of_dense(reply)
    if isinstance(reply, Counts):
        return f"{len(reply.cells):,} numbers other than 0", Counts.total([reply])._asdict()
    if isinstance(reply, Extension):
        return f"{len(reply.splits):,} new splits in {len(reply.counts):,} trees", StoredSplits.of(reply)
    stored = request.store_reply(reply)
    return _json(stored).decode(), stored


def _json(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=lambda numbers: np.asarray(numbers).tolist())
