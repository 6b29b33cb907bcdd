"""How a file's columns are read for a model."""

from dataclasses import replace

import numpy as np

from relayforest.data.conventions import Conventions
from relayforest.data.names import match_names
from relayforest.data.options import ReadOptions
from relayforest.data.table import Kind, Numbers, Table
from relayforest.data.units import refuse_other_size, refuse_unless_seconds
from relayforest.forest.conditions import split_terms
from relayforest.forest.forest import Forest


def kinds_to_read(forest: Forest) -> dict[str, Kind]:
    """Text where a study's rule needs the cells as they are written, and where any cell will do."""
    rules = forest.rules.feature_rules
    texts = [name for name, rule in rules.items() if rule.reads_text]
    texts += [name for name in _constant_columns(forest) if name not in rules]
    return forest.schema.kinds | dict.fromkeys(texts, "text")


def options_to_read(forest: Forest, options: ReadOptions, site: str | None = None) -> ReadOptions:
    """With what the model keeps of how its training files were read, and its study's options for this site."""
    trained, rules = forest.trained, forest.rules
    if site is not None:  # then the study says which of its sites' words hold for this file
        stated = {word for one in rules.sites.values() for word in (*one.format.missing, *one.format.not_missing)}
        kept = tuple(one for one in trained.conventions.known if not (one.topic == "word" and one.written in stated))
        trained = trained._replace(conventions=Conventions(kept))
    return replace(rules.reading(options, site), trained=trained)


def _constant_columns(forest: Forest) -> list[str]:
    """The columns that were empty or constant in training, and so may have any type."""
    features = forest.schema.features
    plain = [at for at in forest.schema.numeric if not len(features[at].edges)]
    if not plain:
        return []
    used = split_terms(forest.trees.splits().splits, forest.settings.oblique)  # a split may ask what is missing
    in_formula = forest.equation.design.numbers if forest.equation else []
    return [features[at].name for at in np.setdiff1d(plain, used) if at not in in_formula]


def refuse_other_units(forest: Forest, table: Table) -> None:
    """Features count durations in seconds and per cents as shares. Plain numbers, then or now, may count otherwise."""
    conventions, schema = forest.trained.conventions, forest.schema
    names = [name for name, one in table.stored.items() if one.unit or conventions.meanings("type", name)]
    for name, at in zip(names, match_names(names, schema.names), strict=True):
        if at < 0 or not len(schema.features[at].edges) or not isinstance(column := table[name], Numbers):
            continue
        what, largest = f"Column {name!r} of {table.source}", np.abs(schema.features[at].bin_values()).max()
        if not (trained := conventions.meanings("type", name).get("duration")):
            if not conventions.meanings("unit", name):
                refuse_other_size(column, "", largest, what)
        elif not column.unit:
            refuse_unless_seconds(column, min(trained), largest, what)
