"""How good a model is: from scored rows to totals that meet the floor, and from totals to metrics."""

from relayforest.metrics.evaluation import Evaluation
from relayforest.metrics.results import (
    ClassifierMetrics,
    ClassMetrics,
    Estimate,
    Metrics,
    NumberMetrics,
    SurvivalMetrics,
    metric_text,
)

__all__ = [
    "ClassMetrics",
    "ClassifierMetrics",
    "Estimate",
    "Evaluation",
    "Metrics",
    "NumberMetrics",
    "SurvivalMetrics",
    "metric_text",
]
