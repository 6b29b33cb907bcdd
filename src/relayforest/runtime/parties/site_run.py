"""A job at a site: checks each request, answers it, and keeps what is needed to give the same answer again."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Union

import msgspec

from relayforest.errors import DataError, ProtocolError, Refusal, RelayForestError
from relayforest.files import write_whole
from relayforest.outcomes.columns import outcome_columns
from relayforest.protocol.jobs.bounds import require_bounded
from relayforest.protocol.jobs.job import Delivery, Job
from relayforest.protocol.masks.keys import OfferKey
from relayforest.protocol.messages import Request
from relayforest.protocol.side_by_side import parts_of
from relayforest.protocol.site import Identity, Site, secret_from
from relayforest.protocol.wire.allowed import ALLOWED, JOBS
from relayforest.protocol.wire.codec import OutOfStep, RequestReader, write_reply
from relayforest.runtime.parties.envelopes import LONGEST_REASON, Answer, Ask, Refused, Resend, seal, unseal
from relayforest.runtime.parties.journal import START_AFRESH, CheckpointError, Journal, digest
from relayforest.runtime.parties.ledger import Ledger, OpenJob
from relayforest.runtime.parties.sent_log import SentLog, in_words
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.runtime.parties.site_config import SiteConfig, fingerprint
from relayforest.threads import one_blas_thread

_DOES_NOT_FIT = "The site's table does not fit the job's columns or classes. Its operator sees why."


class _Head(msgspec.Struct, frozen=True):
    """Kept at the site until the job is done."""

    run: str
    job: dict[str, Any]
    secret: bytes
    rows: bytes  # their fingerprint


class _Joined(NamedTuple):
    job: Job
    site: Site
    record: OpenJob


class SiteRun:
    """Serves one job to its end. After a job that it refuses, or that is given up, it takes the next."""

    def __init__(
        self,
        name: str,
        config: SiteConfig,
        state: Path,
        log: SentLog,
        result_path: Callable[[str], Path],
        say: Callable[[str], None],
        seed: int | None = None,
        ledger: Path | None = None,
        identity: Identity | None = None,
    ) -> None:
        """`result_path` turns the result's default file name into a path."""
        self._name, self._config, self._log, self._say = name, config, log, say
        self._result_path = result_path
        self.on_result: Callable[[Site, Any, Path], None] | None = None  # called while the site has the job's secret
        self._fixed_secret = None if seed is None else secret_from(seed)
        self._journal = Journal(state / "run", _Head, bytes)  # the digest of each reply
        self._own_ledger, self._identity = ledger or state / "ledger", identity
        self._done = FolderShelf(state / "done")  # where each finished run's result went
        self._has_noise = False
        self._reader = RequestReader(name, ALLOWED)
        self._run = ""
        self._joined: _Joined | None = None
        self.result: tuple[Delivery, Path] | None = None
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
            reveals_rows = self._has_noise and isinstance(error, DataError)  # and no budget covers its text
            reason = _DOES_NOT_FIT if reveals_rows else self._config.without_paths(str(error))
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
            return Answer(write_reply(self.result[0], None))
        if ask.job is not None:
            job = _read_job(ask.job)
            self._joined, self._reader = None, RequestReader(self._name, ALLOWED)
            # The confirmation was lost, and the site has been started again since.
            if ask.run in self._done and isinstance(request := self._reader.read(ask.request), job.delivery):
                self._run, self.result = ask.run, (request, Path(os.fsdecode(self._done[ask.run])))
                return Answer(write_reply(request, None))
            self._has_noise = job.terms.budget is not None
            self._joined = self._join(ask.run, job, ask.step)
        if ask.run != self._run or self._joined is None:
            raise OutOfStep("This site does not know the job.")
        with self._joined.record.locked():
            return self._serve(self._joined, self._reader.read(ask.request), ask)

    def _serve(self, joined: _Joined, request: Request, ask: Ask) -> Answer:
        job, site, record = joined
        record.require_resumable(len(self._journal))
        require_bounded(site, job, request)
        answer, reply = self._reply(site, request, ask.step)
        record.note_answered()
        self._log.record(ask.run, ask.step, request, answer, reply)
        if isinstance(request, Delivery):
            request = request.corrected(self._name, self._config.study.rules)
            write_whole(path := self._result_path(f"{request.noun}-{ask.run}{request.suffix}"), request.file_content())
            if self.on_result:
                self.on_result(site, request.result, path)
            self.result, self._done[ask.run] = (request, path), os.fsencode(path)
            record.close()
            self._journal.discard()
            with suppress(RelayForestError, ValueError, ArithmeticError):  # an error would reveal something of the rows
                request.review(site)
        words, greeting = in_words(request), b""
        if site.terms.masked and not (self.result or ask.step):
            greeting = write_reply(offer := OfferKey(), key := site.answer(offer))
            self._log.record(ask.run, ask.step, offer, key, greeting)
            words += f"\n\nA first answer also holds this. {in_words(offer)}"
        return Answer(reply, words, greeting, len(parts_of(request)))

    def _join(self, run: str, job: Job, step: int) -> _Joined:
        try:
            last = self._journal.head()
        except CheckpointError:
            if step:
                raise
            last = None  # a damaged record of another run must not block a new one
        head = last if last and last.run == run else None
        if step and head is None:
            raise CheckpointError(f"The site has no record of this run. {START_AFRESH}")
        secret = head.secret if head else secrets.token_bytes(32)
        if self._fixed_secret and not self._has_noise:
            secret = self._fixed_secret
        ledger = Ledger(self._own_ledger, self._config.first_path)
        record = ledger.job(self._name, run)
        site = self._config.site_for(self._name, job, secret, record.account(), self._identity)
        now = _Head(run, job.as_dict(), secret, fingerprint(site.rows))
        with record.locked():
            record.require_resumable(len(self._journal) if head else 0)
            if head is None or (head != now and not len(self._journal)):  # the cause of a refusal may have been fixed
                if last:
                    ledger.job(self._name, last.run).close()
                self._journal.begin(now)
            elif head != now:
                what = "data have" if head.rows != now.rows else "--seed has" if head.secret != secret else "job has"
                raise CheckpointError(f"The site's {what} changed since the checkpoint. Put that back. {START_AFRESH}")
            if step == 0:
                site.account.note("run", run.encode())
        if head is None:
            about = f"a {job.delivery.noun}, with the {outcome_columns(job.outcome)}"
            self._say(text := f"Joined run {run} for {about}. Its sites are {', '.join(job.sites)}.")
            self._log.note(f"{text} {job.settings}")
        elif run != self._run:
            self._say(f"Going on with run {run}, at its request {step + 1}.")
        self._run = run
        return _Joined(job, site, record)

    def _reply(self, site: Site, request: Request, step: int) -> tuple[Any, bytes]:
        """Two different answers to one step could be subtracted from each other, so a second must equal the first."""
        if step > len(self._journal):
            raise CheckpointError(f"The site has no record of this run's last rounds. {START_AFRESH}")
        reply = write_reply(request, answer := site.answer(request))
        if step == len(self._journal):
            self._journal.append(digest(reply))
        elif self._journal[step] != digest(reply):
            raise Refusal(f"The request or the site's rows have changed since it last answered. {START_AFRESH}")
        return answer, reply


def _read_job(sent: dict[str, Any]) -> Job:
    try:
        return msgspec.convert(sent, Union[JOBS])  # noqa: UP007
    except msgspec.ValidationError:
        raise ProtocolError("The coordinator sent a malformed message, or an unknown kind of job.") from None
