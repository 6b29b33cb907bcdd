"""Agreeing on the columns, their levels and the classes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from relayforest.data.absent import lacked, shared_columns
from relayforest.data.binning import KIND_WORDS, stack_numbers
from relayforest.data.checks import check_class_count
from relayforest.data.conventions import NO_CONVENTIONS, Convention, Conventions, merged, shown_by
from relayforest.data.names import case_twins, match_names, merge_names
from relayforest.data.people import count_people, person_numbers
from relayforest.data.rows import Rows
from relayforest.data.schema import Feature
from relayforest.data.table import Kind, Levels
from relayforest.data.units import DURATIONS, agreed_unit
from relayforest.errors import DataError, notice
from relayforest.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS, MAX_UNIT_LENGTH
from relayforest.packing import require
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request, Steps, check_floor, check_names
from relayforest.protocol.policy import Basis, Subject
from relayforest.protocol.site import Site
from relayforest.study.public import PublicSchema
from relayforest.study.rules import ColumnRules

_MAX_SINGLETON_CLASSES = 25
_HEAD_ROWS = 32  # These first rows usually show that a column has enough values, which saves counting all.


class Described(msgspec.Struct, frozen=True, array_like=True, gc=False):
    name: str
    kind: Kind | None  # None where every cell is missing
    levels: tuple[str, ...] = ()
    written_in: str = ""  # the unit of a column of durations


class Description(msgspec.Struct, frozen=True):
    """With no columns, the site has too few rows to take part."""

    columns: tuple[Described, ...] = ()
    classes: tuple[str, ...] = ()
    weighted: bool = False
    conventions: Conventions = NO_CONVENTIONS
    unit: str = ""  # of the outcome


class Describe(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The names and types of the columns, and how the file writes its numbers, units, dates and missing values, "
        "such as with a decimal comma. If the outcome has categories, those that meet the minimum cell size. An exact "
        "job also gets the rarer ones, and the columns' levels that meet the minimum cell size."
    )
    basis: ClassVar[Basis] = "names"
    subjects: ClassVar[tuple[Subject, ...]] = "model", "cohort"
    reply_type: ClassVar[Any] = Description

    least_rows: int
    floor: int  # for naming a level
    name_classes: bool

    def least_floor(self) -> int:
        return min(self.least_rows, self.floor)

    def answer(self, site: Site) -> Description:
        rows, least, floor = site.rows, site.naming_floor(self.least_rows), site.naming_floor(self.floor)
        if count_people(rows)[0] < least:
            return Description()
        is_exact = not site.policy.objection("exact", site.terms)
        columns = tuple(_described(rows, least, floor if is_exact else None))
        classes = _class_names(rows, 1 if is_exact else floor, site.terms.simulated) if self.name_classes else ()
        conventions = conventions_of(rows, 1 if is_exact and least == 1 else floor, by_person=not is_exact)
        if not is_exact:  # a value label is a level's name
            conventions = Conventions(tuple(one for one in conventions.known if one.topic != "code"))
        return Description(columns, classes, is_exact and rows.weights is not None, conventions, rows.labels.unit)

    def check(self) -> None:
        check_floor(self.least_rows)
        check_floor(self.floor)

    def read_reply(self, stored: Description) -> Description:
        check_names([column.name for column in stored.columns], "columns", MAX_COLUMNS, least=0)
        check_names(stored.classes, "classes", MAX_CLASSES, least=0)
        require(len(stored.unit) <= MAX_UNIT_LENGTH, "its unit is too long")
        for column in stored.columns:
            require(not column.written_in or column.written_in in DURATIONS, "a column's unit is not known")
            check_names(column.levels, "levels", MAX_LEVELS, least=0)
        return stored


def conventions_of(rows: Rows, floor: int, *, by_person: bool = True) -> Conventions:
    """The conventions that `floor` cells show. With `by_person`, those must be the cells of `floor` people."""
    most_rows = int(np.bincount(person_numbers(rows)).max(initial=1)) if by_person and rows.ids is not None else 1
    return shown_by(rows.features.conventions, floor * most_rows, rows.features.names)


def _described(rows: Rows, least: int, floor: int | None) -> Iterator[Described]:
    """A column in which too few people have a value is reported as empty. Without a `floor`, no level is named."""
    table = rows.features
    numbers = [name for name, stored in table.stored.items() if not isinstance(stored, Levels)]
    head = stack_numbers(table.take(np.arange(min(_HEAD_ROWS, table.n_rows))), numbers)
    filled = set(compress(numbers, ((head == head).sum(axis=1) >= least).tolist())) if rows.ids is None else ()
    for name, stored in table.stored.items():
        if isinstance(stored, Levels):
            counts = count_people(rows, table[name].as_levels().codes, len(stored.names))
            levels = sorted(stored.names[level] for level in np.flatnonzero(counts >= floor)) if floor else []
            yield Described(name, "text" if counts.sum() >= least else None, tuple(levels))
        elif name in filled or count_people(rows, -table[name].missing().astype(np.int64))[0] >= least:
            yield Described(name, stored.kind, (), stored.written_in if stored.unit else "")
        else:
            yield Described(name, None)


def _class_names(rows: Rows, least: int, may_refuse: bool) -> tuple[str, ...]:
    """A real site raises no error about single rows here, since the error would reveal them."""
    labels = rows.labels.classes()
    counts = count_people(rows, labels.codes, len(labels.names))
    if may_refuse and np.count_nonzero(counts == 1) > max(_MAX_SINGLETON_CLASSES, counts.sum() / 2):
        raise DataError(
            f"Most rows of {rows.features.source} have a label of their own, as IDs or measurements do. "
            "Name a column of classes as the label, or a number to predict with --target."
        )
    named = sorted(labels.names[position] for position in np.flatnonzero(counts >= least))
    check_class_count(len(named), rows.features.source)
    return tuple(named)


class NamePooledClasses(Request, frozen=True, eq=False):
    """For the pooled site of a simulation: the classes that meet the floor at all sites together."""

    basis: ClassVar[Basis] = "names"

    floor: int

    def answer(self, site: Site) -> list[str]:
        labels = site.rows.labels.classes().used()
        names = merge_spellings(labels.names, site, lambda rows: rows.labels.classes(), self.floor)
        people = count_people(site.rows, labels.positions_in(names, singly=True), len(names))
        return [names[at] for at in np.flatnonzero(people >= self.floor)]


def merge_spellings(names: Sequence[str], site: Site, column_of: Callable[[Rows], Levels], floor: int) -> list[str]:
    """As between real sites, names that differ only in case are one, unless both meet the floor at one site."""
    if not case_twins(names):
        return list(names)
    lists = []
    for member in site.members:
        people = count_people(member.rows, column_of(member.rows).positions_in(names), len(names))
        lists.append([name for name, count in zip(names, people, strict=True) if count >= floor])
    return merge_names([*lists, *([name] for name in names)])


class Agreed(NamedTuple):
    features: list[Feature]  # as yet without bin edges, and perhaps with too many levels
    classes: tuple[str, ...]
    weighted: bool
    lacked: tuple[str, ...] = ()  # the features that some site does not have
    conventions: Conventions = NO_CONVENTIONS
    empty: tuple[str, ...] = ()  # the features that no site fills
    unit: str = ""  # of the outcome


def agree_on_columns(federation: Federation, given: PublicSchema, least_rows: int, floor: int) -> Steps[Agreed]:
    """The columns and the classes; and in an exact job, the levels that meet the floor at some site."""
    classes = given.classes if given.classes and not federation.rho else given.public_classes
    replies = yield from federation.ask_all(Describe(least_rows, floor, classes is None))
    descriptions = _large_enough(federation, replies, least_rows)
    features = _with_public(_merge_columns(descriptions), given.rules)
    if classes is None:
        named = [reply.classes for reply in descriptions.values()]
        if federation.simulated and federation.rho:
            named = [(yield from federation.ask_pool(NamePooledClasses(floor)))]
        classes = given.among(merge_names(named))
    check_class_count(len(classes), "all sites together")
    names, under_study = [feature.name for feature in features], bool(given.rules or given.rules.features)
    # Under a study, a site describes a column that it lacks as an empty one.
    held = ([one.name for one in reply.columns if one.kind or not under_study] for reply in descriptions.values())
    lacking = tuple(sorted({name for own in held for name in lacked(names, own)}))
    conventions = merged(reply.conventions for reply in descriptions.values())
    filled = {one.name.casefold() for reply in descriptions.values() for one in reply.columns if one.kind}
    empty = tuple(name for name in names if name.casefold() not in filled)
    conventions = Conventions(tuple(sorted({*conventions.known, *_durations(descriptions, given.rules)})))
    unit = agreed_unit({site: reply.unit for site, reply in descriptions.items()}, given.label)
    weighted = any(one.weighted for one in descriptions.values())
    return Agreed(features, classes, weighted, lacking, conventions, empty, unit)


def _durations(descriptions: Mapping[str, Description], rules: ColumnRules) -> Iterator[Convention]:
    """The features that hold durations. Those are read as seconds, which another site's plain numbers may not be."""
    timed = {
        one.name.casefold(): (site, one)
        for site, reply in descriptions.items()
        for one in reply.columns
        if one.written_in
    }
    for site, reply in descriptions.items() if timed else ():
        for plain in (one for one in reply.columns if one.kind == "number" and not one.written_in):
            other, column = timed.get(plain.name.casefold(), (site, plain))
            is_scaled = any(getattr(rule, "scale", 1) != 1 for rule in rules.rules_of(plain.name, site))
            if column.written_in not in ("", "seconds") and not is_scaled:
                raise DataError(
                    f"Column {plain.name!r} holds durations at site {other!r}, but plain numbers at site {site!r}. "
                    "Write it alike, or bring the numbers to seconds with that site's `scale` in a study file."
                )
    return (Convention("type", name, "duration", one.written_in) for name, (_, one) in timed.items())


