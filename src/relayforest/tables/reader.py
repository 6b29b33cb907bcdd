"""Whole files to train on: with their columns of IDs left out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from relayforest.data.checks import check_level_count
from relayforest.data.options import ReadOptions
from relayforest.data.rows import Rows
from relayforest.data.table import Levels, Numbers, Table
from relayforest.errors import notice
from relayforest.io.advice import notice_case_twins, notice_rare_classes, notice_useless, why_text
from relayforest.io.file import Path, TableFile, open_table
from relayforest.io.forking import safe_after_fork
from relayforest.io.identifiers import MIN_ROWS, is_identifier, names_people
from relayforest.io.unclear_dates import numbers_as_dates


@safe_after_fork
def read_labelled(path: Path, options: ReadOptions, label: str) -> Rows:
    [(table, file)] = read_tables([path], options, [label])
    name = file.find(label)
    features, labels = table.without(name), table[name].as_levels()
    notice_case_twins(features, labels, name)
    notice_rare_classes(labels, file.places, name, labels)
    notice_useless([features])
    return Rows(features, labels)


def read_tables(
    paths: Sequence[Path],
    options: ReadOptions,
    text: Sequence[str] = (),
    own_options: Sequence[ReadOptions] | None = None,
    needed: Sequence[str] = (),
) -> list[tuple[Table, TableFile]]:
    """Files that are to be used together: a column of IDs is left out of all of them or of none.

    Each is read by its `own_options`, if given. The columns that `options` names must be in at least one.
    A `needed` column is read even where it is dropped, and then as text.
    """
    files, tables, spared = [], [], []
    for path, own in zip(paths, own_options or [options] * len(paths), strict=True):
        with open_table(path, own) as file:
            files.append(file)
            dropped = [name for name in file.find_all(needed) if name in file.find_all(own.drop)]
            tables.append(file.read([*text, *dropped]))
        spared += [*dropped, *own.categorical, *own.numeric, *((own.header_rule and own.header_rule.only) or ())]
    for reference in (*options.drop, *options.categorical, *options.numeric, *options.dates):
        if not any(file.find_all([reference]) for file in files):
            files[0].find(reference)  # raises the error
    tables = _with_dates_alike(files, _without_identifiers(files, tables, [*text, *dict.fromkeys(spared)]))
    for table, file in zip(tables, files, strict=True):
        for name, column in table.stored.items():
            if isinstance(column, Levels) and name not in file.people:
                check_level_count(len(column.names), name)
    return list(zip(tables, files, strict=True))


def _with_dates_alike(files: list[TableFile], tables: list[Table]) -> list[Table]:
    """Where one file has dates, another's serial numbers are those that a spreadsheet keeps for dates."""
    dated = {name.casefold() for table in tables for name, column in table.stored.items() if column.kind == "date"}
    results = []
    for file, table in zip(files, tables, strict=True):
        found: dict[str, Numbers] = {}
        for name, column in table.stored.items():
            if name.casefold() in dated and (dates := numbers_as_dates(column, name, file.places, is_trained=False)):
                found[name] = dates
        results.append(replace(table, stored={**table.stored, **found}))
    return results


def _without_identifiers(files: list[TableFile], tables: list[Table], spared: list[str]) -> list[Table]:
    """Leave out the columns that name people in any file, or are IDs in every file that has rows enough to tell."""
    verdicts: dict[str, list[bool]] = {}
    personal: set[str] = set()
    for file, table in zip(files, tables, strict=True):
        for name in set(table.names) - set(file.find_all(spared)):
            if names_people(table.stored[name], file.heading(name) and name):
                personal.add(name.casefold())
            verdict = is_identifier(table[name], file.heading(name), is_first=name == file.names[0])
            if verdict or len(files) == 1 or np.count_nonzero(~table[name].missing()) >= MIN_ROWS:
                verdicts.setdefault(name.casefold(), []).append(verdict)
    unique = {name for name, found in verdicts.items() if all(found)}
    left_out = unique | personal
    results = []
    for file, table in zip(files, tables, strict=True):
        kept = file.find_all(spared)
        identifiers = [name for name in table.names if name not in kept and name.casefold() in left_out]
        for name in identifiers:
            if name.casefold() not in personal and (cause := why_text(table[name])):
                why = cause
            elif name.casefold() in unique and name.casefold() not in personal:
                keep = "" if table[name].kind == "text" else f" If it is a measurement, give --numeric {name!r}."
                why = f"it has a different value in every row, like an ID.{keep}"
            else:
                why = f"it is named like an ID. To use it, give --categorical {name!r}."
            notice(f"Column {name!r} is left out: {why}")
        results.append(table.without(*identifiers))
    return results
