"""`--level` and `--at`, with which `predict` and `export` are told what to give beside a number or a risk."""

import click

from relayforest.cli.options import Command, split_names, with_options


def output_options(command: Command) -> Command:
    options = [
        click.option(
            "--level",
            type=float,
            metavar="SHARE",
            help="For a number: the share of rows that its prediction interval should cover. Default: 0.9.",
        ),
        click.option(
            "--at",
            "times",
            multiple=True,
            metavar="TIMES",
            callback=_times,
            help="For a time to an event: the times at which to give survival, such as 365,1825.",
        ),
    ]
    return with_options(options, command)


def _times(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[float] | None:
    return [click.FLOAT(text, param, ctx) for text in split_names(ctx, param, values)] or None
