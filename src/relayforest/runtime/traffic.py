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
        self.rounds = 0
        self.sent: Counter[str] = Counter()
        self.received: Counter[str] = Counter()
        self._writers: dict[str, RequestWriter] = defaultdict(RequestWriter)

    def __call__(self, requests: Mapping[str, Request], replies: Mapping[str, Any]) -> None:
        self.rounds += 1
        for site, request in requests.items():
            self.received[site] += len(self._writers[site].write(request))
            self.sent[site] += _reply_size(request, replies[site])


def _reply_size(request: Request, reply: Any) -> int:
    """A simulation may ask what no real site would answer."""
    return len(write_reply(request, reply) if type(request) in ALLOWED else pack(reply))
