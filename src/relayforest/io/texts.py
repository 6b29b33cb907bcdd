"""The distinct texts of many columns, tested and parsed together.

A call to Polars costs as much as thousands of cells, so a wide table must not make several for each column.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

_PACK_TEXTS = 50_000  # bounds the work on texts whose own column did not ask for it


@dataclass(frozen=True)
class Texts:
    """One column's texts, without padding: a part of a pack, whose columns share their results."""

    _pack: pl.Series
    _part: slice
    _results: dict[Hashable, np.ndarray]

    @property
    def series(self) -> pl.Series:
        return self._pack.slice(self._part.start, self._part.stop - self._part.start)

    def each(self, function: Callable[..., pl.Series], *arguments: Hashable) -> np.ndarray:
        """What `function(series, *arguments)`, which takes each text by itself, gives."""
        if (key := (function, arguments)) not in self._results:
            self._results[key] = function(self._pack, *arguments).to_numpy()
        return self._results[key][self._part]

    def match(self, pattern: str) -> np.ndarray:
        return self.each(_contains, pattern)


def packed(columns: Sequence[pl.Series]) -> Iterator[Texts]:
    """The `Texts` of each column in turn."""
    first, size = 0, 0
    for at, column in enumerate(columns):
        size += len(column)
        if at + 1 == len(columns) or size + len(columns[at + 1]) > _PACK_TEXTS:
            yield from _pack(columns[first : at + 1])
            first, size = at + 1, 0


def _pack(columns: Sequence[pl.Series]) -> Iterator[Texts]:
    pack, start = pl.concat(columns, rechunk=True).str.strip_chars(), 0
    results: dict[Hashable, np.ndarray] = {}
    for column in columns:
        yield Texts(pack, slice(start, start := start + len(column)), results)


def _contains(texts: pl.Series, pattern: str) -> pl.Series:
    return texts.str.contains(pattern)
