"""The report's charts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from msgspec.structs import astuple

from relayforest.diagnostics.sections import ErrorPoint
from relayforest.metrics import ClassMetrics, Evaluation
from relayforest.report.charts import COLOURS, GREY, Axis, Series, chart
from relayforest.report.findings import Order

_CLASSES_DRAWN = 5
_SITES_NAMED = 20


def drawn_classes(evaluation: Evaluation) -> list[ClassMetrics]:
    """The positive class of two; of more, those that are hardest to tell from the rest."""
    classes = evaluation.overall.classes
    if len(classes) == 2:
        return [classes[evaluation.positive]]
    ranked = sorted((one.auc.value, position) for position, one in enumerate(classes) if one.auc)
    return [classes[position] for _, position in ranked[:_CLASSES_DRAWN]]


def roc_chart(classes: Sequence[ClassMetrics]) -> Markup | None:
    lines = []
    for one in classes:
        if one.curves and one.curves.roc:
            _, alarms, found = _columns(one.curves.roc)
            lines.append(Series(one.name, np.append(0, alarms), np.append(0, found)))
    chance = Series("guessing", [0, 1], [0, 1], "dashed", colour=GREY)
    x, y = (
        Axis("False alarms (1 - specificity)", (0, 1), percent=True),
        Axis("Found (sensitivity)", (0, 1), percent=True),
    )
    return chart("ROC curve", [*lines, chance], x, y) if lines else None


def calibration_chart(classes: Sequence[ClassMetrics]) -> Markup | None:
    series, reach = [], 0.01
    for one, colour in zip(classes, COLOURS, strict=False):
        if one.curves:
            risk, seen, low, high, _ = _columns(one.curves.calibration)
            whiskers = {"low": low, "high": high} if len(classes) == 1 else {}
            series += [
                Series("", risk, seen, colour=colour),
                Series(one.name, risk, seen, "points", colour=colour, **whiskers),
            ]
            reach = max(reach, risk.max(), high.max())
    limits = 0, min(1, 1.05 * reach)
    ideal = Series("perfect", limits, limits, "dashed", colour=GREY)
    x, y = Axis("Predicted risk", limits, percent=True), Axis("Observed rate", limits, percent=True)
    return chart("Calibration curve", [*series, ideal], x, y) if series else None


def decision_chart(positive: ClassMetrics, n_rows: int) -> Markup | None:
    """Up to the thresholds that anyone would use for an outcome this common."""
    if not (positive.curves and positive.rows):
        return None
    rate = positive.rows / n_rows
    thresholds, benefit, treat_all = _columns(positive.curves.decision)
    series = [
        Series("by the model", thresholds, benefit),
        Series("on everyone", thresholds, treat_all),
        Series("on nobody", [0, 1], [0, 0], "dashed", colour=GREY),
    ]
    x = Axis("Risk at which one would act", (0, min(1, max(0.05, 10 * rate))), percent=True)
    return chart("Decision curve", series, x, Axis("Net benefit of acting", (-0.2 * rate, 1.1 * rate)))


def error_chart(points: Sequence[ErrorPoint]) -> Markup | None:
    if len(points) < 2:
        return None
    trees, errors = _columns(points)
    y = Axis("Wrong predictions", (0, 1.1 * errors.max() or 0.01), percent=True)
    return chart("Error against the number of trees", [Series("", trees, errors)], Axis("Trees", log=True), y)


def order_chart(order: Order) -> Markup:
    n_sites = len(order.shares)
    even, places, ends = 1 / n_sites, np.arange(n_sites), [-1, n_sites]
    low, high = [max(0, even - order.band)] * 2, [min(1, even + order.band)] * 2
    series = [
        Series("an equal share, give or take chance", ends, [even] * 2, "dashed", low, high, GREY),
        Series("", places, order.shares[:, 0], "bars", colour=COLOURS[0]),
    ]
    names = [str(place + 1) if n_sites <= _SITES_NAMED else "" for place in places]
    x = Axis("Site, in the order of their names", names=names)
    return chart("The share of trees that each site began", series, x, Axis("Trees begun", percent=True))


def _columns(points: Sequence[Any]) -> np.ndarray:
    return np.array([astuple(point) for point in points]).T
