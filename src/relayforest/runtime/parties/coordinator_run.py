"""A job at the coordinator: each round goes out over a carrier, and its replies into the checkpoint."""

import os
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Generic

import msgspec

import relayforest
from relayforest.digits import significant
from relayforest.errors import DataError, ProtocolError, Refusal, SettingsError, notice
from relayforest.protocol.coordinator import seeded
from relayforest.protocol.jobs.job import Job
from relayforest.protocol.masks.federation import MaskedFederation
from relayforest.protocol.masks.keys import OfferKey
from relayforest.protocol.messages import Failure, Request, Result, Steps
from relayforest.protocol.wire.codec import RequestWriter, read_reply
from relayforest.runtime.parties import PartyError
from relayforest.runtime.parties.carrying import Carrier, Heard
from relayforest.runtime.parties.envelopes import Answer, Ask, Refused, Resend, seal, unseal
from relayforest.runtime.parties.identity import have_mask_keys, mask_certificates, with_renewed_certificate
from relayforest.runtime.parties.journal import CheckpointError, Journal
from relayforest.runtime.parties.kits import Kit
from relayforest.runtime.parties.shelf import FolderShelf
from relayforest.study.study import NO_STUDY, Study
from relayforest.threads import one_blas_thread

Round = dict[str, tuple[bytes, bytes] | Failure]  # each site's reply, and its greeting if any

_MOST_RESENDS = 10  # in one round
_RETURN_SECONDS = 20  # for a site that still lacks the result to reconnect, after an interrupted delivery


class _Head(msgspec.Struct, frozen=True):
    version: str
    run: str
    job: dict[str, Any]  # as it was given, before a seed was drawn
    seed: int


