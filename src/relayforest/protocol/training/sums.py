"""The sums of a fit, other than the regression's. Each states every row's norm, by which the row is charged."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np

from relayforest.outcomes.model import row_norms
from relayforest.packing import integers, require
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import ROUNDING_MARGIN, RowSum, RowTerms
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.scoring import ScoredRows
from relayforest.trees.nodes import offsets

_by_column = partial(np.einsum, "ij->j", dtype=float)


def _column_stack(*parts: np.ndarray) -> np.ndarray:
    """As `np.column_stack`, but each column lies in one piece, as those of the scores do."""
    return np.vstack([part.T for part in parts]).T


class FitSum(RowSum, frozen=True, eq=False):
    batch: Batch
    clip: float  # the norm to which a row's residual, or what stands for it, is clipped; 0 for no clipping

    @property
    def width(self) -> int:
        return self.batch.updates[0].outcome.n_outputs

    def rounds_each_row(self) -> bool:
        return True

    def least_floor(self) -> int:
        return self.batch.plan.floor

    def check_common(self) -> None:
        require(self.batch.updates, "there is no fit to score")
        numbers = [value for value in map(self.__getattribute__, self.__struct_fields__) if isinstance(value, float)]
        require(all(0 <= number < 1e12 for number in numbers), "a number is out of range")
        require(self.noise is None or self.clip > 0, "without a clip, a row's term could be infinite")
        super().check_common()

    def clip_factors(self, norms: np.ndarray) -> np.ndarray | np.float32:
        """The factor that clips each of these norms."""
        return np.minimum(np.float32(self.clip) / np.maximum(norms, 1e-20), 1) if self.clip else np.float32(1)

    def row_terms(
        self,
        site: Site,
        values: np.ndarray,
        weights: np.ndarray | float,
        norms: np.ndarray,
        sums: Callable[[np.ndarray], np.ndarray] = _by_column,
        grain: int = 1,
    ) -> RowTerms:
        """`sums` is a linear map of the rows' `values` times their `weights`. Unweighted, a row adds a vector with
        its entry of `norms`. Given integers, `sums` must return multiples of 1 / `grain`."""

        def add_up(factors: np.ndarray) -> np.ndarray:
            weighted = values * np.multiply(factors, weights, dtype=np.float32)[:, None]
            return np.multiply(sums(self.rounded(site, weighted, grain)), self.scale(grain)).reshape(-1)

        return RowTerms(norms * (weights * ROUNDING_MARGIN), add_up)


class _TreeSum(FitSum, frozen=True, eq=False):
    """For the stages after the regression."""

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.has_trees


class SumVariances(FitSum, frozen=True, eq=False):
    """Sums of v and v² / clip, where v is the clipped variance of a row's outcome under the fit so far. An exact job
    adds v times the row's weight and its person's number of rows, for the design effect."""

    discloses: ClassVar[str] = "How uncertain the model so far is of the rows' outcomes, added up."

    all_rows: bool  # or only those that are not set aside

    def size(self) -> int:
        return 2 + (self.noise is None)

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        variances = scored.outcome.variances(*scored.residuals()[:2]) * scored.used(self.all_rows)
        variances = variances.clip(0, np.float32(self.clip))
        values = _column_stack(variances, variances * (variances / np.float32(max(self.clip, 1e-20))))
        if self.noise is None:
            people = site.allowance.people
            values = _column_stack(values, variances * np.bincount(people)[people] * site.row_factors).astype("f4")
        return self.row_terms(site, values, 1.0, row_norms(values))


class SumByBin(_TreeSum, frozen=True, eq=False):
    """The residuals in each range of bins of some features, and in an exact job their curvature."""

    discloses: ClassVar[str] = "For each range of a column, the sum of the errors of the model so far."

    features: np.ndarray
    starts: np.ndarray  # the first bin of each range, among all bins of those features

    def size(self) -> int:
        return len(self.starts) * (self.width + (self.noise is None))

    def check(self) -> None:
        features = integers(self.features, "the features", len(self.batch.schema.features))
        first = offsets(self.batch.schema.n_bins[features])
        for places in self.features, self.starts:
            require(places.dtype == np.int64 and places.shape == (places.size,), "the ranges have the wrong type")
            require(len(places) and (np.diff(places) > 0).all(), "the ranges are out of order")
        integers(self.starts, "the ranges", first[-1])
        require(np.isin(first[:-1], self.starts).all(), "a range spans two columns")

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        values, curvature, norms = scored.weighted_residuals(self.noise)
        factors = self.clip_factors(norms) * scored.used(False)
        values = values if self.noise else _column_stack(values, curvature)

        def sums(weighted: np.ndarray) -> np.ndarray:
            return np.add.reduceat(scored.sum_by_bin(weighted, self.features), self.starts)

        return self.row_terms(site, values, factors, norms * len(self.features) ** 0.5, sums)


class SumByLeaf(_TreeSum, frozen=True, eq=False):
    """The residuals in each leaf of some trees. A last column has the curvature if exact, or else any row counts."""

    discloses: ClassVar[str] = (
        "For each leaf of the trees, the number of its rows, and the sum of the errors of the model so far."
    )

    first_tree: int
    end_tree: int
    row_weight: float = 0.0  # what each row adds to its leaf's count; 0 leaves the count out

    def size(self) -> int:
        n_leaves = self.batch.trees.n_leaves(self.first_tree, self.end_tree)
        return n_leaves * (self.width + (self.noise is None or self.row_weight > 0))

    def check(self) -> None:
        require(0 <= self.first_tree < self.end_tree <= len(self.batch.trees), "the trees are out of range")

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        (values, curvature, norms), used = scored.weighted_residuals(self.noise), scored.used(False)
        factors = self.clip_factors(norms)
        if self.noise is None:
            values = _column_stack(values, curvature)
        elif self.row_weight:  # the count is not clipped
            counted = np.full(len(norms), self.row_weight, np.float32)
            values, norms = (
                _column_stack((values.T * factors).T, counted),
                np.sqrt((norms * factors) ** 2 + counted**2),
            )
            factors = np.float32(1)
        sums = partial(scored.sum_by_leaf, self.first_tree, self.end_tree)
        return self.row_terms(site, values, factors * used, norms * (self.end_tree - self.first_tree) ** 0.5, sums)


class SumErrors(FitSum, frozen=True, eq=False):
    """The unweighted residuals of all rows."""

    discloses: ClassVar[str] = "The sum of the model's errors, to make its mean prediction right."

    def size(self) -> int:
        return self.width

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        values, _, norms = scored.residuals()
        factors = self.clip_factors(norms) * scored.used(True)
        return self.row_terms(site, values, factors, norms)


class CheckStep(_TreeSum, frozen=True, eq=False):
    """The loss of the rows set aside without the last step, less their present loss."""

    discloses: ClassVar[str] = (
        "How much better or worse the model would predict the rows that were set aside without its last step."
    )

    def size(self) -> int:
        return 1

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        (rows, target), norms = scored.set_aside_rows(), np.zeros(len(scored.scores))
        scores, step = (one.T.take(rows, axis=1).T for one in (scored.scores, scored.step))
        changes = scored.outcome.losses(scores - step, target) - scored.outcome.losses(scores, target)
        changes *= self.clip_factors(abs(changes))
        norms[rows] = abs(changes) * ROUNDING_MARGIN

        def add_up(factors: np.ndarray) -> np.ndarray:
            return _by_column(self.rounded(site, (factors[rows] * changes)[:, None], 1, rows)) * self.scale()

        return RowTerms(norms, add_up)


class Summarise(FitSum, frozen=True, eq=False):
    """The outcome's `summary`. Nothing is clipped: `clip` is only the sensitivity that the noise was sized for."""

    discloses: ClassVar[str] = (
        "For a number, how many rows have errors of each size. For a time to an event, the events that were seen and "
        "that were expected in each of some agreed spans of time."
    )

    weight: float

    def rounds_each_row(self) -> bool:
        return False

    def size(self) -> int:
        return self.batch.updates[-1].outcome.summary_size

    def check(self) -> None:
        require(self.batch.updates and self.size(), "this outcome has no summary")

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        known, apart = scored.target.known, scored.set_aside & (self.noise is None)
        apart |= self.noise is None and not site.terms.has_trees  # a regression hardly knows its own rows better
        norms, add_up = scored.outcome.summary(scored.scores, scored.target, apart, self.weight)
        return RowTerms(norms * known * ROUNDING_MARGIN, lambda factors: add_up(factors * known))
