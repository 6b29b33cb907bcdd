"""The metrics of a time to an event, and their tables."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

import msgspec
import numpy as np

from relayforest.digits import significant
from relayforest.errors import counted
from relayforest.metrics.catalogue import CALIBRATION_METRICS, Against, Comparison, Value, time_title, values_of
from relayforest.metrics.grids import Grid, Line, capital, cell
from relayforest.metrics.marks import PEOPLE, ROWS
from relayforest.metrics.results import CalibrationPoint, Curves, Estimate
from relayforest.outcomes.results import Metrics

# The counts of rows by how they ended; and those of events, and of all rows, between one horizon and the next.
ENDINGS, EVENTS_BY_TIME, ROWS_BY_TIME = "endings", "events by time", "rows by time"

_TIMES_SHOWN = 6
_LEAST_AT_RISK = 10  # with fewer, one event moves a curve so far that it misleads


class HorizonMetrics(msgspec.Struct, frozen=True):
    """The risk of one cause by one time. If follow-up ends before it, only the counts and `mean_risk` are given."""

    rests_on: ClassVar = {"events": EVENTS_BY_TIME, "at_risk": ROWS_BY_TIME}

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
    approximate: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return time_title(self.time, self.cause)

    def values(self, *metrics: str) -> list[Value]:
        return values_of(self, *metrics, of=self.cause, at=self.time)


class SurvivalPoint(msgspec.Struct, frozen=True):
    time: float  # of the model's grid, never a person's own
    survival: Estimate  # Kaplan-Meier, free of any event
    at_risk: int  # rows that were followed beyond this time, free of any event
    incidence: list[float]  # of each cause, by Aalen-Johansen


class RiskGroup(msgspec.Struct, frozen=True):
    """About a third of the rows, by their predicted risk."""

    rests_on: ClassVar[dict[str, str]] = {}

    name: str  # "low", "middle" or "high"; "all" where the risks cannot be divided
    rows: int
    events: int
    curve: list[SurvivalPoint]
    approximate: tuple[str, ...] = ()

    def survival(self, times: list[float]) -> list[Value]:
        curve = {point.time: point.survival for point in self.curve}
        return [Value("survival", curve.get(time), None, time, "curve" in self.approximate) for time in times]


class SurvivalMetrics(Metrics, msgspec.Struct, frozen=True, tag_field="outcome", tag="survival"):
    score: ClassVar = "c_index"
    compared: ClassVar = "c_index", "auc", "brier", "calibration_slope"
    rests_on: ClassVar = {"rows": ROWS, "people": PEOPLE, "events": ENDINGS}

    rows: Annotated[int, msgspec.Meta(gt=0)]
    events: int  # of any cause
    c_index: Estimate | None  # Harrell's, for any event
    horizons: list[HorizonMetrics]  # by time, and then by cause
    risk_groups: list[RiskGroup]
    causes: list[str]
    people: int | None = None
    linear: list[Comparison] = []
    uno_c: Estimate | None = None  # for any event before `uno_time`
    uno_time: float | None = None  # None in the results of earlier releases, which lack that metric
    approximate: tuple[str, ...] = ()
    against: Against | None = None

    def own_values(self) -> list[Value]:
        return values_of(self, "rows", "events") + self.indices()

    def indices(self) -> list[Value]:
        uno = [] if self.uno_time is None else values_of(self, "uno_c", at=self.uno_time)
        return values_of(self, "c_index") + uno

    def main(self, positive: int) -> list[Value]:
        at_times = (value for one in self.horizons for value in one.values("auc", "brier", *CALIBRATION_METRICS))
        return [*self.indices(), *at_times]

    def size(self, value: Value) -> float:
        if value.metric == "uno_c":
            return sum(one.events for one in self.horizons if one.time == self.uno_time)
        if (one := self._horizon_of(value)) is None:
            return self.events
        return one.events * one.at_risk / max(one.events + one.at_risk, 1) if value.metric == "auc" else self.rows

    def risks(self, value: Value) -> tuple[float | None, float | None]:
        one = self._horizon_of(value)
        return (one.observed.value, one.mean_risk) if one and one.observed else (None, None)

    def outcome_values(self, positive: int) -> list[Value]:
        return [Value("event_share", self.events / self.rows, approximate="events" in self.approximate)]

    def details(self) -> Iterator[Value]:
        return (value for one in self.horizons for value in one.values())

    def inner_groups(self) -> Iterator[tuple[str, str, list[Value]]]:
        for group in self.risk_groups:
            yield "risk group", group.name, group.survival([point.time for point in group.curve])

    def detail_grids(self, positive: int) -> list[Grid]:
        times, lines = list(dict.fromkeys(one.time for one in self.horizons)), {}
        for group in self.risk_groups:
            lines[group.name] = values_of(group, "rows", "events") + group.survival(times)
        return [self.by_time(), self.grid("Kaplan-Meier survival by predicted risk", "Predicted risk", lines)]

    def by_time(self) -> Grid:
        lines = {one.title.removeprefix(" at "): values_of(one) for one in self.horizons}
        return self.grid("The risk by each time", "Time", lines)

    def numbers_at_risk(self) -> Grid:
        """The rows still followed in each risk group, at a few of the curves' times."""
        times = sorted({point.time for group in self.risk_groups for point in group.curve if point.time > 0})
        evenly = np.linspace(0, max(times, default=0), _TIMES_SHOWN + 2)[1:-1]
        times = sorted({times[at] for at in np.searchsorted(times, evenly)}) if times else []
        lines = []
        for group in self.risk_groups:
            followed = {point.time: point.at_risk for point in group.curve}
            counts = group.rows, group.events, *(followed.get(time, 0) for time in times)
            lines.append(Line(capital(group.name), [cell(count, ",.0f", bool(group.approximate)) for count in counts]))
        columns = "Rows", "Events", *(f"At {significant(time, 10)}" for time in times)
        caption = "The rows of each group, and those still followed without an event."
        return Grid("Numbers at risk", "Predicted risk", columns, lines, caption)

    def steps(self, cause: int | None = None) -> dict[str, list[tuple[float, Estimate | float]]]:
        """Kaplan-Meier curves by risk group; for the cause at a position, its cumulative incidence."""
        curves = {}
        for group in self.risk_groups:
            steps: list[tuple[float, Estimate | float]] = [(0, Estimate(1, 1, 1) if cause is None else 0)]
            followed = [group.rows, *(point.at_risk for point in group.curve)]
            for point, before in zip(group.curve, followed, strict=False):
                if before >= _LEAST_AT_RISK:
                    steps.append((point.time, point.survival if cause is None else point.incidence[cause]))
            curves["all rows" if group.name == "all" else f"{group.name} risk"] = steps
        return curves

    def main_times(self) -> list[float]:
        """The middle one of those that have curves."""
        times = sorted({one.time for one in self.horizons if one.curves})
        return times[len(times) // 2 :][:1]

    def main_horizons(self, overall: Self) -> list[HorizonMetrics]:
        return [one for one in self.horizons if one.curves and one.time in overall.main_times()]

    def curves_by_time(self, cause: str | None) -> dict[str, Curves]:
        return {
            f"by {significant(one.time, 10)}": one.curves for one in self.horizons if one.curves and one.cause == cause
        }

    def calibration_by_time(self, cause: str | None) -> dict[str, list[CalibrationPoint]]:
        return {name: curves.calibration for name, curves in self.curves_by_time(cause).items()}

    def calibration_curves(self, overall: Self, positive: int) -> dict[str, list[CalibrationPoint]]:
        return {f"risk{one.title}": one.curves.calibration for one in self.main_horizons(overall) if one.curves}

    def counts_in_words(self) -> str:
        return "about " * ("events" in self.approximate) + counted(self.events, "event")

    def method(self, positive: int) -> list[str]:
        sentences = [
            "Discrimination is Harrell's C-index, and Kaplan-Meier curves are given by group of predicted risk."
        ]
        if self.uno_c:
            sentences.append(
                f"Uno's C is truncated at time {self.uno_time:.10g}, with censoring weights from the scored rows."
            )
        if len(self.causes) > 1:
            sentences.append("Concordance is for an event of any cause.")
        if times := sorted({one.time for one in self.horizons if one.curves}):
            sentences.append(
                f"The AUC, Brier score, calibration and net benefit were estimated at time{'s' * (len(times) > 1)} "
                f"{'; '.join(significant(time, 10) for time in times)}, "
                "with inverse probability of censoring weights"
                f"{', for each cause with the others as competing events' * (len(self.causes) > 1)}."
            )
        return sentences

    def score_meaning(self, against: Against) -> str:
        event = "an earlier event" + " of each cause" * (len(self.causes) > 1)
        return f"A higher score is taken to mean {event}."

    def _horizon_of(self, value: Value) -> HorizonMetrics | None:
        return next((one for one in self.horizons if (one.time, one.cause) == (value.at, value.of)), None)
