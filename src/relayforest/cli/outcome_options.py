"""The options that say what is to be predicted, and what to give beside a number or a risk."""

from typing import NoReturn

import click

from relayforest.cli.options import as_one, column_option, list_option, split_names, together
from relayforest.outcomes.columns import ROLES, OutcomeColumns


def _refuse(keys: list[str], fault: str) -> NoReturn:
    raise click.UsageError(f"{' and '.join(f'--{key}' for key in keys)} {fault}")


def parse_times(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[float] | None:
    return [click.FLOAT(text, param, ctx) for text in split_names(ctx, param, values)] or None


outcome_options = together(
    *(column_option(f"--{key}", help=role.help) for key, role in ROLES.items()),
    as_one("outcome", lambda **given: OutcomeColumns.from_keys(given, _refuse), list(ROLES)),
)
site_option = click.option(
    "--site", metavar="NAME", help="Read the rows as the study says for this site: its format, codes and units."
)
prediction_options = together(
    click.option(
        "--level",
        type=float,
        metavar="SHARE",
        help="For a number: the share of rows that its prediction interval should cover. Default: 0.9. In `predict`, "
        "for a risk from a formula without trees: the level of its confidence interval, such as 0.95.",
    ),
    list_option(
        "--at",
        "times",
        metavar="TIMES",
        callback=parse_times,
        help="For a time to an event: the times at which to give survival, such as 365,1825.",
    ),
)
