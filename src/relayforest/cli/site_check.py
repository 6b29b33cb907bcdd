"""`relayforest site --check`: what could leave a site on its terms, and whether it reaches the coordinator."""

import textwrap
from dataclasses import replace
from typing import Any

import click
import msgspec

from relayforest.cli.consent import spending
from relayforest.cli.output import print_facts, print_json, print_table
from relayforest.cli.site_brief import brief_of, print_brief
from relayforest.digits import significant
from relayforest.errors import listed, printable
from relayforest.outcomes import kind_named
from relayforest.outcomes.columns import outcome_columns
from relayforest.privacy.account import Account
from relayforest.protocol.jobs.cohorts import DeliverCohort
from relayforest.protocol.jobs.disclosure import Disclosure, disclosures
from relayforest.protocol.policy import JOB_LIMIT, JobTerms
from relayforest.runtime.network import require_engine
from relayforest.runtime.network.probe import Unreachable, probe, require_admitted
from relayforest.runtime.parties.kits import Kit
from relayforest.runtime.parties.ledger import Ledger, state_folder
from relayforest.runtime.parties.preview import Column, Preview, preview
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.study.folds import ValidationScheme

_WIDTH = 110
_LEVELS_LISTED, _WITHHELD_LISTED = 254, 3


def show_check(config: SiteConfig, kit: Kit | None, ledger: Ledger, verbose: bool, as_json: bool) -> None:
    """With a `kit`, it also tests the connection."""
    jobs, spent = _jobs(config), spending(ledger, config.policy)
    leaving = {title: disclosures(terms, _options(config)) for title, terms in jobs.items()}
    shown = preview(config, [terms for terms in jobs.values() if terms.subject == "model"][-1])
    brief = brief_of(config, Account(ledger=ledger.entries).spent().epsilon(config.policy.limit.delta))
    connection = _connection(kit) if kit else {}
    if as_json:
        plain = {title: [one._asdict() | {"protection": one.protection} for one in leaving[title]] for title in jobs}
        return print_json(msgspec.to_builtins(shown) | {"leaves": plain, "read": brief._asdict()} | spent | connection)
    last = [connection.get("why", "The coordinator admits this site.")] * bool(connection)
    last += ["--verbose shows all that could leave."] * (not verbose)
    print_brief(brief, " ".join(last), verbose)
    if verbose:
        _print_preview(shown, config)
        for title, kinds in leaving.items():
            _print_disclosures(title, kinds, config)
        print_facts(spent | {"ledgers": f"{ledger.folders[-1]}, and one in {state_folder()}"}, "Privacy budget")
        if connection:
            print_facts({name.replace("_", " "): value for name, value in connection.items()}, "Connection")


def _jobs(config: SiteConfig) -> dict[str, JobTerms]:
    """The kinds of job that the site takes. Of those for a model, the one that discloses most is last."""
    policy = config.policy
    design = policy.validation if isinstance(policy.validation, ValidationScheme) else None
    exact = JobTerms(design=design, masked=True, outcome=outcome_columns(config.label).kind)
    jobs = {"with noise": replace(exact, budget=policy.budget or JOB_LIMIT, has_epsilon=bool(policy.budget))}
    if policy.exact and not policy.budget:
        jobs["without noise"] = exact
    cohort = replace(jobs["with noise"], design=None, delivery=DeliverCohort.__name__, subject="cohort")
    jobs["that describes the cohort with noise"] = cohort
    if policy.exact or policy.exact_cohort:
        jobs["that describes the cohort without noise"] = replace(cohort, budget=None)
    return jobs


def _options(config: SiteConfig) -> set[str]:
    given = {
        "--test": config.test_path,
        "--scores-by-site": config.policy.scores_by_site,
        "--allow-validation": config.policy.validation,
        "--allow-oob": config.policy.out_of_bag,
        "--share-checks": config.policy.shares_checks,
    }
    return {option for option, value in given.items() if value}


def _print_preview(shown: Preview, config: SiteConfig) -> None:
    if not shown.columns:
        return _echo(f"The table has fewer people than the floor of {shown.floor}, so it takes no part in training.")
    lines = [(column.name, column.kind, _levels(column)) for column in shown.columns]
    print_table(("column", "kind", "levels"), lines, "The names of columns and levels that would leave this site")
    if shown.people_for_a_level is not None:
        _echo(
            f"\nA level is named only if the study file declares it, or if the privacy budget can pay for it. That "
            f"takes about {shown.people_for_a_level:,} people here, give or take the noise. If a column's levels are "
            "public, list its `levels` under [columns.NAME] in the study file."
        )
    elif any(column.kind == "text" and not column.declared for column in shown.columns):
        _echo(f"\nAn exact job names each level that at least {shown.floor} people have. That number is the floor.")
    ids = f"the rows with one {shown.id_column!r}" if shown.id_column else "one row, since no column holds IDs"
    categories = kind_named(outcome_columns(config.label).kind).categories
    facts = {
        "a person is": f"{ids} ({shown.people:,} people)",
        f"{categories}": ", ".join(shown.classes),
        f"{categories} withheld": ", ".join(shown.classes_withheld),
        "the file writes": "; ".join(shown.conventions),
        "largest weight": shown.largest_weight and significant(shown.largest_weight),
    }
    print_facts({name: fact for name, fact in facts.items() if fact}, "How the table is read")
    if config.policy.budget:
        declared = "the columns" + f" and the {categories}" * bool(categories)
        _echo(f"\nThis site takes only jobs with epsilon, so the study file must declare {declared}.")
    if shown.settled_by_cells:
        _echo(
            "\nSome cells settle how others are read, so the site would refuse a job with epsilon. To see which, add "
            "--epsilon 8 to this check."
        )
    _echo("\nThe privacy budget does not cover the columns' names and kinds, or how the table is read.")


def _levels(column: Column) -> str:
    if column.kind != "text":
        return ""
    named = ("declared: " if column.declared else "") + (listed(column.levels, _LEVELS_LISTED) or "none")
    return named + f" (withheld: {listed(column.withheld, _WITHHELD_LISTED)})" * bool(column.withheld)


def _print_disclosures(title: str, kinds: list[Disclosure], config: SiteConfig) -> None:
    click.secho(f"\nWhat can leave in a job {title}", bold=True)
    for one in kinds:
        _echo(f"{one.sentence} {one.protection}", "- ")
    if config.policy.unmasked:
        _echo("This site lets its own sums be known, so the coordinator may also see each of them for this site alone.")


def _echo(text: str, bullet: str = "") -> None:
    lines = textwrap.fill(printable(text.strip()), _WIDTH, initial_indent=bullet, subsequent_indent=" " * len(bullet))
    click.echo("\n" * text.startswith("\n") + lines)


def _connection(kit: Kit) -> dict[str, Any]:
    """It is no error if nobody answers: the coordinator may not have started."""
    facts = {"site": kit.card.name, "certificate_ends": f"{kit.ends:%Y-%m-%d}", "coordinator": kit.card.address}
    require_engine()
    try:
        probe(kit)
        require_admitted(kit)
    except Unreachable as error:
        return facts | {"reached": False, "why": f"{error} Is it running, and is the port open?"}
    return facts | {"reached": True, "admitted": True}
