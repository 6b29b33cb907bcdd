"""Showing and writing an evaluation, for every command that makes one."""

import textwrap
from collections.abc import Iterable

import click

from relayforest.cli.output import print_facts, print_table
from relayforest.errors import printable
from relayforest.evaluation import grids
from relayforest.evaluation.results import Evaluation
from relayforest.metrics.grids import Grid

_WIDTH = 120


def print_evaluation(evaluation: Evaluation, title: str | None = None) -> None:
    title = title or (f"Validation, {evaluation.design}" if evaluation.design else "Test rows")
    floor = f", from totals under a floor of {evaluation.floor}" if evaluation.floor > 1 else ""
    print_grid(grids.summary(evaluation, f"{title}{floor} (95% intervals in brackets)"))
    _print_notes([evaluation.about_folds, evaluation.omission, grids.note_on_marks([evaluation])])
    for grid in (
        *evaluation.overall.detail_grids(evaluation.positive),
        grids.beside_regression(evaluation),
        *grids.by_group("Site", evaluation.by_site, evaluation),
        *grids.by_group(evaluation.subgroup or "", evaluation.by_subgroup, evaluation),
        grids.between_sites(evaluation),
    ):
        if grid.lines:
            print_grid(grid)
    for grid in grids.beside_score(evaluation):
        print_grid(grid)
    _print_notes([grids.about_score(evaluation), grids.score_warning(evaluation)])


def _print_notes(notes: Iterable[str]) -> None:
    for note in filter(None, notes):
        click.echo("\n" + textwrap.fill(printable(note), _WIDTH))


def print_grid(grid: Grid) -> None:
    """A line without a name is printed downwards. Columns that do not fit go on in another table below."""
    texts = [[str(one) for one in line.cells] for line in grid.lines]
    title = ". ".join(filter(None, [grid.title, grid.caption]))
    if [line.name for line in grid.lines] == [""]:
        return print_facts(dict(zip(grid.columns, texts[0], strict=True)), title)
    names = [grid.corner, *(line.name for line in grid.lines)]
    blocks = [[names]]
    for column in zip(grid.columns, *texts, strict=True):
        if len(blocks[-1]) > 1 and sum(2 + max(map(len, one)) for one in (*blocks[-1], column)) > _WIDTH:
            blocks.append([names])
        blocks[-1].append(list(column))
    for number, block in enumerate(blocks):
        header, *lines = zip(*block, strict=True)
        print_table(header, lines, f"{grid.title}, continued" if number else title)
