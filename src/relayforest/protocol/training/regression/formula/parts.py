"""The parts of a formula's sum, and what each of a site's rows adds to them."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from relayforest.protocol.row_sums import ROUNDING_MARGIN
from relayforest.protocol.site import Site
from relayforest.protocol.training.regression.formula.levels import LevelSums
from relayforest.protocol.training.regression.formula.rows import LevelRows, PointRows
from relayforest.protocol.training.regression.symmetric import as_triangle, triangle_size

Part = TypeVar("Part")


class Parts(NamedTuple, Generic[Part]):
    """Those of the vector, each of which is multiplied by a weight that sets how much noise it gets."""

    gradient: Part
    hessian: Part
    levels: Part  # each pooled level's residuals and curvature
    offsets: Part  # of its centre
    squares: Part  # of the people's residuals, and of the rows'
    curvature: Part  # its total, and what was clipped off the Hessian
    meat: Part  # of the sandwich: the products of what each person adds to the gradient
    counts: Part  # the rows that are used and left out; or `ExactCounts`, and then the likelihood's tally


class ExactCounts(NamedTuple):
    rows: float
    left_out: float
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


def exact_scale(site: Site) -> float:
    """With a study's `largest_weight`, it puts all sites' weights on one scale, as they always are under noise."""
    return 1 / (site.rows.largest_weight or 1)


class RowParts:
    """The rows are seen under the `pooled` levels, and under their `own`, which differ from those only with strata."""

    def __init__(self, site: Site, rows: PointRows, pooled: LevelRows, own: LevelRows, weights: Parts[float]) -> None:
        self._site, self._rows, self._pooled, self._own, self._weights = site, rows, pooled, own, weights
        self._gradients, self._curvatures = own.gradients(), own.fit.curvatures.row_totals()
        self._in_hessian, self._clipped = np.ones(len(self._curvatures)), np.zeros(len(self._curvatures))
        self.norms = self._bounded_norms(rows.bounds.radius) if rows.bounds else np.empty(0)

    def _bounded_norms(self, radius: float) -> np.ndarray:
        """The weights are such that a row may add a norm of 1, and its Hessian gets what the other parts leave of that.

        It only scales the steps and the errors, so it may be clipped, and the whole scaled up again.
        """
        gradients, trace = self._gradients, self._curvatures * self._own.squares
        squares = np.einsum("ij,ij->j", gradients[:-1], gradients[:-1])
        # A person's factors add up to at most 1, so the square of their rows' sum is within the sum of the squares.
        others = Parts(
            np.sqrt(squares),
            0 * trace,
            *self._pooled.level_norms(),
            2**0.5 * gradients[-1] ** 2,
            np.hypot(self._curvatures, trace / radius**2),
            (squares + gradients[-1] ** 2) / 2**0.5,
            np.ones(len(trace)),
        )
        used = sum((weight * norms) ** 2 for weight, norms in zip(self._weights, others, strict=True))
        wanted = self._weights.hessian * trace / 2**0.5
        self._in_hessian = (np.sqrt(np.clip(1 / ROUNDING_MARGIN**2 - used, 0, 1)) / wanted.clip(1e-100)).clip(max=1)
        self._clipped = (1 - self._in_hessian) * trace / radius**2
        return np.hypot(np.sqrt(used), self._in_hessian * wanted) * ROUNDING_MARGIN

    def add_up(self, factors: np.ndarray) -> np.ndarray:
        rows, people = self._rows, self._site.allowance.people
        factors = factors if rows.bounds else factors * exact_scale(self._site)
        levels, weighted = self._pooled.level_sums(factors), self._gradients * factors
        has_repeats = people.max(initial=-1) + 1 < len(people)
        by_person = np.array([np.bincount(people, line) for line in weighted]) if has_repeats else weighted
        parts = Parts(
            [weighted[:-1].sum(axis=1)],
            [as_triangle(self._own.hessian(factors * self._in_hessian))],
            [levels.residuals, levels.curvatures],
            [levels.offsets],
            [by_person[-1] @ by_person[-1], weighted[-1] @ self._gradients[-1]],
            [factors @ self._curvatures, factors @ self._clipped],
            [as_triangle(by_person @ by_person.T) if self._weights.meat else np.zeros(triangle_size(len(weighted)))],
            [factors @ rows.used, factors @ rows.is_left_out] if rows.bounds else self._exact_counts(factors),
        )
        return np.hstack(
            [weight * np.ravel(one) for weight, own in zip(self._weights, parts, strict=True) for one in own]
        )

    def _exact_counts(self, factors: np.ndarray) -> list:
        rows, site = self._rows, self._site
        n_rows, n_people = rows.used.sum(), (np.bincount(site.allowance.people[rows.used]) > 0).sum()
        counts = ExactCounts(n_rows, rows.is_left_out.sum(), n_people, n_rows > 0, site.rows.weights is not None)
        return [counts, rows.point.likelihood.tally(rows.pooled_target, factors * rows.used)]
