"""For the experiments: the chi-square test and the second bootstrap by themselves, at a root with each row once."""

import numpy as np

from relayforest.trees.chance import start_stream
from relayforest.trees.jit import inline, int64, kernel, raw
from relayforest.trees.sample import Sample, own_sample, resample
from relayforest.trees.select import chi_square, wilson_hilferty
from relayforest.trees.table import gather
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
def _root(data: Training, work: Scratch) -> Sample:
    for row in range(data.rows.n_rows):
        work.members[row], work.copies[row] = row, 1
    return own_sample(data, work, work.copies, work.members, data.rows.n_rows)


@kernel
def _root_scores(training: Training, rules: Rules, scratch: Scratch, scores: np.ndarray) -> None:
    data, work, out = raw(training), raw(scratch), raw(scores)
    sample = _root(data, work)
    for feature in range(data.n_features):
        if gather(data, work, sample, feature):
            statistic, dof = chi_square(data, work, sample, feature, rules.on_values)
            out[3 * feature], out[3 * feature + 1] = statistic, dof
            out[3 * feature + 2] = wilson_hilferty(statistic, dof)


@kernel
def _root_resamples(training: Training, key: int, scratch: Scratch, copies: np.ndarray) -> None:
    data, work = raw(training), raw(scratch)
    for draw in range(len(copies)):
        start_stream(work.random, key, draw)
        sample = resample(data, work, _root(data, work))
        for i in range(sample.n_rows):
            raw(copies)[draw * data.rows.n_rows + int64(sample.members[i])] = work.weights[i]
