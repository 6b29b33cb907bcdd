"""Two sums in one request, to save a trip."""

from typing import ClassVar

import numpy as np

from relayforest.packing import require
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import Noise, RowSum, RowTerms
from relayforest.protocol.site import Site


class TwoSums(RowSum, frozen=True, eq=False):
    """One vector after the other, each in multiples of its own noise or unit. It costs what the two would."""

    discloses: ClassVar[str] = "Two of the other sums at once, to save a trip."

    first: RowSum
    second: RowSum

    @classmethod
    def of(cls, first: RowSum, second: RowSum) -> "TwoSums":
        noise = Noise(1.0, max(first.noise.spend_to, second.noise.spend_to)) if first.noise and second.noise else None
        return cls(first, second, noise=noise, largest=max(one.largest / _unit(one) for one in (first, second)))

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.few_trips

    def least_floor(self) -> int:
        return min(self.first.least_floor(), self.second.least_floor())

    def size(self) -> int:
        return self.first.size() + self.second.size()

    def check(self) -> None:
        for part in self.first, self.second:
            require(
                part.basis == "noisy" and part.option is None and not isinstance(part, TwoSums), "it cannot be joined"
            )
            require((part.noise is None) == (self.noise is None), "only one of the sums has noise")
            require(1e-9 < _unit(part) < 1e12, "a unit is out of range")

    def terms(self, site: Site) -> RowTerms:
        parts = [(part.terms(site), _unit(part)) for part in (self.first, self.second)]
        lengths = np.hypot(*(np.maximum(terms.lengths, 1e-15, dtype=np.float64) / unit for terms, unit in parts))
        return RowTerms(
            lengths, lambda factors: np.concatenate([t.add_up(factors).ravel() / unit for t, unit in parts])
        )

    def parts(self, total: np.ndarray) -> list[np.ndarray]:
        return [total[: self.first.size()] * _unit(self.first), total[self.first.size() :] * _unit(self.second)]


def _unit(request: RowSum) -> float:
    return request.noise.deviation if request.noise else request.unit
