"""The last fit: the scores' scale, from the rows set aside, and then the totals, from all rows.

Clipping, shrinking and stopping early all leave the scores a little off. This makes the predictions right on average.
"""

from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import CheckStep, SumErrors


class Errors(NamedTuple):
    """Observed less predicted totals, for each linear score."""

    whole: np.ndarray
    set_aside: np.ndarray | None  # over the rows set aside, scaled up to all rows; only in an exact job
    deviation: float
    curvature: np.ndarray


def reserved(fit: Fit) -> float:
    """The share that the last fit needs, for the noise in the totals to be small beside their error by chance."""
    by_chance = fit.survey.n_rows * fit.outcome.first_variance(fit.survey.shares)
    wanted = fit.spending.deviation(1, fit.outcome.largest_residual) ** 2 / by_chance * tuning.TOTALS_NEED
    return float(np.clip(wanted, SHARES["totals"], SHARES["totals at most"])) + _for_summary(fit)


def spare(fit: Fit) -> float:
    """The share that is left for the stages before the last fit."""
    return max(fit.spending.left - reserved(fit), fit.spending.left / 4)


def _for_summary(fit: Fit) -> float:
    return SHARES["summary"] * bool(fit.outcome.summary_size)


def last_fit(fit: Fit, before_trees: Errors | None) -> Steps[float]:
    """Returns the scale. It spends all that is left, which is more than was reserved if the votes stopped early."""
    if fit.outcome.has_baseline:  # a refit matches the totals at each time of the grid
        yield from fit.refit_outcome("last fit", SHARES["baseline"])
    scale = yield from _fit_scale(fit)
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("last fit", fit.spending.left)
    if before_trees or not fit.outcome.has_baseline:
        yield from _match_totals(fit, fit.spending.left * (1 - _for_summary(fit) / reserved(fit)), before_trees)
    if not fit.outcome.has_baseline:
        yield from fit.refit_outcome("last fit", fit.spending.left)
    return scale


def in_one_round(fit: Fit) -> Steps[None]:
    """For a job of few trips: the totals are matched once, and the scores keep their scale."""
    share = fit.spending.left
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("last fit", share)
    else:
        summary_share = share * _for_summary(fit) / reserved(fit)
        totals = _match_totals(fit, share - summary_share, None, 1)
        yield from fit.together(totals, fit.refit_outcome("last fit", summary_share))


def sum_errors(fit: Fit, share: float) -> Steps[Errors]:
    clip, n_rows = fit.outcome.largest_residual * (fit.clip > 0), fit.survey.n_rows
    noise = fit.spending.noise("last fit", share, clip)
    (total, deviation), _ = yield from fit.together(
        fit.total(SumErrors(fit.batch, clip, noise=noise, largest=8 * n_rows, unit=1e-4)),
        fit.measure_variance("last fit", True),
    )
    whole, aside = np.split(total, [fit.outcome.n_linear])
    curvature = n_rows * fit.variance / fit.dispersion * fit.parts[: len(whole)]
    return Errors(
        whole, aside[:-1] * n_rows / aside[-1] if len(aside) and aside[-1] > 0 else None, deviation, curvature
    )


def _match_totals(fit: Fit, share: float, before_trees: Errors | None, n_rounds: int = 2) -> Steps[None]:
    """Shift the scores until the predicted totals are the observed ones.

    A second round mends what the first's straight line missed, and its sum is weighed against the first.
    """
    variance = (
        fit.survey.n_rows * fit.outcome.first_variance(fit.survey.shares) * fit.parts[: fit.outcome.n_linear]
    ) ** 2
    for _ in range(n_rounds):
        errors = yield from sum_errors(fit, max(share / n_rounds - SHARES["variances"], 1e-6))
        errors = errors if before_trees is None else _of_new_rows(fit, before_trees, errors)
        gain = variance / (variance + errors.deviation**2)
        shift = gain * errors.whole / (errors.curvature + 1)
        fit.move(np.pad(np.arcsinh(shift), (0, fit.outcome.n_outputs - len(shift))))  # held back where it is long
        variance = gain * errors.deviation**2 + (tuning.DRIFT * gain * errors.whole) ** 2 + 1e-9


def _of_new_rows(fit: Fit, before: Errors, now: Errors) -> Errors:
    """Exact trees know their training rows by heart, so those rows' errors mislead. This takes the errors before the
    trees instead, plus what the trees have changed in those of the rows set aside."""
    if before.set_aside is None or now.set_aside is None:
        return now
    n_aside = fit.survey.n_rows - fit.n_fitted
    trust = n_aside / (n_aside + tuning.TRUSTED_ROWS)
    whole = now.whole + trust * (before.whole + now.set_aside - before.set_aside - now.whole)
    return now._replace(whole=whole, curvature=np.maximum(now.curvature, before.curvature))


def _fit_scale(fit: Fit) -> Steps[float]:
    """Stretch the scores away from those of a constant model, as far as the rows set aside ask for it."""
    center = fit.outcome.start(fit.survey.shares)
    if fit.outcome.has_baseline:  # which has moved with the scores
        center = fit.intercepts + fit.survey.bin_rows @ fit.bins / fit.survey.n_rows
    # The sites take one step out, and try it taken back once and twice.
    reach, clip = 2 * tuning.SCALE_SPREAD, tuning.FAR * fit.clip * fit.dispersion**0.5
    fit.move(-reach * center, keep=1 + reach)
    noise = fit.spending.unspent(SHARES["regression"], clip)  # those rows have most of their allowance left
    largest, unit = 4 * fit.survey.n_rows, 1e-4 * fit.dispersion
    request = CheckStep(fit.batch, clip, (1.0, 2.0), noise=noise, largest=largest, unit=unit)
    changes, deviation = yield from fit.total(request)
    (middle, timid), deviation = changes / fit.dispersion, deviation / fit.dispersion
    # The loss is about a parabola in the scale. Its slope varies by chance as much as it bends, or more
    # with long tails, and by the noise.
    slope, bend = -timid / (2 * reach), max(timid - 2 * middle, 1e-9) / reach**2
    variance = bend * fit.tails + (deviation / reach / 2) ** 2
    scale = float(np.clip(1 - slope * bend / (bend**2 + variance / tuning.SCALE_SPREAD**2), 0.5, 2))
    fit.move((1 - scale / (1 + reach)) * center, keep=scale / (1 + reach))
    return scale
