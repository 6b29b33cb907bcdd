"""`relayforest site`: take part in one job, on the terms of this command line."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.carrying import check_carrier, folder_options, print_to_carry, to_carry
from relayforest.cli.commands.describe import outline
from relayforest.cli.consent import consent_options, spending
from relayforest.cli.messages import say
from relayforest.cli.options import KIT, column_option, floor_option, list_option, output_option, seed_option
from relayforest.cli.outcome_options import outcome_options
from relayforest.cli.output import check_outputs, json_option, print_facts, print_json
from relayforest.cli.reading import read_options
from relayforest.cli.settings import jobs_option
from relayforest.cli.study_options import id_option, parse_scheme, study_option, study_path
from relayforest.data.options import ReadOptions
from relayforest.errors import notice, printable
from relayforest.outcomes.columns import OutcomeColumns, ways_to_name
from relayforest.runtime.parties import PartyError
from relayforest.settings import DEFAULT_FLOOR
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.protocol.policy import Policy
    from relayforest.protocol.site import Site
    from relayforest.study.folds import ValidationScheme
    from relayforest.study.study import Study

_table = click.Path(exists=True, dir_okay=False)


@click.command()
@click.argument("kit", type=KIT)
@click.argument("file", type=_table, required=False)
@click.option(
    "--check", is_flag=True, help="Only show what this site has read and consents to, and test any connection."
)
@click.option("--verbose", is_flag=True, help="With --check: also show all that could leave the site.")
@outcome_options
@list_option("--columns", help="The columns that a job may use: a,b,c. Default: all.")
@floor_option(
    help=f"The minimum cell size: refuse a job that has a lower one. Default: the study's, or {DEFAULT_FLOOR}."
)
@click.option(
    "--test",
    type=_table,
    metavar="FILE",
    help="Rows on which to score the model. Exact totals leave, which the privacy guarantee does not cover.",
)
@click.option(
    "--scores-by-site", is_flag=True, help="Let this site's scores, and its part of the cohort, be shown by themselves."
)
@list_option(
    "--subgroup",
    "subgroups",
    help="The features by which a job may group exact scores. It learns their values that meet the floor.",
)
@study_option
@id_option
@column_option("--weight-column", help="Holds a weight for each row, against this site's other rows.")
@click.option(
    "--allow-validation",
    "design",
    metavar="DESIGN",
    callback=parse_scheme,
    help="Take part in leave-site-out or kfold:5. That spends up to two more trainings' budget. The scores of the "
    "training rows leave as exact totals, which the privacy guarantee does not cover.",
)
@consent_options
@output_option(help="Where to write the model, or with .html the cohort's page. Default: a new file in KIT.")
@click.option("--adapted", metavar="FILE", help="Also write a copy that is moved to this site's rate. Nothing is sent.")
@click.option("--log", metavar="FILE", help="Where to add all that is sent. Default: sent.log in KIT.")
@seed_option(help="For trials of exact jobs: whoever knows N can replay the site's sampling. Noise never follows it.")
@folder_options
@click.option("--restart", is_flag=True, help="With --folder: give up the unfinished job, to take another.")
@click.option("--attach", metavar="NAME", help="KIT is the workspace of this client of an existing NVFlare.")
@jobs_option
@read_options
@json_option
def command(
    kit: Path,
    file: str | None,
    check: bool,
    verbose: bool,
    outcome: OutcomeColumns | None,
    columns: tuple[str, ...],
    floor: int | None,
    test: str | None,
    scores_by_site: bool,
    subgroups: tuple[str, ...],
    study: "Study",
    id_column: str | None,
    weight_column: str | None,
    design: "ValidationScheme | None",
    consent: "Policy",
    ledger: Path | None,
    output: str | None,
    adapted: str | None,
    log: str | None,
    seed: int | None,
    folder: Path | None,
    once: bool,
    restart: bool,
    attach: str | None,
    workers: Workers,
    reading: ReadOptions,
    as_json: bool,
) -> None:
    """Take part in one job of KIT's federation with the rows in FILE: describing the cohort, or training.

    Name the outcome, by an option or a study file: the site takes only jobs for that one.
    It connects outwards only, or with --folder not at all. It waits for the coordinator, and ends once it has
    the result. If it is stopped, run it again to resume.

    \b
    relayforest site kits/a patients.csv --label outcome --check
    relayforest site kits/a patients.csv --label outcome
    relayforest site kits/a patients.csv --label outcome --folder exchange --once
    relayforest site kits/new --test patients.csv --label outcome    # only scores the model
    """
    if verbose and not check:
        raise click.UsageError("--verbose goes with --check. Add that, or leave it out.")
    check_carrier(folder, bool(attach), not check, once=once, restart=restart)
    from relayforest.runtime.folder.site_end import FolderSite
    from relayforest.runtime.folder.tray import Tray, refuse_misspelt
    from relayforest.runtime.network.site_end import identity_in, serve, serve_attached
    from relayforest.runtime.parties.identity import Identity
    from relayforest.runtime.parties.kits import hold_state, open_kit
    from relayforest.runtime.parties.ledger import Ledger, require_state_folder
    from relayforest.runtime.parties.sent_log import SentLog
    from relayforest.runtime.parties.site_config import SiteConfig
    from relayforest.runtime.parties.site_run import SiteRun

    own_kit = None if attach else open_kit(kit, coordinator=False)
    if file is None and test is None:
        raise click.UsageError("Give the FILE to train on, or --test FILE to score a model only.")
    name, chosen = own_kit.card.name if own_kit else str(attach), study.completed(outcome, id_column, design)
    if chosen.rules.outcome is None:
        raise click.UsageError(
            f"No outcome is named, and a site takes only jobs for the one that it names. If there is a study file, "
            f"--study FILE is missing. Otherwise give {ways_to_name()}."
        )
    floor, ledger = floor or study.floor or DEFAULT_FLOOR, ledger or kit / "ledger"
    policy = replace(consent, floor=floor, scores_by_site=scores_by_site, subgroups=subgroups).under(chosen)
    config = SiteConfig(
        file, policy, reading, chosen.outcome, columns, test, workers, study, chosen.id, name, weight_column
    )
    if check:
        from relayforest.cli.site_check import show_check

        connected = own_kit if own_kit and own_kit.card.has_host and not folder else None
        return show_check(config, connected, Ledger(ledger, config.first_path), verbose, as_json)
    if folder:
        refuse_misspelt(folder)
        if once and not folder.exists():
            raise PartyError(
                f"There is no folder {folder}. Correct --folder, or copy the coordinator's files there first."
            )
    sent = SentLog(Path(log or kit / "sent.log"))
    check_outputs([output, adapted, sent.path, sent.numbers], [file, test])
    with hold_state(kit) as state:
        require_state_folder()
        _notice_forgotten_study(state)
        config.preview()  # a fault in the file shows now, not when the job comes
        identity = Identity.of_kit(kit) if own_kit else identity_in(kit)
        run = SiteRun(name, config, state, sent, partial(_result_path, kit, output), say, seed, ledger, identity)
        run.on_result = partial(_write_more, output, adapted)
        if own_kit is None:
            serve_attached(kit, run, say)
        elif folder is None:
            serve(own_kit, state, run, say)
        else:
            end = FolderSite(Tray(folder, own_kit, say), state, run, restart)
            if not once:
                end.watch()
            elif (reply := end.serve()) or not run.finished:
                return _show_next(to_carry(folder, filter(None, [reply])), kit, folder, as_json)
    assert run.result
    delivery, path = run.result
    if delivery.noun == "model":
        summary = {"model": str(path), "log": str(sent.path), **outline(delivery.result)}
    else:
        summary = {"page": str(_page_path(path, output)), "csv": str(path), "log": str(sent.path)}
    summary |= spending(Ledger(ledger, config.first_path), policy)
    if as_json:
        return print_json(summary | {"finished": True})
    print_facts(summary)


def _notice_forgotten_study(state: Path) -> None:
    """Before the table is read, since without its rules that may fail for a reason that hides this one."""
    mark = state / "had-study"
    if study_path():
        mark.touch()
    elif mark.exists():
        notice("This kit has been used with a study file, and this command has none. Is --study FILE missing?")


def _is_page(path: str | None) -> bool:
    return Path(path or "").suffix.lower() in (".html", ".htm")


def _result_path(kit: Path, output: str | None, name: str) -> Path:
    """One command serves a cohort as well as a model, and neither may be written under the other's name."""
    return Path(output) if output and name.endswith(".forest") and not _is_page(output) else kit / name


def _page_path(csv: Path, output: str | None) -> Path:
    return Path(output) if output and _is_page(output) else csv.with_suffix(".html")


def _write_more(output: str | None, adapted: str | None, site: "Site", result: Any, path: Path) -> None:
    """Both are imported here, since they are slow to load."""
    if site.terms.subject == "cohort":
        from relayforest.report.cohort import write_cohort_page

        write_cohort_page(_page_path(path, output), result)
    elif adapted:
        from relayforest.runtime.adapting import write_adapted

        write_adapted(adapted, site, result)


def _show_next(files: list[dict[str, str]], kit: Path, folder: Path, as_json: bool) -> None:
    if as_json:
        print_json({"finished": False, "carry": files})
    elif files:
        print_to_carry(files, f"To see first what it discloses, run: relayforest inspect FILE --kit {kit}")
    else:
        click.echo(
            printable(f"There is nothing to answer in {folder}. Check --folder, or wait for the coordinator's file.")
        )
