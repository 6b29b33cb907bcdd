"""All that is kept of scored rows. Every figure is computed from this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from relayforest.metrics.groups import group_rows

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)  # caps one row's log loss at 36, as scikit-learn does


class Histogram(NamedTuple):
    """For one class: at each probability that it was given, in rising order, how many rows had it and had not."""

    risks: np.ndarray
    events: np.ndarray
    others: np.ndarray

    def mirrored(self) -> "Histogram":
        """That of the other class, where there are two."""
        return Histogram(1 - self.risks[::-1], self.others[::-1], self.events[::-1])


@dataclass(frozen=True)
class Tally:
    confusion: np.ndarray  # true by predicted class
    histograms: list[Histogram]  # one a class
    log_loss: float  # sums over the rows
    squared_error: float

    @property
    def n_rows(self) -> int:
        return int(self.confusion.sum())


def tally_rows(
    probabilities: np.ndarray, truth: np.ndarray, floor: int = 1, predicted: np.ndarray | None = None
) -> Tally:
    """Tally at least `floor` rows. Classes are column positions; by default the likeliest one is predicted."""
    probabilities, truth = np.asarray(probabilities, np.float64), np.asarray(truth, np.int64)
    n_classes = probabilities.shape[1]
    groups = group_rows(probabilities, truth, probabilities.argmax(axis=1) if predicted is None else predicted, floor)
    confusion = np.zeros((n_classes, n_classes), np.int64)
    np.add.at(confusion, (groups.truth, groups.predicted), groups.sizes)

    def histogram(position: int) -> Histogram:
        risks, cells = np.unique(groups.probabilities[:, position], return_inverse=True)
        events = groups.sizes * (groups.truth == position)
        return Histogram(risks, *(sum_by_cell(cells, counts, len(risks)) for counts in (events, groups.sizes - events)))

    own = probabilities[np.arange(len(truth)), truth]
    log_losses = -np.log(np.maximum(own, _LEAST_PROBABILITY))
    squared_errors = (1 - own) ** 2 + np.einsum("ij,ij->i", probabilities, probabilities) - own**2
    losses = (float(groups.weights @ values) for values in (log_losses, squared_errors))
    return Tally(confusion, histograms_for(n_classes, histogram), *losses)


def histograms_for(n_classes: int, histogram: Callable[[int], Histogram]) -> list[Histogram]:
    """One for each class. With two classes only the second is asked for."""
    if n_classes == 2:
        second = histogram(1)
        return [second.mirrored(), second]
    return [histogram(position) for position in range(n_classes)]


def sum_by_cell(cells: np.ndarray, counts: np.ndarray, n_cells: int) -> np.ndarray:
    return np.bincount(cells, counts, n_cells).astype(np.int64)
