"""One model's figures on test rows: overall, by site and by subgroup, and as the columns of a CSV file."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import msgspec

from relayforest.forest.forest import Forest
from relayforest.metrics.classes import classifier_metrics
from relayforest.metrics.results import ClassifierMetrics, Estimate, Metrics
from relayforest.metrics.tally import Tally
from relayforest.packing import require

# The sections of a model that hold an Evaluation: of the model itself, and of its siblings on held-out folds.
TEST, VALIDATION = "test", "validation"

_COLUMNS = ("model", "by", "group", "class", "figure", "at", "value", "low", "high")
_OVERALL = ("rows", "errors", "accuracy", "balanced_accuracy", "auc", "log_loss", "brier")
_BY_CLASS = (
    "rows",
    "mean_risk",
    "auc",
    "sensitivity",
    "specificity",
    "precision",
    "calibration_slope",
    "calibration_intercept",
)


class Evaluation(msgspec.Struct, frozen=True):
    overall: Metrics
    by_site: dict[str, Metrics] = {}
    by_subgroup: dict[str, Metrics] = {}
    subgroup: str | None = None  # the column that `by_subgroup` goes by
    floor: int = 1  # the largest that a site applied to its totals
    n_sites: int = 1  # whose rows are in `overall`
    design: str | None = None  # how rows were held out, where they were: "leave-site-out" or "kfold:5"
    positive: Annotated[int, msgspec.Meta(ge=0, le=1)] = 1  # of two classes, the one whose risk is of interest

    def __post_init__(self) -> None:
        """It may come from a model file."""
        groups = [self.overall, *self.by_site.values(), *self.by_subgroup.values()]
        kinds = {(type(one), len(getattr(one, "classes", ())), len(one.main(self.positive))) for one in groups}
        require(len(kinds) == 1, "its groups differ in their outcome")


def evaluation_of(
    forest: Forest,
    overall: Tally,
    by_site: Mapping[str, Tally],
    by_subgroup: Mapping[str, Tally],
    subgroup: str | None,
    floor: int,
    n_sites: int,
) -> Evaluation:
    """Groups without rows are left out. With more than two classes only the overall figures have curves."""
    classes, positive = forest.schema.classes, forest.calibration.positive if forest.calibration else 1
    is_binary = len(classes) == 2
    slopes = is_binary or floor == 1  # a group averages away the high risks of wrong classes, on which the slope rests

    def of_groups(tallies: Mapping[str, Tally]) -> dict[str, ClassifierMetrics]:
        return {
            name: classifier_metrics(tally, classes, is_binary, slopes)
            for name, tally in tallies.items()
            if tally.n_rows
        }

    return Evaluation(
        classifier_metrics(overall, classes, slopes=slopes),
        of_groups(by_site),
        of_groups(by_subgroup),
        subgroup,
        floor,
        n_sites,
        None,
        positive,
    )


def stored_evaluations(forest: Forest) -> list[Evaluation]:
    stored = (forest.section(name, Evaluation) for name in (TEST, VALIDATION))
    return [evaluation for evaluation in stored if evaluation]


def metric_columns(evaluations: Mapping[str, Evaluation]) -> dict[str, list]:
    """A line for each figure of each model, for `write_csv`. A figure that is not defined has no value.

    `at` is the threshold of a net benefit, and the predicted class of a count in the confusion table.
    """
    lines = []
    for model, evaluation in evaluations.items():
        groups: list[tuple[str | None, str | None, ClassifierMetrics]] = [("overall", None, evaluation.overall)]
        groups += [("site", *item) for item in evaluation.by_site.items()]
        groups += [(evaluation.subgroup, *item) for item in evaluation.by_subgroup.items()]
        lines += [(model, by, group, *line) for by, group, figures in groups for line in _lines(figures)]
    return {name: [line[position] for line in lines] for position, name in enumerate(_COLUMNS)}


def _lines(figures: ClassifierMetrics) -> Iterator[tuple]:
    for figure in _OVERALL:
        yield None, figure, None, *_numbers(getattr(figures, figure))
    for one, counts in zip(figures.classes, figures.confusion, strict=True):
        for figure in _BY_CLASS:
            yield one.name, figure, None, *_numbers(getattr(one, figure))
        for predicted, count in zip(figures.classes, counts, strict=True):
            if count:
                yield one.name, "predicted_as", predicted.name, *_numbers(count)
        for point in one.curves.decision if one.curves else ():
            yield one.name, "net_benefit", f"{point.threshold:g}", *_numbers(point.net_benefit)


def _numbers(figure: Estimate | float | None) -> tuple[float | None, ...]:
    if isinstance(figure, Estimate):
        return figure.value, figure.low, figure.high
    return None if figure is None else float(figure), None, None
