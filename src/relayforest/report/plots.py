"""The report's charts of metrics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from msgspec.structs import astuple

from relayforest.diagnostics.sections import ErrorPoint
from relayforest.metrics import ClassifierMetrics, Estimate, Evaluation, Metrics, NumberMetrics, SurvivalMetrics
from relayforest.metrics.across_sites import SiteSummary, across_sites
from relayforest.metrics.results import CalibrationPoint, Curves, HorizonMetrics
from relayforest.report.charts import COLOURS, GREY, Axis, Series, chart
from relayforest.report.findings import Order
from relayforest.report.intervals import Interval, interval_plot
from relayforest.report.tables import capital, style_of

_CLASSES_DRAWN = 5
_SITES_NAMED = 20
_LEAST_AT_RISK = 10  # with fewer, one event moves a curve so far that it misleads
_ACROSS_SITES = "auc", "c_index", "rmse", "calibration_intercept", "calibration_slope"


def class_curves(evaluation: Evaluation) -> dict[str, Curves]:
    """Of the positive class of two; of more, of those that are hardest to tell from the rest."""
    assert isinstance(evaluation.overall, ClassifierMetrics)
    classes = evaluation.overall.classes
    ranked = sorted((one.auc.value, position) for position, one in enumerate(classes) if one.auc)
    drawn = [evaluation.positive] if len(classes) == 2 else [position for _, position in ranked[:_CLASSES_DRAWN]]
    return {one.name: one.curves for one in map(classes.__getitem__, drawn) if one.curves}


def main_horizons(metrics: SurvivalMetrics) -> list[HorizonMetrics]:
    """Each cause at the middle one of the times that have curves."""
    times = sorted({one.time for one in metrics.horizons if one.curves})
    return [one for one in metrics.horizons if one.curves and one.time == times[len(times) // 2]]


def horizon_curves(metrics: SurvivalMetrics, cause: str | None) -> dict[str, Curves]:
    return {f"by {one.time:,g}": one.curves for one in metrics.horizons if one.curves and one.cause == cause}


def roc_chart(curves: Mapping[str, Curves]) -> Markup | None:
    lines = []
    for name, one in curves.items():
        if one.roc:
            _, alarms, found = _columns(one.roc)
            lines.append(Series(name, np.append(0, alarms), np.append(0, found)))
    chance = Series("guessing", [0, 1], [0, 1], "dashed", colour=GREY)
    x = Axis("False alarms (1 - specificity)", (0, 1), percent=True)
    y = Axis("Found (sensitivity)", (0, 1), percent=True)
    return chart("ROC curve", [*lines, chance], x, y) if lines else None


def calibration_of(metrics: Metrics, evaluation: Evaluation) -> dict[str, list[CalibrationPoint]]:
    """The curves that stand for a model's calibration, by their names in a legend."""
    if isinstance(metrics, SurvivalMetrics):
        assert isinstance(evaluation.overall, SurvivalMetrics)
        shown = {one.title for one in main_horizons(evaluation.overall)}
        return {
            f"risk{one.title}": one.curves.calibration for one in metrics.horizons if one.curves and one.title in shown
        }
    if isinstance(metrics, ClassifierMetrics) and len(metrics.classes) == 2:
        positive = metrics.classes[evaluation.positive]
        return {positive.name: positive.curves.calibration} if positive.curves else {}
    assert isinstance(metrics, ClassifierMetrics | NumberMetrics)
    return {"": metrics.calibration} if metrics.calibration else {}


def calibration_points(curves: Mapping[str, Curves]) -> dict[str, list[CalibrationPoint]]:
    return {name: one.calibration for name, one in curves.items()}


