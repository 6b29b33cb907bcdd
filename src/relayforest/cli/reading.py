"""The options of every command that reads a table."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from relayforest.cli.options import Command, split_names, with_options
from relayforest.data.options import ReadOptions


def _delimiter(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or value in '"\r\n'):
        raise click.BadParameter("Give one character, or 'tab' or 'space'.")
    return value


def _columns(flag: str, text: str) -> Callable[..., Any]:
    return click.option(flag, multiple=True, metavar="COLUMNS", callback=split_names, help=text)


_OPTIONS = (
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first line names the columns. Without a header they are x0, x1, ...",
    ),
    _columns("--categorical", "Read these columns as categories, though they hold numbers: a,b,c."),
    _columns("--numeric", "Read these columns as measurements, though they look like IDs."),
    _columns("--dates", "Read these columns as dates, though they hold a spreadsheet's serial numbers."),
    _columns("--drop", "Leave these columns out."),
    click.option("--missing", multiple=True, metavar="WORD", help="Another spelling of a missing value. Repeatable."),
    click.option(
        "--not-missing", multiple=True, metavar="WORD", help="A word that is a real value here, such as NA for Namibia."
    ),
    click.option(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="The encoding of a text file that is not UTF-8, such as cp1252.",
    ),
    click.option(
        "--delimiter",
        metavar="CHAR",
        callback=_delimiter,
        help="The character between cells, if it is not , ; | a tab or a space.",
    ),
    click.option(
        "--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, where 1,234 is ambiguous."
    ),
    click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"]),
        help="The order of day, month and year, where 03/04/2020 is ambiguous.",
    ),
    click.option(
        "--skip-rows", type=click.IntRange(0, 10**6), metavar="N", help="The number of lines above the header."
    ),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read, if not the first."),
)


def read_options(command: Command) -> Command:
    """Add the options, and give them to the command as the one argument `reading`."""

    @functools.wraps(command)
    def with_reading(*args: Any, **given: Any) -> Any:
        names = [field.name for field in dataclasses.fields(ReadOptions) if field.name in given]
        reading = ReadOptions(**{name: given.pop(name) for name in names})
        return command(*args, reading=reading, **given)

    return with_options(_OPTIONS, with_reading)
