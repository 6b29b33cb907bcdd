"""`relayforest predict`: a model's classes and probabilities for a file of any length."""

import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.options import split_names
from relayforest.cli.outcome_options import site_option
from relayforest.cli.output import check_output, progress_bar
from relayforest.cli.reading import read_options
from relayforest.cli.settings import jobs_option
from relayforest.errors import Notice, SettingsError
from relayforest.files import atomic_write
from relayforest.tables.options import ReadOptions
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.forest.forest import Forest
    from relayforest.io.file import Chunk
    from relayforest.trees.route import Binned

Columns = dict[str, Any]


@click.command()
@click.argument("model")
@click.argument("file")
@click.option("-o", "--output", default="-", metavar="FILE", help="Where to write. Default: standard output.")
@click.option("--keep", multiple=True, metavar="COLUMNS", callback=split_names, help="Copy these, such as an ID.")
@click.option("--stability", is_flag=True, help="Add `settled`: whether more trees would keep the prediction.")
@click.option("--explain", is_flag=True, help="Add the features that moved each prediction most.")
@click.option("--background", metavar="FILE", help="For --explain: the rows to compare with, such as a site's own.")
@click.option("--reasons", type=click.IntRange(1), default=3, metavar="N", help="For --explain: how many. Default: 3.")
@site_option
@jobs_option
@read_options
def command(
    model: str,
    file: str,
    output: str,
    keep: tuple[str, ...],
    stability: bool,
    explain: bool,
    background: str | None,
    reasons: int,
    site: str | None,
    workers: Workers,
    reading: ReadOptions,
) -> None:
    """Write CSV with a line for each row of FILE: `prediction`, then a probability for each class.

    \b
    relayforest predict m.forest new.csv --keep patient_id -o predictions.csv
    relayforest predict m.forest new.csv --explain --background north.csv
    """
    from relayforest.cli.reasons import read_explainer, reason_columns
    from relayforest.forest.file import read_forest
    from relayforest.forest.reading import kinds_to_read, options_to_read
    from relayforest.io.file import open_table
    from relayforest.io.writing import write_csv
    from relayforest.tables.binning import count_unnamed, notice_unnamed
    from relayforest.tables.rules import count_breaches, notice_breaches

    if explain != (background is not None):
        raise click.UsageError("Give --explain with --background FILE: the model holds no rows to compare with.")
    if output != "-":
        check_output(output, [model, file, background])
    forest = read_forest(model)
    explainer = None if background is None else read_explainer(forest, background, reading, workers, site)
    site = forest.rules.site_of(file, site)
    unnamed: Counter[str] = Counter()
    breached: Counter[str] = Counter()
    with (
        open_table(file, options_to_read(forest, reading, site)) as table,
        nullcontext(sys.stdout.buffer) if output == "-" else atomic_write(output) as target,
        progress_bar("Predicting", shown=not target.isatty()) as progress,
    ):
        kinds = forest.rules.kinds_to_read(kinds_to_read(forest), table.names, site)
        for index, chunk in enumerate(table.chunks(kinds, keep)):
            features = forest.rules.apply(chunk.features, site)
            rows = forest.bin(features, workers, quiet=True)
            unnamed.update(count_unnamed(forest.schema, rows.bins))
            columns = _predictions(forest, rows, workers, stability)
            if forest.rules.limits:
                breaches = forest.rules.breaches(features)
                breached.update(count_breaches(breaches))
                columns["out_of_range"] = _marks(breaches, features.n_rows)
            if explainer:
                columns |= reason_columns(explainer, rows, reasons, progress)
            write_csv(target, _after_kept(chunk, columns), header=index == 0)
            if share := table.share_read():
                progress(share, 1, "Predicting")
        target.flush()
    notice_unnamed(unnamed)
    notice_breaches(breached)
    if table.empty_rows:
        warnings.warn(f"{table.empty_rows:,} empty row(s) of {table.source} have no prediction.", Notice, stacklevel=1)


def _predictions(forest: "Forest", rows: "Binned", workers: Workers, stability: bool) -> Columns:
    import polars as pl

    from relayforest.diagnostics.stability import settled_rows
    from relayforest.diagnostics.voters import Voters

    totals = forest.scores(rows, workers)
    classes, probabilities = forest.schema.classes, forest.predictions_of(totals)
    return {
        "prediction": pl.Series(classes).gather(forest.decide(probabilities)),
        **{f"p_{name}": column for name, column in zip(classes, probabilities.T, strict=True)},
        **({"settled": settled_rows(forest, Voters(rows, workers), totals)} if stability else {}),
    }


def _marks(breaches: Columns, n_rows: int) -> Any:
    """For each row, the columns in which it has a value that the study does not allow."""
    import polars as pl

    if not breaches:
        return pl.repeat(None, n_rows, dtype=pl.String, eager=True)
    names = [pl.when(pl.Series(rows)).then(pl.lit(name)) for name, rows in breaches.items()]
    return pl.select(pl.concat_str(names, separator="; ", ignore_nulls=True).replace("", None)).to_series()


def _after_kept(chunk: "Chunk", columns: Columns) -> Columns:
    if clash := sorted(chunk.kept.keys() & columns.keys()):
        raise SettingsError(f"The predictions have a column {clash[0]!r} of their own. Rename it, or do not --keep it.")
    return chunk.kept | columns
