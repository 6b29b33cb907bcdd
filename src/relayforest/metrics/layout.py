"""Tallies as vectors of integers, which can be summed over sites, or over folds, and masked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relayforest.errors import ProtocolError
from relayforest.metrics.groups import split_rows
from relayforest.metrics.tally import Histogram, Tally, histograms_for, sum_by_cell, tally_rows

_LOSS_UNITS = 10_000  # the two sums of losses travel in fixed point
_FINEST_GRID = 8192
_GRID_BUDGET = 65_536  # shared between the classes, to keep the vector small
_LARGEST_LOGIT = 20


@dataclass(frozen=True)
class ScoreLayout:
    """One block for each subgroup, and a last one for the rows that are reported under none.

    A block is the confusion table, two counts for each class and grid point, and the two sums of losses.
    """

    n_classes: int
    n_subgroups: int = 0

    @property
    def size(self) -> int:
        return (self.n_subgroups + 1) * self._block_size

    @cached_property
    def grid(self) -> np.ndarray:
        """Probabilities are rounded to these: evenly spaced in the middle, and by ratio towards 0 and 1.

        Whole percentages are among them, so that a score on such a threshold stays on it.
        """
        n_points = min(_FINEST_GRID, _GRID_BUDGET // self.n_classes)
        logits = 2 * np.sinh(np.linspace(-1, 1, n_points) * np.arcsinh(_LARGEST_LOGIT / 2))
        return np.sort(np.concatenate([1 / (1 + np.exp(-logits)), np.arange(101) / 100]))

    def encode(
        self,
        probabilities: np.ndarray,
        truth: np.ndarray,
        floor: int,
        predicted: np.ndarray | None = None,
        subgroups: np.ndarray | None = None,
    ) -> np.ndarray:
        """One site's vector; all zeros if it has fewer than `floor` rows. `subgroups` is -1 for a row in none.

        Each count is 0 or meets the floor, as does the difference between a count and any that encloses it.
        """
        blocks = np.zeros((self.n_subgroups + 1, self._block_size), np.int64)
        if len(truth) >= floor:
            keys = np.full(len(truth), -1) if subgroups is None else subgroups
            for rows in split_rows(np.arange(len(truth)), keys, probabilities, floor):
                tally = tally_rows(
                    probabilities[rows], truth[rows], floor, None if predicted is None else predicted[rows]
                )
                blocks[keys[rows[0]] if np.ptp(keys[rows]) == 0 else -1] += self._block(tally)
        return blocks.ravel()

    def decode(self, total: np.ndarray, subgroup: int | None = None) -> Tally:
        """The tally in a sum of vectors: of all rows, or of one subgroup."""
        if total.shape != (self.size,) or (total < 0).any():
            raise ProtocolError("The totals of scores are not counts in the layout that was asked for.")
        blocks = total.reshape(self.n_subgroups + 1, -1).astype(np.int64)
        block = blocks.sum(axis=0) if subgroup is None else blocks[subgroup]
        confusion = block[: self.n_classes**2].reshape(self.n_classes, -1)
        counts = block[self.n_classes**2 : -2].reshape(len(self._sent_classes), 2, -1)

        def histogram(position: int) -> Histogram:
            events, others = counts[self._sent_classes.index(position)]
            if events.sum() != confusion[position].sum() or events.sum() + others.sum() != confusion.sum():
                raise ProtocolError("The totals of scores contradict each other.")
            used = events + others > 0
            return Histogram(self.grid[used], events[used], others[used])

        return Tally(confusion, histograms_for(self.n_classes, histogram), *(block[-2:] / _LOSS_UNITS).tolist())

    @property
    def _sent_classes(self) -> range:
        return range(1 if self.n_classes == 2 else 0, self.n_classes)

    @property
    def _block_size(self) -> int:
        return self.n_classes**2 + len(self._sent_classes) * 2 * len(self.grid) + 2

    def _block(self, tally: Tally) -> np.ndarray:
        parts = [tally.confusion.ravel()]
        borders = (self.grid[1:] + self.grid[:-1]) / 2
        for position in self._sent_classes:
            risks, *counts = tally.histograms[position]
            cells = np.searchsorted(borders, risks)
            parts += [sum_by_cell(cells, count, len(self.grid)) for count in counts]
        losses = [round(loss * _LOSS_UNITS) for loss in (tally.log_loss, tally.squared_error)]
        return np.concatenate([*parts, losses])
