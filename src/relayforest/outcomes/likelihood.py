"""The likelihood that a formula's regression maximises, row by row.

Beside its coefficients a regression has *levels*: one intercept, or a log hazard for each span of time. With
`strata(site)`, each site has its own. A row thus has a residual and a curvature for each level.
"""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from relayforest.data.table import Labels
from relayforest.outcomes.model import Outcome, Target


class Staircase(NamedTuple):
    """A matrix with a line for each row and a column for each level, which is never written out.

    A row has `own` at its own level, and `before` times the `heights` at the earlier levels of its stratum.
    """

    level: np.ndarray  # its place among the flattened `heights`
    own: np.ndarray
    before: np.ndarray
    heights: np.ndarray  # (strata, spans)

    def scaled(self, factors: np.ndarray) -> "Staircase":
        return self._replace(own=self.own * factors, before=self.before * factors)

    def times(self, table: np.ndarray) -> np.ndarray:
        """From a value for each level, each row's weighted sum. The table may have further axes in front."""
        shape = (*table.shape[:-2], -1)
        found = table.reshape(shape)[..., self.level] * self.own
        if self.heights.shape[1] > 1:
            found += _sums_before(table * self.heights).reshape(shape)[..., self.level] * self.before
        return found

    def totals(self, values: np.ndarray | float = 1.0) -> np.ndarray:
        """From a value for each row, each level's weighted sum."""

        def by_level(weights: np.ndarray) -> np.ndarray:
            return np.bincount(self.level, weights * values, self.heights.size).reshape(self.heights.shape)

        if self.heights.shape[1] == 1:
            return by_level(self.own)
        return by_level(self.own) + self.heights * _sums_before(by_level(self.before)[:, ::-1])[:, ::-1]

    def row_totals(self) -> np.ndarray:
        return self.times(np.ones(self.heights.shape))

    def row_norms(self) -> np.ndarray:
        return np.sqrt(Staircase(self.level, self.own**2, self.before**2, self.heights**2).row_totals())


class Limits(NamedTuple):
    """Under noise, how large each row's residual may be."""

    room: np.ndarray  # it depends on the row's features alone
    clip: float  # for any row


class RowFit(NamedTuple):
    residuals: Staircase
    curvatures: Staircase

    def scaled(self, factors: np.ndarray) -> "RowFit":
        return RowFit(self.residuals.scaled(factors), self.curvatures.scaled(factors))


class Likelihood(msgspec.Struct, frozen=True, eq=False, dict=True, tag=True, forbid_unknown_fields=True):
    """That of a generalised linear model with its canonical link, which follows from the outcome's `residuals`."""

    score: int  # which of the outcome's linear scores it is for

    @classmethod
    def first(cls, outcome: Outcome, score: int, n_spans: int | None) -> Self:
        """With at most so many spans of time. None stands for an exact job."""
        return cls(score)

    def check(self, outcome: Outcome) -> None:
        """Raise ValueError unless this, which came in a request, is safe to use."""
        if not self.score == 0 == outcome.n_outputs - 1:
            raise ValueError("the likelihood does not fit the outcome")

    @property
    def n_spans(self) -> int:
        return 1

    def target(self, outcome: Outcome, labels: Labels, classes: tuple[str, ...]) -> Target:
        return outcome.uncut().target(labels, classes)

    def at(
        self,
        outcome: Outcome,
        target: Target,
        scores: np.ndarray,
        strata: np.ndarray,
        levels: np.ndarray,
        limits: Limits | None,
    ) -> RowFit:
        """`scores` lack the `levels`. To keep to the `limits` a row gets less weight, which adds no bias."""
        values, curvature = outcome.residuals((scores + levels[strata, 0])[:, None], target)
        residuals, weights = values[:, 0], np.ones(len(scores))
        if limits is not None:
            weights = (limits.room / outcome.largest_residuals(curvature, limits.clip)).clip(max=1)
            residuals, curvature = residuals.clip(-limits.clip, limits.clip), curvature * (abs(residuals) < limits.clip)
        none, heights = np.zeros(len(scores)), np.ones(levels.shape)
        return RowFit(*(Staircase(strata, one * weights, none, heights) for one in (residuals, curvature)))

    def shifts(self, outcome: Outcome, residuals: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """How far each level moves to bring these totals of its residuals to 0."""
        return (residuals / curvatures).clip(-outcome.largest_step, outcome.largest_step)

    def foreseen(self, outcome: Outcome, shares: np.ndarray, variance: float) -> "Foreseen":
        """What would follow if the scores were normal, and had this `variance` when weighted by the curvature.

        `outcome` is the one from which this was `first` made. Under noise, it leaves little for the sums to find.
        """
        mean = np.full(1, self.growth(outcome, shares) * variance)
        return Foreseen(self, mean, -mean / 2)

    def growth(self, outcome: Outcome, shares: np.ndarray) -> float:
        """How fast the logarithm of the curvature rises with a level."""
        return float(outcome.skews(shares)[0])

    @property
    def tally_size(self) -> int:
        return 0

    def tally(self, target: Target, weights: np.ndarray) -> np.ndarray:
        """In an exact job: counts of the outcome from whose total `refined` makes a more precise likelihood."""
        return np.empty(0)

    def refined(self, total: np.ndarray) -> Self:
        return self

    def of_one_site(self, labels: Labels, classes: tuple[str, ...], weights: np.ndarray) -> Self:
        """For a stratum in an exact job. It never leaves the site, so it may be as fine as the rows are."""
        return self

    def fitted(self, outcome: Outcome, levels: np.ndarray) -> tuple[Outcome, float]:
        """The outcome with these levels, and the intercept that goes with it."""
        return outcome, float(levels[0])

    def intervals(self, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
        """For each of the outcome's `n_intercepts`: its span, and its share of that span's events."""
        return np.zeros(1, np.int64), np.ones(1)


class Foreseen(NamedTuple):
    likelihood: Likelihood
    means: np.ndarray  # of the scores in each span, weighted by the curvature
    levels: np.ndarray  # that keep each span's total, less those for scores that are all 0


def _sums_before(values: np.ndarray) -> np.ndarray:
    """Along the last axis. A running total less each value could lose the small ones."""
    found = np.zeros(values.shape)
    np.cumsum(values[..., :-1], axis=-1, out=found[..., 1:])
    return found
