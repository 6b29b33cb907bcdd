"""Under noise: how much a row may add to each part of a formula's sum, and how a round's share is divided."""

from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.outcomes.model import Outcome
from relayforest.protocol.training.regression.formula.rows import Bounds
from relayforest.protocol.training.regression.formula.sums import MAX_NOISY_SPANS, Parts

# The early rounds must find the whitening and the levels. The late ones give the estimate and its errors.
FIRST = Parts(gradient=0.3, hessian=0.3, levels=0.1, offsets=0.05, squares=0.05, curvature=0.05, meat=0.0, counts=0.15)
EARLY = Parts(gradient=0.35, hessian=0.3, levels=0.1, offsets=0.15, squares=0.05, curvature=0.05, meat=0.0, counts=0.0)
LATE = Parts(gradient=0.58, hessian=0.26, levels=0.04, offsets=0.06, squares=0.03, curvature=0.03, meat=0.0, counts=0.0)
WITH_MEAT = LATE._replace(gradient=0.42, hessian=0.17, meat=0.25)


class Information(NamedTuple):
    """What is known so far of how much the rows tell, against the noise."""

    outcome: Outcome
    n_rows: float
    curvature: float  # its total
    variance: float  # of a row's outcome, given its terms
    design_effect: float  # the variance of the residuals' total, over that of independent rows of full weight
    sigma: float  # of the noise in a count that had the regression's whole share

    @property
    def sampling_variance(self) -> float:
        """Of the gradient, for one whitened term."""
        return self.curvature * self.outcome.dispersion(self.variance) * self.design_effect

    def n_spans(self) -> int:
        """A span's bias grows with the square of its hazard, and its noise falls with its events."""
        wanted = (self.curvature**2 / self.n_rows / self.sigma) ** 0.5 / tuning.SPAN_DIVISOR
        return int(np.clip(np.ceil(wanted), 1, MAX_NOISY_SPANS))

    def bounds(self, square: float, share: float) -> Bounds:
        """For rows whose mean squared distance is `square`, in rounds that have this `share` of the regression's.

        They widen as far as the rows outweigh the noise, so that with many rows the estimate is the pooled one.
        """
        outcome, square = self.outcome, tuning.SQUARED_RADIUS * (square + 1)
        at_radius = tuning.FORMULA_CLIP * outcome.clip(self.variance) if outcome.has_own_variance else 1.0
        noise = square * (at_radius * self.sigma) ** 2 / share
        headroom = max(tuning.NEGLIGIBLE_NOISE * self.sampling_variance / noise, 1) ** 0.5
        hessian, further = square * self.curvature / self.n_rows * headroom**0.5, headroom**0.25
        if outcome.has_own_variance:  # the clip takes half of the headroom
            at_radius, headroom = at_radius * further, headroom**0.5
        residual = tuning.STOPPING_HAZARD * further if outcome.has_baseline else at_radius
        return Bounds(*(max(float(one), 1e-5) for one in ((square * headroom) ** 0.5, at_radius, residual, hessian)))

    def sensitivities(self, bounds: Bounds) -> Parts[float]:
        """For which the noise is sized. The few rows that add more to a small part pay from what the others leave."""
        gradient = bounds.radius * bounds.at_radius
        curvature = min(tuning.LARGE_RATIO * self.curvature / self.n_rows, self.outcome.largest_curvature)
        return Parts(
            gradient=gradient,
            hessian=bounds.hessian / 2**0.5,
            levels=float(np.hypot(bounds.at_radius, curvature)),
            offsets=bounds.radius * curvature,
            squares=2**0.5 * bounds.at_radius * bounds.residual,
            curvature=2**0.5 * curvature,
            meat=gradient**2 / 2**0.5,
            counts=1.0,
        )

    def late_parts(self, bounds: Bounds, share: float) -> Parts[float]:
        """The sandwich's meat is measured where that is cheap, or where weights or repeated people make it needed."""
        sigma = self.sensitivities(bounds).meat * self.sigma / (WITH_MEAT.meat * share) ** 0.5
        tolerated = tuning.NEGLIGIBLE_NOISE * (tuning.LARGE_RATIO if self.design_effect < tuning.UNEVEN_ROWS else 1)
        return WITH_MEAT if sigma < tolerated * self.sampling_variance else LATE
