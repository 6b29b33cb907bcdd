"""Masked sums: the coordinator learns the total over the sites, and no site's part of it."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from relayforest.errors import ProtocolError, Refusal, RelayForestError
from relayforest.limits import MAX_SITES
from relayforest.packing import require
from relayforest.privacy import cells, masks
from relayforest.protocol.counts import Counts
from relayforest.protocol.federation import Federation, SumBlocked
from relayforest.protocol.messages import Request, Steps, Sum
from relayforest.protocol.policy import LEAST_SITES, Basis, JobTerms
from relayforest.protocol.row_sums import RowSum
from relayforest.protocol.site import Site
from relayforest.protocol.wire.codec import content_digest

MOST_CELLS = 1 << 23  # in one reply
_CELLS_A_ROUND = 1 << 26  # in all its replies, which the coordinator holds at once
_MOST_DEVIATIONS = 7  # of noise that a cell has room for


class Key(msgspec.Struct, frozen=True):
    public: bytes
    may_be_seen: bool  # the site allows its own counts to become known


class OfferKey(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = "The public key for this job's masks."
    basis: ClassVar[Basis] = "free"
    reply_type: ClassVar[Any] = Key

    def answer(self, site: Site) -> Key:
        return Key(masks.public_key(site.account.key), site.policy.unmasked)

    def read_reply(self, stored: Key) -> Key:
        require(len(stored.public) == masks.KEY_BYTES, "its key has the wrong length")
        return stored


class Covered(NamedTuple):
    content: bytes  # a checksum of eight bytes, then the cells
    under: np.ndarray | None = None  # the cells without masks, for the site's own log


class Masked(Request, frozen=True, eq=False):
    """Some cells of the answer to `counts`, under masks that follow from all of this request and serve no other."""

    discloses: ClassVar[str] = "A sum, under masks that cancel only in the total over the sites."
    basis: ClassVar[Basis] = "free"  # `counts` has its own
    reply_type: ClassVar[Any] = bytes
    compress_reply: ClassVar[bool] = False

    counts: Sum
    keys: dict[str, bytes]  # of every site in the total
    bits: int
    first_cell: int
    n_cells: int

    def check(self) -> None:
        keys = self.keys.values()
        require(len(set(keys)) == len(keys) <= MAX_SITES and {*map(len, keys)} == {masks.KEY_BYTES}, "a key is bad")
        require(0 < self.bits <= cells.MOST_BITS, "the cells' width is out of range")
        require(0 < self.n_cells <= MOST_CELLS, "the number of cells is out of range")
        require(0 <= self.first_cell <= self.counts.size() - self.n_cells, "the cells are out of range")

    def serve(self, site: Site) -> Covered:
        site = self.counts.admitted(site, self.held_out)
        if self.keys.get(site.name) != masks.public_key(site.account.key):
            raise Refusal(f"Site {site.name!r} no longer has the key with which the job began. Start the job afresh.")
        site.policy.require_cover(len(self.keys))
        values = self.counts.part(site, len(self.keys), range(self.first_cell, self.first_cell + self.n_cells))
        checksum, narrow = cells.checksum(values), values.astype(cells.cell_type(self.bits))
        try:
            masks.add_masks([checksum, narrow], site.name, site.account.key, self.keys, content_digest(self))
        except ValueError:
            raise ProtocolError(f"Site {site.name!r} cannot mask its counts: a key is bad.") from None
        return Covered(checksum.tobytes() + cells.to_bytes(narrow, self.bits), values)

    def store_reply(self, reply: Covered) -> bytes:
        return reply.content

    def read_reply(self, stored: bytes) -> Covered:
        require(len(stored) == 8 + cells.n_bytes(self.n_cells, self.bits), "its cells do not fit the request")
        return Covered(stored)

    def total(self, replies: Collection[Covered]) -> np.ndarray | None:
        """As int64. None if a cell has run over, or the masks do not cancel."""
        parts = (cells.from_bytes(reply.content[8:], self.n_cells, self.bits) for reply in replies)
        total = cells.values_of(reduce(np.add, parts), self.bits, self.counts.signed)
        checksum = np.frombuffer(b"".join(reply.content[:8] for reply in replies), "<u8").sum()
        return total if cells.checksum(total)[0] == checksum else None


class MaskedFederation(Federation):
    """Never sums one quantity over two sets of sites: the difference would be the answer of the site that left."""

    def __init__(self, sites: Iterable[str], min_sites: int | None = None, terms: JobTerms | None = None) -> None:
        super().__init__(sites, min_sites, terms)
        self._keys: dict[str, Key] = {}
        self._asked: dict[str, set[str]] = defaultdict(set)  # every site that was asked for each quantity

    def total(self, request: Sum, largest: int | None = None) -> Steps[Counts]:
        yield from self._gather_keys()
        parts = [Counts.of_pairs([])]
        for first, values in (yield from self._total(request, largest, Counts.of_dense)):
            parts.append(Counts(values.cells + first, values.values))
        return Counts(*map(np.concatenate, zip(*parts, strict=True)))

    def real_total(self, request: RowSum) -> Steps[np.ndarray]:
        yield from self._gather_keys()
        step = request.step(len(self.sites))
        largest = (request.largest + _MOST_DEVIATIONS * self.deviation(request.noise)) / step + len(self.sites)
        parts = yield from self._total(request, math.ceil(min(largest, 2.0**62)), lambda values: values * float(step))
        return np.concatenate([np.empty(0), *(values for _, values in parts)])

    def _gather_keys(self) -> Steps[None]:
        self._keys |= yield from self.ask({site: OfferKey() for site in self.sites if site not in self._keys})

    def _total(self, request: Sum, largest: int | None, convert: Any) -> Steps[list[tuple[int, Any]]]:
        bits = cells.MOST_BITS if largest is None else max(largest, 1).bit_length() + request.signed
        while True:
            self._check_enough(self.sites)
            asked = [self._asked[quantity] for quantity in request.quantities()]
            if exposed := self._unwilling(set().union(*asked).difference(self.sites)):
                raise SumBlocked(
                    f"Site {exposed[0]!r} is lost, and going on without it would give its own counts away: they are "
                    "the difference between the totals with and without it. Resume when it is back."
                )
            # From here on, not only once all have answered: a reply that comes late still completes the total.
            for sites in asked:
                sites.update(self.sites)
            if (parts := (yield from self._parts(request, bits, convert))) is not None:
                return parts
            if request.own_basis() == "noisy":
                raise SumBlocked(
                    f"Site {self.lost[-1]!r} is lost, and the privacy budget does not pay for the same total again "
                    "without it. Resume when it is back."
                )

    def _parts(self, request: Sum, bits: int, convert: Any) -> Steps[list[tuple[int, Any]] | None]:
        """The first cell and the total of each part. None if a site is lost on the way."""
        keys = {site: self._keys[site].public for site in self.sites}
        parts, size, step = [], request.size(), min(MOST_CELLS, _CELLS_A_ROUND // len(keys))
        for first in range(0, size, step):
            while True:
                masked = Masked(request, keys, bits, first, min(step, size - first))
                replies = yield from self.ask_all(masked)
                if len(replies) < len(keys):
                    return None
                if (total := masked.total(replies.values())) is not None:
                    break
                if bits == cells.MOST_BITS:
                    raise ProtocolError("The sites' masked counts give no total: their masks do not cancel.")
                bits = min(2 * bits + 8, cells.MOST_BITS)
            parts.append((first, convert(total)))
        return parts

    def _n_hiding(self) -> int:
        return len(self.sites)

    def _lose(self, site: str, reason: str) -> None:
        if self._min_sites is not None:
            self._check_enough({*self.sites} - {site}, f"Site {site!r} is lost. ")
        super()._lose(site, reason)

    def _unwilling(self, sites: Iterable[str]) -> list[str]:
        return sorted(site for site in sites if site in self._keys and not self._keys[site].may_be_seen)

    def _check_enough(self, sites: Collection[str], cause: str = "") -> None:
        if len(sites) < LEAST_SITES and (exposed := self._unwilling(sites)):
            raise RelayForestError(
                f"{cause}Masks hide a site only in a total over {LEAST_SITES} or more, not over {len(sites)}. "
                f"Run the job with more sites, or ask site {exposed[0]!r} to consent with --allow-unmasked."
            )
