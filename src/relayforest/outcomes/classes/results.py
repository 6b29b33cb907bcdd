"""The metrics of a classifier, and their tables."""

from collections.abc import Iterator
from typing import ClassVar, Self

import msgspec
import numpy as np

from relayforest.metrics.catalogue import CALIBRATION_METRICS, METRICS, Against, Comparison, Value, percent, values_of
from relayforest.metrics.grids import Cell, Grid, Line, cell
from relayforest.metrics.marks import PEOPLE, ROWS
from relayforest.metrics.results import MARK, CalibrationPoint, Curves, Estimate
from relayforest.outcomes.results import Metrics
from relayforest.packing import require

TRUE, PREDICTED = "true", "predicted"  # the counts of the true classes, and those of the confusion table

_CLASSES_COUNTED = 6  # in a methods paragraph
_CLASSES_DRAWN = 5
_CLASSES_CROSSED, _LETTERS_OVER_A_COLUMN, _MISTAKES_SHOWN = 30, 10, 15
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_RATES = "sensitivity", "specificity", "precision"


class ClassMetrics(msgspec.Struct, frozen=True):
    """One class against the rest."""

    rests_on: ClassVar = {"rows": TRUE} | dict.fromkeys(_RATES, PREDICTED)

    name: str
    rows: int
    mean_risk: float
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    precision: Estimate | None
    calibration_slope: Estimate | None
    calibration_intercept: Estimate | None
    curves: Curves | None
    approximate: tuple[str, ...] = ()


