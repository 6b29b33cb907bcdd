"""The sums from which a fit is made. Each says how long a vector each row adds, which is what noise must hide."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple

import numpy as np

from relayforest.forest.linear import Design
from relayforest.outcomes.base import row_lengths
from relayforest.packing import integers, require
from relayforest.protocol.row_sums import RowSum, RowTerms
from relayforest.protocol.site import Site
from relayforest.protocol.training.plan import Batch
from relayforest.protocol.training.scoring import ScoredRows

MAX_PRODUCT_TERMS = 1000
SCALES = np.array([0.5, 0.7, 0.85, 1.2, 1.45, 1.8])
_LONGEST_GAUGES = 0.3, 0.3, 0.25, 0.3, 0.6  # against the longest residuals
_TERM_GRAIN = 4096  # in an exact gradient, a term is a multiple of one over this
_BLOCK_CELLS, _STRIPES = 1 << 16, 8  # fixed, so that the number of threads does not change how a sum is rounded


class Gauges(NamedTuple):
    """Totals that ride along with a sum of residuals, and steer the next step. In a request, the weight of each."""

    curvature: float = 0.0
    squared_curvature: float = 0.0
    squares: float = 0.0  # of the residuals
    loss: float = 0.0
    loss_set_aside: float = 0.0  # by how much the last step changed the loss of the rows set aside


class FitSum(RowSum, frozen=True, eq=False):
    batch: Batch

    @property
    def width(self) -> int:
        return self.batch.updates[0].outcome.n_outputs

    def least_floor(self) -> int:
        return self.batch.plan.floor

    def check_common(self) -> None:
        require(self.batch.updates, "there is no fit to score")
        numbers = [value for value in map(self.__getattribute__, self.__struct_fields__) if isinstance(value, float)]
        require((np.abs([*numbers, *getattr(self, "gauges", ())]) < 1e12).all(), "a number is out of range")
        require(self.noise is None or getattr(self, "clip", 1) > 0, "without a clip, a row's term could be infinite")
        super().check_common()


class _ResidualSum(FitSum, frozen=True, eq=False):
    """Ends with the gauges."""

    rounds_each_row: ClassVar[bool] = True

    clip: float  # the greatest length of a row's residual, or of its product with the terms; 0 for any
    gauges: Gauges
    all_rows: bool  # or only those that are not set aside

    def _terms(
        self,
        site: Site,
        values: np.ndarray,
        lengths: np.ndarray,
        reach: float,
        sums: Callable[[np.ndarray], np.ndarray],
        clip: float | None = None,
        grain: int = 1,
    ) -> RowTerms:
        """`lengths` are those that are clipped. `sums` takes the rows' weighted `values`, and multiplies lengths by
        `reach`. Given whole numbers, it returns whole multiples of one over `grain`."""
        scored = ScoredRows.at(site, self.batch)
        used = scored.target.known if self.all_rows else scored.target.known & ~scored.set_aside
        kept, gauges = used.astype(np.float32), self._gauges(scored, used, reach)
        if self.clip > 0:
            kept *= np.minimum(np.float32(clip or self.clip) / np.maximum(lengths, 1e-20), 1)
        squares = (lengths * kept * reach) ** 2
        for rows, gauge in gauges.values() if self.noise else ():
            squares[rows] += gauge**2

        def add_up(factors: np.ndarray) -> np.ndarray:
            factors, vector = factors.astype(np.float32), np.zeros(self.size())
            found = sums(self.rounded(site, values * (factors * kept)[:, None], grain)).reshape(-1)
            np.multiply(found, self.scale(grain), out=vector[: len(found)])
            for place, (rows, gauge) in gauges.items():
                vector[len(found) + place] = self.column_sums(site, gauge * factors[rows], rows)
            return vector

        return RowTerms(np.sqrt(squares, out=squares) * 1.00001, add_up)

    def _gauges(self, scored: ScoredRows, used: np.ndarray, reach: float) -> dict[int, tuple[Any, np.ndarray]]:
        """For the place of each that has a weight: some rows, and what they add to it."""
        (_, curvature, lengths), weights = scored.residuals_for(self.noise), self.gauges
        found = [curvature, curvature**2, lengths**2]
        found += [scored.outcome.losses(scored.scores, scored.target)] if weights.loss else []
        gauges: dict[int, tuple[Any, np.ndarray]] = {at: (np.s_[:], one * used) for at, one in enumerate(found)}
        if weights.loss_set_aside:
            gauges[4] = scored.checking()[0], scored.change_set_aside()
        for place, (_, gauge) in gauges.items():
            gauge *= weights[place]
            if self.clip > 0:
                limit = np.float32(self.clip * reach * _LONGEST_GAUGES[place])
                gauge.clip(-limit, limit, out=gauge)
        return gauges


class SumProducts(FitSum, frozen=True, eq=False):
    """X'X, as its upper triangle with the diagonal over the root of 2. The last term is the constant 1."""

    discloses: ClassVar[str] = (
        "For each pair of columns or levels, the sum of their products: how they vary together, for the regression."
    )

    design: Design
    clip: float  # of a row's terms; 0 for none
    by_curvature: bool  # so that it is the regression's information matrix

    def size(self) -> int:
        return (len(self.design) + 1) * (len(self.design) + 2) // 2

    def check(self) -> None:
        self.design.check(self.batch.schema)
        require(len(self.design) <= MAX_PRODUCT_TERMS, "there are too many terms")

    def terms(self, site: Site) -> RowTerms:
        scored, n_terms = ScoredRows.at(site, self.batch), len(self.design)
        (terms, values), lengths = scored.terms(self.design)
        kept = np.minimum(self.clip / lengths, 1) ** 2 if self.clip > 0 else np.ones(len(lengths))
        kept = kept * scored.target.known * (scored.residuals_for(None).curvature if self.by_curvature else 1)
        features, means = np.unique(self.design.features), np.append(self.design.means, -1).astype(np.float32)
        step, values = max(_BLOCK_CELLS // (n_terms + 1), 256), values.astype(np.float32)

        def products(starts: range, roots: np.ndarray) -> np.ndarray:
            total = np.zeros((n_terms + 1, n_terms + 1))
            for start in starts:
                bins = scored.rows.bins[features, start : start + step] + self.batch.schema.first_bins[features, None]
                block = np.zeros((bins.shape[1], n_terms + 1), np.float32)
                block.reshape(-1)[terms.take(bins) + np.arange(0, block.size, n_terms + 1)] = values.take(bins)
                block -= means
                block *= roots[start : start + step, None]
                total += block.T @ block
            return total

        def add_up(factors: np.ndarray) -> np.ndarray:
            roots, starts = np.sqrt(factors * kept).astype(np.float32), range(0, len(factors), step)
            stripes = [starts[first::_STRIPES] for first in range(min(_STRIPES, len(starts)) or 1)]
            total = reduce(np.add, site.workers.map(partial(products, roots=roots), stripes))
            total[np.diag_indices(n_terms + 1)] /= np.sqrt(2)
            return total[np.triu_indices(n_terms + 1)]

        return RowTerms(kept * lengths**2 / np.sqrt(2) * 1.0001, add_up)

    def matrix(self, total: np.ndarray) -> np.ndarray:
        upper = np.zeros((len(self.design) + 1,) * 2)
        upper[np.triu_indices(len(upper))] = total
        upper[np.diag_indices(len(upper))] /= np.sqrt(2)
        return upper + upper.T


class SumGradient(_ResidualSum, frozen=True, eq=False):
    """X'r: a row for each term, the constant last."""

    discloses: ClassVar[str] = (
        "For each column or level, the sum of its values times the errors of the regression so far."
    )

    design: Design

    def size(self) -> int:
        return (len(self.design) + 1) * self.batch.updates[0].outcome.n_linear + len(self.gauges)

    def check(self) -> None:
        self.design.check(self.batch.schema)

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        (terms, values), lengths = scored.terms(self.design)
        residuals = scored.residuals_for(self.noise).values[:, : scored.outcome.n_linear]

        means, width = np.append(self.design.means, -1), residuals.shape[1]
        if self.noise is None:
            values, means = (np.rint(one * _TERM_GRAIN) / _TERM_GRAIN for one in (values, means))

        def sums(weighted: np.ndarray) -> np.ndarray:
            by_bin, places = scored.sum_by_bin(weighted), terms[:, None] * width + np.arange(width)
            gradient = np.bincount(places.ravel(), (by_bin * values[:, None]).ravel(), len(means) * width)
            gradient[-width:] = 0
            return gradient - np.outer(means, by_bin[: self._n_first].sum(axis=0)).ravel()

        return self._terms(site, residuals, lengths * row_lengths(residuals), 1.0, sums, grain=_TERM_GRAIN)

    @property
    def _n_first(self) -> int:
        return self.batch.schema.features[0].n_bins


class SumByBin(_ResidualSum, frozen=True, eq=False):
    """The residuals in each bin of some features, and in an exact job their curvature."""

    discloses: ClassVar[str] = "For each range of a column, the sum of the errors of the model so far."

    features: np.ndarray

    def size(self) -> int:
        n_bins = np.diff(self.batch.schema.first_bins)[self.features].sum()
        return int(n_bins) * (self.width + (self.noise is None)) + len(self.gauges)

    def check(self) -> None:
        features = integers(self.features, "the features", len(self.batch.schema.features))
        require(
            len(features) and self.features.dtype == np.int64 and (np.diff(features) > 0).all(), "they are out of order"
        )

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        values, curvature, lengths = scored.residuals_for(self.noise)
        values = values if self.noise else np.hstack([values, curvature[:, None]])
        sums = partial(scored.sum_by_bin, features=self.features)
        return self._terms(site, values, lengths, len(self.features) ** 0.5, sums)


class SumByLeaf(_ResidualSum, frozen=True, eq=False):
    """The residuals in each leaf of some trees. Then in an exact job their curvature, and else perhaps their rows."""

    discloses: ClassVar[str] = (
        "For each leaf of the trees, the number of its rows, and the sum of the errors of the model so far."
    )

    first_tree: int
    end_tree: int
    row_weight: float = 0.0  # with which rows are counted; 0 leaves the count out

    def size(self) -> int:
        leaves = self.batch.trees.first_leaves(np.arange(self.first_tree, self.end_tree))[-1]
        return int(leaves) * (self.width + (self.noise is None or self.row_weight > 0)) + len(self.gauges)

    def check(self) -> None:
        require(0 <= self.first_tree < self.end_tree <= len(self.batch.trees), "the trees are out of range")
        require(self.row_weight >= 0 and self.clip >= 0, "a weight is out of range")

    def terms(self, site: Site) -> RowTerms:
        scored, reach = ScoredRows.at(site, self.batch), (self.end_tree - self.first_tree) ** 0.5
        values, curvature, lengths = scored.residuals_for(self.noise)
        if self.noise is None:
            values = np.hstack([values, curvature[:, None]])
        elif self.row_weight:  # a row whose residual is clipped still counts whole
            kept = np.minimum(self.clip / np.maximum(lengths, 1e-30), 1)[:, None]
            values = np.hstack([values * kept, np.full_like(kept, self.row_weight)])
            lengths = row_lengths(values)
        sums = partial(scored.sum_by_leaf, self.first_tree, self.end_tree)
        return self._terms(site, values, lengths, reach, sums, np.hypot(self.clip, self.row_weight))


class SumErrors(_ResidualSum, frozen=True, eq=False):
    """The residuals of all rows, their scores weighted by curvature and, in an exact job, the residuals of the rows
    set aside and their number."""

    discloses: ClassVar[str] = "The sum of the model's errors and of its scores, to make its mean prediction right."

    score_weight: float

    def size(self) -> int:
        return 2 * self.width + (self.width + 1) * (self.noise is None) + len(self.gauges)

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        residuals, curvature, _ = scored.residuals_for(self.noise)
        values = np.hstack([residuals, scored.scores * (curvature * np.float32(self.score_weight))[:, None]])
        if self.noise is None:
            values = np.column_stack([values, residuals * scored.set_aside[:, None], scored.set_aside])
        return self._terms(site, values, row_lengths(values), 1.0, partial(np.einsum, "ij->j", dtype=float))


class TryScales(FitSum, frozen=True, eq=False):
    """How the loss of the rows set aside changes if their scores are stretched from a centre by each of `SCALES`."""

    discloses: ClassVar[str] = "How well bolder and more timid predictions would fit the rows that were set aside."

    rounds_each_row: ClassVar[bool] = True

    center: np.ndarray
    clip: float

    def size(self) -> int:
        return len(SCALES)

    def check(self) -> None:
        require(self.center.shape == (self.width,) and (abs(self.center) < 1e6).all(), "the centre is not valid")

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        rows, target = scored.checking()
        scores, center = scored.scores[rows], self.center.astype(np.float32)
        losses = [
            scored.outcome.losses(center + scale * (scores - center), target) for scale in SCALES.astype(np.float32)
        ]
        changes = np.stack(losses, axis=1) - scored.outcome.losses(scores, target)[:, None]
        own, lengths = row_lengths(changes), np.zeros(len(scored.scores))
        lengths[rows] = (np.minimum(own, self.clip) if self.clip > 0 else own) * 1.00001
        kept = lengths[rows] / np.maximum(own, 1e-30) / 1.00001
        return RowTerms(
            lengths, lambda factors: self.column_sums(site, (factors[rows] * kept)[:, None] * changes, rows)
        )


class Summarise(FitSum, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "For a number, how many rows have errors of each size. For a time to an event, the events that were seen and "
        "that were expected in each of some agreed spans of time."
    )

    def size(self) -> int:
        return self.batch.updates[-1].outcome.summary_size

    def check(self) -> None:
        require(self.batch.updates and self.size(), "this outcome has no summary")

    def terms(self, site: Site) -> RowTerms:
        scored = ScoredRows.at(site, self.batch)
        lengths, add_up = scored.outcome.summary(scored.scores, scored.target, scored.set_aside)
        return RowTerms(lengths * scored.target.known, lambda factors: add_up(factors * scored.target.known))
