"""The fit in a given number of trips to the sites, for those that exchange files by hand.

Sums that do not wait for each other travel together, the linear start takes fewer steps, and no site chooses a split.
The four trips that it needs at least are the survey, X'X with a gradient, the curves with the votes, and a gradient.
"""

from collections.abc import Callable

import numpy as np

from relayforest.protocol.messages import Steps
from relayforest.protocol.training.blind import BlindSplitter
from relayforest.protocol.training.curves import appeal_of, fit_curves
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.linear_start import MOST_TERMS, LinearStart, design_of, variances_of
from relayforest.protocol.training.modes import Mode
from relayforest.protocol.training.votes import NOISY_ROUNDS, Rounds, fit_votes
from relayforest.settings import LEAST_EXCHANGES

# Of a person's allowance:
_PRODUCTS_SHARE, _GRADIENTS_SHARE, _CURVES_SHARE, _SUMMARY_SHARE = 0.07, 0.3, 0.12, 0.04
_MOST_MORE_GRADIENTS = 3
_WITH_VOTES = 0.7  # of their step, that curves take beside votes which see the same errors


def fit_in_few_trips(
    fit: Fit, mode: Mode, n_trips: int, prepare: Callable[[LinearStart], tuple[np.ndarray, BlindSplitter]]
) -> Steps[tuple[LinearStart, Rounds]]:
    """The survey has taken one trip. `prepare` plants the trees, and gives the made-up rows and their splitter."""
    spare = n_trips - LEAST_EXCHANGES
    n_more_gradients = min((spare + 1) // 2, _MOST_MORE_GRADIENTS)
    n_votes, share = min(spare - n_more_gradients, NOISY_ROUNDS), _GRADIENTS_SHARE / (2 + n_more_gradients)
    design = design_of(fit.survey)
    design = design.take(np.sort(np.argsort(-variances_of(fit, design), kind="stable")[:MOST_TERMS]))
    regression = mode.regression(fit, design, all_rows=True)
    yield from fit.together(regression.sum_products(_PRODUCTS_SHARE), regression.step(share))
    for _ in range(n_more_gradients):
        yield from regression.step(share)
    fit.appeal = appeal_of(fit, np.zeros(len(fit.batch.schema.features)))
    made_up, splitter = prepare(regression.result(None))
    later = share + _SUMMARY_SHARE * bool(fit.outcome.summary_size)
    votes_share = fit.spending.left - _CURVES_SHARE - later
    if n_votes:
        yield from fit_curves(fit, mode.curves, made_up, [_CURVES_SHARE])
        rounds = yield from fit_votes(fit, mode.votes(fit), splitter, votes_share, n_votes)
    else:
        curves = fit_curves(fit, mode.curves, made_up, [_CURVES_SHARE], _WITH_VOTES)
        rounds = (yield from fit.together(curves, fit_votes(fit, mode.votes(fit), splitter, votes_share, 1)))[1]
    # A baseline hazard and the intercepts would each correct the same error.
    last_step = regression.step(share, with_intercepts=not fit.outcome.has_baseline)
    yield from fit.together(last_step, fit.refit_outcome("last fit", _SUMMARY_SHARE))
    return regression.result(None), rounds
