"""With `strata(site)`: a site's own intercept or baseline hazard, which it fits by itself and never sends."""

from functools import partial

import numpy as np

from relayforest import tuning
from relayforest.packing import pack, unpack
from relayforest.privacy.noise import add_noise_and_round, draw_noise
from relayforest.protocol.row_sums import ROUNDING_MARGIN, Noise, charged_factors
from relayforest.protocol.site import Site
from relayforest.protocol.training.regression.formula.levels import LevelNoise, Levels, LevelSums, Tracked
from relayforest.protocol.training.regression.formula.rows import LevelRows, PointRows

_MAX_STEPS = 40  # The level of a site without events falls by about 1 in each, until it adds nothing.


def exactly_stratified(rows: PointRows, weights: np.ndarray) -> LevelRows:
    """Under the levels that fit this site best, given the coefficients, as in a profile likelihood."""
    rows.use_own_likelihood(weights)
    start = rows.point.levels.values.mean() * (rows.likelihood is rows.point.likelihood)
    levels = Levels.first(start, len(rows.terms), rows.likelihood.n_spans)
    at = rows.point.coefficients, rows.point.whitening, partial(rows.likelihood.shifts, rows.outcome)
    for _ in range(_MAX_STEPS):
        residuals, curvatures = (one.totals(weights) for one in rows.under(levels).fit)
        if abs(residuals).max() < 1e-9 * max(curvatures.max(), 1):
            break
        levels = levels.matched(LevelSums(residuals, curvatures, 0 * levels.centers), *at)
    return rows.under(levels.matched(rows.under(levels).level_sums(weights), *at))


def privately_stratified(site: Site, rows: PointRows, noise: LevelNoise, spend_to: float, question: bytes) -> LevelRows:
    """Under levels that take one step in each round, on noisy sums that are paid for like any other. No masks share
    out that noise, so the site adds all of it.

    Given those levels, a row's terms depend on no other row. A site whose levels are mostly noise gets less weight.
    """
    names, sizes = zip(*((one.name, one.rows.features.n_rows) for one in site.members), strict=True)
    strata, point = np.repeat(np.arange(len(sizes)), sizes), rows.point
    subject = repr(("own levels", site.held_out, names, point.likelihood.score, point.levels.centers.shape))
    stored = site.account.recall(subject)
    known = (
        unpack(stored, Tracked)
        if stored
        else Tracked.around(point.levels, point.coefficients, len(sizes), tuning.PRIOR_SCORE_SD)
    )
    known = known.following(point.levels, point.coefficients, point.whitening)

    def stepped() -> bytes:
        sums = _noisy_sums(site, rows.under(known.levels, strata), noise, spend_to)
        shifts = partial(point.likelihood.shifts, rows.outcome)
        return pack(known.updated(sums, point.whitening, shifts, noise))

    if site.terms.simulated:
        stored = stepped()
    else:  # so that what was paid is on record before the levels are
        stored = site.account.once(repr(site.held_out), subject.encode() + question, site.allowance, stepped)
    site.account.note(subject, stored)
    tracked = unpack(stored, Tracked)
    found = rows.under(tracked.levels, strata)
    # The product of the errors in a level and its centre adds this much variance for each unit of curvature.
    added = (tracked.levels.curvatures * tracked.variances[0] * tracked.variances[2]).mean(axis=1)
    found.fit = found.fit.scaled(1 / (1 + added[strata]))
    return found


def _noisy_sums(site: Site, rows: LevelRows, noise: LevelNoise, spend_to: float) -> LevelSums:
    of_residuals, of_rest = rows.level_norms()
    norms = np.hypot(of_residuals / noise.totals, of_rest / noise.offsets) * ROUNDING_MARGIN
    sums = rows.level_sums(charged_factors(site, norms, Noise(1.0, spend_to)))

    def noisy(exact: np.ndarray, sigma: float) -> np.ndarray:
        drawn, step = draw_noise(exact.size, site.random, site.workers)(), sigma / 8
        return step * add_noise_and_round(exact.ravel(), step, sigma, drawn).reshape(exact.shape)

    return LevelSums(*map(noisy, sums, (noise.totals, noise.totals, noise.offsets)))
