"""The coordinator's side of masked sums."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from relayforest.errors import ProtocolError, RelayForestError
from relayforest.privacy import cells
from relayforest.protocol.counts import Counts
from relayforest.protocol.federation import Federation, SumBlocked
from relayforest.protocol.masks.keys import Key, OfferKey, exposed_sites
from relayforest.protocol.masks.masked import MAX_REPLY_CELLS, Masked
from relayforest.protocol.messages import Result, Steps, Sum
from relayforest.protocol.policy import LEAST_SITES, JobTerms
from relayforest.protocol.row_sums import RowSum
from relayforest.study.folds import sites_in

_CELLS_PER_ROUND = 1 << 26  # in all its replies, which the coordinator holds at once
_SPARE_BITS = 8
_MAX_SIGMAS = 7  # of noise, for which a cell has room


class MaskedFederation(Federation):
    """Never sums one quantity over two sets of sites: the difference would be the answer of the site that left."""

    def __init__(self, sites: Iterable[str], min_sites: int | None = None, terms: JobTerms | None = None) -> None:
        super().__init__(sites, min_sites, terms)
        self._keys: dict[str, Key] = {}
        # If the job's first request is a total, it is masked with the keys in these certificates.
        self.kit_certificates: Callable[[Iterable[str]], dict[str, bytes]] | None = None
        # Gives a site's signature with its present certificate: a job may outlast the one that it had.
        self.renewed: Callable[[str, bytes], bytes] = lambda site, signature: signature
        self._passed_on: set[str] = set()  # the sites whose keys have been sent to all others
        self._asked: dict[str, set[str]] = defaultdict(set)  # every site that was asked for each quantity

    def greeted(self, keys: Mapping[str, Key]) -> None:
        """Take the keys that came with the sites' first replies, which saves a round."""
        self._keys = {**keys, **self._keys}

    def total(self, request: Sum, largest: int | None = None) -> Steps[Counts]:
        yield from self._gather_keys()
        parts = [Counts.of_pairs([])]
        for first, values in (yield from self._total(request, largest, Counts.of_dense)):
            parts.append(Counts(values.cells + first, values.values))
        return Counts(*map(np.concatenate, zip(*parts, strict=True)))

    def real_total(self, request: RowSum) -> Steps[np.ndarray]:
        yield from self._gather_keys()
        step = request.step(len(self.sites))
        largest = (request.largest + _MAX_SIGMAS * self.sigma(request.noise)) / step + len(self.sites)
        parts = yield from self._total(request, math.ceil(min(largest, 2.0**62)), lambda values: values * float(step))
        return np.concatenate([np.empty(0), *(values for _, values in parts)])

    def may_have(self, rows: str) -> bool:
        return any(site not in self._keys or self._keys[site].people.get(rows, 1) for site in self.sites)

    def _gather_keys(self) -> Steps[None]:
        if not self._uses_kits():
            keys = yield from self.ask({site: OfferKey() for site in self.sites if site not in self._keys})
            self._keys = self._keys | keys

    def _uses_kits(self) -> bool:
        return self.kit_certificates is not None and not self._keys

    def _total(
        self, request: Sum, largest: int | None, convert: Callable[[np.ndarray], Result]
    ) -> Steps[list[tuple[int, Result]]]:
        bits = cells.MAX_BITS if largest is None else max(largest, 1).bit_length() + request.signed
        if self.terms.few_trips:  # an overflow would cost a trip
            bits = min(bits + _SPARE_BITS, cells.MAX_BITS)
        while True:
            if not self._uses_kits():
                self._check_enough(self.sites)
                self._check_hidden(request)
            asked = [self._asked[quantity] for quantity in request.quantities()]
            if exposed := self._not_consenting(set().union(*asked).difference(self.sites)):
                raise SumBlocked(
                    f"Site {exposed[0]!r} is lost, and going on without it would give its own counts away: they are "
                    "the difference between the totals with and without it. Resume when it is back."
                )
            # Recorded before the replies come, since a late reply would still complete the total.
            for sites in asked:
                sites.update(self.sites)
            if (parts := (yield from self._parts(request, bits, convert))) is not None:
                return parts
            if request.own_basis() == "noisy":
                raise SumBlocked(
                    f"Site {self.lost[-1]!r} is lost, and the privacy budget does not pay for the same total again "
                    "without it. Resume when it is back."
                )

    def _parts(
        self, request: Sum, bits: int, convert: Callable[[np.ndarray], Result]
    ) -> Steps[list[tuple[int, Result]] | None]:
        """The first cell and the total of each part. None if a site is lost on the way."""
        sites = tuple(self.sites)
        parts, size, step = [], request.size(), min(MAX_REPLY_CELLS, _CELLS_PER_ROUND // len(sites))
        for first in range(0, size, step):
            while True:
                new_keys = {} if self._passed_on.issuperset(sites) else self._keys_to_pass_on()
                certificates = self.kit_certificates(sites) if self.kit_certificates and not self._keys else {}
                masked = Masked(request, sites, bits, first, min(step, size - first), new_keys, certificates)
                self._passed_on.update(new_keys and sites)
                replies = yield from self.ask_all(masked)
                if len(replies) < len(sites):
                    return None
                if certificates:  # the sites' sizes have only now arrived
                    self._check_hidden(request)
                if (total := masked.total(replies.values())) is not None:
                    break
                if bits == cells.MAX_BITS:
                    raise ProtocolError("The sites' masked counts give no total: their masks do not cancel.")
                bits = min(2 * bits + 8, cells.MAX_BITS)
            parts.append((first, convert(total)))
        return parts

    def _keys_to_pass_on(self) -> dict[str, Key]:
        return {site: replace(key, signature=self.renewed(site, key.signature)) for site, key in self._keys.items()}

    def _n_sharing_noise(self) -> int:
        return len(self.sites)

    def _lose(self, site: str, reason: str) -> None:
        if self._min_sites is not None:
            self._check_enough({*self.sites} - {site}, f"Site {site!r} is lost. ")
        super()._lose(site, reason)

    def _not_consenting(self, sites: Iterable[str]) -> list[str]:
        """A site without a key has not consented, which matters only once it has been asked for a total.

        One that is left out of a validation's training consents by taking the job, before its key can have come.
        """
        asked, keys = set().union(*self._asked.values()).difference(sites_in(self.held_out)), self._keys
        return sorted(site for site in sites if (not keys[site].may_be_seen if site in keys else site in asked))

    def _check_hidden(self, request: Sum) -> None:
        keys = {site: self._keys[site] for site in self.sites}
        if exposed := exposed_sites(keys, request, self.terms.size_sigma):
            is_score = request.own_basis() == "scores"
            raise (SumBlocked if is_score else RelayForestError)(
                f"The other sites have too few {request.over} to hide site {exposed[0]!r}: a total would be nearly its "
                f"own. Add sites, or ask it to consent with {'--scores-by-site' if is_score else '--allow-unmasked'}."
            )

    def _check_enough(self, sites: Collection[str], cause: str = "") -> None:
        if len(sites) < LEAST_SITES and (exposed := self._not_consenting(sites)):
            raise RelayForestError(
                f"{cause}Masks hide a site only in a total over {LEAST_SITES} or more, not over {len(sites)}. "
                f"Run the job with more sites, or ask site {exposed[0]!r} to consent with --allow-unmasked."
            )
