"""The last fit: the scores' scale, from the rows set aside, and their intercepts, from all rows.

Clipping, shrinking and stopping early all leave the scores a little off. This makes the risks right on average.
"""

from typing import NamedTuple

import numpy as np

from relayforest.outcomes import Number
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import SCALES, SumErrors, TryScales

SHARE = 0.05  # of a person's allowance
_SCALE_SPREAD = 0.15  # of the logarithm of the scale, before the rows set aside are asked
_LIKELY_SCALE = 1.0
_LOSS_CLIP = 2.5
_LARGEST_ERROR = 1.3  # times the clip of the votes
_NOISE_OF_MEAN, _MOST_WIDENING = 0.015, 5  # the first in units of the residuals' root mean square
_PRIOR = 3.0  # the curvature of the belief that the intercepts are right as they are
_HALF_TRUSTED = 60  # rows set aside
_SCORE_WEIGHT = 0.15


class Errors(NamedTuple):
    """Sums of residuals."""

    whole: np.ndarray  # over all rows
    set_aside: np.ndarray | None  # over the rows set aside, scaled up to all rows; only in an exact job
    center: np.ndarray  # the scores from which stretching leaves the mean prediction as it is
    deviation: float
    curvature: float  # the mean


def last_fit(fit: Fit, before_trees: Errors | None) -> Steps[None]:
    """Exact trees know their training rows by heart, so those rows' errors mislead. There, the errors `before_trees`
    are taken instead, plus what the trees have changed in those of the rows set aside."""
    share = fit.spending.left * (0.15 if fit.outcome.summary_size else 0.48)  # a summary has many cells, and needs more
    center = yield from _fit_intercepts(fit, share, before_trees)
    yield from _fit_scale(fit, center)
    if fit.outcome.has_baseline:
        yield from fit.refit_outcome("last fit", fit.spending.left)
    for _ in range(2 if before_trees else not fit.outcome.has_baseline):
        yield from _fit_intercepts(fit, share, before_trees)
    if not fit.outcome.has_baseline:
        yield from fit.refit_outcome("last fit", fit.spending.left)


def sum_errors(fit: Fit, share: float) -> Steps[Errors]:
    clip, n_rows, width = _LARGEST_ERROR * fit.clip, fit.survey.n_rows, fit.outcome.n_outputs
    if isinstance(fit.outcome, Number) and clip:
        # Clipping a long tail lowers the mean, so the clip widens as far as the rows can bear its noise.
        affordable = _NOISE_OF_MEAN * n_rows * fit.mean_square**0.5 / fit.spending.deviation(share)
        clip = float(np.clip(affordable, clip, _MOST_WIDENING * clip))
    weights, noise = fit.gauges(clip), fit.spending.noise("last fit", share, clip)
    weight = _SCORE_WEIGHT * fit.mean_square**0.5 / fit.curvature / width**0.5
    request = SumErrors(fit.batch, clip, weights, True, weight, noise=noise, largest=8 * n_rows, unit=1e-4)
    total, deviation = yield from fit.total(request)
    fit.read_gauges(weights, total, deviation, n_rows)
    errors, scores, aside = np.split(total[: -len(weights)], [width, 2 * width])
    rows, weight = fit.survey.bin_rows, weight * n_rows * fit.curvature
    mean = fit.intercepts + rows @ fit.bins * (len(fit.batch.schema.features) / rows.sum())
    center = mean + (scores / weight - mean) / (1 + (2 * deviation / weight) ** 2)
    has_enough = len(aside) and aside[-1] > 0
    return Errors(errors, aside[:-1] * n_rows / aside[-1] if has_enough else None, center, deviation, fit.curvature)


def _fit_intercepts(fit: Fit, share: float, before: Errors | None) -> Steps[np.ndarray]:
    """Returns the centre of the scores."""
    errors, set_aside, center, deviation, curvature = yield from sum_errors(fit, share)
    if before is not None and before.set_aside is not None and set_aside is not None:
        n_rows, curvature = fit.survey.n_rows - fit.n_fitted, max(curvature, before.curvature)
        errors = errors + (before.whole + set_aside - before.set_aside - errors) * n_rows / (n_rows + _HALF_TRUSTED)
    whole = fit.survey.n_rows * curvature * fit.outcome.curvature_parts(fit.survey.shares)
    doubt = _PRIOR * fit.dispersion + 10 * deviation**2 / (whole * fit.dispersion)
    shift = np.arcsinh(1.5 * errors / (whole + doubt)) / 1.5  # a Newton step, held back where it is long
    fit.move(shift)
    return center + shift


def _fit_scale(fit: Fit, center: np.ndarray) -> Steps[None]:
    # Only the rows set aside pay, and they have most of their allowance left.
    clip = _LOSS_CLIP * fit.dispersion if fit.clip else 0.0
    noise = fit.spending.noise("last fit", 1e-3, clip, 150)
    request = TryScales(fit.batch, center, clip, noise=noise, largest=4 * fit.survey.n_rows, unit=1e-4 * fit.dispersion)
    changes, deviation = yield from fit.total(request)
    # The loss is about a parabola in the logarithm of the scale. Noise widens what is known of its slope.
    logs = np.log(SCALES)
    weights = 1 / (0.05 + logs**2)
    bend, slope = np.linalg.lstsq(
        np.stack([logs**2 / 2, logs], 1) * weights[:, None], changes * weights / fit.dispersion
    )[0]
    bend, noise_variance = max(bend, 1e-6), (deviation / fit.dispersion) ** 2 / (logs @ logs) * 2
    precision = bend**2 / (bend + noise_variance)
    found = (-slope / bend * precision + np.log(_LIKELY_SCALE) / _SCALE_SPREAD**2) / (precision + _SCALE_SPREAD**-2)
    scale = float(np.exp(found).clip(SCALES[0], SCALES[-1]))
    fit.move((1 - scale) * center, keep=scale)
