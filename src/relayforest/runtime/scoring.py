"""A saved model on labelled files that are on this machine."""

import warnings
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from relayforest.errors import DataError, Notice
from relayforest.forest.forest import Forest
from relayforest.forest.reading import kinds_to_read
from relayforest.io.file import TableFile, open_table
from relayforest.metrics.evaluation import Evaluation, evaluation_of
from relayforest.metrics.rows import Scored, score_parts, subgroup_names, subgroup_numbers
from relayforest.metrics.tally import Tally, tally_rows
from relayforest.protocol.evaluation.scores import Score, evaluate_at_sites
from relayforest.protocol.federation import Federation
from relayforest.protocol.policy import OWN_PROCESS
from relayforest.protocol.schema.columns import in_class_order
from relayforest.protocol.site import Site
from relayforest.runtime.local import carry
from relayforest.runtime.site_files import site_names, sites_of
from relayforest.tables.checks import check_roles
from relayforest.tables.names import match_names
from relayforest.tables.options import SiteFiles
from relayforest.tables.reader import Labelled
from relayforest.tables.rows import Rows, check_site_count
from relayforest.tables.schema import Schema
from relayforest.threads import ONE_THREAD, Workers


def read_test_files(
    forest: Forest, files: SiteFiles, subgroup: str | None = None
) -> tuple[dict[str, Rows], str | None]:
    """Each site's rows, and the name that the subgroup's column has in them. With no label given, the model's."""
    check_site_count(len(files.paths))
    tables, column = {}, None
    for name, path in zip(site_names(files.paths), files.paths, strict=True):
        with open_table(path, forest.rules.reading(files.reading, path)) as file:
            column = subgroup and file.find(subgroup)
            tables[name] = _read(file, forest, files, column)
    return sites_of(tables).parts, column


def _read(file: TableFile, forest: Forest, files: SiteFiles, subgroup: str | None) -> Labelled:
    schema, rules = forest.schema, forest.rules
    site_column = files.site_column and file.find(files.site_column)
    groupings = [name for name in (site_column, subgroup) if name]
    unused = [name for name, at in zip(file.names, match_names(file.names, schema.names), strict=True) if at < 0]
    label = file.find(files.label) if files.label else _label(file, schema, [n for n in unused if n not in groupings])
    check_roles([label, site_column] if site_column else [label])
    table = file.read([label, *(name for name in groupings if name in unused)], kinds_to_read(forest))
    if table.n_rows == 0:
        raise DataError(f"{file.source} has no rows to score.")
    sites = table[table.find([site_column])[0]].as_levels() if site_column else None
    return Labelled(rules.apply(table), rules.labels(table[label].as_levels()), sites, label)


def _label(file: TableFile, schema: Schema, unused: list[str]) -> str:
    """A model that was fitted to an array does not know the name."""
    if (position := match_names([schema.label], file.names)[0]) >= 0:
        return file.names[position]
    if len(unused) == 1 and len(file.names) > len(schema.names):
        text = f"{file.source} has no column {schema.label!r}, so its column {unused[0]!r} is taken as the label."
        warnings.warn(text, Notice, stacklevel=2)
        return unused[0]
    raise DataError(f"{file.source} has no column {schema.label!r}. Name the one with the true classes with --label.")


def evaluate_rows(
    forest: Forest,
    parts: Mapping[str, Rows],
    subgroup: str | None = None,
    floor: int = 1,
    workers: Workers = ONE_THREAD,
) -> Evaluation:
    """Exact figures; or, with a floor above 1, those that real sites would give."""
    if floor > 1:
        return _under_floor(forest, parts, subgroup, floor, workers)
    rows = list(parts.values())
    by_site = score_parts([forest] * len(rows), rows, workers)
    scored, by_subgroup = Scored.join(by_site), {}
    if subgroup:
        levels = in_class_order(subgroup_names(rows, subgroup, floor))
        numbers = subgroup_numbers(rows, subgroup, levels)
        by_subgroup = {level: _tally(scored.take(np.flatnonzero(numbers == at))) for at, level in enumerate(levels)}
    site_tallies = dict(zip(parts, map(_tally, by_site), strict=True)) if len(parts) > 1 else {}
    return evaluation_of(forest, _tally(scored), site_tallies, by_subgroup, subgroup, floor, len(parts))


def _tally(scored: Scored) -> Tally:
    return tally_rows(scored.probabilities, scored.truth, predicted=scored.predicted)


def _under_floor(
    forest: Forest, parts: Mapping[str, Rows], subgroup: str | None, floor: int, workers: Workers
) -> Evaluation:
    sites = {name: Site(name, rows, OWN_PROCESS, b"", workers, test_rows=rows) for name, rows in parts.items()}
    evaluation = carry(evaluate_at_sites(Federation(sites), Score((forest,), floor, subgroup)), sites, workers)
    if evaluation is None:
        raise DataError(f"No site has as many test rows as the floor of {floor:,}. Lower --floor.")
    if left_out := len(parts) - evaluation.n_sites:
        warnings.warn(f"{left_out:,} site(s) with fewer test rows than the floor are left out.", Notice, stacklevel=2)
    return evaluation if len(parts) > 1 else replace(evaluation, by_site={})
