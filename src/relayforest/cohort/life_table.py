"""Survival from the people who leave in each interval of a grid, by the actuarial form of Kaplan and Meier's method.

`leaving` has the shape (draws, groups, intervals, reasons). The first reason is censoring, and the last interval has
no end. Those who are censored in an interval count as at risk for half of it.
"""

from typing import NamedTuple

import numpy as np
import scipy

from relayforest.metrics.intervals import Z_95


class LifeTable(NamedTuple):
    """At the end of each interval but the last."""

    at_risk: np.ndarray  # still followed, and without an event
    survival: np.ndarray
    incidences: np.ndarray  # with a last axis of causes (Aalen and Johansen)
    followed: np.ndarray  # the reverse curve, in which censoring is the event
    variance: np.ndarray  # of `survival` from sampling, by Greenwood's formula

    @classmethod
    def of(cls, leaving: np.ndarray) -> "LifeTable":
        entering, censored, causes = _entering(leaving), leaving[..., :-1, 0], leaving[..., :-1, 1:]
        events, exposed = causes.sum(axis=-1), (entering[..., :-1] - censored / 2).clip(1)
        survival = (1 - events / exposed).clip(0).cumprod(axis=-1)
        before = np.concatenate([np.ones((*survival.shape[:2], 1)), survival[..., :-1]], axis=-1)
        incidences = (causes * (before / exposed)[..., None]).cumsum(axis=-2)
        followed = (1 - censored / (entering[..., :-1] - events / 2).clip(1)).clip(0).cumprod(axis=-1)
        variance = survival**2 * (events / exposed / (exposed - events).clip(1)).cumsum(axis=-1).clip(0)
        at_risk, survival, followed = map(_falling, (entering[..., 1:], survival, followed))
        incidences = -_falling(-np.moveaxis(incidences, -1, 1))
        return cls(
            at_risk.clip(0),
            survival.clip(0, 1),
            np.moveaxis(incidences, 1, -1).clip(0, 1),
            followed.clip(0, 1),
            variance,
        )

    def band(self) -> tuple[np.ndarray, np.ndarray]:
        """The 95% interval of `survival` in each group, for sampling and noise together."""
        reach = Z_95 * np.sqrt(self.variance[0] + self.survival.var(axis=0))
        return (self.survival[0] - reach).clip(0), (self.survival[0] + reach).clip(max=1)


def _entering(leaving: np.ndarray) -> np.ndarray:
    return leaving.sum(axis=-1)[..., ::-1].cumsum(axis=-1)[..., ::-1]


def _falling(curves: np.ndarray) -> np.ndarray:
    """The nearest curves that never rise (isotonic regression), where a noisier point counts for less."""
    if len(curves) == 1:
        return curves
    weights = 1 / (curves.var(axis=0) + 1e-12)
    fitted = np.full(curves.shape, np.inf)
    for first in range(curves.shape[-1]):  # the least, over the starts up to a point, of the largest mean beyond it
        means = (weights * curves)[..., first:].cumsum(axis=-1) / weights[..., first:].cumsum(axis=-1)
        largest = np.maximum.accumulate(means[..., ::-1], axis=-1)[..., ::-1]
        fitted[..., first:] = np.minimum(fitted[..., first:], largest)
    return fitted


def time_of(share: float, curves: np.ndarray, times: np.ndarray) -> np.ndarray:
    """When each curve has fallen from 1 by this share, by interpolation. NaN if it does not by the last time."""
    curves, times = np.concatenate([np.ones((*curves.shape[:-1], 1)), curves], axis=-1), np.append(0, times)
    after = (curves <= 1 - share).argmax(axis=-1)[..., None]
    high, low = (np.take_along_axis(curves, at, axis=-1) for at in (after - 1, after))
    found = times[after] - (times[after] - times[after - 1]) * (1 - share - low) / (high - low).clip(1e-12)
    return np.where(after > 0, found, np.nan)[..., 0]


def log_rank(leaving: np.ndarray, is_used: np.ndarray) -> tuple[float, float] | None:
    """The chi-square and the p value for equal hazards of any event, over the intervals that are used.

    The noise in the observed less the expected events adds to their variance, so noise does not pass for a difference.
    """
    exposed = ((_entering(leaving) - leaving[..., 0] / 2)[..., :-1]).clip(1e-9)[..., is_used]
    events = leaving[..., :-1, 1:].sum(axis=-1)[..., is_used]
    shares, n_events = exposed / exposed.sum(axis=1, keepdims=True), events.sum(axis=1)
    excess = (events - shares * n_events[:, None]).sum(axis=-1)[:, :-1]
    n_exposed = exposed[0].sum(axis=0)
    weights = n_events[0] * (n_exposed - n_events[0]) / (n_exposed - 1).clip(1)
    covariance = (np.diag(shares[0] @ weights) - (shares[0] * weights) @ shares[0].T)[:-1, :-1]
    covariance += np.atleast_2d(np.cov(excess[1:].T)) if len(excess) > 1 else 0
    if not len(covariance) or np.linalg.eigvalsh(covariance).min() < 1e-6:
        return None
    chi_square = float(excess[0] @ np.linalg.solve(covariance, excess[0]))
    return chi_square, float(scipy.special.chdtrc(len(covariance), chi_square))
