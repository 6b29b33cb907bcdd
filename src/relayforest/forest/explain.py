"""Shapley values of a forest's predictions, against a background of rows.

A walk changes a background row into the explained row one feature at a time, and credits each feature with the change
in the prediction at its step. The credits of one walk add up to the whole change, and their mean over orders and
background rows is the interventional Shapley value. Walks use the forest's own predictions, so they hold for every
kind of outcome, split, vote and calibration.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from relayforest.errors import DataError, SettingsError
from relayforest.forest.conditions import split_terms
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_EXPLAINED_COLUMNS
from relayforest.settings import is_whole
from relayforest.threads import ONE_THREAD, Workers
from relayforest.trees.binned import Binned

DEFAULT_WALKS = 100
_MOST_WALKS = 100_000
_BYTES_A_BLOCK = 1 << 23  # of the rows that walks pass through, and their predictions


class _Walk(NamedTuple):
    start: Binned  # one row of the background
    prediction: np.ndarray  # for that row
    order: np.ndarray  # of the features that the forest uses


class Explainer:
    """A row's effects depend on the forest, the background and `walks`, and not on the rows explained with it.

    Its outputs are the columns of `Forest.predict`: the classes, or the one number or risk.
    """

    def __init__(
        self, forest: Forest, background: Binned, walks: int = DEFAULT_WALKS, workers: Workers = ONE_THREAD
    ) -> None:
        if not is_whole(walks, 1, _MOST_WALKS):
            raise SettingsError(f"walks must be a whole number from 1 to {_MOST_WALKS:,}, not {walks!r}.")
        if background.n_rows == 0:
            raise DataError("The background has no rows. Give the rows to compare with, such as a site's own.")
        self.features = _used_features(forest)
        if len(self.features) > MAX_EXPLAINED_COLUMNS:
            raise SettingsError(
                f"A model that uses {len(self.features):,} columns cannot be explained; the limit is "
                f"{MAX_EXPLAINED_COLUMNS:,}. Train on fewer columns."
            )
        self.forest, self._background, self._workers = forest, background, workers
        self._numbers = forest.equation.design.numbers if forest.equation else []
        row_bytes = len(background.bins) + 8 * (max(len(forest.schema.classes), 1) + len(self._numbers))
        self._rows_at_once = max(1, _BYTES_A_BLOCK // row_bytes)
        starts, random = background.take(self._spread_sample(walks)), np.random.default_rng(0)
        predictions = self._predict(starts)
        self._walks = [
            _Walk(starts.take(slice(at, at + 1)), prediction, random.permutation(len(self.features)))
            for at, prediction in enumerate(predictions)
        ]
        self.base = predictions.mean(axis=0)  # each output, before any effect
        self.scale = ("" if forest.calibration is None else "calibrated ") + forest.kind.prediction

    def effects(self, rows: Binned) -> np.ndarray:
        """With the shape (rows, features, outputs). `base` plus a row's effects is its prediction."""
        effects = np.zeros((rows.n_rows, len(rows.bins), len(self.base)))
        for part, block in self.blocks(rows):
            effects[part, self.features] = block
        return effects

    def blocks(self, rows: Binned) -> Iterator[tuple[slice, np.ndarray]]:
        """`effects`, some rows at a time, and only of `features`."""
        for part in _slices(rows.n_rows, self._rows_at_once // max(len(self.features), 1)):
            some = rows.take(part)
            predictions, effects = self._predict(some), np.zeros((some.n_rows, len(self.features), len(self.base)))
            for walk in self._walks:
                self._add_walk(walk, some, predictions, effects)
            yield part, effects / (2 * len(self._walks))

    def _add_walk(self, walk: _Walk, rows: Binned, predictions: np.ndarray, effects: np.ndarray) -> None:
        """Go to each row and back again in the same order, which shares out the joint effect of any pair exactly."""
        features, differs = self.features[walk.order], rows.bins != walk.start.bins
        differs[self._numbers] = True  # a formula tells the values in one bin apart
        row, step = np.nonzero(differs[features].T)  # other steps change nothing
        steps = np.zeros(len(differs), np.int16)
        steps[features] = np.arange(len(features))
        gap = np.empty((len(row), len(self.base)))
        for part in _slices(len(row), self._rows_at_once):
            there, back = self._swapped(walk.start, rows.take(row[part]), steps[:, None] <= step[part].astype(np.int16))
            gap[part] = self._predict(there) - self._predict(back)
        gap_before, is_first = np.roll(gap, 1, axis=0), np.diff(row, prepend=-1) != 0
        gap_before[is_first] = walk.prediction - predictions[row[is_first]]
        effects[row, walk.order[step]] += gap - gap_before

    def _swapped(self, start: Binned, ends: Binned, is_passed: np.ndarray) -> tuple[Binned, Binned]:
        """The start with each end's cells in the features that are passed, and each end with the start's."""
        changes = (ends.bins ^ start.bins) * is_passed
        there, back = ends._replace(bins=start.bins ^ changes), ends._replace(bins=ends.bins ^ changes)
        if self._numbers:
            there = there._replace(values=np.where(is_passed[self._numbers], ends.values, start.values))
            back = back._replace(values=np.where(is_passed[self._numbers], start.values, ends.values))
        return there, back

    def _predict(self, rows: Binned) -> np.ndarray:
        return self.forest.predict(rows, self._workers)

    def _spread_sample(self, size: int) -> np.ndarray:
        """Every background row equally often or, of more than `size`, rows spread evenly over the predictions."""
        n_rows = self._background.n_rows
        if n_rows <= size:
            return np.tile(np.arange(n_rows), -(-size // n_rows))
        keys = np.empty((2, n_rows))
        for part in _slices(n_rows, self._rows_at_once):
            predictions = self._predict(self._background.take(part))
            keys[:, part] = predictions.max(axis=1), predictions.argmax(axis=1)
        return np.lexsort(keys)[(2 * np.arange(size) + 1) * n_rows // (2 * size)]


def _slices(n_items: int, most: int) -> Iterator[slice]:
    return (slice(first, first + max(most, 1)) for first in range(0, n_items, max(most, 1)))


def binned_features(forest: Forest, with_trees: bool = True) -> np.ndarray:
    """For each feature, whether a split reads it or its bins add different amounts."""
    used = np.zeros(len(forest.schema.features), bool)
    if with_trees:
        used[split_terms(forest.trees.splits().splits, forest.settings.oblique)] = True
    if forest.has_fitted_votes:
        steps, firsts = forest.fitted_votes.bins.steps, forest.schema.first_bins[:-1]
        used |= (np.minimum.reduceat(steps, firsts) < np.maximum.reduceat(steps, firsts)).any(axis=1)
    return used


def _used_features(forest: Forest) -> np.ndarray:
    used = binned_features(forest)
    if forest.equation:
        used[[one.feature for one in forest.equation.design.codings]] = True
    return np.flatnonzero(used)
