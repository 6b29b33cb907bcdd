"""Agreeing on the columns, their levels and the classes."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from relayforest.errors import DataError, Notice
from relayforest.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS
from relayforest.protocol.counts import Counts
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request, Steps, Sum, check_floor, check_names
from relayforest.protocol.policy import Basis
from relayforest.protocol.schema.typical import with_rows
from relayforest.protocol.site import Site
from relayforest.protocol.training.visits import class_numbers
from relayforest.tables.binning import KIND_WORDS
from relayforest.tables.names import match_names, merge_names
from relayforest.tables.roles import OutcomeKind
from relayforest.tables.rules import NO_RULES, ColumnRules
from relayforest.tables.schema import MAX_NAMED_LEVELS, Feature, Schema
from relayforest.tables.table import Kind, Levels, Table

_FEW_SINGLE_CLASSES = 25
_RARE_CLASS = (
    "A site names a class with fewer rows than its floor only if it chose the label itself. "
    "Start it with --label, or group the rare classes; then run the coordinator with --restart."
)


class PublicSchema(msgspec.Struct, frozen=True):
    """What is known before any site is asked."""

    label: str = "label"
    classes: tuple[str, ...] | None = None
    label_type: str | None = None  # None: whole numbers if every class is written as one, else text
    named: bool = True
    rules: ColumnRules = NO_RULES  # a study's: the features, and each one's kind, levels and range as far as public
    outcome: OutcomeKind = "classes"  # `label` names the label, target or time column; `classes` are the causes
    event: str | None = None  # the event column, for survival

    def schema(self, features: Sequence[Feature], classes: tuple[str, ...]) -> Schema:
        return Schema(tuple(features), classes, self.label, self.label_type or _label_type(classes), self.named)


class Described(msgspec.Struct, frozen=True, array_like=True):
    name: str
    kind: Kind | None  # None where every cell is missing
    levels: tuple[str, ...] = ()


class Description(msgspec.Struct, frozen=True):
    """With no columns, the site has too few rows to take part."""

    columns: tuple[Described, ...] = ()
    classes: tuple[str, ...] = ()
    weighted: bool = False


class Describe(Request, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The names and types of the columns, the names of the classes, and the names of the levels that meet the floor."
    )
    basis: ClassVar[Basis] = "names"
    reply_type: ClassVar[Any] = Description

    least_rows: int
    floor: int  # for naming a level
    name_classes: bool

    def least_floor(self) -> int:
        return min(self.least_rows, self.floor)

    def answer(self, site: Site) -> Description:
        table = site.rows.features
        if table.n_rows < self.least_rows:
            return Description()
        if n_missing := np.count_nonzero(site.rows.labels.missing()):
            raise DataError(
                f"The label is missing in {n_missing:,} row(s) of {table.source}. Fill it in, or remove those rows."
            )
        columns = tuple(self._describe(table, name) for name in table.names)
        return Description(columns, _class_names(site) if self.name_classes else (), site.rows.weights is not None)

    def _describe(self, table: Table, name: str) -> Described:
        stored = table.stored[name]
        if not isinstance(stored, Levels):
            first = stored.values[0 if table.rows is None else table.rows[0]]
            return Described(name, None if first != first and table[name].missing().all() else stored.kind)
        counts = table[name].as_levels().counts()
        levels = sorted(stored.names[level] for level in np.flatnonzero(counts >= self.floor))
        return Described(name, "text" if counts.any() else None, tuple(levels))

    def check(self) -> None:
        check_floor(self.least_rows)
        check_floor(self.floor)

    def read_reply(self, stored: Description) -> Description:
        check_names([column.name for column in stored.columns], "columns", MAX_COLUMNS, least=0)
        check_names(stored.classes, "classes", MAX_CLASSES, least=0)
        for column in stored.columns:
            check_names(column.levels, "levels", MAX_LEVELS, least=0)
        return stored


def _class_names(site: Site) -> tuple[str, ...]:
    """Where the job chooses the label, its values are as private as any column's levels."""
    rows, counts = site.rows, site.rows.labels.counts()
    least = 1 if site.policy.rare_classes else max(site.policy.floor, 1)
    if np.count_nonzero(counts == 1) > max(_FEW_SINGLE_CLASSES, counts.sum() / 2):
        raise DataError(
            f"Most rows of {rows.features.source} have a label of their own, as IDs or measurements do. "
            "Name a column of classes as the label."
        )
    check_class_count(int(np.count_nonzero(counts)), rows.features.source)
    return tuple(sorted(rows.labels.names[position] for position in np.flatnonzero(counts >= least)))


def check_class_count(count: int, source: str) -> None:
    if count > MAX_CLASSES:
        raise DataError(
            f"The label has {count:,} different values in {source}; the limit is {MAX_CLASSES:,} classes. "
            "Name a column of classes as the label, or group its values."
        )


class CountClasses(Sum, frozen=True, eq=False):
    """The rows in each class that meets the floor."""

    discloses: ClassVar[str] = "The number of rows in each class that meets the floor."

    classes: tuple[str, ...]
    floor: int

    def least_floor(self) -> int:
        return self.floor

    def size(self) -> int:
        return len(self.classes)

    def answer(self, site: Site) -> Counts:
        if not site.policy.rare_classes and (site.rows.labels.positions_in(self.classes) < 0).any():
            raise DataError(f"{site.rows.features.source} has a class that no site has named. {_RARE_CLASS}")
        counts = np.bincount(class_numbers(site.rows, self.classes))
        return Counts.of_dense(counts * (counts >= self.floor))

    def check(self) -> None:
        check_floor(self.floor)
        check_names(self.classes, "classes", MAX_CLASSES)


