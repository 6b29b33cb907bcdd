"""Putting a site's test rows into groups that meet the floor.

A site reports groups, never rows: each with one true class, one predicted class and its mean score. So every
count is a number of whole groups, and so is whatever one count leaves of another.
"""

import hashlib
from typing import NamedTuple

import numpy as np

LEAST_RISK = 1e-6  # a forest gives risks of exactly 0 and 1, which have no logit
_CLEAR_OF_A_TIE = 0.03  # in logits: over one step of the grid on which they travel


class Groups(NamedTuple):
    sizes: np.ndarray
    probabilities: np.ndarray  # groups by classes
    truth: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray  # for each row, how many it stands for: 1, unless its group mixes true classes


def group_rows(probabilities: np.ndarray, truth: np.ndarray, predicted: np.ndarray, floor: int) -> Groups:
    """Runs of rows with neighbouring scores, within one cell of the confusion table where it meets the floor.

    Needs at least `floor` rows. Where a group has to mix cells, it takes the classes of a member drawn at random,
    so that every count is right on average.
    """
    if floor == 1:
        return Groups(np.ones(len(truth), np.int64), probabilities, truth, predicted, np.ones(len(truth)))
    # The mean of a group's risks would lift its worst-placed rows, and flatter the AUC and the calibration slope.
    # With more classes the runs are not in the order of every risk, and the mean of the logits would be far too low.
    on_logits = probabilities.shape[1] == 2
    scores, runs = logit(probabilities) if on_logits else probabilities, []
    for same_class in split_rows(np.arange(len(truth)), truth, scores, floor):
        for cell in split_rows(same_class, predicted, scores, floor):
            ranked = cell[np.argsort(probabilities[cell, truth[cell[0]]], kind="stable")]
            n_runs = len(cell) // floor
            runs.append((ranked, np.diff(np.arange(n_runs + 1) * len(cell) // n_runs)))
    rows, sizes = map(np.concatenate, zip(*runs, strict=True))
    group, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
    wrong = truth != predicted
    rows = rows[np.lexsort((wrong[rows], group))]

    # Systematic sampling: what one group rounds its errors up by, the next ones round theirs down by.
    wrong_shares = np.add.reduceat(wrong[rows], starts) / sizes
    phases = (_keyed_draw(probabilities, truth) + np.cumsum(wrong_shares) - wrong_shares) % 1
    drawn = rows[starts + (phases * sizes).astype(np.int64)]

    stands = truth[rows] == truth[drawn][group]
    weights = np.empty(len(rows))
    weights[rows] = stands * (sizes / np.add.reduceat(stands, starts))[group]
    if on_logits:
        logits = _group_logits(scores[rows, 1], sizes, truth[drawn])
        means = 1 / (1 + np.exp(np.column_stack([logits, -logits])))
    else:
        means = np.add.reduceat(probabilities[rows], starts) / sizes[:, None]
    return Groups(sizes, means, truth[drawn], predicted[drawn], weights)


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


def logit(risks: np.ndarray) -> np.ndarray:
    risks = np.clip(risks, LEAST_RISK, 1 - LEAST_RISK)
    return np.log(risks / (1 - risks))


def split_rows(rows: np.ndarray, keys: np.ndarray, scores: np.ndarray, floor: int) -> list[np.ndarray]:
    """At least `floor` rows, split by key. Keys with too few share one part, which the nearest rows top up."""
    rows = rows[np.argsort(keys[rows], kind="stable")]
    parts = np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1)
    large = [part for part in parts if len(part) >= floor]
    if len(large) == len(parts):
        return parts
    pool = np.concatenate([part for part in parts if len(part) < floor])
    if (lacking := floor - len(pool)) > 0:
        centre = scores[pool].mean(axis=0)
        distances = [np.abs(scores[part] - centre).sum(axis=1) for part in large]
        nearest = int(np.argmin([distance.min() for distance in distances]))
        donor = large.pop(nearest)[np.argsort(distances[nearest], kind="stable")]
        if len(donor) - lacking >= floor:
            large.append(donor[lacking:])
            donor = donor[:lacking]
        pool = np.concatenate([pool, donor])
    return [*large, pool]


def _keyed_draw(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Uniform on [0, 1) and fixed by the rows: nobody else can replay it, and asking twice averages nothing out."""
    digest = hashlib.sha256(probabilities.tobytes() + truth.tobytes()).digest()
    return int.from_bytes(digest[:4]) / 2**32
