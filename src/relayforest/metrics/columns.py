"""Evaluations as the columns of a CSV file, and as plain values for JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from relayforest.metrics.across_sites import across_sites
from relayforest.metrics.evaluation import Evaluation
from relayforest.metrics.results import ClassifierMetrics, Estimate, Metrics, SurvivalMetrics

_COLUMNS = ("model", "by", "group", "class", "figure", "at", "value", "low", "high")
_NUMBERS = (int, float, Estimate, Estimate | None)

Line = tuple[str | None, str, str | float | None, Estimate | float | None]  # class, metric, at, value


def metric_columns(evaluations: Mapping[str, Evaluation]) -> dict[str, list]:
    """A line for each metric of each model, for `write_csv`. A metric that is not defined has no value.

    `at` is a time, the threshold of a net benefit, or the predicted class of a count in the confusion table.
    """
    lines = []
    for model, evaluation in evaluations.items():
        groups: list[tuple] = [("overall", None, _lines(evaluation.overall))]
        groups += [("site", name, _lines(one)) for name, one in evaluation.by_site.items()]
        groups += [(evaluation.subgroup, name, _lines(one)) for name, one in evaluation.by_subgroup.items()]
        if isinstance(overall := evaluation.overall, SurvivalMetrics):
            for one in overall.risk_groups:
                groups.append(("risk group", one.name, [(None, "survival", at.time, at.survival) for at in one.curve]))
        for found in across_sites(evaluation):
            new_site = found.summary and found.prediction and Estimate(found.summary.value, *found.prediction)
            for name, value in ("summary", found.summary), ("new site", new_site):
                groups.append(("across sites", name, [(found.of, found.metric, found.at, value)]))
        for by, group, own in groups:
            for of, metric, at, value in own:
                text = at if at is None or isinstance(at, str) else f"{at:.10g}"
                lines.append((model, by, group, of, metric, text, *_numbers(value)))
    return {name: [line[position] for line in lines] for position, name in enumerate(_COLUMNS)}


def evaluation_summary(evaluation: Evaluation) -> dict[str, Any]:
    """For --json."""
    return plain(evaluation.overall) | {
        "positive": evaluation.positive_class,
        "by_site": plain(evaluation.by_site),
        "across_sites": plain(across_sites(evaluation)),
        "subgroup": evaluation.subgroup,
        "by_subgroup": plain(evaluation.by_subgroup),
        "floor": evaluation.floor,
        "sites": evaluation.n_sites,
        "design": evaluation.design,
    }


def plain(value: Any) -> Any:
    """A metric becomes a plain number, with its interval beside it. Each class's curves are left out."""
    if isinstance(value, dict):
        return {name: plain(one) for name, one in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], msgspec.Struct):
        return list(map(plain, value))
    if not isinstance(value, msgspec.Struct):
        return value
    fields: dict[str, Any] = {}
    for name, kind in type(value).__annotations__.items():
        one = getattr(value, name)
        if kind in (Estimate, Estimate | None):
            fields |= {name: one and one.value, f"{name}_interval": one and [one.low, one.high]}
        elif name not in ("curves", "by_site"):
            fields[name] = plain(one)
    return fields


def _lines(metrics: Metrics) -> Iterator[Line]:
    yield from _own_lines(metrics)
    if metrics.people:
        yield None, "people", None, metrics.people
    for one in metrics.linear:
        yield one.cause, f"linear_{one.metric}", one.at, one.linear
        yield one.cause, f"{one.metric}_less_linear", one.at, one.difference
    if isinstance(metrics, SurvivalMetrics):
        for horizon in metrics.horizons:
            yield from _own_lines(horizon, horizon.cause, horizon.time)
    if isinstance(metrics, ClassifierMetrics):
        for true, counts in zip(metrics.classes, metrics.confusion, strict=True):
            yield from _own_lines(true, true.name)
            called = zip(metrics.classes, counts, strict=True)
            yield from ((true.name, "predicted_as", other.name, count) for other, count in called if count)
            for point in true.curves.decision if true.curves else ():
                yield true.name, "net_benefit", point.threshold, point.net_benefit


def _own_lines(struct: object, of: str | None = None, at: float | None = None) -> Iterator[Line]:
    for name, kind in type(struct).__annotations__.items():
        if (kind in _NUMBERS or name == "rows") and name != "time":
            yield of, name, at, getattr(struct, name)


def _numbers(metric: Estimate | float | None) -> tuple[float | None, ...]:
    if isinstance(metric, Estimate):
        return metric.value, metric.low, metric.high
    return None if metric is None else float(metric), None, None
