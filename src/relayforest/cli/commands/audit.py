"""`relayforest audit`: the membership test, for whoever holds the rows."""

import os
from typing import TYPE_CHECKING

import click

from relayforest.cli.outcome_options import outcome_options, site_option
from relayforest.cli.output import json_option, print_json, print_table
from relayforest.cli.reading import read_options
from relayforest.cli.settings import jobs_option
from relayforest.errors import SettingsError
from relayforest.tables.options import ReadOptions
from relayforest.tables.outcome_columns import OutcomeColumns
from relayforest.tables.roles import SiteFiles
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.privacy.membership import Audit

_FEW_ROWS = 100  # under which 1% of them is less than a row


@click.command()
@click.argument("model")
@click.option("--train", required=True, multiple=True, metavar="FILE", help="Rows that trained it. Repeatable.")
@click.option("--test", required=True, multiple=True, metavar="FILE", help="Like rows that did not. Repeatable.")
@outcome_options
@site_option
@jobs_option
@json_option
@read_options
def command(
    model: str,
    train: tuple[str, ...],
    test: tuple[str, ...],
    outcome: OutcomeColumns | None,
    site: str | None,
    workers: Workers,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    """Test how well MODEL's scores tell its training rows from others. Nothing leaves this machine.

    \b
    relayforest audit m.forest --train train.csv --test test.csv
    """
    from relayforest.forest.file import read_forest
    from relayforest.privacy.membership import audit_rows
    from relayforest.runtime.held_out_files import read_test_files

    if both := [path for path in test if os.path.realpath(path) in map(os.path.realpath, train)]:
        raise SettingsError(f"{both[0]} is given as both --train and --test. Test on rows that the model never saw.")
    forest = read_forest(model)
    members, others = (
        [
            rows
            for path in paths
            for rows in read_test_files(forest, SiteFiles([path], outcome, reading=reading, site=site))[0].values()
        ]
        for paths in (train, test)
    )
    (print_json if as_json else _print_audit)(audit_rows(forest, members, others, workers))


def _print_audit(audit: "Audit") -> None:
    from relayforest.metrics import metric_text

    leaks = [("all rows", audit.overall), *((f"class {name}", leak) for name, leak in audit.classes.items())]
    print_table(
        ["", "training rows", "other rows", "AUC", "found at 1% false alarms"],
        [
            [name, one.members, one.others, metric_text(one.auc, ".3f"), metric_text(one.true_positives, ".1%")]
            for name, one in leaks
        ],
    )
    click.echo(
        "\nIn brackets: 95% intervals. Guessing gives an AUC of 0.5, and finds 1% of the training rows.\n"
        "A higher figure shows a leak, if both files come from the same population. A low one rules out only this test."
    )
    if any(0 < leak.others < _FEW_ROWS for _, leak in leaks):
        click.echo(f"With fewer than {_FEW_ROWS} other rows, a class's last figure says little.")
