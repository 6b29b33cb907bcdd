"""The arguments of every command that takes the sites' labelled files."""

import functools
from typing import Any

import click

from relayforest.cli.options import Command, column_option, together
from relayforest.cli.outcome_options import outcome_options
from relayforest.cli.reading import read_options
from relayforest.cli.study_options import id_option, study_option, study_path
from relayforest.outcomes.columns import ways_to_name
from relayforest.tables.files import SiteFiles


def _under_study(command: Command) -> Command:
    """Give the command `files` as `SiteFiles`, and `study` with the options' outcome and IDs."""

    @functools.wraps(command)
    def with_files(study: Any, id_column: str | None, **given: Any) -> Any:
        if given["outcome"] is None and not study_path():
            raise click.UsageError(f"Missing option for the outcome: {ways_to_name()}.")
        files = SiteFiles(*map(given.pop, ("files", "outcome", "site_column", "weight_column", "reading")))
        study = study.completed(files.outcome, id_column)
        return command(files=files.under(study), study=study, **given)

    return with_files


site_column_option = column_option("--site-column", help="Names the site of each row. Without it, a file is a site.")
site_options = together(
    click.argument("files", nargs=-1, required=True),
    outcome_options,
    site_column_option,
    column_option("--weight-column", help="Holds a weight for each row; 0 leaves the row out."),
    study_option,
    id_option,
    read_options,
    _under_study,
)
