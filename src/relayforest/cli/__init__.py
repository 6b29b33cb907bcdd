"""The command line. Each command is the function `command` of the module that has its name."""

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from relayforest import __version__
from relayforest.cli.expansion import expanded
from relayforest.cli.messages import plain_messages

# The line that --help shows for each, so that listing the commands imports none of them.
COMMANDS = {
    "demo": "Run a made-up study of four hospitals, and train on handwritten digits.",
    "cohort": "Describe the sites' people: the flow, Table 1 and survival curves.",
    "train": "Train one forest on the sites' files, on this machine.",
    "predict": "Write a prediction for each row of a file.",
    "evaluate": "Score models on test rows: overall, by site and by subgroup.",
    "calibrate": "Correct a model's probabilities, and set the risk at which it acts.",
    "report": "Write one page on a model, for those who have to judge it.",
    "describe": "Show what a model predicts, and the columns that it needs.",
    "export": "Write a model as a calculator page, or as an ONNX file.",
    "compare": "Set each site alone, the federation and a central forest side by side.",
    "audit": "Test how much a job's model would give away about the people in your table.",
    "study": "Draft a study file, plan it, check tables against it, and write its annex.",
    "experiments": "Test each result of the theory, and write a page of figures.",
    "federation": "Make the kits with which sites and a coordinator know each other.",
    "site": "Take part in a job across machines with the rows in one file.",
    "coordinator": "Describe the cohort, or train one forest, across a federation's sites.",
    "inspect": "Show what a file discloses, before it is carried out of a site.",
}


class _LazyGroup(click.Group):
    def main(self, args: Sequence[str] | None = None, *others: Any, **named: Any) -> Any:
        if args is None and os.name == "nt":  # Click would expand every word, even in `--missing "*"`
            args = list(expanded(self, sys.argv[1:]))
        return super().main(args, *others, **named)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.commands.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        with plain_messages():
            return super().invoke(ctx)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="relayforest")
def main() -> None:
    """Train one random forest across sites while their rows stay at home."""
