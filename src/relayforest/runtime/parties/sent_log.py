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
from relayforest.protocol.masking import Masked
from relayforest.protocol.messages import Counts, Request
from relayforest.trees.nodes import Extension

_SUBJECTS = {
    "Describe": "the names of columns, levels and classes",
    "CountClasses": "rows in each class",
    "CountLevels": "rows with each level",
    "CountCells": "rows in ranges of values",
    "Grow": "splits",
    "Label": "the labels of the trees' nodes",
    "OfferScores": "whether there are rows to score",
    "Score": "test scores",
    "ScoreAlone": "scores, to be shown as this site's",
    "ScoreHeldOut": "scores of the rows that each fold held out",
    "ScoreUnseen": "out-of-bag scores",
    "CountSettled": "rows whose out-of-bag prediction is settled",
    "CountErrors": "out-of-bag errors as trees are added",
    "CountDonors": "rows in each bin",
    "AddMeans": "sums of out-of-bag margins and permutation losses",
    "NameMajorities": "the clear majority at nodes near the root",
    "OfferKey": "the public key for this job's masks",
    "Announce": "that the site accepts the job's privacy budget",
    "SelectLevels": "the levels whose noisy count is high",
    "CountBins": "rows in each bin",
    "CountLeaves": "rows of each class in the trees' leaves",
    "HandOver": "that the model has arrived",
}


class SentLog:
    """Appends to `path`, and to a file of JSON lines next to it. A reply is written down before it is sent."""

    def __init__(self, path: Path) -> None:
        self.path, self.numbers = path, path.with_name(f"{path.stem}-numbers.jsonl.gz")

    def note(self, text: str) -> None:
        line = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
        with open(self.path, "a", encoding="utf-8", opener=_for_owner) as file:
            file.write(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z}  {line}\n")

    def record(self, run: str, step: int, request: Request, reply: Any, sent: bytes) -> None:
        cover, fold = "", request.fold
        if isinstance(request, Masked):  # the words look random, so the record has the counts that are under them
            cover = f", masked for a total over {len(request.keys)} sites, SHA-256 {hashlib.sha256(sent).hexdigest()}"
            reply = "a further part of the same" if request.first_word else reply.under
            request = request.counts
        kind = type(request).__name__
        if isinstance(reply, Counts):
            guard = "with noise" if request.is_private() else f"each of at least {request.least_floor()} rows"
            content = f"{len(reply.cells):,} counts, {guard}"
            self._keep(run, step, kind, Counts.total([reply])._asdict())
        elif isinstance(reply, Extension):
            content = f"{len(reply.splits):,} new in {len(reply.counts):,} trees"
            self._keep(run, step, kind, StoredSplits.of(reply))
        else:
            content = _json(reply).decode()
        subject = _SUBJECTS.get(kind, kind) + (f", without fold {fold.index + 1} of {fold.n_folds}" if fold else "")
        self.note(f"Reply {step + 1} of run {run}, {len(sent):,} bytes. Sent {subject}: {content}{cover}")

    def _keep(self, run: str, step: int, kind: str, numbers: object) -> None:
        line = _json({"run": run, "reply": step + 1, "request": kind, "sent": numbers}) + b"\n"
        with open(self.numbers, "ab", opener=_for_owner) as file:
            file.write(gzip.compress(line, 1))


def _for_owner(path: str, flags: int) -> int:
    """The record has the site's counts without their masks."""
    return os.open(path, flags, 0o600)


def _json(value: object) -> bytes:
    return msgspec.json.encode(value, enc_hook=np.ndarray.tolist)
