"""For the experiments: the chi-square test and the second bootstrap by themselves, at a root with each row once."""

import numpy as np

from relayforest.trees.chance import start_stream
from relayforest.trees.jit import inline, int64, kernel, raw
from relayforest.trees.sample import by_class, resample
from relayforest.trees.select import chi_squares, wilson_hilferty
from relayforest.trees.table import gather
from relayforest.trees.vectors import store
from relayforest.trees.workspace import Rules, Scratch, Training


def root_scores(data: Training, rules: Rules) -> np.ndarray:
    """For each feature: its chi-square, the degrees of freedom, and the Wilson-Hilferty score. 0 if it is constant."""
    scores = np.zeros((data.n_features, 3))
    _root_scores(data, rules, Scratch.sized_for(data, rules, 1), scores)
    return scores


def root_resamples(data: Training, rules: Rules, key: int, n_draws: int) -> np.ndarray:
    """The copies of each row in this many second bootstraps, as int32 of shape (draws, rows)."""
    copies = np.zeros((n_draws, data.rows.n_rows), np.int32)
    _root_resamples(data, key, Scratch.sized_for(data, rules, 1), copies)
    return copies


@inline
def _root(data: Training, work: Scratch) -> int:
    for row in range(data.rows.n_rows):
        work.members[row], work.weights[row] = row, 1
    return data.rows.n_rows


@kernel
def _root_scores(training: Training, rules: Rules, scratch: Scratch, scores: np.ndarray) -> None:
    data, work, out = raw(training), raw(scratch), raw(scores)
    n_rows = _root(data, work)
    sample = by_class(data, work, work.members, n_rows, n_rows)
    for feature in range(data.n_features):
        if gather(data, work, sample, feature, 0):
            statistics, dof = chi_squares(data, work, sample, 1, rules.on_values)
            for place, found in enumerate((statistics, dof, wilson_hilferty(statistics, dof))):
                store(work.scores, found)
                out[3 * feature + place] = work.scores[0]


@kernel
def _root_resamples(training: Training, key: int, scratch: Scratch, copies: np.ndarray) -> None:
    data, work = raw(training), raw(scratch)
    for draw in range(len(copies)):
        start_stream(work.random, key, draw)
        n_rows = _root(data, work)
        for i in range(resample(work, work.members, n_rows, n_rows)):
            raw(copies)[draw * n_rows + int64(work.drawn[i])] = work.weights[i]
