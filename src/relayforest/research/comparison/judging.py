"""Every method's predictions in one form, and the few metrics by which they are compared."""

from typing import NamedTuple

import numpy as np

from relayforest.data.names import in_class_order, match_names
from relayforest.data.rows import Rows
from relayforest.data.table import CENSORED, Labels, Levels, Numbers, Table, Times
from relayforest.forest.forest import Forest
from relayforest.metrics.classes import ClassEvaluator
from relayforest.metrics.numbers import NumberEvaluator
from relayforest.metrics.results import ClassifierMetrics, Estimate, NumberMetrics
from relayforest.metrics.rows import AnyEvaluator, truth_of
from relayforest.metrics.scored import Scored
from relayforest.metrics.survival import SurvivalEvaluator
from relayforest.outcomes import Survival
from relayforest.threads import Workers

# The first of each outcome's is its main metric, in which gains are given.
METRICS = {
    "classes": ("accuracy", "balanced_accuracy", "auc", "log_loss", "calibration_slope"),
    "number": ("rmse", "mae", "r_squared", "calibration_slope"),
    "survival": ("c_index", "auc", "brier", "calibration_slope"),
}


class Judge(NamedTuple):
    """Predictions are as in `Scored`, with a column for each class or cause of the table, whatever a model knows."""

    evaluator: AnyEvaluator

    @classmethod
    def of(cls, labels: Labels) -> "Judge":
        """From all rows of the table. Survival is scored at the median time of the events."""
        if isinstance(labels, Levels):
            return cls(ClassEvaluator(in_class_order(labels.used().names)))
        if isinstance(labels, Numbers):
            return cls(NumberEvaluator(float(labels.values.mean()), float(labels.values.std())))
        times = labels.time[labels.event.positions_in([CENSORED], singly=True) < 0]
        horizon = (float(f"{np.median(times):.3g}"),)
        return cls(SurvivalEvaluator(Times(labels.time, labels.event.used()).causes, horizon, horizon))

    @property
    def horizon(self) -> float | None:
        return self.evaluator.horizons[0] if isinstance(self.evaluator, SurvivalEvaluator) else None

    def predictions(self, forest: Forest, table: Table, workers: Workers) -> np.ndarray:
        scores, evaluator = forest.scores(forest.bin(table, workers, quiet=True), workers), self.evaluator
        predictions = forest.predictions_of(scores)
        if isinstance(evaluator, NumberEvaluator):
            return predictions.repeat(3, axis=1)  # intervals are not compared

        def placed(columns: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
            return np.pad(columns, ((0, 0), (0, 1)))[:, match_names(names, forest.schema.classes)]

        if isinstance(evaluator, ClassEvaluator):
            return placed(predictions, evaluator.classes)
        outcome = forest.outcome
        assert isinstance(outcome, Survival)
        return np.hstack([predictions, placed(outcome.incidence(scores, evaluator.horizons)[:, 0], evaluator.causes)])

    def metrics(self, predictions: np.ndarray, rows: Rows) -> dict[str, float | None]:
        """With several classes or causes, a metric of each is their mean."""
        scored = Scored(predictions, truth_of(self.evaluator, rows), times=getattr(rows.labels, "time", None))
        found = self.evaluator.metrics(self.evaluator.totals(scored), overall=False)
        if isinstance(found, NumberMetrics):
            return {name: _mean([found], name) for name in METRICS["number"]}
        if isinstance(found, ClassifierMetrics):
            slope = _mean(found.classes, "calibration_slope")
            return {name: _mean([found], name) for name in METRICS["classes"][:-1]} | {"calibration_slope": slope}
        return {name: _mean([found] if name == "c_index" else found.horizons, name) for name in METRICS["survival"]}


def _mean(groups: list, metric: str) -> float | None:
    found = [getattr(group, metric) for group in groups]
    values = [one.value if isinstance(one, Estimate) else one for one in found if one is not None]
    return float(np.mean(values)) if values else None
