"""Classes. Two share one score, the log odds of the second; more have a score each, under the softmax."""

import numpy as np

from relayforest.outcomes.base import Outcome, Residuals, Target, bounded, row_totals
from relayforest.packing import require
from relayforest.tables.labels import class_positions
from relayforest.tables.table import Labels, Levels

_CLIP_OF_TWO, _CLIP_OF_MORE = 0.5, 0.65


class Classes(Outcome, frozen=True, eq=False, tag="classes"):
    n_classes: int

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

    def _own_cells(self, target: Target) -> np.ndarray:
        return np.arange(0, len(target.known) * self.n_classes, self.n_classes) + target.parts[0]

    def residuals(self, scores: np.ndarray, target: Target) -> Residuals:
        if self.n_outputs == 1:
            risks = 1 / (1 + np.exp(-bounded(scores[:, 0])))
            return Residuals((target.parts[0] - risks)[:, None], risks * (1 - risks))
        values = _softmax(scores, -1.0)
        # Half the chance that two draws differ: between two likely classes, the curvature of either.
        curvature = (1 - np.einsum("ij,ij->i", values, values)) / 2
        values.reshape(-1)[self._own_cells(target)] += 1
        return Residuals(values, curvature.clip(0))

    def losses(self, scores: np.ndarray, target: Target) -> np.ndarray:
        scores = bounded(scores)
        if self.n_outputs == 1:
            return np.log1p(np.exp(scores[:, 0])) - target.parts[0] * scores[:, 0]
        return np.log(row_totals(np.exp(scores))) - scores.reshape(-1)[self._own_cells(target)]

    def predict(self, scores: np.ndarray) -> np.ndarray:
        if self.n_classes == 1:
            return np.ones((len(scores), 1))
        if self.n_outputs > 1:
            return _softmax(scores.astype(np.float64, copy=False))
        odds = np.exp(bounded(scores[:, 0]), dtype=np.float64)
        return np.stack([1 / (1 + odds), odds / (1 + odds)], axis=1)

    def split_target(self, residuals: np.ndarray) -> np.ndarray | None:
        return residuals[:, 0] if self.n_outputs == 1 else None

    def typical(self, shares: np.ndarray) -> tuple[float, float]:
        differ = max(float(1 - shares @ shares), 1e-6)
        return differ / 2, differ / 2 if self.n_outputs == 1 else differ

    def curvature_parts(self, shares: np.ndarray) -> np.ndarray:
        return np.ones(1) if self.n_outputs == 1 else 2 * shares**0.75 / (shares**0.75).sum()

    def kept_under_noise(self, residuals: Residuals) -> np.ndarray | float:
        """Of two classes, that which brings the less likely one's residual to the clip, whichever the row has."""
        if self.n_outputs > 1:
            return 1.0
        return np.minimum(_CLIP_OF_TWO / (0.5 + np.sqrt((0.25 - residuals.curvature).clip(0))), 1)

    def clip(self, mean_square: float) -> float:
        return _CLIP_OF_TWO if self.n_outputs == 1 else _CLIP_OF_MORE


def _softmax(scores: np.ndarray, total: float = 1.0) -> np.ndarray:
    odds = bounded(scores)
    np.exp(odds, out=odds)
    odds *= (total / row_totals(odds))[:, None]
    return odds