def calibration_chart(
    curves: Mapping[str, Sequence[CalibrationPoint]], of_risks: bool = True, among: Sequence[CalibrationPoint] = ()
) -> Markup | None:
    """`among` makes it one of several small charts, whose axes all hold those points."""
    if not curves:
        return None
    series = []
    for (name, points), colour in zip(curves.items(), COLOURS, strict=False):
        predicted, seen, low, high, _ = _columns(points)
        name = "" if among and len(curves) == 1 else name
        series += [
            Series("", predicted, seen, colour=colour),
            Series(name, predicted, seen, "points", low, high, colour),
        ]
    values = _columns(among or [point for points in curves.values() for point in points])[: 2 if among else 4]
    least, most = float(values[np.isfinite(values)].min()), float(values[np.isfinite(values)].max())
    room = 0.08 * (most - least)
    limits = (0, min(1, 1.08 * max(most, 0.01))) if of_risks else (least - room, most + room)
    ideal = Series("" if among else "perfect", limits, limits, "dashed", colour=GREY)
    labels = ("Predicted risk", "Observed rate") if of_risks else ("Mean prediction", "Mean true value")
    x, y = (Axis(label, limits, percent=of_risks) for label in labels)
    return chart("Calibration curve", [*series, ideal], x, y, small=bool(among))


def site_calibrations(evaluation: Evaluation) -> dict[str, Markup | None]:
    """On the same axes, so that they can be compared."""
    curves = {site: calibration_of(metrics, evaluation) for site, metrics in evaluation.by_site.items()}
    among = [point for named in curves.values() for points in named.values() for point in points]
    of_risks = not isinstance(evaluation.overall, NumberMetrics)
    return {site: calibration_chart(named, of_risks, among) for site, named in curves.items() if among}


def decision_chart(curves: Curves | None, rate: float) -> Markup | None:
    """Up to the thresholds that anyone would use for an outcome this common."""
    if not (curves and rate):
        return None
    thresholds, benefit, treat_all = _columns(curves.decision)
    series = [
        Series("by the model", thresholds, benefit),
        Series("on everyone", thresholds, treat_all),
        Series("on nobody", [0, 1], [0, 0], "dashed", colour=GREY),
    ]
    x = Axis("Risk at which one would act", (0, min(1, max(0.05, 10 * rate))), percent=True)
    return chart("Decision curve", series, x, Axis("Net benefit of acting", (-0.2 * rate, 1.1 * rate)))


def survival_chart(metrics: SurvivalMetrics, time: str, cause: int | None = None) -> Markup | None:
    """Kaplan-Meier curves by risk group; for the cause at a position, its cumulative incidence."""
    series = []
    for group in metrics.risk_groups:
        name = "all rows" if group.name == "all" else f"{group.name} risk"
        followed = [group.rows, *(point.at_risk for point in group.curve)]
        curve = [point for point, before in zip(group.curve, followed, strict=False) if before >= _LEAST_AT_RISK]
        times = np.repeat([0, *(point.time for point in curve)], 2)[1:]
        if cause is None:
            heights = _columns([Estimate(1, 1, 1), *(point.survival for point in curve)])
            value, low, high = np.repeat(heights, 2, axis=1)[:, :-1]
            series.append(Series(name, times, value, "line", low, high))
        else:
            series.append(Series(name, times, np.repeat([0, *(one.incidence[cause] for one in curve)], 2)[:-1]))
    y = Axis("Without an event", (0, 1), percent=True) if cause is None else Axis("With this event", percent=True)
    title = "Kaplan-Meier curves" if cause is None else "Cumulative incidence"
    return chart(title, series, Axis(time), y) if series else None


def site_plots(evaluation: Evaluation) -> list[tuple[SiteSummary, Markup]]:
    """A forest plot for discrimination and for each measure of calibration; for survival, at one time."""
    overall = evaluation.overall
    times = [None, *(one.time for one in main_horizons(overall))] if isinstance(overall, SurvivalMetrics) else [None]
    shown = [one for one in across_sites(evaluation) if one.metric in _ACROSS_SITES and one.at in times and one.by_site]
    return [(one, _site_plot(one, evaluation)) for one in shown]


def _site_plot(across: SiteSummary, evaluation: Evaluation) -> Markup:
    intervals = [Interval(site, across.by_site.get(site)) for site in evaluation.by_site]
    if across.summary:
        intervals.append(Interval(f"Mean over sites (I² {across.i_squared:.0%})", across.summary, "summary"))
        if across.prediction:
            intervals.append(Interval("At a new site", Estimate(across.summary.value, *across.prediction), "range"))
    style = style_of(across.metric, evaluation.overall)
    return interval_plot("Site", intervals, Axis(capital(across.title)), style, across.ideal)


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
