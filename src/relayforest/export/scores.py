"""The first half of an ONNX graph: from `X` to what `Forest.scores` gives."""

import numpy as np

from relayforest.data.schema import MISSING_BIN, UNNAMED_BIN, Feature, Schema
from relayforest.errors import ExportError
from relayforest.export.coding import Coding
from relayforest.export.ensemble import ensemble_attributes
from relayforest.forest.forest import Forest
from relayforest.onnx_graph import DOUBLE, ML, Graph


def add_scores(graph: Graph, forest: Forest, coded: dict[int, Coding]) -> str:
    rows, attributes = _tree_input(graph, forest.schema, coded), ensemble_attributes(forest)
    totals = graph.add("Cast", graph.add("TreeEnsembleRegressor", rows, domain=ML, **attributes), to=DOUBLE)
    if not forest.has_fitted_votes:
        return graph.sum(graph.add("Reshape", totals, [-1, 2, len(forest.schema.classes)]), 1)
    votes = forest.fitted_votes
    steps = graph.add("Gather", votes.bins.steps.astype(np.float32), _bin_places(graph, forest.schema, rows))
    of_bins = graph.add("Mul", graph.sum(graph.add("Cast", steps, to=DOUBLE), 1), votes.bins.unit)
    return graph.add("Sum", votes.intercepts, of_bins, graph.add("Mul", totals, votes.leaves.unit))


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
