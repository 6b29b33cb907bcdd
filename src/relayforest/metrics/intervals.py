"""95% intervals, and the sums that let them allow for a person's several rows and for two models on the same rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy

from relayforest.metrics.results import Estimate

Z_95 = 1.959963984540054  # standard errors to either end
SQUARES = 4  # that `Spread` has for each metric

Influences = Mapping[str, np.ndarray]  # by metric: for each row, how far it moves the metric, times the number of rows


class Spread(NamedTuple):
    """Sums of squared influences. Each site centres its own, so they add up over sites."""

    rows: int
    people: int
    squares: Mapping[str, np.ndarray]  # the rows that gave them; by row; by person; by person less the regression's

    @property
    def repeated(self) -> int | None:
        """The people, if some have several rows."""
        return self.people if self.people < self.rows else None

    def effect(self, metric: str = "") -> float:
        """The design effect: how many times larger the variance is than it would be for independent rows.

        A metric that has no sums of its own gets the largest effect, or else that of people whose rows are all alike.
        """
        if not self.repeated:
            return 1.0
        effects = {name: float(sums[2] / sums[1]) for name, sums in self.squares.items() if sums[1] > 1e-4}
        return max(1.0, effects.get(metric, max(effects.values(), default=self.rows / max(self.people, 1))))

    def error(self, metric: str, of_difference: bool = False) -> float:
        """The cluster-robust standard error; infinite if no site had the rows for one."""
        n_rows, _, by_person, paired = self.squares.get(metric, np.zeros(SQUARES))
        return math.sqrt(max(paired if of_difference else by_person, 0)) / float(n_rows) if n_rows > 0 else math.inf

    def difference(self, metric: str, value: float, factor: float = 1.0) -> Estimate | None:
        """Between the forest and the regression, in a metric that moves `factor` times as fast as the named one."""
        error = self.error(metric, of_difference=True) * factor
        return wald(value, error) if math.isfinite(error) else None


def squares_of(forest: Influences, linear: Influences, people: np.ndarray, n_rows: int) -> dict[str, np.ndarray]:
    """For `Spread`. They are said to stand for `n_rows`, so as not to tell how many rows the floor has hidden."""
    person = np.unique(people, return_inverse=True)[1]
    if (n_people := person.max(initial=0) + 1) < 2:
        return {}

    def by_person(values: np.ndarray) -> float:
        return (np.bincount(person, values) ** 2).sum() * n_people / (n_people - 1)

    stretch = (n_rows / len(people)) ** 2
    return {
        name: np.array([n_rows / stretch, own @ own * len(own) / (len(own) - 1), by_person(own), by_person(less)])
        * stretch
        for name, own in forest.items()
        for less in [own - linear.get(name, own)]
    }


def wald(value: float, error: float) -> Estimate:
    return Estimate(float(value), float(value - Z_95 * error), float(value + Z_95 * error))


def on_log_scale(value: float, error: float) -> Estimate:
    """For a metric that is never negative."""
    half_width = Z_95 * error / value if value > 0 else 0
    high = value * math.exp(half_width) if half_width < 50 else math.inf
    return Estimate(float(value), float(value * math.exp(-half_width)), float(high))


def on_logit_scale(share: float, error: float, pairs: float) -> Estimate:
    """For a share of pairs in the right order. At 0 or 1 no variance is seen, but this many disjoint pairs agreed."""
    if not 1e-12 < share < 1 - 1e-12:
        return rate(round(share) * pairs, pairs)
    logit, half_width = math.log(share / (1 - share)), Z_95 * error / (share * (1 - share))
    return Estimate(
        float(share), float(scipy.special.expit(logit - half_width)), float(scipy.special.expit(logit + half_width))
    )


def rate(count: float, n_rows: float, effect: float = 1.0) -> Estimate:
    """With Clopper and Pearson's exact interval, at the effective number of rows."""
    hits, misses = count / effect, (n_rows - count) / effect
    low = scipy.special.betaincinv(hits, misses + 1, 0.025) if hits > 0 else 0
    high = scipy.special.betaincinv(hits + 1, misses, 0.975) if misses > 0 else 1
    return Estimate(float(count / n_rows), float(low), float(high))


def effective_rows(share: Estimate) -> float:
    """The independent rows that give a `rate` its interval; NaN if no number does. Stored metrics keep no more."""

    def too_wide(log_rows: float) -> float:
        found = rate(share.value * math.exp(log_rows), math.exp(log_rows))
        return found.high - found.low - (share.high - share.low)

    return math.exp(scipy.optimize.brentq(too_wide, -5, 25, xtol=1e-9)) if too_wide(-5) > 0 > too_wide(25) else math.nan
