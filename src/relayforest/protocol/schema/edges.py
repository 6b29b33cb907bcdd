"""Agreeing on bin edges, from counts on a grid that is refined where many rows fall."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from relayforest.data.binning import column_blocks
from relayforest.data.rows import Rows
from relayforest.data.schema import MAX_EDGES, Feature
from relayforest.errors import DataError
from relayforest.limits import MAX_COLUMNS
from relayforest.packing import integers, require
from relayforest.protocol.counts import Counts
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request, Steps, Sum, check_floor, check_names
from relayforest.protocol.schema.values import measurements
from relayforest.protocol.site import Site
from relayforest.trees.bins import MAX_BINS, edges_of_sorted
from relayforest.trees.grid import KEY_BITS, LOWEST_KEY, Cells, count_cells, values_of
from relayforest.trees.nodes import offsets

_ROUNDS = 7
_MAX_HALVINGS = 16
_USUAL_ROWS = 1 << 20
_FIRST_DEPTH = 12  # a float's sign and exponent
_MIN_DEPTH, _MAX_DEPTH = 3, 11  # In each round, a column's open cells are cut into about 2**11 parts in all.


def _sorted_columns(rows: Rows, names: Sequence[str]) -> np.ndarray:
    block = np.ascontiguousarray(measurements(rows, names))
    if (infinite := np.isinf(block)).any():
        raise DataError(
            f"Column {names[infinite.any(axis=1).argmax()]!r} of {rows.features.source} contains infinity. "
            "Replace it by a number, or leave those cells empty."
        )
    block.sort(axis=1)
    return block


class OwnEdges(Request, frozen=True, eq=False):
    """Edges at a lone site's own quantiles. They reveal single rows' values, so no real site gives them."""

    columns: tuple[str, ...]

    def least_floor(self) -> int:
        return 0

    def answer(self, site: Site) -> list[np.ndarray]:
        names, blocks = self.columns, column_blocks(len(self.columns), site.rows.features.n_rows, site.workers)
        parts = site.workers.map(lambda block: edges_of_sorted(_sorted_columns(site.rows, names[block])), blocks)
        return [edges for part in parts for edges in part]


class CountCells(Sum, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The number of rows in ranges of each column's values. Each range meets the minimum cell size, and may be one"
        " shared value."
    )

    columns: tuple[str, ...]
    cells: Cells  # `cells.column` is an index into `columns`
    floor: int

    def least_floor(self) -> int:
        return self.floor

    def first_places(self) -> np.ndarray:
        return offsets(2 << self.cells.depth)

    def size(self) -> int:
        return int(self.first_places()[-1])

    def answer(self, site: Site) -> Counts:
        table, first, names = site.rows.features, self.first_places(), self.columns

        def count(block: slice) -> np.ndarray:
            values = _sorted_columns(site.rows, names[block])
            part = slice(*np.searchsorted(self.cells.column, [block.start, block.stop]))
            column, *rest = (field[part] for field in self.cells)
            return count_cells(values, Cells(column - block.start, *rest), first[part], self.floor)

        return Counts.of_pairs(site.workers.map(count, column_blocks(len(names), table.n_rows, site.workers)))

    def check(self) -> None:
        check_floor(self.floor)
        check_names(self.columns, "columns", MAX_COLUMNS)
        column, low, bits, depth = self.cells
        require(all(part.dtype == np.int64 and part.shape == (low.size,) for part in self.cells), "cells do not fit")
        integers(column, "the cells' columns", len(self.columns))
        is_valid = (depth > 0) & (depth <= _MAX_HALVINGS) & (depth <= bits) & (bits <= KEY_BITS)
        require(is_valid.all(), "a cell is not valid")
        on_grid = np.where(bits == KEY_BITS, low == LOWEST_KEY, low >> bits % KEY_BITS << bits % KEY_BITS == low)
        in_order = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & (low[1:] > low[:-1]))
        require(on_grid.all() and in_order.all(), "the cells are off the grid, or out of order")


class _Marks(NamedTuple):
    """Point masses that approximate the columns' distributions, as far as the counts tell."""

    column: np.ndarray
    key: np.ndarray
    rows: np.ndarray
    exact: np.ndarray  # whether the rows all have this very value, to the grid's precision


def exact_edges(federation: Federation, features: Sequence[Feature], floor: int) -> Steps[list[Feature]]:
    """The features, with bin edges for the numeric ones."""
    numeric = [feature for feature in features if feature.kind != "text"]
    if federation.alone:
        [edges] = (yield from federation.ask_all(OwnEdges(tuple(feature.name for feature in numeric)))).values()
        numeric = [msgspec.structs.replace(one, edges=own) for one, own in zip(numeric, edges, strict=True)]
    else:
        numeric = yield from agree_on_edges(federation, numeric, floor)
    found = iter(numeric)
    return [feature if feature.kind == "text" else next(found) for feature in features]


