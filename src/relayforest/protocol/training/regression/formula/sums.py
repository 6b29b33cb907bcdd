"""The one sum from which a formula's regression is fitted."""

from typing import ClassVar

import numpy as np

from relayforest.errors import Refusal
from relayforest.packing import require
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import RowSum, RowTerms, digest_at
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.regression.formula.levels import LevelNoise, LevelSums
from relayforest.protocol.training.regression.formula.parts import ExactCounts, Parts, RowParts, Totals, exact_scale
from relayforest.protocol.training.regression.formula.rows import Bounds, Point, PointRows
from relayforest.protocol.training.regression.formula.strata import exactly_stratified, privately_stratified
from relayforest.protocol.training.regression.symmetric import from_triangle, triangle_size
from relayforest.trees.nodes import pieces

MAX_NOISY_SPANS = 40
_LEAST_NOISE = 1e-4  # in the parts whose sums cancel, so that it covers their rounding


class SumFormula(RowSum, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "For the terms of the agreed formula, the sums of their products with each other and with the errors of the "
        "regression so far, and how many rows are used and left out. For a time to an event, also their sums in agreed "
        "spans of time; an exact job adds how many people leave at each time. A site's own intercept is not sent."
    )

    batch: Batch
    point: Point
    weights: tuple[float, ...]  # of the `Parts`; one with the weight 0 is left at 0
    bounds: Bounds | None = None
    own_noise: LevelNoise | None = None  # with strata, for the sums that a site keeps

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.formula is not None

    def require_part_of(self, terms: JobTerms) -> None:
        super().require_part_of(terms)
        if (self.point.design.text, self.point.design.drops_incomplete) != (terms.formula, terms.drops_incomplete):
            raise Refusal("The request is for another formula than that of the site's study.")

    def check(self) -> None:
        require(self.batch.updates, "there is no fit to score")
        self.point.check(self.batch.schema, self.batch.updates[-1].outcome)
        require(len(self.weights) == len(Parts._fields), "the weights do not fit")
        require(all(0 <= weight < 1e12 for weight in self.weights), "a weight is out of range")
        is_noisy, likelihood, weights = self.noise is not None, self.point.likelihood, Parts(*self.weights)
        has_strata = self.point.design.formula.has_strata
        require(
            not self.noise or _LEAST_NOISE * max(weights.hessian, weights.offsets) < self.noise.sigma, "it is too exact"
        )
        require((self.bounds is not None) == is_noisy, "without bounds, a row's term could be infinite")
        require((self.own_noise is not None) == (is_noisy and has_strata), "the strata's noise does not fit")
        require(not is_noisy or (likelihood.n_spans <= MAX_NOISY_SPANS and not likelihood.tally_size), "too many spans")
        for part in filter(None, [self.bounds, self.own_noise]):
            part.check()

    def _sizes(self) -> Parts[int]:
        n_terms, likelihood = len(self.point.design), self.point.likelihood
        n_counts = 2 if self.noise else len(ExactCounts._fields) + likelihood.tally_size
        of_levels = 2 * likelihood.n_spans, n_terms * likelihood.n_spans
        sizes = n_terms, triangle_size(n_terms), *of_levels, 2, 2, triangle_size(n_terms + 1)
        return Parts(*sizes, n_counts)

    def size(self) -> int:
        return sum(self._sizes())

    def terms(self, site: Site) -> RowTerms:
        rows = PointRows(site, self.batch.schema, self.batch.updates[-1].outcome, self.point, self.bounds)
        pooled = own = rows.under(self.point.levels)
        if self.noise and self.own_noise:
            question = b"" if site.terms.simulated else digest_at(site, self)
            own = privately_stratified(site, rows, self.own_noise, self.noise.spend_to, question)
        elif self.point.design.formula.has_strata:
            own = exactly_stratified(rows, site.row_factors * exact_scale(site))
        parts = RowParts(site, rows, pooled, own, Parts(*self.weights))
        return RowTerms(parts.norms, parts.add_up)

    def totals(self, total: np.ndarray) -> Totals:
        cut = pieces(total, np.array(self._sizes()))
        parts = Parts(*(own / (weight or 1) for own, weight in zip(cut, self.weights, strict=True)))
        n_terms, n_spans = len(self.point.design), self.point.likelihood.n_spans
        residuals, curvatures = parts.levels.reshape(2, 1, n_spans)
        return Totals(
            parts.gradient,
            from_triangle(parts.hessian, n_terms),
            LevelSums(residuals, curvatures, parts.offsets.reshape(n_terms, 1, n_spans)),
            parts.squares[0],
            parts.squares[1],
            parts.curvature[0],
            parts.curvature[1],
            from_triangle(parts.meat, n_terms + 1),
            parts.counts,
        )
