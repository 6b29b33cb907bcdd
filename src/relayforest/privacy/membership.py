"""The membership test: how well a model's scores tell its training rows from others.

A row's score is the probability that the model gives its true class. A model tends to be surer of rows that it saw.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from relayforest.forest.forest import Forest
from relayforest.metrics.curves import Histogram, area_under_roc
from relayforest.metrics.intervals import Z_95
from relayforest.metrics.results import Estimate
from relayforest.metrics.rows import score_parts
from relayforest.metrics.scored import Scored
from relayforest.tables.rows import Rows
from relayforest.theory import binomial_interval
from relayforest.threads import ONE_THREAD, Workers

FALSE_POSITIVE_RATE = 0.01


class Leak(msgspec.Struct, frozen=True):
    """The figures are None unless there are both members and others."""

    members: int
    others: int
    auc: Estimate | None = None  # 0.5 is chance
    true_positives: Estimate | None = None  # the members found while 1% of the others are taken for members


class Audit(msgspec.Struct, frozen=True):
    overall: Leak
    classes: dict[str, Leak]


def audit_rows(forest: Forest, members: Sequence[Rows], others: Sequence[Rows], workers: Workers = ONE_THREAD) -> Audit:
    """From rows that trained the forest, and rows of the same population that did not."""
    (inside, inside_class), (outside, outside_class) = (_scores(forest, parts, workers) for parts in (members, others))
    by_class = {
        name: leak_of(inside[inside_class == place], outside[outside_class == place])
        for place, name in enumerate(forest.schema.classes)
    }
    return Audit(leak_of(inside, outside), by_class)


def _scores(forest: Forest, parts: Sequence[Rows], workers: Workers) -> tuple[np.ndarray, np.ndarray]:
    probabilities, truth = Scored.join(score_parts([forest] * len(parts), parts, workers))[:2]
    return probabilities[np.arange(len(truth)), truth], truth


def leak_of(members: np.ndarray, others: np.ndarray) -> Leak:
    """From the scores of such rows."""
    scores, places = np.unique(np.concatenate([members, others]), return_inverse=True)
    counts = (np.bincount(part, minlength=len(scores)) for part in np.split(places, [len(members)]))
    histogram = Histogram(scores, *counts)
    if (area := area_under_roc(histogram)) is None:
        return Leak(len(members), len(others))
    auc, margin = area[0], Z_95 * area[1]
    interval = Estimate(auc, max(auc - margin, 0.0), min(auc + margin, 1.0))
    return Leak(len(members), len(others), interval, _true_positives(histogram))


def _true_positives(histogram: Histogram) -> Estimate:
    """The threshold is as uncertain as the share above it, so the interval allows for both, at 97.5% each."""
    found, accused = (np.append(0, np.cumsum(counts[::-1])) for counts in histogram[1:])
    n_members, n_others = int(found[-1]), int(accused[-1])
    fewest, most = binomial_interval(round(FALSE_POSITIVE_RATE * n_others), n_others, 0.025)
    # Along a run of tied scores the attacker can only guess, which the straight line stands for.
    low, middle, high = np.interp(np.array([fewest, FALSE_POSITIVE_RATE, most]) * n_others, accused, found)
    return Estimate(
        float(middle / n_members),
        binomial_interval(int(low), n_members, 0.025)[0],
        binomial_interval(int(np.ceil(high)), n_members, 0.025)[1],
    )
