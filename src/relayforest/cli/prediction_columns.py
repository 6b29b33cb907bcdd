"""The rows that `predict` reads, and the columns that it writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from relayforest.data.options import ReadOptions
from relayforest.diagnostics.stability import settled_rows
from relayforest.diagnostics.voters import Voters
from relayforest.forest.forest import Forest
from relayforest.forest.reading import kinds_to_read, options_to_read, refuse_other_units
from relayforest.io.file import Chunk, TableFile, open_table
from relayforest.outcomes.outputs import Outputs
from relayforest.threads import Workers
from relayforest.trees.binned import Binned

_BYTES_AT_ONCE = 1 << 24  # of CSV; several times as much is held while it is made
_NUMBER_BYTES = 24


@contextmanager
def open_rows(
    forest: Forest, path: str, reading: ReadOptions, site: str | None, keep: Sequence[str] = ()
) -> Iterator[tuple[TableFile, Iterator[Chunk]]]:
    """A file, and its rows as the study has them read at this site."""
    rules, site = forest.rules, forest.rules.site_of(path, site)
    with open_table(path, options_to_read(forest, reading, site)) as table:
        chunks = table.chunks(rules.kinds_to_read(kinds_to_read(forest), table.names, site), keep)

        def ruled(chunk: Chunk) -> Chunk:
            refuse_other_units(forest, features := rules.apply(chunk.features, site))
            return chunk._replace(features=features)

        yield table, map(ruled, chunks)


class Predictor(NamedTuple):
    forest: Forest
    outputs: Outputs
    stability: bool
    workers: Workers
    with_errors: bool = False  # the outputs are `risk_outputs`

    def parts(self, rows: Binned, n_reasons: int) -> Iterator[tuple[slice, Binned]]:
        """The rows, as many at a time as give a bounded amount of output. There is at least one part."""
        schema = self.forest.schema
        n_numbers = len(self.columns(rows.take(np.arange(0)))) + n_reasons
        n_letters = max(map(len, ["", *schema.classes])) + sum(sorted(map(len, schema.names))[::-1][:n_reasons])
        n_letters += sum(map(len, self.forest.rules.limits))
        n_numbers += self.with_errors * self.forest.outcome.n_linear * self.forest.outcome.n_intercepts
        step = max(1, _BYTES_AT_ONCE // (_NUMBER_BYTES * n_numbers + n_letters))
        for first in range(0, max(rows.n_rows, 1), step):
            part = slice(first, min(first + step, rows.n_rows))
            yield part, rows.take(part)

    def columns(self, rows: Binned) -> dict[str, Any]:
        columns = self.outputs.columns(predicted := self.forest.predicted(rows, self.workers, self.with_errors))
        if self.stability:
            columns["settled"] = settled_rows(self.forest, Voters(rows, self.workers), predicted.scores)
        return columns


def out_of_range(breaches: dict[str, np.ndarray], part: slice) -> pl.Series:
    """For each row of the part, the columns in which it has a value that the study does not allow."""
    if not breaches:
        return pl.repeat(None, part.stop - part.start, dtype=pl.String, eager=True)
    names = [pl.when(pl.Series(rows[part])).then(pl.lit(name)) for name, rows in breaches.items()]
    return pl.select(pl.concat_str(names, separator="; ", ignore_nulls=True).replace("", None)).to_series()
