"""A number. Its score is the prediction, in standard deviations from the mean."""

from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import ClassVar, Self

import msgspec
import numpy as np

from relayforest import tuning
from relayforest.data.table import Labels, Numbers
from relayforest.digits import significant
from relayforest.limits import MAX_UNIT_LENGTH
from relayforest.outcomes.model import Outcome, OutcomeCounts, Residuals, Summary, Target
from relayforest.outcomes.outputs import checked_level
from relayforest.packing import require

_SIZES = 2.0 ** np.arange(-11, 4.1, 0.5)  # of residuals, between which they are counted
_NORMAL_COVERAGE = np.array([2 * NormalDist().cdf(size) - 1 for size in _SIZES])
_LOGISTIC_SD = np.pi / 3**0.5  # that of the errors for which a score is a log odds
_LARGEST_SIZE = 1e160  # above any that training gives; times any score, it is finite


class Number(Outcome, frozen=True, eq=False, tag="number", omit_defaults=True):
    has_own_variance: ClassVar[bool] = True
    largest_step: ClassVar[float] = np.inf  # the loss is a parabola, so a Newton step cannot diverge

    center: float
    scale: float
    low: float  # in training, values are cut to these two, so that one wild value does no harm
    high: float
    coverage: np.ndarray = _NORMAL_COVERAGE  # the share of new rows whose residual is within each of a grid of sizes
    unit: str = ""
    allowed: tuple[float, float] | None = None  # the study's range, to which predictions are cut

    @classmethod
    def first(cls, counts: OutcomeCounts) -> Self:
        """Its range takes in the histogram's outer cells, so that it holds nearly all of the mean, tails included."""
        [target] = counts.histograms
        values, rows, (low, high) = target.values, target.rows + 1e-9, target.bounds[[0, -1]].tolist()
        center = float(values @ (rows / rows.sum()))
        squares = ((values - center) / (high - low)) ** 2 + (np.diff(target.bounds) / (high - low)) ** 2 / 12 * (
            not target.is_whole
        )
        scale = (high - low) * max(float(np.sqrt(squares @ rows / rows.sum())), 1e-4)
        return cls(center, scale, low, high).with_spread(values, rows)

    @property
    def n_outputs(self) -> int:
        return 1

    def check(self, n_classes: int) -> None:
        sizes = np.abs([self.center, self.scale, self.low, self.high])
        require(n_classes == 0 and (sizes < _LARGEST_SIZE).all(), "the outcome is out of range")
        require(len(self.unit) <= MAX_UNIT_LENGTH, "the unit is too long")
        least, most = self.allowed or (0, 0)
        require(least <= most and least < _LARGEST_SIZE and most > -_LARGEST_SIZE, "the outcome's range is not valid")
        require(self.scale > 0 and self.low <= self.high, "the outcome is not valid")
        require(max(self.high - self.center, self.center - self.low) < 1e6 * self.scale, "the outcome is not valid")
        shares = self.coverage
        require(shares.dtype == np.float64 and shares.shape == _SIZES.shape, "the intervals do not fit")
        require(shares[0] >= 0 and (np.diff(shares) >= 0).all() and shares[-1] <= 1, "the intervals are not valid")

    def target(self, labels: Labels, classes: tuple[str, ...]) -> Target:
        require(isinstance(labels, Numbers), "the site's outcome is not a number")
        values = labels.amounts().astype(np.float64).clip(self.low, self.high)
        return Target(~np.isnan(values), (np.nan_to_num((values - self.center) / self.scale).astype(np.float32),))

    def uncut(self) -> Self:
        """As far as float32 holds its square."""
        return msgspec.structs.replace(self, low=self.center - 1e15 * self.scale, high=self.center + 1e15 * self.scale)

    def residuals(self, scores: np.ndarray, target: Target) -> Residuals:
        return Residuals(target.parts[0][:, None] - scores, np.ones(len(scores), np.float32))

    def losses(self, scores: np.ndarray, target: Target) -> np.ndarray:
        return (target.parts[0] - scores[:, 0]) ** 2 / 2

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return self._cut(self.center + self.scale * scores.astype(np.float64))

    def interval(self, scores: np.ndarray, level: float = 0.9) -> np.ndarray:
        """The bounds within which this share of new rows lie, with the shape (rows, 2)."""
        return self._cut(self.predict(scores) + self.margin(level) * np.array([-1, 1]))

    def margin(self, level: float = 0.9) -> float:
        """How far an interval reaches on either side."""
        return self.scale * float(np.interp(checked_level(level), np.append(0, self.coverage), np.append(0, _SIZES)))

    def _cut(self, values: np.ndarray) -> np.ndarray:
        return values.clip(*self.allowed) if self.allowed else values

    def coverage_of(self, scores: np.ndarray, target: Target) -> np.ndarray:
        return np.sort(np.abs(target.parts[0] - scores[:, 0])).searchsorted(_SIZES, "right") / len(scores)

    def with_coverage(self, coverage: Sequence[float]) -> Self:
        return msgspec.structs.replace(self, coverage=np.array(coverage)) if coverage else self

    @property
    def interval_width(self) -> float:
        return 2 * self.margin()

    @property
    def coefficient_scale(self) -> float:
        return self.scale

    @property
    def score_origin(self) -> float:
        return self.center

    @property
    def largest_amount(self) -> float:
        return max(abs(self.low), abs(self.high))

    def stated(self, unit: str, allowed: tuple[float, float] | None) -> Self:
        return msgspec.structs.replace(self, unit=unit, allowed=allowed)

    def widened_to(self, labels: Labels) -> Self:
        """A wild value is cut as in training, but these rows as a whole may lie higher or lower than those did."""
        low, high = np.quantile(labels.amounts(), [0.05, 0.95], method="nearest").tolist()
        return msgspec.structs.replace(self, low=min(self.low, 2 * low - high), high=max(self.high, 2 * high - low))

    def mismatches(self, labels: Labels, classes: tuple[str, ...], weights: np.ndarray, least_gap: float) -> list[str]:
        values = labels.amounts().clip(self.center - 10 * self.scale, self.center + 10 * self.scale)
        mean = np.average(values, weights=weights)
        gap = abs(mean - self.center) / max(self.scale, values.std())  # noise may have hidden a tail from the scale
        return [f"a mean of about {significant(mean, 3)} against {significant(self.center, 3)} in all"] * bool(
            gap > least_gap
        )

    def first_variance(self, shares: np.ndarray) -> float:
        return 1.0

    def variances(self, residuals: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        return residuals[:, 0] ** 2

    def dispersion(self, variance: float) -> float:
        return variance

    def score_unit(self, variance: float) -> float:
        return variance**0.5 / _LOGISTIC_SD

    def clip(self, variance: float) -> float:
        return self._relative_clip * variance**0.5

    @cached_property
    def _relative_clip(self) -> float:
        """It keeps nearly all of the mean absolute residual. A clip at a quantile would fit a skewed cost's median."""
        sizes = np.append(_SIZES, max(_SIZES[-1], self.largest_residual))
        beyond = 1 - (np.append(0, self.coverage) + np.append(self.coverage, self.coverage[-1])) / 2
        means, squares = ((beyond * np.diff(sizes**power, prepend=0)).cumsum() for power in (1, 2))
        return float(np.interp((1 - tuning.CLIPPED_SHARE) * means[-1], means, sizes) / squares[-1] ** 0.5)

    def variance_cap(self, variance: float) -> float:
        return 2 * self.clip(variance) ** 2

    @property
    def largest_residual(self) -> float:
        return max(self.high - self.center, self.center - self.low, self.scale) / self.scale

    def with_spread(self, values: np.ndarray, rows: np.ndarray) -> Self:
        """With the `coverage` of a model that predicts the centre for so many rows of each value."""
        within = abs(values - self.center) <= self.scale * _SIZES[:, None]
        return msgspec.structs.replace(self, coverage=np.maximum.accumulate(within @ rows / rows.sum()).clip(0, 1))

    @property
    def summary_size(self) -> int:
        return 2 * (len(_SIZES) + 1)

    def summary(self, scores: np.ndarray, target: Target, set_aside: np.ndarray, weight: float) -> Summary:
        """The training rows by the size of their residual, and then the rows set aside."""
        cells = np.searchsorted(_SIZES, np.abs(target.parts[0] - scores[:, 0])) + set_aside * (len(_SIZES) + 1)
        return Summary(np.ones(len(cells)), lambda factors: np.bincount(cells, factors, self.summary_size))

    def refitted(self, total: np.ndarray, sigma: float, weight: float) -> Self:
        """Under noise no row is counted apart: the model knows its own rows hardly better than new ones."""
        trained, aside = total.reshape(2, -1)
        is_one_group = bool(sigma) or not trained.any()  # a regression alone counts all rows as new ones
        if not (reached := _running_totals(trained if trained.any() else aside, sigma))[-1]:
            return self
        coverage = reached[:-1] / reached[-1] if is_one_group else _of_new_rows(trained, aside)
        return msgspec.structs.replace(self, coverage=np.maximum.accumulate(coverage.clip(0, 1)))


def _running_totals(counts: np.ndarray, sigma: float) -> np.ndarray:
    """Without the cells at either end that hold nothing but noise. Small residuals thin out slowly, large ones fast."""
    clear, places = np.flatnonzero(counts > tuning.Z_STRONG * sigma), np.arange(len(counts))
    is_near = (places >= clear.min(initial=len(counts)) - 4) & (places <= clear.max(initial=-1) + 2)
    return np.maximum.accumulate(np.cumsum(counts * is_near * bool(len(clear))).clip(0))


def _of_new_rows(trained: np.ndarray, aside: np.ndarray) -> np.ndarray:
    """The coverage of the rows set aside. Where they are few the training rows help, widened to the same mean size."""
    sizes, n_aside, logs = np.append(_SIZES, _SIZES[-1]), aside.sum(), np.log(_SIZES)
    gap = np.log((aside @ sizes / max(n_aside, 1e-9) + 1e-9) / (trained @ sizes / trained.sum() + 1e-9))
    # The logarithm of the mean of n sizes has a variance of about 1 / n, and its likely error is allowed for.
    variance = 1 / (n_aside + tuning.PRIOR_LOG_OPTIMISM**-2)
    gap = tuning.PRIOR_LOG_OPTIMISM + (gap - tuning.PRIOR_LOG_OPTIMISM) * n_aside * variance
    widened = np.interp(logs - gap, logs, trained.cumsum()[:-1] / trained.sum())
    coverage = (aside.cumsum()[:-1] + tuning.COVERAGE_PSEUDO_COUNT * widened) / (n_aside + tuning.COVERAGE_PSEUDO_COUNT)
    return np.interp(logs - variance**0.5 / 2, logs, coverage)
