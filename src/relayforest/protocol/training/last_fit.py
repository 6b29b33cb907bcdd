"""The last fit: the scores' scale, from the rows set aside, and their intercepts, from all rows.

Clipping, shrinking and stopping early all leave the scores a little off. This makes the risks right on average.
"""

import numpy as np

from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.sums import SCALES, SumErrors, TryScales

SHARE = 0.05  # of a person's allowance
_SCALE_SPREAD = 0.15  # of the logarithm of the scale, before the rows set aside are asked
_LIKELY_SCALE = 1.0
_LOSS_CLIP = 2.5
_LARGEST_ERROR = 1.5  # times the clip of the votes
_SCORE_WEIGHT = 0.15


def last_fit(fit: Fit) -> Steps[None]:
    has_summary = bool(fit.outcome.summary_size)
    share = fit.spending.left / (3 if has_summary else 2) * 0.95
    center = yield from _fit_intercepts(fit, share)
    yield from _fit_scale(fit, center)
    if not fit.outcome.has_baseline:
        yield from _fit_intercepts(fit, share)
    yield from fit.refit_outcome("last fit", fit.spending.left)


def _fit_intercepts(fit: Fit, share: float) -> Steps[np.ndarray]:
    """Returns the scores from which stretching leaves the mean prediction as it is."""
    clip, n_rows = _LARGEST_ERROR * fit.clip, fit.survey.n_rows
    weights, noise = fit.gauges(clip), fit.spending.noise("last fit", share, clip, 1.5, share / 2)
    weight = _SCORE_WEIGHT * fit.mean_square**0.5 / fit.curvature / fit.outcome.n_outputs**0.5
    request = SumErrors(fit.batch, clip, weights, True, weight, noise=noise, largest=8 * n_rows, unit=1e-4)
    total, deviation = yield from fit.total(request)
    fit.read_gauges(weights, total, deviation, n_rows)
    errors, scores = total[: -len(weights)].reshape(2, -1)
    whole = n_rows * fit.curvature * fit.outcome.curvature_parts(fit.survey.shares)
    shift = np.arcsinh(1.5 * errors / (whole + 10 * deviation**2 / (whole * fit.dispersion))) / 1.5
    fit.move(shift)
    rows = fit.survey.bin_rows
    mean = fit.intercepts + rows @ fit.bins * (len(fit.batch.schema.features) / rows.sum())
    trust = 1 / (1 + (2 * deviation / (weight * n_rows * fit.curvature)) ** 2)
    return mean + trust * (scores / (weight * n_rows * fit.curvature) + shift - mean)


def _fit_scale(fit: Fit, center: np.ndarray) -> Steps[None]:
    # Only the rows set aside pay, and they have most of their allowance left.
    clip = 0.0 if fit.exact else _LOSS_CLIP * fit.dispersion
    noise = fit.spending.noise("last fit", 1e-3, clip, 150, 0.0)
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
