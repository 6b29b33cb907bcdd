from typing import ClassVar

import msgspec

from relayforest.metrics.catalogue import Comparison, values_of
from relayforest.metrics.results import Estimate
from relayforest.outcomes.results import Metrics


class CountMetrics(Metrics, msgspec.Struct, frozen=True, tag_field="outcome", tag="count"):
    score: ClassVar = "deviance"
    compared: ClassVar = ("deviance",)

    rows: int
    mean: float
    deviance: Estimate
    people: int | None = None
    linear: list[Comparison] = []

    def main(self, positive):
        return values_of(self, "deviance")

    def outcome_values(self, positive):
        return values_of(self, "mean")

    def method(self, positive):
        return ["We report the mean Poisson deviance."]
