"""A forest as an ONNX graph, which goes from `X` to the predictions step by step as `Forest` does."""

import os
from typing import Any

import numpy as np

from relayforest.data.schema import Feature
from relayforest.errors import ExportError
from relayforest.export.coding import Coding, codings
from relayforest.export.scores import add_scores
from relayforest.files import write_whole
from relayforest.forest.calibration import Calibration
from relayforest.forest.forest import Forest
from relayforest.onnx_graph import Graph
from relayforest.outcomes.model import LARGEST_SCORE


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
    features, outputs = forest.schema.features, forest.outputs(level, times)
    graph, coded = Graph(len(features)), codings(forest)
    graph.describe("columns", [_described(feature, coded.get(position)) for position, feature in enumerate(features)])
    scores = add_scores(graph, forest, coded)
    if forest.kind.predicts_classes:
        _add_classes(graph, forest, scores)
    else:
        outputs.add_to(graph, scores)
    return graph.model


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
