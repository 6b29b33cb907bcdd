"""Fitted votes: a row's scores are the regression, a curve for each feature, and one value from each tree."""

from typing import TYPE_CHECKING

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest.equation import Equation
from relayforest.forest.linear import Linear
from relayforest.outcomes import any_of
from relayforest.outcomes.model import Outcome
from relayforest.packing import require
from relayforest.trees.binned import Binned
from relayforest.trees.nodes import Trees
from relayforest.trees.partitions import add_cell_values, add_leaf_values
from relayforest.trees.scores import in_lanes, lane_zeros

if TYPE_CHECKING:
    AnyOutcome = Outcome
else:
    AnyOutcome = any_of("model")  # a tagged union, which msgspec can decode

_LARGEST_STEP = 32_000  # of int16; that many of them for each of MAX_TREES trees are added in float32 with no overflow


class Rounded(msgspec.Struct, frozen=True, eq=False, array_like=True):
    """A matrix of reals, as whole multiples of one unit."""

    steps: np.ndarray  # int16
    unit: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Rounded":
        largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
        unit = max(largest / _LARGEST_STEP, 1e-12)
        scaled = values * np.float32(1 / unit)
        return cls(np.rint(scaled, out=scaled).astype(np.int16), unit)

    def values(self) -> np.ndarray:
        return self.steps * np.float32(self.unit)

    def check(self, *shape: int) -> None:
        require(self.steps.dtype == np.int16 and self.steps.shape == shape, "the votes have the wrong type or shape")
        require(0 < self.unit < 1e3, "the votes are out of range")


class FittedVotes(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True, omit_defaults=True):
    outcome: AnyOutcome
    linear: Linear  # the regression as it was fitted
    linear_outcome: AnyOutcome  # with the baseline hazard that goes with the regression alone
    intercepts: np.ndarray  # float64, one a score
    bins: Rounded  # what each bin of each feature adds: the regression's terms, and the curves that correct them
    leaves: Rounded  # what each leaf adds, tree after tree, in the order of the nodes
    equation: Equation | None = None  # the regression of a formula, which adds to the scores by the rows' values

    def stated(self, unit: str, allowed: tuple[float, float] | None) -> "FittedVotes":
        """With the unit of the outcome's amounts, and the range that a study allows them."""
        outcome, linear = (one.stated(unit, allowed) for one in (self.outcome, self.linear_outcome))
        return msgspec.structs.replace(self, outcome=outcome, linear_outcome=linear)

    def check(self, schema: Schema, trees: Trees) -> None:
        """Raise ValueError unless these votes, which came from outside, fit the schema and the trees."""
        for outcome in self.outcome, self.linear_outcome:
            require(outcome.__struct_config__.tag == schema.outcome, "the outcome is of another kind")
            outcome.check(len(schema.classes))
        width = self.outcome.n_outputs
        self.linear.check(schema, width)
        if self.equation:
            self.equation.check(schema, self.linear_outcome)
            require(self.equation.inference and self.linear_outcome.n_outputs == width, "the equation is not whole")
        require(self.intercepts.dtype == np.float64 and self.intercepts.shape == (width,), "the intercepts do not fit")
        require((abs(self.intercepts) < 1e6).all(), "the intercepts are out of range")
        self.bins.check(schema.first_bins[-1], width)
        self.leaves.check(int(trees.sizes.sum()) + len(trees), width)


class Scorer:
    """Fitted votes, laid out for the kernels."""

    def __init__(self, votes: FittedVotes, schema: Schema, trees: Trees) -> None:
        self.votes, self.trees, self.first_bins, self.first_nodes = votes, trees, schema.first_bins, trees.first_nodes()
        self.leaf_of = trees.leaf_numbers()  # int32: for each node that is a leaf, its row of `votes.leaves`
        self._bins, self._leaves = in_lanes(votes.bins.steps), in_lanes(votes.leaves.steps)
        self._has_splits = trees.sizes.any()

    def scores(self, rows: Binned, part: slice) -> np.ndarray:
        votes, width = self.votes, len(self.votes.intercepts)
        of_bins, of_leaves = (lane_zeros(part.stop - part.start, width) for _ in range(2))
        add_cell_values(rows.bins, self.first_bins, self._bins, part.start, of_bins)
        if self._has_splits:
            layout = self.trees.layout
            add_leaf_values(layout, self.first_nodes, self.leaf_of, self._leaves, rows, part.start, of_leaves)
        else:  # as in the regression alone, for which no kernel that routes need be compiled
            of_leaves += self._leaves.sum(axis=0)
        scores = of_bins * np.float64(votes.bins.unit)
        scores += of_leaves * np.float64(votes.leaves.unit)
        if votes.equation:
            scores[:, : votes.outcome.n_linear] += votes.equation.scores(rows, part)
        return scores[:, :width] + votes.intercepts
