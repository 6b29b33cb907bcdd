"""`relayforest site --check`: what could leave a site on its terms, and whether it reaches the coordinator."""

import textwrap
from pathlib import Path
from typing import Any

import click
import numpy as np

from relayforest.cli.consent import spending
from relayforest.cli.output import print_facts, print_json, print_table
from relayforest.errors import printable
from relayforest.protocol.folds import Design
from relayforest.protocol.jobs.disclosure import Disclosure, disclosures
from relayforest.protocol.people import count_people
from relayforest.protocol.policy import JOB_LIMIT, JobTerms
from relayforest.protocol.schema.columns import Describe
from relayforest.protocol.site import Site
from relayforest.runtime.network.probe import Unreachable, probe, require_admitted
from relayforest.runtime.parties.kits import Kit
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.tables.table import Levels

_WIDTH = 110


def show_check(config: SiteConfig, kit: Kit | None, ledger: Path, as_json: bool) -> None:
    jobs, spent = _jobs(config), spending(ledger, config.policy)
    leaving = {title: disclosures(terms, _options(config)) for title, terms in jobs.items()}
    names = _names(config, list(jobs.values())[-1])
    if not as_json:
        _print_names(names, config)
        for title, listed in leaving.items():
            _print_disclosures(title, listed, config)
        print_facts(spent, "Privacy budget")
    connection = _connection(kit) if kit else {}
    if as_json:
        plain = {title: [one._asdict() | {"protection": one.protection} for one in leaving[title]] for title in jobs}
        print_json(names | {"leaves": plain} | spent | connection)
    elif connection:
        print_facts({name.replace("_", " "): value for name, value in connection.items()}, "Connection")


def _jobs(config: SiteConfig) -> dict[str, JobTerms]:
    """The kinds of job that the site takes, with the one that discloses most last."""
    policy = config.policy
    design = policy.validation if isinstance(policy.validation, Design) else None
    jobs = {"with noise": JobTerms((), policy.budget or JOB_LIMIT, bool(policy.budget), design, masked=True)}
    if policy.exact and not policy.budget:
        jobs["without noise"] = JobTerms(design=design, masked=True)
    return jobs


def _options(config: SiteConfig) -> set[str]:
    given = {
        "--test": config.test_path,
        "--scores-by-site": config.policy.scores_by_site,
        "--allow-validation": config.policy.validation,
        "--allow-oob": config.policy.out_of_bag,
    }
    return {option for option, value in given.items() if value}


def _names(config: SiteConfig, terms: JobTerms) -> dict[str, Any]:
    """The site's own answer to the lowest floor that it allows."""
    rows, floor = config.preview(), config.policy.floor
    policy = config.policy_for_job()
    described = Describe(floor, floor, config.label is not None).answer(Site("", rows, policy, b"", terms=terms))
    columns = []
    for column in described.columns:
        held = rows.features[column.name]
        levels = () if terms.pays_for_names else column.levels
        n_held = int(np.count_nonzero(held.counts())) if isinstance(held, Levels) else 0
        facts = {"levels": levels, "levels_withheld": n_held - len(levels)}
        columns.append({"name": column.name, "kind": column.kind or "empty", **facts})
    classes = None if config.label is None else () if terms.pays_for_names else described.classes
    return {"floor": floor, "people": int(count_people(rows)[0]), "columns": columns, "classes": classes}


def _print_names(names: dict[str, Any], config: SiteConfig) -> None:
    if config.policy.budget:
        return _echo("This site takes only jobs with epsilon: no name leaves unless the budget pays for it.")
    if not names["columns"]:
        return _echo(f"The table has fewer people than the floor of {names['floor']}, so it takes no part in training.")

    def levels(column: dict[str, Any]) -> str:
        withheld = f" ({column['levels_withheld']:,} rarer withheld)" if column["levels_withheld"] else ""
        return (", ".join(column["levels"]) or "none") + withheld if column["kind"] == "text" else ""

    lines = [(column["name"], column["kind"], levels(column)) for column in names["columns"]]
    print_table(("column", "kind", "levels"), lines, "The names that would leave this site")
    _echo(f"\nA level is named only if at least {names['floor']} people have it. That number is the floor.")
    if names["classes"] is None:
        _echo(
            "The job may choose any column as its label, and learns its values that meet the floor. --label fixes it."
        )
    elif names["classes"]:
        _echo(f"These classes would be named: {', '.join(names['classes'])}.")


def _print_disclosures(title: str, listed: list[Disclosure], config: SiteConfig) -> None:
    click.secho(f"\nWhat can leave in a job {title}", bold=True)
    for one in listed:
        _echo(f"{one.request}: {one.sentence} {one.protection}", "- ")
    if config.policy.unmasked:
        _echo("This site lets its own sums be known, so the coordinator may also see each of them for this site alone.")


def _echo(text: str, bullet: str = "") -> None:
    lines = textwrap.fill(printable(text.strip()), _WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet))
    click.echo("\n" * text.startswith("\n") + lines)


def _connection(kit: Kit) -> dict[str, Any]:
    """That nobody answers is no error: the coordinator may not have started."""
    facts = {"site": kit.card.name, "certificate_ends": f"{kit.ends:%Y-%m-%d}", "coordinator": kit.card.address}
    try:
        probe(kit)
        require_admitted(kit)
    except Unreachable as error:
        return facts | {"reached": False, "why": f"{error} Is it running, and is the port open?"}
    return facts | {"reached": True, "admitted": True}
