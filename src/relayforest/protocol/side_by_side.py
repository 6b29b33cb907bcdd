"""Several requests in one message, so that tasks which do not depend on each other share their trips."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import msgspec

from relayforest.packing import pack, require, unpack
from relayforest.protocol.messages import Failure, Request, Steps
from relayforest.protocol.policy import Basis, JobTerms
from relayforest.protocol.site import Site
from relayforest.study.folds import MAX_FOLDS


class SideBySide(Request, frozen=True, eq=False):
    """A site takes each part in turn, just as if it had come alone."""

    discloses: ClassVar[str] = "Several of the other answers at once, to save trips."
    basis: ClassVar[Basis] = "free"  # each part has its own
    reply_type: ClassVar[Any] = list[msgspec.Raw]
    may_be_joined: ClassVar[bool] = False

    parts: tuple[Request, ...]

    def check(self) -> None:
        require(
            1 < len(self.parts) <= MAX_FOLDS + 1 and self.held_out is None, "the number of requests is out of range"
        )
        require(all(part.may_be_joined for part in self.parts), "a request must come alone")

    def serve(self, site: Site) -> list[Any]:
        return list(map(site.answer, self.parts))

    def store_reply(self, reply: list[Any]) -> list[msgspec.Raw]:
        return [msgspec.Raw(pack(part.store_reply(own))) for part, own in zip(self.parts, reply, strict=True)]

    def read_reply(self, stored: list[Any]) -> list[Any]:
        require(len(stored) == len(self.parts), "its answers do not fit the requests")
        return [part.read_reply(unpack(own, part.reply_type)) for part, own in zip(self.parts, stored, strict=True)]

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return False  # it is admitted as the requests that it carries


def parts_of(request: Request) -> Sequence[Request]:
    return request.parts if isinstance(request, SideBySide) else [request]


def interleaved(tasks: Sequence[Steps[Any]]) -> Steps[list[Any]]:
    """The tasks' results. Each round holds the next requests of up to `MAX_FOLDS` tasks, in their order."""
    results, waiting, due = [None] * len(tasks), list(range(len(tasks))), dict[int, dict[str, Request]]()

    def advance(task: int, replies: Any) -> None:
        try:
            due[task] = tasks[task].send(replies)
        except StopIteration as end:
            results[task] = end.value
            due.pop(task, None)

    while True:
        while waiting and len(due) < MAX_FOLDS:
            advance(waiting.pop(0), None)
        if not due:
            return results
        sites = sorted({site for requests in due.values() for site in requests})
        asked = {site: {task: requests[site] for task, requests in due.items() if site in requests} for site in sites}
        replies = yield {site: _joined(own.values()) for site, own in asked.items()}
        parts = {
            site: dict(zip(own, _parted(replies[site], [*own.values()]), strict=True)) for site, own in asked.items()
        }
        for task, requests in list(due.items()):
            advance(task, {site: parts[site][task] for site in requests})


def _joined(requests: Iterable[Request]) -> Request:
    """A task may itself have joined several."""
    parts = tuple(part for request in requests for part in parts_of(request))
    return SideBySide(parts) if len(parts) > 1 else parts[0]


def _parted(reply: Any, requests: Sequence[Request]) -> list[Any]:
    if len(requests) == 1 or isinstance(reply, Failure):
        return [reply] * len(requests)
    answers = iter(reply)
    return [[next(answers) for _ in one.parts] if isinstance(one, SideBySide) else next(answers) for one in requests]
