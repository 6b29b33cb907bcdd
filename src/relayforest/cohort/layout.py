"""What the second round counts: each variable's cells, within the groups of some other variables."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np

from relayforest.cohort.people import CATEGORY, levels_of, numbers_of
from relayforest.data.class_names import class_positions
from relayforest.data.histogram import TARGET
from relayforest.data.rows import Rows
from relayforest.data.schema import MAX_NAMED_LEVELS
from relayforest.limits import MAX_CLASSES, MAX_COHORT_COLUMNS, MAX_COHORT_GROUPS
from relayforest.packing import require

N_MOMENTS = 2
_MOST_EDGES = 500
_MOST_GROUPS_FOR_ALL = 3  # The sum of more groups' noise is worse than a count of everyone, at its share of the budget.
_COLUMNS_A_CURVE = 4  # The curves get as much of the budget as one in so many columns do together.


class Variable(msgspec.Struct, frozen=True, omit_defaults=True):
    """A column, or a part of the outcome, with the cells in which its values are counted.

    - text: a cell for each level, one for all others if it `has_others`, and one for missing values.
    - number, date: the bins (a, b] between the `edges`, one beyond either end, and one for missing values.
    - halves: the outcome's number is up to its one edge, or above.
    - follow-up: for each interval between the `edges` and after them, a cell for each of its `levels`, the first of
      which is censoring. Censoring at an edge is in the later interval, since it comes after the events at that time.
    """

    name: str
    kind: Literal["text", "number", "date", "halves", "follow-up"]
    levels: tuple[str, ...] = ()
    has_others: bool = False
    edges: tuple[float, ...] = ()
    range: tuple[float, float] | None = None  # to which values are clipped for their mean and deviation
    is_whole: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")

    @property
    def may_be_missing(self) -> bool:
        return self.name not in (CATEGORY, TARGET)

    @property
    def n_cells(self) -> int:
        """Each person is in one."""
        if self.kind == "follow-up":
            return (len(self.edges) + 1) * len(self.levels)
        return (
            len(self.levels) + self.has_others if self.kind == "text" else len(self.edges) + 1
        ) + self.may_be_missing

    @property
    def width(self) -> int:
        return self.n_cells + N_MOMENTS * bool(self.range)

    def cells(self, rows: Rows) -> np.ndarray:
        """Each row's cell. A value that has none, which the study's rules do not let through, goes in the last."""
        if self.kind == "text":
            column = levels_of(rows, self.name)
            is_outcome = self.name == CATEGORY
            cells = (
                class_positions(column, self.levels) if is_outcome else column.positions_in(self.levels, singly=True)
            )
            return np.where(cells >= 0, cells, np.where(column.missing(), self.n_cells, len(self.levels))).clip(
                max=self.n_cells - 1
            )
        values = numbers_of(rows, self.name)
        cells = np.searchsorted(self.edges, values)
        if self.kind != "follow-up":
            return np.where(np.isnan(values), self.n_cells - 1, cells)
        ends = levels_of(rows, CATEGORY).positions_in(self.levels, singly=True).clip(0)
        return np.where(ends > 0, cells, np.searchsorted(self.edges, values, "right")) * len(self.levels) + ends

    def moments(self, rows: Rows) -> list[np.ndarray]:
        """With z the value on a scale from -1 to 1, these are z and 1 - z², which together have a norm of at most 1."""
        if self.range is None:
            return []
        low, high = self.range
        scaled = np.nan_to_num((numbers_of(rows, self.name).clip(low, high) - low) / (high - low) * 2 - 1)
        return [scaled, 1 - scaled**2]

    def check(self) -> None:
        edges = np.array(self.edges)
        most_levels = MAX_CLASSES if self.name == CATEGORY else MAX_NAMED_LEVELS
        require(len(set(self.levels)) == len(self.levels) <= most_levels, "the levels are not valid")
        require(
            len(edges) <= _MOST_EDGES and np.isfinite(edges).all() and (np.diff(edges) > 0).all(), "bins are not valid"
        )
        require(self.n_cells > 0 and (self.kind != "halves" or len(edges) == 1), "a variable has no cells")
        require(self.kind in ("text", "number", "date") or self.name == TARGET, "a variable is not the outcome")
        low, high = self.range or (0, 1)
        require(-1e30 < low < high - 1e-30 < 1e30, "a range is not valid")


class Block(NamedTuple):
    """One variable's counts in each group of another, or else for everyone. Both are positions in the layout."""

    grouping: int | None
    variable: int


