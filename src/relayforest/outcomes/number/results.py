"""The metrics of a predicted number."""

import math
from typing import Annotated, ClassVar

import msgspec

from relayforest.metrics.catalogue import CALIBRATION_METRICS, Against, Comparison, Value, values_of
from relayforest.metrics.marks import PEOPLE, ROWS
from relayforest.metrics.results import CalibrationPoint, Estimate
from relayforest.outcomes.results import Metrics

COVERED = "covered"  # the counts of rows inside and outside their intervals

_IN_THE_TARGETS_UNIT = "mean", "mean_prediction", "rmse", "mae", "interval_width", "calibration_intercept"


class NumberMetrics(Metrics, msgspec.Struct, frozen=True, tag_field="outcome", tag="number"):
    score: ClassVar = "r_squared"
    compared: ClassVar = "rmse", "mae", "r_squared", "calibration_slope"
    rests_on: ClassVar = {"people": PEOPLE, "coverage": COVERED} | dict.fromkeys(
        ("rows", "r_squared", "calibration_slope", *_IN_THE_TARGETS_UNIT), ROWS
    )

    rows: Annotated[int, msgspec.Meta(gt=0)]
    mean: float  # of the true values
    mean_prediction: float
    rmse: Estimate | None
    mae: Estimate | None
    r_squared: Estimate | None
    coverage: Estimate  # the share of rows inside their 90% prediction interval
    interval_width: float  # the mean of those intervals
    calibration_slope: Estimate | None  # of the true value on the prediction
    calibration_intercept: Estimate | None  # the mean of the true value less the prediction
    calibration: list[CalibrationPoint]
    people: int | None = None
    linear: list[Comparison] = []
    approximate: tuple[str, ...] = ()
    against: Against | None = None

    def main(self, positive: int) -> list[Value]:
        return values_of(self, "rmse", "mae", "r_squared", "coverage", *CALIBRATION_METRICS)

    def outcome_values(self, positive: int) -> list[Value]:
        return values_of(self, "mean", "mean_prediction")

    def style(self, metric: str) -> str:
        """Those in the target's unit get the decimals that show three digits of the RMSE."""
        if metric not in _IN_THE_TARGETS_UNIT:
            return super().style(metric)
        size = math.floor(math.log10((self.rmse and self.rmse.value) or 1))
        return f",.{max(0, 2 - size)}f" if -4 < size < 8 else ".3g"

    def method(self, positive: int) -> list[str]:
        return [
            "We report the root mean squared error, the mean absolute error, R squared and the coverage of 90% "
            "prediction intervals. The calibration slope is that of the true value on the prediction, and the "
            "intercept is the mean error."
        ]

    def score_meaning(self, against: Against) -> str:
        return "The score is taken to be a prediction in the outcome's unit."

    def score_warning(self, against: Against) -> str:
        if not any(one.metric == "r_squared" and one.score < 0 for one in against.comparisons):
            return ""
        return (
            f"“{against.column}” predicts worse than the outcome's mean would, since its R squared is under 0. "
            "Check that it is in the outcome's unit, and does not run the other way."
        )
