"""Groups that meet the floor, for rows with a time and several risks.

Plain means over a group would average the noise out of the link between risk and time, and flatter the C-index. So the
times, and each risk, are averaged by themselves, over runs of neighbouring values. A group takes the runs that stand
where one of its members, drawn at random, stands among the other groups' members.
"""

from typing import NamedTuple

import numpy as np

from relayforest.metrics.groups import keyed_random, run_means, run_sizes, split_rows
from relayforest.metrics.marks import is_doubtful
from relayforest.metrics.score_ranks import ScoreRanks
from relayforest.metrics.scored import Scored

_LEAST_RUNS = 3  # between two horizons, or else those rows join others: a few means hide how the risks vary


class SurvivalGroups(NamedTuple):
    sizes: np.ndarray
    causes: np.ndarray
    cells: np.ndarray  # groups by columns: each stands for at least `floor` people
    shown: np.ndarray  # the rows whose group has their own cause


def survival_groups(
    scored: Scored, cells: np.ndarray, horizons: np.ndarray, floor: int, score: ScoreRanks | None = None
) -> SurvivalGroups:
    """`cells` has each row's cell of time, and then of each risk. `horizons` are cells of time.

    An existing `score` gives the groups a last column of cells.
    """
    random, people, causes = keyed_random(scored), scored.people, scored.truth
    is_censored = causes == 0
    spans, ends = _spans(cells[:, 0], causes, horizons), np.r_[-1, horizons, cells[:, 0].max() + 1]
    nearness = cells[:, :2] / np.maximum(cells[:, :2].std(axis=0), 1)
    found = []
    for same_cause in split_rows(np.arange(len(cells)), causes, nearness, floor, people):
        least = min(_LEAST_RUNS * floor, scored.n_people(same_cause))
        for part in split_rows(same_cause, spans, nearness, least, people):
            ranked = part[np.lexsort((cells[part, 1], spans[part], causes[part]))]
            sizes = run_sizes(ranked, floor, people)
            drawn = ranked[np.cumsum(sizes) - 1 - (random.random() * sizes).astype(np.int64)]
            columns = []
            for at, column in enumerate(cells.T):
                means = _run_means(column[part], part, floor, people, is_risk=at > 0)
                columns.append(_matched(np.rint(means).astype(np.int64), column[drawn], sizes, random))
            if score:
                means = _run_means(score.of_rows[part], part, floor, people, is_risk=True)
                columns.append(score.cells_at(_matched(means, score.of_rows[drawn], sizes, random), random))
            # A group that mixes rows from both sides of a horizon is shown on the side of its drawn member.
            first, last = (ends[spans[drawn] + side] - is_censored[drawn] for side in (0, 1))
            columns[0] = columns[0].clip(first + 1, last)
            shown = ranked[causes[ranked] == np.repeat(causes[drawn], sizes)]
            found.append((sizes, causes[drawn], np.column_stack(columns), shown))
    return SurvivalGroups(*map(np.concatenate, zip(*found, strict=True)))


def survival_doubts(scored: Scored, steps: np.ndarray, horizons: np.ndarray, n_endings: int, floor: int) -> list[bool]:
    """Whether the groups may mix endings; the events on both sides of a horizon; and any rows on both sides of one."""
    n_spans = len(horizons) + 1
    keys, least = scored.truth * n_spans + _spans(steps, scored.truth, horizons), _LEAST_RUNS * floor
    endings = is_doubtful(scored.truth, n_endings, scored, floor)
    events, rows = (is_doubtful(keys, n_endings * n_spans, scored, least, first) for first in (n_spans, 0))
    return [endings, endings or events, rows]


def _spans(steps: np.ndarray, causes: np.ndarray, horizons: np.ndarray) -> np.ndarray:
    """How many horizons each row outlives. A censored row outlives one in its own cell."""
    return np.searchsorted(horizons, steps + (causes == 0))


def _matched(means: np.ndarray, drawn: np.ndarray, sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each group, the one of the rising `means` that stands where its member's value does among those `drawn`."""
    order = np.lexsort((random.random(len(drawn)), drawn))
    return means[np.cumsum(sizes[order]) - 1 - sizes[order] // 2][np.argsort(order)]


def _run_means(cells: np.ndarray, rows: np.ndarray, floor: int, people: np.ndarray | None, is_risk: bool) -> np.ndarray:
    """The cells in rising order, each replaced by its run's mean.

    Means vary less than the rows, which would flatter the AUC, so those of risks are stretched to the rows' variance.
    """
    order = np.argsort(cells, kind="stable")
    runs = run_sizes(rows[order], floor, people)
    means = np.repeat(run_means(cells[order], runs), runs)
    if is_risk and np.ptp(means) > 0:
        means = means.mean() + (means - means.mean()) * cells.std() / means.std()
    return means
