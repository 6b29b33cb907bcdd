"""Rows whose class, number and time to an event follow known coefficients, and models of them."""

import numpy as np
import pandas as pd

from relayforest import RelayForestClassifier, RelayForestRegressor, RelayForestSurvival

ESTIMATORS = {"classes": RelayForestClassifier, "number": RelayForestRegressor, "survival": RelayForestSurvival}
EFFECTS = {("age", None): 0.05, ("dose", None): -0.5, ("noise", None): 0.0, ("ward", "b"): 0.6, ("ward", "c"): -0.4}


def terms_of(X):
    """A column for each of EFFECTS."""
    return np.column_stack([X[name] if level is None else X[name] == level for name, level in EFFECTS])


def made_up(kind, n_rows, seed=0, intercept=-0.5):
    random = np.random.default_rng(seed)
    age, noise = random.normal(60, 12, n_rows).round(), random.normal(size=n_rows)
    dose, ward = (age - 60) / 30 + random.normal(size=n_rows), random.choice(list("aaabbc"), n_rows)
    X = pd.DataFrame({"age": age, "dose": dose, "noise": noise, "ward": ward})
    score = terms_of(X) @ list(EFFECTS.values()) - 3 + intercept
    if kind == "classes":
        return X, (score + random.logistic(size=n_rows) > 0).astype(int)
    if kind == "number":
        return X, 10 + score + random.normal(size=n_rows)
    event, censoring = 400 * (random.exponential(size=n_rows) / np.exp(score)) ** 0.7, random.uniform(0, 1500, n_rows)
    return X, pd.DataFrame({"time": np.minimum(event, censoring), "event": (event < censoring).astype(int)})


def fit(kind, X, y, sites=3, sample_weight=None, ids=None, **settings):
    """`sites` names each row's, or is their number."""
    model = ESTIMATORS[kind](**{"n_estimators": 10, "random_state": 0, "n_jobs": 1} | settings)
    return model.fit(X, y, sample_weight, sites=np.arange(len(X)) % sites if np.isscalar(sites) else sites, ids=ids)
