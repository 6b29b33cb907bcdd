"""A recalibration of the forest's predictions, and the threshold at which to act on them."""

import msgspec
import numpy as np
from msgspec.structs import replace

from relayforest.forest.fitted import FittedVotes, Rounded
from relayforest.outcomes.classes.model import Classes
from relayforest.outcomes.model import Outcome
from relayforest.packing import require

CALIBRATION = "calibration"
_LARGEST = 1e6


class Calibration(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """For classes, softmax(slope * log(p + smoothing) + intercepts): with two, Platt's scaling of the logit.

    For a number or a time to an event, slope * scores + intercepts.
    """

    smoothing: float  # a forest gives probabilities of exactly 0, which have no logarithm
    slope: float
    intercepts: tuple[float, ...]
    rows: int  # that it was fitted to
    threshold: float | None = None  # two classes only: `positive` is predicted from this probability up
    positive: int = 1
    coverage: tuple[float, ...] = ()  # for a number: replaces the outcome's own, if there were enough rows

    def applied_to(self, votes: FittedVotes) -> FittedVotes:
        """The votes that give the calibrated scores. For classes they stay, and `apply` corrects the probabilities."""
        if isinstance(votes.outcome, Classes):
            return votes
        intercepts = self.slope * votes.intercepts
        intercepts[: len(self.intercepts)] += self.intercepts
        bins, leaves = (Rounded(part.steps, part.unit * self.slope) for part in (votes.bins, votes.leaves))
        equation = votes.equation and replace(votes.equation, coefficients=self.slope * votes.equation.coefficients)
        outcome = votes.outcome.with_coverage(self.coverage)
        return replace(votes, outcome=outcome, intercepts=intercepts, bins=bins, leaves=leaves, equation=equation)

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        scores = self.slope * np.log(np.asarray(probabilities, np.float64) + self.smoothing) + self.intercepts
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def decide(self, calibrated: np.ndarray) -> np.ndarray:
        """The position of each row's predicted class."""
        if self.threshold is None:
            return calibrated.argmax(axis=1)
        return np.where(calibrated[:, self.positive] >= self.threshold, self.positive, 1 - self.positive)

    def check(self, outcome: Outcome) -> None:
        """Raise ValueError unless this, which came from a file, gives predictions."""
        n_classes = outcome.n_classes if isinstance(outcome, Classes) else 0
        require(len(self.intercepts) == (n_classes or outcome.n_linear), "the calibration does not fit the outcome")
        require(0 <= self.positive < (n_classes or 2), "the positive class is out of range")
        if (covering := outcome.with_coverage(self.coverage)) is not outcome:
            covering.check(n_classes)
        require(0 < self.smoothing <= 1 and 0 < self.slope < _LARGEST, "the calibration is out of range")
        require(all(abs(intercept) < _LARGEST for intercept in self.intercepts), "the calibration is out of range")
        require(self.threshold is None or (n_classes == 2 and 0 < self.threshold < 1), "the threshold is not valid")
