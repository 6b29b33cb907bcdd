"""What each mechanism of the fit is worth: the points that are lost when it alone is taken out."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from public_tables import MODES, Split, predictions, print_table, public, run_parts, score
from sklearn.metrics import r2_score
from worst_runs import bad_runs

from relayforest import tuning
from relayforest.outcomes import Classes
from relayforest.outcomes.base import Outcome
from relayforest.protocol.training import last_fit, modes, outcome_start, pipeline, stages, votes
from relayforest.protocol.training.regression.noisy import NoisyRegression

SEEDS, BAD_SEEDS, MOST_ROWS = range(7, 10), range(500, 506), 10_000
TABLES = ["heart", "flights", "electricity", "letter", "optdigits", "vowel", "survival/rotterdam_gbsg"]
TABLES += ["regression/opt_dental", "regression/diamonds"]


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
    blind = {"relay": _asks_nothing(), "rows_a_blind_leaf": _returns(tuning.LEAF_ROWS)}
    return patch.multiple(modes.ExactMode, **blind)


def _even_weights(fit: Any, _: object) -> None:
    fit.feature_weights = np.ones(len(fit.batch.schema.features))
    fit.move()


def _no_curves(fit: Any, *_: object) -> Any:
    return _asks_nothing(np.zeros(len(fit.batch.schema.features)))()


def _last_gradient(regression: NoisyRegression, gradient: np.ndarray, noise: np.ndarray, _: object) -> None:
    regression.posterior.gradient, regression.posterior.noise = gradient, noise


EITHER = {
    "Closer counts of crowded columns": partial(patch.object, tuning, "MOST_ZOOMS", 0),
    "Jumps in the baseline": partial(patch.object, outcome_start, "_piles", _returns((np.empty(0), np.empty(0)))),
    "A discriminant to start from": partial(patch.object, Classes, "discriminant", Outcome.discriminant),
    "Curves": partial(patch.object, stages, "fit_curves", _no_curves),
    "Blind splits": partial(patch.object, stages.LaterStages, "_n_leaves", _returns(1)),
    "Drawing features by weight": partial(patch.object, pipeline, "weigh_features", _even_weights),
    "Drawing in a bold start": partial(patch.object, pipeline, "_temper", _returns(None)),
    "Momentum": partial(patch.object, tuning, "MOMENTUM", 0.0),
    "A price on each round": partial(patch.object, votes.Checks, "_price", _returns(0.0)),
    "Matching totals": partial(patch.object, last_fit, "_match_totals", _asks_nothing()),
}
MECHANISMS = {
    "Default": {
        "The relay": partial(patch.object, modes.NoisyMode, "relay", _asks_nothing()),
        **EITHER,
        "Averaging the gradients": partial(patch.object, NoisyRegression, "_weigh", _last_gradient),
        "Centring on the events": partial(patch.object, NoisyRegression, "_center_on_the_curvature", _returns(None)),
        "A measured Hessian": partial(patch.object, NoisyRegression, "_sum_hessian", _asks_nothing()),
        "Whitening first, for many classes": partial(patch.object, tuning, "WHITENINGS", 0),
    },
    "Exact": {
        "The relay": _relay_nothing,
        **EITHER,
        "Larger leaves in the first stage": partial(patch.object, tuning, "COARSE_FLOOR", 0),
    },
}


def _scores(rows: Split, seed: int, settings: dict) -> tuple[float, float]:
    """The usual score; and for classes the Brier skill, which judges the probabilities themselves."""
    model = rows.fit(rows.sites_or(10), random_state=seed, **settings)
    usual = score(rows, predictions(model, rows.X_test))
    if rows.outcome != "classes":
        return usual, 0.0
    observed = rows.y_test[:, None] == model.classes_
    return usual, 100 * r2_score(observed, model.predict_proba(rows.X_test), multioutput="variance_weighted")


def _largest(lost: np.ndarray) -> str:
    return f"{lost.max():.1f} ({TABLES[lost.argmax()].split('/')[-1]})" if lost.max() > 0.05 else ""


def worth(mode: str, folder: Path) -> None:
    lines, whole, settings = [], None, MODES[mode]
    splits = [{seed: public(folder, name, seed, MOST_ROWS) for seed in SEEDS} for name in TABLES]
    for name, without in {"Nothing": nullcontext, **MECHANISMS[mode]}.items():
        with without():
            scores = np.mean([[_scores(rows, seed, settings) for seed, rows in own.items()] for own in splits], axis=1)
            bad = bad_runs(BAD_SEEDS, **settings).mean()
        whole = scores if whole is None else whole
        lost, skill_lost = (whole - scores).T
        lines.append([name, f"{lost.mean():z.2f}", _largest(lost), _largest(skill_lost), f"{bad:.0f}%"])
    print_table([f"{mode}, without", "Mean loss", "Largest loss", "Largest in Brier skill", "Bad runs"], lines)


if __name__ == "__main__":
    run_parts({mode.lower(): partial(worth, mode) for mode in MODES}, __doc__)