def agree_on_edges(federation: Federation, features: Sequence[Feature], floor: int) -> Steps[list[Feature]]:
    """These numeric features with edges from several sites' counts, and with the shares of their bins."""
    names = [feature.name for feature in features]
    each = np.ones(len(names), np.int64)
    cells = Cells(np.arange(len(names)), LOWEST_KEY * each, KEY_BITS * each, _FIRST_DEPTH * each)
    rows_in_cells, rows_in_columns, marks = 0 * each, None, []
    for _ in range(_ROUNDS):
        if len(cells.low) == 0:
            break
        asked, places = np.unique(cells.column, return_inverse=True)
        request = CountCells(tuple(names[i] for i in asked), cells._replace(column=places), floor)
        total = yield from federation.total(request, int(rows_in_cells.max()) or _USUAL_ROWS)

        parent, parts = _parts_named(cells, request.first_places(), total.cells)
        if rows_in_columns is None:
            rows_in_columns = np.bincount(parts.column, total.values, len(names))
        heavy = (parts.depth == cells.depth[parent]) & (total.values * MAX_BINS > rows_in_columns[parts.column])
        reopened = heavy & (parts.bits > 0)
        marks.append(_middles(cells, rows_in_cells - np.bincount(parent, total.values, len(cells.low))))
        marks.append(_middles(parts, total.values * ~reopened))
        cells, rows_in_cells = _to_count(Cells(*(field[reopened] for field in parts))), total.values[reopened]
    marks.append(_Marks(cells.column, cells.low, rows_in_cells, np.ones(len(cells.low), bool)))
    column, key, rows, exact = _in_order(_Marks(*map(np.concatenate, zip(*marks, strict=True))))
    values, bounds = values_of(key), np.searchsorted(column, np.arange(len(names) + 1))
    return [
        _with_edges(feature, values[a:b], rows[a:b].astype(np.float64), exact[a:b])
        for feature, (a, b) in zip(features, pairwise(bounds.tolist()), strict=True)
    ]


def _parts_named(cells: Cells, first_places: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, Cells]:
    """For each index in a total: its cell, and the part of that cell which it counts, with the part's `depth`."""
    parent = np.searchsorted(first_places, places, "right") - 1
    halving = np.maximum(places - first_places[parent], 1)
    depth = np.frexp(halving)[1].astype(np.int64) - 1
    bits = cells.bits[parent] - depth
    return parent, Cells(cells.column[parent], cells.low[parent] + (halving - (1 << depth) << bits), bits, depth)


def _to_count(cells: Cells) -> Cells:
    n_open = np.bincount(cells.column)[cells.column]
    depth = np.maximum(_MAX_DEPTH - np.ceil(np.log2(n_open)).astype(np.int64), _MIN_DEPTH)
    return cells._replace(depth=np.minimum(depth, cells.bits))


def _middles(cells: Cells, rows: np.ndarray) -> _Marks:
    """A count is reported for the smallest part that holds it, so the middle of that part lies among the rows."""
    used = (rows > 0) & (cells.bits < KEY_BITS)
    bits = cells.bits[used]
    keys = cells.low[used] + (1 << np.maximum(bits - 1, 0)) * (bits > 0)
    return _Marks(cells.column[used], keys, rows[used], bits == 0)


def _in_order(marks: _Marks) -> _Marks:
    order = np.lexsort((marks.key, marks.column))
    order = order[np.isfinite(values_of(marks.key[order]))]
    return _Marks(*(field[order] for field in marks))


def _with_edges(feature: Feature, values: np.ndarray, rows: np.ndarray, exact: np.ndarray) -> Feature:
    edges = _column_edges(values, rows, exact)
    in_bins = np.bincount(edges.searchsorted(values) + 1, rows, len(edges) + 2)
    return msgspec.structs.replace(feature, edges=edges).with_rows(in_bins)


def _column_edges(values: np.ndarray, rows: np.ndarray, exact: np.ndarray) -> np.ndarray:
    edges = edges_of_sorted(values[None], rows)[0]
    # Spare edges cut the gaps next to inexact marks evenly, so that tiny sites still get fine bins.
    is_gap_inexact = (values[1:] > values[:-1]) & ~(exact[1:] & exact[:-1])
    n_more = (MAX_EDGES - len(edges)) // max(int(is_gap_inexact.sum()), 1) // 2 * 2
    if n_more == 0 or not is_gap_inexact.any():
        return edges
    shares = np.delete(np.arange(0.5, n_more + 1), n_more // 2) / (n_more + 1)  # the middle is an edge already
    more = values[:-1][is_gap_inexact, None] * (1 - shares) + values[1:][is_gap_inexact, None] * shares
    return np.unique(np.concatenate([edges, more.ravel()]))
