"""`relayforest experiments`: test each result of the theory on the code that trains forests."""

from pathlib import Path

import click

from relayforest.cli.options import FOLDER, output_option
from relayforest.cli.output import check_output, json_option, print_json, print_table, progress_bar
from relayforest.errors import RelayForestError


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--quick", is_flag=True, help="Fewer runs: seconds instead of minutes, with wider intervals.")
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of all random numbers. Default: 0."
)
@output_option(
    "folder",
    type=FOLDER,
    required=True,
    metavar="DIR",
    help="The folder for index.html, and each figure and table as SVG and CSV.",
)
@json_option
def command(names: tuple[str, ...], quick: bool, seed: int, folder: Path, as_json: bool) -> None:
    """Set each theorem's prediction beside a measurement, and fail if one is contradicted.

    With no NAME all experiments run. docs/theory.md lists them, as does the message for an unknown name.
    """
    from relayforest.research.experiments import chosen, perform
    from relayforest.research.experiments.writing import write_outcomes

    experiments, outcomes = chosen(names), []
    folder.mkdir(parents=True, exist_ok=True)
    check_output(folder / "index.html")
    with progress_bar("Experiments") as progress:
        for done, experiment in enumerate(experiments):
            progress(done, len(experiments), experiment.title)
            outcomes.append(perform(experiment, seed, quick))
    page = write_outcomes(folder, outcomes, seed, quick)

    if as_json:
        checks = {outcome.experiment.name: [check._asdict() for check in outcome.checks] for outcome in outcomes}
        print_json({"experiments": checks, "page": page})
    else:
        print_table(("experiment", "outcome"), ((outcome.experiment.name, outcome.summary) for outcome in outcomes))
        click.echo(f"\nOpen {page} for the statements, figures and tables.")
    if failed := [outcome.experiment.name for outcome in outcomes if outcome.contradicted]:
        raise RelayForestError(f"Measurements contradict the theory in: {', '.join(failed)}. {page} shows where.")
