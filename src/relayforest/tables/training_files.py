"""From labelled files to each site's rows."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from relayforest.data.absent import lacked, notice_lacking, shared_columns
from relayforest.data.checks import check_roles
from relayforest.data.names import file_stem
from relayforest.data.options import ReadOptions
from relayforest.data.pooling import joined, joined_labels
from relayforest.data.rows import Rows, by_site, check_site_count, scaled_weights
from relayforest.data.table import Levels, Table
from relayforest.data.units import agreed_unit
from relayforest.diagnostics.recodings import without_outcome
from relayforest.errors import DataError, SettingsError, notice
from relayforest.io.advice import in_one_case, notice_case_twins, notice_rare_classes, notice_useless
from relayforest.io.file import TableFile, open_table
from relayforest.io.identifiers import person_column
from relayforest.outcomes import kind_named
from relayforest.outcomes.columns import OutcomeColumns, outcome_columns
from relayforest.study.checks import (
    check_site_names,
    lacking_features,
    lacking_for_scoring,
    reading_to_train,
    refuse_breaches,
    refuse_dates_outside,
    study_features,
    with_outcomes,
)
from relayforest.study.rules import NO_RULES, ColumnRules
from relayforest.study.scoring_columns import with_scoring_columns, without_aside
from relayforest.study.site_rule import FileFormat
from relayforest.tables.files import SiteFiles
from relayforest.tables.outcome_cells import reading_outcome, stated_kind, with_codes_checked
from relayforest.tables.reader import read_tables


class Sites(NamedTuple):
    parts: dict[str, Rows]  # in the order of their names, all with the same columns
    outcome: OutcomeColumns  # as the files name them
    whole: dict[str, Rows]  # `parts` with the rows that have no outcome
    lacked: tuple[str, ...] = ()  # the columns that some site's file does not have
    id_column: str | None = None  # of the first file, whether it was named or found
    largest_weight: float | None = None  # as the study or the files have it


class FileRows(NamedTuple):
    rows: Rows  # as yet without their weights
    sites: Levels | None
    weights: np.ndarray | None
    outcome: OutcomeColumns
    id_column: str | None


def read_sites(files: SiteFiles, names: Sequence[str] | None = None, declared: bool = False) -> Sites:
    """A real site, which has one file of the federation's, gives its name in `names`. `declared` is for `epsilon`."""
    check_site_count(len(files.paths))
    is_all, names, outcome = names is None, names or site_names(files.paths), outcome_columns(files.outcome)
    assert outcome is not None
    rules = NO_RULES.with_outcome(outcome) if files.rules is None else files.rules
    reader = kind_named(outcome.kind).reader
    texts = [*outcome.names_of("text"), *filter(None, [files.site_column, files.id_column])]
    numbers, declared = (
        (*files.reading.numeric, *filter(None, [files.weight_column])),
        declared or files.reading.declared,
    )
    reading = reading_outcome(replace(files.reading, numeric=numbers, declared=declared), outcome)
    own_options = [reading_to_train(rules, reading, name) for name in names]
    if files.site_column:  # any site's rows may be in any file
        own_options = [replace(one, categorical=(*one.categorical, *rules.texts_to_read(True))) for one in own_options]
    shared = rules.format.added_to(reading) if is_all else reading
    read = dict(zip(names, read_tables(files.paths, shared, texts, own_options, rules.scoring_names), strict=True))

    for name in rules.sites.keys() & read.keys():
        own = rules.sites[name].format
        for reference in (*own.drop, *own.categorical, *own.numeric):
            read[name][1].find(reference)  # raises an error for one that is misspelt
    lacking = {name: lacking_features(rules, file.names, file.source, name) for name, (_, file) in read.items()}
    unscored = {name: lacking_for_scoring(rules, file.names, file.source) for name, (_, file) in read.items()}
    if is_all and (nowhere := set.intersection(*({*lacking[name], *unscored[name]} for name in names))):
        read[names[0]][1].find(min(nowhere))  # raises the error
    tables = {}
    for (name, (table, file)), options in zip(read.items(), own_options, strict=True):
        _check_scoring_columns(table, file, rules, unscored[name])
        found = file_rows(table.with_columns(lacking[name]), file, files, outcome, rules, name)
        features = without_aside(found.rows.features, rules).without(*_dropped(file, options, rules))
        tables[name] = found._replace(rows=found.rows._replace(features=features))
    file, outcome = read[min(read)][1], tables[min(tables)].outcome
    if not rules.label_rule:
        column = joined([one.rows.labels.columns()[0] for one in tables.values()])
        reader.refuse_other_kind(
            column, outcome.label, stated_kind(file, rules.reading(files.reading, min(read)), outcome.label)
        )
    for name, one in tables.items():
        refuse_dates_outside(one.rows.features, rules)
        features = study_features(rules.apply(one.rows.features.without(*one.outcome.names)), rules)
        features = without_outcome(features, one.rows.labels, one.outcome, rules.features or ())
        if not features.names:
            raise DataError(f"{features.source} has no column left to learn from, beside the outcome.")
        notice_case_twins(features, one.rows.labels, one.outcome.label)
        tables[name] = one._replace(rows=one.rows._replace(features=features))
        vouched = [*(rules.features or ()), *read[name][1].find_all(rules.reading(files.reading, name).numeric)]
        reader.check_rows(tables[name].rows, one.sites, vouched, has_named_ids=bool(files.id_column))
    notice_useless([one.rows.features.without(*lacking[name]) for name, one in tables.items()])
    notice_lacking(lacking)
    columns = shared_columns({name: one.rows.features.names for name, one in tables.items()})
    gaps = [lacked(columns, one.rows.features.names) for one in tables.values()]
    parts = with_outcomes(whole := sites_of(tables, columns, files.largest_weight))

    agreed_unit({site: rows.labels.unit for site, rows in parts.items() if rows.features.n_rows}, outcome.label)
    labels = joined_labels([rows.labels for rows in parts.values()])
    for name, one in tables.items():
        notice_rare_classes(one.rows.labels, read[name][1].places, one.outcome.label, labels)
    refuse_breaches(parts.values(), rules)
    if is_all:
        check_site_names(rules, [*parts, *names])
        _notice_unused_formats(rules, parts.keys() - set(names))
        reader.require_learnable(labels, file.source if len(read) == 1 else "the files", rules.classes)
    some_lack = tuple(sorted({name for own in (*lacking.values(), *gaps) for name in own}))
    heaviest = [float(one.weights.max(initial=0)) for one in tables.values() if one.weights is not None]
    largest = (files.largest_weight or max(heaviest)) if heaviest else None
    id_column = tables[min(tables)].id_column
    return Sites(parts, outcome, whole, some_lack, id_column, largest)


