"""The options that make a job's messages files in a folder, and the list of those that are to be carried."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from relayforest.cli.options import FOLDER, together
from relayforest.errors import printable

if TYPE_CHECKING:
    from relayforest.runtime.folder.sealed import Address

folder_options = together(
    click.option(
        "--folder",
        type=FOLDER,
        metavar="FOLDER",
        help="Use no network: messages are sealed files in this folder, which is shared, synced or carried.",
    ),
    click.option("--once", is_flag=True, help="With --folder: do what can be done now, say what to carry, and end."),
)


def check_carrier(folder: Path | None, attach: bool, connects: bool = True, **folder_only: bool) -> None:
    from relayforest.runtime.network import require_engine

    if folder and attach:
        raise click.UsageError("--attach is for a network, and --folder for none. Give one of them.")
    if not folder:
        if given := [name for name in folder_only if folder_only[name]]:
            raise click.UsageError(f"--{given[0]} goes with --folder. Add that, or leave it out.")
        if connects:
            require_engine()


def to_carry(folder: Path, addresses: Iterable["Address"]) -> list[dict[str, str]]:
    return [{"file": str(folder / address.file_name), "to": address.recipient} for address in addresses]


def print_to_carry(files: list[dict[str, str]], then: str) -> None:
    from relayforest.runtime.folder.tray import party

    for each in files:
        click.echo(printable(f"Carry {each['file']} to {party(each['to'])}."))
    click.echo(then)
