"""`relayforest study`: draft a study file, plan it, check tables against it, and write its page for an ethics board."""

import hashlib
import os
import re
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from relayforest.cli.messages import say
from relayforest.cli.options import floor_option, output_option, split_names
from relayforest.cli.outcome_options import outcome_options
from relayforest.cli.output import check_output, json_option, print_json
from relayforest.cli.reading import read_options
from relayforest.cli.scoring import Chance
from relayforest.cli.settings import jobs_option, setting_option
from relayforest.cli.sites import site_options
from relayforest.cli.study_options import validate_option
from relayforest.data.options import ReadOptions
from relayforest.errors import DataError, Notice, SettingsError
from relayforest.files import write_whole
from relayforest.limits import MAX_ROWS, MAX_SITES
from relayforest.outcomes import kind_named
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.settings import DEFAULT_FLOOR, Settings
from relayforest.tables.files import SiteFiles
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.study.folds import ValidationScheme
    from relayforest.study.study import Study


@click.group()
def command() -> None:
    """Draft a study file, plan it, check tables against it, and write its page for an ethics board."""


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@outcome_options
@floor_option(
    help=f"The minimum cell size. No class that fewer people have, or fewer than {DEFAULT_FLOOR}, is written."
)
@output_option(default="study.toml", help="Where to write, or - to print it. Default: study.toml.")
@read_options
def init(file: str, outcome: OutcomeColumns | None, floor: int | None, output: str, reading: ReadOptions) -> None:
    """Draft a study file from the columns of FILE.

    \b
    relayforest study init patients.csv --label outcome
    """
    from relayforest.io.file import open_table
    from relayforest.io.identifiers import person_column
    from relayforest.protocol.policy import JOB_LIMIT, JobTerms
    from relayforest.protocol.schema.paid_names import people_for_a_level
    from relayforest.study.draft import draft
    from relayforest.tables.outcome_cells import reading_outcome, stated_kind
    from relayforest.tables.reader import read_tables

    if output != "-":
        check_output(output, [file])
        if os.path.lexists(output):
            raise SettingsError(f"{output} exists, and may be an agreed study. Remove it, or name another with -o.")
    with open_table(file, reading) as opened:
        outcome = outcome and outcome.renamed(opened.find)
    texts, typed = (outcome.names_of("text"), reading_outcome(reading, outcome)) if outcome else ([], reading)
    [(table, read)] = read_tables([file], typed, texts)
    if outcome and not outcome.start:
        stated = stated_kind(opened, reading, outcome.label)
        kind_named(outcome.kind).reader.refuse_other_kind(table[outcome.label], outcome.label, stated)
    if not set(table.names) - set(outcome.names if outcome else ()):
        raise DataError(f"{opened.source} has no column to predict from. Check --delimiter and --drop.")
    ids = read.people.get(person_column(read.people) or "")
    needed = partial(people_for_a_level, JobTerms(budget=JOB_LIMIT))
    text = draft(table, outcome, floor, needed, opened.names if reading.header is False else (), ids)
    if output == "-":
        return click.echo(text, nl=False)
    write_whole(output, text.encode())
    say(f"Wrote {output}. Read it through before it goes to the other sites.")


