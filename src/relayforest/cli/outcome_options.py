"""The options that say what is to be predicted, for every command that takes labelled files."""

import functools
from typing import Any, NoReturn

import click

from relayforest.cli.options import Command, with_options
from relayforest.outcomes.columns import ROLES, OutcomeColumns

_OPTIONS = [click.option(f"--{key}", metavar="COLUMN", help=role.help) for key, role in ROLES.items()]
site_option = click.option(
    "--site", metavar="NAME", help="Read the rows as the study says for this site: its format, codes and units."
)


def outcome_options(command: Command) -> Command:
    """Add the options, and give them to the command as the one argument `outcome`: None if none is given."""

    @functools.wraps(command)
    def with_outcome(*args: Any, **given: Any) -> Any:
        outcome = OutcomeColumns.from_keys({key: given.pop(key) for key in ROLES}, _refuse)
        return command(*args, outcome=outcome, **given)

    return with_options(_OPTIONS, with_outcome)


def _refuse(keys: list[str], fault: str) -> NoReturn:
    raise click.UsageError(f"{' and '.join(f'--{key}' for key in keys)} {fault}")
