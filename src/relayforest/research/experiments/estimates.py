"""Measured values, each with an interval at any level, and their plots. All hold one value or an array of them."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from relayforest.report.charts import Series
from relayforest.theory.concentration import binomial_interval

SHOWN_ALPHA = 0.05  # for whiskers and for hopes


class Rate(NamedTuple):
    """A binomial proportion, with the exact (Clopper-Pearson) interval."""

    events: ArrayLike
    trials: ArrayLike

    @property
    def value(self) -> np.ndarray:
        return np.divide(self.events, self.trials)

    def interval(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        return np.vectorize(binomial_interval)(self.events, self.trials, alpha)


class Mean(NamedTuple):
    """The mean of independent samples, which lie along the last axis. The interval is Student's."""

    samples: ArrayLike

    @property
    def value(self) -> np.ndarray:
        return np.asarray(self.samples).mean(axis=-1)

    def interval(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        samples = np.asarray(self.samples)
        n = samples.shape[-1]
        half_width = stdtrit(n - 1, 1 - alpha / 2) * samples.std(axis=-1, ddof=1) / np.sqrt(n)
        return self.value - half_width, self.value + half_width


class Exact(NamedTuple):
    """A value without an interval: it was counted, or the prediction already allows for its sampling error."""

    value: ArrayLike

    def interval(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.value), np.asarray(self.value)


Estimate = Rate | Mean | Exact


def plotted(
    name: str,
    x: ArrayLike,
    measured: Estimate,
    style: Literal["line", "points", "bars"] = "points",
    colour: str | None = None,
) -> Series:
    return Series(name, x, measured.value, style, *measured.interval(SHOWN_ALPHA), colour)


def compared(
    name: str, x: ArrayLike, measured: Estimate, predicted: ArrayLike, colour: str | None = None
) -> list[Series]:
    """Measured points, and their prediction as a dashed line. Given a colour, they share it and one name."""
    line = Series("" if colour else "Predicted", x, np.broadcast_to(predicted, np.shape(x)), "dashed", colour=colour)
    return [plotted(name, x, measured, colour=colour), line]
