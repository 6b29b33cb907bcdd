"""The one table of metrics. The terminal, the report, CSV and JSON all name and write them as it says."""

from typing import ClassVar, Literal, NamedTuple, Self, TypeVar

import msgspec

from relayforest.metrics.results import Estimate


class Metric(NamedTuple):
    title: str
    style: str = ".3f"
    higher_is_better: bool | None = None  # None if neither is
    pooling: Literal["plain", "share", "bounded", "intercept", "mean", "root", "explained"] = "plain"
    ideal: float | None = None
    decided: bool = False  # it is about the predicted class, and so depends on a threshold
    truncated: bool = False  # it covers all times up to the one that it names


_COUNT, _SHARE = ",.0f", ".1%"

# By the name of the attribute that holds it, which is also its name in CSV and JSON.
METRICS = {
    "rows": Metric("rows", _COUNT),
    "people": Metric("people", _COUNT),
    "errors": Metric("wrong predictions", _COUNT, decided=True),
    "events": Metric("events", _COUNT),
    "at_risk": Metric("followed that far", _COUNT),
    "classes_seen": Metric("classes that occur", _COUNT),
    "event_share": Metric("share with an event", _SHARE),
    "observed": Metric("observed risk", _SHARE),
    "mean_risk": Metric("mean predicted risk", _SHARE),
    "mean": Metric("mean"),
    "mean_prediction": Metric("mean prediction"),
    "accuracy": Metric("accuracy", _SHARE, True, "share", decided=True),
    "balanced_accuracy": Metric("balanced accuracy", _SHARE, True, decided=True),
    "sensitivity": Metric("sensitivity", _SHARE, True, "share", decided=True),
    "specificity": Metric("specificity", _SHARE, True, "share", decided=True),
    "precision": Metric("precision", _SHARE, True, "share", decided=True),
    "auc": Metric("AUC", ".3f", True, "bounded"),
    "c_index": Metric("C-index", ".3f", True, "bounded"),
    "uno_c": Metric("Uno's C", ".3f", True, "bounded", truncated=True),
    "log_loss": Metric("log loss", ".3f", False),
    "brier": Metric("Brier score", ".3f", False, "bounded"),
    "rmse": Metric("RMSE", "#.4g", False, "root"),
    "mae": Metric("MAE", "#.4g", False, "mean"),
    "r_squared": Metric("R squared", ".3f", True, "explained"),
    "coverage": Metric("coverage of 90% intervals", _SHARE, pooling="share", ideal=0.9),
    "interval_width": Metric("mean width of 90% intervals"),
    "calibration_intercept": Metric("calibration intercept", ".2f", pooling="intercept", ideal=0),
    "calibration_slope": Metric("calibration slope", ".2f", ideal=1),
    "net_benefit": Metric("net benefit"),
    "survival": Metric("survival", _SHARE),
}
CALIBRATION_METRICS = "calibration_intercept", "calibration_slope"


class Value(NamedTuple):
    """One metric of some rows."""

    metric: str
    value: Estimate | float | None
    of: str | None = None  # a class or a cause
    at: float | str | None = None  # a time, a threshold, or the predicted class of a count
    approximate: bool = False  # the floor may have changed it

    @property
    def number(self) -> float | None:
        return self.value.value if isinstance(self.value, Estimate) else self.value

    @property
    def title(self) -> str:
        """Such as "AUC at 365"."""
        if METRICS[self.metric].truncated and self.at is not None:
            return f"{METRICS[self.metric].title} up to {float(self.at):.10g}"
        of_class = "" if self.of is None else f" for {self.of!r}"
        return METRICS[self.metric].title + (of_class if self.at is None else time_title(float(self.at), self.of))


def values_of(holder: object, *metrics: str, of: str | None = None, at: float | None = None) -> list[Value]:
    """These attributes of a struct; by default all that are metrics."""
    names = metrics or [name for name in type(holder).__annotations__ if name in METRICS and name != "people"]
    return [Value(name, getattr(holder, name), of, at, name in getattr(holder, "approximate", ())) for name in names]


def percent(threshold: float) -> str:
    """With all the digits that the user gave."""
    return f"{100 * threshold:.10g}%"


def time_title(time: float, cause: str | None) -> str:
    """To follow a metric's name. JSON has such titles too, so the time is as --at takes it."""
    return f" at {time:.10g}" + ("" if cause is None else f" for cause {cause}")


class Paired(msgspec.Struct, frozen=True, kw_only=True):
    """One metric of the forest and of a rival, on the same rows."""

    rival: ClassVar[str]  # the field of a subclass that holds the rival's value

    metric: str  # the attribute's name, such as "auc"
    title: str  # such as "AUC at 365"
    forest: float
    difference: Estimate | None  # the forest's less the rival's; None where the rows are too few for an interval
    higher_is_better: bool
    at: float | None = None  # a time
    cause: str | None = None
    approximate: tuple[str, ...] = ()

    @property
    def theirs(self) -> float:
        return getattr(self, self.rival)

    def marked(self, is_approximate: bool) -> Self:
        return msgspec.structs.replace(self, approximate=("forest", self.rival, "difference") * is_approximate)

    def values(self, name: str) -> list[Value]:
        """The rival's, under this name, and the difference."""
        about = self.cause, self.at, bool(self.approximate)
        return [
            Value(f"{name}_{self.metric}", self.theirs, *about),
            Value(f"{self.metric}_less_{name}", self.difference, *about),
        ]

    @classmethod
    def of(cls, ours: Value, theirs: float, difference: Estimate | None) -> Self:
        return cls(
            metric=ours.metric,
            title=ours.title,
            forest=float(ours.number or 0),
            difference=difference,
            higher_is_better=bool(METRICS[ours.metric].higher_is_better),
            at=None if ours.at is None else float(ours.at),
            cause=ours.of,
            **{cls.rival: float(theirs)},  # type: ignore[arg-type]
        )


AnyPaired = TypeVar("AnyPaired", bound=Paired)


class Comparison(Paired, frozen=True, kw_only=True):
    """With the forest's regression alone."""

    rival: ClassVar = "linear"
    linear: float


class ScoreComparison(Paired, frozen=True, kw_only=True):
    """With an existing score."""

    rival: ClassVar = "score"
    score: float


class Against(msgspec.Struct, frozen=True):
    """The forest beside an existing score, on the rows that have one."""

    column: str
    rows: int
    rows_without: int  # the other scored rows
    comparisons: list[ScoreComparison]  # the most telling first; empty if these rows define none
    positive: str | None = None  # of two classes, the one whose risk was taken to rise with the score
    runs_other_way: bool = False  # its AUC or C-index is under 0.5
    approximate: tuple[str, ...] = ()

    def counts(self) -> list[Value]:
        return values_of(self, "rows", "rows_without")

    def values(self) -> list[Value]:
        """As the CSV file lists them. The forest's own differ from those of all rows if some have no score."""
        found = [one._replace(metric=f"against_{one.metric}") for one in self.counts()]
        for one in self.comparisons:
            found.append(Value(f"paired_{one.metric}", one.forest, one.cause, one.at, bool(one.approximate)))
            found += one.values("against")
        return found
