"""A job at a site: checks each request, answers it, and keeps what is needed to give the same answer again."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from relayforest.diagnostics.mismatches import THOROUGH, mismatches, notice_mismatches
from relayforest.diagnostics.withheld import notice_withheld
from relayforest.errors import DataError, Refusal, RelayForestError
from relayforest.forest.file import write_forest
from relayforest.forest.forest import Forest
from relayforest.outcomes.columns import outcome_columns
from relayforest.protocol.jobs.bounds import require_bounded
from relayforest.protocol.jobs.job import HandOver, Job
from relayforest.protocol.masks.keys import OfferKey
from relayforest.protocol.messages import Request
from relayforest.protocol.site import Identity, Site, secret_from
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import OutOfStep, RequestReader, write_reply
from relayforest.runtime.parties.envelopes import LONGEST_REASON, Answer, Ask, Refused, Resend, seal, unseal
from relayforest.runtime.parties.journal import CheckpointError, Journal, digest
from relayforest.runtime.parties.ledger import Ledger, OpenJob
from relayforest.runtime.parties.sent_log import SentLog, in_words
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.runtime.parties.site_config import SiteConfig, fingerprint
from relayforest.threads import one_blas_thread

_START_AFRESH = "To start afresh, run the coordinator with --restart."
_DOES_NOT_FIT = "The site's table does not fit the job's columns or classes. Its operator sees why."


class _Head(msgspec.Struct, frozen=True):
    """It stays at the site, until the job is done."""

    run: str
    job: Job
    secret: bytes
    rows: bytes  # their fingerprint


class _Joined(NamedTuple):
    job: Job
    site: Site
    record: OpenJob


class SiteRun:
    """Serves one job to its end. A job that it refuses, or that is given up, makes way for the next."""

    def __init__(
        self,
        name: str,
        terms: SiteConfig,
        state: Path,
        log: SentLog,
        model_path: Callable[[str], Path],
        say: Callable[[str], None],
        seed: int | None = None,
        ledger: Path | None = None,
        identity: Identity | None = None,
        on_model: Callable[[Site, Forest], None] | None = None,
    ) -> None:
        """`on_model` is called when the model has arrived, while the site still knows which rows it set aside."""
        self._on_model = on_model
        self._name, self._terms, self._log, self._model_path, self._say = name, terms, log, model_path, say
        self._fixed_secret = None if seed is None else secret_from(seed)
        self._journal = Journal(state / "run", _Head, bytes)  # the digest of each reply
        self._own_ledger, self._identity = ledger or state / "ledger", identity
        self._done = FolderShelf(state / "done")  # where each finished run's model went
        self._is_private = False
        self._reader = RequestReader(name, ALLOWED)
        self._run = ""
        self._joined: _Joined | None = None
        self.result: tuple[Forest, Path] | None = None
        self.refused = False

    @property
    def finished(self) -> bool:
        return self.result is not None

    @one_blas_thread()
    def respond(self, request: bytes) -> bytes:
        self.refused = False
        try:
            return seal(self._answer(unseal(request, Ask, "The coordinator")))
        except OutOfStep:
            return seal(Resend())
        except RelayForestError as error:
            self._say(f"Refused: {error}")
            is_unpaid = self._is_private and isinstance(error, DataError)  # its words depend on the rows
            reason = _DOES_NOT_FIT if is_unpaid else self._terms.without_paths(str(error))
        except (OSError, MemoryError) as error:
            self._say(f"Cannot answer: {str(error) or 'Out of memory.'}")
            reason = "It is short of memory, or cannot use a file. Its operator sees which."
        self.refused = True
        self._log.note(f"Refused: {reason}")
        return seal(Refused(reason[:LONGEST_REASON]))

    def _answer(self, ask: Ask) -> Answer:
        if self.result:  # the confirmation was lost
            if ask.run != self._run:
                raise OutOfStep("This site is about to end.")
            return Answer(write_reply(HandOver(self.result[0]), None))
        if ask.job is not None and ask.run in self._done:  # the confirmation was lost, and the site started again
            request = RequestReader(self._name, ALLOWED).read(ask.request)
            if isinstance(request, HandOver):
                self._run, self.result = ask.run, (request.forest, Path(os.fsdecode(self._done[ask.run])))
                return Answer(write_reply(request, None))
        if ask.job is not None:
            self._joined, self._reader = None, RequestReader(self._name, ALLOWED)
            self._is_private = ask.job.terms.budget is not None
            self._joined = self._join(ask.run, ask.job, ask.step)
        if ask.run != self._run or self._joined is None:
            raise OutOfStep("This site does not know the job.")
        with self._joined.record.held():
            return self._serve(self._joined, self._reader.read(ask.request), ask)

    def _serve(self, joined: _Joined, request: Request, ask: Ask) -> Answer:
        job, site, record = joined
        self._require_unbroken(record, len(self._journal))
        require_bounded(site, job, request)
        answer, reply = self._reply(site, request, ask.step)
        record.note_answered()
        self._log.record(ask.run, ask.step, request, answer, reply)
        if isinstance(request, HandOver):
            write_forest(request.forest, path := self._model_path(ask.run))
            if self._on_model:
                self._on_model(site, request.forest)
            self.result = request.forest, path
            self._done[ask.run] = os.fsencode(path)
            record.close()
            self._journal.discard()
            self._compare(request.forest, site)
        if self.result or ask.step or not site.terms.masked:
            return Answer(reply, in_words(request))
        greeting = write_reply(offer := OfferKey(), key := site.answer(offer))
        self._log.record(ask.run, ask.step, offer, key, greeting)
        return Answer(reply, f"{in_words(request)}\n\nA first answer also holds this. {in_words(offer)}", greeting)

    def _compare(self, forest: Forest, site: Site) -> None:
        """For the operator alone: nothing of it may reach the coordinator, not even an error."""
        with suppress(RelayForestError, ValueError, ArithmeticError):
            if site.terms.budget is not None:
                notice_withheld(forest.schema, [site.rows], site.policy.floor)
            notice_mismatches(mismatches(forest, {"": site.rows}, THOROUGH), most=None)

    def _join(self, run: str, job: Job, step: int) -> _Joined:
        last = self._journal.head() if step else self._last_head()
        head = last if last and last.run == run else None
        if step and head is None:
            raise CheckpointError(f"The site has no record of this run. {_START_AFRESH}")
        secret = head.secret if head else secrets.token_bytes(32)
        if self._fixed_secret and not self._is_private:
            secret = self._fixed_secret
        ledger = Ledger(self._own_ledger, self._terms.first_path)
        record = ledger.job(self._name, run)
        site = self._terms.site_for(self._name, job, secret, record.account(), self._identity)
        now = _Head(run, job, secret, fingerprint(site.rows))
        with record.held():
            self._require_unbroken(record, len(self._journal) if head else 0)
            if head is None or (head != now and not len(self._journal)):  # what it refused may have been put right
                if last:
                    ledger.job(self._name, last.run).close()
                self._journal.begin(now)
            elif head != now:
                what = "data have" if head.rows != now.rows else "--seed has" if head.secret != secret else "job has"
                raise CheckpointError(f"The site's {what} changed since the checkpoint. Put that back. {_START_AFRESH}")
            if step == 0:
                site.account.note("run", run.encode())
        if head is None:
            self._say(text := f"Joined run {run}: {outcome_columns(job.outcome)}, sites {', '.join(job.sites)}.")
            self._log.note(f"{text} {job.settings}")
        elif run != self._run:
            self._say(f"Going on with run {run}, at its request {step + 1}.")
        self._run = run
        return _Joined(job, site, record)

    @staticmethod
    def _require_unbroken(record: OpenJob, n_answers: int) -> None:
        """Begun anew, a run could get other answers under the same masks."""
        if record.is_over or (record.was_answered and not n_answers):
            raise CheckpointError(
                f"The site has left this run for another, or a copy of its kit has served it. {_START_AFRESH}"
            )

    def _last_head(self) -> _Head | None:
        """A damaged record of another run must not stand in the way of a new one."""
        try:
            return self._journal.head()
        except CheckpointError:
            return None

    def _reply(self, site: Site, request: Request, step: int) -> tuple[Any, bytes]:
        """Two different answers to one step could be subtracted from each other, so a second must equal the first."""
        if step > len(self._journal):
            raise CheckpointError(f"The site has no record of this run's last rounds. {_START_AFRESH}")
        reply = write_reply(request, answer := site.answer(request))
        if step == len(self._journal):
            self._journal.append(digest(reply))
        elif self._journal[step] != digest(reply):
            raise Refusal(f"The request or the site's rows have changed since it last answered. {_START_AFRESH}")
        return answer, reply
