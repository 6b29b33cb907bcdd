"""The options that name a study file, or choose what one could fix."""

from typing import TYPE_CHECKING

import click

from relayforest.cli.options import column_option
from relayforest.errors import SettingsError

if TYPE_CHECKING:
    from relayforest.study.folds import ValidationScheme
    from relayforest.study.study import Study


def _study(ctx: click.Context, param: click.Parameter, path: str | None) -> "Study":
    from relayforest.study.file import read_study
    from relayforest.study.study import NO_STUDY

    ctx.meta[_PATH] = path
    return NO_STUDY if path is None else read_study(path)


def study_path() -> str | None:
    """The file that --study names."""
    return click.get_current_context().meta.get(_PATH)


def parse_scheme(ctx: click.Context, param: click.Parameter, text: str | None) -> "ValidationScheme | None":
    from relayforest.study.folds import ValidationScheme

    try:
        return None if text is None else ValidationScheme.parse(text)
    except SettingsError as error:
        raise click.BadParameter(f"It {str(error).removeprefix('validate ')}") from None


_PATH = "relayforest.study"

study_option = click.option(
    "--study", metavar="FILE", callback=_study, help="A study file: the agreed columns and rules."
)
id_option = column_option(
    "--id",
    "id_column",
    help="Tells which rows are one person's, so that they are protected together and stay in one fold.",
)
validate_option = click.option(
    "--validate",
    "design",
    metavar="DESIGN",
    callback=parse_scheme,
    help="Also train without each site (leave-site-out) or fold (kfold:5), and score the rows left out.",
)
