"""Requests and replies as bytes. Each end checks all that it reads, and takes only the requests that are listed.

A request's field may be a `Batch` (of which the trees in the field `ids` are kept up, or else all), a `Forest` or
a tuple of them, another request, or anything that `pack` takes.
"""

import hashlib
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from relayforest.errors import ProtocolError, Refusal, RelayForestError
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_MESSAGE_BYTES
from relayforest.packing import pack, require, unpack
from relayforest.protocol.messages import Request
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.wire.mirror import BatchUpdate, ForestUpdate, Received, Sent
from relayforest.tables.schema import Schema


class Reply(NamedTuple):
    """How one kind of reply travels."""

    stored_as: Any  # a type that `unpack` takes
    read: Callable[[Any, Any], Any] = lambda request, stored: stored  # the reply, or ValueError if it does not fit
    store: Callable[[Any], Any] = lambda reply: reply
    compress: bool = True  # not worth the time for what looks random


class Form(NamedTuple):
    """What lets a kind of request cross. A check raises ValueError if it is malformed, or else a Refusal."""

    check: Callable[[Any], None]
    reply: Reply
    check_unwrapped: Callable[[Any], None] = lambda request: None  # unless it lies inside another request


Forms = Mapping[type[Request], Form]


class OutOfStep(RelayForestError):
    """The site lacks what the request builds on. Send it again through a new `RequestWriter`."""


class _Fields(msgspec.Struct, frozen=True, array_like=True):
    kind: str
    values: list[msgspec.Raw]


class _Message(msgspec.Struct, frozen=True, array_like=True):
    follows: bytes  # the mark of the message before it; empty if it builds on none
    request: _Fields


class RequestWriter:
    """The coordinator's end towards one site. The site must read everything that it writes, in order."""

    def __init__(self) -> None:
        self._sent, self._last = Sent(), b""

    def write(self, request: Request) -> bytes:
        content = pack(_Message(self._last, self._fields(request)))
        self._last = _mark(content)
        return zlib.compress(content, 1)

    def _fields(self, request: Request) -> _Fields:
        values = []
        for name, kind in _fields_of(type(request)).items():
            value = getattr(request, name)
            if kind is Batch:
                value = self._sent.batch_update(value, getattr(request, "ids", np.arange(len(value.trees))))
            elif kind is Forest:
                [value] = self._sent.forest_updates((value,))
            elif kind == tuple[Forest, ...]:
                value = self._sent.forest_updates(value)
            elif _is_request(kind):
                value = self._fields(value)
            values.append(msgspec.Raw(pack(value)))
        return _Fields(type(request).__name__, values)


class RequestReader:
    """A site's end. Whether its owner allows a request that is well formed is for `Site.answer` to say."""

    def __init__(self, site: str, forms: Forms) -> None:
        self._site, self._forms = site, forms
        self._kinds = {kind.__name__: kind for kind in forms}
        self._received, self._last = Received(site), b""

    def read(self, data: bytes) -> Request:
        try:
            content = inflate(data)
            message = unpack(content, _Message)
            if not message.follows:
                self._received = Received(self._site)
            elif message.follows != self._last:
                raise OutOfStep("The site has lost the trees that it was sent.")
            self._last = b""  # so that nothing builds on a message that fails halfway
            request = self._request(message.request, Request)
            self._forms[type(request)].check_unwrapped(request)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"The coordinator sent a malformed request: {_brief(error)}.") from None
        self._last = _mark(content)
        return request

    def _request(self, fields: _Fields, base: type[Request]) -> Request:
        if (kind := self._kinds.get(fields.kind)) is None or not issubclass(kind, base):
            raise Refusal(f"Site {self._site!r} answers no request of the kind {fields.kind[:40]!r}.")
        wanted = _fields_of(kind)
        require(len(fields.values) == len(wanted), "it has the wrong number of fields")
        request = kind(
            **{name: self._value(raw, wanted[name]) for name, raw in zip(wanted, fields.values, strict=True)}
        )
        self._forms[kind].check(request)
        return request

    def _value(self, raw: Any, kind: Any) -> Any:
        if kind is Batch:
            return self._received.batch(unpack(raw, BatchUpdate))
        if kind is Forest:
            return self._received.forests([unpack(raw, ForestUpdate)])[0]
        if kind == tuple[Forest, ...]:
            return self._received.forests(unpack(raw, list[ForestUpdate]))
        if _is_request(kind):
            return self._request(unpack(raw, _Fields), kind)
        value = unpack(raw, kind)
        if isinstance(value, Schema):
            value.check()
        return value


def write_reply(forms: Forms, request: Request, reply: Any) -> bytes:
    how = forms[type(request)].reply
    content = pack(how.store(reply))
    return zlib.compress(content, 1) if how.compress else content


def read_reply(forms: Forms, request: Request, data: bytes, site: str) -> Any:
    how = forms[type(request)].reply
    try:
        return how.read(request, unpack(inflate(data) if how.compress else data, how.stored_as))
    except ValueError as error:
        raise ProtocolError(f"Site {site!r} sent a malformed reply: {_brief(error)}.") from None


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


def _mark(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:8]


def _brief(error: Exception) -> str:
    return str(error)[:200].rstrip(".")
