"""The fit in a given number of trips to the sites, for those that exchange files by hand.

Sums that do not depend on each other travel together, the regression takes fewer steps, and no site chooses a split.
It needs at least four trips: the survey, the regression's start, the curves with the leaves, and the last fit.
"""

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training import last_fit
from relayforest.protocol.training.curves import weigh_features
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.modes import Mode
from relayforest.protocol.training.regression.design import design_of, most_varied
from relayforest.protocol.training.stages import Fitted, LaterStages
from relayforest.settings import LEAST_EXCHANGES
from relayforest.threads import Workers


def fit_in_few_trips(mode: Mode, fit: Fit, n_trips: int, workers: Workers) -> Steps[Fitted]:
    """The survey has taken one trip."""
    n_steps = min((n_trips - LEAST_EXCHANGES + 1) // 2, tuning.NEWTON_STEPS)
    n_rounds = min(n_trips - LEAST_EXCHANGES - n_steps, mode.n_rounds(fit))
    regression = mode.regression(fit, most_varied(fit.survey, design_of(fit.survey)), all_rows=True)
    total_share = max(regression.share(), 2 * SHARES["regression"])  # few rounds of leaves need less than usual
    gradient_share = total_share * (1 - tuning.GRAM_SHARE) / (n_steps + 2)
    yield from regression.start(total_share * tuning.GRAM_SHARE, gradient_share)
    for _ in range(n_steps):
        yield from regression.step(gradient_share)
    stages = LaterStages(mode, fit, regression.result(), workers)
    weigh_features(fit, np.zeros(len(fit.batch.schema.features)))
    stages.add_trees(mode.stages(fit)[-1])
    share = max(last_fit.spare_share(fit) - gradient_share, SHARES["relay"])
    curves_shares = [share * SHARES["curves"]][: mode.curves.n_rounds(fit)]
    votes = stages.votes(share - sum(curves_shares), max(n_rounds, 1))
    if n_rounds:
        yield from stages.curves(curves_shares)
        yield from votes
    else:  # both then see the same residuals, so the curves take a shorter step
        yield from fit.together(stages.curves(curves_shares, 0.5**0.5), votes)
    yield from fit.together(regression.last_step(gradient_share), last_fit.in_one_round(fit))
    return stages.fitted(regression.result(), fit.outcome)
