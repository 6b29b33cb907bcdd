"""Levels and bin edges, bought with a part of the budget."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from relayforest.errors import Notice
from relayforest.protocol.messages import Steps
from relayforest.protocol.private.releases import CountBins, SelectLevels
from relayforest.protocol.private.spending import Spending
from relayforest.protocol.schema.edges import with_edges
from relayforest.tables.names import merge_names
from relayforest.tables.schema import MAX_NAMED_LEVELS, Feature, Schema

_LEVELS_SHARE = 0.1  # of the budget
_EDGES_SHARE = 0.1
_ROUNDS = 3
_MOST_CELLS, _MOST_PARTS = 64, 16  # that a round makes of a column, and of one cell
_MOST_BINS = 32
_CLEAR = 3.0  # deviations of noise past which a cell is taken to hold rows
_LEAST_BIN = 2.0  # likewise, for a bin to be kept

_POWERS = 4.0 ** np.arange(-12, 25)
_ANY_NUMBER = np.concatenate([-_POWERS[::-1], _POWERS])
_ANY_DATE = np.linspace(-70, 130, 41) * 365.25 * 86400  # from 1900 to 2100


def select_levels(spending: Spending, schema: Schema, columns: Sequence[str]) -> Steps[Schema]:
    if not columns:
        return schema
    request = SelectLevels(tuple(columns), spending.price("levels", _LEVELS_SHARE, spending.whole.delta))
    replies = yield from spending.federation.ask_all(request)
    levels = {}
    for place, column in enumerate(columns):
        lists = [reply[place] for reply in replies.values()]
        held = [set(names) for names in lists]
        commonest = sorted(sorted(merge_names(lists)), key=lambda name: -sum(name in names for names in held))
        levels[column] = tuple(sorted(commonest[:MAX_NAMED_LEVELS]))
    if unnamed := ", ".join(repr(column) for column in columns if not levels[column]):
        text = (
            f"No level of {unnamed} is common enough at one site to be named within the budget, so the model tells "
            "none apart. If the levels are public, list them in a study file."
        )
        warnings.warn(text, Notice, stacklevel=2)
    return replace(schema, features=tuple(replace(f, levels=levels.get(f.name, f.levels)) for f in schema.features))


def find_edges(spending: Spending, schema: Schema, ranges: Mapping[str, tuple[float, float]]) -> Steps[Schema]:
    """Count on a grid that is cut finer, round by round, where rows clearly are; then join its cells into bins."""
    features = [schema.features[place] for place in schema.numeric]
    if not features:
        return schema
    grids = [_first_grid(feature, ranges.get(feature.name)) for feature in features]
    for turn in range(_ROUNDS):
        counted = tuple(replace(feature, edges=grid) for feature, grid in zip(features, grids, strict=True))
        price = spending.price("bins", _EDGES_SHARE / _ROUNDS)
        request = CountBins(replace(schema, features=counted), price, spending.n_sites, by_class=False)
        counts, deviation = yield from spending.total(request)
        step = _finer if turn < _ROUNDS - 1 else _joined
        parts = np.split(counts / deviation, request.bounds()[1:-1])
        grids = [step(grid, part[1:]) for grid, part in zip(grids, parts, strict=True)]  # bin 0 is of missing values
    return with_edges(schema, grids)


def _first_grid(feature: Feature, public_range: tuple[float, float] | None) -> np.ndarray:
    if public_range is not None and np.isfinite(public_range).all():
        low, high = public_range  # it may be far wider than the values are
        return np.union1d(_cut(low, high, _MOST_PARTS // 2), _ANY_NUMBER.clip(low, high))
    return _ANY_DATE if feature.kind == "date" else _ANY_NUMBER


def _cut(low: float, high: float, n_parts: int) -> np.ndarray:
    shares = np.linspace(0, 1, n_parts + 1)
    return np.unique(low * (1 - shares) + high * shares)


def _finer(edges: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` has each cell's count in deviations of noise, with the two unbounded cells at its ends."""
    rows = rows[1:-1]
    if len(rows) == 0:
        return edges
    held = np.flatnonzero(rows >= min(_CLEAR, rows.max()))
    parts = np.clip(rows[held] / _CLEAR, 2, _MOST_PARTS)
    parts = np.maximum(parts * min(1, _MOST_CELLS / parts.sum()), 1).astype(int)
    cuts = [_cut(edges[cell], edges[cell + 1], n_parts) for cell, n_parts in zip(held, parts, strict=True)]
    return np.unique(np.concatenate(cuts))


def _joined(edges: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Join the two neighbours with the fewest rows, until the bins are few and stand out from the noise."""
    rows = np.maximum(rows, 0.1)
    while len(edges) > 1 and (len(rows) > _MOST_BINS or rows.min() < _LEAST_BIN):
        least = int((rows[:-1] * rows[1:]).argmin())
        rows[least + 1] += rows[least]
        edges, rows = np.delete(edges, least), np.delete(rows, least)
    return edges
