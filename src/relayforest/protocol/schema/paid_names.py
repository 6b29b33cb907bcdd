"""Private set union: a level that no study declares is named only if its noisy count passes a threshold."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, ClassVar

import msgspec
import numpy as np
from msgspec.structs import replace

from relayforest.data.conventions import Convention, Conventions
from relayforest.data.histogram import TARGET
from relayforest.data.names import case_twins, merge_names
from relayforest.data.rows import Rows
from relayforest.data.table import Levels
from relayforest.errors import DataError, listed, notice
from relayforest.limits import MAX_COLUMNS, MAX_LEVELS
from relayforest.packing import require
from relayforest.protocol.messages import Steps, check_floor, check_names
from relayforest.protocol.policy import JobTerms, Subject
from relayforest.protocol.row_sums import Noise, Paid
from relayforest.protocol.schema.columns import Agreed, conventions_of, merge_spellings
from relayforest.protocol.schema.values import count_values
from relayforest.protocol.site import Site
from relayforest.protocol.spending import SHARES, Spending
from relayforest.study.public import PublicSchema

_TRIES = 1, 4, 10  # multiples of the classes' budget share, tried while many rows have no named class


class Selected(msgspec.Struct, frozen=True):
    names: list[list[str]]  # for each column
    codes: tuple[Convention, ...] = ()  # those names' codes in a file of SPSS, Stata or SAS


class SelectNames(Paid, frozen=True, eq=False):
    """Names cannot be summed, so each site adds the whole noise by itself. `TARGET` stands for the classes."""

    discloses: ClassVar[str] = "The categories, of a column or of the outcome, whose count with noise added is high."
    subjects: ClassVar[tuple[Subject, ...]] = "model", "cohort"
    reply_type: ClassVar[Any] = Selected

    columns: tuple[str, ...]
    floor: int
    noise: Noise

    def least_floor(self) -> int:
        return self.floor

    def check(self) -> None:
        check_names(self.columns, "columns", MAX_COLUMNS)
        check_floor(self.floor)
        self.noise.check()

    def answer(self, site: Site) -> Selected:
        """One row of each person is counted, and only if their allowance covers its whole cost."""
        rows, sigma, people = site.rows, self.noise.sigma, site.allowance.people
        order = np.arange(len(people)) if rows.ids is None else site.random.permutation(len(people))
        norms = np.zeros(len(people))
        norms[order[np.unique(people[order], return_index=True)[1]]] = len(self.columns) ** 0.5 / sigma
        counted = (site.allowance.charge(norms, self.noise.spend_to) == 1) & (norms > 0)
        least, named = max(threshold(site.terms, sigma, len(self.columns)), self.floor), []
        for name in self.columns:
            column = named_column(name, rows)
            counts = column.take(counted).counts()
            held = np.flatnonzero(counts)
            noisy = counts[held] + site.random.normal(0, sigma, len(held))
            names = sorted(column.names[level] for level in held[noisy >= least])
            if site.terms.simulated and not site.terms.has_epsilon:
                names = merge_spellings(names, site, partial(named_column, name), self.floor)
            named.append(names)
        return Selected(named, _codes(site, self.columns, named))

    def read_reply(self, stored: Selected) -> Selected:
        require(len(stored.names) == len(self.columns), "its names do not fit the columns")
        for names in stored.names:
            check_names(names, "levels", MAX_LEVELS, least=0)
        return stored


def threshold(terms: JobTerms, sigma: float, n_columns: int) -> float:
    """The noisy count at which a name is released.

    The chance of naming what one person alone has is the same share of the job's delta as the cost is of the
    allowance, so those chances add up to no more than delta.
    """
    chance = terms.names_delta * min(1 / (2 * sigma**2 * terms.rho), 1 / n_columns)
    return np.inf if chance < 1e-300 else 1 - sigma * NormalDist().inv_cdf(chance)


def people_for_a_level(terms: JobTerms, n_columns: int) -> int:
    """The number of people at which a level of one of these columns is named half of the time."""
    return round(threshold(terms, (n_columns / (2 * terms.rho * SHARES["levels"])) ** 0.5, n_columns))


def named_column(name: str, rows: Rows) -> Levels:
    return rows.labels.classes() if name == TARGET else next(rows.features.levels_of([name]))


def _codes(site: Site, columns: Sequence[str], named: Sequence[Sequence[str]]) -> tuple[Convention, ...]:
    levels = {column.casefold(): set(names) for column, names in zip(columns, named, strict=True)}
    files = [member.rows for member in site.members if member.rows.features.conventions]
    shown = {one for rows in files for one in conventions_of(rows, 1).known if one.topic == "code"}
    return tuple(sorted(one for one in shown if one.meaning in levels.get(one.column, ())))


def select_names(spending: Spending, share: float, columns: list[str], floor: int) -> Steps[Selected]:
    federation, noise = spending.federation, spending.noise("names", share, len(columns) ** 0.5)
    assert noise is not None
    request = SelectNames(tuple(columns), floor, noise)
    if federation.pools_names:
        return (yield from federation.ask_pool(request))
    replies = (yield from federation.ask_all(request)).values()
    names = [merge_names(lists) for lists in zip(*(reply.names for reply in replies), strict=True)]
    return Selected(names, tuple(code for reply in replies for code in reply.codes))


def select_levels(spending: Spending, agreed: Agreed, floor: int) -> Steps[Agreed]:
    """Give levels to the text features that have none."""
    if not (columns := [one.name for one in agreed.features if one.kind == "text" and not one.levels]):
        return agreed
    selected = yield from select_names(spending, SHARES["levels"], columns, floor)
    levels = dict(zip(columns, map(sorted, selected.names), strict=True))
    terms, unnamed = spending.federation.terms, [repr(column) for column in columns if not levels[column]]
    if unnamed and not terms.simulated:  # a simulation gives a fuller notice
        notice(
            f"No level of {listed(unnamed)} is common enough at one site to be named within the budget, so the model "
            "tells none apart. If the levels are public, list them in a study file."
        )
    if terms.simulated and terms.has_epsilon and (twinned := [repr(one) for one in columns if case_twins(levels[one])]):
        notice(
            f"Some levels of {listed(twinned)} differ only in case, and with epsilon they are kept apart. If they are "
            "one level, spell them alike, or list the levels in a study file."
        )
    return agreed._replace(
        features=[replace(one, levels=tuple(levels.get(one.name, one.levels))) for one in agreed.features],
        conventions=Conventions(tuple(sorted({*agreed.conventions.known, *selected.codes}))),
    )


def select_classes(spending: Spending, given: PublicSchema, floor: int) -> Steps[tuple[str, ...]]:
    named: Counter[str] = Counter()
    for share in (SHARES["classes"] * times for times in _TRIES):
        named.update((yield from select_names(spending, share, [TARGET], floor)).names[0])
        if not given.kind.predicts_classes:
            break
        totals = yield from count_values(spending, (SHARES["classes"] + share) / 10, [], tuple(named), first=False)
        if len(named) > 1 and totals.classes[-1] < max(0.01 * totals.classes.sum(), 2 * totals.outcome_sigma):
            break
    if given.kind.predicts_classes and len(named) < 2:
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
