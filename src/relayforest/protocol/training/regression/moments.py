"""What the coordinator knows of how the terms vary together."""

from functools import cached_property
from typing import Self

import numpy as np

from relayforest import tuning
from relayforest.protocol.training.regression.sums import SumProducts

_SEMICIRCLE_QUARTILE = 0.808  # in standard deviations


class Moments:
    """The mean of X'X over the rows, with the constant last, and how far it may be off in each direction."""

    def __init__(self, products: np.ndarray, uncertainty: np.ndarray) -> None:
        self.products, self.uncertainty = products, uncertainty
        self.is_measured = not np.array_equal(uncertainty, np.eye(len(uncertainty)))
        self.weight = products[-1, -1]  # of a row, on average
        self.center = products[:-1, -1] / self.weight
        self.covariance = products[:-1, :-1] / self.weight - np.outer(self.center, self.center)

    @classmethod
    def around(cls, center: np.ndarray, covariance: np.ndarray, weight: float, uncertainty: np.ndarray) -> Self:
        shifted = np.append(center, 1)
        return cls(weight * (np.pad(covariance, (0, 1)) + np.outer(shifted, shifted)), uncertainty)

    @cached_property
    def _eigen(self) -> tuple[np.ndarray, np.ndarray]:
        sizes, axes = np.linalg.eigh(self.covariance)
        return sizes.clip(1e-9), axes

    @property
    def sizes(self) -> np.ndarray:
        """The variance along each of the `axes`."""
        return self._eigen[0]

    @property
    def axes(self) -> np.ndarray:
        return self._eigen[1]

    @cached_property
    def unsure(self) -> np.ndarray:
        """How far each of the `sizes` may be off."""
        return self.along_axes(self.uncertainty)

    def along_axes(self, covariance: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", self.axes, covariance @ self.axes) if covariance.any() else 0 * self.sizes

    def score_variances(self, coefficients: np.ndarray) -> np.ndarray:
        return self.sizes @ (self.axes.T @ coefficients) ** 2

    def whitening(self) -> tuple[np.ndarray, float]:
        """The matrix that centres the terms and gives each axis a variance of about 1, and a typical row's length then.

        Axes that are small beside their uncertainty stay small: noise would only be spent on them.
        """
        scales = self.sizes + self.unsure
        matrix = np.pad(self.axes / np.sqrt(scales), (0, 1))
        matrix[-1] = np.append(-self.center @ matrix[:-1, :-1], 1)
        return matrix, float(np.sqrt((self.sizes / scales).sum() + 1))

    def updated(self, request: SumProducts, total: np.ndarray, deviation: float, n_rows: float) -> Self:
        """With a sum of products taken in, as far as it stands out from its noise. `n_rows` makes it a mean."""
        measured = request.matrix(total) / n_rows
        if (whitening := request.of.whitening) is None:
            whitening = np.eye(len(measured))
        if not deviation:
            return type(self)(measured + 1e-12 * whitening, 0 * self.uncertainty)
        back, deviation = np.linalg.inv(whitening), deviation / n_rows
        expected = whitening.T @ self.products @ whitening
        surprise, unsure = _without_noise(measured - expected, deviation)
        # The constant's row has the means and the rows' weight, on which all else hangs, and which were nearly known.
        gains = np.append(np.ones(len(surprise) - 1), 1 / (1 + 2 * (deviation / tuning.FORECAST_ERROR) ** 2))
        sizes, axes = np.linalg.eigh(expected + surprise * np.outer(gains, gains))
        found = (axes * sizes.clip(0)) @ axes.T
        found[-1, -1] = max(found[-1, -1], expected[-1, -1] / 2)  # noise must not pass for rows that weigh nothing
        # A sum that is mostly noise leaves the moments about as well known as they were.
        before = np.einsum("ij,ij->", whitening[:-1, :-1], self.uncertainty @ whitening[:-1, :-1]) / (
            len(found) - 1 or 1
        )
        unsure = min(unsure, before + tuning.FORECAST_ERROR)
        return type(self)(back.T @ found @ back, unsure * back[:-1, :-1].T @ back[:-1, :-1])


def _without_noise(matrix: np.ndarray, deviation: float) -> tuple[np.ndarray, float]:
    """The likeliest symmetric matrix, given this one with noise in each cell, and how far its eigenvalues may be off.

    Noise alone spreads the eigenvalues over Wigner's semicircle. One beyond its edge is moved back by as much as
    noise pushes such a one out, and the others are drawn together as far as noise explains their spread.
    """
    sizes, axes = np.linalg.eigh(matrix)
    noise, spread = deviation**2 * len(sizes), (np.median(abs(sizes - np.median(sizes))) / _SEMICIRCLE_QUARTILE) ** 2
    in_bulk = np.median(sizes) + (sizes - np.median(sizes)) * (1 - noise / max(spread, noise))
    beyond = np.sign(sizes) * np.sqrt((sizes**2 - 4 * noise).clip(0))
    signal = max((sizes**2).mean() - noise, noise / len(sizes) ** 0.5)
    cleaned = np.where(abs(beyond) > abs(in_bulk), beyond, in_bulk)
    return (axes * cleaned) @ axes.T, float(np.sqrt(signal * noise / (signal + noise)))
