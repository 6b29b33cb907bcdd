"""The options of the commands that score a saved model on labelled files."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from relayforest.cli.options import as_one, column_option, floor_option, list_option, together
from relayforest.cli.outcome_options import outcome_options, parse_times, site_option
from relayforest.cli.reading import read_options
from relayforest.cli.sites import site_column_option
from relayforest.data.options import ReadOptions
from relayforest.errors import SettingsError
from relayforest.limits import MAX_HORIZONS
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.tables.files import SiteFiles
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.evaluation.results import Evaluation
    from relayforest.forest.forest import Forest
    from relayforest.tables.held_out_files import TestRows


class Chance(click.FloatRange):
    """Between 0 and 1. Click's own range lets NaN through."""

    def __init__(self) -> None:
        super().__init__(0, 1, min_open=True, max_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        chance = super().convert(value, param, ctx)
        return self.fail("It must be a number between 0 and 1.", param, ctx) if math.isnan(chance) else chance


def _times(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[float]:
    times = set(parse_times(ctx, param, values) or ())
    if len(times) > MAX_HORIZONS or not all(0 < time < math.inf for time in times):
        raise click.BadParameter(f"Give at most {MAX_HORIZONS} times above 0, such as 365,1825.")
    return sorted(times)


positive_option = click.option(
    "--positive", metavar="CLASS", help="Of two classes, the one whose risk is of interest. Default: the model's."
)
_OPTIONS = (
    outcome_options,
    site_option,
    site_column_option,
    column_option("--subgroup", help="Also give the metrics for each value of this column."),
    column_option("--against", help="Score this existing risk score beside the model, with a paired difference."),
    column_option("--id", "id_column", help="Tells which rows are one person's, so that a person counts once."),
    floor_option(
        help="A minimum cell size: use only totals over at least N people, as real sites do. Default: none; but 3 in "
        "the report on a private model."
    ),
    list_option(
        "--at",
        "horizons",
        metavar="TIMES",
        callback=_times,
        help="For a time to an event: when to score the risk, such as 365,1825. Default: the study's or the model's.",
    ),
    positive_option,
    click.option(
        "--extra-class",
        multiple=True,
        metavar="CLASS",
        help="A class that training lacked, whose rows count as errors.",
    ),
)


class Scoring(NamedTuple):
    outcome: OutcomeColumns | None
    site: str | None
    site_column: str | None
    subgroup: str | None
    against: str | None
    id_column: str | None
    floor: int | None
    horizons: list[float]
    positive: str | None
    extra_class: tuple[str, ...]
    reading: ReadOptions

    def read(self, forest: "Forest", paths: Sequence[str]) -> "TestRows":
        from relayforest.tables.held_out_files import read_test_files

        files = SiteFiles(paths, self.outcome, self.site_column, None, self.reading, self.id_column, site=self.site)
        return read_test_files(forest, files, self.subgroup, self.against)

    def evaluate(self, forest: "Forest", rows: "TestRows", default_floor: int, workers: Workers) -> "Evaluation":
        from relayforest.runtime.scoring import evaluate_rows

        floor, (parts, subgroup, against) = self.floor or default_floor, rows
        return evaluate_rows(forest, parts, subgroup, floor, workers, self.horizons, self.extra_class, against)

    def require_unused(self) -> None:
        """For a command that was given no file."""
        for param in click.get_current_context().command.params:
            is_for_rows = param.name in ("site_column", "subgroup", "against", "id_column", "floor", "horizons")
            if is_for_rows and getattr(self, param.name or ""):
                raise SettingsError(f"Options such as {param.opts[0]} need a file of test rows. Give one.")


scoring_options = together(*_OPTIONS, read_options, as_one("scoring", Scoring, Scoring._fields))


def read_model(path: str, positive: str | None) -> "Forest":
    """All that is shown of it then speaks of that class."""
    from relayforest.forest.file import read_forest

    forest = read_forest(path)
    return forest if positive is None else replace(forest, chosen_positive=_position(positive, forest))


def _position(name: str, forest: "Forest") -> int:
    from relayforest.data.class_names import class_position

    classes = forest.schema.classes
    if forest.n_predictions != 2:
        raise SettingsError("--positive is for a model with two classes, and this is not one. Leave it out.")
    if (position := class_position(name, classes)) < 0:
        raise SettingsError(f"--positive must be {classes[0]!r} or {classes[1]!r}, not {name!r}.")
    return position
