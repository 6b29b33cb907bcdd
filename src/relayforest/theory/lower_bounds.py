"""What no estimator can beat, by Fano's inequality.

The regression bounds are on worst-case squared error, with Gaussian noise of standard deviation `noise` and a
parameter of norm at most `radius`. None of them bounds a forest's classification error.
"""

import math
from decimal import Decimal
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from relayforest.theory.conditions import require, require_positive, require_whole, require_within

Packing = Literal["varshamov-gilbert", "volume", "fine-volume"]


class _Terms(NamedTuple):
    """A bound of the form factor * min(radius^2, rate * noise^2 * dimension / rows)."""

    factor: float
    rate: float
    least_dimension: int


_PACKINGS: dict[Packing, _Terms] = {
    "varshamov-gilbert": _Terms(1 / 8, 1 / 64, 23),
    "volume": _Terms(1 / 32, math.log(2) / 8, 4),
    "fine-volume": _Terms(1 / 2048, math.log(16) / 8, 1),
}


def fano_bound(n_hypotheses: int, mean_divergence: float) -> float:
    """The least chance of naming the wrong hypothesis, given their mean pairwise KL divergence in nats."""
    require_whole(2, n_hypotheses=n_hypotheses)
    require_within(0, math.inf, mean_divergence=mean_divergence)
    return max(0.0, 1 - (mean_divergence + math.log(2)) / math.log(n_hypotheses))


def varshamov_gilbert_words(dimension: int) -> int:
    """At least this many words of `dimension` bits differ pairwise in a quarter of their places or more."""
    require_whole(1, dimension=dimension)
    return math.ceil(Decimal(dimension / 8).exp())  # a float overflows from 5,679 bits


def regression_lower_bound(
    n_rows: int, dimension: int, noise: float, radius: float, packing: Packing | None = None
) -> float:
    """For linear regression with an orthonormal design. By default, the largest bound whose condition holds."""
    variance = least_squares_error(n_rows, dimension, noise)
    require_positive(radius=radius)
    return max(terms.factor * min(radius**2, terms.rate * variance) for terms in _allowed(dimension, packing))


def ellipsoid_lower_bound(n_rows: int, eigenvalues: ArrayLike, noise: float, radius: float) -> float:
    """For squared L2 error under a random design, over functions sum c_k phi_k with sum c_k^2 / l_k <= radius^2."""
    terms = _PACKINGS["varshamov-gilbert"]
    values = np.asarray(eigenvalues, np.float64)
    require_positive(radius=radius)
    require(values.ndim == 1 and len(values) >= terms.least_dimension, f"{terms.least_dimension} eigenvalues or more")
    in_order = np.isfinite(values).all() and values[-1] > 0 and (np.diff(values) <= 0).all()
    require(in_order, "finite eigenvalues above 0, the largest first")
    variances = least_squares_error(n_rows, 1, noise) * np.arange(1, len(values) + 1)
    bounds = np.minimum(radius**2 * values, terms.rate * variances)
    return terms.factor * float(bounds[terms.least_dimension - 1 :].max())


def least_squares_error(n_rows: int, dimension: int, noise: float) -> float:
    """The squared error that least squares reaches under an orthonormal design."""
    require_whole(1, n_rows=n_rows, dimension=dimension)
    require_positive(noise=noise)
    return noise**2 * dimension / n_rows


def rows_for_squared_error(error: float, dimension: int, noise: float, radius: float, n_sites: int = 1) -> int:
    """With fewer rows than this at each of `n_sites` sites, no estimator's worst case is as low as `error`."""
    variance = least_squares_error(1, dimension, noise)
    require_positive(error=error, radius=radius)
    require_whole(1, n_sites=n_sites)
    binding = [terms for terms in _allowed(dimension, None) if terms.factor * radius**2 > error]
    return max((math.ceil(terms.factor * terms.rate * variance / error / n_sites) for terms in binding), default=1)


def _allowed(dimension: int, packing: Packing | None) -> list[_Terms]:
    if packing is None:
        return [terms for terms in _PACKINGS.values() if dimension >= terms.least_dimension]
    require(packing in _PACKINGS, f"a packing among {', '.join(_PACKINGS)}, not {packing!r}")
    require_whole(_PACKINGS[packing].least_dimension, dimension=dimension)
    return [_PACKINGS[packing]]
