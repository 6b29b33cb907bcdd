"""`relayforest site --check`: what a site would disclose about its columns, and whether it reaches the coordinator."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from relayforest.cli.consent import spending
from relayforest.cli.messages import printable
from relayforest.cli.output import print_facts, print_json, print_table
from relayforest.protocol.policy import Policy
from relayforest.protocol.schema.columns import Describe
from relayforest.protocol.site import Site
from relayforest.runtime.network.probe import Unreachable, probe
from relayforest.runtime.parties.kits import Kit
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.tables.rows import Rows
from relayforest.tables.table import Levels


def show_check(terms: SiteConfig, kit: Kit | None, ledger: Path, as_json: bool) -> None:
    disclosed, spent = _disclosure(terms), spending(ledger, terms.policy)
    if not as_json:
        _print_disclosure(disclosed)
        if terms.policy.exact or terms.policy.validation:
            click.echo("But with exact jobs or validation, which this site allows, a total may show a single row.")
        if terms.policy.budget:
            click.echo("With --epsilon none of that leaves: only noisy counts, and levels whose noisy count is high.")
        if spent:
            print_facts(spent, "Privacy budget")
    connection = _connection(kit) if kit else {}
    if as_json:
        print_json(disclosed | spent | connection)
    elif connection:
        print_facts({name.replace("_", " "): value for name, value in connection.items()}, "Connection")


def _disclosure(terms: SiteConfig) -> dict[str, Any]:
    """The site's own answer to the lowest floor that it allows."""
    (table, labels), floor = terms.preview(), terms.policy.floor
    rows = Rows(table, labels or Levels(np.zeros(table.n_rows, np.int32), ("",)))
    site = Site("", rows, Policy(floor, rare_classes=True), b"")
    described = site.answer(Describe(floor, floor, labels is not None))
    columns = []
    for column in described.columns:
        held = np.count_nonzero(table[column.name].as_levels().counts()) if column.kind == "text" else 0
        facts = {"levels": column.levels, "levels_withheld": int(held) - len(column.levels)}
        columns.append({"name": column.name, "kind": column.kind or "empty", **facts})
    return {"floor": floor, "columns": columns, "classes": described.classes if labels else None}


def _print_disclosure(disclosed: dict[str, Any]) -> None:
    floor = disclosed["floor"]
    if not disclosed["columns"]:
        return click.echo(f"The table has fewer rows than the floor of {floor}, so the site would disclose only that.")

    def values(column: dict[str, Any]) -> str:
        if column["kind"] != "text":
            return "nothing" if column["kind"] == "empty" else "counts in ranges of values"
        withheld = f" ({column['levels_withheld']:,} rarer withheld)" if column["levels_withheld"] else ""
        return (", ".join(column["levels"]) or "no level") + withheld

    lines = [(column["name"], column["kind"], values(column)) for column in disclosed["columns"]]
    print_table(("column", "kind", "what leaves besides its name and kind"), lines, "What this site would disclose")
    click.echo(f"\nEach count, level and split stands for at least {floor} rows; a range may be one shared value.")
    if disclosed["classes"] is None:
        click.echo(
            "The job may choose any column as its label, and learns its values that meet the floor. --label fixes it."
        )
    else:
        click.echo(printable(f"The classes are named however few rows they have: {', '.join(disclosed['classes'])}."))


def _connection(kit: Kit) -> dict[str, Any]:
    """That nobody answers is no error: the coordinator may not have started."""
    facts = {"site": kit.card.name, "certificate_ends": f"{kit.ends:%Y-%m-%d}", "coordinator": kit.card.address}
    try:
        probe(kit)
    except Unreachable as error:
        return facts | {"reached": False, "why": f"{error} Is it running, and is the port open?"}
    return facts | {"reached": True}
