"""Showing and writing an evaluation, for every command that makes one."""

from collections.abc import Mapping
from typing import Any

import click

from relayforest.cli.output import print_facts, print_table
from relayforest.files import atomic_write
from relayforest.io.writing import write_csv
from relayforest.metrics.across_sites import across_sites
from relayforest.metrics.columns import metric_columns
from relayforest.metrics.evaluation import Evaluation
from relayforest.metrics.results import (
    ClassifierMetrics,
    ClassMetrics,
    Estimate,
    HorizonMetrics,
    Metrics,
    NumberMetrics,
    SurvivalMetrics,
    metric_text,
)

_WIDEST_CONFUSION = 30
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def print_evaluation(evaluation: Evaluation, title: str | None = None) -> None:
    overall, positive = evaluation.overall, evaluation.positive_class
    title = title or (f"Validation, {evaluation.design}" if evaluation.design else "Test rows")
    floor = f", from totals under a floor of {evaluation.floor}" if evaluation.floor > 1 else ""
    title, style = f"{title}{floor} (95% intervals in brackets)", _style(overall)
    counts = {"rows": overall.rows} | ({"people": overall.people} if overall.people else {})
    if isinstance(overall, ClassifierMetrics):
        _print_classes(overall, evaluation.positive, counts, title)
    elif isinstance(overall, NumberMetrics):
        means = {"mean": overall.mean, "mean prediction": overall.mean_prediction}
        facts = means | {one.title: one.estimate for one in overall.main(0)}
        facts["mean width of 90% intervals"] = overall.interval_width
        print_facts(counts | {name: metric_text(value, style) for name, value in facts.items()}, title)
    elif isinstance(overall, SurvivalMetrics):
        _print_survival(overall, counts, title)
    if lines := [
        [one.title, *(metric_text(value, style) for value in (one.forest, one.linear, one.difference))]
        for one in overall.linear
    ]:
        print_table(["", "forest", "linear start", "difference"], lines, "Against the regression that it starts from")
    about = "" if positive is None else f", for the risk of {positive!r}"
    for by, groups in ("site", evaluation.by_site), (evaluation.subgroup, evaluation.by_subgroup):
        _print_groups(groups, evaluation.positive, f"By {by}{about}", style)
    if summaries := [one for one in across_sites(evaluation) if one.summary]:
        lines = [
            [
                one.title,
                str(one.sites),
                metric_text(one.summary, style),
                " to ".join(metric_text(end, style) for end in one.prediction) if one.prediction else "needs 3 sites",
            ]
            for one in summaries
        ]
        print_table(["", "sites", "mean", "95% range at a new site"], lines, "Across sites, with random effects")


def write_metrics(path: str, evaluations: Mapping[str, Evaluation]) -> None:
    with atomic_write(path) as file:
        write_csv(file, metric_columns(evaluations))


def _style(overall: Metrics) -> str:
    """A number's unit may need more decimals."""
    error = overall.mae.value if isinstance(overall, NumberMetrics) and overall.mae else 0
    return ".4f" if error == 0 else ".3f" if 0.1 < error < 1e9 else ".4g"


def _print_classes(overall: ClassifierMetrics, positive: int, counts: dict[str, Any], title: str) -> None:
    facts = {
        "accuracy": metric_text(overall.accuracy, ".4f"),
        "balanced accuracy": overall.balanced_accuracy,
        "AUC": metric_text(overall.auc, ".4f"),
        "log loss": overall.log_loss,
        "Brier score": overall.brier,
    }
    print_facts(counts | facts, title)
    if len(overall.classes) == 2:
        _print_risk(overall.classes[positive], overall.rows)
    else:
        lines = [{"class": one.name, "rows": one.rows, "AUC": _value(one.auc)} | _rates(one) for one in overall.classes]
        _print_lines(lines, "Each class against the rest")
    names = [one.name for one in overall.classes]
    if len(names) > _WIDEST_CONFUSION:
        click.echo("\nThe confusion table is too wide to print. It is in the JSON and CSV output.")
    else:
        rows = [[name, *counts] for name, counts in zip(names, overall.confusion, strict=True)]
        print_table(["true \\ predicted", *names], rows, "Confusion")


