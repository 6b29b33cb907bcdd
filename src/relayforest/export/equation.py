"""A formula's regression in an ONNX graph, step by step as `Equation.scores` goes."""

from collections.abc import Iterator

import numpy as np

from relayforest.data.schema import MISSING_BIN
from relayforest.forest.equation import LARGEST_SCORE, Equation
from relayforest.forest.formula_design import FIRST_YEAR, YEAR, Coding
from relayforest.formula import LARGEST_NUMBER
from relayforest.onnx_graph import DOUBLE, INT64, Graph


def equation_scores(graph: Graph, equation: Equation, rows: str, n_scores: int) -> str:
    """What it adds to each score. `rows` has numbers as they are and levels as their bins."""
    design, parts = equation.design, []
    for coding, variable in zip(design.codings, design.formula.variables, strict=True):
        column = graph.add("Gather", rows, [coding.feature], axis=1)
        own = (
            _level_parts(graph, coding, column)
            if coding.levels
            else _number_parts(graph, coding, column, variable.shift)
        )
        parts.append(list(own))
    terms = []
    for factors in design.terms:
        product, *others = (parts[variable][part] for variable, part in factors)
        for other in others:
            product = graph.add("Mul", product, other)
        terms.append(product)
    coefficients = np.pad(equation.coefficients, ((0, 0), (0, n_scores - equation.coefficients.shape[1])))
    scores = graph.add("MatMul", graph.add("Concat", *terms, axis=1), coefficients)
    return graph.add("Clip", scores, -LARGEST_SCORE, LARGEST_SCORE)


def _level_parts(graph: Graph, coding: Coding, bins: str) -> Iterator[str]:
    def among(own: tuple[int, ...]) -> str:
        return graph.add("Gather", np.isin(np.arange(256), own).astype(np.float64), places)

    places = graph.add("Cast", bins, to=INT64)
    yield graph.add("Sub", 1.0, among(coding.levels[1:]))
    yield from (among((one,)) for one in (*coding.levels[1:], *coding.flags))


def _number_parts(graph: Graph, coding: Coding, values: str, shift: float | None) -> Iterator[str]:
    is_missing = graph.add("IsNaN", values)
    if coding.is_date:
        values = graph.add("Add", graph.add("Div", values, YEAR), float(FIRST_YEAR))
    values = graph.add("Clip", values, -LARGEST_NUMBER, LARGEST_NUMBER)
    if shift is not None:
        shifted = graph.add("Add", values, shift)
        is_missing = graph.add("Or", is_missing, graph.add("LessOrEqual", shifted, 0.0))
        values = graph.add("Log", shifted)
    yield (values := graph.add("Where", is_missing, float(coding.fill), values))
    yield from _spline_parts(graph, values, tuple(map(float, coding.knots)))
    if MISSING_BIN in coding.flags:
        yield graph.add("Cast", is_missing, to=DOUBLE)


def _spline_parts(graph: Graph, values: str, knots: tuple[float, ...]) -> Iterator[str]:
    def past(knot: float, own: str) -> str:
        return graph.add("Max", graph.add("Sub", own, knot), 0.0)

    def cube(knot: float) -> str:
        return graph.add("Pow", past(knot, graph.add("Min", values, knots[-1])), 3.0)

    for knot in knots[:-2]:
        before, last = knots[-2:]
        cubes = graph.add("Sub", cube(knot), graph.add("Mul", cube(before), (last - knot) / (last - before)))
        straight = graph.add("Mul", past(last, values), 3 * (last - knot) * (before - knot))
        yield graph.add("Div", graph.add("Add", cubes, straight), (last - knots[0]) ** 2)
