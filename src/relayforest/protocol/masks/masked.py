"""Masked sums: the coordinator learns the total over the sites, and no site's part of it."""

import hashlib
from collections.abc import Collection
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from relayforest.errors import ProtocolError
from relayforest.limits import MAX_SITES
from relayforest.packing import pack, require
from relayforest.privacy import cells, masks
from relayforest.protocol.masks.keys import Key, keys_for_total, keys_from_kits, learn_keys
from relayforest.protocol.messages import Request, Sum, check_names
from relayforest.protocol.policy import Basis, JobTerms
from relayforest.protocol.row_sums import digest_at
from relayforest.protocol.site import Site

MAX_REPLY_CELLS = 1 << 23  # in one reply


class Covered(NamedTuple):
    content: bytes  # a checksum of eight bytes, then the cells
    under: np.ndarray | None = None  # the cells without masks, for the site's own log


class Masked(Request, frozen=True, eq=False):
    """Some cells of the answer to `counts`. The masks are derived from the whole request, and so never reused."""

    discloses: ClassVar[str] = "A sum, under masks that cancel only in the total over the sites."
    basis: ClassVar[Basis] = "free"  # `counts` has its own
    reply_type: ClassVar[Any] = bytes
    compress_reply: ClassVar[bool] = False

    counts: Sum
    sites: tuple[str, ...]  # all that are in the total
    bits: int
    first_cell: int
    n_cells: int
    new_keys: dict[str, Key]  # empty once the sites have been sent them
    certificates: dict[str, bytes] = msgspec.field(default_factory=dict)  # where kits' keys stand in for fresh ones

    def check(self) -> None:
        check_names(self.sites, "sites", MAX_SITES, least=2)
        require(not self.certificates or {*self.certificates} == {*self.sites}, "the certificates do not fit")
        require(0 < self.bits <= cells.MAX_BITS, "the cells' width is out of range")
        require(0 < self.n_cells <= MAX_REPLY_CELLS, "the number of cells is out of range")
        require(0 <= self.first_cell <= self.counts.size() - self.n_cells, "the cells are out of range")

    def serve(self, site: Site) -> Covered:
        site = self.counts.admitted(site, self.held_out)
        private, public, purpose = self._keys(site)
        values = self.counts.part(site, self.sites, range(self.first_cell, self.first_cell + self.n_cells))
        checksum, narrow = cells.checksum(values), values.astype(cells.cell_type(self.bits))
        try:
            masks.add_masks([checksum, narrow], site.name, private, public, purpose)
        except ValueError:
            raise ProtocolError(f"Site {site.name!r} cannot mask its counts: a key is bad.") from None
        return Covered(checksum.tobytes() + cells.to_bytes(narrow, self.bits), values)

    def _keys(self, site: Site) -> tuple[bytes, dict[str, bytes], bytes]:
        """The private key, the public keys, and the hash from which the masks are derived."""
        if self.certificates:  # these keys outlast the job, so the masks also depend on the run, which begins only once
            purpose = hashlib.sha256(pack((self._digest(site), site.terms, site.account.recall("run")))).digest()
            return *keys_from_kits(site, self.certificates, self.counts, purpose), purpose
        learn_keys(site, self.new_keys)
        keys = keys_for_total(site, self.sites, self.counts)
        purpose = hashlib.sha256(pack((self._digest(site), site.terms, keys))).digest()
        return site.account.key, {name: key.public for name, key in keys.items()}, purpose

    def _digest(self, site: Site) -> bytes:
        """A hash of all fields but the keys and certificates, which change when a certificate is renewed."""
        others = msgspec.structs.replace(self, counts=None, new_keys={}, certificates={})
        return digest_at(site, self.counts) + pack(others)

    def store_reply(self, reply: Covered) -> bytes:
        return reply.content

    def read_reply(self, stored: bytes) -> Covered:
        require(len(stored) == 8 + cells.n_bytes(self.n_cells, self.bits), "its cells do not fit the request")
        return Covered(stored)

    def total(self, replies: Collection[Covered]) -> np.ndarray | None:
        """As int64. None if a cell has overflowed, or the masks do not cancel."""
        parts = (cells.from_bytes(reply.content[8:], self.n_cells, self.bits) for reply in replies)
        total = cells.values_of(reduce(np.add, parts), self.bits, self.counts.signed)
        checksum = np.frombuffer(b"".join(reply.content[:8] for reply in replies), "<u8").sum()
        return total if cells.checksum(total)[0] == checksum else None

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return False  # it is admitted as the sum that it carries
