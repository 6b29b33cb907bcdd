"""Evaluations as the columns of a CSV file, and as plain values for JSON."""

import inspect
from collections.abc import Mapping
from typing import Any

import msgspec

from relayforest.evaluation.across_sites import across_sites
from relayforest.evaluation.results import Evaluation
from relayforest.metrics.catalogue import Value
from relayforest.metrics.results import Estimate

_COLUMNS = ("model", "by", "group", "class", "figure", "at", "value", "low", "high", "approximate")


def metric_columns(evaluations: Mapping[str, Evaluation]) -> dict[str, list]:
    """A line for each metric of each model, for `write_csv`. A metric that is not defined has no value.

    `at` is a time, the threshold of a net benefit, or the predicted class of a count in the confusion table.
    """
    lines = []
    for model, evaluation in evaluations.items():
        groups: list[tuple] = [("overall", None, evaluation.overall.values())]
        groups += [("site", name, one.values()) for name, one in evaluation.by_site.items()]
        groups += [(evaluation.subgroup, name, one.values()) for name, one in evaluation.by_subgroup.items()]
        groups += evaluation.overall.inner_groups()
        for found in across_sites(evaluation):
            new_site = found.summary and found.prediction and Estimate(found.summary.value, *found.prediction)
            about = found.of, found.at, bool(found.approximate)
            for name, value in ("summary", found.summary), ("new site", new_site):
                groups.append(("across sites", name, [Value(found.metric, value, *about)]))
        for by, group, own in groups:
            for metric, value, of, at, approximate in own:
                text = at if at is None or isinstance(at, str) else f"{at:.10g}"
                lines.append((model, by, group, of, metric, text, *_numbers(value), approximate))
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
        "sites_left_out": evaluation.sites_left_out,
        "design": evaluation.design,
        "site_groups": evaluation.site_groups,
        "fold_share": evaluation.fold_share,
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
    kinds = {name: kind for base in type(value).__mro__ for name, kind in inspect.get_annotations(base).items()}
    for name in value.__struct_fields__:
        one, kind = getattr(value, name), kinds[name]
        if kind in (Estimate, Estimate | None):
            fields |= {name: one and one.value, f"{name}_interval": one and [one.low, one.high]}
        elif name not in ("curves", "by_site"):
            fields[name] = plain(one)
    return fields


def _numbers(metric: Estimate | float | None) -> tuple[float | None, ...]:
    if isinstance(metric, Estimate):
        return metric.value, metric.low, metric.high
    return None if metric is None else float(metric), None, None
