"""Whole files to train on: their labels, sites and weights set apart, and their columns of IDs left out."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relayforest.errors import DataError, Notice
from relayforest.io.case import notice_case_twins
from relayforest.io.file import DEFAULT_OPTIONS, Path, TableFile, open_table
from relayforest.io.identifiers import MIN_ROWS, is_identifier, names_people
from relayforest.tables.checks import check_roles
from relayforest.tables.naming import Naming
from relayforest.tables.options import ReadOptions
from relayforest.tables.table import Kind, Levels, Table


class Labelled(NamedTuple):
    features: Table
    labels: Levels
    sites: Levels | None
    label: str  # the name of its column
    weights: np.ndarray | None = None
    ids: Levels | None = None


def read_table(
    path: Path,
    options: ReadOptions = DEFAULT_OPTIONS,
    text: Sequence[str] = (),
    kinds: Mapping[str, Kind] | None = None,
) -> Table:
    """A file (`-` for standard input), without its columns of IDs. `text` and `kinds` are as for `TableFile.read`."""
    return _read_files([path], options, text, kinds)[0][0]


def read_labelled(
    path: Path,
    options: ReadOptions,
    label: str,
    site_column: str | None = None,
    kinds: Mapping[str, Kind] | None = None,
) -> Labelled:
    return read_labelled_files([path], options, label, site_column, kinds)[0]


def read_labelled_files(
    paths: Sequence[Path],
    options: ReadOptions,
    label: str,
    site_column: str | None = None,
    kinds: Mapping[str, Kind] | None = None,
    weight_column: str | None = None,
    id_column: str | None = None,
    namings: Sequence[Naming] | None = None,
) -> list[Labelled]:
    """Files that are to be used together: a column of IDs is left out of all of them or of none."""
    results = []
    text = [reference for reference in (label, site_column, id_column) if reference]
    if weight_column:
        options = replace(options, numeric=(*options.numeric, weight_column))
    for table, file in _read_files(paths, options, text, kinds, namings):
        names = [file.find(reference) for reference in (*text, weight_column) if reference]
        check_roles(names)
        sites = table[names[1]].as_levels() if site_column else None
        weights = _weights(table, names[-1]) if weight_column else None
        ids = table[file.find(id_column)].as_levels() if id_column else None
        results.append(Labelled(table.without(*names), table[names[0]].as_levels(), sites, names[0], weights, ids))
        if kinds is None:
            notice_case_twins(results[-1].features, results[-1].labels, names[0])
    return results


def _weights(table: Table, name: str) -> np.ndarray:
    column = table[table.find([name])[0]]
    if isinstance(column, Levels) or not (np.isfinite(column.values) & (column.values >= 0)).all():
        raise DataError(f"Column {name!r} of {table.source} must hold a weight of at least 0 in every row.")
    return column.values


def _read_files(
    paths: Sequence[Path],
    options: ReadOptions,
    text: Sequence[str],
    kinds: Mapping[str, Kind] | None,
    namings: Sequence[Naming | None] | None = None,
) -> list[tuple[Table, TableFile]]:
    files, tables = [], []
    for path, naming in zip(paths, namings or [options.naming] * len(paths), strict=True):
        with open_table(path, replace(options, naming=naming)) as file:
            files.append(file)
            tables.append(file.read(text, kinds))
    if kinds is None:
        for reference in (*options.drop, *options.categorical, *options.numeric):
            if not any(file.find_all([reference]) for file in files):
                files[0].find(reference)  # raises the error
        listed = (namings and namings[0] and namings[0].only) or ()
        tables = _without_identifiers(files, tables, [*text, *options.categorical, *options.numeric, *listed])
    return list(zip(tables, files, strict=True))


def _without_identifiers(files: list[TableFile], tables: list[Table], spared: list[str]) -> list[Table]:
    """Leave out the columns that name people in any file, or are IDs in every file that has rows enough to tell."""
    verdicts: dict[str, list[bool]] = {}
    personal: set[str] = set()
    for file, table in zip(files, tables, strict=True):
        for name in set(table.names) - set(file.find_all(spared)):
            if names_people(table.stored[name], file.heading(name) and name):
                personal.add(name.casefold())
            if np.count_nonzero(~table[name].missing()) >= MIN_ROWS:
                verdict = is_identifier(table[name], file.heading(name), is_first=name == file.names[0])
                verdicts.setdefault(name.casefold(), []).append(verdict)
    unique = {name for name, found in verdicts.items() if all(found)}
    left_out = unique | personal
    results = []
    for file, table in zip(files, tables, strict=True):
        kept = file.find_all(spared)
        identifiers = [name for name in table.names if name not in kept and name.casefold() in left_out]
        for name in identifiers:
            if name.casefold() in unique:
                keep = "" if table[name].kind == "text" else f" If it is a measurement, give --numeric {name!r}."
                why = f"it has a different value in every row, like an ID.{keep}"
            else:
                why = f"it is named like an ID. To use it, give --categorical {name!r}."
            warnings.warn(f"Column {name!r} is left out: {why}", Notice, stacklevel=2)
        results.append(table.without(*identifiers))
    return results
