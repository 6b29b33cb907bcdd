"""The sites of a job that runs in this process."""

import hashlib
import secrets
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from relayforest.data.binning import column_blocks, stack_numbers
from relayforest.data.rows import Rows
from relayforest.data.table import Column, Levels, Numbers, Table
from relayforest.privacy.account import Account
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request
from relayforest.protocol.policy import OWN_PROCESS, JobTerms
from relayforest.protocol.pool import POOL, PooledSite
from relayforest.protocol.site import Site, secret_from
from relayforest.threads import Workers
from relayforest.trees.chance import scramble_all


def simulated_sites(
    parts: Mapping[str, Rows], seed: int, workers: Workers, terms: JobTerms | None = None
) -> dict[str, Site]:
    """The seed is stored in the model, so under noise nothing follows from it unless the job is a seeded run."""
    terms, secret = terms or JobTerms(tuple(sorted(parts)), simulated=True), secret_from(seed)
    if terms.seeded_trial:  # with the same noise, two runs that differ by a row could be subtracted
        secret = hashlib.sha256(secret + _checksum(parts, workers)).digest()
    elif terms.budget is not None:
        secret = secrets.token_bytes(32)
    return {
        name: Site(name, rows, OWN_PROCESS, secret, workers, None, _account(name, secret), terms)
        for name, rows in parts.items()
    }


class Pool:
    """Answers as one site with the rows of all that take part in a request's training."""

    def __init__(self, sites: Mapping[str, Site], federation: Federation) -> None:
        self._sites, self._federation = sites, federation
        self._account = _account(POOL, next(iter(sites.values())).secret)
        self._pooled: tuple[object, PooledSite] | None = None

    def answer(self, request: Request) -> Any:
        with self._federation.without(request.held_out):
            training = names, held_out = tuple(self._federation.sites), request.held_out
        if self._pooled is None or self._pooled[0] != training:
            self._pooled = training, PooledSite([self._sites[name].without(held_out) for name in names], self._account)
        return self._pooled[1].answer(request)


def _account(name: str, secret: bytes) -> Account:
    return Account(noise_key=hashlib.sha256(secret + name.encode()).digest())


def _checksum(parts: Mapping[str, Rows], workers: Workers) -> bytes:
    """A hash of all cells, which ignores how they are stored. A table that sites share is read once."""
    outcomes, first = np.zeros(3, np.uint64), 1
    tables: dict[int, tuple[Table, np.ndarray]] = {}  # with a factor for each stored row
    for _, rows in sorted(parts.items()):
        table, labels = rows.features, rows.labels
        factors = scramble_all(np.arange(first, first := first + table.n_rows)).view(np.uint64) | np.uint64(1)
        own = labels.columns()
        own += [] if rows.weights is None else [Numbers(rows.weights.astype(np.float32))]
        outcomes[: len(own)] += np.array([_as_integers(column) @ factors for column in own])
        if id(table.stored) not in tables:
            n_stored = len(next(iter(table.stored.values())).missing()) if table.stored else table.n_rows
            tables[id(table.stored)] = Table(table.stored, n_stored), np.zeros(n_stored, np.uint64)
        np.add.at(tables[id(table.stored)][1], np.arange(table.n_rows) if table.rows is None else table.rows, factors)
    cells = [_sum_of_cells(table, factors, workers) for table, factors in tables.values()]
    return outcomes.tobytes() + np.array(cells, np.uint64).sum().tobytes()


def _sum_of_cells(table: Table, factors: np.ndarray, workers: Workers) -> np.uint64:
    numbers = [name for name, column in table.stored.items() if isinstance(column, Numbers)]
    sums = [_as_integers(column) @ factors for column in table.stored.values() if isinstance(column, Levels)]

    def of_block(block: slice) -> np.uint64:
        return np.einsum("ij,j->i", _bits_of(stack_numbers(table, numbers[block])), factors).sum()

    return np.array(sums + workers.map(of_block, column_blocks(len(numbers), table.n_rows, workers)), np.uint64).sum()


def _as_integers(column: Column) -> np.ndarray:
    if isinstance(column, Levels):
        hashes = [zlib.crc32(name.encode(errors="replace")) for name in column.names]
        return np.array([*hashes, 0], np.uint64)[column.codes]
    return _bits_of(column.values)


def _bits_of(values: np.ndarray) -> np.ndarray:
    # All NaNs hash alike. Bytes are swapped, since integers differ in the high ones, which a product would lose.
    return np.fmax(values, -np.inf, dtype=np.float64).view(np.uint64).byteswap(inplace=True)
