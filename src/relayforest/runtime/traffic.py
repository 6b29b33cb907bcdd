"""Counting the rounds and bytes that a simulated job would send over a network."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from relayforest.packing import pack
from relayforest.protocol.messages import Request
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import RequestWriter, write_reply


class Traffic:
    """A `watch` for `local.train` and `local.carry`: the rounds, and the bytes that each site would send and get."""

    def __init__(self) -> None:
        self.rounds = self.requests = 0
        self.sent: Counter[str] = Counter()
        self.received: Counter[str] = Counter()
        self.slowest = 0  # the bytes, in and out, of each round's busiest site, added up
        self._writers: dict[str, RequestWriter] = defaultdict(RequestWriter)

    def __call__(self, requests: Mapping[str, Request], replies: Mapping[str, Any]) -> None:
        received = {site: len(self._writers[site].write(request)) for site, request in requests.items()}
        sent = {site: _reply_size(request, replies[site]) for site, request in requests.items()}
        self.rounds += 1
        self.requests += len(requests)
        self.received.update(received)
        self.sent.update(sent)
        self.slowest += max(received[site] + sent[site] for site in requests)


def _reply_size(request: Request, reply: Any) -> int:
    """A simulation may ask what no real site would answer."""
    return len(write_reply(request, reply) if type(request) in ALLOWED else pack(reply))
