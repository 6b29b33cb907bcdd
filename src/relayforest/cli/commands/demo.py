"""`relayforest demo`: a study from its files to its pages, and four sites that each know a few digits."""

import importlib
import io
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from relayforest.cli.options import FOLDER, output_option, seed_option
from relayforest.cli.output import json_option, print_json, print_table, progress_bar
from relayforest.cli.settings import jobs_option
from relayforest.data.options import ReadOptions
from relayforest.errors import Notice
from relayforest.files import write_whole
from relayforest.metrics.catalogue import METRICS
from relayforest.settings import Settings
from relayforest.tables.files import SiteFiles
from relayforest.threads import Workers

_SHOWN = "auc", "brier", "accuracy"
_STUDY_OUTPUTS = {
    "cohort": "cohort.html",
    "model": "stroke.forest",
    "report": "report.html",
    "calculator": "calculator.html",
}


@click.command()
@seed_option(default=0, help="The seed for dealing the digits and training on them. Default: 0.")
@output_option(
    "folder",
    type=FOLDER,
    default="relayforest-demo",
    metavar="DIR",
    show_default=True,
    help="The folder for the digits' files, models and report. The study goes into its folder study.",
)
@click.option(
    "--network", is_flag=True, help="Train on the digits as real sites do: in processes, with TLS on loopback."
)
@jobs_option
@json_option
def command(seed: int, folder: Path, network: bool, workers: Workers, as_json: bool) -> None:
    """Run a study of made-up stroke patients, and write its cohort, report and calculator.

    Also deal handwritten digits unevenly to four sites, and compare each alone with the federation, in both its modes.
    """
    from relayforest.data.class_names import classes_in
    from relayforest.data.pooling import pool
    from relayforest.data.rows import Rows
    from relayforest.forest.file import read_forest, write_forest
    from relayforest.forest.forest import Forest
    from relayforest.report.findings import result_on_test_rows
    from relayforest.report.model import write_report
    from relayforest.research.demo import LABEL, StudyFolder, write_demo_files
    from relayforest.research.stroke import study_files
    from relayforest.runtime.local import train
    from relayforest.runtime.network import require_engine
    from relayforest.runtime.scoring import evaluate_rows
    from relayforest.study.public import PublicSchema
    from relayforest.tables.reader import read_labelled
    from relayforest.tables.training_files import read_sites

    def result(name: str, rows: Rows, trained: Forest | None = None) -> dict[str, Any]:
        trained = trained or train({name: rows}, forest.settings, PublicSchema(), workers)
        found = evaluate_rows(trained, {"test": test}, workers=workers, extra_classes=classes_in(test.labels)).overall
        counts = {"rows": rows.features.n_rows, "digits": len(classes_in(rows.labels))}
        return {"forest": name, **counts, **{metric: found.number(metric) for metric in _SHOWN}}

    if network:
        require_engine()
    settings, model, report = Settings(random_state=seed), folder / "model.forest", folder / "report.html"
    inputs = study_files()
    study_folder = StudyFolder(folder / "study", [*inputs, *_STUDY_OUTPUTS.values()])
    warnings.simplefilter("ignore", Notice)  # these sites differ on purpose
    with progress_bar("Dealing the digits") as progress:
        files = write_demo_files(folder, seed)
        parts = read_sites(SiteFiles(list(files.sites.values()), LABEL)).parts
        test = read_labelled(files.test, ReadOptions(), LABEL)
        forest = train(parts, settings, PublicSchema(LABEL), workers, progress)
        if network:  # after the simulation, which has compiled the kernels once for all sites
            from relayforest.runtime.network.loopback import train_on_loopback

            progress(0, None, "Training on loopback")
            train_on_loopback(files.sites, LABEL, seed, model)
            forest = read_forest(model)
        else:
            write_forest(forest, model)
        tested = {"test": test}
        write_report(
            report, forest, model.name, result_on_test_rows(forest, tested, evaluate_rows(forest, tested), workers)
        )

        exact = train(parts, replace(settings, exact=True), PublicSchema(LABEL), workers, progress)
        write_forest(exact, exact_model := folder / "exact.forest")
        pooled = pool(list(parts.values()))
        results = [result(f"{name} alone", rows) for name, rows in parts.items()]
        results += [result("federation", pooled, forest), result("federation, exact", pooled, exact)]
        results.append(result("central, rows pooled", pooled))
    with study_folder.writing():
        study = _run_study(folder / "study", inputs, workers)

    if as_json:
        paths = {"model": model, "exact_model": exact_model, "report": report, "study": study}
        print_json({"results": results, "test_rows": test.features.n_rows, **paths})
        return
    _print_pages(study)
    click.echo(
        "\nA second example, with handwritten digits, shows what sites gain by working together.\n"
        f"Four sites hold uneven shares of the ten digits. {test.features.n_rows} other rows test each forest.\n"
    )
    lines = [line | {metric: format(line[metric], METRICS[metric].style) for metric in _SHOWN} for line in results]
    header = [METRICS[name].title if name in _SHOWN else name for name in lines[0]]
    print_table(header, (list(line.values()) for line in lines))
    click.echo(
        "\nThe accuracy is that of the likeliest digit. A lower Brier score means better probabilities.\n"
        "\nBy default a federation adds noise that protects each row, which costs most on a table as small as this.\n"
        "With --exact it adds none, and its model can give single rows away.\n"
        "The digits' noise follows --seed, so that this table repeats. Such a run has no privacy guarantee.\n"
        f"\nThe default model is {model}, and {report} is a report on it. The exact one is {exact_model}."
    )
    click.echo(f"Try:\n  relayforest predict {model} {files.test}")


def _run_study(folder: Path, inputs: dict[str, bytes], workers: Workers) -> dict[str, Path]:
    """By the commands that a user would give. They get no seed, so the noise is secret and the guarantee holds."""
    from relayforest.research.stroke import SITE_FILES, STUDY_FILE

    for name, content in inputs.items():
        write_whole(folder / name, content)
    paths = {name: folder / file for name, file in _STUDY_OUTPUTS.items()}
    jobs = f"--jobs={workers.count}"
    rows = [jobs, f"--study={folder / STUDY_FILE}", "--", *(str(folder / name) for name in SITE_FILES)]
    _run_quietly("cohort", paths["cohort"], *rows)
    _run_quietly("train", paths["model"], *rows)
    _run_quietly("report", paths["report"], jobs, "--", paths["model"])
    _run_quietly("export", paths["calculator"], "--", paths["model"])
    return paths


def _run_quietly(name: str, output: Path, *arguments: str | Path) -> None:
    other = importlib.import_module(f"{__package__}.{name}").command
    with redirect_stdout(io.StringIO()), other.make_context(name, ["-o", str(output), *map(str, arguments)]) as context:
        other.invoke(context)


def _print_pages(study: dict[str, Path]) -> None:
    click.echo("Four simulated hospitals studied death after a stroke, in made-up patients. Open these in a browser:\n")
    pages = {
        "cohort": "who the patients are",
        "report": "what the model found, and how well it predicts",
        "calculator": "the risk for one patient",
    }
    print_table((), ((f"  {study[name]}", text) for name, text in pages.items()))
    click.echo(
        "\nThe cohort and the model have secret noise that protects each patient, so runs differ a little.\n"
        "The tutorial, docs/tutorial.md, takes this study step by step."
    )
