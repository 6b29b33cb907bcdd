"""`relayforest evaluate`: how good models are on rows that they have not seen."""

import os
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.output import check_output, json_option, print_json, print_table, progress_bar
from relayforest.cli.scoring import Chance, Scoring, read_model, scoring_options
from relayforest.cli.settings import jobs_option
from relayforest.digits import significant
from relayforest.errors import SettingsError, printable
from relayforest.files import atomic_write, write_whole
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.evaluation.results import Evaluation
    from relayforest.forest.forest import Forest

_Result = tuple["Forest", "Evaluation"]


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="MODEL... [FILE]...")
@scoring_options
@click.option("-o", "--csv", "csv_path", metavar="FILE", help="Write every metric, with its interval, as CSV.")
@click.option("--methods", "methods_path", metavar="FILE", help="Write a methods paragraph for a paper.")
@click.option(
    "--delta",
    type=Chance(),
    default=0.05,
    metavar="P",
    help="The chance that the bound on a classifier's error fails. Default: 0.05.",
)
@click.option(
    "--margin",
    type=Chance(),
    default=0.02,
    metavar="E",
    help="Say how many rows would bring that bound this close to the test error. Default: 0.02.",
)
@jobs_option
@json_option
def command(
    paths: tuple[str, ...],
    scoring: Scoring,
    csv_path: str | None,
    methods_path: str | None,
    delta: float,
    margin: float,
    workers: Workers,
    as_json: bool,
) -> None:
    """Score each MODEL on labelled FILES that did not train it. With no file, show the results that it holds.

    \b
    relayforest evaluate m.forest test.csv --site-column hospital --subgroup sex
    relayforest evaluate m.forest test.csv --against news2
    relayforest evaluate survival.forest test.csv --at 365,1825
    relayforest evaluate small.forest large.forest test.csv --csv metrics.csv
    """
    from relayforest.cli.evaluation import print_evaluation
    from relayforest.evaluation.columns import evaluation_summary, metric_columns
    from relayforest.forest.file import is_model
    from relayforest.io.writing import write_csv
    from relayforest.report.methods import methods_paragraph

    for output in filter(None, (csv_path, methods_path)):
        check_output(output, paths)
    if csv_path and methods_path and os.path.realpath(csv_path) == os.path.realpath(methods_path):
        raise SettingsError("--csv and --methods name the same file. Give each its own.")
    forests = {path: read_model(path, scoring.positive) for path in paths if path == paths[0] or is_model(path)}
    if files := [path for path in paths if path not in forests]:
        results = _score(forests, files, scoring, workers)
    else:
        scoring.require_unused()
        results = _stored(forests)

    methods = {name: methods_paragraph(*result) for name, result in results.items()}
    evaluations = {name: evaluation for name, (_, evaluation) in results.items()}
    certificates = {name: _certificates(one, len(forests), delta) for name, one in evaluations.items()}
    if csv_path:
        with atomic_write(csv_path) as file:
            write_csv(file, metric_columns(evaluations))
    if methods_path:
        write_whole(methods_path, ("\n\n".join(methods.values()) + "\n").encode())
    if as_json:
        summaries = [
            {"model": name, **evaluation_summary(one), "certificate": certificates[name], "methods": methods[name]}
            for name, one in evaluations.items()
        ]
        print_json(summaries[0] if len(summaries) == 1 else summaries)
        return
    for name, evaluation in evaluations.items():
        print_evaluation(evaluation, name)
    _print_certificates({name: one for name, one in certificates.items() if one}, evaluations, margin)


def _score(forests: dict[str, "Forest"], files: list[str], scoring: Scoring, workers: Workers) -> dict[str, _Result]:
    from relayforest.forest.reading import kinds_to_read

    results, read_for = {}, None
    with progress_bar("Scoring") as progress:
        for name, forest in forests.items():
            columns = forest.outcome_columns, forest.outcome.unit, kinds_to_read(forest), forest.rules
            if columns != read_for:
                rows, read_for = scoring.read(forest, files), columns
            results[name] = forest, scoring.evaluate(forest, rows, 1, workers)
            progress(len(results), len(forests))
    return results


def _stored(forests: dict[str, "Forest"]) -> dict[str, _Result]:
    from relayforest.evaluation.results import stored_evaluations

    results: dict[str, _Result] = {}
    for name, forest in forests.items():
        if not (stored := stored_evaluations(forest)):
            raise SettingsError(f"{name} holds no test or validation results. Give a file of test rows after it.")
        results |= {f"{name}: {one.design or 'test rows'}": (forest, one) for one in stored.values()}
    return results


def _certificates(evaluation: "Evaluation", n_models: int, delta: float) -> dict[str, Any] | None:
    """It needs independent rows: not several of one person, and not folds, whose models share rows.

    And it needs the true number of errors.
    """
    from relayforest.theory import error_certificate

    if evaluation.overall.number("errors") is None or evaluation.design or evaluation.overall.people:
        return None
    if "errors" in evaluation.overall.approximate:
        return None
    overall, *by_site = (
        error_certificate(int(one.number("errors") or 0), one.rows, n_models, delta)._asdict()
        for one in (evaluation.overall, *evaluation.by_site.values())
    )
    return overall | {
        "models": n_models,
        "delta": delta,
        "by_site": dict(zip(evaluation.by_site, by_site, strict=True)),
    }


def _print_certificates(
    certificates: dict[str, dict[str, Any]], evaluations: dict[str, "Evaluation"], margin: float
) -> None:
    from relayforest.theory import rows_for_margin

    if not certificates:
        return
    n_models, delta = (next(iter(certificates.values()))[key] for key in ("models", "delta"))
    lines = [
        [name, site, one["error"], one["bound"], f"{one['low']:.4f} to {one['high']:.4f}"]
        for name, whole in certificates.items()
        for site, one in [("all", whole), *whole["by_site"].items()]
    ]
    header = ["model", "site", "test error", "true error at most", "exact interval"]
    print_table(header, lines, f"Error certificate, with probability {significant(100 * (1 - delta), 10)}%")
    for name in certificates:
        rule = evaluations[name].overall.rule(evaluations[name].positive)
        click.echo(printable(f"{name}: " * (len(certificates) > 1) + rule))
    if len(certificates) > 1:
        best = min(certificates, key=lambda name: certificates[name]["error"])
        click.echo(
            f"\n{printable(best)} errs least. The bounds hold for all {n_models} models at once, so also for it."
        )
    click.echo(
        "\nThis holds if the test rows are independent, are like the rows to come, and did not shape the model.\n"
        f"{rows_for_margin(margin, n_models, delta):,} test rows put the bound within {significant(margin)} "
        "of the test error."
    )
