"""scikit-learn's histogram boosting on the pooled rows: the strongest common peer of a forest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relayforest.data.names import match_names
from relayforest.data.rows import Rows
from relayforest.data.table import Table
from relayforest.forest.forest import Forest
from relayforest.outcomes.evaluator import Evaluator, Peer

_ROWS_TO_STOP, _CLASS_ROWS_TO_STOP = 200, 5  # with fewer, none are set aside for early stopping


def boosted(evaluator: Evaluator, central: Forest, rows: Rows, test: Table, seed: int) -> np.ndarray:
    """Predictions as `Scored` holds them. It learns from the central forest's bins, and takes its class weights."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    X, X_test = (central.bin(table, quiet=True).bins.T.astype(np.float32) for table in (rows.features, test))
    for matrix in X, X_test:
        matrix[(matrix == 0) & X.any(axis=0)] = np.nan  # a column that is always missing stays a constant
    weights = np.ones(len(X)) if rows.weights is None else rows.weights
    options: dict[str, Any] = {"categorical_features": np.flatnonzero(central.schema.is_text), "random_state": seed}

    def regress(X: np.ndarray, y: np.ndarray, weights: np.ndarray, X_test: np.ndarray) -> np.ndarray:
        model = HistGradientBoostingRegressor(early_stopping=len(X) >= _ROWS_TO_STOP, **options)
        return model.fit(X, y, sample_weight=weights).predict(X_test)

    def classify(X: np.ndarray, y: np.ndarray, weights: np.ndarray, X_test: np.ndarray, width: int) -> np.ndarray:
        (met, counts), found = np.unique(y, return_counts=True), np.zeros((len(X_test), width))
        stops = bool(len(y) >= max(_ROWS_TO_STOP, 20 * len(met)) and counts.min() >= _CLASS_ROWS_TO_STOP)
        model = HistGradientBoostingClassifier(early_stopping=stops, **options)
        found[:, met] = model.fit(X, y, sample_weight=weights).predict_proba(X_test) if len(met) > 1 else 1
        return found

    def class_weights(classes: Sequence[str]) -> np.ndarray:
        return np.append(central.class_scale, 1)[match_names(classes, central.schema.classes)]

    return evaluator.peer_predictions(Peer(X, weights, X_test, regress, classify, class_weights), rows)
