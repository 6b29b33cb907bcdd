"""`relayforest coordinator`: run one job across real sites."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from relayforest.cli.carrying import check_carrier, folder_options, print_to_carry, to_carry
from relayforest.cli.messages import say
from relayforest.cli.options import KIT, column_option, list_option, output_option
from relayforest.cli.outcome_options import outcome_options
from relayforest.cli.output import check_outputs, json_option, print_json, progress_bar
from relayforest.cli.settings import settings_options
from relayforest.cli.study_options import study_option, validate_option
from relayforest.errors import SettingsError, listed
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.settings import Settings
from relayforest.threads import Workers

if TYPE_CHECKING:
    from relayforest.runtime.parties.carrying import Carrier
    from relayforest.runtime.parties.coordinator_run import CoordinatorRun
    from relayforest.study.folds import ValidationScheme
    from relayforest.study.study import Study

_NETWORK_TIMEOUT = 600
_SECONDS_A_LINE = 10  # of progress, where there is no terminal for a bar


@click.command()
@click.argument("kit", type=KIT)
@outcome_options
@output_option(required=True, help="Where to write the model, or the cohort's page.")
@click.option(
    "--cohort", is_flag=True, help="Train nothing: describe the cohort, with its flow, Table 1 and any curves."
)
@click.option("--csv", metavar="FILE", help="With --cohort: also write every number, a line each.")
@list_option("--sites", metavar="A,B,C", help="The sites that take part. Default: all that KIT lists.")
@click.option(
    "--min-sites", type=click.IntRange(1), metavar="N", help="Go on without sites that stay away, while N are left."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="How long a site may take to join, or to answer a round. Default: 600; with --folder, no limit.",
)
@click.option("--restart", is_flag=True, help="Start afresh: give up an unfinished job, or run a finished one anew.")
@study_option
@validate_option
@click.option("--score", metavar="MODEL", help="Train nothing: score this model on the sites' test rows.")
@column_option("--subgroup", help="Give the metrics by this column too. Sites agree by the study, or with --subgroup.")
@column_option("--against", help="Score this existing risk score beside the model. The study file must name it.")
@click.option("--no-masking", is_flag=True, help="See each site's own sums. Every site must consent.")
@folder_options
@click.option("--attach", is_flag=True, help="KIT is the workspace of an existing NVFlare server. Needs --sites.")
@settings_options
@json_option
def command(
    kit: Path,
    outcome: OutcomeColumns | None,
    output: str,
    cohort: bool,
    csv: str | None,
    sites: tuple[str, ...],
    min_sites: int | None,
    timeout: float | None,
    restart: bool,
    study: "Study",
    design: "ValidationScheme | None",
    score: str | None,
    subgroup: str | None,
    against: str | None,
    no_masking: bool,
    folder: Path | None,
    once: bool,
    attach: bool,
    settings: Settings,
    workers: Workers,
    as_json: bool,
) -> None:
    """Train one forest across the sites of KIT's federation, and give each of them the model.

    With --cohort, describe their people instead. Do that first: it shows wrong units before any training.

    Every round is saved. If the run stops, give the same command again to resume.

    \b
    relayforest coordinator kits/coordinator --study study.toml --cohort -o cohort.html
    relayforest coordinator kits/coordinator --label outcome -o m.forest
    relayforest coordinator kits/coordinator --label outcome -o m.forest --folder exchange --once
    """
    check_carrier(folder, attach, once=once)
    if cohort and (design or score or subgroup or against):
        raise click.UsageError(
            "--cohort trains and scores nothing, so it takes no --validate, --score, --subgroup or --against."
        )
    if csv and not cohort:
        raise click.UsageError(
            "--csv goes with --cohort. For a model's metrics, run: relayforest evaluate MODEL --csv FILE"
        )
    from relayforest.cli.jobs import cohort_task, forest_task
    from relayforest.runtime.folder.carrier import FolderCarrier, StillOut
    from relayforest.runtime.folder.tray import Tray, refuse_misspelt
    from relayforest.runtime.network.carrier import attached_carrier, own_carrier
    from relayforest.runtime.parties.coordinator_run import CoordinatorRun
    from relayforest.runtime.parties.kits import hold_state, open_kit

    own_kit = None if attach else open_kit(kit, coordinator=True)
    invited, masked = _invited(sites, own_kit.card.sites if own_kit else sites, min_sites), study.masked(no_masking)
    if cohort:
        task = cohort_task(study, outcome, settings, invited, masked, output, csv)
    else:
        task = forest_task(study, outcome, settings, invited, masked, output, design, subgroup, against, score)
    check_outputs([output, csv], [score])
    if folder:
        refuse_misspelt(folder)
    job, noun, start, files = task.job, task.job.delivery.noun, time.perf_counter(), []

    def compute(carrier: "Carrier") -> Any:
        with _progress(run) as after_round:
            return task.save(run.compute(carrier, after_round))

    with hold_state(kit) as state:
        timeout = timeout or (float("inf") if folder else _NETWORK_TIMEOUT)
        run = CoordinatorRun(job, state, min_sites, timeout, restart, task.saved, folder, own_kit)
        if run.was_delivered:
            say(f"This job is finished. Its {noun} is written again; to run it anew, add --restart.")
        elif run.resumed_after:
            say(f"Resuming after round {run.resumed_after:,}.")
        if folder and own_kit:
            by_folder = FolderCarrier(Tray(folder, own_kit, say), own_kit, state, run, once)
            try:
                result = compute(by_folder)
            except StillOut as out:
                return _show_trip(run.rounds + 1, to_carry(folder, out.requests), as_json)
            files = to_carry(folder, by_folder.deliver(run.deliveries(result)))
        else:
            with own_carrier(own_kit, state, say) if own_kit else attached_carrier(kit, say) as carrier:
                say(f"Waiting {f'at {own_kit.card.address} ' if own_kit else ''}for {listed(job.sites)}.")
                result = compute(carrier)
                say(f"Wrote {output}. Handing it to the sites.")
                run.hand_over(carrier, result)
    traffic = {"carry": files} if folder else {"bytes_to": run.bytes_to, "bytes_from": run.bytes_from}
    facts = {"rounds": run.rounds, "seconds": round(time.perf_counter() - start)}
    task.show(result, facts, traffic | {"finished": True} if as_json else None)
    if folder and not as_json:
        click.echo()
        print_to_carry(files, f"These hold the {noun}, and nothing comes back. Then the folder's files may be deleted.")


def _show_trip(number: int, files: list[dict[str, str]], as_json: bool) -> None:
    if as_json:
        return print_json({"finished": False, "trip": number, "carry": files})
    click.echo(f"Trip {number} waits for the answer of {listed(each['to'] for each in files)}.")
    print_to_carry(files, "Put each site's answer into the folder, and run this command again.")


def _invited(chosen: tuple[str, ...], members: tuple[str, ...], min_sites: int | None) -> tuple[str, ...]:
    if strangers := sorted(set(chosen) - set(members)):
        raise SettingsError(f"The federation has no site {strangers[0]!r}. Its sites are {listed(members)}.")
    if not (invited := tuple(sorted(set(chosen or members)))):
        raise SettingsError("There is no site. Admit some with 'relayforest federation add', or give --sites.")
    if min_sites and min_sites > len(invited):
        raise SettingsError(f"--min-sites is {min_sites}, but the job has only {listed(invited)}. Lower it.")
    return invited


@contextmanager
def _progress(run: "CoordinatorRun") -> Iterator[Callable[[], None]]:
    """Yield what to call after each round. The time left is an upper bound, since trees may stop early."""
    began: tuple[float, float] | None = None  # the time and the share done, when progress was first seen
    told = "", 0.0

    def after_round() -> None:
        nonlocal began, told
        (stage, done), now = run.runner.progress(), time.monotonic()
        if began is None and done > 0:
            began = now, done
        text = f"Round {run.rounds:,}: {stage.lower()}"
        if began and began[1] < done < 1:
            minutes, seconds = divmod(round((now - began[0]) * (1 - done) / (done - began[1])), 60)
            text += f", about {minutes}:{seconds:02} left"
        bar(done, 1, text)
        if not on_terminal and (stage != told[0] or now - told[1] >= _SECONDS_A_LINE):
            told = stage, now
            say(f"{text}.")

    on_terminal = sys.stderr.isatty()
    with progress_bar("Waiting for the sites") as bar:
        yield after_round
