"""The one interface behind which the three outcomes are scored, and how its sums become integers."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from relayforest.errors import ProtocolError
from relayforest.metrics.intervals import Influences, Spread, squares_of
from relayforest.metrics.results import Metrics
from relayforest.metrics.scored import Scored

LEAST_FOR_MOMENTS = 10  # people: several sums of powers over fewer could be solved for the rows
LIMBS = 3  # integers that carry a real, so that an outlier's fourth power fits beside the sixth decimal
_LIMB, _UNIT = 2.0**40, 2.0**-20


class Totals(NamedTuple):
    """All that is kept of scored rows. Every metric is computed from this."""

    sums: Any  # the evaluator's own kind
    spread: Spread


class Evaluator(msgspec.Struct, frozen=True, dict=True, tag=True, kw_only=True):
    """It is fixed from the main model, so that the scores of every fold's model, at every site, add up."""

    linear: bool = False  # the linear start is scored too

    def check(self) -> None:
        """Raise ValueError unless this, which came in a request, is safe to use."""

    def least_people(self, floor: int) -> int:
        """For a site, or one of its subgroups, to give any sums."""
        return floor

    def totals(self, scored: Scored, floor: int = 1) -> Totals:
        """Of at least `least_people`. With a floor of 1 they are exact."""
        sums, shown = self.sums(scored, floor)
        n_rows, n_people, squares = len(scored.truth), scored.n_people(), {}
        if floor == 1 or shown.n_people() >= LEAST_FOR_MOMENTS:
            linear = self.influences(shown.linear) if shown.linear else {}
            paired = {name: linear[name] for name in self.compared() if name in linear}
            squares = squares_of(self.influences(shown), paired, shown.person(), n_rows)
        return Totals(sums, Spread(n_rows, n_people, squares))

    def sums(self, scored: Scored, floor: int) -> tuple[Any, Scored]:
        """Sums that meet the floor, and the rows whose outcome they did not have to hide."""
        raise NotImplementedError

    def influences(self, scored: Scored) -> Influences:
        """For those of `influenced` that these rows define."""
        raise NotImplementedError

    def influenced(self) -> tuple[str, ...]:
        raise NotImplementedError

    def compared(self) -> tuple[str, ...]:
        """Those of `influenced` in which the forest is held against the linear start."""
        raise NotImplementedError

    def size(self) -> int:
        raise NotImplementedError

    def encode(self, sums: Any) -> np.ndarray:
        """As `size` integers, which add up over sites."""
        raise NotImplementedError

    def decode(self, total: np.ndarray) -> Any:
        raise NotImplementedError

    def metrics(self, totals: Totals, floor: int = 1, overall: bool = True) -> Metrics:
        """A site or a subgroup gets fewer curves than the rows overall."""
        raise NotImplementedError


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