def _print_risk(positive: ClassMetrics, n_rows: int) -> None:
    facts = {
        "observed rate": positive.rows / n_rows,
        "mean risk": positive.mean_risk,
        "sensitivity": positive.sensitivity,
        "specificity": positive.specificity,
        "precision": positive.precision,
        "calibration slope": positive.calibration_slope,
        "calibration intercept": positive.calibration_intercept,
    }
    print_facts({name: metric_text(value) for name, value in facts.items()}, f"The risk of {positive.name!r}")
    if positive.curves:
        points = [point for point in positive.curves.decision if point.threshold in _THRESHOLDS]
        lines = [
            ["by the model", *(point.net_benefit for point in points)],
            ["on everyone", *(point.treat_all for point in points)],
        ]
        header = ["acting", *(f"{point.threshold:.0%}" for point in points)]
        print_table(header, lines, f"Net benefit at each threshold of the risk of {positive.name!r}")


def _print_survival(overall: SurvivalMetrics, counts: dict[str, Any], title: str) -> None:
    print_facts(counts | {"events": overall.events, "C-index": metric_text(overall.c_index, ".4f")}, title)
    for one in overall.horizons:
        facts = {
            "observed risk": one.observed,
            "mean risk": one.mean_risk,
            "AUC": one.auc,
            "Brier score": one.brier,
            "calibration slope": one.calibration_slope,
            "calibration intercept": one.calibration_intercept,
        }
        if one.at_risk:
            sizes = {"events by then": one.events, "followed that far": one.at_risk}
            print_facts(sizes | {name: metric_text(value) for name, value in facts.items()}, f"The risk{one.title}")
        else:
            print_facts({"not defined": "no row was followed that far without an event"}, f"The risk{one.title}")
    times = list(dict.fromkeys(one.time for one in overall.horizons))
    lines = [
        [group.name, group.rows, group.events, *(metric_text(at.get(time)) for time in times)]
        for group in overall.risk_groups
        for at in [{point.time: point.survival for point in group.curve}]
    ]
    header = ["risk", "rows", "events", *(f"at {time:.10g}" for time in times)]
    print_table(header, lines, "Kaplan-Meier survival by predicted risk")


def _print_groups(groups: Mapping[str, Metrics], positive: int, title: str, style: str) -> None:
    lines = [{"": name} | _group_line(metrics, positive, style) for name, metrics in groups.items()]
    if lines:
        _print_lines(lines, title)
    by_time = [
        {"": name, "time": one.title.removeprefix(" at "), "events": one.events} | _horizon_line(one)
        for name, metrics in groups.items()
        for one in (metrics.horizons if isinstance(metrics, SurvivalMetrics) else ())
    ]
    if by_time:
        _print_lines(by_time, f"{title} and time")


def _group_line(metrics: Metrics, positive: int, style: str) -> dict[str, Any]:
    line: dict[str, Any] = {"rows": metrics.rows} | dict(filter(None, [metrics.rate(positive)]))
    if isinstance(metrics, ClassifierMetrics):
        line |= {"accuracy": metrics.accuracy.value, "AUC": metric_text(metrics.auc), "Brier": metrics.brier}
        if len(metrics.classes) == 2:
            line |= _rates(metrics.classes[positive])
        else:
            line |= {"balanced accuracy": metrics.balanced_accuracy, "log loss": metrics.log_loss}
    elif isinstance(metrics, NumberMetrics):
        line |= {"RMSE": metric_text(metrics.rmse, style), "MAE": metric_text(metrics.mae, style, interval=False)}
        line |= {"R squared": _value(metrics.r_squared), "coverage": metrics.coverage.value} | _calibration(metrics)
    elif isinstance(metrics, SurvivalMetrics):
        line["C-index"] = metric_text(metrics.c_index)
    return line


def _horizon_line(one: HorizonMetrics) -> dict[str, Any]:
    line = {"observed": _value(one.observed), "mean risk": one.mean_risk, "AUC": metric_text(one.auc)}
    return line | {"Brier": _value(one.brier)} | _calibration(one)


def _rates(one: ClassMetrics) -> dict[str, float | None]:
    return {"sensitivity": _value(one.sensitivity), "specificity": _value(one.specificity)} | _calibration(one)


def _calibration(one: ClassMetrics | NumberMetrics | HorizonMetrics) -> dict[str, float | None]:
    return {"cal. slope": _value(one.calibration_slope), "intercept": _value(one.calibration_intercept)}


def _print_lines(lines: list[dict[str, Any]], title: str) -> None:
    print_table(list(lines[0]), (list(line.values()) for line in lines), title)


def _value(metric: Estimate | None) -> float | None:
    return None if metric is None else metric.value
