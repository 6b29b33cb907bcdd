"""The two sums from which the regression is fitted."""

from typing import ClassVar

import numpy as np

from relayforest.outcomes.model import row_norms
from relayforest.packing import pack, require
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import ROUNDING_MARGIN, RowTerms
from relayforest.protocol.site import Site
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.symmetric import as_triangle, from_triangle, triangle_size
from relayforest.protocol.training.regression.terms import MAX_WHITENED_TERMS, DesignRows, Terms
from relayforest.protocol.training.scoring import ScoredRows
from relayforest.protocol.training.sums import FitSum
from relayforest.trees.nodes import spans

_TERM_GRAIN = 4096  # An exact gradient rounds each term to a multiple of one over this.


class _TermSum(FitSum, frozen=True, eq=False):
    of: Terms
    all_rows: bool  # or only those that are not set aside

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.formula is None

    def check(self) -> None:
        self.of.check(self.batch.schema, self.noise is not None)

    def rows_at(self, site: Site) -> tuple[ScoredRows, DesignRows]:
        scored, schema = ScoredRows.at(site, self.batch), self.batch.schema
        sources = schema, scored.rows, pack(self.of)
        return scored, site.kept("terms", sources, lambda: DesignRows(site, scored, schema, self.of))


class SumProducts(_TermSum, frozen=True, eq=False):
    """X'X, `as_triangle`."""

    discloses: ClassVar[str] = (
        "For each pair of columns or levels, the sum of their products: how they vary together, for the regression."
    )

    by_curvature: bool  # weigh each row by its clipped curvature, which gives the Hessian X'WX

    def rounds_each_row(self) -> bool:
        return False

    def size(self) -> int:
        return triangle_size(len(self.of.design) + 1)

    def check(self) -> None:
        require(len(self.of.design) <= MAX_WHITENED_TERMS, "there are too many terms")
        super().check()

    def terms(self, site: Site) -> RowTerms:
        scored, rows = self.rows_at(site)
        weights = rows.weights * scored.used(self.all_rows)
        if self.by_curvature:
            weights *= scored.weighted_residuals(self.noise).curvature.clip(0, self.clip or None)

        def add_up(factors: np.ndarray) -> np.ndarray:
            return as_triangle(rows.products(factors * weights))

        return RowTerms(weights * rows.norms**2 / np.sqrt(2) * ROUNDING_MARGIN, add_up)

    def matrix(self, total: np.ndarray) -> np.ndarray:
        return from_triangle(total, len(self.of.design) + 1)


class SumGradient(_TermSum, frozen=True, eq=False):
    """X'r for the residuals r: a row for each term, and then one for the constant."""

    discloses: ClassVar[str] = (
        "For each column or level, the sum of its values times the errors of the regression so far."
    )

    def size(self) -> int:
        return (len(self.of.design) + 1) * self.batch.updates[0].outcome.n_linear

    def terms(self, site: Site) -> RowTerms:
        scored, rows = self.rows_at(site)
        residuals = scored.weighted_residuals(self.noise).values[:, : scored.outcome.n_linear]
        norms, width = row_norms(residuals), residuals.shape[1]
        factors = self.clip_factors(norms) * rows.weights * scored.used(self.all_rows)
        (terms, values), means = rows.by_bin, rows.means
        if self.noise is None:
            values, means = (np.rint(one * _TERM_GRAIN) / _TERM_GRAIN for one in (values, means))

        schema, features = self.batch.schema, np.union1d(0, self.of.design.features)
        bins = spans(schema.first_bins[features], schema.n_bins[features])

        def sums(weighted: np.ndarray) -> np.ndarray:
            by_bin, places = scored.sum_by_bin(weighted, features), terms[bins, None] * width + np.arange(width)
            gradient = np.bincount(places.ravel(), (by_bin * values[bins, None]).ravel(), len(means) * width)
            gradient[-width:] = 0
            total = by_bin[: schema.n_bins[0]].sum(axis=0)
            gradient = gradient.reshape(-1, width) - np.outer(means, total)
            return gradient if self.of.whitening is None else self.of.whitening.T @ gradient

        return self.row_terms(site, residuals, factors, norms * rows.norms, sums, _TERM_GRAIN)


def gradient_request(fit: Fit, terms: Terms, share: float, all_rows: bool) -> SumGradient:
    noise = fit.spending.noise("regression", share, fit.clip * terms.max_norm)
    unit = 2e-7 * max(fit.dispersion**0.5, 0.01)
    return SumGradient(fit.batch, fit.clip, terms, all_rows, noise=noise, largest=8 * fit.survey.n_rows, unit=unit)