def _people(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    pairs = [re.fullmatch(r"(.+?)\s*=\s*([0-9]{1,9})", text) for text in split_names(ctx, param, values)]
    people = {found[1]: int(found[2]) for found in pairs if found and 0 < int(found[2]) <= MAX_ROWS}
    if not 0 < len(people) == len(pairs) <= MAX_SITES:
        raise click.BadParameter("Give each site once, with its people and no separator of thousands: a=400,b=1200.")
    return people


@command.command()
@click.argument("file")
@click.option(
    "--people",
    required=True,
    multiple=True,
    metavar="SITE=N,...",
    callback=_people,
    help="About how many people each site has.",
)
@click.option(
    "--rate",
    type=Chance(),
    metavar="SHARE",
    help="The share of people who have the event, or the rarer class, such as 0.2.",
)
@setting_option("exchanges")
@validate_option
@json_option
def plan(
    file: str,
    people: dict[str, int],
    rate: float | None,
    exchanges: int | None,
    design: "ValidationScheme | None",
    as_json: bool,
) -> None:
    """Say what the study in FILE will take in trips and privacy budget, and whether its people are enough.

    It needs no rows.

    \b
    relayforest study plan study.toml --people a=400,b=900,c=250 --rate 0.2
    """
    from relayforest.cli.plan import show_plan
    from relayforest.protocol.evaluation.validation import check_scheme
    from relayforest.protocol.schema.agreement import require_declared
    from relayforest.study.file import read_study

    study = read_study(file).completed(validate=design)
    if study.rules.outcome is None:
        raise SettingsError(f"{file} names no outcome. Give it `label`, `target`, or `time` and `event`.")
    settings = study.resolve(Settings(exchanges=exchanges))
    if study.validate:
        check_scheme(study.validate, len(people), settings.exchanges)
    if settings.exchanges:
        require_declared(study.given())
    show_plan(study, settings, people, rate, as_json)


@command.command()
@site_options
@jobs_option
@json_option
def check(files: SiteFiles, study: "Study", workers: Workers, as_json: bool) -> None:
    """Show each site's outcome and columns beside those of all FILES, and say where a code or unit seems wrong.

    \b
    relayforest study check a.csv b.csv c.csv --study study.toml
    """
    from relayforest.cli.totals import beside_totals, print_beside_totals
    from relayforest.data.pooling import pool
    from relayforest.diagnostics.mismatches import THOROUGH, Mismatches, mismatches, notice_mismatches
    from relayforest.runtime.local import train
    from relayforest.study.scoring_columns import aside_columns
    from relayforest.tables.training_files import read_sites

    sites = read_sites(files)
    if len(sites.parts) < 2:
        raise DataError("There is only one site to compare. Give each site's file, or name a --site-column.")
    with warnings.catch_warnings(action="ignore", category=Notice):  # they would be about a model that nobody gets
        quick = Settings(n_estimators=2, max_depth=2, exact=True, random_state=0)
        forest = train(sites.parts, quick, study.given(sites.outcome, sites.lacked), workers)
    found = mismatches(forest, sites.parts, THOROUGH)
    shown = {}
    for site, rows in sites.parts.items():
        columns = {name: rows.features[name] for name in rows.features.names} | aside_columns(rows, study.rules)
        shown[site] = rows._replace(features=replace(rows.features, stored=columns, rows=None))
    pooled = pool(list(shown.values()))
    tables = {site: beside_totals(rows, pooled, sites.outcome) for site, rows in shown.items()}
    if as_json:
        return print_json(
            {site: tables[site] | {"mismatches": found.get(site, Mismatches())._asdict()} for site in tables}
        )
    for site, table in tables.items():
        print_beside_totals(f"Site {site}", table)
    notice_mismatches(found, most=None)


@command.command()
@click.argument("file")
@output_option(help="Where to write. Default: FILE with the ending .html.")
@click.option(
    "--site", "sites", multiple=True, metavar="NAME", help="A hospital; repeat it. Default: those that FILE names."
)
@click.option("--coordinator", metavar="NAME", help="The institution that coordinates the study.")
def annex(file: str, output: str | None, sites: tuple[str, ...], coordinator: str | None) -> None:
    """Write the page for an ethics board: what leaves each site under the study in FILE, and to whom.

    \b
    relayforest study annex study.toml --site "St Anne" --site Riverside --site Hillview --coordinator "Trials unit"
    """
    from relayforest.report.annex import annex_page
    from relayforest.study.file import read_study

    study, output = read_study(file), output or str(Path(file).with_suffix(".html"))
    check_output(output, [file])
    named, fingerprint = list(dict.fromkeys(sites or study.rules.sites)), hashlib.sha256(Path(file).read_bytes())
    page = annex_page(study, Path(file).name, fingerprint.hexdigest(), named, bool(sites), coordinator)
    write_whole(output, page.encode(errors="replace"))
    say(f"Wrote {output}.")
    if not sites:
        listed = "names only the sites that the study file lists" if named else "has a blank line for the hospitals"
        say(f"It {listed}. To name all that take part, give --site for each.")
    if not coordinator:
        say("It has a blank line for the coordinator. To fill that in, give --coordinator.")
