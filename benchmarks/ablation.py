"""What each mechanism of the fit is worth: the points that are lost when it alone is taken out."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from public_tables import MODES, Split, predictions, print_table, public, run_parts, score
from worst_runs import bad_runs

from relayforest import tuning
from relayforest.protocol.training import last_fit, modes, pipeline, stages, votes
from relayforest.protocol.training.regression.noisy import NoisyRegression

SEEDS, BAD_SEEDS, MOST_ROWS = range(7, 9), range(500, 503), 10_000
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


EITHER = {
    "Curves": partial(patch.object, stages, "fit_curves", _no_curves),
    "Blind splits": partial(patch.object, stages.LaterStages, "_n_leaves", _returns(1)),
    "Drawing features by weight": partial(patch.object, pipeline, "weigh_features", _even_weights),
    "Drawing in a bold start": partial(patch.object, pipeline, "_temper", _returns(None)),
    "Momentum": partial(patch.object, tuning, "MOMENTUM", 0.0),
    "Short first steps": partial(patch.object, tuning, "RAMP", 1),
    "A price on each round": partial(patch.object, votes.Checks, "_price", _returns(0.0)),
    "The last scale": partial(patch.object, last_fit, "_fit_scale", _asks_nothing(1.0)),
    "Matching totals": partial(patch.object, last_fit, "_match_totals", _asks_nothing()),
}
MECHANISMS = {
    "Default": {
        "The relay": partial(patch.object, modes.NoisyMode, "relay", _asks_nothing()),
        **EITHER,
        "A measured Hessian": partial(patch.object, NoisyRegression, "_sum_hessian", _asks_nothing()),
        "Whitening first, for many classes": partial(patch.object, tuning, "WHITENINGS", 0),
    },
    "Exact": {
        "The relay": _relay_nothing,
        **EITHER,
        "Larger leaves in the first stage": partial(patch.object, tuning, "COARSE_FLOOR", 0),
        "Totals as for new rows": partial(patch.object, modes.ExactMode, "misleads_the_mean", _returns(False)),
    },
}


@cache
def _rows(folder: Path, name: str, seed: int) -> Split:
    return public(folder, name, seed, MOST_ROWS)


def _scores(folder: Path, settings: dict) -> np.ndarray:
    def one(name: str, seed: int) -> float:
        rows = _rows(folder, name, seed)
        return score(rows, predictions(rows.fit(rows.sites_or(10), random_state=seed, **settings), rows.X_test))

    return np.array([np.mean([one(name, seed) for seed in SEEDS]) for name in TABLES])


def worth(mode: str, folder: Path) -> None:
    lines, whole = [], None
    for name, without in {"Nothing": nullcontext, **MECHANISMS[mode]}.items():
        with without():
            scores, bad = _scores(folder, MODES[mode]), bad_runs(BAD_SEEDS, **MODES[mode]).mean()
        whole = scores if whole is None else whole
        lost = whole - scores
        most = f"{lost.max():.1f} ({TABLES[lost.argmax()].split('/')[-1]})" if lost.max() > 0 else ""
        lines.append([name, f"{lost.mean():z.2f}", most, f"{bad:.0f}%"])
    print_table([f"{mode}, without", "Mean loss", "Largest loss", "Bad runs"], lines)


if __name__ == "__main__":
    run_parts({mode.lower(): partial(worth, mode) for mode in MODES}, __doc__)
