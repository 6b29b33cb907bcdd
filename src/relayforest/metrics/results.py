"""What is reported about a group of scored rows, for each outcome. A metric that the rows do not define is None.

Model files hold these, so a new field needs a default.
"""

from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from relayforest.packing import require

NOT_DEFINED = "not defined"


class Estimate(msgspec.Struct, frozen=True):
    """A metric and its 95% interval."""

    value: float
    low: float
    high: float


class Comparison(msgspec.Struct, frozen=True):
    """One metric of the forest and of its linear start, on the same rows."""

    metric: str  # the attribute's name, such as "auc"
    title: str  # such as "AUC at 365"
    forest: float
    linear: float
    difference: Estimate | None  # the forest's less the linear start's; None where the rows are too few for an interval
    higher_is_better: bool
    at: float | None = None  # a time
    cause: str | None = None


class MainMetric(NamedTuple):
    """One of the few metrics by which sites and subgroups are compared."""

    metric: str
    title: str
    estimate: Estimate | None
    scale: Literal["plain", "log", "logit"] = "plain"  # on which its error is about normal
    ideal: float | None = None  # of a calibration slope or intercept
    at: float | None = None
    of: str | None = None  # a class or a cause


class RocPoint(msgspec.Struct, frozen=True):
    """Rows with at least this risk are called positive."""

    threshold: float
    false_positive_rate: float
    sensitivity: float


class CalibrationPoint(msgspec.Struct, frozen=True):
    """Rows with similar predictions. For a number, `mean_risk` is their mean prediction."""

    mean_risk: float
    observed: float
    low: float  # the 95% interval of `observed`
    high: float
    rows: int

    @classmethod
    def of(cls, mean_risk: float, observed: Estimate, rows: float) -> "CalibrationPoint":
        return cls(float(mean_risk), observed.value, observed.low, observed.high, round(rows))


class BenefitPoint(msgspec.Struct, frozen=True):
    """True positives a row, less false positives weighted by the odds of the threshold."""

    threshold: float
    net_benefit: float
    treat_all: float


class Curves(msgspec.Struct, frozen=True):
    roc: list[RocPoint]  # empty unless both outcomes occur
    calibration: Annotated[list[CalibrationPoint], msgspec.Meta(min_length=1)]
    decision: Annotated[list[BenefitPoint], msgspec.Meta(min_length=1)]


class Metrics:
    """What `ClassifierMetrics`, `NumberMetrics` and `SurvivalMetrics` share."""

    __slots__ = ()

    rows: int
    people: int | None  # where some have several rows; the intervals allow for that
    linear: list[Comparison]  # empty for a model without a linear start

    def main(self, positive: int) -> list[MainMetric]:
        raise NotImplementedError

    def rate(self, positive: int) -> tuple[str, float] | None:
        """The outcome's rate or mean, and its title. Many classes have none."""
        raise NotImplementedError

    @staticmethod
    def from_plain(fields: Any) -> "Metrics":
        """For `unpack`. Format 1 knew classes alone, and so names no outcome."""
        return msgspec.convert({"outcome": "classes", **fields}, ClassifierMetrics | NumberMetrics | SurvivalMetrics)


class ClassMetrics(msgspec.Struct, frozen=True):
    """One class against the rest."""

    name: str
    rows: int
    mean_risk: float
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    precision: Estimate | None
    calibration_slope: Estimate | None
    calibration_intercept: Estimate | None
    curves: Curves | None


class ClassifierMetrics(Metrics, msgspec.Struct, frozen=True, tag_field="outcome", tag="classes"):
    rows: int
    errors: int
    accuracy: Estimate
    balanced_accuracy: float  # over the classes that occur
    auc: Estimate | None  # with more than two classes, the mean over those that occur
    log_loss: float
    brier: float  # of one class's risk where there are two, otherwise summed over the classes
    confusion: list[list[int]]  # true by predicted class
    classes: list[ClassMetrics]
    calibration: list[CalibrationPoint] = []  # more than two classes: all their risks together, in bands of 0.1
    people: int | None = None
    linear: list[Comparison] = []

    def __post_init__(self) -> None:
        """They may come from a model file."""
        is_square = {len(self.confusion), *map(len, self.confusion)} == {len(self.classes)}
        require(is_square and self.classes and 0 <= self.errors <= self.rows > 0, "its counts do not fit together")
        for one, counts in zip(self.classes, self.confusion, strict=True):
            require(min(counts) >= 0 and sum(counts) == one.rows, "its counts do not fit together")

    def main(self, positive: int) -> list[MainMetric]:
        main = [MainMetric("auc", "AUC", self.auc, "logit"), MainMetric("accuracy", "accuracy", self.accuracy, "logit")]
        if len(self.classes) != 2:
            return main
        return main + _calibration(self.classes[positive], f" for {self.classes[positive].name!r}")

    def rate(self, positive: int) -> tuple[str, float] | None:
        if len(self.classes) != 2:
            return None
        return f"share {self.classes[positive].name!r}", self.classes[positive].rows / self.rows


