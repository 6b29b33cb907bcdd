"""`relayforest report`: one page on a model, for those who have to judge it."""

from pathlib import Path

import click

from relayforest.cli.options import output_option
from relayforest.cli.output import check_output, progress_bar
from relayforest.cli.scoring import Scoring, read_model, scoring_options
from relayforest.cli.settings import jobs_option
from relayforest.errors import SettingsError, printable
from relayforest.settings import DEFAULT_FLOOR
from relayforest.threads import Workers


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1)
@output_option(default="report.html", show_default=True, help="Where to write.")
@scoring_options
@click.option(
    "--held-out",
    is_flag=True,
    help="For a private model: vouch that FILES hold no training row, and that their metrics may be shown.",
)
@jobs_option
def command(
    model: str, files: tuple[str, ...], output: str, scoring: Scoring, held_out: bool, workers: Workers
) -> None:
    """Write one self-contained page on MODEL, scored on any labelled FILES that did not train it.

    \b
    relayforest report m.forest test.csv --held-out --site-column hospital -o report.html
    """
    from relayforest.report.findings import result_on_test_rows
    from relayforest.report.model import write_report

    check_output(output, [model, *files])
    forest, tested = read_model(model, scoring.positive), None
    if not files:
        scoring.require_unused()
    elif forest.is_private and not held_out:
        raise SettingsError(
            f"{model} is differentially private, and its budget does not cover metrics from a file. "
            "Give no file, or add --held-out if the file has no training row and its metrics may be shown."
        )
    floor = max(DEFAULT_FLOOR, forest.record.floor if forest.record else 0) if forest.is_private else 1
    with progress_bar("Writing the report"):
        if files:
            rows = scoring.read(forest, files)
            tested = result_on_test_rows(forest, rows.parts, scoring.evaluate(forest, rows, floor, workers), workers)
        write_report(output, forest, Path(model).name, tested)
    click.echo(printable(f"The report is {output}. Open it in a browser."))
