"""The report's tables of metrics, for each outcome."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from markupsafe import Markup

from relayforest.metrics import ClassifierMetrics, Evaluation, Metrics, NumberMetrics, SurvivalMetrics, metric_text
from relayforest.metrics.results import Comparison
from relayforest.report.findings import Order
from relayforest.report.grids import Cell, Line, cell, grid

_CLASSES_CROSSED, _LETTERS_OVER_A_COLUMN, _MISTAKES_SHOWN = 30, 10, 15
_TIMES_SHOWN = 6
_SHARES = (
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "precision",
    "coverage",
    "observed",
    "mean_risk",
)
_IN_THE_TARGETS_UNIT = "mean", "mean_prediction", "rmse", "mae", "interval_width", "calibration_intercept"
_COUNTS = "rows", "people", "events", "at_risk"
_TITLES = {"auc": "AUC", "brier": "Brier score", "mean_risk": "Mean predicted risk", "observed": "Observed risk"}
_CALIBRATION = "calibration_intercept", "calibration_slope"


def style_of(metric: str, overall: Metrics) -> str:
    """How its numbers are written. Those in the target's unit get the decimals that show three digits of the RMSE."""
    if isinstance(overall, NumberMetrics) and metric in _IN_THE_TARGETS_UNIT:
        size = math.floor(math.log10((overall.rmse and overall.rmse.value) or 1))
        return f",.{max(0, 2 - size)}f" if -4 < size < 8 else ".3g"
    return ".1%" if metric in _SHARES else ",.0f" if metric in _COUNTS else ".2f" if metric in _CALIBRATION else ".3f"


def capital(title: str) -> str:
    return title[:1].upper() + title[1:]


def positive_class(evaluation: Evaluation) -> str:
    """A sentence that names it, where there is one."""
    return "" if (name := evaluation.positive_class) is None else f"The positive class is “{name}”."


def in_brief(evaluation: Evaluation) -> str:
    """Such as "AUC 0.871 (0.842 to 0.895), accuracy 80.1% (78.0% to 82.1%)"."""
    overall = evaluation.overall
    first = overall.main(evaluation.positive)[:2]
    return ", ".join(f"{one.title} {metric_text(one.estimate, style_of(one.metric, overall))}" for one in first)


def beside_linear(evaluation: Evaluation, regression: str) -> Markup:
    def line(one: Comparison) -> Line:
        style, difference = style_of(one.metric, evaluation.overall), one.difference
        fine = ".4f" if style == ".3f" else style
        verdict = "no clear difference"
        if difference and not difference.low <= 0 <= difference.high:
            verdict = "the forest" if (difference.low > 0) == one.higher_is_better else "the regression"
        return Line(
            capital(one.title),
            [cell(one.forest, style), cell(one.linear, style), cell(difference, fine), Cell(verdict)],
        )

    columns = "Forest", capital(regression), "Difference", "Better"
    return grid("Metric", columns, map(line, evaluation.overall.linear), positive_class(evaluation))


def sizes(evaluation: Evaluation) -> Markup:
    """Each site's rows and its outcome's rate."""

    def cells(metrics: Metrics) -> dict[str, Cell]:
        shown = {"Rows": cell(metrics.rows, ",.0f")}
        if evaluation.overall.people:
            shown["People"] = cell(metrics.people or metrics.rows, ",.0f")
        if isinstance(metrics, NumberMetrics):
            return shown | _cells(metrics, ["mean", "mean_prediction"], evaluation.overall)
        if rate := metrics.rate(evaluation.positive):
            shown[capital(rate[0])] = cell(rate[1], ".1%")
        if isinstance(metrics, ClassifierMetrics) and len(metrics.classes) == 2:
            shown |= _cells(metrics.classes[evaluation.positive], ["mean_risk"], metrics)
        elif isinstance(metrics, ClassifierMetrics):
            shown["Classes that occur"] = Cell(f"{sum(one.rows > 0 for one in metrics.classes):,}")
        return shown

    return _by_group("Site", evaluation.by_site, evaluation, cells)


def by_group(heading: str, groups: Mapping[str, Metrics], evaluation: Evaluation) -> Markup:
    overall_main = evaluation.overall.main(evaluation.positive)

    def cells(metrics: Metrics) -> dict[str, Cell]:
        shown = {} if groups is evaluation.by_site else _cells(metrics, ["rows"], metrics)
        for one, pooled in zip(metrics.main(evaluation.positive), overall_main, strict=True):
            if one.at is not None and pooled.estimate is None:  # the follow-up ends before that time
                continue
            title = one.title if one.at is not None or one.of is None else _title(one.metric)
            shown[capital(title)] = cell(one.estimate, style_of(one.metric, evaluation.overall))
        if isinstance(metrics, ClassifierMetrics):
            if len(metrics.classes) == 2:
                shown |= _cells(metrics.classes[evaluation.positive], ["sensitivity", "specificity"], metrics)
            shown |= _cells(metrics, ["balanced_accuracy"] * (len(metrics.classes) > 2) + ["brier"], metrics)
        return shown

    return _by_group(heading, groups, evaluation, cells)