class NumberMetrics(Metrics, msgspec.Struct, frozen=True, tag_field="outcome", tag="number"):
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

    def main(self, positive: int) -> list[MainMetric]:
        return [
            MainMetric("rmse", "RMSE", self.rmse, "log"),
            MainMetric("mae", "MAE", self.mae, "log"),
            MainMetric("r_squared", "R squared", self.r_squared, "plain"),
            MainMetric("coverage", "coverage of 90% intervals", self.coverage, "logit", 0.9),
            *_calibration(self),
        ]

    def rate(self, positive: int) -> tuple[str, float]:
        return "mean", self.mean


class HorizonMetrics(msgspec.Struct, frozen=True):
    """The risk of one cause by one time. If follow-up ends before it, only the counts and `mean_risk` are given."""

    time: float
    cause: str | None  # None where there is just one
    events: int  # of this cause, by this time
    at_risk: int  # rows that were followed beyond this time, free of any event
    mean_risk: float
    observed: Estimate | None = None  # Aalen-Johansen; with one cause, one less Kaplan-Meier
    auc: Estimate | None = None
    brier: Estimate | None = None
    calibration_slope: Estimate | None = None
    calibration_intercept: Estimate | None = None
    curves: Curves | None = None

    @property
    def title(self) -> str:
        return time_title(self.time, self.cause)


class SurvivalPoint(msgspec.Struct, frozen=True):
    time: float  # of the model's grid, never a person's own
    survival: Estimate  # Kaplan-Meier, free of any event
    at_risk: int  # rows that were followed beyond this time, free of any event
    incidence: list[float]  # of each cause, by Aalen-Johansen


class RiskGroup(msgspec.Struct, frozen=True):
    """About a third of the rows, by their predicted risk."""

    name: str  # "low", "middle" or "high"; "all" where the risks cannot be divided
    rows: int
    events: int
    curve: list[SurvivalPoint]


class SurvivalMetrics(Metrics, msgspec.Struct, frozen=True, tag_field="outcome", tag="survival"):
    rows: Annotated[int, msgspec.Meta(gt=0)]
    events: int  # of any cause
    c_index: Estimate | None  # Harrell's, for any event
    horizons: list[HorizonMetrics]  # by time, and then by cause
    risk_groups: list[RiskGroup]
    causes: list[str]
    people: int | None = None
    linear: list[Comparison] = []

    def main(self, positive: int) -> list[MainMetric]:
        main = [MainMetric("c_index", "C-index", self.c_index, "logit")]
        for one in self.horizons:
            at_time = [
                MainMetric("auc", f"AUC{one.title}", one.auc, "logit"),
                MainMetric("brier", f"Brier score{one.title}", one.brier, "logit"),
                *_calibration(one, one.title),
            ]
            main += [metric._replace(at=one.time, of=one.cause) for metric in at_time]
        return main

    def rate(self, positive: int) -> tuple[str, float]:
        return "share with an event", self.events / self.rows


def _calibration(one: ClassMetrics | NumberMetrics | HorizonMetrics, title: str = "") -> list[MainMetric]:
    of = one.name if isinstance(one, ClassMetrics) else None
    return [
        MainMetric("calibration_intercept", f"calibration intercept{title}", one.calibration_intercept, ideal=0, of=of),
        MainMetric("calibration_slope", f"calibration slope{title}", one.calibration_slope, ideal=1, of=of),
    ]


def time_title(time: float, cause: str | None) -> str:
    """To follow a metric's name."""
    return f" at {time:.10g}" + ("" if cause is None else f" for cause {cause}")


def metric_text(metric: Estimate | float | None, style: str = ".3f", interval: bool = True) -> str:
    """Such as `0.871 (0.842 to 0.895)`."""
    if not isinstance(metric, Estimate):
        return NOT_DEFINED if metric is None else format(metric, "z" + style)
    value, low, high = (metric_text(number, style) for number in (metric.value, metric.low, metric.high))
    return f"{value} ({low} to {high})" if interval else value
