"""The options that say what is to be predicted, for every command that takes labelled files."""

import functools
from typing import Any

import click

from relayforest.cli.options import Command, with_options
from relayforest.data.outcome_columns import OUTCOME_KEYS, OutcomeColumns

_OPTIONS = (
    click.option("--label", metavar="COLUMN", help="The outcome, if it is a class: a name, a position or last."),
    click.option("--target", metavar="COLUMN", help="The outcome, if it is a number, such as a dose."),
    click.option("--time", metavar="COLUMN", help="The time to an event or to the end of follow-up. Needs --event."),
    click.option("--event", metavar="COLUMN", help="How follow-up ended: 0 is censored, and 1, 2, ... are causes."),
)
site_option = click.option(
    "--site", metavar="NAME", help="Read the rows as the study says for this site: its format, codes and units."
)


def outcome_options(command: Command) -> Command:
    """Add the options, and give them to the command as the one argument `outcome`: None if none is given."""

    @functools.wraps(command)
    def with_outcome(*args: Any, event: str | None, **given: Any) -> Any:
        named = {kind: name for kind, key in OUTCOME_KEYS.items() if (name := given.pop(key))}
        if len(named) > 1:
            raise click.UsageError("A model has one outcome. Give --label, or --target, or --time with --event.")
        if ("survival" in named) != bool(event):
            raise click.UsageError("--time and --event go together: one says when, and the other what happened.")
        outcome = next((OutcomeColumns(name, kind, event or None) for kind, name in named.items()), None)
        return command(*args, outcome=outcome, **given)

    return with_options(_OPTIONS, with_outcome)
