"""Several sums in one request, to save rounds."""

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar

import numpy as np

from relayforest.limits import MAX_CAUSES
from relayforest.packing import require
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import Noise, RowSum, RowTerms
from relayforest.protocol.site import Site
from relayforest.trees.nodes import pieces

_MAX_PARTS = MAX_CAUSES  # a formula has one for each


class SumsAtOnce(RowSum, frozen=True, eq=False):
    """Several vectors end to end, each divided by its own sigma or unit. It costs as much as the separate sums."""

    discloses: ClassVar[str] = "Several of the other sums at once, to save rounds."

    parts: tuple[RowSum, ...]

    @classmethod
    def of(cls, parts: Sequence[RowSum]) -> "SumsAtOnce":
        limits = [part.noise.spend_to for part in parts if part.noise]
        noise = Noise(1.0, max(limits)) if limits else None
        return cls(tuple(parts), noise=noise, largest=max(part.largest / _unit(part) for part in parts))

    def rounds_each_row(self) -> bool:
        return all(part.rounds_each_row() for part in self.parts)

    def require_part_of(self, terms: JobTerms) -> None:
        super().require_part_of(terms)
        for part in self.parts:
            part.require_part_of(terms)

    def least_floor(self) -> int:
        return min(part.least_floor() for part in self.parts)

    def size(self) -> int:
        return sum(part.size() for part in self.parts)

    def check(self) -> None:
        require(0 < len(self.parts) <= _MAX_PARTS, "the number of sums is out of range")
        for part in self.parts:
            is_plain = (
                part.basis == "noisy"
                and part.option is None
                and "model" in part.subjects
                and not isinstance(part, SumsAtOnce)
            )
            require(is_plain, "a sum cannot be joined")
            require((part.noise is None) == (self.noise is None), "only some of the sums have noise")
            require(1e-9 < _unit(part) < 1e12, "a unit is out of range")

    def terms(self, site: Site) -> RowTerms:
        parts = [(part.terms(site), _unit(part)) for part in self.parts]

        def add_up(factors: np.ndarray) -> np.ndarray:
            joined = np.empty(self.size())
            for own, (terms, unit) in zip(self._pieces(joined), parts, strict=True):
                np.multiply(terms.add_up(factors).ravel(), 1 / unit, out=own, dtype=np.float64)
            return joined

        if self.noise is None:
            return RowTerms(np.empty(0), add_up)
        squares = (np.square(np.multiply(terms.norms, 1 / unit, dtype=np.float64)) for terms, unit in parts)
        return RowTerms(np.sqrt(reduce(np.add, squares)), add_up)

    def totals(self, total: np.ndarray) -> list[np.ndarray]:
        """Split the total into those of the parts, in their own units. They take its place."""
        own = self._pieces(total)
        return [np.multiply(one, _unit(part), out=one) for one, part in zip(own, self.parts, strict=True)]

    def _pieces(self, joined: np.ndarray) -> list[np.ndarray]:
        return pieces(joined, np.array([part.size() for part in self.parts]))


def _unit(request: RowSum) -> float:
    return request.noise.sigma if request.noise else request.unit
