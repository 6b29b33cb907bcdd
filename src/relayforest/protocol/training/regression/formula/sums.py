"""The one sum from which a formula's regression is fitted."""

from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from relayforest.errors import Refusal
from relayforest.packing import require
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import ROUNDING_MARGIN, RowSum, RowTerms, digest_at
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.regression.formula.levels import LevelNoise, LevelSums
from relayforest.protocol.training.regression.formula.rows import Bounds, Point, PointRows
from relayforest.protocol.training.regression.formula.strata import exactly_stratified, privately_stratified
from relayforest.protocol.training.regression.symmetric import as_triangle, from_triangle, triangle_size
from relayforest.trees.nodes import pieces

Part = TypeVar("Part")

MAX_NOISY_SPANS = 40


class Parts(NamedTuple, Generic[Part]):
    """Those of the vector, each of which is multiplied by a weight that sets how much noise it gets."""

    gradient: Part
    hessian: Part
    levels: Part  # each pooled level's residuals and curvature
    offsets: Part  # of its centre
    squares: Part  # of the people's residuals, and of the rows'
    curvature: Part  # its total, and what was clipped off the Hessian
    meat: Part  # of the sandwich: the products of what each person adds to the gradient
    counts: Part  # the rows that are used and left out. An exact job adds `ExactCounts`, and the likelihood's tally.


class ExactCounts(NamedTuple):
    rows: float
    people: float
    sites: float
    weighted_sites: float


class Totals(NamedTuple):
    """Of the whitened terms."""

    gradient: np.ndarray
    hessian: np.ndarray
    levels: LevelSums
    people_squares: float
    row_squares: float
    curvature: float
    clipped: float  # what the Hessian's trace lacks, over the squared radius
    meat: np.ndarray  # with the residual itself last
    counts: np.ndarray


class SumFormula(RowSum, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "For the terms of the agreed formula, the sums of their products with each other and with the errors of the "
        "regression so far, and how many rows are used and left out. For a time to an event, also their sums in agreed "
        "spans of time, and without noise how many people leave at each time. A site's own intercept is not sent."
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
        is_noisy, has_strata, likelihood = (
            self.noise is not None,
            self.point.design.formula.has_strata,
            self.point.likelihood,
        )
        require((self.bounds is not None) == is_noisy, "without bounds, a row's term could be infinite")
        require((self.own_noise is not None) == (is_noisy and has_strata), "the strata's noise does not fit")
        require(not is_noisy or (likelihood.n_spans <= MAX_NOISY_SPANS and not likelihood.tally_size), "too many spans")
        for part in filter(None, [self.bounds, self.own_noise]):
            part.check()

    def _sizes(self) -> Parts[int]:
        n_terms, likelihood = len(self.point.design), self.point.likelihood
        n_exact = (len(ExactCounts._fields) + likelihood.tally_size) * (self.noise is None)
        of_levels = 2 * likelihood.n_spans, n_terms * likelihood.n_spans
        sizes = n_terms, triangle_size(n_terms), *of_levels, 2, 2, triangle_size(n_terms + 1)
        return Parts(*sizes, 2 + n_exact)

    def size(self) -> int:
        return sum(self._sizes())

    def terms(self, site: Site) -> RowTerms:
        rows = PointRows(site, self.batch.schema, self.batch.updates[-1].outcome, self.point, self.bounds)
        pooled = own = rows.under(self.point.levels)
        # With a study's `largest_weight`, the weights of all sites are on one scale, as they always are under noise.
        scale, target = 1 / (site.rows.largest_weight or 1) if self.noise is None else 1, rows.target
        if self.noise and self.own_noise:
            own = privately_stratified(
                site, rows, self.own_noise, self.noise.spend_to, b"" if site.terms.simulated else digest_at(site, self)
            )
        elif self.point.design.formula.has_strata:
            own = exactly_stratified(rows, site.row_factors * scale)
        gradients, curvatures, people = own.gradients(), own.fit.curvatures.row_totals(), site.allowance.people
        weights, is_left_out = Parts(*self.weights), target.known & ~rows.is_complete

        # The Hessian only scales the steps and the errors, so its rows may be clipped, and the whole scaled up again.
        in_hessian = (self.bounds.hessian / (curvatures * own.squares).clip(1e-30)).clip(max=1) if self.bounds else 1
        clipped = (1 - in_hessian) * curvatures * own.squares / (self.bounds.radius if self.bounds else 1) ** 2

        def add_up(factors: np.ndarray) -> np.ndarray:
            counts = [factors @ rows.used, factors @ is_left_out]
            levels, weighted = pooled.level_sums(factors := factors * scale), gradients * factors
            by_person = weighted
            if people.max(initial=-1) + 1 < len(people):
                by_person = np.array([np.bincount(people, line) for line in weighted])
            if self.noise is None:
                n_rows, n_people = rows.used.sum(), len(np.unique(people[rows.used]))
                exact = ExactCounts(n_rows, n_people, n_rows > 0, site.rows.weights is not None)
                counts = [
                    counts[0],
                    is_left_out.sum(),
                    *exact,
                    *self.point.likelihood.tally(target, factors * rows.used),
                ]
            parts = Parts(
                [weighted[:-1].sum(axis=1)],
                [as_triangle(own.hessian(factors * in_hessian))],
                [levels.residuals, levels.curvatures],
                [levels.offsets],
                [by_person[-1] @ by_person[-1], weighted[-1] @ gradients[-1]],
                [factors @ curvatures, factors @ clipped],
                [as_triangle(by_person @ by_person.T) if weights.meat else np.zeros(self._sizes().meat)],
                counts,
            )
            return np.concatenate(
                [weight * np.hstack(list(map(np.ravel, one))) for weight, one in zip(weights, parts, strict=True)]
            )

        # A person's factors add up to at most 1, so the square of their rows' sum is within the sum of the squares.
        squares, of_levels = np.einsum("ij,ij->j", gradients, gradients), pooled.level_norms()
        norms = Parts(
            np.sqrt(np.einsum("ij,ij->j", gradients[:-1], gradients[:-1])),
            in_hessian * curvatures * own.squares / 2**0.5,
            *of_levels,
            2**0.5 * gradients[-1] ** 2,
            np.hypot(curvatures, clipped),
            squares / 2**0.5,
            np.ones(len(squares)),
        )
        return RowTerms(np.linalg.norm(np.array(weights)[:, None] * norms, axis=0) * ROUNDING_MARGIN, add_up)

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
