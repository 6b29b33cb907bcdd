"""Symmetric matrices as the cells of a noisy sum, and the cleaning of their noise."""

from contextlib import suppress

import numpy as np

_SEMICIRCLE_QUARTILE = 0.808  # in standard deviations


def triangle_size(size: int) -> int:
    return size * (size + 1) // 2


def as_triangle(matrix: np.ndarray) -> np.ndarray:
    """The upper triangle. The diagonal is divided by √2, so that x times itself has the norm |x|² / √2."""
    return (matrix / np.where(np.eye(len(matrix)), 2**0.5, 1))[np.triu_indices(len(matrix))]


def from_triangle(cells: np.ndarray, size: int) -> np.ndarray:
    upper = np.zeros((size, size))
    upper[np.triu_indices(size)] = cells
    upper[np.diag_indices(size)] /= 2**0.5
    return upper + upper.T


def denoised(matrix: np.ndarray, sigma: float) -> tuple[np.ndarray, float]:
    """Shrink the eigenvalues of a symmetric matrix with noise in each cell. Also returns their likely error.

    Noise alone spreads eigenvalues over Wigner's semicircle. A spike beyond its edge is corrected for the push that
    noise gives it. The bulk is shrunk towards its median, by the share of its variance that noise explains.
    """
    eigenvalues, axes = np.linalg.eigh(matrix)
    noise, median = sigma**2 * len(eigenvalues), np.median(eigenvalues)
    variance = (np.median(abs(eigenvalues - median)) / _SEMICIRCLE_QUARTILE) ** 2
    in_bulk = median + (eigenvalues - median) * (1 - noise / max(variance, noise))
    as_spike = np.sign(eigenvalues) * np.sqrt((eigenvalues**2 - 4 * noise).clip(0))
    signal = max((eigenvalues**2).mean() - noise, noise / len(eigenvalues) ** 0.5)
    cleaned = np.where(abs(as_spike) > abs(in_bulk), as_spike, in_bulk)
    return (axes * cleaned) @ axes.T, float(np.sqrt(signal * noise / (signal + noise)))


def semidefinite(matrix: np.ndarray) -> np.ndarray:
    """The nearest matrix with no negative eigenvalue. Cholesky's method shows quickly whether it has none."""
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(matrix)
        return matrix
    return at_least(matrix, 0)


def at_least(matrix: np.ndarray, least: float) -> np.ndarray:
    """With no smaller eigenvalue."""
    eigenvalues, axes = np.linalg.eigh(matrix)
    return (axes * eigenvalues.clip(least)) @ axes.T