def file_rows(
    table: Table,
    file: TableFile,
    files: SiteFiles,
    outcome: OutcomeColumns,
    rules: ColumnRules,
    site: str | None,
    known: str | None = None,
) -> FileRows:
    """With the outcome under the study's rules, and the features in its codes and units but not yet under them.

    `known` is a model's name for the outcome's last column, in the same role.
    """
    outcome = outcome.renamed(file.find)
    site_column, weight_column, id_column = (
        name and table.find([file.find(name)])[0] for name in (files.site_column, files.weight_column, files.id_column)
    )
    others = [name for name in (site_column, weight_column, id_column) if name]
    check_roles([*outcome.names, *others])
    sites = in_one_case(table[site_column].as_levels()) if site_column else None
    categorical = file.find_all(rules.reading(files.reading, site).categorical)
    texts = [*categorical, *outcome.names_of("text")]
    is_own_file = sites is None or site in rules.sites
    own, site_of_rows = rules if rules.label else rules.with_outcome(outcome), site if is_own_file else sites
    table = with_codes_checked(table, file, outcome, own.rules_of(outcome.last, site_of_rows), known)
    table = rules.recoded(table, site_of_rows, texts)
    labels = own.labels(*(table[name] for name in outcome.names), place=file.source, named=outcome)
    found = None if id_column else _found_id_column(file, [*outcome.names, *others])
    ids = table[id_column].as_levels() if id_column else file.people.get(found or "")
    weights = _weights_in(table, weight_column) if weight_column else None
    kept = rules.features or ()  # a model's feature may name the sites too
    rows = with_scoring_columns(Rows(table.without(*lacked(others, kept)), labels, ids=ids), table, rules)
    return FileRows(rows, sites, weights, outcome, id_column or found)


