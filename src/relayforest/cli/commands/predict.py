"""`relayforest predict`: a model's predictions for a file of any length."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.options import list_option, output_option
from relayforest.cli.outcome_options import prediction_options, site_option
from relayforest.cli.output import check_output, progress_bar, text_output
from relayforest.cli.reading import read_options
from relayforest.cli.settings import jobs_option
from relayforest.data.options import ReadOptions
from relayforest.errors import SettingsError, notice
from relayforest.outcomes import require_option
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.io.file import Chunk


@click.command()
@click.argument("model")
@click.argument("file")
@output_option(default="-", help="Where to write. Default: standard output.")
@list_option("--keep", help="Copy these, such as an ID.")
@prediction_options
@click.option("--stability", is_flag=True, help="Add `settled`: whether more trees would keep the predicted class.")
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
    level: float | None,
    times: list[float] | None,
    stability: bool,
    explain: bool,
    background: str | None,
    reasons: int,
    site: str | None,
    workers: Workers,
    reading: ReadOptions,
) -> None:
    """Write CSV with a line for each row of FILE. Its columns depend on what MODEL predicts.

    \b
    A class:           `prediction`, and `p_CLASS`, the probability of each class.
    A number:          `prediction`, and its interval from `lower` to `upper`.
    Time to an event:  `risk`, where higher is worse, and `survival_TIME` for each time
                       of --at. With competing causes, `incidence_CAUSE_TIME` too.

    With --level, a regression from --formula and --trees 0 gives each risk a confidence interval.

    \b
    relayforest predict m.forest new.csv --keep patient_id -o predictions.csv
    relayforest predict m.forest new.csv --at 365,1825
    relayforest predict m.forest new.csv --explain --background north.csv
    """
    from relayforest.cli.prediction_columns import Predictor, open_rows, out_of_range
    from relayforest.cli.reasons import read_explainer, reason_columns
    from relayforest.data.binning import count_unnamed, notice_unnamed
    from relayforest.forest.file import read_forest
    from relayforest.forest.formula_design import notice_filled
    from relayforest.io.writing import write_csv
    from relayforest.study.rules import count_breaches, notice_breaches

    if explain != (background is not None):
        raise click.UsageError("Give --explain with --background FILE: the model holds no rows to compare with.")
    if output != "-":
        check_output(output, [model, file, background])
    forest = read_forest(model)
    if stability:
        require_option(forest.kind, "stability", "--stability")
    if level is not None and forest.kind.predicts_risks:
        predictor = Predictor(forest, forest.risk_outputs(level, times), stability, workers, with_errors=True)
        if forest.positive is not None:
            notice(f"`lower` and `upper` are those of the {predictor.outputs.effect_title}.")
    else:
        predictor = Predictor(forest, forest.outputs(level, times), stability, workers)
    explainer = None
    if background is not None:
        with open_rows(forest, background, reading, site) as (_, chunks):
            explainer = read_explainer(forest, chunks, workers)
    if forest.outcome.unit:
        notice(f"The model counts its outcome{forest.outcome.unit_phrase}.")
    unnamed, filled, breached = Counter[str](), Counter[str](), Counter[str]()
    with (
        open_rows(forest, file, reading, site, keep) as (table, chunks),
        text_output(output) as target,
        progress_bar("Predicting", shown=not target.isatty()) as progress,
    ):
        for index, chunk in enumerate(chunks):
            binned, breaches = forest.bin(chunk.features, workers, quiet=True), forest.rules.breaches(chunk.features)
            unnamed.update(count_unnamed(forest.schema, binned.bins))
            filled.update(forest.count_filled(binned))
            breached.update(count_breaches(breaches))
            for part, rows in predictor.parts(binned, min(reasons, len(binned.bins)) * explain):
                columns = predictor.columns(rows)
                if forest.rules.limits:
                    columns["out_of_range"] = out_of_range(breaches, part)
                if explainer:
                    columns |= reason_columns(explainer, rows, reasons, progress)
                write_csv(target, _kept(chunk, part, columns) | columns, header=index == part.start == 0)
            if share := table.share_read():
                progress(share, 1, "Predicting")
    notice_unnamed(unnamed)
    notice_filled(filled)
    notice_breaches(breached)
    if table.empty_rows:
        notice(f"{table.empty_rows:,} empty row(s) of {table.source} have no prediction.")


def _kept(chunk: "Chunk", part: slice, columns: dict[str, Any]) -> dict[str, Any]:
    if clash := sorted(chunk.kept.keys() & columns.keys()):
        raise SettingsError(f"The predictions have a column {clash[0]!r} of their own. Rename it, or do not --keep it.")
    return {name: cells[part] for name, cells in chunk.kept.items()}
