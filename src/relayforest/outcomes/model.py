"""The loss and the link of an outcome. A model gives each row some scores, and the outcome says what they mean."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from relayforest import tuning
from relayforest.data.histogram import TARGET, Histogram
from relayforest.data.table import Labels, Numbers
from relayforest.data.units import DURATIONS, in_unit, refuse_other_size, unit_in_words

LARGEST_SCORE = 40.0  # its exponential, summed over any number of classes, fits in float32


class Target(NamedTuple):
    """Some rows' outcomes, in the form in which they are compared with scores."""

    known: np.ndarray  # False where the outcome is none of the model's; such a row adds nothing to any sum
    parts: tuple[np.ndarray, ...]  # each outcome's own, with an entry for each row


class Residuals(NamedTuple):
    """float32. What is observed less what is expected: the direction in which scores lower the loss."""

    values: np.ndarray  # (rows, outputs)
    curvature: np.ndarray  # (rows,): how fast a row's residual shrinks as its score moves that way


class Summary(NamedTuple):
    """A sum over rows from which an outcome fits its own parameters."""

    norms: np.ndarray  # the L2 norm of what each row adds
    add_up: Callable[[np.ndarray], np.ndarray]  # given a factor for each row


class OutcomeCounts(NamedTuple):
    """What is known of all sites' outcomes before any fit."""

    n_rows: float
    class_rows: np.ndarray  # in each class, or with each cause's event
    histograms: list[Histogram]  # one for each of `Outcome.surveyed`
    sigma: float  # of the noise in each count


