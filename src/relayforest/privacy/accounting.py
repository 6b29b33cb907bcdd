"""Privacy budgets, counted in zero-concentrated differential privacy (zCDP), where costs add up.

The conversion to (epsilon, delta) is from Canonne, Kamath and Steinke, "The discrete Gaussian for differential
privacy" (2020).
"""

import math
from collections.abc import Iterable
from typing import Annotated

import msgspec
import numpy as np

from relayforest.limits import MAX_EPSILON, MIN_EPSILON

BUDGET = "budget"  # the name of the section in which a private model of format 1 keeps its budget

_ORDERS = 1 + np.geomspace(1e-3, 1e7, 4001)  # Rényi orders. Each gives a valid bound, so a grid is safe.


class Cost(msgspec.Struct, frozen=True):
    """Except with chance `delta`, what was released is `rho`-zCDP."""

    rho: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    delta: Annotated[float, msgspec.Meta(ge=0)] = 0.0

    @classmethod
    def total(cls, costs: Iterable["Cost"]) -> "Cost":
        costs = list(costs)
        return cls(math.fsum(cost.rho for cost in costs), math.fsum(cost.delta for cost in costs))

    def epsilon(self, delta: float) -> float:
        """The epsilon of the (epsilon, delta)-DP that this cost implies. `delta` includes the cost's own."""
        if not self.delta < delta:
            return math.inf
        return max(float((self.rho * _ORDERS + _conversion(delta - self.delta)).min()), 0.0) if self.rho else 0.0


class Budget(msgspec.Struct, frozen=True):
    epsilon: Annotated[float, msgspec.Meta(ge=MIN_EPSILON, le=MAX_EPSILON)]
    delta: Annotated[float, msgspec.Meta(gt=0, lt=1)]

    def covers(self, cost: Cost) -> bool:
        return cost.epsilon(self.delta) <= self.epsilon

    def largest_cost(self, delta_spent: float = 0.0) -> Cost:
        """The largest cost within the budget, less a margin so that its parts still fit after rounding."""
        rho = ((self.epsilon - _conversion(self.delta - delta_spent)) / _ORDERS).max()
        return Cost(float(rho) * (1 - 1e-9), delta_spent)

    def __str__(self) -> str:
        return f"epsilon {self.epsilon:g} with delta {self.delta:g}"


class BudgetRecord(msgspec.Struct, frozen=True):
    budget: Budget
    rho: dict[str, float]  # by the step that spent it
    delta_for_levels: float
    types_from_tables: bool  # the columns' types and the classes were read from the rows, which no budget covers

    def __str__(self) -> str:
        return str(self.budget) + "; column types and classes were read from the rows" * self.types_from_tables


def _conversion(delta: float) -> np.ndarray:
    """For each Rényi order, what the conversion from Rényi DP to (epsilon, delta)-DP adds to epsilon."""
    return np.log1p(-1 / _ORDERS) - (math.log(delta) + np.log(_ORDERS)) / (_ORDERS - 1)
