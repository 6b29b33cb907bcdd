"""`relayforest calibrate`: correct a model's probabilities on held-out rows, and set the risk at which it acts."""

from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.outcome_options import outcome_options, site_option
from relayforest.cli.output import check_output, json_option, print_facts, print_json, print_table, progress_bar
from relayforest.cli.reading import read_options
from relayforest.cli.scoring import Chance, positive_option, positive_position
from relayforest.cli.settings import jobs_option
from relayforest.errors import SettingsError
from relayforest.tables.options import ReadOptions
from relayforest.tables.outcome_columns import OutcomeColumns
from relayforest.tables.roles import SiteFiles
from relayforest.threads import Workers

if TYPE_CHECKING:
    import numpy as np

    from relayforest.forest.forest import Forest


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to write the calibrated model.")
@click.option("--threshold", type=Chance(), metavar="RISK", help="Predict the positive class from this risk up.")
@positive_option
@outcome_options
@site_option
@jobs_option
@json_option
@read_options
def command(
    model: str,
    files: tuple[str, ...],
    output: str,
    threshold: float | None,
    positive: str | None,
    outcome: OutcomeColumns | None,
    site: str | None,
    workers: Workers,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    """Fit MODEL's probabilities to labelled FILES that did not train it. An earlier calibration is replaced.

    \b
    relayforest calibrate m.forest held_out.csv --threshold 0.1 -o m2.forest
    """
    from relayforest.forest.calibration import CALIBRATION
    from relayforest.forest.file import read_forest, write_forest
    from relayforest.metrics.recalibrate import calibrated
    from relayforest.metrics.rows import score_parts
    from relayforest.metrics.scored import Scored
    from relayforest.runtime.held_out_files import read_test_files

    check_output(output, [model, *files])
    raw = read_forest(model).without_sections(CALIBRATION)
    classes = raw.schema.classes
    if threshold is not None and len(classes) != 2:
        raise SettingsError(f"--threshold is for a model with two classes, and this one has {len(classes):,}.")
    position = 1 if positive is None else positive_position(positive, classes)
    with progress_bar("Calibrating"):
        parts = read_test_files(raw, SiteFiles(files, outcome, reading=reading, site=site))[0].values()
        probabilities, truth = Scored.join(score_parts([raw] * len(parts), parts, workers))[:2]
        forest = calibrated(raw, probabilities, truth, threshold, position)
        assert forest.calibration is not None
        before = _figures(raw, probabilities, truth, position)
        after = _figures(forest, forest.calibration.apply(probabilities), truth, position)
    write_forest(forest, output)

    facts = {"model": output, "rows": len(truth), "threshold": threshold}
    facts["positive"] = classes[position] if len(classes) == 2 else None
    if as_json:
        print_json(facts | {"before": before, "after": after})
        return
    predicts = "the likeliest class" if threshold is None else f"{classes[position]!r} from a risk of {threshold:g} up"
    print_facts({"model": output, "rows": len(truth), "predicts": predicts})
    lines = [(name.replace("_", " "), before[name], after[name]) for name in before]
    print_table(("", "before", "after"), lines, "On these rows, which flatter the fit; evaluate it on others")


def _figures(forest: "Forest", probabilities: "np.ndarray", truth: "np.ndarray", positive: int) -> dict[str, Any]:
    from relayforest.metrics.columns import plain
    from relayforest.metrics.rows import evaluator_for
    from relayforest.metrics.scored import Scored

    evaluator = evaluator_for(forest)
    figures = plain(evaluator.metrics(evaluator.totals(Scored(probabilities, truth, forest.decide(probabilities)))))
    shown = {name: figures[name] for name in ("log_loss", "brier", "accuracy")}
    if len(forest.schema.classes) == 2:
        names = ("calibration_slope", "calibration_intercept", "sensitivity", "specificity")
        shown |= {name: figures["classes"][positive][name] for name in names}
    return shown
