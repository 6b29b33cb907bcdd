"""The opening of `site --check`: what an operator can verify against their own records, in under 200 words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import click
import numpy as np

from relayforest.cli.output import print_table
from relayforest.data.people import count_people
from relayforest.data.rows import Rows
from relayforest.data.table import Column, Levels, Numbers
from relayforest.data.units import DURATIONS
from relayforest.digits import significant
from relayforest.errors import counted, listed, printable
from relayforest.outcomes import kind_named
from relayforest.outcomes.columns import OutcomeColumns, outcome_columns
from relayforest.protocol.policy import TOTAL_LIMIT
from relayforest.runtime.parties.site_config import SiteConfig
from relayforest.study.folds import ValidationScheme
from relayforest.study.scoring_columns import aside_columns
from relayforest.study.site_rule import SiteRule

_MOST_WORDS = 190
_MOST_CLASSES = 4


class Brief(NamedTuple):
    people: int
    rows_without_outcome: int
    outcome: str  # the events or the classes, in words
    columns: list[dict[str, Any]]
    consents: list[str]
    recoded: list[str]  # the columns that the site's own part of the study converts


def brief_of(config: SiteConfig, spent: float) -> Brief:
    """`spent` is the epsilon that the ledger has counted."""
    offer, outcome = config.preview(), outcome_columns(config.label)
    rows = offer.test_rows if config.path is None and offer.test_rows else offer.rows
    amounts = {outcome.label: rows.labels.columns()[0]} if kind_named(outcome.kind).model.surveyed else {}
    columns = (
        amounts | aside_columns(rows, config.study.rules) | {name: rows.features[name] for name in rows.features.names}
    )
    summaries = [
        {"column": name, "median": _typical(one), "missing": float(one.missing().mean())}
        for name, one in columns.items()
    ]
    recoded = list(config.study.rules.sites.get(config.name, SiteRule()).columns)
    n_people, consents = int(count_people(rows)[0]), list(_consents(config, spent))
    return Brief(n_people, rows.left_out, _outcome(rows, outcome), summaries, consents, recoded)


def _outcome(rows: Rows, outcome: OutcomeColumns) -> str:
    classes = rows.labels.classes().used()
    if kind_named(outcome.kind).has_follow_up:
        return counted(int(classes.counts().sum()), "event")
    order = np.argsort(-classes.counts(), kind="stable")
    return listed((f"{classes.counts()[at]:,} {classes.names[at]!r}" for at in order), _MOST_CLASSES) * bool(len(order))


def _typical(column: Column) -> str:
    if column.missing().all():
        return "none"
    if isinstance(column, Levels):
        return column.names[int(column.counts().argmax())]
    median = float(np.nanmedian(column.values))
    is_date = column.kind == "date" and abs(median) < 6e10
    return str(np.datetime64(round(median), "s").astype("M8[D]")) if is_date else _amount(median, column)


def _amount(value: float, column: Numbers) -> str:
    """A feature's durations are read as seconds, and are shown as they are written."""
    unit = column.written_in if column.unit == "seconds" and column.written_in in DURATIONS else ""
    return f"{significant(value / DURATIONS.get(unit, 1), 4).replace(',', '')} {unit}".strip()


def _consents(config: SiteConfig, spent: float) -> Iterator[str]:
    """Each with its reason: the option or the study's key that gives it."""
    policy, study = config.policy, config.study

    def because(key: str, is_stated: object, option: str) -> str:
        return f"(the study's {key})" if is_stated else f"({option})"

    purpose = "train" if policy.exact_cohort else "describe the cohort and train"
    limit = f"Noisy totals, to {purpose}, up to epsilon {significant(policy.limit.epsilon)}"
    source = "the default" if policy.limit == TOTAL_LIMIT else "--total-epsilon" if policy.total else "epsilon"
    reason = because("total_epsilon", study.total_epsilon == policy.limit.epsilon, source)
    yield f"{limit} {reason}. Spent: {significant(spent, 3)}."
    if (study.total_epsilon or 0) > policy.limit.epsilon:
        yield f"To allow the study's total of {significant(study.total_epsilon or 0)}, add --total-epsilon."
    if policy.exact:
        reason = because("exact", study.settings.get("exact"), "--allow-exact")
        yield f"Jobs without noise, which expose single rows {reason}."
    elif policy.exact_cohort:
        yield "An exact cohort: the coordinator sees every cell (the study's exact_cohort)."
    if study.settings.get("formula") or study.settings.get("n_estimators") == 0:
        only = ", and no trees" * (study.settings.get("n_estimators") == 0)
        yield f"The sums of the study's regression{only}."
    if policy.validation:
        yield f"Exact scores, to validate the model {because('validate', study.validate, '--allow-validation')}."
    if policy.unmasked:
        why = "leave-site-out" if policy.validation == ValidationScheme() else "--allow-unmasked"
        yield f"The coordinator learning this site's own totals {because('masking', study.masking is False, why)}."
    if study.rules.against:
        yield f"With any exact scores, those of {study.rules.against!r} and its rough quantiles (the study's against)."
    if study.rules.subgroup:
        yield f"Scores by {study.rules.subgroup!r} (the study's subgroup)."
    for what, option, is_given in (
        ("Exact scores of test rows", "--test", config.test_path),
        ("Exact scores of rows set aside", "--allow-oob", policy.out_of_bag),
        ("Scores by subgroup", "--subgroup", set(policy.subgroups or ()) - {study.rules.subgroup}),
        ("Results under this site's name", "--scores-by-site", policy.scores_by_site),
        ("Reporting wrong units", "--share-checks", policy.shares_checks),
    ):
        if is_given:
            yield f"{what} ({option})."


def print_brief(brief: Brief, last: str, in_full: bool) -> None:
    """`last` is the closing line. Unless it is `in_full`, only the columns are listed that keep it short."""
    opening = " ".join(_opening(brief))
    header = ("column", "median or commonest", "missing")
    lines = [(one["column"], one["median"], _share(one["missing"])) for one in brief.columns]
    closing = ["\nThis site consents to:", *(f"- {one}" for one in brief.consents)]
    room = _MOST_WORDS - len(" ".join([opening, *header, *header, *closing, last]).split())
    n_words = np.cumsum([len(" ".join(line).split()) for line in lines])
    n_shown = len(lines) if in_full else int(np.searchsorted(n_words, room, "right"))
    click.echo(printable(f"{opening}\n"))
    print_table(header, lines[:n_shown])
    if n_shown < len(lines):
        click.echo(f"And {len(lines) - n_shown:,} more.")
    click.echo(printable("\n".join([*closing, f"\n{last}"]).rstrip()))


def _opening(brief: Brief) -> Iterator[str]:
    people = f"Read {brief.people:,} {'person' if brief.people == 1 else 'people'}"
    yield f"{people}: {brief.outcome}." if brief.outcome else f"{people}."
    if brief.rows_without_outcome:
        yield f"Left out {counted(brief.rows_without_outcome, 'row')} without an outcome."
    if brief.recoded:
        yield f"The study converts {listed(brief.recoded, 3)} for this site."


def _share(missing: float) -> str:
    return "<1%" if 0 < missing < 0.005 else f"{missing:.0%}"