class CountLevels(Sum, frozen=True, eq=False):
    """The rows with each of these levels that meets the floor, column after column."""

    discloses: ClassVar[str] = "The number of rows with each level that meets the floor."

    levels: dict[str, tuple[str, ...]]
    floor: int

    def least_floor(self) -> int:
        return self.floor

    def size(self) -> int:
        return sum(map(len, self.levels.values()))

    def answer(self, site: Site) -> Counts:
        table, parts, names = site.rows.features, [], sorted(self.levels)
        for name, own_name in zip(names, table.find(names), strict=True):
            # As rows are binned: a stray spelling counts for the level that it joins.
            places = table[own_name].as_levels().positions_in(self.levels[name], singly=True)
            parts.append(np.bincount(places + 1, minlength=len(self.levels[name]) + 1)[1:])
        counts = np.concatenate(parts)
        return Counts.of_dense(counts * (counts >= self.floor))

    def check(self) -> None:
        check_floor(self.floor)
        check_names(list(self.levels), "columns", MAX_COLUMNS)


class Agreed(NamedTuple):
    schema: Schema  # as yet without bin edges
    weighted: bool
    descriptions: Mapping[str, Description]


def agree_on_columns(federation: Federation, given: PublicSchema, least_rows: int, floor: int) -> Steps[Agreed]:
    replies = yield from federation.ask_all(Describe(least_rows, floor, given.classes is None))
    descriptions = _large_enough(federation, replies, least_rows)
    features = _with_public(_merge_columns(descriptions), given.rules)
    most_uncounted = MAX_NAMED_LEVELS if len(descriptions) == 1 else 1
    if counted := {feature.name: feature.levels for feature in features if len(feature.levels) > most_uncounted}:
        request = CountLevels(counted, floor)
        total = (yield from federation.total(request)).dense(request.size())
        names = sorted(counted)
        counts = dict(zip(names, np.split(total, np.cumsum([len(counted[name]) for name in names])), strict=False))
        features = [_with_commonest(one, counts[one.name]) if one.name in counts else one for one in features]
    classes = given.classes or in_class_order(merge_names(reply.classes for reply in descriptions.values()))
    if not classes:
        raise DataError(f"No site has named a class. {_RARE_CLASS}")
    check_class_count(len(classes), "all sites together")
    schema = given.schema(features, classes)
    return Agreed(schema, any(reply.weighted for reply in descriptions.values()), descriptions)


def _label_type(classes: Sequence[str]) -> str:
    return "int64" if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes) else "str"


def in_class_order(names: Sequence[str]) -> tuple[str, ...]:
    """By value if all are numbers, else by text."""
    numeric = all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names)
    return tuple(sorted(sorted(names), key=float) if numeric else sorted(names))


def _large_enough(
    federation: Federation, replies: Mapping[str, Description], least_rows: int
) -> dict[str, Description]:
    too_few = "no rows" if least_rows == 1 else f"fewer rows than the floor of {least_rows}"
    kept = {site: reply for site, reply in replies.items() if reply.columns}
    if not kept:
        raise DataError(
            f"There is nothing to train on: {'the table' if len(replies) == 1 else 'each site'} has {too_few}."
        )
    for site in sorted(replies.keys() - kept.keys()):
        federation.dismiss(site)
        warnings.warn(f"Site {site!r} has {too_few} to train on, so training goes on without it.", Notice, stacklevel=2)
    return kept


def _merge_columns(descriptions: Mapping[str, Description]) -> list[Feature]:
    own_names = {site: [column.name for column in reply.columns] for site, reply in descriptions.items()}
    names = merge_names(own_names.values())
    places = {site: match_names(names, own) for site, own in own_names.items()}
    features = []
    for position, name in enumerate(names):
        held = {site: descriptions[site].columns[at[position]] for site, at in places.items() if at[position] >= 0}
        if len(held) == len(descriptions):
            features.append(_merge_column(name, held))
        elif 2 * len(held) < len(descriptions):
            warnings.warn(f"Column {name!r} is left out: most sites lack it.", Notice, stacklevel=2)
        else:
            raise DataError(
                f"Site {min(descriptions.keys() - held.keys())!r} has no column {name!r}, which site "
                f"{min(held)!r} has. Check its spelling, add it (it may be empty), or leave it out with --drop. "
                "A real site withholds a column that looks like IDs there, unless it is given --categorical."
            )
    if not features:
        raise DataError("The sites have no column in common. Check their header rows.")
    return features


def _merge_column(name: str, held: Mapping[str, Described]) -> Feature:
    kinds = {column.kind: site for site, column in reversed(list(held.items())) if column.kind}
    if len(kinds) > 1:
        listed = " but ".join(f"{KIND_WORDS[kind]} at site {site!r}" for kind, site in kinds.items())
        raise DataError(f"Column {name!r} holds {listed}. Correct its cells, or use --categorical at every site.")
    if "text" not in kinds:
        return Feature(name, next(iter(kinds), "number"))
    return Feature(name, "text", levels=tuple(sorted(merge_names(column.levels for column in held.values()))))


def _with_public(features: list[Feature], rules: ColumnRules) -> list[Feature]:
    """A public level is known to the model though no site has enough rows to name it."""
    public = rules.feature_rules
    for rule, position in zip(public.values(), match_names(list(public), [one.name for one in features]), strict=True):
        if position >= 0 and rule.kind:
            found = features[position]
            features[position] = Feature(found.name, rule.kind, levels=tuple(sorted(rule.levels)) or found.levels)
    return features


def _with_commonest(feature: Feature, counts: np.ndarray) -> Feature:
    kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_NAMED_LEVELS])
    return with_rows(Feature(feature.name, "text", levels=tuple(feature.levels[level] for level in kept)), counts[kept])
