"""`relayforest export`: a model as an ONNX file."""

import os

import click

from relayforest.cli.options import output_option
from relayforest.cli.outcome_options import prediction_options
from relayforest.cli.output import check_output, json_option, print_facts, print_json


@click.command()
@click.argument("model")
@output_option(required=True, help="Where to write, such as m.onnx.")
@prediction_options
@json_option
def command(model: str, output: str, level: float | None, times: list[float] | None, as_json: bool) -> None:
    """Write MODEL for onnxruntime.

    The outputs are `label` and `probabilities` for classes, `prediction` and `interval` for a number, and `risk`,
    `survival` and `incidence` for a time to an event.

    The input `X` is a matrix of float64 with the model's columns in order, and NaN where a value is missing. A date
    is in seconds since 1970, and a level is the code that the file's metadata `columns` gives it.

    \b
    relayforest export m.forest -o m.onnx
    """
    from relayforest.export.coding import codings
    from relayforest.export.graph import write_onnx
    from relayforest.forest.file import read_forest

    check_output(output, [model])
    forest = read_forest(model)
    outputs = write_onnx(forest, output, level, times)
    facts = {
        "file": output,
        "bytes": os.path.getsize(output),
        "columns": forest.schema.names,
        "coded": [forest.schema.names[position] for position, coding in codings(forest).items() if coding.codes],
        "outputs": outputs,
        **({"classes": list(forest.schema.classes)} if forest.kind.predicts_classes else {}),
    }
    (print_json if as_json else print_facts)(facts)
