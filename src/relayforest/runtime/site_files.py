"""From labelled files to each site's rows."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from relayforest.errors import DataError, SettingsError
from relayforest.io.case import in_one_case
from relayforest.io.ruling import check_site_names, reading_for, refuse_breaches, ruled_rows
from relayforest.tables.naming import file_stem
from relayforest.tables.options import SiteFiles
from relayforest.tables.reader import Labelled, read_labelled_files
from relayforest.tables.rows import Rows, by_site, check_site_count, whole_weights
from relayforest.tables.rules import ColumnRules


class Sites(NamedTuple):
    parts: dict[str, Rows]  # in the order of their names
    label: str  # the name of its column


def read_sites(files: SiteFiles, names: Sequence[str] | None = None) -> Sites:
    """A real site, which has one file of the federation's, gives its name in `names`."""
    check_site_count(len(files.paths))
    is_all, names, rules = names is None, names or site_names(files.paths), files.rules
    tables = read_labelled_files(
        files.paths,
        files.reading if rules is None else reading_for(rules, files.reading),
        files.label,
        files.site_column,
        weight_column=files.weight_column,
        id_column=files.id_column,
        namings=None if rules is None else [rules.naming(name) for name in names],
    )
    sites = sites_of(dict(zip(names, tables, strict=True)), rules)
    if rules is not None:
        if is_all:
            check_site_names(rules, [*sites.parts, *names])
        refuse_breaches(sites.parts.values(), rules)
    return sites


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


def sites_of(tables: dict[str, Labelled], rules: ColumnRules | None = None) -> Sites:
    """A table is the site that has its key as a name, or the sites in its site column."""
    parts: dict[str, Rows] = {}
    for (name, table), weights in zip(tables.items(), _weights(list(tables.values())), strict=True):
        rows = Rows(table.features, table.labels, weights, table.ids)
        if rules is not None:
            rows = ruled_rows(rows, rules)
        if not rows.features.names:
            raise DataError(f"{rows.features.source} has no column left to learn from, beside the label.")
        if table.weights is not None:
            used = np.flatnonzero(table.weights)
            rows, table = rows.take(used), table._replace(sites=table.sites and table.sites.take(used))
        own = by_site(rows, in_one_case(table.sites)) if table.sites and rows.features.n_rows else {name: rows}
        if own.keys() & parts.keys():
            raise DataError(
                f"{rows.features.source} has a site that an earlier file has. Give a site's rows in one file."
            )
        parts |= own
    return Sites(dict(sorted(parts.items())), tables[min(tables)].label)


def _weights(tables: list[Labelled]) -> Sequence[np.ndarray | None]:
    """On one scale for all files, as if they were one table."""
    given = [table.weights for table in tables if table.weights is not None]
    whole = whole_weights(np.concatenate(given)) if given else None
    return [None] * len(tables) if whole is None else np.split(whole, np.cumsum(list(map(len, given)))[:-1])
