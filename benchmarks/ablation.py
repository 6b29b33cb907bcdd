"""What each mechanism of the fit is worth: the points that are lost when it alone is taken out."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from public_tables import (
    MODES,
    Split,
    predictions,
    print_details,
    print_table,
    public,
    read,
    run_parts,
    score,
    split,
    thinned,
)
from sklearn.metrics import r2_score
from sksurv.metrics import brier_score
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv
from worst_runs import bad_runs

from relayforest import tuning
from relayforest.outcomes.classes.model import Classes
from relayforest.outcomes.model import Outcome
from relayforest.outcomes.survival import model, start
from relayforest.protocol.schema import search
from relayforest.protocol.training import last_fit, leaf_steps, modes, pipeline, stages, votes
from relayforest.protocol.training.regression.design import most_varied
from relayforest.protocol.training.regression.noisy import NoisyRegression

FIRST_SEED, BAD_SEEDS, MOST_ROWS = 7, range(500, 506), 10_000
LISTED_LOSS, LISTED_BAD_RUNS = 0.4, 10  # in points and percent: the manual lists the mechanisms that reach either
BY_CLASS, RARE, STRICT = "pendigits, a class a site", "bank, 2% events", "texture, epsilon 1"
TABLES = ["heart", "flights", "electricity", "madelon", "letter", "optdigits", "vowel", BY_CLASS, RARE, STRICT]
TABLES += ["survival/aids2", "survival/support2", "regression/opt_dental", "regression/diamonds"]


def _returns(value: object) -> Any:
    return lambda *_: value


def _asks_nothing(value: object = None) -> Any:
    """In place of a step that would go to the sites."""

    def step(*_: object) -> Any:
        yield from ()
        return value

    return step


def _relay_nothing() -> AbstractContextManager:
    """Blind splits then grow the trees from their roots, in an exact job too."""
    blind = {"relay": _asks_nothing(), "rows_per_blind_leaf": _returns(tuning.BLIND_LEAF_ROWS)}
    return patch.multiple(modes.ExactMode, **blind)


def _even_weights(fit: Any, _: object) -> None:
    fit.feature_weights = np.ones(len(fit.batch.schema.features))
    fit.move()


def _no_curves(fit: Any, *_: object) -> Any:
    return _asks_nothing(np.zeros(len(fit.batch.schema.features)))()


def _unscreened(fit: Any, design: Any) -> Any:
    return _asks_nothing(most_varied(fit.survey, design))()


def _equal_rows(counts: np.ndarray, _: float, n_rows: float) -> np.ndarray:
    return np.full(len(counts), n_rows / len(counts))


def _last_gradient(regression: NoisyRegression, gradient: np.ndarray, noise: np.ndarray, _: object) -> None:
    regression.posterior.gradient, regression.posterior.noise_covariance = gradient, noise


EITHER = {
    "Further counts of crowded columns and piled targets": partial(patch.object, tuning, "MAX_ZOOM_ROUNDS", 0),
    "Jumps in the baseline": partial(patch.object, start, "_piles", _returns((np.empty(0), np.empty(0)))),
    "A fine count of the events' times": partial(patch.object, search._Counts, "find_piles", _asks_nothing()),
    "Bends in the baseline": partial(patch.object, start, "_with_bends", lambda times, *_: times),
    "Hazard ratios that change": partial(patch.object, model, "_TILT", 0.0),
    "Screening the terms": partial(patch.object, pipeline, "screened", _unscreened),
    "A discriminant to start from": partial(patch.object, Classes, "discriminant", Outcome.discriminant),
    "Curves": partial(patch.object, stages, "fit_curves", _no_curves),
    "Blind splits": partial(patch.object, stages.LaterStages, "_n_leaves", _returns(1)),
    "Drawing features by weight": partial(patch.object, pipeline, "weigh_features", _even_weights),
    "Drawing in a bold start": partial(patch.object, pipeline, "_shrink_scores", _returns(None)),
    "Momentum": partial(patch.object, tuning, "MOMENTUM", 0.0),
    "A price on each round": partial(patch.object, votes.EarlyStopping, "_stopping_penalty", _returns(0.0)),
    "Matching totals": partial(patch.object, last_fit, "_match_totals", _asks_nothing()),
}
MECHANISMS = {
    "Default": {
        "The relay": partial(patch.object, modes.NoisyMode, "relay", _asks_nothing()),
        **EITHER,
        "Averaging the gradients": partial(patch.object, NoisyRegression, "_average_gradient", _last_gradient),
        "Centring on the events": partial(patch.object, NoisyRegression, "_center_on_the_curvature", _returns(None)),
        "A measured Hessian": partial(patch.object, NoisyRegression, "_sum_hessian", _asks_nothing()),
        "Counting the leaves' rows": partial(patch.object, leaf_steps, "_leaf_rows", _equal_rows),
        "Whitening first, for many classes": partial(patch.object, tuning, "WHITENING_ROUNDS", 0),
    },
    "Exact": {
        "The relay": _relay_nothing,
        **EITHER,
        "Larger leaves in the first stage": partial(patch.object, tuning, "FIRST_STAGE_FLOOR", 0),
    },
}


def _splits(folder: Path, name: str) -> dict[int, Split]:
    """By seed. Few rows or events get more, since noise moves the score more. electricity is whole, as a large one."""
    table, most_rows = name.split(",")[0], None if name == "electricity" else MOST_ROWS
    seeds = range(FIRST_SEED, FIRST_SEED + (12 if len(read(folder, table)) < 3000 or name == RARE else 3))
    if name == RARE:
        return {seed: split(thinned(read(folder, table), 0.02, seed), seed, most_rows) for seed in seeds}
    splits = {seed: public(folder, table, seed, most_rows) for seed in seeds}
    return {seed: rows._replace(sites=rows.y) if name == BY_CLASS else rows for seed, rows in splits.items()}


def _skill(model: Any, rows: Split) -> float:
    """The Brier skill, which judges the probabilities. For survival it is that at the first quartile of the times."""
    if rows.outcome == "classes":
        observed = rows.y_test[:, None] == model.classes_
        return r2_score(observed, model.predict_proba(rows.X_test), multioutput="variance_weighted")
    if rows.outcome == "number":
        return 0.0
    time, event = rows.y_test["time"].to_numpy(), rows.y_test["event"].to_numpy() > 0
    (steps, curve), when = kaplan_meier_estimator(event, time), np.quantile(time, 0.25)
    followed = Surv.from_arrays(event & (time <= when), np.minimum(time, when + 1))
    own, constant = (
        brier_score(followed, followed, predicted, when)[1][0]
        for predicted in (model.predict_survival(rows.X_test, [when]), np.full(len(time), curve[steps <= when][-1]))
    )
    return 1 - own / constant


def _scores(rows: Split, seed: int, settings: dict) -> tuple[float, float]:
    model = rows.fit(rows.sites_or(10), random_state=seed, **settings)
    return score(rows, predictions(model, rows.X_test)), 100 * _skill(model, rows)


def _mean_scores(name: str, splits: dict[int, Split], settings: dict) -> np.ndarray:
    own = {"epsilon": 1} if name == STRICT and not settings.get("exact") else settings
    return np.mean([_scores(rows, seed, own) for seed, rows in splits.items()], axis=0)


def _largest(lost: np.ndarray) -> str:
    return f"{lost.max():.1f} ({TABLES[lost.argmax()].split('/')[-1]})" if lost.max() > 0.05 else ""


def worth(mode: str, folder: Path) -> None:
    lines, summary, whole, settings = [], [], None, MODES[mode]
    splits = {table: _splits(folder, table) for table in TABLES}
    for name, without in {"Nothing": nullcontext, **MECHANISMS[mode]}.items():
        with without():
            scores = np.array([_mean_scores(table, own, settings) for table, own in splits.items()])
            bad = bad_runs(BAD_SEEDS, **settings).mean()
        whole = scores if whole is None else whole
        lost, skill_lost = (whole - scores).T
        lines.append([name, f"{lost.mean():z.2f}", _largest(lost), _largest(skill_lost), f"{bad:.0f}%"])
        if name in ("Nothing", "The relay") or lost.mean() >= LISTED_LOSS or bad >= LISTED_BAD_RUNS:
            summary.append([*lines[-1][:3], lines[-1][-1]])
    print_details([f"{mode}, without", "Mean loss", "Largest loss", "Largest in Brier skill", "Bad runs"], lines)
    print_table([f"{mode}, without", "Mean loss", "Largest loss", "Bad runs"], summary)


if __name__ == "__main__":
    run_parts({mode.lower(): partial(worth, mode) for mode in MODES}, __doc__)
