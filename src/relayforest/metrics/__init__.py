"""How good a model is: from scored rows to totals that meet the floor, and from totals to metrics."""

from relayforest.metrics.classes import classifier_metrics
from relayforest.metrics.evaluation import Evaluation, metric_columns
from relayforest.metrics.layout import ScoreLayout
from relayforest.metrics.results import (
    ClassifierMetrics,
    ClassMetrics,
    Estimate,
    Metrics,
    NumberMetrics,
    SurvivalMetrics,
    metric_text,
)
from relayforest.metrics.tally import Tally, tally_rows

__all__ = [
    "ClassMetrics",
    "ClassifierMetrics",
    "Estimate",
    "Evaluation",
    "Metrics",
    "NumberMetrics",
    "ScoreLayout",
    "SurvivalMetrics",
    "Tally",
    "classifier_metrics",
    "metric_columns",
    "metric_text",
    "tally_rows",
]
