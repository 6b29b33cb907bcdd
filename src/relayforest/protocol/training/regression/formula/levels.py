"""The intercept or the baseline hazard of a regression: pooled at the coordinator, or a stratum's own at its site."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from relayforest import tuning
from relayforest.packing import require

_LARGEST = 1e6

Shifts = Callable[[np.ndarray, np.ndarray], np.ndarray]  # as `Likelihood.shifts`


class LevelSums(NamedTuple):
    residuals: np.ndarray  # (strata, spans)
    curvatures: np.ndarray
    offsets: np.ndarray  # (terms, strata, spans): the curvature times each whitened term's distance from the centre


class LevelNoise(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    totals: float  # the sigma in the residuals and the curvatures
    offsets: float

    def check(self) -> None:
        require(all(1e-6 < one < 1e9 for one in (self.totals, self.offsets)), "the noise is out of range")


class Levels(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """Each level is the score at its centre: the mean of the standardised terms, weighted by the curvature.

    There it hardly depends on the coefficients, so an error in a level and one in its centre bias those only by their
    product. That is why both can be estimated cheaply, and a round behind.
    """

    values: np.ndarray  # (strata, spans)
    centers: np.ndarray  # (terms, strata, spans)
    curvatures: np.ndarray  # (strata, spans)

    @classmethod
    def first(cls, value: float, n_terms: int, n_spans: int) -> "Levels":
        return cls(np.full((1, n_spans), value), np.zeros((n_terms, 1, n_spans)), np.zeros((1, n_spans)))

    def check(self, n_terms: int, n_spans: int) -> None:
        arrays, shapes = (self.values, self.centers, self.curvatures), [(1, n_spans), (n_terms, 1, n_spans)]
        require([one.shape for one in arrays] == [*shapes, shapes[0]], "the levels do not fit")
        require(all(one.dtype == np.float64 for one in arrays), "the levels have the wrong type")
        require(all((abs(one) <= _LARGEST).all() for one in arrays[:2]), "the levels are out of range")

    def at_zero(self, coefficients: np.ndarray) -> np.ndarray:
        """The scores where all standardised terms are 0."""
        return self.values - np.tensordot(coefficients, self.centers, 1)

    def moved(
        self, shifts: np.ndarray, moves: np.ndarray, coefficients: np.ndarray, curvatures: np.ndarray
    ) -> "Levels":
        """With the scores shifted, and the centres moved by these standardised terms."""
        values, centers = self.values + shifts + np.tensordot(coefficients, moves, 1), self.centers + moves
        values, centers = (np.nan_to_num(one).clip(-_LARGEST, _LARGEST) for one in (values, centers))
        return Levels(values, centers, curvatures)

    def matched(self, sums: LevelSums, coefficients: np.ndarray, whitening: np.ndarray, shifts: Shifts) -> "Levels":
        """After exact sums."""
        curvatures = sums.curvatures.clip(1e-9)
        moves = np.tensordot(np.linalg.pinv(whitening), sums.offsets / curvatures, 1)
        return self.moved(shifts(sums.residuals, curvatures), moves, coefficients, curvatures)


class Tracked(msgspec.Struct, frozen=True, eq=False):
    """Levels that a Kalman filter follows through noisy sums.

    A step moves the centres mostly along the coefficients, since it is the high scores that gain curvature. So that
    direction has a variance of its own.
    """

    levels: Levels
    guide: Levels  # a forecast that they follow from round to round
    coefficients: np.ndarray  # that both go with
    variances: np.ndarray  # (4, strata, spans): of a value, a centre along and across the coefficients, a curvature

    @classmethod
    def around(cls, guide: Levels, coefficients: np.ndarray, n_strata: int, spread: float) -> "Tracked":
        """For strata whose scores differ from the guide's by about the `spread`, and their terms by less."""
        values, centers = guide.values.repeat(n_strata, axis=0), guide.centers.repeat(n_strata, axis=1)
        variances = np.array([spread, spread / 2, spread / 2, _LARGEST])[:, None, None] ** 2 + 0 * values
        return cls(Levels(values, centers, 0 * values), guide, coefficients, variances)

    def following(self, guide: Levels, coefficients: np.ndarray, whitening: np.ndarray) -> "Tracked":
        """For other coefficients. The further they have moved, the less is known of the levels."""
        own, error = self.levels, tuning.FORECAST_ERROR
        values, centers = (
            own.values + guide.values - self.guide.values,
            own.centers + guide.centers - self.guide.centers,
        )
        length = min(float(np.linalg.norm((coefficients - self.coefficients) @ np.linalg.pinv(whitening))), _LARGEST)
        drifts = np.array([error, error, error**2, error])[:, None, None] * length + 0 * values
        drifts[3] = (drifts[3] + error**2) * own.curvatures
        return Tracked(Levels(values, centers, own.curvatures), guide, coefficients, self.variances + drifts**2)

    def updated(self, sums: LevelSums, whitening: np.ndarray, shifts: Shifts, noise: LevelNoise) -> "Tracked":
        before, priors, coefficients = self.levels.curvatures, self.variances, self.coefficients
        curvatures = before + priors[3] / (priors[3] + noise.totals**2) * (sums.curvatures - before)
        curvatures = curvatures.clip((1 / priors[3] + noise.totals**-2) ** -0.5)
        sigmas = np.array([noise.totals / curvatures, *[noise.offsets / curvatures] * 2, noise.totals + 0 * before])
        gains = priors / (priors + sigmas**2)

        unwhitening = np.linalg.pinv(whitening)
        direction, offsets = coefficients @ unwhitening, sums.offsets / curvatures
        along = np.multiply.outer(direction, np.tensordot(direction, offsets, 1)) / (direction @ direction or 1)
        moves = np.tensordot(unwhitening, gains[1] * along + gains[2] * (offsets - along), 1)
        shift, variances = gains[0] * shifts(sums.residuals, curvatures), (1 - gains) * priors
        variances[0] += (tuning.FORECAST_ERROR * shift) ** 2
        return Tracked(self.levels.moved(shift, moves, coefficients, curvatures), self.guide, coefficients, variances)
