"""The report's tables."""

from collections.abc import Mapping

import numpy as np
from markupsafe import Markup

from relayforest.metrics import ClassifierMetrics, ClassMetrics, Evaluation
from relayforest.report.findings import Order
from relayforest.report.grids import Cell, Line, cell, grid

_CLASSES_CROSSED, _LETTERS_OVER_A_COLUMN, _MISTAKES_SHOWN = 30, 10, 15
_RATES = "Sensitivity", "Specificity", "Calibration slope", "Calibration intercept"


def by_group(heading: str, groups: Mapping[str, ClassifierMetrics], evaluation: Evaluation) -> Markup:
    is_binary = len(evaluation.overall.classes) == 2

    def line(name: str, figures: ClassifierMetrics, is_total: bool = False) -> Line:
        rest = _rates(figures.classes[evaluation.positive]) if is_binary else [cell(figures.balanced_accuracy, ".1%")]
        first = cell(figures.rows, ",.0f"), cell(figures.accuracy, ".1%"), cell(figures.auc), cell(figures.brier)
        return Line(name, [*first, *rest], is_total)

    columns = ["Rows", "Accuracy", "AUC", "Brier score", *(_RATES if is_binary else ["Balanced accuracy"])]
    lines = [*(line(*item) for item in groups.items()), line("All rows", evaluation.overall, is_total=True)]
    caption = f"The positive class is “{evaluation.overall.classes[evaluation.positive].name}”." if is_binary else ""
    return grid(heading, columns, lines, caption)


def by_class(figures: ClassifierMetrics) -> Markup:
    lines = (
        Line(one.name, [cell(one.rows, ",.0f"), cell(one.auc), cell(one.precision, ".1%"), *_rates(one)])
        for one in figures.classes
    )
    return grid("Class", ["Rows", "AUC", "Precision", *_RATES], lines)


def confusion(figures: ClassifierMetrics) -> Markup:
    """True against predicted classes; with very many, the commonest mistakes."""
    counts, names = np.array(figures.confusion), [one.name for one in figures.classes]
    if len(names) <= _CLASSES_CROSSED:
        columns = names
        if len(names) > 4 and max(map(len, names)) > _LETTERS_OVER_A_COLUMN:
            columns = [str(number + 1) for number in range(len(names))]
            names = [f"{number}. {name}" for number, name in zip(columns, names, strict=True)]
        shades = counts / counts.sum(axis=1, keepdims=True).clip(1) * (2 * np.eye(len(names)) - 1)
        lines = [
            Line(name, [Cell(f"{count:,}", shade=shade) for count, shade in zip(*row, strict=True)])
            for name, *row in zip(names, counts, shades, strict=True)
        ]
        caption = "Each column is a predicted class. Blue cells are right, and orange cells are mistakes."
        return grid("True class", columns, lines, caption, dense=len(names) > 8)
    np.fill_diagonal(counts, 0)
    pairs = zip(*np.unravel_index(np.argsort(-counts, None, "stable")[:_MISTAKES_SHOWN], counts.shape), strict=True)
    lines = [
        Line(f"“{names[true]}” taken for “{names[called]}”", [cell(counts[true, called], ",.0f")])
        for true, called in pairs
        if counts[true, called]
    ]
    return grid("The commonest mistakes", ["Rows"], lines)


def turns(order: Order) -> Markup:
    lines = (
        Line(f"Site {site}", [Cell(f"{share:.0%}", shade=share) for share in shares])
        for site, shares in enumerate(order.shares, 1)
    )
    return grid("Turn", [str(turn + 1) for turn in range(len(order.shares))], lines, dense=True)


def _rates(one: ClassMetrics) -> list[Cell]:
    shares, calibration = (one.sensitivity, one.specificity), (one.calibration_slope, one.calibration_intercept)
    return [*(cell(share, ".1%") for share in shares), *(cell(value, ".2f") for value in calibration)]
