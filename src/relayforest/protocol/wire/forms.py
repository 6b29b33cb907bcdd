"""The checks that training's requests meet at a site, and their replies at the coordinator."""

import msgspec
import numpy as np

from relayforest.forest.splits import StoredSplits
from relayforest.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS, MAX_ROWS
from relayforest.packing import integers, narrow, require
from relayforest.protocol.jobs import HandOver
from relayforest.protocol.messages import Counts, Sum
from relayforest.protocol.schema.columns import CountClasses, CountLevels, Describe, Description
from relayforest.protocol.schema.edges import CountCells
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.labels import Label
from relayforest.protocol.wire.codec import Form, Forms, Reply
from relayforest.protocol.wire.mirror import checked_ids
from relayforest.trees.grid import KEY_BITS, LOWEST_KEY
from relayforest.trees.nodes import Extension

_LARGEST_COUNT = 1 << 52  # so that a total over all sites fits in int64
_MOST_HALVINGS = 16
_MOST_TURNS = 1 << 16


class StoredCounts(msgspec.Struct, frozen=True, eq=False, array_like=True):
    gaps: np.ndarray  # from each cell to the next, the first from -1
    values: np.ndarray

    @classmethod
    def of(cls, counts: Counts) -> "StoredCounts":
        cells, values = Counts.total([counts])
        return cls(narrow(np.diff(cells, prepend=-1)), narrow(values))


def _read_counts(request: Sum, stored: StoredCounts) -> Counts:
    size = request.size()
    gaps = integers(stored.gaps, "the counts' cells", size + 1)
    require(gaps.all() and gaps.sum(dtype=np.float64) <= size, "the counts' cells are out of range")
    return Counts(np.cumsum(gaps) - 1, integers(stored.values, "the counts", _LARGEST_COUNT, len(gaps)))


def _read_extension(request: Grow, stored: StoredSplits) -> Extension:
    return stored.checked(request.batch.schema, request.batch.plan.settings.oblique, len(request.ids))


def _read_description(request: Describe, reply: Description) -> Description:
    check_names([column.name for column in reply.columns], "columns", MAX_COLUMNS, least=0)
    check_names(reply.classes, "classes", MAX_CLASSES, least=0)
    for column in reply.columns:
        check_names(column.levels, "levels", MAX_LEVELS, least=0)
    return reply


COUNTS = Reply(StoredCounts, _read_counts, StoredCounts.of)  # of any Sum: none is negative


def check_names(names: tuple[str, ...] | list[str], what: str, most: int, least: int = 1) -> None:
    require(least <= len(names) <= most and len(set(names)) == len(names), f"the {what} are not valid")


def check_floor(floor: int) -> None:
    require(0 < floor <= MAX_ROWS, "the floor is out of range")


def _check_describe(request: Describe) -> None:
    check_floor(request.least_rows)
    check_floor(request.floor)


def _check_classes(request: CountClasses) -> None:
    check_floor(request.floor)
    check_names(request.classes, "classes", MAX_CLASSES)


def _check_levels(request: CountLevels) -> None:
    check_floor(request.floor)
    check_names(list(request.levels), "columns", MAX_COLUMNS)


def _check_cells(request: CountCells) -> None:
    check_floor(request.floor)
    check_names(request.columns, "columns", MAX_COLUMNS)
    column, low, bits, depth = request.cells
    require(all(part.dtype == np.int64 and part.shape == (low.size,) for part in request.cells), "cells do not fit")
    integers(column, "the cells' columns", len(request.columns))
    require(
        ((depth > 0) & (depth <= _MOST_HALVINGS) & (depth <= bits) & (bits <= KEY_BITS)).all(), "a cell is not valid"
    )
    on_grid = np.where(bits == KEY_BITS, low == LOWEST_KEY, low >> bits % KEY_BITS << bits % KEY_BITS == low)
    in_order = (column[1:] > column[:-1]) | ((column[1:] == column[:-1]) & (low[1:] > low[:-1]))
    require(on_grid.all() and in_order.all(), "the cells are off the grid, or out of order")


def _check_visit(request: Grow | Label) -> None:
    require(request.ids.dtype == np.int64, "the trees' numbers have the wrong type")
    checked_ids(request.batch, request.ids)
    require(0 <= request.turn < _MOST_TURNS, "the pass is out of range")


TRAINING: Forms = {
    Describe: Form(_check_describe, Reply(Description, _read_description)),
    CountClasses: Form(_check_classes, COUNTS),
    CountLevels: Form(_check_levels, COUNTS),
    CountCells: Form(_check_cells, COUNTS),
    Grow: Form(_check_visit, Reply(StoredSplits, _read_extension, StoredSplits.of)),
    Label: Form(_check_visit, COUNTS),
    HandOver: Form(lambda request: None, Reply(type(None))),
}
