"""Names that are paid for: with `epsilon`, a class or a level is named only if its noisy count is clearly above 1."""

import warnings
from collections import Counter
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace

from relayforest.errors import DataError, Notice, listed
from relayforest.limits import MAX_COLUMNS, MAX_LEVELS
from relayforest.packing import require
from relayforest.protocol.messages import Steps, check_floor, check_names
from relayforest.protocol.policy import JobTerms
from relayforest.protocol.row_sums import Noise, Paid
from relayforest.protocol.schema.columns import PublicSchema, class_column
from relayforest.protocol.schema.values import TARGET, count_values
from relayforest.protocol.site import Site
from relayforest.protocol.spending import SHARES, Spending
from relayforest.tables.names import case_twins, merge_names
from relayforest.tables.schema import Feature

_TRIES = 1, 4, 10  # times the share for the classes; each only if many rows are still of no named class


class SelectNames(Paid, frozen=True, eq=False):
    """Names cannot be summed, so each site adds the whole noise by itself. `TARGET` stands for the classes."""

    discloses: ClassVar[str] = "The names of the levels or classes whose count, with noise added, is high."
    reply_type: ClassVar[Any] = list[list[str]]

    columns: tuple[str, ...]
    floor: int
    noise: Noise

    def least_floor(self) -> int:
        return self.floor

    def check(self) -> None:
        check_names(self.columns, "columns", MAX_COLUMNS)
        check_floor(self.floor)
        self.noise.check()

    def answer(self, site: Site) -> list[list[str]]:
        """A person counts by one row, and only if the whole price can be paid.

        The chance of naming what one person alone has is the same share of the job's delta as that price is of the
        allowance, so those chances add up to no more than delta.
        """
        rows, deviation = site.rows, self.noise.deviation
        lengths = np.zeros(rows.features.n_rows)
        lengths[np.unique(site.allowance.people, return_index=True)[1]] = len(self.columns) ** 0.5 / deviation
        counted = (site.allowance.charge(lengths, self.noise.spend_to) == 1) & (lengths > 0)
        chance = site.terms.names_delta * min(1 / (2 * deviation**2 * site.terms.rho), 1 / len(self.columns))
        if chance < 1e-300:
            return [[] for _ in self.columns]
        threshold, named = 1 - deviation * NormalDist().inv_cdf(chance), []
        for name in self.columns:
            column = class_column(rows) if name == TARGET else rows.features[rows.features.find([name])[0]].as_levels()
            counts = column.take(counted).counts()
            held = np.flatnonzero(counts)
            noisy = counts[held] + site.random.normal(0, deviation, len(held))
            named.append(sorted(column.names[level] for level in held[noisy >= max(threshold, self.floor)]))
        return named

    def read_reply(self, stored: list[list[str]]) -> list[list[str]]:
        require(len(stored) == len(self.columns), "its names do not fit the columns")
        for names in stored:
            check_names(names, "levels", MAX_LEVELS, least=0)
        return stored

    @classmethod
    def is_part_of(cls, terms: JobTerms) -> bool:
        return terms.pays_for_names


def _select(spending: Spending, share: float, columns: list[str], floor: int) -> Steps[list[list[str]]]:
    noise = spending.noise("names", share, len(columns) ** 0.5)
    assert noise is not None
    replies = yield from spending.federation.ask_pool(SelectNames(tuple(columns), floor, noise))
    return [sorted(merge_names(lists)) for lists in zip(*replies.values(), strict=True)]


def select_levels(spending: Spending, features: list[Feature], floor: int) -> Steps[list[Feature]]:
    """Give levels to the text features that have none."""
    if not (columns := [feature.name for feature in features if feature.kind == "text" and not feature.levels]):
        return features
    levels = dict(zip(columns, (yield from _select(spending, SHARES["levels"], columns, floor)), strict=True))
    if unnamed := [repr(column) for column in columns if not levels[column]]:
        text = (
            f"No level of {listed(unnamed)} is common enough to be named within the budget, so the model tells none "
            "apart. If the levels are public, list them in a study file."
        )
        warnings.warn(text, Notice, stacklevel=2)
    if spending.federation.simulated and (twinned := [repr(name) for name in columns if case_twins(levels[name])]):
        text = (
            f"Some levels of {listed(twinned)} differ only in case, and with epsilon they are kept apart. If they are "
            "one level, spell them alike, or list the levels in a study file."
        )
        warnings.warn(text, Notice, stacklevel=2)
    return [replace(feature, levels=tuple(levels.get(feature.name, feature.levels))) for feature in features]


def select_classes(spending: Spending, given: PublicSchema, floor: int) -> Steps[tuple[str, ...]]:
    named: Counter[str] = Counter()
    for share in (SHARES["classes"] * times for times in _TRIES):
        named.update((yield from _select(spending, share, [TARGET], floor))[0])
        if given.outcome != "classes":
            break
        tallies = yield from count_values(spending, (SHARES["classes"] + share) / 10, [], tuple(named), first=False)
        if len(named) > 1 and tallies.classes[-1] < max(0.01 * tallies.classes.sum(), 2 * tallies.outcome_deviation):
            break
    if given.outcome == "classes" and len(named) < 2:
        raise DataError(
            "With epsilon, a class is named only if it has many rows, and fewer than two have. Declare the classes as "
            "the label's `levels` in a study file, or raise epsilon."
        )
    if case_twins(list(named)):
        raise DataError(
            "Some classes differ only in case, and with epsilon the rows may not decide whether they are one class. "
            "Spell them alike, or declare the classes as the label's `levels` in a study file."
        )
    return given.among(list(named))