def by_class(metrics: ClassifierMetrics) -> Markup:
    names = "rows", "auc", "precision", "sensitivity", "specificity", *_CALIBRATION
    return _table("Class", [(one.name, _cells(one, names, metrics)) for one in metrics.classes])


def by_time(metrics: SurvivalMetrics) -> Markup:
    names = "events", "at_risk", "observed", "mean_risk", "auc", "brier", *_CALIBRATION
    lines = [(one.title.removeprefix(" at "), _cells(one, names, metrics)) for one in metrics.horizons]
    return _table("Time", lines)


def at_risk(metrics: SurvivalMetrics) -> Markup:
    """The rows still followed in each risk group, at a few of the curves' times."""
    groups = metrics.risk_groups
    times = sorted({point.time for group in groups for point in group.curve if point.time > 0})
    evenly = np.linspace(0, max(times, default=0), _TIMES_SHOWN + 2)[1:-1]
    times = sorted({times[at] for at in np.searchsorted(times, evenly)}) if times else []
    lines = []
    for group in groups:
        followed = {point.time: point.at_risk for point in group.curve}
        later = {f"At {time:,g}": Cell(f"{followed.get(time, 0):,}") for time in times}
        lines.append((capital(group.name), _cells(group, ["rows", "events"], metrics) | later))
    return _table("Predicted risk", lines, "The rows of each group, and those still followed without an event.")


def confusion(evaluation: Evaluation) -> Markup:
    """True against predicted classes; with very many, the commonest mistakes."""
    assert isinstance(evaluation.overall, ClassifierMetrics)
    counts, names = np.array(evaluation.overall.confusion), [one.name for one in evaluation.overall.classes]
    if len(names) > _CLASSES_CROSSED:
        return _commonest_mistakes(counts, names)
    columns = names
    if len(names) > 4 and max(map(len, names)) > _LETTERS_OVER_A_COLUMN:
        columns = [str(number + 1) for number in range(len(names))]
        names = [f"{number}. {name}" for number, name in zip(columns, names, strict=True)]
    shades = counts / counts.sum(axis=1, keepdims=True).clip(1) * (2 * np.eye(len(names)) - 1)
    lines = [
        Line(name, [Cell(f"{count:,}", shade=shade) for count, shade in zip(*row, strict=True)])
        for name, *row in zip(names, counts, shades, strict=True)
    ]
    caption = f"Each column is a predicted class. {positive_class(evaluation)}"
    return grid("True class", columns, lines, caption, dense=len(names) > 8)


def turns(order: Order) -> Markup:
    lines = (
        Line(f"Site {site}", [Cell(metric_text(share, ".0%"), shade=share) for share in shares])
        for site, shares in enumerate(order.shares, 1)
    )
    return grid("Turn", [str(turn + 1) for turn in range(len(order.shares))], lines, dense=True)


def _commonest_mistakes(counts: np.ndarray, names: Sequence[str]) -> Markup:
    np.fill_diagonal(counts, 0)
    pairs = zip(*np.unravel_index(np.argsort(-counts, None, "stable")[:_MISTAKES_SHOWN], counts.shape), strict=True)
    lines = [
        Line(f"“{names[true]}” taken for “{names[called]}”", [cell(counts[true, called], ",.0f")])
        for true, called in pairs
        if counts[true, called]
    ]
    return grid("The commonest mistakes", ["Rows"], lines)


def _by_group(
    heading: str, groups: Mapping[str, Metrics], evaluation: Evaluation, cells: Callable[[Metrics], dict[str, Cell]]
) -> Markup:
    total = cells(evaluation.overall)
    lines = [Line(name, [*cells(metrics).values()]) for name, metrics in groups.items()]
    return grid(heading, [*total], [*lines, Line("All rows", [*total.values()], True)], positive_class(evaluation))


def _table(corner: str, lines: Sequence[tuple[str, dict[str, Cell]]], caption: str = "") -> Markup:
    return grid(corner, [*lines[0][1]], [Line(name, [*cells.values()]) for name, cells in lines], caption)


def _cells(holder: object, metrics: Sequence[str], overall: Metrics) -> dict[str, Cell]:
    return {_title(metric): cell(getattr(holder, metric), style_of(metric, overall)) for metric in metrics}


def _title(metric: str) -> str:
    return _TITLES.get(metric) or capital(metric.replace("_", " "))
