"""A formula's estimates as a paper gives them: in the outcome's unit, with intervals and Wald's tests."""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest.equation import Caution, Inference
from relayforest.forest.fitted import FittedVotes
from relayforest.forest.linear import Coefficient

INTERCEPT = "(intercept)"
NOTES = {
    Caution.NONE: "",
    Caution.LONG_TAIL: "long tail: the slope of the bulk of the rows; use log or rcs",
    Caution.FEW_EVENTS: "not estimable: a level has too few events",
    Caution.COLLINEAR: "not estimable: collinear with other terms",
    Caution.SEPARATED: "not estimable: its rows all have one outcome",
    Caution.NO_ROWS: "not estimable: no row has it",
}


class JointTest(NamedTuple):
    """That all coefficients of one of the formula's terms are 0."""

    term: str
    output: str | None
    chi_square: float
    degrees: int
    p_value: float


class Estimates:
    """With two classes they are log odds of the `positive` one. Arrays have a column for each linear score."""

    def __init__(self, votes: FittedVotes, schema: Schema, positive: int | None) -> None:
        assert votes.equation is not None
        assert votes.equation.inference is not None
        self.design, self.outcome, self._schema = votes.equation.design, votes.linear_outcome, schema
        self.inference: Inference = votes.equation.inference
        self.outputs: list[str | None] = [*schema.classes] if self.outcome.n_linear > 1 else [None]
        self._scale = self.outcome.coefficient_scale * (-1 if positive == 0 else 1)
        self.values = self._scale * votes.equation.coefficients + 0.0  # as the model has them, estimable or not
        self.intercepts = self.outcome.score_origin + self._scale * votes.linear.intercepts[: self.outcome.n_linear]

    def coefficients(self) -> list[Coefficient]:
        """The intercept comes first, unless a baseline hazard stands for it."""
        variances = self.inference.covariance.diagonal(axis1=1, axis2=2).T.clip(0) * self._scale**2
        found, cautions = [], self.inference.cautions
        for score, output in enumerate(self.outputs):
            if not self.outcome.has_baseline:
                numbers = self._with_interval(self.intercepts[score], variances[-1, score])
                found.append(Coefficient(INTERCEPT, None, None, output, *numbers, term=INTERCEPT))
            for term, labels in enumerate(self.design.labels(self._schema)):
                caution = Caution(cautions[term, score])
                value = self.values[term, score] if caution < Caution.FEW_EVENTS else math.nan
                levels, references = (
                    ":".join(filter(None, own)) or None for own in zip(*(one[1:3] for one in labels), strict=True)
                )
                words = ":".join(one.name for one in labels), levels, references, output
                numbers = self._with_interval(value, variances[term, score])
                found.append(Coefficient(*words, *numbers, " : ".join(map(str, labels)), NOTES[caution]))
        return found

    def joint_tests(self) -> list[JointTest]:
        """For each term with several coefficients, such as a spline. It tests those of them that are estimable."""
        from scipy.special import chdtrc, fdtrc  # which a prediction does not wait for

        design, degrees, found = self.design, self.inference.degrees, []
        names = [
            variable.named(self._schema.names[own.feature])
            for variable, own in zip(design.formula.variables, design.codings, strict=True)
        ]
        by_term = groupby(range(design.n_own_terms), lambda term: [one.variable for one in design.terms[term]])
        for variables, all_terms in [(variables, list(own)) for variables, own in by_term]:
            for score, output in enumerate(self.outputs):
                terms = [term for term in all_terms if self.inference.cautions[term, score] < Caution.FEW_EVENTS]
                if len(terms) > 1:
                    covariance = self.inference.covariance[score][np.ix_(terms, terms)]
                    errors = np.sqrt(covariance.diagonal().clip(1e-300))  # the terms may differ vastly in size
                    z = self.values[terms, score] / self._scale / errors
                    chi_square = float(z @ np.linalg.pinv(covariance / np.outer(errors, errors)) @ z)
                    p = (
                        fdtrc(len(terms), degrees, chi_square / len(terms))
                        if degrees
                        else chdtrc(len(terms), chi_square)
                    )
                    found.append(
                        JointTest(" : ".join(names[at] for at in variables), output, chi_square, len(terms), float(p))
                    )
        return found

    def _with_interval(self, value: float, variance: float) -> tuple[float, float, float, float, float]:
        from scipy.special import stdtr, stdtrit

        error, degrees = math.sqrt(variance) + 0 * value, self.inference.degrees or math.inf
        margin, p_value = stdtrit(degrees, 0.975) * error, 2 * stdtr(degrees, -abs(value) / (error or math.nan))
        return float(value), float(error), float(value - margin), float(value + margin), float(p_value)
