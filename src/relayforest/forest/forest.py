"""A trained forest, and how it turns rows into probabilities and classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from relayforest.errors import ModelFileError
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.votes import Votes
from relayforest.packing import pack, unpack
from relayforest.settings import Settings
from relayforest.tables.binning import bin_rows
from relayforest.tables.rules import NO_RULES, RULES, ColumnRules, count_breaches, notice_breaches
from relayforest.tables.schema import Schema
from relayforest.tables.table import Numbers, Table
from relayforest.threads import ONE_THREAD, Workers
from relayforest.trees.nodes import Trees
from relayforest.trees.route import Binned
from relayforest.trees.vote import LeafValues, add_votes, leaf_values_of

Section = TypeVar("Section")

LOST_SITES = "lost sites"  # the section that names the sites that did not stay to the end of training

_LEAST_VISITS = 20_000  # of a row to a tree, that are worth another thread
_SHARE_BYTES = 600_000  # of rows and their totals, which stay in the cache while every tree passes over them


@dataclass(frozen=True, eq=False)
class Forest:
    schema: Schema
    trees: Trees
    votes: Votes
    class_scale: np.ndarray  # float64: multiplies each class's total of votes
    n_sites: int
    settings: Settings
    power: float = 1.0  # to which the scaled totals are raised: a contrast leaves them too close together
    sections: Mapping[str, bytes] = field(default_factory=dict)  # optional parts, each packed by itself

    def section(self, name: str, kind: type[Section]) -> Section | None:
        try:
            return unpack(self.sections[name], kind) if name in self.sections else None
        except ValueError as error:
            raise ModelFileError(f"The model's section {name!r} is damaged: {error}.") from None

    def with_section(self, name: str, value: object) -> Self:
        return replace(self, sections={**self.sections, name: pack(value)})

    def without_sections(self, *names: str) -> Self:
        return replace(self, sections={name: value for name, value in self.sections.items() if name not in names})

    @cached_property
    def rules(self) -> ColumnRules:
        """What the study said about the columns. False if there was none."""
        return self.section(RULES, ColumnRules) or NO_RULES

    def with_rules(self, rules: ColumnRules) -> Self:
        return self.with_section(RULES, rules.for_model(self.schema)) if rules else self

    @cached_property
    def calibration(self) -> Calibration | None:
        return self.section(CALIBRATION, Calibration)

    @cached_property
    def leaf_values(self) -> LeafValues:
        return leaf_values_of(
            self.trees, len(self.schema.classes), self.votes.bounds(), self.votes.classes, self.votes.values
        )

    @cached_property
    def prior(self) -> np.ndarray:
        """The votes for a row on which every tree abstains: all of the forest's."""
        totals = np.bincount(self.votes.classes, self.votes.values, len(self.schema.classes))
        return totals if totals @ self.class_scale > 0 else np.ones(len(totals))

    def bin(self, rows: Table | np.ndarray, workers: Workers = ONE_THREAD, *, quiet: bool = False) -> Binned:
        if self.rules:
            rows = self.rules.apply(rows if isinstance(rows, Table) else self._table_of(rows))
            if not quiet:
                notice_breaches(count_breaches(self.rules.breaches(rows)))
        return bin_rows(self.schema, rows, workers, oblique=self.settings.oblique > 0, quiet=quiet)

    def _table_of(self, matrix: np.ndarray) -> Table:
        return Table(dict(zip(self.schema.names, map(Numbers, matrix.T), strict=True)), len(matrix), "X")

    def vote_totals(self, rows: Binned, workers: Workers = ONE_THREAD) -> np.ndarray:
        """Each row's votes for each class, summed over the trees."""
        totals, n_trees, leaf_values = (
            np.zeros((rows.n_rows, len(self.schema.classes))),
            len(self.trees),
            self.leaf_values,
        )
        most_rows = max(_SHARE_BYTES // (min(len(rows.bins), 64) + 8 * totals.shape[1]), 2048)
        workers.map(
            lambda part: add_votes(self.trees.layout, leaf_values, rows, part.start, part.stop, totals),
            workers.shares(rows.n_rows, n_trees, _LEAST_VISITS, most_rows * n_trees),
        )
        return totals

    def probabilities_of(self, totals: np.ndarray) -> np.ndarray:
        """The one way from totals of votes to probabilities."""
        scaled = totals * self.class_scale
        scaled[~scaled.any(axis=1)] = self.prior * self.class_scale
        if self.power != 1:
            scaled **= self.power
        scaled /= scaled.sum(axis=1, keepdims=True)
        return scaled if self.calibration is None else self.calibration.apply(scaled)

    def probabilities(self, rows: Table | np.ndarray | Binned, workers: Workers = ONE_THREAD) -> np.ndarray:
        binned = rows if isinstance(rows, Binned) else self.bin(rows, workers)
        return self.probabilities_of(self.vote_totals(binned, workers))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The position of each row's predicted class."""
        return probabilities.argmax(axis=1) if self.calibration is None else self.calibration.decide(probabilities)