class Outcome(msgspec.Struct, frozen=True, eq=False, dict=True, tag_field="kind", forbid_unknown_fields=True):
    has_baseline: ClassVar[bool] = False  # whether residuals depend on parameters that `refitted` sets
    has_own_variance: ClassVar[bool] = False  # whether the residuals' variance does not follow from the scores
    largest_step: ClassVar[float] = tuning.MAX_NEWTON_STEP  # of a typical score
    summary_norm: ClassVar[float] = 1.0  # bounds what nearly every row adds to a `summary`
    surveyed: ClassVar[tuple[str, ...]] = (TARGET,)  # the histograms that `first` needs
    exact_stages: ClassVar[int] = 2  # of growth: most outcomes gain from trees that are grown on later residuals

    @classmethod
    def first(cls, counts: OutcomeCounts) -> Self:
        """The outcome with which a fit begins."""
        raise NotImplementedError

    @property
    def n_outputs(self) -> int:
        """The scores of a row."""
        raise NotImplementedError

    @property
    def n_linear(self) -> int:
        """How many of the first scores the regression fits."""
        return self.n_outputs

    @property
    def n_intercepts(self) -> int:
        """Of each linear score. A baseline hazard has one for each interval."""
        return 1

    def check(self, n_classes: int) -> None:
        """Raise ValueError unless this outcome, which came from outside, is safe to use with so many classes."""
        raise NotImplementedError

    def start(self, shares: np.ndarray) -> np.ndarray:
        """The scores of a constant model. `shares` are the classes' or causes'."""
        return np.zeros(self.n_outputs)

    def target(self, labels: Labels, classes: tuple[str, ...]) -> Target:
        raise NotImplementedError

    def uncut(self) -> Self:
        """With a `target` that takes every value as it is."""
        return self

    def part_of(self, target: Target, rows: slice) -> Target:
        return Target(target.known[rows], tuple(part[rows] for part in target.parts))

    def residuals(self, scores: np.ndarray, target: Target) -> Residuals:
        raise NotImplementedError

    def losses(self, scores: np.ndarray, target: Target) -> np.ndarray:
        """Each row's negative log-likelihood, up to a constant."""
        raise NotImplementedError

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """A probability for each class, or one column with the number or the risk."""
        raise NotImplementedError

    def split_target(self, residuals: np.ndarray) -> np.ndarray | None:
        """The one number for each row whose variance a split lowers. None if splits part the classes instead."""
        return residuals[:, : self.n_linear].sum(axis=1)

    def first_variance(self, shares: np.ndarray) -> float:
        """The mean of `variances` before any fit. `shares` are the classes' or causes'."""
        raise NotImplementedError

    def variances(self, residuals: np.ndarray, curvature: np.ndarray) -> np.ndarray:
        """The conditional variance of each row's outcome. Except for a number, the scores determine it."""
        return curvature

    def curvature_parts(self, shares: np.ndarray) -> np.ndarray:
        """About how much of a row's curvature each score has."""
        return np.ones(self.n_outputs)

    def skews(self, shares: np.ndarray) -> np.ndarray:
        """For each linear score, how fast the logarithm of its curvature rises with it."""
        return np.zeros(self.n_linear)

    def discriminant(self, explained: np.ndarray, shares: np.ndarray, least: float) -> np.ndarray:
        """The matrix that turns a first Newton step into the start. `explained` is the covariance of that step's
        scores, and at `least` this share of the terms' variance is taken to be unexplained."""
        return np.eye(self.n_linear)

    def unexplained(self, explained: np.ndarray, shares: np.ndarray) -> float:
        """About which share of the `first_variance` is left after that step."""
        variance = self.first_variance(shares) * self.curvature_parts(shares)
        return 1 - float(explained.diagonal() @ variance**2 / variance.sum())

    def dispersion(self, variance: float) -> float:
        """A residual's variance over its curvature."""
        return 1.0

    def score_unit(self, variance: float) -> float:
        """The change in a score that matters as much as 1 does in the log odds."""
        return 1.0

    def clip(self, variance: float) -> float:
        """The norm to which residuals are cut under noise."""
        raise NotImplementedError

    def variance_cap(self, variance: float) -> float:
        """The cap on `variances` under noise."""
        return min(self.largest_curvature, tuning.VARIANCE_CAP * variance)

    def noise_weights(self, curvature: np.ndarray) -> np.ndarray | None:
        """A weight for each row that keeps its residual within the clip whatever its outcome, and so has no bias."""
        return None

    def typical_weight(self, variance: float) -> float:
        """What the weights and the clip leave of the residual of a row with this variance."""
        return 1.0

    @property
    def largest_curvature(self) -> float:
        """A bound that holds for nearly every row."""
        return 1.0

    @property
    def largest_residual(self) -> float:
        """The clip for residuals whose mean must be unbiased."""
        return 1.0

    def largest_residuals(self, curvature: np.ndarray, clip: float) -> np.ndarray | float:
        """The most that each row's residual can be, whatever its outcome, once it is cut to the `clip`."""
        return clip

    @property
    def summary_size(self) -> int:
        return 0

    def summary(self, scores: np.ndarray, target: Target, set_aside: np.ndarray, weight: float) -> Summary:
        """`weight` is that of any part which only sizes the step."""
        raise NotImplementedError

    def refitted(self, total: np.ndarray, sigma: float, weight: float) -> Self:
        """With the parameters that the total of all summaries gives. `sigma` is that of its noise."""
        return self

    @property
    def coefficient_scale(self) -> float:
        """One score, in the unit in which coefficients are shown."""
        return 1.0

    @property
    def score_origin(self) -> float:
        """A score of 0, in that unit."""
        return 0.0

    @property
    def unit(self) -> str:
        """Of its amounts, if the training rows or their study said."""
        return ""

    @property
    def unit_phrase(self) -> str:
        """To follow an amount's name."""
        return f" in {unit_in_words(self.unit)}" if self.unit else ""

    @property
    def largest_amount(self) -> float:
        """About the largest number or time of training."""
        return np.inf

    def stated(self, unit: str, allowed: tuple[float, float] | None) -> Self:
        """With the unit of its amounts, and the range that a study allows them."""
        return self

    def in_own_unit(self, labels: Labels, what: str) -> Labels:
        """New rows' outcome. A model without a unit counts durations in seconds, if they can be that."""
        amounts, *others = labels.columns()
        if not isinstance(amounts, Numbers):
            return labels
        if amounts.unit:
            amounts = in_unit(amounts, self.unit or ("seconds" if amounts.unit in DURATIONS else None), what)
        refuse_other_size(amounts, self.unit, self.largest_amount, what)
        return labels.with_columns([amounts, *others])

    def widened_to(self, labels: Labels) -> Self:
        """For calibrating on other rows, whose outcomes may lie beyond those of training."""
        return self

    def coverage_of(self, scores: np.ndarray, target: Target) -> np.ndarray:
        """From these rows, what sets the width of prediction intervals. Empty if there are none."""
        return np.empty(0)

    def with_coverage(self, coverage: Sequence[float]) -> Self:
        return self

    @property
    def interval_width(self) -> float:
        return 0.0

    def is_reversed(self, scores: np.ndarray, labels: Labels, classes: tuple[str, ...], z: float) -> bool:
        """Whether a site's codes run the other way, where its residuals alone would not show it. `z` is critical."""
        return False

    def mismatches(self, labels: Labels, classes: tuple[str, ...], weights: np.ndarray, least_gap: float) -> list[str]:
        """In phrases, how one site's amounts differ from all sites' as a wrong unit would make them. A mean must
        differ by `least_gap` standard deviations."""
        return []


def bounded(scores: np.ndarray) -> np.ndarray:
    return np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE)


def row_totals(matrix: np.ndarray) -> np.ndarray:
    return matrix[:, 0] if matrix.shape[1] == 1 else np.einsum("ij->i", matrix)  # `sum` is slow over short rows


def row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.abs(matrix[:, 0]) if matrix.shape[1] == 1 else np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
