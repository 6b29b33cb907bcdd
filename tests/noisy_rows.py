"""Made-up rows for the diagnostics, and a forest on them."""

import numpy as np
import polars as pl

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival

VOTES = ["share", "count", "pooled"]


def noisy(n_rows, seed=0, noise=1.0):
    """Three classes that the first two of four columns tell apart, and three sites."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, np.digitize(X[:, 0] + X[:, 1] + noise * rng.normal(size=n_rows), [-1, 1]), np.arange(n_rows) % 3


def classifier(n_trees=30, **settings):
    return RelayForestClassifier(n_trees, **{"random_state": 0, "n_jobs": 1, **settings})


def counting(n_trees=30, **settings):
    """One whose votes are counted, at any number of sites."""
    return classifier(n_trees, **{"vote": "pooled", **settings})


def of_outcome(kind, scores, rng):
    """The estimator for this kind of outcome, and outcomes that depend on these scores."""
    if kind == "survival":
        times = rng.exponential(size=len(scores)) * np.exp(-scores / 1.5)
        return RelayForestSurvival, pl.DataFrame({"time": times.clip(0, 1.5), "event": (times < 1.5) * 1})
    values = scores + rng.logistic(size=len(scores))
    return (RelayForestRegressor, values) if kind == "number" else (RelayForestClassifier, values > 0)
