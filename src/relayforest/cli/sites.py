"""The arguments of every command that takes the sites' labelled files."""

import functools
from typing import Any

import click

from relayforest.cli.options import Command, with_options
from relayforest.cli.outcome_options import outcome_options
from relayforest.cli.reading import read_options
from relayforest.cli.study_options import id_option, study_option, study_path
from relayforest.outcomes.columns import ways_to_name
from relayforest.tables.files import SiteFiles

_OPTIONS = (
    click.argument("files", nargs=-1, required=True),
    outcome_options,
    click.option("--site-column", metavar="COLUMN", help="Names the site of each row. Without it, a file is a site."),
    click.option("--weight-column", metavar="COLUMN", help="Holds a weight for each row; 0 leaves the row out."),
    study_option,
    id_option,
)


def site_options(command: Command) -> Command:
    """Add FILES, their columns' roles, a study and the reading options, and give them as `files` and `study`."""

    @functools.wraps(command)
    def with_files(*args: Any, study: Any, id_column: str | None, **given: Any) -> Any:
        if given["outcome"] is None and not study_path():
            raise click.UsageError(f"Missing option for the outcome: {ways_to_name()}.")
        files = SiteFiles(*map(given.pop, ("files", "outcome", "site_column", "weight_column", "reading")))
        study = study.completed(files.outcome, id_column)
        return command(*args, files=files.under(study), study=study, **given)

    return with_options(_OPTIONS, read_options(with_files))
