"""`relayforest federation`: make a consortium's kits, and keep them up."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from relayforest.cli.messages import say
from relayforest.cli.options import FOLDER, list_option, split_names
from relayforest.cli.output import json_option, print_json, print_table

if TYPE_CHECKING:
    from relayforest.runtime.parties.authority import Issued

_kits = click.argument("kits", type=FOLDER)
_days = click.option(
    "--days", type=click.IntRange(1, 3650), default=730, show_default=True, help="How long certificates last."
)
_TAKES_EFFECT = "It takes effect when the coordinator next starts from {}."


@click.group()
def command() -> None:
    """Make the kits with which sites and a coordinator know each other, and keep them up."""


@command.command()
@click.option("--host", help="The name or IPv4 address at which sites reach the coordinator. --folder needs none.")
@click.option("--port", type=click.IntRange(1, 65535), default=8002, show_default=True, help="The one port to open.")
@list_option("--sites", metavar="A,B,C", help="The sites' names. Their keys are made here; see also 'request'.")
@click.option("-o", "--output", type=FOLDER, required=True, help="A new folder for the kits.")
@_days
@json_option
def init(host: str | None, port: int, sites: tuple[str, ...], output: Path, days: int, as_json: bool) -> None:
    """Start a federation: one kit for the coordinator, and one a site."""
    from relayforest.runtime.parties.authority import Authority

    _show(Authority.found(output, host, port, sites, days), as_json)
    if host is None:
        say("Without --host these kits serve jobs with --folder, and rehearsals on this machine.")
    say(f"Give each site its own folder, privately. Keep {output / 'authority'} to yourself: it can admit anyone.")


@command.command()
@click.argument("name")
@click.option("-o", "--output", type=FOLDER, required=True, help="The folder that will be this site's kit.")
def request(name: str, output: Path) -> None:
    """At a site: make a key that never leaves it, and a request to join."""
    from relayforest.runtime.parties.authority import request_admission

    path, fingerprint = request_admission(name, output)
    click.echo(f"Send {path} to whoever set up the federation. It holds no secret.")
    click.echo(f"Check with them that the key's fingerprint is {fingerprint}.")
    click.echo(f"Then copy the three files that they return into {output}.")


@command.command()
@_kits
@click.argument("names", nargs=-1, callback=split_names)
@click.option(
    "--request",
    "requests",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The request of a site that made its own key. May be repeated.",
)
@_days
@json_option
def add(kits: Path, names: tuple[str, ...], requests: tuple[Path, ...], days: int, as_json: bool) -> None:
    """Admit sites to the federation in the folder KITS."""
    from relayforest.runtime.parties.authority import Authority

    if not names and not requests:
        raise click.UsageError("Give a site's name, or --request.")
    _show(Authority(kits).add(names, requests, days), as_json)
    say(f"Give each new site its folder. {_TAKES_EFFECT.format(kits / 'coordinator')}")


@command.command()
@_kits
@click.argument("names", nargs=-1, callback=split_names, required=True)
def remove(kits: Path, names: tuple[str, ...]) -> None:
    """Shut sites out. The others' kits stay as they are."""
    from relayforest.runtime.parties.authority import Authority

    Authority(kits).remove(names)
    click.echo(f"Removed {', '.join(names)}. {_TAKES_EFFECT.format(kits / 'coordinator')}")


@command.command()
@_kits
@click.argument("names", nargs=-1, callback=split_names)
@_days
@json_option
def renew(kits: Path, names: tuple[str, ...], days: int, as_json: bool) -> None:
    """Make new certificates for the same keys: for the named parties, or for all."""
    from relayforest.runtime.parties.authority import Authority

    _show(Authority(kits).renew(names, days), as_json)
    say("Send each party its certificate.crt, to replace the one in its kit. It holds no secret.")
    say(f"The coordinator also needs the folder {kits / 'coordinator' / 'members'}.")


@command.command()
@list_option("--sites", metavar="A,B,C", required=True, help="The NVFlare clients that take part.")
@click.option("-o", "--output", type=FOLDER, required=True, help="A new folder for the job.")
def job(sites: tuple[str, ...], output: Path) -> None:
    """Write the job that an existing NVFlare installation runs."""
    from relayforest.runtime.network.job import job_files

    output.mkdir()
    for name, text in job_files(sorted(set(sites)), wait_for_all=True).items():
        (output / name).parent.mkdir(parents=True, exist_ok=True)
        (output / name).write_text(text)
    click.echo(f"Submit {output} to NVFlare, and run 'relayforest site' and 'relayforest coordinator' with --attach.")


def _show(issued: Sequence["Issued"], as_json: bool) -> None:
    if as_json:
        print_json(issued)
    else:
        rows = [(each.name, str(each.kit), f"{each.ends:%Y-%m-%d}", each.key_fingerprint) for each in issued]
        print_table(("Party", "Kit", "Certificate ends", "Key's fingerprint"), rows)
