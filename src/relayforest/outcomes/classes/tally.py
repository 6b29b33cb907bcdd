"""The sums for classes: a confusion table, a histogram of each class's risks, and two losses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from relayforest.metrics.curves import Histogram, histogram_of
from relayforest.metrics.groups import keyed_random, run_means, run_sizes, shown_count, split_rows
from relayforest.metrics.logistic import logit
from relayforest.metrics.score_ranks import ScoreRanks
from relayforest.metrics.scored import Scored

_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)  # caps one row's log loss at 36, as scikit-learn does
_CLEAR_OF_A_TIE = 0.03  # in logits: over one step of the grid on which they travel


class LinearTally(NamedTuple):
    right: int
    losses: np.ndarray
    histogram: Histogram | None  # of the second class, where there are two


class Tally(NamedTuple):
    confusion: np.ndarray  # true by predicted class
    histograms: list[Histogram]  # one a class
    losses: np.ndarray  # the sums of the log loss and of the Brier score
    linear: LinearTally | None = None
    against: Histogram | None = None  # of the second class, with an existing score's cells as its risks

    @property
    def n_rows(self) -> int:
        return int(self.confusion.sum())


class Groups(NamedTuple):
    """Each has one true class, one predicted class and its mean score."""

    sizes: np.ndarray
    probabilities: np.ndarray  # groups by classes
    truth: np.ndarray
    predicted: np.ndarray
    row_truth: np.ndarray  # for each row, the true class of its group
    weights: np.ndarray  # for each row, how many it stands for: 1, unless its group mixes true classes
    row_group: np.ndarray

    def histogram(self, position: int) -> Histogram:
        events = self.sizes * (self.truth == position)
        return histogram_of(self.probabilities[:, position], events, self.sizes - events)[0]


def tally_of(scored: Scored, floor: int = 1, score_cells: np.ndarray | None = None) -> tuple[Tally, Scored]:
    """Of at least `floor` people; and the rows that are in a group of their own true class."""
    groups, n_classes = group_rows(scored, floor), scored.predictions.shape[1]
    confusion = np.zeros((n_classes, n_classes), np.int64)
    np.add.at(confusion, (groups.truth, groups.predicted), groups.sizes)
    linear = None
    if start := scored.linear:
        # Grouped by the classes as they are shown, so that the two tallies agree on each class's rows.
        as_shown = start._replace(truth=groups.row_truth, predicted=groups.row_truth, people=scored.people)
        linear = LinearTally(
            shown_count(start.decided() == scored.truth, scored, floor),
            row_losses(start) @ groups.weights,
            group_rows(as_shown, floor).histogram(1) if n_classes == 2 else None,
        )
    losses = row_losses(scored) @ groups.weights
    against = None if score_cells is None else _score_histogram(score_cells, scored, groups, floor)
    tally = Tally(confusion, histograms_for(n_classes, groups.histogram), losses, linear, against)
    return tally, scored if groups.weights.all() else scored.take(np.flatnonzero(groups.weights))


def row_losses(scored: Scored) -> np.ndarray:
    """Each row's log loss, and then each row's Brier score."""
    probabilities = scored.predictions
    own = probabilities[np.arange(len(probabilities)), scored.truth]
    squared_errors = 1 - 2 * own + np.einsum("ij,ij->i", probabilities, probabilities)
    return np.array(
        [-np.log(np.maximum(own, _LEAST_PROBABILITY)), squared_errors / (2 if probabilities.shape[1] == 2 else 1)]
    )


def histograms_for(n_classes: int, histogram: Callable[[int], Histogram]) -> list[Histogram]:
    """One for each class. With two classes only the second is asked for."""
    if n_classes == 2:
        second = histogram(1)
        return [second.mirrored(), second]
    return [histogram(position) for position in range(n_classes)]


def group_rows(scored: Scored, floor: int) -> Groups:
    """Runs of rows with neighbouring scores, within one cell of the confusion table where it meets the floor.

    Where a group has to mix cells, it takes the classes of a member drawn at random, so that every count is right on
    average.
    """
    probabilities, truth, predicted, people = scored.predictions, scored.truth, scored.decided(), scored.people
    if floor == 1:
        ones = np.ones(len(truth), np.int64)
        return Groups(ones, probabilities, truth, predicted, truth, ones * 1.0, np.arange(len(truth)))
    # The mean of a group's risks would lift its worst-placed rows, and flatter the AUC and the calibration slope.
    # With more classes the runs are not in the order of every risk, and the mean of the logits would be far too low.
    on_logits = probabilities.shape[1] == 2
    scores, runs = logit(probabilities) if on_logits else probabilities, []
    for same_class in split_rows(np.arange(len(truth)), truth, scores, floor, people):
        for cell in split_rows(same_class, predicted, scores, floor, people):
            ranked = cell[np.argsort(probabilities[cell, truth[cell[0]]], kind="stable")]
            runs.append((ranked, run_sizes(ranked, floor, people)))
    rows, sizes = map(np.concatenate, zip(*runs, strict=True))
    group, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
    wrong = truth != predicted
    rows = rows[np.lexsort((wrong[rows], group))]

    # Systematic sampling: what one group rounds its errors up by, the next ones round theirs down by.
    wrong_shares = run_means(wrong[rows], sizes)
    phases = (keyed_random(scored).random() + np.cumsum(wrong_shares) - wrong_shares) % 1
    drawn = rows[starts + (phases * sizes).astype(np.int64)]

    row_group, weights = np.empty_like(rows), np.empty(len(rows))
    row_group[rows] = group
    row_truth = truth[drawn][row_group]
    stands = (truth == row_truth)[rows]
    weights[rows] = stands / run_means(stands, sizes)[group]
    if on_logits:
        logits = _group_logits(scores[rows, 1], sizes, truth[drawn])
        means = 1 / (1 + np.exp(np.column_stack([logits, -logits])))
    else:
        means = run_means(probabilities[rows], sizes)
    return Groups(sizes, means, truth[drawn], predicted[drawn], row_truth, weights, row_group)


def _score_histogram(cells: np.ndarray, scored: Scored, groups: Groups, floor: int) -> Histogram:
    """By the classes as they are shown. A row whose class is hidden counts as the others of its group do."""
    if floor == 1:
        return histogram_of(cells, scored.truth == 1, scored.truth == 0)[0]
    score, random, found = ScoreRanks.of(cells, floor, scored.person()), keyed_random(scored), []
    of_groups = np.bincount(groups.row_group, score.of_rows * groups.weights) / groups.sizes
    ranks = np.where(groups.weights > 0, score.of_rows, of_groups[groups.row_group])
    for shown in np.unique(groups.truth):
        ranked = (rows := np.flatnonzero(groups.row_truth == shown))[np.argsort(ranks[rows], kind="stable")]
        sizes = run_sizes(ranked, floor, scored.people)
        found.append((score.cells_at(run_means(ranks[ranked], sizes), random), sizes * shown, sizes * (1 - shown)))
    return histogram_of(*map(np.concatenate, zip(*found, strict=True)))[0]


def _group_logits(logits: np.ndarray, sizes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each group's mean logit. A group of the rarer class is spread widely, so it is then moved the least that gives
    it its rows' mean rank among the groups of the other class, which is what the AUC counts."""
    starts = np.cumsum(sizes) - sizes
    means = np.add.reduceat(logits, starts) / sizes
    rare = truth == np.bincount(truth, sizes, 2).argmin()
    if not rare.any():
        return means
    marks, cells = np.unique(means[~rare].round(6), return_inverse=True)
    # The places that a logit can have: under the first mark, on it, between it and the next, and so on.
    ranks = np.append(0, np.cumsum(np.repeat(np.bincount(cells, sizes[~rare]) / 2, 2)))
    places = sum(np.searchsorted(marks, logits.round(6), side) for side in ("left", "right"))
    wanted = np.searchsorted((ranks[1:] + ranks[:-1]) / 2, np.add.reduceat(ranks[places], starts) / sizes)
    ends = np.r_[-np.inf, marks, np.inf]
    low, high = ends[(wanted + 1) // 2], ends[wanted // 2 + 1]
    clear = np.minimum(_CLEAR_OF_A_TIE, (high - low) / 2)
    least, most = np.minimum.reduceat(logits, starts), np.maximum.reduceat(logits, starts)
    return np.where(rare, means.clip(low + clear, high - clear).clip(least, most), means)
