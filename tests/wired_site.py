"""A site behind the wire's bytes and checks, without a network."""

from collections.abc import Iterable
from typing import Any

from relayforest.protocol.messages import Request
from relayforest.protocol.site import Site
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import RequestReader, RequestWriter, inflate, read_reply, write_reply


class WiredSite:
    """Stands in for a site in `local.carry`, and passes each request and reply through its bytes and checks."""

    def __init__(self, site: Site, allowed: Iterable[type[Request]] = ALLOWED) -> None:
        self.site = site
        self._writer, self._reader = RequestWriter(), RequestReader(site.name, allowed)
        self.received: list[bytes] = []  # both without compression, so that they can be searched
        self.sent: list[bytes] = []

    def answer(self, request: Request) -> Any:
        asked = self._writer.write(request)
        as_read = self._reader.read(asked)
        answered = write_reply(as_read, self.site.answer(as_read))
        self.received.append(inflate(asked))
        self.sent.append(inflate(answered) if request.compress_reply else answered)
        return read_reply(request, answered, self.site.name)
