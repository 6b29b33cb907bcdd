"""A risk, and the survival and each cause's incidence at some times."""

from typing import TYPE_CHECKING, Any

import numpy as np

from relayforest.data.names import text_of
from relayforest.digits import significant
from relayforest.errors import SettingsError, notice
from relayforest.limits import MAX_PREDICTED_TIMES
from relayforest.outcomes.outputs import Outputs, Predicted
from relayforest.outcomes.survival.intervals import curve_intervals
from relayforest.outcomes.survival.model import LARGEST_LOG_RATIO, Survival

if TYPE_CHECKING:
    from relayforest.onnx_graph import Graph


class SurvivalOutputs(Outputs):
    outcome: Survival

    def check(self) -> None:
        unasked = [] if self.level is None else self.horizons or self.outcome.horizons  # an interval needs a time
        self.times = self.outcome.checked_times(unasked if self.times is None else self.times)
        if len(self.times) > MAX_PREDICTED_TIMES:
            raise SettingsError(f"Give at most {MAX_PREDICTED_TIMES:,} times, not {len(self.times):,}.")
        if (self.times > (end := self.outcome.times[-1])).any():
            about = significant(end, 4)
            notice(f"The model's follow-up ends at about {about}, so a later time gets the survival at that time.")

    def columns(self, predicted: Predicted) -> dict[str, Any]:
        names, columns = list(map(text_of, self.times.tolist())), {"risk": predicted.values[:, 0]}
        curves = {"survival": self.outcome.survival(predicted.scores, self.times).T}
        if len(causes := predicted.classes) > 1:
            incidences = self.outcome.incidence(predicted.scores, self.times).T
            curves |= {f"incidence_{cause}": curve for cause, curve in zip(causes, incidences, strict=True)}
        for cause, (prefix, curve) in zip([None, *range(len(causes))], curves.items(), strict=False):
            ends = self.interval(predicted, cause).T if predicted.errors else None
            for at, name in enumerate(names):
                columns[f"{prefix}_{name}"] = curve[at]
                if ends is not None:
                    columns |= {f"{prefix}_{name}_lower": ends[0, at], f"{prefix}_{name}_upper": ends[1, at]}
        return columns

    def interval(self, predicted: Predicted, cause: int | None = None) -> np.ndarray:
        """Of the survival, or of one cause's incidence, with the shape (rows, times, 2)."""
        assert predicted.errors is not None
        return curve_intervals(self.outcome, predicted.scores, predicted.errors, self.times, cause, self.z)

    def from_score(self, name: str) -> str:
        between = "Between the table's times, the logarithm of the baseline survival falls in a straight line."
        if self.outcome.n_linear == 1:
            return f"The survival at a time is the baseline survival to the power of exp({name}). {between}"
        return (
            f"Each cause has a {name} of its own, and its hazard is that of its baseline times exp({name}). The "
            f"survival is the product of the causes' baseline survivals, each to the power of that. {between}"
        )

    def baseline(self) -> dict[str, list[float]]:
        outcome = self.outcome
        times = np.union1d(outcome.times, np.clip(self.horizons, 0, outcome.times[-1]))
        interval, share = outcome.places(times)
        reached = (outcome.hazards.cumsum(axis=1) - outcome.hazards)[:, interval] + outcome.hazards[:, interval] * share
        names = [f"survival, cause {name}" for name in self.schema.classes] if len(reached) > 1 else ["survival"]
        return {"time": times.tolist(), **dict(zip(names, np.exp(-reached).tolist(), strict=True))}

    def add_to(self, graph: "Graph", scores: str) -> None:
        graph.describe("causes", self.schema.classes)
        _add_survival(graph, self.outcome, scores, self.times if len(self.times) else np.array(self.outcome.horizons))

    def effect(self, predicted: Predicted) -> np.ndarray:
        return 1 - predicted.outcome.survival(predicted.scores, [self._middle_horizon])

    @property
    def effect_title(self) -> str:
        time, unit = significant(self._middle_horizon, 10), self.outcome.unit
        return f"risk of an event by {time} {unit}" if unit else f"risk of an event by time {time}"

    def method(self, is_exact: bool, is_used: np.ndarray) -> list[str]:
        jumps = ", and jumps where events pile up" * bool(len(self.outcome.jumps))
        return [
            f"The baseline hazard is constant between the times of an agreed grid{jumps}.",
            "A second score lets a person's hazard ratio change over time."
            * bool(is_used[self.outcome.n_linear :].any()),
        ]

    @property
    def _middle_horizon(self) -> float:
        times = self.horizons or self.outcome.horizons
        return times[len(times) // 2]


def _add_survival(graph: "Graph", outcome: Survival, scores: str, times: np.ndarray) -> None:
    causes = np.arange(len(outcome.hazards))[None]
    level, tilt = (graph.add("Gather", scores, columns, axis=1) for columns in (causes, causes + causes.size))

    def ratios_at(tilts: np.ndarray) -> str:
        """With the shape (rows, spans, causes)."""
        logs = graph.add("Add", level, graph.add("Mul", tilt, tilts[:, None].astype(np.float64)))
        return graph.add("Exp", graph.add("Clip", logs, -LARGEST_LOG_RATIO, LARGEST_LOG_RATIO))

    ratios, weighted = ratios_at(outcome.tilts), graph.add("Mul", ratios_at(outcome.risk_tilts), outcome.risk_weights)
    graph.output("risk", graph.add("Log", graph.sum(graph.sum(weighted, 2), 1)))

    # Time is cut into pieces at the grid's times and at those asked for. Each piece has one hazard.
    asked = times.clip(max=outcome.times[-1])
    ends = np.union1d(outcome.times, asked)
    interval, passed = outcome.places(ends)
    shares = passed - np.append(0, passed[:-1] * (interval[:-1] == interval[1:]))
    hazards = graph.add(
        "Mul", graph.add("Gather", ratios, outcome.span_of[interval], axis=1), outcome.hazards.T[interval]
    )
    whole = graph.sum(hazards, 2, keep=True)
    exponents = graph.add("Mul", whole, -shares[:, None])
    before, after = (graph.add("Exp", graph.add("CumSum", exponents, 1, exclusive=flag)) for flag in (1, 0))
    events = graph.add("Mul", graph.add("Sub", before, after), graph.add("Div", hazards, whole))
    pieces = np.searchsorted(ends, asked)
    graph.output("survival", graph.sum(graph.add("Gather", after, pieces, axis=1), 2), len(times))
    graph.output(
        "incidence", graph.add("Gather", graph.add("CumSum", events, 1), pieces, axis=1), len(times), causes.size
    )
    graph.describe("times", np.where(np.isinf(times), asked, times).tolist())