def column_named(files: SiteFiles, reference: str | None) -> str | None:
    """The name of a column that is given by its position in the first file. Any other is returned as it is."""
    if not (reference and (reference.isdecimal() or reference in ("first", "last")) and os.path.isfile(files.paths[0])):
        return reference
    with open_table(
        files.paths[0], (files.rules or NO_RULES).reading(files.reading, site_names(files.paths)[0])
    ) as file:
        return file.find(reference)


def site_names(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """Each file's name without its ending. Where two are equal, with its folder, or else its whole path."""
    if repeated := [path for path, count in Counter(map(os.path.realpath, paths)).items() if count > 1]:
        raise SettingsError(f"{os.path.basename(repeated[0])} is given twice. Give each site's file once.")
    whole = [Path(os.path.abspath(path)) for path in paths]
    stems = list(map(file_stem, whole))
    names = stems
    for longer in [f"{path.parent.name}/{stem}" for path, stem in zip(whole, stems, strict=True)], map(str, whole):
        counts = Counter(names)
        names = [name if counts[name] == 1 else other for name, other in zip(names, longer, strict=True)]
    return names


def sites_of(
    tables: dict[str, FileRows], columns: Sequence[str] = (), largest_weight: float | None = None
) -> dict[str, Rows]:
    """A table is the site that has its key as a name, or the sites in its site column. Each gets all `columns`."""
    parts: dict[str, Rows] = {}
    scaled, largest = _weights(list(tables.values()), largest_weight)
    for (name, table), weights in zip(tables.items(), scaled, strict=True):
        features, sites = table.rows.features.with_columns(columns), table.sites
        rows = table.rows._replace(features=features, weights=weights, largest_weight=largest)
        if table.weights is not None:
            used = np.flatnonzero(table.weights)
            rows, sites = rows.take(used), sites and sites.take(used).used()
        own = by_site(rows, sites) if sites and rows.features.n_rows else {name: rows}
        if own.keys() & parts.keys():
            raise DataError(
                f"{rows.features.source} has a site that an earlier file has. Give a site's rows in one file."
            )
        parts |= own
    return dict(sorted(parts.items()))


def _check_scoring_columns(table: Table, file: TableFile, rules: ColumnRules, lacking: Sequence[str]) -> None:
    for name in lacking:
        where = "are not compared with it" if name == rules.against else "are in no subgroup"
        notice(f"{file.source} has no column {name!r}, so its rows {where}.")
    if left_out := lacked(file.find_all(rules.scoring_names), table.names):  # as a column of IDs is
        raise DataError(
            f"Column {left_out[0]!r} of {file.source} was left out. To use it for the metrics alone, give it to --drop."
        )


def _dropped(file: TableFile, options: ReadOptions, rules: ColumnRules) -> set[str]:
    """The columns that were read for the metrics alone."""
    return set(file.find_all(rules.scoring_names)) & set(file.find_all(options.drop))


def _found_id_column(file: TableFile, roles: Sequence[str]) -> str | None:
    name = person_column({name: column for name, column in file.people.items() if name not in roles})
    if name is not None:
        file.places.notice(name, "rows with the same ID are taken to be one person's. --id names another column.")
    return name


def _weights_in(table: Table, name: str) -> np.ndarray:
    column = table[name].as_numbers_if_all()
    if isinstance(column, Levels) or not (np.isfinite(column.values) & (column.values >= 0)).all():
        raise DataError(f"Column {name!r} of {table.source} must hold a weight of at least 0 in every row.")
    return column.values


def _weights(tables: list[FileRows], largest: float | None) -> tuple[Sequence[np.ndarray | None], float | None]:
    """On one scale for all files, as if they were one table."""
    given = [table.weights for table in tables if table.weights is not None]
    scaled, largest = scaled_weights(np.concatenate(given), largest) if given else (None, None)
    return [None] * len(tables) if scaled is None else np.split(scaled, np.cumsum(list(map(len, given)))[:-1]), largest


def _notice_unused_formats(rules: ColumnRules, without_file: Iterable[str]) -> None:
    for name in sorted(rules.sites.keys() & without_file):
        if (own := rules.sites[name].format) != FileFormat(missing=own.missing):
            notice(f"Site {name!r} has no file of its own here, so the study's options for reading one do not apply.")
