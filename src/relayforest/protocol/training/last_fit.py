"""The last fit: matching the predicted totals to the observed ones, over all rows.

Clipping, shrinking and stopping early all leave the scores a little off. This makes the predictions right on average.
"""

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import SumErrors


def reserved_share(fit: Fit) -> float:
    """The share that the last fit needs for the noise in its totals to be small beside their sampling error."""
    sampling_variance = fit.survey.n_rows * fit.outcome.first_variance(fit.survey.shares)
    wanted = fit.spending.sigma(1, fit.outcome.largest_residual) ** 2 / sampling_variance * tuning.TOTALS_VARIANCE_RATIO
    return float(np.clip(wanted, SHARES["totals"], SHARES["totals at most"])) + _for_summary(fit)


def spare_share(fit: Fit) -> float:
    """The share that is left for the stages before the last fit."""
    return max(fit.spending.left - reserved_share(fit), fit.spending.left / 4)


def totals_sigma(fit: Fit) -> float:
    """Of the noise that it will leave in the total of the residuals, or of those in one interval of time."""
    share = reserved_share(fit) - _for_summary(fit) * (not fit.outcome.has_baseline)
    norm = fit.outcome.summary_norm if fit.outcome.has_baseline else fit.outcome.largest_residual
    return fit.federation.sigma(Noise(fit.spending.sigma(share, norm)))


def _for_summary(fit: Fit) -> float:
    return SHARES["summary"] * bool(fit.outcome.summary_size)


def last_fit(fit: Fit) -> Steps[None]:
    """It spends all that is left, which is more than was reserved if the leaves stopped early."""
    if fit.outcome.has_baseline:  # a refit matches the totals at each time of the grid
        yield from fit.refit_outcome("last fit", SHARES["baseline"])
    else:
        yield from _match_totals(fit, fit.spending.left * (1 - _for_summary(fit) / reserved_share(fit)))
    yield from fit.refit_outcome("last fit", fit.spending.left)


def in_one_round(fit: Fit) -> Steps[None]:
    """For a job of few trips: the totals are matched once."""
    share = fit.spending.left
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("last fit", share)
    else:
        summary_share = share * _for_summary(fit) / reserved_share(fit)
        totals = _match_totals(fit, share - summary_share, 1)
        yield from fit.together(totals, fit.refit_outcome("last fit", summary_share))


def _match_totals(fit: Fit, share: float, n_rounds: int = 2) -> Steps[None]:
    """Shift the scores until the predicted totals are the observed ones.

    The second round corrects the first's linear approximation. Its sum is averaged in as by a Kalman filter.
    """
    clip, n_rows = fit.outcome.largest_residual * (fit.clip > 0), fit.survey.n_rows
    variance = (n_rows * fit.outcome.first_variance(fit.survey.shares) * fit.curvature_shares) ** 2
    for _ in range(n_rounds):
        noise = fit.spending.noise("last fit", max(share / n_rounds - SHARES["variances"], 1e-6), clip)
        (residuals, sigma), _ = yield from fit.together(
            fit.total(SumErrors(fit.batch, clip, noise=noise, largest=8 * n_rows, unit=1e-4)),
            fit.measure_variance("last fit", True),
        )
        gain = variance / (variance + sigma**2)
        curvature = n_rows * fit.variance / fit.dispersion * fit.curvature_shares
        fit.move(np.arcsinh(gain * residuals / (curvature + 1)))  # arcsinh damps a long step
        variance = gain * sigma**2 + (tuning.FORECAST_ERROR * gain * residuals) ** 2 + 1e-9
