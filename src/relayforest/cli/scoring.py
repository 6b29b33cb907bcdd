"""The options of the commands that score a saved model on labelled files."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.options import Command, with_options
from relayforest.errors import SettingsError
from relayforest.limits import MAX_ROWS

if TYPE_CHECKING:
    from relayforest.metrics import Evaluation


class Chance(click.FloatRange):
    """Between 0 and 1. Click's own range lets NaN through."""

    def __init__(self) -> None:
        super().__init__(0, 1, min_open=True, max_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        chance = super().convert(value, param, ctx)
        return self.fail("It must be a number between 0 and 1.", param, ctx) if math.isnan(chance) else chance


positive_option = click.option(
    "--positive", metavar="CLASS", help="Of two classes, the one whose risk is of interest. Default: the second."
)
_GROUP_OPTIONS = (
    click.option("--site-column", metavar="COLUMN", help="Names the site of each row. Without it, a file is a site."),
    click.option("--subgroup", metavar="COLUMN", help="Also give the figures for each value of this column."),
    click.option(
        "--floor",
        type=click.IntRange(1, MAX_ROWS),
        default=1,
        metavar="N",
        help="Use only totals over at least N rows, as real sites do. Default: exact figures.",
    ),
)


def group_options(command: Command) -> Command:
    return with_options(_GROUP_OPTIONS, command)


def check_ungrouped(site_column: str | None, subgroup: str | None, floor: int, positive: str | None) -> None:
    """For a command that was given no file."""
    if site_column or subgroup or floor > 1 or positive is not None:
        raise SettingsError("--site-column, --subgroup, --floor and --positive need a file of test rows. Give one.")


def with_positive(evaluation: "Evaluation", name: str | None) -> "Evaluation":
    from msgspec.structs import replace

    classes = [one.name for one in evaluation.overall.classes]
    return evaluation if name is None else replace(evaluation, positive=positive_position(name, classes))


def positive_position(name: str, classes: Sequence[str]) -> int:
    from relayforest.tables.names import match_names

    if len(classes) != 2:
        raise SettingsError(f"--positive is for a model with two classes, and this one has {len(classes):,}.")
    if (position := match_names([name], classes)[0]) < 0:
        raise SettingsError(f"--positive must be {classes[0]!r} or {classes[1]!r}, not {name!r}.")
    return position
