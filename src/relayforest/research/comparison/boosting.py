"""scikit-learn's histogram boosting on the pooled rows: the strongest common peer of a forest."""

from typing import Any

import numpy as np

from relayforest.data.names import match_names
from relayforest.data.rows import Rows
from relayforest.data.table import Table, Times
from relayforest.forest.forest import Forest
from relayforest.metrics.classes import ClassEvaluator
from relayforest.metrics.numbers import NumberEvaluator
from relayforest.metrics.rows import AnyEvaluator, truth_of

_ROWS_TO_STOP, _CLASS_ROWS_TO_STOP = 200, 5  # with fewer, none are set aside for early stopping
_SPANS = 6  # of time, each with about as many events


def boosted(evaluator: AnyEvaluator, central: Forest, rows: Rows, test: Table, seed: int) -> np.ndarray:
    """Predictions as `Judge` has them. It learns from the central forest's bins, and takes its class weights."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    X, X_test = (central.bin(table, quiet=True).bins.T.astype(np.float32) for table in (rows.features, test))
    for matrix in X, X_test:
        matrix[(matrix == 0) & X.any(axis=0)] = np.nan  # a column that is always missing stays a constant
    truth, weights = truth_of(evaluator, rows), np.ones(len(X)) if rows.weights is None else rows.weights
    options: dict[str, Any] = {"categorical_features": np.flatnonzero(central.schema.is_text), "random_state": seed}
    if isinstance(evaluator, NumberEvaluator):
        model = HistGradientBoostingRegressor(early_stopping=len(X) >= _ROWS_TO_STOP, **options)
        return model.fit(X, truth, sample_weight=weights).predict(X_test)[:, None].repeat(3, axis=1)

    def chances(X: np.ndarray, y: np.ndarray, weights: np.ndarray, X_test: np.ndarray, width: int) -> np.ndarray:
        (met, counts), found = np.unique(y, return_counts=True), np.zeros((len(X_test), width))
        stops = bool(len(y) >= max(_ROWS_TO_STOP, 20 * len(met)) and counts.min() >= _CLASS_ROWS_TO_STOP)
        model = HistGradientBoostingClassifier(early_stopping=stops, **options)
        found[:, met] = model.fit(X, y, sample_weight=weights).predict_proba(X_test) if len(met) > 1 else 1
        return found

    if isinstance(evaluator, ClassEvaluator):
        scaled = chances(X, truth, weights, X_test, len(evaluator.classes))
        scaled *= np.append(central.class_scale, 1)[match_names(evaluator.classes, central.schema.classes)]
        return scaled / scaled.sum(axis=1, keepdims=True)

    # Each row counts once for each span of time in which it is at risk, with the cause of its event there as its class.
    assert isinstance(rows.labels, Times)
    [horizon], times = evaluator.horizons, rows.labels.time
    quantiles = np.quantile(np.append(times[truth > 0], horizon), np.arange(1, _SPANS + 1) / _SPANS)
    quantiles[abs(quantiles - horizon).argmin()] = horizon
    ends = np.unique(quantiles)
    starts, middles = np.append(-1, ends[:-1]), (np.append(0, ends[:-1]) + ends) / 2
    row, span = np.nonzero(times[:, None] > np.where(truth[:, None] > 0, starts, middles))
    asked = np.column_stack([np.tile(X_test, (len(ends), 1)), np.repeat(np.arange(len(ends)), len(X_test))])
    causes = truth[row] * (times[row] <= ends[span])
    hazards = chances(np.column_stack([X[row], span]), causes, weights[row], asked, 1 + len(evaluator.causes))
    hazards = hazards.reshape(len(ends), len(X_test), -1)
    at_risk = np.cumprod(np.vstack([np.ones(len(X_test)), hazards[:-1, :, 0]]), axis=0)
    incidence = np.cumsum(at_risk[:, :, None] * hazards[:, :, 1:], axis=0)
    return np.column_stack([incidence.sum(axis=(0, 2)), incidence[np.searchsorted(ends, horizon)]])
