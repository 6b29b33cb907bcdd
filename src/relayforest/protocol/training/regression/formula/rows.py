"""A site's rows at one point of a formula's fit: their whitened terms, their residuals and their curvatures."""

from functools import partial
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.errors import DataError
from relayforest.forest.formula_design import FormulaDesign
from relayforest.outcomes import any_of
from relayforest.outcomes.likelihood import Likelihood, Limits, RowFit, Staircase
from relayforest.outcomes.model import Outcome
from relayforest.packing import pack, require
from relayforest.protocol.site import Site
from relayforest.protocol.training.regression.formula.levels import Levels, LevelSums
from relayforest.protocol.training.scoring import formula_rows

if TYPE_CHECKING:
    AnyLikelihood = Likelihood
else:
    AnyLikelihood = any_of("likelihood")  # a tagged union, which msgspec can decode

LARGEST_TERM = 1e4  # standard deviations. An exact sum has no room for more, and with noise such a row has no weight.


class Point(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """The terms are standardised by `means` and `scales`, and the `coefficients` and `levels` go with those."""

    design: FormulaDesign
    means: np.ndarray
    scales: np.ndarray
    whitening: np.ndarray  # sums are of this matrix times the standardised terms
    coefficients: np.ndarray
    likelihood: AnyLikelihood
    levels: Levels  # the pooled ones

    def check(self, schema: Schema, outcome: Outcome) -> None:
        self.design.check(schema)
        self.likelihood.check(outcome)
        n_terms, arrays = len(self.design), (self.means, self.scales, self.coefficients, self.whitening)
        require([one.shape for one in arrays] == [(n_terms,)] * 3 + [(n_terms, n_terms)], "the terms do not fit")
        require(all(one.dtype == np.float64 and np.isfinite(one).all() for one in arrays), "the terms are not valid")
        require((self.scales > 0).all() and all((abs(one) < 1e6).all() for one in arrays[2:]), "a term is out of range")
        self.levels.check(n_terms, self.likelihood.n_spans)


class Bounds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Under noise: the most that a row may add. Beyond the `radius` it gets less weight, to keep to them."""

    radius: float  # a distance from the centre, in whitened terms
    at_radius: float  # the residual that a row may have there. Its product with the radius bounds the gradient.
    residual: float  # of any row
    hessian: float  # the curvature times the squared distance

    def check(self) -> None:
        require(all(1e-6 < one < 1e9 for one in msgspec.structs.astuple(self)), "a bound is out of range")


class PointRows:
    """`terms` has a line for each whitened term. Rows that are not `used` add nothing to any sum."""

    def __init__(self, site: Site, schema: Schema, outcome: Outcome, point: Point, bounds: Bounds | None) -> None:
        self.outcome, self.point, self._bounds, self._schema = outcome, point, bounds, schema
        make = partial(_standardised, site, schema, point, bounds is None)
        standard, self.is_complete = site.kept(
            "formula", (schema, pack((point.design, point.means, point.scales))), make
        )
        self._labels, self.likelihood = site.rows.labels, point.likelihood
        self.target = self.likelihood.target(outcome, self._labels, schema.classes)
        self.used = self.target.known & self.is_complete
        # No matrix product, whose rounding for one row may depend on where the others lie.
        self.terms = np.einsum("jk,ki->ji", point.whitening, standard) if bounds else point.whitening @ standard
        self.scores = np.einsum("k,ki->i", point.coefficients, standard)

    def use_own_likelihood(self, weights: np.ndarray) -> None:
        self.likelihood = self.likelihood.of_one_site(self._labels, self._schema.classes, weights * self.used)
        self.target = self.likelihood.target(self.outcome, self._labels, self._schema.classes)

    def under(self, levels: Levels, strata: np.ndarray | None = None) -> "LevelRows":
        strata = np.zeros(len(self.scores), np.int64) if strata is None else strata
        centers, limits, squares = np.tensordot(self.point.whitening, levels.centers, 1), None, np.zeros(len(strata))
        if bounds := self._bounds:
            centers = centers.clip(-LARGEST_TERM, LARGEST_TERM)
            for own in np.moveaxis(centers, 2, 0):
                distances = self.terms - (own if own.shape[1] == 1 else own[:, strata])
                squares = np.maximum(squares, np.einsum("ij,ij->j", distances, distances))
            room = bounds.radius / np.sqrt(squares + 1)  # squared beyond the radius, where the Hessian needs that
            limits = Limits(bounds.at_radius * room * room.clip(max=1), bounds.residual)
        at_zero = levels.at_zero(self.point.coefficients)
        fit = self.likelihood.at(self.outcome, self.target, self.scores, strata, at_zero, limits).scaled(self.used)
        return LevelRows(self.terms, fit, centers, squares)


class LevelRows:
    """The rows under some levels. Every sum takes a term from the centre of the level that it is for."""

    def __init__(self, terms: np.ndarray, fit: RowFit, centers: np.ndarray, squares: np.ndarray) -> None:
        self.terms, self.fit, self._centers = terms, fit, centers
        self.squares = squares  # under noise, a bound on each row's squared distance from its centres

    def gradients(self) -> np.ndarray:
        """What each row adds to the gradient, with a line for each term and a last one for its residual."""
        residuals = self.fit.residuals.row_totals()
        return np.vstack([self.terms * residuals - self.fit.residuals.times(self._centers), residuals])

    def hessian(self, factors: np.ndarray) -> np.ndarray:
        curvatures = self.fit.curvatures.scaled(factors)
        centers, weights = self._centers.reshape(len(self.terms), -1), curvatures.totals().ravel()
        crossed = self._term_totals(curvatures).reshape(centers.shape) @ centers.T
        whole = (self.terms * curvatures.row_totals()) @ self.terms.T
        return whole - crossed - crossed.T + (centers * weights) @ centers.T

    def level_sums(self, factors: np.ndarray) -> LevelSums:
        residuals, curvatures = self.fit.scaled(factors)
        weights = curvatures.totals()
        return LevelSums(residuals.totals(), weights, self._term_totals(curvatures) - self._centers * weights)

    def level_norms(self) -> tuple[np.ndarray, np.ndarray]:
        """Of what each row adds to the residuals and curvatures in `level_sums`, and to the offsets."""
        residuals, curvatures = (one.row_norms() for one in self.fit)
        return np.hypot(residuals, curvatures), curvatures * np.sqrt(self.squares)

    def _term_totals(self, curvatures: Staircase) -> np.ndarray:
        return np.array([curvatures.totals(values) for values in self.terms])


def _standardised(site: Site, schema: Schema, point: Point, is_exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """The terms, and which rows are kept. Only an exact job may refuse a row."""
    design, rows = point.design, formula_rows(site, schema, point.design)
    with np.errstate(over="ignore"):
        standard = (design.matrix(rows) - point.means[:, None]) / point.scales[:, None]
    if is_exact:
        for variable, coding, lacks in zip(design.formula.variables, design.codings, design.lacking(rows), strict=True):
            if not coding.levels and (lacks > np.isnan(rows.values[design.numbers.index(coding.feature)])).any():
                raise DataError(
                    f"The formula has {variable.named(variable.column)}, and some value in {site.rows.features.source} "
                    f"has no logarithm. Add a number that lifts all above 0, as in log({variable.column} + 1)."
                )
        for term in np.flatnonzero(abs(standard).max(axis=1, initial=0) > LARGEST_TERM).tolist():
            raise DataError(
                f"A value of the term {design.names(schema)[term]} in {site.rows.features.source} lies over "
                f"{LARGEST_TERM:,.0f} standard deviations from the others. Correct it, or take the column's logarithm."
            )
    return standard.clip(-LARGEST_TERM, LARGEST_TERM), design.kept(rows)
