"""The columns that `predict` writes for each kind of outcome."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from relayforest.data.names import text_of
from relayforest.data.options import ReadOptions
from relayforest.diagnostics.stability import settled_rows
from relayforest.diagnostics.voters import Voters
from relayforest.forest.forest import Forest
from relayforest.forest.outputs import Outputs
from relayforest.forest.reading import kinds_to_read, options_to_read
from relayforest.io.file import Chunk, TableFile, open_table
from relayforest.outcomes import Number, Survival
from relayforest.threads import Workers
from relayforest.trees.route import Binned

Columns = dict[str, Any]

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
        yield table, (chunk._replace(features=rules.apply(chunk.features, site)) for chunk in chunks)


class Predictor(NamedTuple):
    forest: Forest
    outputs: Outputs
    stability: bool
    workers: Workers

    def parts(self, rows: Binned, n_reasons: int) -> Iterator[tuple[slice, Binned]]:
        """The rows, as many at a time as give a bounded amount of output. There is at least one part."""
        schema = self.forest.schema
        n_numbers = (len(schema.classes) + 1) * (len(self.outputs.times) + 1) + n_reasons + 2
        n_letters = max(map(len, ["", *schema.classes])) + sum(sorted(map(len, schema.names))[::-1][:n_reasons])
        n_letters += sum(map(len, self.forest.rules.limits))
        step = max(1, _BYTES_AT_ONCE // (_NUMBER_BYTES * n_numbers + n_letters))
        for first in range(0, max(rows.n_rows, 1), step):
            bins = np.ascontiguousarray(rows.bins[:, first : first + step])
            yield slice(first, first + bins.shape[1]), rows._replace(bins=bins, n_rows=bins.shape[1])

    def columns(self, rows: Binned) -> Columns:
        forest, outcome = self.forest, self.forest.outcome
        scores = forest.scores(rows, self.workers)
        predictions = forest.predictions_of(scores)
        if isinstance(outcome, Number):
            lower, upper = outcome.interval(scores, self.outputs.level).T
            return {"prediction": predictions[:, 0], "lower": lower, "upper": upper}
        if isinstance(outcome, Survival):
            return {"risk": predictions[:, 0]} | self._over_time(outcome, scores)
        return {
            "prediction": pl.Series(forest.schema.classes).gather(forest.decide(predictions)),
            **{f"p_{name}": column for name, column in zip(forest.schema.classes, predictions.T, strict=True)},
            **({"settled": settled_rows(forest, Voters(rows, self.workers), scores)} if self.stability else {}),
        }

    def _over_time(self, outcome: Survival, scores: np.ndarray) -> Columns:
        times, causes = self.outputs.times, self.forest.schema.classes
        names = list(map(text_of, times.tolist()))
        columns = dict(zip([f"survival_{name}" for name in names], outcome.survival(scores, times).T, strict=True))
        if len(causes) > 1:
            for cause, by_time in zip(causes, outcome.incidence(scores, times).T, strict=True):
                columns |= {f"incidence_{cause}_{name}": column for name, column in zip(names, by_time, strict=True)}
        return columns


def out_of_range(breaches: dict[str, np.ndarray], part: slice) -> pl.Series:
    """For each row of the part, the columns in which it has a value that the study does not allow."""
    if not breaches:
        return pl.repeat(None, part.stop - part.start, dtype=pl.String, eager=True)
    names = [pl.when(pl.Series(rows[part])).then(pl.lit(name)) for name, rows in breaches.items()]
    return pl.select(pl.concat_str(names, separator="; ", ignore_nulls=True).replace("", None)).to_series()
