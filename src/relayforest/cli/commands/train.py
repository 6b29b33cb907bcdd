"""`relayforest train`: one forest from the sites' files, in this process."""

import time
from typing import TYPE_CHECKING

import click

from relayforest.cli.commands.describe import outline
from relayforest.cli.equation import print_estimates
from relayforest.cli.options import column_option, output_option
from relayforest.cli.output import check_output, json_option, print_facts, print_json, progress_bar
from relayforest.cli.settings import settings_options
from relayforest.cli.sites import site_options
from relayforest.cli.study_options import study_path, validate_option
from relayforest.settings import Settings
from relayforest.tables.files import SiteFiles
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.study.folds import ValidationScheme
    from relayforest.study.study import Study


@click.command()
@output_option(required=True, help="Where to write the model.")
@site_options
@validate_option
@column_option("--subgroup", help="Give the validation's metrics by this column too. It need not be a feature.")
@column_option("--against", help="Score this existing risk score in the validation too. It is not trained on.")
@click.option("--warm-start", metavar="MODEL", help="Keep the trees of this model, and add more up to --trees.")
@settings_options
@json_option
def command(
    files: SiteFiles,
    output: str,
    study: "Study",
    design: "ValidationScheme | None",
    subgroup: str | None,
    against: str | None,
    warm_start: str | None,
    settings: Settings,
    workers: Workers,
    as_json: bool,
) -> None:
    """Train one forest on the sites' FILES, on this machine.

    \b
    relayforest train a.csv b.csv c.csv --label outcome -o m.forest
    relayforest train all.csv --label outcome --site-column hospital -o m.forest
    relayforest train a.csv b.csv --target dose -o m.forest
    relayforest train a.csv b.csv --time days --event died -o m.forest
    relayforest train a.csv b.csv --label died --formula "age + grade * er" --trees 0 -o m.forest
    relayforest train a.csv b.csv c.csv --study study.toml --validate leave-site-out -o m.forest
    """
    from relayforest.cli.stored_metrics import metrics_summary, print_metrics
    from relayforest.forest.file import read_forest, write_forest
    from relayforest.protocol.jobs.costs import with_study
    from relayforest.report.equation import WrittenEquation
    from relayforest.runtime.local import train
    from relayforest.study.study import LEFT_OUT
    from relayforest.tables.training_files import column_named, read_sites

    check_output(output, files.paths)
    study = study.completed(validate=design)
    settings = study.resolve(settings)
    if subgroup and study.validate is None:
        raise click.UsageError("--subgroup divides the metrics of a validation. Add --validate.")
    if against and study.validate is None:
        raise click.UsageError("--against is scored beside the model in a validation. Add --validate.")
    study = study.scoring_by(column_named(files, against), column_named(files, subgroup), files.reading.drop)
    first = None if warm_start is None else read_forest(warm_start)
    start = time.perf_counter()
    with progress_bar("Reading") as progress:
        sites = read_sites(files.under(study), declared=settings.epsilon is not None)
        given = study.given(sites.outcome, sites.lacked)
        forest = train(sites.parts, settings, given, workers, progress, design=study.validate, start=first)
    left_out = sum(rows.left_out for rows in sites.parts.values())
    if left_out and forest.record and forest.record.exact:  # no budget pays for an exact count
        forest = forest.with_section(LEFT_OUT, left_out)
    write_forest(forest := with_study(forest, study) if study_path() else forest, output)

    n_rows = sum(rows.features.n_rows for rows in sites.parts.values())
    summary = {"model": output, "rows": n_rows, **outline(forest), "seconds": round(time.perf_counter() - start, 2)}
    if as_json:
        print_json(summary | metrics_summary(forest))
    else:
        print_facts(summary | {"seconds": f"{summary['seconds']:.1f}"})
        if equation := WrittenEquation.of(forest):
            print_estimates(equation)
        print_metrics(forest)
