"""The wrapping of each of the protocol's messages, which names its run and step so that a run can be resumed."""

from typing import Annotated, Any

import msgspec

import relayforest
from relayforest.errors import ProtocolError
from relayforest.limits import MAX_MESSAGE_BYTES
from relayforest.runtime.parties import PartyError

LONGEST_REASON = 2000
RunId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class _Envelope(msgspec.Struct, frozen=True, tag=True):
    pass


class Ask(_Envelope, frozen=True):
    run: RunId
    step: Annotated[int, msgspec.Meta(ge=0)]  # how many requests of this run the site has answered
    request: bytes
    job: dict[str, Any] | None  # `Job.as_dict`, with the first request since either end started


class Answer(_Envelope, frozen=True):
    reply: bytes
    in_words: str = ""  # what it discloses, for whoever inspects a carried file
    greeting: bytes = b""  # with a site's first reply in a masked job: its answer to `OfferKey`
    n_parts: int = 1  # the answers that `reply` holds


class Refused(_Envelope, frozen=True):
    reason: Annotated[str, msgspec.Meta(max_length=LONGEST_REASON)]


class Resend(_Envelope, frozen=True):
    """The site has started anew, and lacks the job and what earlier requests sent."""


class _Sealed(msgspec.Struct, array_like=True):
    """Every release must be able to read this much, to report a mismatch of versions."""

    version: Annotated[str, msgspec.Meta(max_length=40)]
    envelope: msgspec.Raw


def seal(envelope: _Envelope) -> bytes:
    return _within_limit(msgspec.msgpack.encode([relayforest.__version__, envelope]))


def unseal(sealed: bytes, expected: Any, sender: str) -> Any:
    try:
        outer = msgspec.msgpack.decode(_within_limit(sealed), type=_Sealed)
        if outer.version != relayforest.__version__:
            raise PartyError(
                f"{sender} has relayforest {outer.version}, and the other end {relayforest.__version__}. "
                "Install the same version at both."
            )
        return msgspec.msgpack.decode(outer.envelope, type=expected)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        raise ProtocolError(f"{sender} sent a malformed message.") from None


def _within_limit(sealed: bytes) -> bytes:
    if len(sealed) > MAX_MESSAGE_BYTES:
        raise ProtocolError(f"A message is larger than the limit of {MAX_MESSAGE_BYTES:,} bytes. Use fewer trees.")
    return sealed
