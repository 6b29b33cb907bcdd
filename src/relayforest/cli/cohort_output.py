"""Writing and showing a cohort, for each command that ends in one."""

from typing import Any

import click

from relayforest.cli.evaluation import print_grid
from relayforest.cli.output import print_facts, print_json
from relayforest.cohort.results import ANALYSED, PEOPLE, Cohort
from relayforest.digits import significant
from relayforest.errors import printable
from relayforest.files import write_whole
from relayforest.metrics.grids import Cell
from relayforest.report import cohort_tables
from relayforest.report.cohort import write_cohort_page


def write_cohort(cohort: Cohort, page: str, csv: str | None) -> None:
    write_cohort_page(page, cohort)
    if csv:
        write_whole(csv, cohort.as_csv())


def show_cohort(cohort: Cohort, facts: dict[str, Any], for_json: dict[str, Any] | None) -> None:
    """As JSON, if further facts are given for that. The terminal gets everyone's numbers, without the groups."""
    facts = {name: value for name, value in facts.items() if value is not None} | {"sites": len(cohort.sites)}
    epsilon = None if cohort.seeded_trial else cohort.budget and cohort.budget.epsilon
    if for_json is not None:
        people = cohort.entry(PEOPLE, "count", level=ANALYSED)
        own = {"people": people.value, "people_error": people.error, "exact": cohort.budget is None, "epsilon": epsilon}
        return print_json(facts | own | {"wrong_units": cohort.findings} | for_json)
    privacy = "none: the noise followed a seed" if cohort.budget else "none: exact, with small cells hidden"
    print_facts(facts | {"privacy": f"epsilon {significant(epsilon, 3)}" if epsilon else privacy})
    table = cohort_tables.table_one(cohort, None)
    n_columns = 1 + any(line.cells[0].note for line in table.lines)
    lines = [
        line._replace(
            name=line.name.replace(cohort_tables.INDENT, "  "),
            cells=[Cell(cell.text), Cell(cell.note)][:n_columns],
        )
        for line in table.lines
        for cell in line.cells
    ]
    print_grid(table._replace(columns=["All", "Error"][:n_columns], lines=lines))
    for sentence in filter(None, (cohort_tables.log_rank(cohort, grouping) for grouping in cohort.groupings)):
        click.echo(printable(f"\n{sentence}"))
