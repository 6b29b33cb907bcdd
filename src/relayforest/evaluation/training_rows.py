"""Telling whether rows trained a model, from signs of overfitting. The model keeps no trace of single rows.

A model fits its own rows better than new ones, so a calibration on them would make it far too sure of itself.
"""

import numpy as np

from relayforest.data.class_names import class_positions
from relayforest.data.table import Labels
from relayforest.forest.forest import Forest
from relayforest.threads import Workers
from relayforest.trees.binned import Binned
from relayforest.trees.route import leaves

_BEYOND_CHANCE = 3.0  # standard errors
_STEEP, _ROWS_FOR_A_SLOPE = 1.6, 200  # fitted votes have a slope near 1 on new rows; counted ones may have 4
_FEW_ROWS, _MANY_LEAVES, _SOME_LEAVES = 4, 300, 20
_LEAST_CLOSE_CALLS, _LEAST_WRONG_SHARE = 15, 0.12
_MOST_VISITS = 20_000_000  # of a row to a tree


def look_trained_on(forest: Forest, rows: Binned, labels: Labels, slope: float, workers: Workers) -> bool:
    """`slope` is that of a calibration on these rows."""
    if linear := forest.linear_start():
        is_steep = slope > _STEEP and rows.n_rows >= _ROWS_FOR_A_SLOPE
        return is_steep or _trees_overfit(forest, linear, rows, labels, workers)
    truth = class_positions(labels.classes(), forest.schema.classes)
    own = forest.predict(rows, workers)[np.arange(rows.n_rows), truth]
    return _wins_close_calls(own) or _fill_every_leaf(forest, rows)


def _trees_overfit(forest: Forest, linear: Forest, rows: Binned, labels: Labels, workers: Workers) -> bool:
    """Fitted votes are scaled to suit new rows. On their own rows, more of what the trees add would fit better."""
    scores, outcome = forest.scores(rows, workers), forest.outcome
    added = scores - linear.scores(rows, workers)
    residuals = outcome.residuals(scores, outcome.target(labels, forest.schema.classes)).values
    gains = ((added - added.mean(axis=0)) * residuals).sum(axis=1)
    return bool(gains.sum() > _BEYOND_CHANCE * np.sqrt(len(gains) * gains.var()))


def _wins_close_calls(own: np.ndarray) -> bool:
    """From the probability of each row's own class. Deep trees give a row that is in most of their bags over a half."""
    n_close = np.count_nonzero((own >= 0.5) & (own < 0.8))
    return bool(n_close >= _LEAST_CLOSE_CALLS and np.count_nonzero(own < 0.5) < _LEAST_WRONG_SHARE * n_close)


def _fill_every_leaf(forest: Forest, rows: Binned) -> bool:
    """Each leaf was made for some training rows. Other rows leave a few of the small leaves empty, by chance."""
    ids = np.arange(len(forest.trees))[: max(_MOST_VISITS // rows.n_rows, 1)]
    counts = np.concatenate([np.unique(one, return_counts=True)[1] for one in leaves(forest.trees, rows, ids)])
    n_leaves = int(forest.trees.sizes[ids].sum()) + len(ids)
    enough = _SOME_LEAVES if forest.record and forest.record.rows == rows.n_rows else _MANY_LEAVES
    return len(counts) == n_leaves and bool(np.count_nonzero(counts <= _FEW_ROWS) >= enough)
