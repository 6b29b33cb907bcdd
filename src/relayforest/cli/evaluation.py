"""Showing and writing an evaluation, for every command that makes one."""

from collections.abc import Mapping
from typing import Any

import click
import msgspec

from relayforest.cli.output import print_facts, print_table
from relayforest.files import atomic_write
from relayforest.io.writing import write_csv
from relayforest.metrics import ClassifierMetrics, ClassMetrics, Estimate, Evaluation, metric_columns, metric_text

_WIDEST_CONFUSION = 30
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)


def print_evaluation(evaluation: Evaluation, title: str | None = None) -> None:
    overall, is_binary = evaluation.overall, len(evaluation.overall.classes) == 2
    title = title or (f"Validation, {evaluation.design}" if evaluation.design else "Test rows")
    floor = f", from totals under a floor of {evaluation.floor}" if evaluation.floor > 1 else ""
    facts = {
        "rows": overall.rows,
        "accuracy": metric_text(overall.accuracy, ".4f"),
        "balanced accuracy": overall.balanced_accuracy,
        "AUC": metric_text(overall.auc, ".4f"),
        "log loss": overall.log_loss,
        "Brier score": overall.brier,
    }
    print_facts(facts, f"{title}{floor} (95% intervals in brackets)")
    if is_binary:
        _print_risk(overall.classes[evaluation.positive], overall.rows)
    else:
        lines = [{"class": one.name, "rows": one.rows, "AUC": _value(one.auc)} | _rates(one) for one in overall.classes]
        _print_lines(lines, "Each class against the rest")
    _print_confusion(overall)
    for by, groups in ("site", evaluation.by_site), (evaluation.subgroup, evaluation.by_subgroup):
        if groups:
            lines = [{"": name} | _group_line(figures, evaluation.positive) for name, figures in groups.items()]
            _print_lines(lines, f"By {by}")


def evaluation_summary(evaluation: Evaluation) -> dict[str, Any]:
    """For --json. A figure is a plain number, and its interval stands beside it; curves are left to the CSV file."""
    return plain_metrics(evaluation.overall) | {
        "by_site": {name: plain_metrics(figures) for name, figures in evaluation.by_site.items()},
        "subgroup": evaluation.subgroup,
        "by_subgroup": {name: plain_metrics(figures) for name, figures in evaluation.by_subgroup.items()},
        "floor": evaluation.floor,
        "sites": evaluation.n_sites,
        "design": evaluation.design,
    }


def write_metrics(path: str, evaluations: Mapping[str, Evaluation]) -> None:
    with atomic_write(path) as file:
        write_csv(file, metric_columns(evaluations))


def plain_metrics(figures: ClassifierMetrics | ClassMetrics) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for field in msgspec.structs.fields(figures):
        value = getattr(figures, field.name)
        if field.type in (Estimate, Estimate | None):
            plain |= {field.name: _value(value), f"{field.name}_interval": value and [value.low, value.high]}
        elif field.name != "curves":
            plain[field.name] = list(map(plain_metrics, value)) if field.name == "classes" else value
    return plain


def _print_risk(positive: ClassMetrics, n_rows: int) -> None:
    facts = {
        "observed rate": f"{positive.rows / n_rows:.3f}",
        "mean risk": metric_text(positive.mean_risk),
        "sensitivity": metric_text(positive.sensitivity),
        "specificity": metric_text(positive.specificity),
        "precision": metric_text(positive.precision),
        "calibration slope": metric_text(positive.calibration_slope),
        "calibration intercept": metric_text(positive.calibration_intercept),
    }
    print_facts(facts, f"The risk of {positive.name!r}")
    if positive.curves:
        points = [point for point in positive.curves.decision if point.threshold in _THRESHOLDS]
        lines = [
            ["by the model", *(point.net_benefit for point in points)],
            ["on everyone", *(point.treat_all for point in points)],
        ]
        print_table(["acting", *(f"{point.threshold:.0%}" for point in points)], lines, "Net benefit at each threshold")


def _print_confusion(figures: ClassifierMetrics) -> None:
    names = [one.name for one in figures.classes]
    if len(names) > _WIDEST_CONFUSION:
        click.echo("\nThe confusion table is too wide to print. It is in the JSON and CSV output.")
    else:
        lines = [[name, *counts] for name, counts in zip(names, figures.confusion, strict=True)]
        print_table(["true \\ predicted", *names], lines, "Confusion")


def _group_line(figures: ClassifierMetrics, positive: int) -> dict[str, Any]:
    line = {
        "rows": figures.rows,
        "accuracy": figures.accuracy.value,
        "AUC": metric_text(figures.auc),
        "Brier": figures.brier,
    }
    if len(figures.classes) == 2:
        return line | _rates(figures.classes[positive])
    return line | {"balanced accuracy": figures.balanced_accuracy, "log loss": figures.log_loss}


def _rates(one: ClassMetrics) -> dict[str, float | None]:
    return {
        "sensitivity": _value(one.sensitivity),
        "specificity": _value(one.specificity),
        "cal. slope": _value(one.calibration_slope),
        "intercept": _value(one.calibration_intercept),
    }


def _print_lines(lines: list[dict[str, Any]], title: str) -> None:
    print_table(list(lines[0]), (list(line.values()) for line in lines), title)


def _value(figure: Estimate | None) -> float | None:
    return None if figure is None else figure.value
