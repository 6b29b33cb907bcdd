"""Paired tests of what models give away about single people.

Two models are trained on one table, which differs for a tenth of its people. In the label test each of them has one
outcome in the first model and another in the second; in the membership test each is in one model only. A coin decides
which model gets which. A reader who knows all other rows then guesses each coin: once from the two models' predictions,
and once from their leaves, with no look at the votes.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relayforest.data.people import person_numbers
from relayforest.data.pooling import pool
from relayforest.data.rows import Rows
from relayforest.data.table import Labels
from relayforest.errors import DataError, Notice, SettingsError
from relayforest.metrics.results import Estimate
from relayforest.outcomes.kind import OutcomeKind
from relayforest.outcomes.labels import LabelReader
from relayforest.runtime.local import train
from relayforest.settings import Settings, is_whole
from relayforest.study.public import PublicSchema
from relayforest.theory import binomial_interval
from relayforest.threads import ONE_THREAD, Workers
from relayforest.trees.route import leaves

READERS = "labels from predictions", "labels from leaves", "membership from predictions", "membership from leaves"
MAX_REPEATS = 10  # each probes another tenth of the people
_ENOUGH_PEOPLE, _LEAST_PEOPLE = 1000, 30


class Seen(NamedTuple):
    """What a model shows of some rows."""

    predictions: np.ndarray  # rows by `labels.names`; or one column with the number or the risk
    leaves: np.ndarray  # trees by rows


class Reading(NamedTuple):
    reader: str
    right: Estimate  # the share of right guesses, from 0.5 to 1. The four readers' intervals hold together at 95%
    people: int


Trainer = Callable[[Mapping[str, Rows], Rows, int], Seen]  # from the sites' rows, the rows to show, and a seed


def trainer(settings: Settings, given: PublicSchema, workers: Workers = ONE_THREAD) -> Trainer:
    def seen(parts: Mapping[str, Rows], shown: Rows, seed: int) -> Seen:
        forest = train(parts, replace(settings, random_state=seed), given, workers, names_by_site=True)
        rows = forest.bin(shown.features, workers, quiet=True)
        predictions = (predicted := forest.predicted(rows, workers)).values
        if forest.kind.predicts_classes:
            predictions = predicted.by_class(predictions, shown.labels.classes().names)
        return Seen(predictions, leaves(forest.trees, rows))

    return seen


def paired_tests(
    parts: Mapping[str, Rows],
    kind: OutcomeKind,
    fit: Trainer,
    random: np.random.Generator,
    repeats: int | None = None,
    progress: Callable[[float, float, str], None] | None = None,
) -> list[Reading]:
    """The worst reading first. A repeat trains four models; by default there are enough to probe 1,000 people."""
    rows = pool(list(parts.values()))
    sites = np.repeat(np.arange(len(parts)), [part.features.n_rows for part in parts.values()])
    people = person_numbers(rows)
    if (n_people := int(people.max(initial=-1)) + 1) < _LEAST_PEOPLE:
        raise DataError(f"An audit needs the rows of at least {_LEAST_PEOPLE} people, and there are {n_people}.")
    repeats = min(-(-_ENOUGH_PEOPLE * MAX_REPEATS // n_people), MAX_REPEATS) if repeats is None else repeats
    if not is_whole(repeats, 1, MAX_REPEATS):
        raise SettingsError(f"The repeats must be a whole number from 1 to {MAX_REPEATS}, not {repeats!r}.")
    tenths, coins = random.permutation(n_people) % MAX_REPEATS, random.random(n_people) < 0.5

    def seen(labels: Labels, kept: np.ndarray) -> Seen:
        own, places = rows._replace(labels=labels), np.flatnonzero(kept)
        shares = zip(parts, np.split(places, np.searchsorted(sites[places], np.arange(1, len(parts)))), strict=True)
        found = fit({name: own.take(at, name) for name, at in shares if len(at)}, rows, int(random.integers(2**63)))
        warnings.simplefilter("ignore", Notice)  # the first model has given them
        return found

    evidence = np.zeros((len(READERS), n_people))
    with warnings.catch_warnings():
        for repeat in range(repeats):
            probed = tenths[people] == repeat
            for reader, leaning in enumerate(_leanings(kind.reader, rows.labels, probed, coins[people], seen, random)):
                evidence[reader] += np.bincount(people[probed], leaning, n_people)
                if progress:
                    progress(repeat + (reader + 1) / len(READERS), repeats, f"Repeat {repeat + 1} of {repeats}")
    asked = tenths < repeats
    readings = (_reading(name, each[asked], coins[asked]) for name, each in zip(READERS, evidence, strict=True))
    return sorted(readings, key=lambda reading: -reading.right.value)


def _leanings(
    outcome: LabelReader,
    labels: Labels,
    probed: np.ndarray,
    heads: np.ndarray,
    seen: Callable[[Labels, np.ndarray], Seen],
    random: np.random.Generator,
) -> Iterator[np.ndarray]:
    """For each of `READERS`, a number for each probed row that is above 0 where the reader guesses heads."""
    n_rows, known, (choices, one, other) = len(probed), ~probed, outcome.contrasts(labels, random)
    values, own = outcome.responses(choices, n_rows), np.arange(n_rows)

    def contrast(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Without what moves all rows alike, such as another baseline hazard."""
        return (first - second)[probed] - (first - second)[probed].mean(axis=0)

    def mates(model: Seen) -> tuple[np.ndarray, np.ndarray]:
        return leaf_mates(model.leaves, known, values[:n_rows])

    sides, everyone = (heads, ~heads), np.ones(n_rows, bool)
    first, second = (seen(choices.take(np.where(known, own, np.where(side, one, other))), everyone) for side in sides)
    pull = values[one[probed]] - values[other[probed]]
    yield (contrast(first.predictions, second.predictions) * pull).sum(axis=1)
    yield (contrast(mates(first)[0], mates(second)[0]) * pull).sum(axis=1)

    first, second = (seen(labels, known | side) for side in sides)
    pull = outcome.residuals(labels, values[:n_rows], (first.predictions + second.predictions) / 2)[probed]
    yield (contrast(first.predictions, second.predictions) * pull).sum(axis=1)
    yield contrast(mates(first)[1], mates(second)[1])


def leaf_mates(leaves: np.ndarray, known: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, averaged over the trees: the mean values of the known rows in its leaf, and one over their number.

    Splits that chase a row put it among rows like it, and in a leaf that few others reach.
    """
    means, sparseness, typical = np.zeros(values.shape), np.zeros(len(values)), values[known].mean(axis=0)
    for leaf in leaves:
        counts = 1 + np.bincount(leaf, known)
        totals = np.column_stack([np.bincount(leaf, known * column) for column in values.T])
        means += ((totals + typical) / counts[:, None])[leaf]
        sparseness += 1 / counts[leaf]
    return means / len(leaves), sparseness / len(leaves)


def _reading(reader: str, evidence: np.ndarray, heads: np.ndarray) -> Reading:
    """A reader who is always wrong knows as much as one who is always right."""
    n_right = np.where(evidence == 0, 0.5, (evidence > 0) == heads).sum()
    n_right = max(n_right, len(heads) - n_right)
    low, high = binomial_interval(round(n_right), len(heads), 0.05 / len(READERS))
    return Reading(reader, Estimate(float(n_right / len(heads)), max(low, 0.5), high), len(heads))
