"""A number. Its score is the prediction, in deviations from the mean."""

from statistics import NormalDist
from typing import Self

import msgspec
import numpy as np

from relayforest.errors import SettingsError
from relayforest.outcomes.base import Outcome, Residuals, Summary, Target
from relayforest.packing import require
from relayforest.tables.table import Labels, Numbers

_SIZES = 2.0 ** np.arange(-11, 4.1, 0.5)  # of residuals, between which they are counted
_NORMAL_COVERAGE = np.array([2 * NormalDist().cdf(size) - 1 for size in _SIZES])
_CLIP = 1.5  # times the residuals' root mean square
_FEW_ROWS = 3.0
_TRUSTED_ROWS = 150  # set aside, at which they count as much as what the training rows suggest


class Number(Outcome, frozen=True, eq=False, tag="number"):
    center: float
    scale: float
    low: float  # in training, values are cut to these two, so that one wild value does no harm
    high: float
    coverage: np.ndarray = _NORMAL_COVERAGE  # the share of new rows whose residual is within each of a grid of sizes

    @property
    def n_outputs(self) -> int:
        return 1

    def check(self, n_classes: int) -> None:
        require(n_classes == 0 and np.isfinite([self.center, self.scale]).all(), "the outcome is not valid")
        require(self.scale > 0 and self.low <= self.high, "the outcome is not valid")
        require(max(self.high - self.center, self.center - self.low) < 1e6 * self.scale, "the outcome is not valid")
        shares = self.coverage
        require(shares.dtype == np.float64 and shares.shape == _SIZES.shape, "the intervals do not fit")
        require(shares[0] >= 0 and (np.diff(shares) >= 0).all() and shares[-1] <= 1, "the intervals are not valid")

    def target(self, labels: Labels, classes: tuple[str, ...]) -> Target:
        require(isinstance(labels, Numbers), "the site's outcome is not a number")
        values = labels.values.astype(np.float64).clip(self.low, self.high)  # type: ignore[union-attr]
        return Target(~np.isnan(values), (np.nan_to_num((values - self.center) / self.scale).astype(np.float32),))

    def residuals(self, scores: np.ndarray, target: Target) -> Residuals:
        return Residuals(target.parts[0][:, None] - scores, np.ones(len(scores), np.float32))

    def losses(self, scores: np.ndarray, target: Target) -> np.ndarray:
        return (target.parts[0] - scores[:, 0]) ** 2 / 2

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return self.center + self.scale * scores.astype(np.float64)

    def interval(self, scores: np.ndarray, level: float = 0.9) -> np.ndarray:
        """The bounds within which this share of new rows lie, with the shape (rows, 2)."""
        if isinstance(level, bool) or not isinstance(level, int | float | np.floating) or not 0 < level < 1:
            raise SettingsError(f"level must be a share above 0 and under 1, such as 0.9, not {level!r}.")
        size = np.interp(level, np.append(0, self.coverage), np.append(0, _SIZES))
        return self.predict(scores) + self.scale * size * np.array([-1, 1])

    def coverage_of(self, scores: np.ndarray, target: Target) -> np.ndarray:
        """What `coverage` is for these rows."""
        return np.sort(np.abs(target.parts[0] - scores[:, 0])).searchsorted(_SIZES, "right") / len(scores)

    def dispersion(self, mean_square: float) -> float:
        return mean_square

    def clip(self, mean_square: float) -> float:
        return _CLIP * mean_square**0.5

    @property
    def summary_size(self) -> int:
        return 2 * (len(_SIZES) + 1)

    def summary(self, scores: np.ndarray, target: Target, set_aside: np.ndarray) -> Summary:
        """The training rows by the size of their residual, and then the rows set aside."""
        cells = np.searchsorted(_SIZES, np.abs(target.parts[0] - scores[:, 0])) + set_aside * (len(_SIZES) + 1)
        return Summary(np.ones(len(cells)), lambda factors: np.bincount(cells, factors, self.summary_size))

    def refitted(self, total: np.ndarray, deviation: float) -> Self:
        """Few rows are set aside in a small table, so there the training rows' residuals help, widened to match."""
        trained, aside = (_cumulative(counts, deviation) for counts in total.reshape(2, -1))
        if trained[-1] <= 0:
            return self
        effective = aside[-1] ** 2 / max(aside[-1] + 40 * deviation**2, 1e-9)  # rows without noise that tell as much
        gap = _log_gap(trained, aside, effective, deviation)
        widened = np.interp(np.log(_SIZES) - gap, np.log(_SIZES), trained[:-1] / trained[-1])
        trust = effective / (effective + _TRUSTED_ROWS)
        coverage = trust * aside[:-1] / max(aside[-1], 1e-9) + (1 - trust) * widened
        if not deviation:  # few rows understate the tails, the more so as the linear start has seen them
            coverage = np.interp(np.log(_SIZES) - _FEW_ROWS / max(aside[-1], 10), np.log(_SIZES), coverage)
        return msgspec.structs.replace(self, coverage=np.maximum.accumulate(coverage.clip(0, 1)))


def _cumulative(counts: np.ndarray, deviation: float) -> np.ndarray:
    """Running totals, without the cells at either end that hold nothing but noise."""
    clear = np.flatnonzero(counts > 2.5 * deviation)
    kept = np.zeros(len(counts))
    if len(clear):
        span = slice(max(clear[0] - 3, 0), clear[-1] + 3)
        kept[span] = counts[span]
    return np.maximum.accumulate(np.cumsum(kept).clip(0))


def _log_gap(trained: np.ndarray, aside: np.ndarray, n_aside: float, deviation: float) -> float:
    """How much larger the residuals of new rows are than those of training rows. Under noise they hardly differ."""
    likely, spread = (0.01, 0.05) if deviation else (0.2, 0.4)
    sizes = np.append(_SIZES, _SIZES[-1])
    means = [np.diff(counts, prepend=0) @ sizes / max(counts[-1], 1e-9) + 1e-9 for counts in (trained, aside)]
    return likely + (np.log(means[1] / means[0]) - likely) * spread**2 / (spread**2 + 0.7 / max(n_aside, 1e-9))
