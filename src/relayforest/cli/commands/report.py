"""`relayforest report`: one page on a model, for those who have to judge it."""

from pathlib import Path

import click

from relayforest.cli.outcome_options import outcome_options, site_option
from relayforest.cli.output import check_output, progress_bar
from relayforest.cli.reading import read_options
from relayforest.cli.scoring import check_ungrouped, extra_class_option, group_options, positive_option, with_positive
from relayforest.cli.settings import jobs_option
from relayforest.data.options import ReadOptions
from relayforest.errors import SettingsError, printable
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.settings import DEFAULT_FLOOR
from relayforest.tables.files import SiteFiles
from relayforest.threads import Workers


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1)
@click.option("-o", "--output", default="report.html", metavar="FILE", show_default=True, help="Where to write.")
@outcome_options
@site_option
@group_options
@positive_option
@extra_class_option
@click.option(
    "--held-out",
    is_flag=True,
    help="For a private model: vouch that FILES hold no training row, and that their metrics may be shown.",
)
@jobs_option
@read_options
def command(
    model: str,
    files: tuple[str, ...],
    output: str,
    outcome: OutcomeColumns | None,
    site: str | None,
    site_column: str | None,
    subgroup: str | None,
    id_column: str | None,
    floor: int | None,
    horizons: list[float],
    positive: str | None,
    extra_class: tuple[str, ...],
    held_out: bool,
    workers: Workers,
    reading: ReadOptions,
) -> None:
    """Write one self-contained page on MODEL, scored on any labelled FILES that did not train it.

    \b
    relayforest report m.forest test.csv --held-out --site-column hospital -o report.html
    """
    from relayforest.forest.file import read_forest
    from relayforest.report.findings import result_on_test_rows
    from relayforest.report.model import write_report
    from relayforest.runtime.scoring import evaluate_rows
    from relayforest.tables.held_out_files import read_test_files

    check_output(output, [model, *files])
    forest, tested = read_forest(model), None
    if not files:
        check_ungrouped()
    elif forest.is_private and not held_out:
        raise SettingsError(
            f"{model} is differentially private, and its budget does not cover metrics from a file. "
            "Give no file, or add --held-out if the file has no training row and its metrics may be shown."
        )
    if floor is None:
        floor = max(DEFAULT_FLOOR, forest.record.floor if forest.record else 0) if forest.is_private else 1
    with progress_bar("Writing the report"):
        if files:
            parts, column = read_test_files(
                forest,
                SiteFiles(files, outcome, site_column, reading=reading, id_column=id_column, site=site),
                subgroup,
            )
            evaluation = with_positive(
                evaluate_rows(forest, parts, column, floor, workers, horizons, extra_class), positive
            )
            tested = result_on_test_rows(forest, parts, evaluation, workers)
        write_report(output, forest, Path(model).name, tested)
    click.echo(printable(f"The report is {output}. Open it in a browser."))