class CoordinatorRun(Generic[Result]):
    """Resumes from the checkpoint in `state`, if there is one, by replaying its replies through the job.

    Where the messages are files in a `folder`, each request stands alone, since no process outlasts a round.
    """

    def __init__(
        self,
        job: Job[Result],
        state: Path,
        min_sites: int | None,
        timeout: float,
        restart: bool = False,
        saved: Result | None = None,
        folder: Path | None = None,
        kit: Kit | None = None,
    ) -> None:
        self._journal = Journal[_Head, Round](state / "checkpoint", _Head, Round)
        self._confirmed = FolderShelf(state / "checkpoint" / "confirmed")
        self._marks, self._folder = FolderShelf(state / "checkpoint" / "marks"), folder
        head = None if restart else self._head_to_resume(job)
        self.is_new = head is None
        if head is None:
            seed = seeded(job.settings).random_state or 0
            self._journal.begin(head := _Head(relayforest.__version__, secrets.token_hex(8), job.as_dict(), seed))
        _check_unchanged(head, job, self._marks.get("refused", b"").decode())
        self.name, self._timeout, self._min_sites = head.run, timeout, min_sites
        self.job = msgspec.structs.replace(job, settings=replace(job.settings, random_state=head.seed))
        self.runner = self.job.runner(min_sites, saved)
        if kit and isinstance(federation := self.runner.federation, MaskedFederation):
            federation.renewed = partial(with_renewed_certificate, kit)
            # A cohort is not bound to a number of trips, so with older kits it takes one more, for fresh keys.
            if job.terms.few_trips and (job.settings.exchanges or have_mask_keys(kit, job.sites)):
                federation.kit_certificates = partial(mask_certificates, kit)
        self.resumed_after = len(self._journal)
        self.rounds = 0
        self.bytes_to: Counter[str] = Counter()  # this and the next count from this start of the command
        self.bytes_from: Counter[str] = Counter()
        self._answered: Counter[str] = Counter()
        self._writers: dict[str, RequestWriter] = {}

    @property
    def was_delivered(self) -> bool:
        return "delivered" in self._marks

    def _head_to_resume(self, job: Job) -> _Head | None:
        if (head := self._journal.head()) is None:
            return None
        is_same = (head.version, head.job) == (relayforest.__version__, job.as_dict())
        if self.was_delivered:  # the command may be run once too often, which must not spend the sites' budgets again
            return head if is_same and self._marks["delivered"] == self._folder_path() else None
        return head if is_same or len(self._journal) or self._folder else None  # files may be on their way

    def _folder_path(self) -> bytes:
        return os.fsencode(self._folder.resolve()) if self._folder else b""

    @one_blas_thread()
    def compute(self, carrier: Carrier, after_round: Callable[[], None] = lambda: None) -> Result:
        """Replay the stored rounds, and ask the remaining ones."""
        steps = self.runner.steps()
        requests, result = self._advance(steps, None)
        while requests is not None:
            is_new = self.rounds >= len(self._journal)
            stored = self._ask(carrier, requests) if is_new else self._journal[self.rounds]
            requests, result = self._advance(steps, self._read(requests, stored))
            if is_new:  # only now, so that a round which raised an error is asked again
                self._journal.append(stored)
                self._marks.pop("refused", None)
            self.rounds += 1
            if is_new and requests is not None:
                after_round()
        return result

    def _advance(self, steps: Steps[Result], replies: Any) -> tuple[dict[str, Request] | None, Any]:
        """The next round's requests, or else the result."""
        try:
            return steps.send(replies), None
        except StopIteration as end:
            return None, end.value
        except (DataError, SettingsError):
            self._journal.discard()  # the same replies would fail in the same way
            raise

    def deliveries(self, result: Result) -> dict[str, bytes]:
        """The last message for each site, for a carrier that brings no confirmation back."""
        self._marks["delivered"] = self._folder_path()
        return {site: self._seal(site, self.job.delivery(result)) for site in self.runner.federation.sites}

    def hand_over(self, carrier: Carrier, result: Result) -> None:
        """Give each site the result and delete the checkpoint. Save the result first."""

        def note_confirmed(site: str, data: bytes) -> None:  # at once, since a site that has the result exits
            if isinstance(unseal(data, Answer | Refused | Resend, f"Site {site!r}"), Answer):
                self._confirmed[site] = b""

        delivery = self.job.delivery(result)
        requests = {site: delivery for site in self.runner.federation.sites if site not in self._confirmed}
        # A site whose confirmation was lost has exited. Any other is reconnecting, so a second attempt waits briefly.
        timeout = min(self._timeout, _RETURN_SECONDS) if "handing" in self._marks else self._timeout
        self._marks["handing"] = b""
        answers = self._exchange(carrier, requests, timeout, note_confirmed)
        self._journal.discard()
        for site in requests:
            if not isinstance(answer := answers.get(site), Answer):
                why = answer.reason if answer else "It did not answer."
                text = f"Site {site!r} has not confirmed that it has the {delivery.noun}. {why}"
                notice(f"{text} If it lacks the file, send it.")

    def _ask(self, carrier: Carrier, requests: Mapping[str, Request]) -> Round:
        stored = Round()
        if self.rounds == self.resumed_after:
            sites = self.runner.federation.sites
            absent = self._failures(carrier, set(sites) - carrier.gather(sites, self._timeout), "join")
            stored |= {site: absent[site] for site in absent if site in requests}
        due = {site: request for site, request in requests.items() if site not in stored}
        answers = self._exchange(carrier, due, self._timeout)
        for site, answer in answers.items():
            if isinstance(answer, Refused):
                self._marks["refused"] = (text := f"Site {site!r} refused: {answer.reason}").encode(errors="replace")
                raise Refusal(text)
            stored[site] = answer.reply, answer.greeting
        return stored | self._failures(carrier, requests.keys() - stored.keys(), "answer")

    def _failures(self, carrier: Carrier, sites: Collection[str], verb: str) -> Round:
        trouble = f" (NVFlare says: {carrier.trouble})" if carrier.trouble else ""
        fault = f"did not {verb} within {significant(self._timeout)} seconds{trouble}."
        if sites and self._min_sites is None:
            raise PartyError(
                f"Site{'s' * (len(sites) > 1)} {', '.join(map(repr, sorted(sites)))} {fault} "
                "Run the same command again to resume, with --min-sites if it may go on with fewer."
            )
        return dict.fromkeys(sites, Failure(f"it {fault}"))

    def _exchange(
        self, carrier: Carrier, requests: Mapping[str, Request], timeout: float, heard: Heard | None = None
    ) -> dict[str, Answer | Refused]:
        answers: dict[str, Answer | Refused] = {}
        for _ in range(_MOST_RESENDS):
            sealed = {site: self._seal(site, request) for site, request in requests.items()}
            came, again = carrier.exchange(sealed, timeout, heard), {}
            self.bytes_to.update({site: len(data) for site, data in sealed.items()})
            self.bytes_from.update({site: len(data) for site, data in came.items()})
            for site, data in sorted(came.items()):
                answer = unseal(data, Answer | Refused | Resend, f"Site {site!r}")
                if isinstance(answer, Resend):
                    again[site] = requests[site]
                    del self._writers[site]
                else:
                    answers[site] = answer
            if not (requests := again):
                return answers
        raise ProtocolError(f"Site {min(requests)!r} keeps losing what it is sent. Run again to resume.")

    def _seal(self, site: str, request: Request) -> bytes:
        if self._folder:
            self._writers.pop(site, None)
        job = None if site in self._writers else self.job.as_dict()
        content = self._writers.setdefault(site, RequestWriter()).write(request)
        return seal(Ask(self.name, self._answered[site], content, job))

    def _read(self, requests: Mapping[str, Request], stored: Round) -> dict[str, Any]:
        if stored.keys() != requests.keys():
            raise CheckpointError("The checkpoint is of another job. Start afresh with --restart.")
        self._answered.update(stored.keys())
        sent = {site: each for site, each in stored.items() if not isinstance(each, Failure)}
        if isinstance(federation := self.runner.federation, MaskedFederation):
            federation.greeted({site: read_reply(OfferKey(), key, site) for site, (_, key) in sent.items() if key})
        return stored | {site: read_reply(requests[site], reply, site) for site, (reply, _) in sent.items()}


def _check_unchanged(head: _Head, job: Job, refusal: str) -> None:
    if head.version != relayforest.__version__:
        raise CheckpointError(
            f"The unfinished run was begun by relayforest {head.version}. "
            "Finish it with that version, or start afresh with --restart."
        )
    before, now = (one | one["settings"] | {"settings": None} for one in (head.job, job.as_dict()))
    if not (names := [name for name in now if before.get(name) != now[name]]):
        return
    if "type" in names:
        changes = "it is another kind of job"
    elif "study" in names and NO_STUDY in (msgspec.convert(before["study"], Study), job.study):
        changes = "it has a study file, and --study is missing" if job.study == NO_STUDY else "it has no study file"
    else:
        changes = "; ".join(_change(name, before.get(name), now[name]) for name in names)
    if refusal:
        raise CheckpointError(
            f"The last job was refused and is unfinished, which blocks this one: {changes}. To give it up, add "
            f"--restart. What sites have spent on it stays spent.\n{refusal}"
        )
    raise CheckpointError(
        f"An unfinished job blocks this one: {changes}. Give its own command to resume it, or "
        "start afresh with --restart."
    )


def _change(name: str, before: Any, now: Any) -> str:
    if name == "study":
        keys = msgspec.convert(before, Study).differences(msgspec.convert(now, Study))
        return f"the study differs in {', '.join(keys)}"
    return f"{name} was {before!r}, not {now!r}"