class Layout(msgspec.Struct, frozen=True, dict=True):
    variables: tuple[Variable, ...]
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, variables: Sequence[Variable], groupings: Sequence[Variable] = ()) -> Self:
        """Each variable by each of the groupings. Follow-up is not counted by the outcome, which it holds."""
        known = list(dict.fromkeys([*variables, *groupings]))
        described = range(len(known))
        places: list[int | None] = [known.index(grouping) for grouping in groupings]
        if all((len(grouping.levels) or 2) > _MOST_GROUPS_FOR_ALL for grouping in groupings):
            places.append(None)
        blocks = [
            Block(place, at)
            for place in places
            for at in described
            if at != place and (known[at].kind != "follow-up" or place is None or known[place].may_be_missing)
        ]
        counted = {block.variable for block in blocks}
        return cls(tuple(known), (*blocks, *(Block(None, at) for at in described if at not in counted | {*places})))

    def for_one_site(self) -> Self:
        return type(self)(self.variables, tuple(Block(None, at) for at in range(len(self.variables))))

    def weight(self, variable: int) -> float:
        """What a person adds to one of its cells. More weight means less noise."""
        if self.variables[variable].kind != "follow-up":
            return 1.0
        return float(
            math.ceil(math.sqrt(len(self.variables) / _COLUMNS_A_CURVE))
        )  # whole, so that exact counts stay so

    def squared_norm(self) -> float:
        """The most for one person."""
        return sum(self.weight(at) ** 2 * (1 + bool(self.variables[at].range)) for _, at in self.blocks)

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        return [(1 if by is None else self.variables[by].n_cells, self.variables[at].width) for by, at in self.blocks]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def count(self, rows: Rows, factors: np.ndarray) -> np.ndarray:
        """The blocks end to end, each with one group after the other."""

        @cache
        def groups_of(grouping: int | None) -> np.ndarray:
            return np.zeros(len(factors), np.int64) if grouping is None else self.variables[grouping].cells(rows)

        parts = []
        for (grouping, at), (n_groups, _) in zip(self.blocks, self.shapes, strict=True):
            variable, groups = self.variables[at], groups_of(grouping)
            counts = np.bincount(groups * variable.n_cells + variable.cells(rows), factors, n_groups * variable.n_cells)
            moments = [np.bincount(groups, factors * terms, n_groups) for terms in variable.moments(rows)]
            parts.append(self.weight(at) * np.column_stack([counts.reshape(n_groups, -1), *moments]).ravel())
        return np.concatenate(parts)

    def split(self, total: np.ndarray) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block of a total, in people, with a row for each group."""
        parts = np.split(total, np.cumsum(list(map(math.prod, self.shapes)))[:-1])
        for block, shape, part in zip(self.blocks, self.shapes, parts, strict=True):
            yield block, part.reshape(shape) / self.weight(block.variable)

    @property
    def groupings(self) -> list[Variable]:
        return [self.variables[at] for at in dict.fromkeys(block.grouping for block in self.blocks) if at is not None]

    def check(self) -> None:
        require(len(self.variables) <= MAX_COHORT_COLUMNS + 4, "there are too many columns")
        for variable in self.variables:
            variable.check()
        places = {None, *range(len(self.variables))}
        require(0 < len(set(self.blocks)) == len(self.blocks), "the blocks are not valid")
        require(
            all({*block} <= places for block in self.blocks) and len(self.groupings) <= 2, "the blocks are not valid"
        )
        for grouping in self.groupings:
            require(
                grouping.kind in ("text", "halves") and len(grouping.levels) <= MAX_COHORT_GROUPS,
                "the groups are not valid",
            )
