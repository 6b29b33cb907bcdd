"""`relayforest export`: a model as a calculator for the browser, or as an ONNX file."""

import os
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.options import output_option
from relayforest.cli.outcome_options import prediction_options
from relayforest.cli.output import check_output, json_option, print_facts, print_json
from relayforest.errors import notice
from relayforest.report.calculator import is_calculator

if TYPE_CHECKING:
    from relayforest.forest.forest import Forest


@click.command()
@click.argument("model")
@output_option(required=True, help="Where to write: calculator.html, or m.onnx.")
@prediction_options
@click.option("--allow-exact", is_flag=True, help="Write a calculator that the privacy guarantee does not cover.")
@json_option
def command(
    model: str, output: str, level: float | None, times: list[float] | None, allow_exact: bool, as_json: bool
) -> None:
    """Write MODEL as a calculator, if the output ends in .html or .htm, and otherwise for onnxruntime.

    The calculator is one page that works offline and sends nothing. Whoever has it can read the model, so one without
    the privacy guarantee needs --allow-exact.

    In ONNX the outputs are `label` and `probabilities` for classes, `prediction` and `interval` for a number, and
    `risk`, `survival` and `incidence` for a time to an event.

    The input `X` is a matrix of float64 with the model's columns in order, and NaN where a value is missing. A date
    is in seconds since 1970, and a level is the code that the file's metadata `columns` gives it.

    \b
    relayforest export m.forest -o calculator.html
    relayforest export m.forest -o m.onnx
    """
    from relayforest.forest.file import read_forest

    check_output(output, [model])
    forest = read_forest(model)
    if is_calculator(output):
        own = _calculator(forest, output, level, times, allow_exact)
    else:
        own = _onnx(forest, output, level, times)
    facts = {"file": output, "bytes": os.path.getsize(output), "columns": forest.schema.names, **own}
    if forest.kind.predicts_classes:
        facts["classes"] = list(forest.schema.classes)
    (print_json if as_json else print_facts)(facts)


def _calculator(
    forest: "Forest", output: str, level: float | None, times: list[float] | None, allow_exact: bool
) -> dict[str, Any]:
    from relayforest.report.calculator.page import write_calculator

    if disclosed := write_calculator(forest, output, level, times, allow_exact=allow_exact):
        notice(" ".join(disclosed))
    return {"private": not disclosed}


def _onnx(forest: "Forest", output: str, level: float | None, times: list[float] | None) -> dict[str, Any]:
    from relayforest.export.coding import codings
    from relayforest.export.graph import write_onnx

    coded = [forest.schema.names[position] for position, coding in codings(forest).items() if coding.codes]
    return {"coded": coded, "outputs": write_onnx(forest, output, level, times)}
