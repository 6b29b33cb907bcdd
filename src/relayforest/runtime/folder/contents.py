"""What a carried file holds, for the person who has to let it out or in."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from relayforest.packing import pack, unpack
from relayforest.protocol.jobs.job import Delivery
from relayforest.protocol.wire.allowed import ALLOWED
from relayforest.protocol.wire.codec import RequestReader, RequestWriter, inflate
from relayforest.runtime.folder.sealed import Address, BadFile, SealedFile
from relayforest.runtime.parties import PartyError
from relayforest.runtime.parties.envelopes import Answer, Ask, Refused, unseal
from relayforest.runtime.parties.identity import Identity
from relayforest.runtime.parties.kits import read_card
from relayforest.runtime.parties.sent_log import SentLog, in_words


@dataclass(frozen=True)
class Contents:
    address: Address
    in_words: str
    held: Any = None  # all that the file holds, as lists, dicts, texts, numbers, arrays and bytes
    logged: Any = None  # the site's own record of an answer, which has the numbers without their masks

    def texts(self) -> list[str]:
        return list(dict.fromkeys(part for part in _parts(self.held) if isinstance(part, str)))

    def n_numbers(self) -> int:
        return sum(np.size(part) for part in _parts(self.held) if isinstance(part, int | float | np.ndarray))

    def n_opaque_bytes(self) -> int:
        return sum(len(part) for part in _parts(self.held) if isinstance(part, bytes))


def contents_of(path: Path, kit: Path, log: SentLog) -> Contents:
    name, identity = read_card(kit).name, Identity.of_kit(kit)
    try:
        file = SealedFile.at(path, identity)
        message = unseal(file.message(identity, name), Ask | Answer | Refused, "The file's sender")
    except BadFile as error:
        raise PartyError(f"Cannot read {path}. {error}") from None
    if isinstance(message, Refused):
        return Contents(file.address, "That the site refuses the request, and its reason.", message.reason)
    if isinstance(message, Answer):
        reply = message.reply
        with suppress(ValueError):  # masked numbers are not compressed
            reply = inflate(reply)
        held = [_plain(reply), _plain(inflate(message.greeting))] if message.greeting else _plain(reply)
        return Contents(file.address, message.in_words, held, log.numbers_of(message.reply, message.n_parts))
    request = RequestReader(file.address.site, ALLOWED).read(message.request)
    held = _plain(pack({"job": message.job, "request": RequestWriter().fields(request)}))
    if isinstance(request, Delivery):
        return Contents(file.address, f"The finished {request.noun}, for the site to keep.", held)
    asks = "The job's settings, what the sites have built so far, and a request. The answer will hold this:"
    return Contents(file.address, f"{asks} {in_words(request)}", held)


def _plain(packed: bytes) -> Any:
    def with_arrays(value: Any) -> Any:
        match value:
            case [str(), list(), bytes()]:
                with suppress(ValueError):
                    return unpack(msgspec.msgpack.encode(value), np.ndarray)
            case dict():
                return {key: with_arrays(part) for key, part in value.items()}
        return list(map(with_arrays, value)) if isinstance(value, list) else value

    return with_arrays(msgspec.msgpack.decode(packed))


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for part in chain(*value.items()) if isinstance(value, dict) else value:
            yield from _parts(part)
    else:
        yield value
