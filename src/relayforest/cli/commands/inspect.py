"""`relayforest inspect`: what a carried file holds."""

from pathlib import Path

import click

from relayforest.cli.options import KIT
from relayforest.cli.output import json_option, print_facts, print_json
from relayforest.errors import listed, printable


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--kit",
    required=True,
    type=KIT,
    help="The kit of the file's sender or of its recipient.",
)
@click.option("--numbers", is_flag=True, help="Also print all that the file holds, and the numbers under any masks.")
@click.option("--log", type=Path, metavar="FILE", help="The site's log. Default: sent.log in KIT.")
@json_option
def command(file: Path, kit: Path, numbers: bool, log: Path | None, as_json: bool) -> None:
    """Show in plain words what a FILE of a job with --folder discloses, before it is carried. Nothing is changed.

    \b
    relayforest inspect exchange/3fa9c2-01-answer-from-a.sealed --kit kits/a
    """
    from relayforest.runtime.folder.contents import contents_of
    from relayforest.runtime.parties.kits import read_card
    from relayforest.runtime.parties.sent_log import SentLog

    found = contents_of(file, kit, SentLog(log or kit / "sent.log"))
    address, texts = found.address, found.texts()
    facts = {"kind": address.kind, "from": address.sender, "to": address.recipient, "job": address.run[:6]}
    summary = facts | {"trip": address.trip, "bytes": file.stat().st_size}
    in_full = {"in_the_file": found.held} | ({} if found.logged is None else {"without_masks": found.logged})
    if as_json:
        return print_json(summary | {"discloses": found.in_words, "texts": texts} | (in_full if numbers else {}))
    print_facts(summary)
    click.echo("\nIt is whole and signed by its sender. Only its sender and its recipient can read it.")
    click.secho("\nWhat it discloses", bold=True)
    click.echo(click.wrap_text(printable(found.in_words), 100, preserve_paragraphs=True))
    click.secho("\nWhat it holds", bold=True)
    click.echo(f"Texts, with the names of the fields: {listed(map(repr, texts), None)}")
    click.echo(f"Readable numbers: {found.n_numbers():,}")
    click.echo(f"Bytes of masked numbers, keys or packed data: {found.n_opaque_bytes():,}")
    if address.kind == "answer" and address.sender == read_card(kit).name:
        has = "has this very answer, with its numbers before any masks" if found.logged is not None else "lacks it"
        click.echo(f"The site's log {has}.")
    if numbers:
        click.secho("\nIn full", bold=True)
        print_json(in_full)
    else:
        click.echo("\nAdd --numbers to see all of it.")
