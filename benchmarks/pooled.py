"""Both modes beside three models of the pooled rows: a regression, a random forest, and gradient boosting."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from public_tables import MODES, Split, predictions, print_table, public, run_parts, score
from scipy.special import logit
from sklearn import ensemble, linear_model
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

SEEDS = range(7, 10)
MOST_ROWS = 20_000
TABLES = {
    "risks": ["stroke", "stroke_hospitals", "heart", "support2", "german_credit", "rain_australia", "flights"],
    "regression": ["warfarin", "opt_dental", "chem97", "kc_housing", "loans", "abalone", "diamonds"],
    "survival": ["tcga_brca", "lung", "rotterdam_gbsg", "aids2", "ist", "support2"],
}


def _terms(rows: Split) -> list[np.ndarray]:
    """For a regression: numbers in the training rows' deviations, a flag for each gap, and a column for each level."""
    both, n_train = pl.concat([rows.X, rows.X_test]), len(rows.X)
    numbers = both.select(pl.exclude(pl.String)).cast(pl.Float64).to_numpy().reshape(len(both), -1)
    numbers = numbers[:, ~np.isnan(numbers[:n_train]).all(axis=0)]
    standard = (numbers - np.nanmean(numbers[:n_train], axis=0)) / (np.nanstd(numbers[:n_train], axis=0) + 1e-12)
    levels = [column.to_dummies().to_numpy() for column in both.select(pl.col(pl.String))]
    gaps = np.isnan(numbers)[:, np.isnan(numbers[:n_train]).any(axis=0)]
    return np.split(np.hstack([np.nan_to_num(standard).clip(-5, 5), gaps, *levels]), [n_train])


def _pooled_predictions(rows: Split, seed: int) -> list[np.ndarray]:
    forest: dict[str, Any] = {"max_features": 0.33, "min_samples_leaf": 5, "random_state": seed, "n_jobs": -1}
    boosting: dict[str, Any] = {"early_stopping": True, "random_state": seed}
    terms, ranks, y = _terms(rows), rows.matrices(), rows.y
    if rows.outcome == "survival":  # its forest is slow, so each tree sees at most 2,000 rows, and there is no boosting
        y = Surv.from_arrays(y["event"].to_numpy() > 0, y["time"].to_numpy())
        trees = RandomSurvivalForest(50, min_samples_leaf=15, max_samples=min(len(y), 2000), low_memory=True)
        models = [CoxPHSurvivalAnalysis(5), trees.set_params(random_state=seed, n_jobs=-1)]
        ranks = rows.matrices(filled=True)
    elif rows.outcome == "number":
        models = [linear_model.Ridge(5), ensemble.RandomForestRegressor(**forest)]
        models.append(ensemble.HistGradientBoostingRegressor(**boosting))
    else:
        models = [linear_model.LogisticRegression(C=0.3, max_iter=300), ensemble.RandomForestClassifier(**forest)]
        models.append(ensemble.HistGradientBoostingClassifier(**boosting))
    inputs = terms, ranks, ranks
    return [predictions(model.fit(train, y), test) for model, (train, test) in zip(models, inputs, strict=False)]


def _slope(rows: Split, risks: np.ndarray) -> float:
    logits = logit(risks.clip(1e-4, 1 - 1e-4))[:, None]
    return linear_model.LogisticRegression(C=np.inf).fit(logits, rows.y_test).coef_.item()


def board(kind: str, folder: Path) -> None:
    lines, shortfalls = [], []
    for name in TABLES[kind]:
        scores, slopes = [], []
        for seed in SEEDS:
            rows = public(folder, name if kind == "risks" else f"{kind}/{name}", seed, MOST_ROWS)
            models = [rows.fit(rows.sites_or(10), random_state=seed, **mode) for mode in MODES.values()]
            ours = [predictions(model, rows.X_test) for model in models]
            scores.append([score(rows, one) for one in [*ours, *_pooled_predictions(rows, seed)]])
            slopes.append([_slope(rows, one) for one in ours if kind == "risks"])
        means = np.mean(scores, axis=0)
        shortfalls.append(means[2:].max() - means[:2])
        cells = [f"{value:z.1f}" for value in [*means, *shortfalls[-1]]] + [f"{one:.2f}" for one in np.mean(slopes, 0)]
        lines.append([name, f"{len(rows.X):,}", *cells])
    header = ["Table", "Rows", *MODES, *["Regression", "Forest", "Boosting"][: len(means) - 2]]
    header += [f"{mode}: {what}" for what in ["short", "slope"][: 1 + (kind == "risks")] for mode in MODES]
    mean = ["Mean", *[""] * (len(means) + 1), *(f"{one:z.2f}" for one in np.mean(shortfalls, axis=0))]
    print_table(header, [*lines, mean + [""] * (len(header) - len(mean))])


if __name__ == "__main__":
    run_parts({kind: partial(board, kind) for kind in TABLES}, __doc__)
