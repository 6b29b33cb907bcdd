"""Rows with a model's predictions, as plain arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Scored(NamedTuple):
    """The outcome's evaluator says what the columns of `predictions` and the values of `truth` are."""

    predictions: np.ndarray  # rows by columns
    truth: np.ndarray
    predicted: np.ndarray | None = None  # the class decided on; by default the likeliest
    times: np.ndarray | None = None
    people: np.ndarray | None = None  # a number for each row's person; None where each row is a person
    linear: "Scored | None" = None  # the same rows, scored by the model's regression
    against: np.ndarray | None = None  # each row's existing score; NaN where it has none

    @classmethod
    def join(cls, parts: Sequence["Scored"]) -> "Scored":
        """No person may be in two parts."""
        if len(parts) == 1:
            return parts[0]
        arrays = [
            None if same[0] is None else np.concatenate(same) for same in zip(*(p[:4] for p in parts), strict=True)
        ]
        people = None
        if any(part.people is not None for part in parts):
            people = np.concatenate([part.person() * len(parts) + at for at, part in enumerate(parts)])
        linear = [part.linear for part in parts if part.linear]
        scores = [part.against for part in parts if part.against is not None]
        against = np.concatenate(scores) if len(scores) == len(parts) else None
        return cls._make([*arrays, people, cls.join(linear) if len(linear) == len(parts) else None, against])

    def take(self, rows: np.ndarray) -> "Scored":
        arrays = (None if values is None else values[rows] for values in self[:5])
        against = None if self.against is None else self.against[rows]
        return Scored._make([*arrays, self.linear and self.linear.take(rows), against])

    def has_score(self) -> np.ndarray:
        """For each row, whether it has an existing score."""
        return np.zeros(len(self.truth), bool) if self.against is None else ~np.isnan(self.against)

    def person(self) -> np.ndarray:
        return np.arange(len(self.truth)) if self.people is None else self.people

    def n_people(self, rows: np.ndarray | slice = slice(None)) -> int:
        return len(self.truth[rows] if self.people is None else np.unique(self.people[rows]))

    def decided(self) -> np.ndarray:
        return self.predictions.argmax(axis=1) if self.predicted is None else self.predicted
