"""The regression of a formula: its coefficients in the columns' own units, and what is known of their errors."""

from enum import IntEnum

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest.formula_design import FormulaDesign
from relayforest.outcomes.model import Outcome
from relayforest.outcomes.outputs import ScoreErrors
from relayforest.packing import integers, require
from relayforest.trees.binned import Binned

LARGEST_SCORE = 1e6
_LARGEST_COEFFICIENT = 1e100


class Caution(IntEnum):
    """What a reader must know of one coefficient. From `FEW_EVENTS` on, it is not estimable."""

    NONE = 0
    LONG_TAIL = 1  # with noise: the slope of the bulk of the rows
    FEW_EVENTS = 2
    COLLINEAR = 3
    SEPARATED = 4
    NO_ROWS = 5


class Inference(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    # For each linear score: of the coefficients, and then of the intercept or the log hazard in each interval.
    covariance: np.ndarray  # float64
    cautions: np.ndarray  # uint8, (terms, linear scores)
    rows: int  # that it was fitted to; with noise an estimate, which counts each person once
    left_out: int  # for being incomplete, counted likewise
    is_sandwich: bool  # its errors come from the people's own residuals, and not from the model's variance
    degrees: int | None = None  # of freedom, where intervals follow the t distribution
    has_converged: bool = True


class Equation(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """It adds to the first scores. The intercepts are those of the model's `Linear`, which then has no terms."""

    design: FormulaDesign
    coefficients: np.ndarray  # float64, (terms, linear scores)
    inference: Inference | None = None  # None while it is fitted

    def check(self, schema: Schema, outcome: Outcome) -> None:
        """Raise ValueError unless this equation, which came from outside, fits the schema and the outcome."""
        self.design.check(schema)
        coefficients, shape = self.coefficients, (len(self.design), outcome.n_linear)
        require(coefficients.dtype == np.float64 and coefficients.shape == shape, "the coefficients do not fit")
        require((abs(coefficients) < _LARGEST_COEFFICIENT).all(), "the coefficients are out of range")
        if (inference := self.inference) is not None:
            covariance, width = inference.covariance, shape[0] + outcome.n_intercepts
            require(covariance.dtype == np.float64 and covariance.shape == (shape[1], width, width), "errors are unfit")
            require(np.isfinite(covariance).all() and inference.cautions.shape == shape, "the errors are not valid")
            integers(inference.cautions.ravel(), "the cautions", len(Caution))
            require(inference.degrees is None or inference.degrees > 0, "the degrees of freedom are out of range")

    def errors(self, rows: Binned) -> ScoreErrors:
        assert self.inference is not None
        matrix, n_terms = self.design.matrix(rows), len(self.design)
        products = matrix.T @ self.inference.covariance[:, :n_terms]
        of_scores = np.einsum("jnk,kn->jn", products[:, :, :n_terms], matrix)
        return ScoreErrors(of_scores, products[:, :, n_terms:], self.inference.covariance[:, n_terms:, n_terms:])

    def scores(self, rows: Binned, part: slice = slice(None)) -> np.ndarray:
        """What it adds, with the shape (rows, linear scores). No row's rounding depends on the other rows."""
        matrix = self.design.matrix(rows, part)
        scores = np.zeros((self.coefficients.shape[1], matrix.shape[1]))
        for values, coefficients in zip(matrix, self.coefficients, strict=True):
            scores += coefficients[:, None] * values
        return scores.T.clip(-LARGEST_SCORE, LARGEST_SCORE)
