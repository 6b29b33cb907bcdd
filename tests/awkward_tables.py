"""Awkward but ordinary tables, and what makes a run on one bad. `benchmarks/worst_runs.py` uses them too."""

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter
from made_up_outcomes import ESTIMATORS
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from relayforest.outcomes.survival.censoring import c_index

N_NEW = 8000


def happens(random, signal, rarity):
    return random.random(len(signal)) < expit(signal - rarity)


def followed(random, time):
    end = np.minimum(random.uniform(0, 5000, len(time)), 700)
    return pd.DataFrame({"time": np.minimum(time, end), "event": time <= end})


def waited(random, signal, typical):
    return random.exponential(typical * np.exp(-signal / 2))


def at_visits(random, signal, typical=500, days=175):
    return followed(random, np.ceil(waited(random, signal, typical) / days) * days)


def at_scattered_visits(random, signal):
    days = np.ceil(waited(random, signal, 500) / 160) * 160
    return followed(random, random.normal(days, 3).round())


def on_day_0(random, signal):
    return followed(random, np.ceil(waited(random, signal, 800)) * ~happens(random, signal, 3))


FAMILIES = {  # the kind of outcome, the rows, and the outcomes for a signal
    "25 events": ("classes", 3000, lambda random, signal: happens(random, signal, 6)),
    "25 without the event": ("classes", 3000, lambda random, signal: ~happens(random, signal, 6)),
    "costs": ("number", 6000, lambda random, signal: happens(random, signal, 3) * random.gamma(2, 400, len(signal))),
    "counts": ("number", 3000, lambda random, signal: random.poisson(np.exp(signal / 2 - 2)) * 1.0),
    "a ceiling": ("number", 2000, lambda random, signal: np.minimum(random.normal(1.2 + signal / 10, 0.1), 1)),
    "whole, at 100": (
        "number",
        1000,
        lambda random, signal: np.minimum(random.normal(103 + 2 * signal, 2).round(), 100),
    ),
    "40 costs": ("number", 600, lambda random, signal: happens(random, signal, 3.6) * random.gamma(4, 90, len(signal))),
    "near a million": ("number", 400, lambda random, signal: random.normal(1e6 + signal)),
    "near a billion": ("number", 400, lambda random, signal: random.normal(1e9 + signal)),
    "near 1e-30": ("number", 1000, lambda random, signal: random.normal(signal) * 1e-30),
    "near 1e30": ("number", 1000, lambda random, signal: random.normal(9 + signal) * 1e30),
    "30 deaths": ("survival", 2000, lambda random, signal: followed(random, waited(random, signal, 60_000))),
    "visits": ("survival", 2000, at_visits),
    "few events at visits": ("survival", 3000, lambda random, signal: at_visits(random, signal, 7000)),
    "25 events a visit": ("survival", 2000, lambda random, signal: at_visits(random, signal, 18_000)),
    "scattered visits": ("survival", 2000, at_scattered_visits),
    "late events": ("survival", 2000, lambda random, signal: followed(random, 330 + waited(random, signal, 600))),
    "all die": ("survival", 2000, lambda random, signal: followed(random, waited(random, signal, 100))),
    "one visit": ("survival", 1000, lambda random, signal: at_visits(random, signal, 1000, 600)),
    "day 0": ("survival", 2000, on_day_0),
}


def drawn(family, seed):
    """The training rows come first."""
    (kind, n_rows, outcomes), random = FAMILIES[family], np.random.default_rng(seed)
    X = random.normal(size=(n_rows + N_NEW, 5))
    signal = X[:, :3] @ [1.2, -0.9, 0.6]
    return kind, n_rows, X, signal, outcomes(random, signal)


def fitted(kind, X, y, seed, **settings):
    return ESTIMATORS[kind](random_state=seed, n_jobs=1, **settings).fit(X, y, sites=np.arange(len(X)) % 4)


def is_weak(kind, model, X, signal, y):
    """Against the true signal, or for a number against the best straight line in it."""
    if kind == "number":
        standard = (y - y.mean()) / y.std()
        return (
            r2_score(standard, (model.predict(X) - y.mean()) / y.std()) < np.corrcoef(signal, standard)[0, 1] ** 2 / 2
        )
    if kind == "classes":
        best = abs(roc_auc_score(y, signal) - 0.5) + 0.5
        return roc_auc_score(y, model.predict_proba(X)[:, 1]) < best - 0.15
    time, event = y["time"].to_numpy(), y["event"].to_numpy()
    return c_index(time, event, model.predict(X)) < c_index(time, event, signal) - 0.15


def is_off(kind, model, X, y):
    """By over three standard errors."""
    if kind == "survival":
        times = [1, 175, 350, 600]
        observed = 1 - KaplanMeierFitter().fit(y["time"], y["event"]).predict(times).to_numpy()
        predicted = 1 - model.predict_survival(X, times).mean(axis=0)
        deviation = np.sqrt((observed * (1 - observed)).clip(10 / len(X)))
    else:
        predicted = (model.predict(X) if kind == "number" else model.predict_proba(X)[:, 1]).mean()
        observed, deviation = y.mean(), y.std()
    return np.any(abs(predicted - observed) > 3 * deviation / len(X) ** 0.5)


def is_bad_run(family, seed, **settings):
    kind, n, X, signal, y = drawn(family, seed)
    model = fitted(kind, X[:n], y[:n], seed, **settings)
    return bool(is_weak(kind, model, X[n:], signal[n:], y[n:]) or is_off(kind, model, X[:n], y[:n]))
