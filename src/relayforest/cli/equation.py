"""A formula's regression on the terminal."""

from typing import TYPE_CHECKING

from relayforest.cli.output import print_sentences, print_table

if TYPE_CHECKING:
    from relayforest.metrics.grids import Grid
    from relayforest.report.equation import WrittenEquation


def print_estimates(equation: "WrittenEquation") -> None:
    _print(equation.coefficient_grid())
    print_sentences([*equation.about_estimates(), *equation.about_fit()])
    for grid in equation.test_grids():
        _print(grid)


def print_equation(equation: "WrittenEquation") -> None:
    _print(equation.equation_grid())
    print_sentences(equation.about_equation())
    for grid in equation.baseline_grids():
        _print(grid)


def _print(grid: "Grid") -> None:
    """In one piece however wide it is, so that a note stands beside its estimate."""
    print_table([grid.corner, *grid.columns], ([line.name, *map(str, line.cells)] for line in grid.lines), grid.title)