def _large_enough(
    federation: Federation, replies: Mapping[str, Description], least_rows: int
) -> dict[str, Description]:
    too_few = "no rows" if least_rows == 1 else f"fewer rows than the floor of {least_rows}"
    kept = {site: reply for site, reply in replies.items() if reply.columns}
    if not kept:
        purpose = "train on" if federation.terms.subject == "model" else "describe"
        raise DataError(
            f"There is nothing to {purpose}: {'the table' if len(replies) == 1 else 'each site'} has {too_few}."
        )
    for site in sorted(replies.keys() - kept.keys()) if federation.terms.subject == "model" else ():
        federation.dismiss(site)
        notice(f"Site {site!r} has {too_few} to train on, so training goes on without it.")
    return kept


def _merge_columns(descriptions: Mapping[str, Description]) -> list[Feature]:
    own_names = {site: [column.name for column in reply.columns] for site, reply in descriptions.items()}
    names = shared_columns(own_names)
    places = {site: match_names(names, own) for site, own in own_names.items()}
    return [
        _merge_column(name, {site: descriptions[site].columns[at[i]] for site, at in places.items() if at[i] >= 0})
        for i, name in enumerate(names)
    ]


def _merge_column(name: str, held: Mapping[str, Described]) -> Feature:
    kinds = {column.kind: site for site, column in reversed(list(held.items())) if column.kind}
    if len(kinds) > 1:
        listed = " but ".join(f"{KIND_WORDS[kind]} at site {site!r}" for kind, site in kinds.items())
        serials = "If the numbers are a spreadsheet's dates, start that site with --dates."
        advice = serials if "text" not in kinds else "Correct its cells, or use --categorical at every site."
        raise DataError(f"Column {name!r} holds {listed}. {advice}")
    if "text" not in kinds:
        return Feature(name, next(iter(kinds), "number"))
    return Feature(name, "text", levels=tuple(sorted(merge_names(column.levels for column in held.values()))))


def _with_public(features: list[Feature], rules: ColumnRules) -> list[Feature]:
    """Apply the study's types and levels. A declared level is kept even if no site has enough rows to name it."""
    public = rules.feature_rules
    for rule, position in zip(public.values(), match_names(list(public), [one.name for one in features]), strict=True):
        if position >= 0 and rule.kind:
            found = features[position]
            features[position] = Feature(found.name, rule.kind, levels=tuple(sorted(rule.levels)) or found.levels)
    return features
