"""What the commands' options are built with."""

import csv
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from relayforest.limits import MAX_ROWS

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

FOLDER = click.Path(file_okay=False, path_type=Path)
KIT = click.Path(exists=True, file_okay=False, path_type=Path)


def together(*options: Decorator) -> Decorator:
    """One decorator for these, which --help lists in this order."""
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(options), command)


def as_one(name: str, make: Callable[..., Any], parts: Sequence[str]) -> Decorator:
    """In place of its arguments among `parts`, the command gets one with this name: what `make` returns for them."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_one(**given: Any) -> Any:
            given[name] = make(**{part: given.pop(part) for part in parts if part in given})
            return command(**given)

        return with_one

    return decorate


def split_names(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """Names are given as `a,b` or by repeating the option. A name that has a comma goes in double quotes."""
    return tuple(name.strip() for names in csv.reader(values, skipinitialspace=True) for name in names if name.strip())


list_option = functools.partial(click.option, multiple=True, metavar="COLUMNS", callback=split_names)
column_option = functools.partial(click.option, metavar="COLUMN")
output_option = functools.partial(click.option, "-o", "--output", metavar="FILE")
floor_option = functools.partial(click.option, "--floor", type=click.IntRange(1, MAX_ROWS), metavar="N")
seed_option = functools.partial(click.option, "--seed", type=click.IntRange(0, 2**63 - 1), metavar="N")
