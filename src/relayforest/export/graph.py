"""A forest as an ONNX graph, which goes from `X` to the predictions step by step as `Forest` does."""

import os
from typing import Any

import numpy as np

from relayforest.data.schema import Feature
from relayforest.errors import ExportError
from relayforest.export.builder import Graph
from relayforest.export.coding import Coding, codings
from relayforest.export.scores import add_scores
from relayforest.files import write_whole
from relayforest.forest.calibration import Calibration
from relayforest.forest.forest import Forest
from relayforest.forest.outputs import Outputs
from relayforest.outcomes import Number, Survival
from relayforest.outcomes.base import LARGEST_SCORE
from relayforest.outcomes.survival import LARGEST_LOG_RATIO


def write_onnx(
    forest: Forest, path: str | os.PathLike[str], level: float | None = None, times: Any = None
) -> list[str]:
    """Returns the names of the graph's outputs."""
    model = to_onnx(forest, level, times)
    write_whole(path, model.SerializeToString())
    return [output.name for output in model.graph.output]


def to_onnx(forest: Forest, level: float | None = None, times: Any = None) -> Any:
    if forest.settings.oblique:
        raise ExportError("Oblique splits (`oblique`, preset 'forest-rc') have no form in ONNX. Train without them.")
    features, outcome, outputs = forest.schema.features, forest.outcome, Outputs.checked(forest, level, times)
    graph, coded = Graph(len(features)), codings(forest)
    graph.describe("columns", [_described(feature, coded.get(position)) for position, feature in enumerate(features)])
    scores = add_scores(graph, forest, coded)
    if isinstance(outcome, Number):
        _add_number(graph, outcome, scores, outputs.level)
    elif isinstance(outcome, Survival):
        graph.describe("causes", forest.schema.classes)
        _add_survival(graph, outcome, scores, outputs.times if len(outputs.times) else np.array(outcome.horizons))
    else:
        _add_classes(graph, forest, scores)
    return graph.model


def _add_number(graph: Graph, outcome: Number, scores: str, level: float) -> None:
    prediction = graph.add("Add", graph.add("Mul", scores, outcome.scale), outcome.center)
    margins = outcome.interval(np.zeros((1, 1)), level) - outcome.center
    graph.output("prediction", graph.add("Gather", prediction, 0, axis=1))
    graph.output("interval", graph.add("Add", prediction, margins), 2)
    graph.describe("level", float(level))


def _add_survival(graph: Graph, outcome: Survival, scores: str, times: np.ndarray) -> None:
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


def _add_classes(graph: Graph, forest: Forest, scores: str) -> None:
    classes, probabilities = forest.schema.typed_classes(), _probabilities(graph, forest, scores)
    labels = classes if classes.dtype.kind in "biuf" else np.array(forest.schema.classes, object)
    decision = _decision(graph, forest.calibration, probabilities)
    graph.output("label", graph.add("Gather", labels, decision), dtype=labels.dtype)
    graph.output("probabilities", probabilities, len(labels))
    graph.describe("classes", labels.tolist())


def _probabilities(graph: Graph, forest: Forest, scores: str) -> str:
    if forest.has_fitted_votes:
        logs = graph.add("Clip", scores, -LARGEST_SCORE, LARGEST_SCORE)
        if len(forest.schema.classes) == 2:  # the one score is the log odds of the second
            logs = graph.add("Mul", logs, [0.0, 1.0])
        scaled = graph.add("Mul", graph.add("Exp", logs), forest.class_scale)
    else:
        scaled = graph.add("Mul", scores, forest.class_scale)
        abstained = graph.add("Equal", graph.sum(scaled, 1, keep=True), 0.0)
        scaled = graph.add("Where", abstained, forest.prior * forest.class_scale, scaled)
    scaled = graph.add("Pow", scaled, forest.power)
    shares = graph.add("Div", scaled, graph.sum(scaled, 1, keep=True))
    if (calibration := forest.calibration) is None:
        return shares
    scores = graph.add("Mul", graph.add("Log", graph.add("Add", shares, calibration.smoothing)), calibration.slope)
    return graph.add("Softmax", graph.add("Add", scores, calibration.intercepts), axis=1)


def _decision(graph: Graph, calibration: Calibration | None, probabilities: str) -> str:
    if calibration is None or calibration.threshold is None:
        return graph.add("ArgMax", probabilities, axis=1, keepdims=0)
    risk = graph.add("Gather", probabilities, calibration.positive, axis=1)
    reached = graph.add("GreaterOrEqual", risk, calibration.threshold)
    return graph.add("Where", reached, calibration.positive, 1 - calibration.positive)


def _described(feature: Feature, coding: Coding | None) -> dict[str, Any]:
    codes = {"codes": coding.codes} if coding and (coding.codes or feature.kind == "text") else {}
    return {"name": feature.name, "kind": feature.kind, **codes}
