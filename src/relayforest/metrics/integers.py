"""How sums of reals, and values on a grid, become integers that can be masked and added up over sites."""

import numpy as np

from relayforest.errors import ProtocolError

LIMBS = 3  # integers that carry a real, so that an outlier's fourth power fits beside the sixth decimal
_LIMB, _UNIT = 2.0**40, 2.0**-20


def as_integers(reals: np.ndarray | list[float]) -> np.ndarray:
    """`LIMBS` for each."""
    units = np.rint(np.ravel(reals) / _UNIT)
    rest, low = np.divmod(np.abs(units), _LIMB)
    high, middle = np.divmod(rest, _LIMB)
    return (np.sign(units) * [low, middle, np.minimum(high, _LIMB)]).astype(np.int64).ravel()


def as_reals(integers: np.ndarray) -> np.ndarray:
    return _UNIT * _LIMB ** np.arange(LIMBS) @ integers.reshape(LIMBS, -1)


def require_counts(*counts: np.ndarray, agree: object = True) -> None:
    if not agree or any((part < 0).any() for part in counts):
        raise ProtocolError("The totals of scores contradict each other.")


def logit_grid(n_points: int, largest: float) -> np.ndarray:
    """From minus to plus `largest`, closest together in the middle."""
    return 2 * np.sinh(np.linspace(-1, 1, n_points) * np.arcsinh(largest / 2))


def nearest_cells(grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, values)
