"""Requests and replies as bytes. Each end checks all that it reads, and takes only the requests that are listed.

A request's field may be a `Batch`, a `Forest` or a tuple of them, another request, or anything that `pack` takes.
Of a batch, only what the site lacks is sent: for the trees in the request's `ids`, or else for all. Each of a
validation's trainings has a batch of its own.
"""

import hashlib
import zlib
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any, get_args, get_origin

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.errors import ProtocolError, Refusal, RelayForestError
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_MESSAGE_BYTES
from relayforest.packing import pack, require, unpack
from relayforest.protocol.messages import Request
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.wire.mirror import BatchUpdate, Digested, ForestUpdate, Received, Sent
from relayforest.study.folds import ByTraining, HeldOut


class OutOfStep(RelayForestError):
    """The site lacks what the request builds on. Send it again through a new `RequestWriter`."""


class _Fields(msgspec.Struct, frozen=True, array_like=True):
    kind: str
    values: list[msgspec.Raw]


class _Message(msgspec.Struct, frozen=True, array_like=True):
    follows: bytes  # the hash of the message before it; empty if it builds on none
    request: _Fields


class RequestWriter:
    """The coordinator's end towards one site. The site must read everything that it writes, in order."""

    def __init__(self, mirror: type[Sent] = Sent) -> None:
        self._mirror, self._sent, self._last = mirror, ByTraining[Sent](), b""

    def write(self, request: Request) -> bytes:
        content = pack(_Message(self._last, self.fields(request)))
        self._last = _short_hash(content)
        return _deflated(content)

    def fields(self, request: Request, held_out: HeldOut = None) -> _Fields:
        """`held_out` is that of a request which holds this one."""
        values, held_out = [], request.held_out or held_out
        for name, kind in _fields_of(type(request)).items():
            value = getattr(request, name)
            if kind is Batch:
                value = self._sent_for(held_out).batch_update(
                    value, getattr(request, "ids", np.arange(len(value.trees)))
                )
            elif kind is Forest:
                [value] = self._sent_for(held_out).forest_updates((value,))
            elif kind == tuple[Forest, ...]:
                value = self._sent_for(held_out).forest_updates(value)
            elif _is_request(kind):
                value = self.fields(value, held_out)
            elif _are_requests(kind):
                value = [self.fields(part, held_out) for part in value]
            values.append(msgspec.Raw(pack(value)))
        return _Fields(type(request).__name__, values)

    def _sent_for(self, held_out: HeldOut) -> Sent:
        return self._sent.get(held_out, self._mirror)


class RequestReader:
    """A site's end. Whether its owner allows a request that is well formed is for `Site.answer` to say."""

    def __init__(self, site: str, allowed: Iterable[type[Request]]) -> None:
        self._site = site
        self._kinds = {kind.__name__: kind for kind in allowed}
        self._received, self._last = ByTraining[Received](), b""

    def read(self, data: bytes) -> Request:
        try:
            content = inflate(data)
            message = unpack(content, _Message)
            if not message.follows:
                self._received = ByTraining()
            elif message.follows != self._last:
                raise OutOfStep("The site has lost the trees that it was sent.")
            self._last = b""  # so that nothing builds on a message that fails halfway
            request = self._request(message.request, Request, None)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"The coordinator sent a malformed request: {_brief(error)}.") from None
        self._last = _short_hash(content)
        return request

    def _request(self, fields: _Fields, base: type[Request], held_out: HeldOut) -> Request:
        if (kind := self._kinds.get(fields.kind)) is None or not issubclass(kind, base):
            raise Refusal(f"Site {self._site!r} answers no request of the kind {fields.kind[:40]!r}.")
        wanted = _fields_of(kind)
        require(len(fields.values) == len(wanted), "it has the wrong number of fields")
        raws = dict(zip(wanted, fields.values, strict=True))
        held_out = self._value(raws["held_out"], HeldOut, None) or held_out
        request = kind(**{name: self._value(raws[name], wanted[name], held_out) for name in wanted})
        request.check()
        request.check_common()
        return request

    def _value(self, raw: Any, kind: Any, held_out: HeldOut) -> Any:
        if kind is Batch:
            return self._received_for(held_out).batch(unpack(raw, BatchUpdate))
        if kind is Forest:
            return self._received_for(held_out).forests([unpack(raw, ForestUpdate)])[0]
        if kind == tuple[Forest, ...]:
            return self._received_for(held_out).forests(unpack(raw, list[ForestUpdate]))
        if _is_request(kind):
            return self._request(unpack(raw, _Fields), kind, held_out)
        if _are_requests(kind):
            return tuple(self._request(part, get_args(kind)[0], held_out) for part in unpack(raw, list[_Fields]))
        value = unpack(raw, kind)
        if isinstance(value, Schema):
            value.check()
        return value

    def _received_for(self, held_out: HeldOut) -> Received:
        return self._received.get(held_out, lambda: Received(self._site))


def content_digest(request: Request) -> bytes:
    """A hash of all that a request holds, including the parts that a site was sent earlier."""
    return hashlib.sha256(pack(RequestWriter(Digested).fields(request))).digest()


def write_reply(request: Request, reply: Any) -> bytes:
    content = pack(request.store_reply(reply))
    return zlib.compress(content, 1) if request.compress_reply else content


def read_reply(request: Request, data: bytes, site: str) -> Any:
    try:
        return request.read_reply(unpack(inflate(data) if request.compress_reply else data, request.reply_type))
    except ValueError as error:
        raise ProtocolError(f"Site {site!r} sent a malformed reply: {_brief(error)}.") from None


@lru_cache(maxsize=1)
def _deflated(content: bytes) -> bytes:
    """Cached, since most rounds send every site the same."""
    return zlib.compress(content, 1)


def inflate(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    try:
        content = stream.decompress(data, MAX_MESSAGE_BYTES)
    except zlib.error:
        raise ValueError("it cannot be unpacked") from None
    require(stream.eof, f"it is cut off, or larger than the limit of {MAX_MESSAGE_BYTES:,} bytes")
    return content


@cache
def _fields_of(kind: type[Request]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(kind)}


def _is_request(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Request)


def _are_requests(kind: Any) -> bool:
    return get_origin(kind) is tuple and _is_request(get_args(kind)[0])


def _short_hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def _brief(error: Exception) -> str:
    return str(error)[:200].rstrip(".")
