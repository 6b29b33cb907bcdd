"""The sites of a job that runs in this process."""

import hashlib
import secrets
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from relayforest.privacy.account import Account
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request
from relayforest.protocol.policy import OWN_PROCESS, JobTerms
from relayforest.protocol.pool import POOL, PooledSite
from relayforest.protocol.site import Site, secret_from
from relayforest.tables.rows import Rows
from relayforest.threads import Workers


def simulated_sites(
    parts: Mapping[str, Rows], seed: int, workers: Workers, terms: JobTerms | None = None
) -> dict[str, Site]:
    """The seed is stored in the model, so under noise nothing follows from it unless the job is a seeded trial."""
    terms, secret = terms or JobTerms(tuple(sorted(parts)), simulated=True), secret_from(seed)
    if terms.seeded_trial:  # with the same noise, two trials that differ by a row could be subtracted
        secret = hashlib.sha256(secret + repr(_checksums(parts)).encode()).digest()
    elif terms.budget is not None:
        secret = secrets.token_bytes(32)
    return {
        name: Site(name, rows, OWN_PROCESS, secret, workers, None, _account(name, secret), terms)
        for name, rows in parts.items()
    }


class Pool:
    """Answers as one site with the rows of all that take part in the federation's present training."""

    def __init__(self, sites: Mapping[str, Site], federation: Federation) -> None:
        self._sites, self._federation = sites, federation
        self._account = _account(POOL, next(iter(sites.values())).secret)
        self._pooled: tuple[object, PooledSite] | None = None

    def answer(self, request: Request) -> Any:
        training = names, held_out = tuple(self._federation.sites), self._federation.held_out
        if self._pooled is None or self._pooled[0] != training:
            self._pooled = training, PooledSite([self._sites[name].without(held_out) for name in names], self._account)
        return self._pooled[1].answer(request)


def _account(name: str, secret: bytes) -> Account:
    return Account(noise_key=hashlib.sha256(secret + name.encode()).digest())


def _checksums(parts: Mapping[str, Rows]) -> list[int]:
    """They change with any cell. Columns that the sites share, as parts of one table, are read once."""
    known: dict[int, int] = {}

    def checksum(part: Any) -> int:
        if isinstance(part, np.ndarray):
            return zlib.crc32(np.ascontiguousarray(part.astype(np.float64) if part.dtype.hasobject else part))
        fields = [value for value in vars(part).values() if isinstance(value, np.ndarray) or hasattr(value, "take")]
        if id(part) not in known:
            known[id(part)] = zlib.crc32(repr(list(map(checksum, fields))).encode())
        return known[id(part)]

    found = []
    for _, rows in sorted(parts.items()):
        columns = [rows.labels, rows.weights, rows.features.rows, *rows.features.stored.values()]
        found += [checksum(column) for column in columns if column is not None]
    return found
