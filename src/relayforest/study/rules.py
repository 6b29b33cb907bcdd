"""What a study says about a table: applied to each site's before training, and by the model at prediction."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import msgspec
import numpy as np

from relayforest.data.absent import lacked, unmeasured
from relayforest.data.checks import check_distinct
from relayforest.data.header_rule import HeaderRule
from relayforest.data.names import file_stem, match_names
from relayforest.data.options import ReadOptions
from relayforest.data.rows import Rows
from relayforest.data.schema import Schema
from relayforest.data.table import Column, Kind, Labels, Levels, Numbers, Table
from relayforest.data.units import DURATIONS, in_unit
from relayforest.errors import SettingsError, listed, notice
from relayforest.limits import MAX_COLUMNS
from relayforest.outcomes import DEFAULT_KIND, kind_named
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.outcomes.derived import derived
from relayforest.packing import require
from relayforest.study.column_rule import ColumnRule
from relayforest.study.site_rule import FileFormat, SiteColumn, SiteRule, recoded_by_site

RULES = "rules"  # the section of a model that holds them

SiteOfRows = str | Levels | None  # one site for all rows, each row's own, or none that the study lists


class ColumnRules(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    label: str | None = None  # the column of classes, numbers or times
    columns: dict[str, ColumnRule] = {}  # the outcome's too
    features: tuple[str, ...] | None = None  # None: all columns that the sites have
    header: tuple[str, ...] = ()  # for a file that has none
    sites: dict[str, SiteRule] = {}
    kind: str = DEFAULT_KIND
    event: str | None = None
    format: FileFormat = FileFormat()  # of every site's file, unless the site has its own
    optional: tuple[str, ...] = ()  # features that a training site lacked, and so a table to predict may lack too
    horizons: tuple[float, ...] = ()  # the times at which a model is scored, if its kind has such
    start: str | None = None
    censored: bool = False
    against: str | None = None  # the column of an existing score, which is scored beside the model
    subgroup: str | None = None  # the column by which the metrics are divided
    aside: dict[str, ColumnRule] = {}  # those of the two that are no features. A model keeps only this of the three

    def __bool__(self) -> bool:
        parts = self.columns, self.header, self.sites, self.optional, self.horizons, self.start, self.censored
        return any(parts) or self.format != FileFormat() or any(rule != ColumnRule() for rule in self.aside.values())

    @property
    def all_columns(self) -> dict[str, ColumnRule]:
        return self.columns | self.aside

    @property
    def scoring_names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.against, self.subgroup])))

    @property
    def outcome(self) -> OutcomeColumns | None:
        return OutcomeColumns(self.label, self.kind, self.event, self.start, self.censored) if self.label else None

    @property
    def outcome_names(self) -> list[str]:
        return self.outcome.names if self.outcome else []

    @property
    def label_rule(self) -> ColumnRule | None:
        return self.columns.get(self.label or "")

    @property
    def unit(self) -> str | None:
        """Of the outcome's amounts, if it is known without a look at the rows."""
        return (self.label_rule and self.label_rule.unit) or ("days" if self.start else None)

    @property
    def outcome_range(self) -> tuple[float, float] | None:
        """Of the outcome's amounts. That of a time between two dates follows from their ranges."""
        ends, starts = (self.columns.get(name or "", ColumnRule()).range for name in (self.label, self.start))
        if not self.start:
            return ends
        return ends and starts and (0.0, max(ends[1] - starts[0], 1) / DURATIONS.get(self.unit or "", 1))

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The classes, or the causes of an event, if the study lists them."""
        if (outcome := self.outcome) is None or outcome.last not in self.columns:
            return None
        return outcome.roles[outcome.last].classes_among(self.columns[outcome.last].levels) or None

    def rules_of(self, name: str, site: SiteOfRows) -> list[ColumnRule | SiteColumn]:
        """All that hold for a column of these rows."""
        sites, found = list(self.sites), list[ColumnRule | SiteColumn]()
        for own, at in zip(
            sites, match_names(sites, site.names if isinstance(site, Levels) else [site or ""]), strict=True
        ):
            found += [
                rule for one, rule in self.sites[own].columns.items() if at >= 0 and one.casefold() == name.casefold()
            ]
        return found + [rule for one, rule in self.columns.items() if one.casefold() == name.casefold()]

    @property
    def feature_rules(self) -> dict[str, ColumnRule]:
        return {name: rule for name, rule in self.columns.items() if name not in self.outcome_names}

    @property
    def limits(self) -> dict[str, ColumnRule]:
        """The rules of features that a value can breach."""
        return {name: rule for name, rule in self.feature_rules.items() if rule.levels or rule.range}

    def with_outcome(self, outcome: OutcomeColumns) -> "ColumnRules":
        """For a study that leaves the outcome to the job, which may choose among its features."""
        known = list(dict.fromkeys([*self.columns, *(self.features or ())]))
        own = outcome.renamed(lambda name: [*known, name][match_names([name], known)[0]])
        features = self.features and tuple(name for name in self.features if name not in own.names)
        if features == ():
            raise SettingsError(f"The study's only feature is the {outcome}. List the columns that predict it.")
        kinds = {name: role.type for name, role in own.roles.items()}
        columns = {
            name: msgspec.structs.replace(rule, kind=kinds.get(name, rule.kind)) for name, rule in self.columns.items()
        }
        return msgspec.structs.replace(self, **asdict(own), columns=columns, features=features)

    def site_of(self, path: str | os.PathLike[str], chosen: str | None = None) -> str | None:
        """The site whose conventions a file to predict follows: the chosen one, or else the one it is named for."""
        names, recoding = list(self.sites), [name for name, site in self.sites.items() if site.columns]
        site = [*names, None][match_names([chosen or file_stem(path)], names)[0]]
        if chosen and site is None:
            raise SettingsError(
                f"The model's study has no site {chosen!r}. It lists {listed(map(repr, names))}. "
                "For a file that has the study's own codes and units, leave --site out."
            )
        if recoding and not chosen:
            named = "A file that is named for one of the study's sites is taken to have that site's codes and units."
            plain = f"{os.fspath(path)} is taken to have the study's own codes and units. For a site's, give --site."
            notice(named if site else plain)
        return site

    def header_rule(self, site: str | None = None) -> HeaderRule:
        """For the table of a site. One that the study does not list may use any site's names."""
        own = self.sites.get(site or "")
        header = (own and own.header) or self.header
        headers = [header, [name for name in header if name not in self.outcome_names]] if header else []
        only = self.features and (*self.features, *self.aside)
        if own is not None:
            return HeaderRule(headers, own.rename, only=only)
        renames = {old: new for other in self.sites.values() for old, new in other.rename.items()}
        in_use = {*self.all_columns, *(self.features or ()), *header, *renames.values(), *self.outcome_names}
        aliases = {old: new for old, new in renames.items() if old not in in_use}
        return HeaderRule(headers, aliases=aliases, only=only)

    def reading(self, options: ReadOptions, site: str | None = None) -> ReadOptions:
        if not self and self.features is None:
            return options
        options = self.format.added_to(self.sites.get(site or "", SiteRule()).format.added_to(options))
        return replace(options, header_rule=self.header_rule(site))

    def texts_to_read(self, site: str | bool | None = None) -> list[str]:
        """The columns whose cells a rule needs as they are written: at one site, or with True at any."""
        sites = [rule for name, rule in self.sites.items() if site in (True, name)]
        own = [name for one in sites for name, rule in one.columns.items() if rule.reads_text]
        return own + [name for name, rule in self.all_columns.items() if rule.reads_text]

    def kinds_to_read(
        self, kinds: Mapping[str, Kind], names: Sequence[str], site: str | bool | None = None
    ) -> dict[str, Kind]:
        """A model's `kinds`, for a site's file that has these columns."""
        skipped, texts = set(self._lacking(names, "The file")), set(self.texts_to_read(site))
        return {name: "text" if name in texts else kind for name, kind in kinds.items() if name not in skipped}

    def recoded(self, table: Table, site: SiteOfRows, texts: Sequence[str] = ()) -> Table:
        """With the study's names, and from the sites' codes and units to the study's. `texts` hold categories too."""
        names = self.header_rule().renamed(table.names)
        check_distinct(names, table.source)
        table = replace(table, stored=dict(zip(names, table.stored.values(), strict=True)))
        if site is None or not self.sites:
            return table
        texts = [*texts, *(name for name, rule in self.all_columns.items() if rule.kind == "text")]
        own_texts = {names[position] for position in match_names(texts, names) if position >= 0}
        if isinstance(site, Levels):
            return recoded_by_site(table, site, self.sites, own_texts)
        return self.sites.get(site, SiteRule()).recoded(table, own_texts)

    def apply(self, table: Table, site: SiteOfRows = None) -> Table:
        """The features of a table, under the study's names and with its codes."""
        if table.ruled or not self:
            return table
        table = self.recoded(table, site)
        if lacking := self._lacking(table.names, table.source):
            names = listed(map(repr, lacking))
            notice(f"{table.source} lacks {names}, as a training site did: that counts as missing.")
        stored, rules = dict((table := table.with_columns(lacking)).stored), self.feature_rules
        for own, rule in zip(table.find(rules), rules.values(), strict=True):
            stored[own] = rule.apply(stored[own], f"Column {own!r} of {table.source}")
        return replace(table, stored=stored, ruled=True)

    def apply_to_rows(self, rows: Rows) -> Rows:
        if rows.features.ruled or not self:
            return rows
        return rows._replace(features=self.apply(rows.features), labels=self.labels(*rows.labels.columns()))

    def labels(
        self, *columns: Column, site: SiteOfRows = None, place: str = "y", named: OutcomeColumns | None = None
    ) -> Labels:
        """The outcome in these columns, with the study's codes and unit. Some rows may have none.

        `named` says what the columns are, if they are as a table has them. A rule holds only for its own role.
        """
        reader = kind_named(self.kind).reader
        named = named or OutcomeColumns.of(self.kind, reader.keys)
        own = {role: name for name, role in self.outcome.roles.items()} if self.outcome else {}
        # No rule is named with a space at its end.
        names = [own.get(role, f"{name} ") for name, role in named.roles.items()]
        table = Table(dict(zip(names, columns, strict=False)), len(columns[0].missing()), place)
        texts = [name for name, role in zip(names, named.roles.values(), strict=True) if role.type == "text"]
        ruled = [
            self.columns.get(name, ColumnRule()).apply(column, f"Column {name!r} of {place}")
            for name, column in self.recoded(table, site, texts).stored.items()
        ]
        amounts, *others = derived(named, ruled, place)
        if self.unit and amounts.kind == "number" and isinstance(amounts, Numbers):
            amounts = in_unit(amounts, self.unit, f"The {reader.keys[0]} of {place}")
        return reader.read([amounts, *others], place)

    def breaches(self, table: Table) -> dict[str, np.ndarray]:
        """For each feature that has any, the rows whose value is out of its range or none of its levels."""
        table, rules = self.apply(table), self.limits
        found = {name: rules[name].breaches(table[own]) for name, own in zip(rules, table.find(rules), strict=True)}
        return {name: rows for name, rows in found.items() if rows is not None and rows.any()}

    def for_model(self, schema: Schema) -> "ColumnRules":
        """The rules of a model's columns, under its names and with every kind settled."""
        trained = self._of_model(schema)
        outcome = dict(zip(self.outcome_names, trained.names, strict=False))
        names = [*self.columns, *(name for site in self.sites.values() for name in site.columns)]
        places = zip(names, match_names(names, schema.names, singly=True), strict=True)
        own = {name: schema.names[at] for name, at in places if at >= 0} | {schema.label: schema.label} | outcome
        kept = {own[name]: ColumnRule() for name in names if own.get(name) in schema.kinds}
        kept |= {own[name]: rule for name, rule in self.columns.items() if name in own}
        aside = {name: rule for name, rule in self.aside.items() if rule != ColumnRule() or not lacked([name], names)}
        own |= {name: name for name in names if not lacked([name], list(aside))}
        columns = {
            name: msgspec.structs.replace(rule, kind=schema.kinds.get(name, rule.kind)) for name, rule in kept.items()
        }
        sites = {
            name: msgspec.structs.replace(site, columns={own[n]: rule for n, rule in site.columns.items() if n in own})
            for name, site in self.sites.items()
        }
        optional = tuple(schema.names[at] for at in match_names(self.optional, schema.names) if at >= 0)
        rules = msgspec.structs.replace(self, against=None, subgroup=None, aside=aside, optional=optional)
        return msgspec.structs.replace(
            rules, **asdict(trained), columns=columns, features=tuple(schema.names), sites=sites
        )

    def check(self, schema: Schema) -> None:
        """Raise ValueError unless these rules, which came from outside, fit the model."""
        require(self.label == schema.label and len(self.header) <= MAX_COLUMNS, "the rules are of another model")
        require(set(self.optional) <= schema.kinds.keys(), "the rules are of another model")
        require(self.outcome == self._of_model(schema), "the rules are of another outcome")
        for name, rule in self.feature_rules.items():
            require(name in schema.kinds and rule.kind == schema.kinds[name], "a rule does not fit its column")
            require(not (rule.range if rule.kind == "text" else rule.levels), "a rule does not fit its column")
            require(rule.range is None or rule.range[0] <= rule.range[1], "a range is not valid")

    def _of_model(self, schema: Schema) -> OutcomeColumns:
        return replace(OutcomeColumns.of_model(schema), start=self.start, censored=self.censored)

    def _lacking(self, names: Sequence[str], source: str) -> list[str]:
        """The optional features that a table lacks. One with no names of its own, or few of the model's, lacks none."""
        lacking = lacked(self.optional, names)
        if not lacking or set(lacked(self.features or (), names)) - set(lacking):
            return []
        others = [*(self.features or ()), *self.outcome_names, *self.aside]
        unmeasured(lacking, lacked(names, others), source)
        return lacking


NO_RULES = ColumnRules()


def count_breaches(breaches: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {name: int(np.count_nonzero(rows)) for name, rows in breaches.items()}


def notice_breaches(counts: Mapping[str, int]) -> None:
    if counts:
        where = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        notice(
            f"Some values are outside the study's ranges or levels, so their rows' predictions may be wrong: {where}."
        )