class ClassifierMetrics(Metrics, msgspec.Struct, frozen=True, tag_field="outcome", tag="classes"):
    score: ClassVar = "accuracy"
    compared: ClassVar = "accuracy", "balanced_accuracy", "auc", "log_loss", "calibration_slope"
    rests_on: ClassVar = {"rows": ROWS, "people": PEOPLE, "log_loss": TRUE, "brier": TRUE} | dict.fromkeys(
        ("errors", "accuracy", "balanced_accuracy", "confusion"), PREDICTED
    )

    rows: int
    errors: int
    accuracy: Estimate
    balanced_accuracy: float  # over the classes that occur
    auc: Estimate | None  # with more than two classes, the mean over those that occur
    log_loss: float
    brier: float  # of one class's risk where there are two, otherwise summed over the classes
    confusion: list[list[int]]  # true by predicted class
    classes: list[ClassMetrics]
    calibration: list[CalibrationPoint] = []  # more than two classes: all their risks together, in bands of 0.1
    people: int | None = None
    linear: list[Comparison] = []
    threshold: float | None = None  # on the risk of the evaluation's positive class, if the model has two
    approximate: tuple[str, ...] = ()
    against: Against | None = None

    def __post_init__(self) -> None:
        """They may come from a model file."""
        is_square = {len(self.confusion), *map(len, self.confusion)} == {len(self.classes)}
        require(is_square and self.classes and 0 <= self.errors <= self.rows > 0, "its counts do not fit together")
        for one, counts in zip(self.classes, self.confusion, strict=True):
            require(min(counts) >= 0 and sum(counts) == one.rows, "its counts do not fit together")

    @classmethod
    def compared_in_order(cls, n_classes: int) -> tuple[str, ...]:
        return ("auc", "calibration_slope", "log_loss", *cls.compared[:2]) if n_classes == 2 else cls.compared

    def at_threshold(self, threshold: float | None) -> Self:
        return msgspec.structs.replace(self, threshold=threshold)

    def rule(self, positive: int) -> str:
        if self.threshold is None or len(self.classes) < 2:
            return "The predicted class is the likeliest one."
        return f"“{self.classes[positive].name}” is predicted at a threshold of {percent(self.threshold)} on its risk."

    def titled(self, metric: str, title: str) -> str:
        is_decided = metric in METRICS and METRICS[metric].decided
        return f"{title} at threshold {percent(self.threshold)}" if self.threshold and is_decided else title

    def summary(self, positive: int) -> list[Value]:
        calibration = self._of_positive(positive, *CALIBRATION_METRICS)
        return [*values_of(self, "auc"), *calibration, *values_of(self, "brier", "log_loss")]

    def main(self, positive: int) -> list[Value]:
        calibration, rates = (self._of_positive(positive, *names) for names in (CALIBRATION_METRICS, _RATES))
        return [*values_of(self, "auc"), *calibration, *values_of(self, "accuracy"), *rates]

    def size(self, value: Value) -> float:
        at = self.class_names().index(value.of) if value.of is not None else 0
        own, others = self.classes[at].rows, self.rows - self.classes[at].rows
        if len(self.classes) == 2 and value.metric == "auc":
            return own * others / self.rows
        called = sum(counts[at] for counts in self.confusion)
        return {"sensitivity": own, "specificity": others, "precision": called}.get(value.metric, self.rows)

    def risks(self, value: Value) -> tuple[float | None, float | None]:
        return next(
            ((one.rows / self.rows, one.mean_risk) for one in self.classes if one.name == value.of), (None,) * 2
        )

    def outcome_values(self, positive: int) -> list[Value]:
        if len(self.classes) != 2:
            seen = sum(one.rows > 0 for one in self.classes)
            return [Value("classes_seen", seen, approximate="rows" in self.classes[0].approximate)]
        return [self.share(self.classes[positive]), *self._of_positive(positive, "mean_risk")]

    def share(self, one: ClassMetrics) -> Value:
        return Value("observed", one.rows / self.rows, approximate="rows" in one.approximate)

    def group_values(self, positive: int) -> list[Value]:
        others = ("brier",) if len(self.classes) == 2 else ("brier", "balanced_accuracy")
        return sorted(self.main(positive) + values_of(self, *others), key=lambda one: METRICS[one.metric].decided)

    def calibrated_values(self, positive: int) -> list[Value]:
        return self.summary(positive) + values_of(self, "accuracy") + self._of_positive(positive, *_RATES[:2])

    def details(self) -> Iterator[Value]:
        if self.threshold:
            yield Value("threshold", self.threshold)
        for true, counts in zip(self.classes, self.confusion, strict=True):
            yield from values_of(true, of=true.name)
            called = zip(self.class_names(), counts, strict=True)
            is_moved = "confusion" in self.approximate
            yield from (Value("predicted_as", count, true.name, name, is_moved) for name, count in called if count)
            for point in true.curves.decision if true.curves else ():
                yield Value("net_benefit", point.net_benefit, true.name, point.threshold, "curves" in true.approximate)

    def detail_grids(self, positive: int) -> list[Grid]:
        one, values = self.positive_class(positive), values_of(self, "errors", "accuracy", "balanced_accuracy")
        values += values_of(one, *_RATES) if one else []
        decided = self.grid("Predicted classes", "", {"": values}, self.rule(positive))
        if one is None or one.curves is None:
            return [decided, self.by_class(), self.mistakes()]
        points = [point for point in one.curves.decision if point.threshold in _THRESHOLDS]
        benefits = Grid(
            f"Net benefit at each threshold of the risk of {one.name!r}",
            "Acting",
            [f"{point.threshold:.0%}" for point in points],
            [
                Line("by the model", [cell(point.net_benefit, ".3f", "curves" in one.approximate) for point in points]),
                Line("on everyone", [cell(point.treat_all, ".3f", "rows" in one.approximate) for point in points]),
            ],
        )
        risk = [value._replace(of=None) for value in self.outcome_values(positive)]
        return [self.grid(f"The risk of {one.name!r}", "", {"": risk}), benefits, decided, self.mistakes()]

    def by_class(self) -> Grid:
        names = "rows", "auc", *CALIBRATION_METRICS, *_RATES
        lines = {one.name: values_of(one, *names) for one in self.classes}
        return self.grid("Each class against the rest", "Class", lines)

    def mistakes(self) -> Grid:
        """True against predicted classes; with very many, the commonest mistakes."""
        counts, names, mark = np.array(self.confusion), self.class_names(), MARK * ("confusion" in self.approximate)
        if len(names) > _CLASSES_CROSSED:
            np.fill_diagonal(counts, 0)
            commonest = np.unravel_index(np.argsort(-counts, None, "stable")[:_MISTAKES_SHOWN], counts.shape)
            lines = [
                Line(f"“{names[true]}” taken for “{names[called]}”", [Cell(f"{mark}{counts[true, called]:,}")])
                for true, called in zip(*commonest, strict=True)
                if counts[true, called]
            ]
            return Grid("Confusion", "The commonest mistakes", ["Rows"], lines)
        columns = names
        if len(names) > 4 and max(map(len, names)) > _LETTERS_OVER_A_COLUMN:
            columns = [str(number + 1) for number in range(len(names))]
            names = [f"{number}. {name}" for number, name in zip(columns, names, strict=True)]
        shades = counts / counts.sum(axis=1, keepdims=True).clip(1) * (2 * np.eye(len(names)) - 1)
        lines = [
            Line(name, [Cell(f"{mark}{count:,}", shade=shade) for count, shade in zip(*row, strict=True)])
            for name, *row in zip(names, counts, shades, strict=True)
        ]
        title = self.titled("errors", "Confusion")
        return Grid(title, "True class", columns, lines, "Each column is a predicted class.", len(names) > 8)

    def drawn_curves(self, positive: int) -> dict[str, Curves]:
        """Of the positive class of two; of more, of those that are hardest to tell from the rest."""
        ranked = sorted((one.auc.value, position) for position, one in enumerate(self.classes) if one.auc)
        drawn = [positive] if len(self.classes) == 2 else [position for _, position in ranked[:_CLASSES_DRAWN]]
        return {one.name: one.curves for one in map(self.classes.__getitem__, drawn) if one.curves}

    def calibration_curves(self, overall: Self, positive: int) -> dict[str, list[CalibrationPoint]]:
        if len(self.classes) != 2:
            return super().calibration_curves(overall, positive)
        return {name: curves.calibration for name, curves in self.drawn_curves(positive).items()}

    def class_names(self) -> list[str]:
        return [one.name for one in self.classes]

    def counts_in_words(self) -> str:
        about = "about " * ("rows" in self.classes[0].approximate)
        counts = [f"{about}{one.rows:,} of class {one.name!r}" for one in self.classes]
        return ", ".join(counts) if len(counts) <= _CLASSES_COUNTED else ""

    def method(self, positive: int) -> list[str]:
        named = self.positive_class(positive)
        has_slope = any(one.calibration_slope for one in self.classes)
        has_benefit = named and named.curves and named.rows
        return [
            "Discrimination is the area under the ROC curve"
            f"{'' if named else ' (each class against the rest, averaged)'}, with a 95% interval from "
            "DeLong's variance on the logit scale.",
            f"The calibration {'slope and intercept come' if has_slope else 'intercept comes'} from logistic "
            "regression of the outcome on the logit of its risk, with Wald intervals.",
            "The Brier score "
            + ("and the net benefit over a range of thresholds are" if has_benefit else "is")
            + " also reported.",
            "Accuracy, sensitivity and specificity"
            + (f", at the threshold of {self.threshold:.10g}," if self.threshold else "")
            + " have exact binomial intervals.",
        ]

    def score_meaning(self, against: Against) -> str:
        return f"A higher score is taken to mean a higher risk of {against.positive!r}."

    def positive_class(self, positive: int) -> ClassMetrics | None:
        return self.classes[positive] if len(self.classes) == 2 else None

    def _of_positive(self, positive: int, *metrics: str) -> list[Value]:
        return values_of(one, *metrics, of=one.name) if (one := self.positive_class(positive)) else []
