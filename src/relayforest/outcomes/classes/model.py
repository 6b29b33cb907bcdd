"""Classes. Two share one score, the log odds of the second; more have a score each, under the softmax."""

from typing import ClassVar, Self

import numpy as np

from relayforest import tuning
from relayforest.data.class_names import class_positions
from relayforest.data.table import Labels, Levels
from relayforest.outcomes.model import Outcome, OutcomeCounts, Residuals, Target, bounded, row_totals
from relayforest.packing import require


class Classes(Outcome, frozen=True, eq=False, tag="classes"):
    surveyed: ClassVar[tuple[str, ...]] = ()
    exact_stages: ClassVar[int] = 1  # classes gain more from fitting all trees together

    n_classes: int

    @classmethod
    def first(cls, counts: OutcomeCounts) -> Self:
        return cls(len(counts.class_rows))

    @property
    def n_outputs(self) -> int:
        return 1 if self.n_classes <= 2 else self.n_classes

    def check(self, n_classes: int) -> None:
        require(self.n_classes == n_classes > 0, "the outcome does not fit the classes")

    def start(self, shares: np.ndarray) -> np.ndarray:
        """The scores that give these shares."""
        logs = np.log(shares)
        return logs[-1:] - logs[0] if self.n_outputs == 1 else logs - logs.mean()

    def target(self, labels: Labels, classes: tuple[str, ...]) -> Target:
        if not isinstance(labels, Levels):
            raise ValueError("the site's outcome is not a class")
        positions = class_positions(labels, classes)
        places = np.maximum(positions, 0)
        if self.n_outputs == 1:
            return Target(positions >= 0, (places.astype(np.float32),))
        return Target(positions >= 0, (places,))

    def residuals(self, scores: np.ndarray, target: Target) -> Residuals:
        if self.n_outputs == 1:
            risks = 1 / (1 + np.exp(-bounded(scores[:, 0])))
            return Residuals((target.parts[0] - risks)[:, None], risks * (1 - risks))
        values = _softmax(scores, -1.0)
        # Half the chance that two draws differ: between two likely classes, the curvature of either.
        curvature = (1 - np.einsum("ij,ij->i", values, values)) / 2
        values += (np.arange(self.n_classes, dtype=np.int32)[:, None] == target.parts[0]).T
        return Residuals(values, curvature.clip(0))

    def losses(self, scores: np.ndarray, target: Target) -> np.ndarray:
        scores = bounded(scores)
        if self.n_outputs == 1:
            return np.log1p(np.exp(scores[:, 0])) - target.parts[0] * scores[:, 0]
        return np.log(row_totals(np.exp(scores))) - scores[np.arange(len(scores)), target.parts[0]]

    def predict(self, scores: np.ndarray) -> np.ndarray:
        if self.n_classes == 1:
            return np.ones((len(scores), 1))
        if self.n_outputs > 1:
            return _softmax(scores.astype(np.float64, copy=False))
        odds = np.exp(bounded(scores[:, 0]), dtype=np.float64)
        return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=1)

    def split_target(self, residuals: np.ndarray) -> np.ndarray | None:
        return residuals[:, 0] if self.n_outputs == 1 else None

    def first_variance(self, shares: np.ndarray) -> float:
        return max(float(1 - shares @ shares), 1e-6) / 2

    def curvature_parts(self, shares: np.ndarray) -> np.ndarray:
        """A rare class gets more than its share, since its rows come to lie close to where its score bends."""
        parts = shares**tuning.CLASS_SHARE_EXPONENT
        return np.ones(1) if self.n_outputs == 1 else 2 * parts / parts.sum()

    def skews(self, shares: np.ndarray) -> np.ndarray:
        return 1 - 2 * shares[-1:] if self.n_outputs == 1 else np.ones(self.n_classes)

    def discriminant(self, explained: np.ndarray, shares: np.ndarray, least: float) -> np.ndarray:
        """Fisher's: it goes by the covariance within the classes, where the Newton step went by that of all rows."""
        differ = 2 * self.first_variance(shares)
        scale, roots = (1.0, np.sqrt([differ / 2])) if self.n_outputs == 1 else (differ, np.sqrt(shares))
        between, axes = np.linalg.eigh(explained * np.outer(roots, roots) * scale**2)
        return scale * roots[:, None] * ((axes / (1 - between).clip(least)) @ axes.T) / roots

    def clip(self, variance: float) -> float:
        return 0.5 if self.n_outputs == 1 else tuning.CLIP_OF_CLASSES

    def noise_weights(self, curvature: np.ndarray) -> np.ndarray | None:
        """With two classes, the weight at which the less likely one's residual equals the clip."""
        return 0.5 / self.largest_residuals(curvature, 1.0) if self.n_outputs == 1 else None

    def largest_residuals(self, curvature: np.ndarray, clip: float) -> np.ndarray:
        """With two classes, the chance of the likelier."""
        return 0.5 + np.sqrt((0.25 - curvature).clip(0))

    def typical_weight(self, variance: float) -> float:
        weights = self.noise_weights(np.array([variance]))
        return min(self.clip(variance) / (2 * variance) ** 0.5, 1.0) if weights is None else float(weights[0])

    @property
    def largest_curvature(self) -> float:
        return 0.25 if self.n_outputs == 1 else 0.5

    @property
    def largest_residual(self) -> float:
        return 1.0 if self.n_outputs == 1 else 2**0.5


def _softmax(scores: np.ndarray, total: float = 1.0) -> np.ndarray:
    odds = bounded(scores)
    np.exp(odds, out=odds)
    odds *= (total / row_totals(odds))[:, None]
    return odds
