"""A forest as an ONNX graph, which goes from `X` to the predictions step by step as `Forest` does."""

import os
from typing import Any

import numpy as np

from relayforest.data.schema import MISSING_BIN, UNNAMED_BIN, Feature, Schema
from relayforest.errors import ExportError
from relayforest.export.coding import Coding, codings
from relayforest.export.ensemble import ensemble_attributes
from relayforest.export.equation import equation_scores
from relayforest.files import write_whole
from relayforest.forest.calibration import Calibration
from relayforest.forest.forest import Forest
from relayforest.onnx_graph import DOUBLE, ML, Graph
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
    if forest.outcome.unit:
        graph.describe("unit", forest.outcome.unit)
    graph.describe("columns", [_described(feature, coded.get(position)) for position, feature in enumerate(features)])
    scores = _scores(graph, forest, coded)
    if forest.kind.predicts_classes:
        _add_classes(graph, forest, scores)
    else:
        outputs.add_to(graph, scores)
    return graph.model


def _scores(graph: Graph, forest: Forest, coded: dict[int, Coding]) -> str:
    """From `X` to what `Forest.scores` gives."""
    rows, attributes = _tree_input(graph, forest.schema, coded), ensemble_attributes(forest)
    totals = graph.add("Cast", graph.add("TreeEnsembleRegressor", rows, domain=ML, **attributes), to=DOUBLE)
    if not forest.has_fitted_votes:
        return graph.sum(graph.add("Reshape", totals, [-1, 2, len(forest.schema.classes)]), 1)
    votes = forest.fitted_votes
    steps = graph.add("Gather", votes.bins.steps.astype(np.float32), _bin_places(graph, forest.schema, rows))
    of_bins = graph.add("Mul", graph.sum(graph.add("Cast", steps, to=DOUBLE), 1), votes.bins.unit)
    of_formula = [equation_scores(graph, votes.equation, rows, len(votes.intercepts))] if votes.equation else []
    return graph.add("Sum", votes.intercepts, of_bins, graph.add("Mul", totals, votes.leaves.unit), *of_formula)


def _bin_places(graph: Graph, schema: Schema, rows: str) -> str:
    """Each cell's place in the list of all features' bins, by a binary search in every column at once."""
    lower_edges = [  # a value lies in the last bin whose lower edge is under it
        np.arange(feature.n_bins) - 0.5 if feature.kind == "text" else np.append([-np.inf, -np.inf], feature.edges)
        for feature in schema.features
    ]
    edges, bounds = graph.constant(np.concatenate(lower_edges)), schema.first_bins
    places, last = graph.constant(bounds[:-1] + ~schema.is_text), graph.constant(bounds[1:] - 1)
    for power in reversed(range(max(map(len, lower_edges)).bit_length())):
        further = graph.add("Min", graph.add("Add", places, np.int64(1 << power)), last)
        places = graph.add("Where", graph.add("Greater", rows, graph.add("Gather", edges, further)), further, places)
    return graph.add("Where", graph.add("IsNaN", rows), bounds[:-1] + MISSING_BIN, places)


def _tree_input(graph: Graph, schema: Schema, coded: dict[int, Coding]) -> str:
    """X, with levels as their bins, and numbers as the study maps them."""
    if not coded:
        return "X"
    columns = []
    for position, coding in coded.items():
        feature, column = schema.features[position], graph.add("Gather", "X", [position], axis=1)
        columns.append((_level_bins if feature.kind == "text" else _mapped_numbers)(graph, feature, coding, column))
    sources = np.arange(len(schema.features))
    sources[list(coded)] = len(sources) + np.arange(len(coded))
    return graph.add("Gather", graph.add("Concat", "X", *columns, axis=1), sources, axis=1)


def _level_bins(graph: Graph, feature: Feature, coding: Coding, column: str) -> str:
    return graph.add(
        "LabelEncoder",
        column,
        domain=ML,
        keys_tensor=np.array([np.nan, *coding.meanings]),
        values_tensor=np.array([MISSING_BIN, *coding.meanings.values()], np.float64),
        default_tensor=np.array([UNNAMED_BIN], np.float64),
    )


def _mapped_numbers(graph: Graph, feature: Feature, coding: Coding, column: str) -> str:
    if any(coding.meanings.get(code, code) != code for code in coding.codes.values()):
        raise ExportError(
            f"The study's map for column {feature.name!r} turns a word into a number that it also changes, and ONNX "
            "input cannot tell the two apart. Give the column the type text in the study file."
        )
    mapped = column
    for number, meaning in coding.meanings.items():
        mapped = graph.add("Where", graph.add("Equal", column, number), meaning, mapped)
    return mapped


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
