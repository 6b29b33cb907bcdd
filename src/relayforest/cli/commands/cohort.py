"""`relayforest cohort`: the flow, Table 1 and the curves of the sites' files, in this process."""

from typing import TYPE_CHECKING

import click

from relayforest.cli.options import column_option, floor_option, output_option, seed_option
from relayforest.cli.output import check_outputs, json_option
from relayforest.cli.settings import jobs_option
from relayforest.cli.sites import site_options
from relayforest.errors import DataError
from relayforest.limits import MAX_COHORT_GROUPS
from relayforest.settings import Settings
from relayforest.tables.files import SiteFiles
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.study.study import Study
    from relayforest.tables.training_files import Sites


@click.command()
@output_option(default="cohort.html", show_default=True, help="Where to write the page.")
@click.option("--csv", metavar="FILE", help="Also write every number, a line each.")
@site_options
@column_option("--by", help="Also describe the people by the values of this column, such as a trial's arm.")
@click.option("--exact", is_flag=True, help="Add no noise. Small cells are then hidden.")
@floor_option(help="The minimum cell size: with --exact, smaller counts are hidden. Default: the study's, or 3.")
@click.option(
    "--epsilon", type=float, metavar="E", help="That of one training, of which the cohort gets a share. Default: 8."
)
@seed_option(help="For trials: the noise follows N, so there is no guarantee.")
@jobs_option
@json_option
def command(
    files: SiteFiles,
    output: str,
    csv: str | None,
    study: "Study",
    by: str | None,
    exact: bool,
    floor: int | None,
    epsilon: float | None,
    seed: int | None,
    workers: Workers,
    as_json: bool,
) -> None:
    """Describe the people in the sites' FILES: the flow, Table 1, and any survival curves.

    Every number has noise unless you give --exact. Each site is also checked against the others for wrong units.

    \b
    relayforest cohort a.csv b.csv c.csv --label outcome -o cohort.html --csv cohort.csv
    relayforest cohort all.csv --site-column hospital --time days --event died --by arm
    """
    from relayforest.cli.cohort_output import show_cohort, write_cohort
    from relayforest.data.table import refuse_infinities
    from relayforest.runtime.local_cohort import describe_cohort
    from relayforest.tables.training_files import read_sites

    check_outputs([output, csv], files.paths)
    if by and by.casefold() == (files.site_column or "").casefold():
        raise click.UsageError("The cohort is described by site anyway. Leave --by out, or name another column.")
    study = study.for_cohort(by)
    settings = study.cohort_settings(
        Settings(exact=exact or "auto", epsilon=epsilon, min_samples_leaf=floor or "auto", random_state=seed)
    )
    sites = read_sites(files.under(study), declared=settings.epsilon is not None)
    _require_groups(sites, study.by)
    for rows in sites.parts.values():
        refuse_infinities(rows.features)
    cohort = describe_cohort(sites.whole, settings, study, study.given(sites.outcome, sites.lacked), workers)
    write_cohort(cohort, output, csv)
    show_cohort(cohort, {"page": output, "csv": csv}, {} if as_json else None)


def _require_groups(sites: "Sites", by: str | None) -> None:
    if by is None:
        return
    if by.casefold() in map(str.casefold, sites.outcome.names):
        raise DataError(f"{by!r} is the outcome, by which the cohort is described anyway. Leave --by out.")
    tables = [rows.features for rows in sites.parts.values()]
    values = {name for table in tables for name in table[table.find([by])[0]].as_levels().used().names}
    if len(values) > MAX_COHORT_GROUPS:
        raise DataError(
            f"Column {by!r} has more than {MAX_COHORT_GROUPS} values, which is the limit for --by. Add a column that "
            "puts them into a few bands, and name that one."
        )
