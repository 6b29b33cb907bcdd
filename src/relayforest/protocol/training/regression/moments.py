"""The coordinator's estimate of the terms' means and covariance, from noisy sums of X'X."""

from functools import cached_property
from typing import Self

import numpy as np

from relayforest import tuning
from relayforest.protocol.training.regression.sums import SumProducts
from relayforest.protocol.training.regression.symmetric import denoised, semidefinite


class Moments:
    """`products` is the mean of X'X over the rows, with the constant last. Its error along v is v' `uncertainty` v."""

    def __init__(self, products: np.ndarray, uncertainty: np.ndarray) -> None:
        self.products, self.uncertainty = products, uncertainty
        self.is_measured = not np.array_equal(uncertainty, np.eye(len(uncertainty)))
        self.weight = products[-1, -1]  # the mean weight of a row
        self.center = products[:-1, -1] / self.weight
        self.covariance = products[:-1, :-1] / self.weight - np.outer(self.center, self.center)

    @classmethod
    def around(cls, center: np.ndarray, covariance: np.ndarray, weight: float, uncertainty: np.ndarray) -> Self:
        shifted = np.append(center, 1)
        return cls(weight * (np.pad(covariance, (0, 1)) + np.outer(shifted, shifted)), uncertainty)

    @cached_property
    def _eigen(self) -> tuple[np.ndarray, np.ndarray]:
        eigenvalues, axes = np.linalg.eigh(self.covariance)
        return eigenvalues.clip(1e-9), axes

    @property
    def eigenvalues(self) -> np.ndarray:
        """The variance along each of the principal `axes`."""
        return self._eigen[0]

    @property
    def axes(self) -> np.ndarray:
        return self._eigen[1]

    @cached_property
    def errors(self) -> np.ndarray:
        """The likely error of each of the `eigenvalues`."""
        return self.along_axes(self.uncertainty)

    def along_axes(self, covariance: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", self.axes, covariance @ self.axes) if covariance.any() else 0 * self.eigenvalues

    def score_variances(self, coefficients: np.ndarray) -> np.ndarray:
        return self.eigenvalues @ (self.axes.T @ coefficients) ** 2

    def whitening(self) -> tuple[np.ndarray, float]:
        """The matrix that centres and whitens the terms, and the norm of a typical row after it.

        Each eigenvalue's error is added to it, so that no budget is spent on axes that may be only noise.
        """
        scales = self.eigenvalues + self.errors
        matrix = np.pad(self.axes / np.sqrt(scales), (0, 1))
        matrix[-1] = np.append(-self.center @ matrix[:-1, :-1], 1)
        return matrix, float(np.sqrt((self.eigenvalues / scales).sum() + 1))

    def updated(self, request: SumProducts, total: np.ndarray, sigma: float, n_rows: float) -> Self:
        """The estimate after a new sum of X'X over `n_rows`, which counts as far as it stands out from its noise."""
        measured = request.matrix(total) / n_rows
        if (whitening := request.of.whitening) is None:
            whitening = np.eye(len(measured))
        if not sigma:
            return type(self)(measured + 1e-12 * whitening, 0 * self.uncertainty)
        inverse, sigma = np.linalg.inv(whitening), sigma / n_rows
        expected = whitening.T @ self.products @ whitening
        innovation, error = denoised(measured - expected, sigma)
        # The constant's row holds the means and the mean weight. They were well known already, so it moves less.
        gains = np.append(np.ones(len(innovation) - 1), 1 / (1 + 2 * (sigma / tuning.FORECAST_ERROR) ** 2))
        estimate = semidefinite(expected + innovation * np.outer(gains, gains))
        estimate[-1, -1] = max(estimate[-1, -1], expected[-1, -1] / 2)  # noise must not make the mean weight vanish
        # A sum that is mostly noise leaves the error about as it was.
        before = np.einsum("ij,ij->", whitening[:-1, :-1], self.uncertainty @ whitening[:-1, :-1])
        error = min(error, before / (len(estimate) - 1 or 1) + tuning.FORECAST_ERROR)
        return type(self)(inverse.T @ estimate @ inverse, error * inverse[:-1, :-1].T @ inverse[:-1, :-1])
