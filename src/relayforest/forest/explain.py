"""Shapley values of a forest's probabilities, against a background of rows.

A walk changes a background row into the explained row one feature at a time, and credits each feature with the change
in probability at its step. The credits of one walk add up to the whole change, and their mean over orders and
background rows is the interventional Shapley value. Walks use the forest's own predictions, so they hold for every
kind of split, vote and calibration.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relayforest.errors import DataError, SettingsError
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_EXPLAINED_COLUMNS
from relayforest.settings import is_whole
from relayforest.threads import ONE_THREAD, Workers
from relayforest.trees.nodes import RULE, unpack_rules
from relayforest.trees.route import Binned

DEFAULT_WALKS = 100
_MOST_WALKS = 100_000
_BYTES_A_BLOCK = 1 << 23  # of the rows that walks pass through, and their probabilities


class _Walk(NamedTuple):
    start: np.ndarray  # a background row's bins
    probabilities: np.ndarray  # of that row
    order: np.ndarray  # of the features that the forest uses


class Explainer:
    """A row's effects depend on the forest, the background and `walks`, and not on the rows explained with it."""

    def __init__(
        self, forest: Forest, background: Binned, walks: int = DEFAULT_WALKS, workers: Workers = ONE_THREAD
    ) -> None:
        if not is_whole(walks, 1, _MOST_WALKS):
            raise SettingsError(f"walks must be a whole number from 1 to {_MOST_WALKS:,}, not {walks!r}.")
        if background.n_rows == 0:
            raise DataError("The background has no rows. Give the rows to compare with, such as a site's own.")
        used = _used_features(forest)
        if len(used) > MAX_EXPLAINED_COLUMNS:
            raise SettingsError(
                f"A model that splits on {len(used):,} columns cannot be explained; the limit is "
                f"{MAX_EXPLAINED_COLUMNS:,}. Train on fewer columns."
            )
        self.forest, self._background, self._workers = forest, background, workers
        probabilities = forest.predict(background, workers)
        starts, random = _spread_sample(probabilities, walks), np.random.default_rng(0)
        self._walks = [_Walk(background.bins[:, [row]], probabilities[row], random.permutation(used)) for row in starts]
        self.base = probabilities[starts].mean(axis=0)  # each class's probability, before any effect
        self.scale = "probability" if forest.calibration is None else "calibrated probability"
        row_bytes = max(len(used), 1) * (len(forest.schema.features) + 8 * len(self.base))
        self._block_rows = max(1, _BYTES_A_BLOCK // row_bytes)

    def effects(self, rows: Binned) -> np.ndarray:
        """With the shape (rows, features, classes). `base` plus a row's effects is its probabilities."""
        effects = np.empty((rows.n_rows, len(rows.bins), len(self.base)))
        for part, block in self.blocks(rows):
            effects[part] = block
        return effects

    def blocks(self, rows: Binned) -> Iterator[tuple[slice, np.ndarray]]:
        """`effects`, some rows at a time."""
        for first in range(0, rows.n_rows, self._block_rows):
            part = slice(first, first + self._block_rows)
            bins = rows.bins[:, part]
            probabilities, effects = self._predict(bins), np.zeros((bins.shape[1], len(bins), len(self.base)))
            for walk in self._walks:
                self._add_walk(walk, bins, probabilities, effects)
            yield part, effects / (2 * len(self._walks))

    def _add_walk(self, walk: _Walk, bins: np.ndarray, probabilities: np.ndarray, effects: np.ndarray) -> None:
        """Go to each row and back again in the same order, which shares out the joint effect of any pair exactly."""
        row, step = np.nonzero((bins[walk.order] != walk.start[walk.order]).T)  # other steps change nothing
        steps = np.zeros(len(bins), np.int16)
        steps[walk.order] = np.arange(len(walk.order))
        is_first = np.diff(row, prepend=-1) != 0
        ends = bins.take(row, axis=1)
        changes = (ends ^ walk.start) * (steps[:, None] <= step.astype(np.int16))
        gap = self._predict(walk.start ^ changes) - self._predict(ends ^ changes)
        gap_before = np.roll(gap, 1, axis=0)
        gap_before[is_first] = walk.probabilities - probabilities[row[is_first]]
        effects[row, walk.order[step]] += gap - gap_before

    def _predict(self, bins: np.ndarray) -> np.ndarray:
        rows = self._background._replace(bins=np.ascontiguousarray(bins), n_rows=bins.shape[1])
        return self.forest.predict(rows, self._workers)


def _used_features(forest: Forest) -> np.ndarray:
    if forest.settings.oblique:
        return np.arange(len(forest.schema.features))
    return np.flatnonzero(np.bincount(unpack_rules(forest.trees.splits().splits[:, RULE])[0]))


def _spread_sample(probabilities: np.ndarray, size: int) -> np.ndarray:
    """Every row equally often or, if there are more than `size`, rows spread evenly over the predictions."""
    n_rows = len(probabilities)
    if n_rows <= size:
        return np.tile(np.arange(n_rows), -(-size // n_rows))
    ranked = np.lexsort((probabilities.max(axis=1), probabilities.argmax(axis=1)))
    return ranked[(2 * np.arange(size) + 1) * n_rows // (2 * size)]
