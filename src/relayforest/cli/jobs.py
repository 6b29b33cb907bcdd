"""What differs between the coordinator's jobs: how one is made from the options, and its result is saved and shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

from relayforest.cli.commands.describe import outline
from relayforest.cli.equation import print_estimates
from relayforest.cli.output import print_facts, print_json
from relayforest.cli.stored_metrics import metrics_summary, print_metrics
from relayforest.cohort.checks import notice_units
from relayforest.cohort.results import Cohort
from relayforest.data.absent import lacked
from relayforest.errors import SettingsError, listed, notice
from relayforest.forest.file import fingerprint, read_forest, write_forest
from relayforest.forest.forest import Forest
from relayforest.outcomes.columns import OutcomeColumns
from relayforest.protocol.jobs.cohorts import CohortJob
from relayforest.protocol.jobs.costs import with_study
from relayforest.protocol.jobs.forests import ScoringJob, TrainingJob
from relayforest.protocol.jobs.job import Job
from relayforest.report.equation import WrittenEquation
from relayforest.settings import Settings
from relayforest.study.folds import ValidationScheme
from relayforest.study.study import NO_STUDY, Study

Facts = dict[str, Any]


class Task(NamedTuple):
    job: Job
    save: Callable[[Any], Any]  # returns the result as the sites are to get it
    show: Callable[[Any, Facts, Facts | None], None]  # with further facts, and those for JSON if that is wanted
    saved: Forest | None = None


def cohort_task(
    study: Study,
    outcome: OutcomeColumns | None,
    settings: Settings,
    sites: tuple[str, ...],
    masked: bool,
    page: str,
    csv: str | None,
) -> Task:
    from relayforest.cli.cohort_output import show_cohort, write_cohort

    def save(cohort: Cohort) -> Cohort:
        write_cohort(cohort, page, csv)
        notice_units(cohort.findings)
        if cohort.unchecked_sites:
            notice(
                f"Before you train, ask the operators of {listed(cohort.unchecked_sites)} whether the cohort gave "
                "them a notice of a wrong unit. Their sites tell nobody else."
            )
        return cohort

    def show(cohort: Cohort, facts: Facts, for_json: Facts | None) -> None:
        show_cohort(cohort, {"page": page, "csv": csv} | facts, for_json)

    return Task(
        CohortJob(study.completed(outcome).outcome, study.cohort_settings(settings), sites, masked, study), save, show
    )


def forest_task(
    study: Study,
    outcome: OutcomeColumns | None,
    settings: Settings,
    sites: tuple[str, ...],
    masked: bool,
    path: str,
    design: ValidationScheme | None,
    subgroup: str | None,
    against: str | None,
    score: str | None,
) -> Task:
    saved = read_forest(score) if score else None
    chosen = (study.for_scoring(saved.schema, saved.rules, outcome) if saved else study).completed(
        outcome, validate=design
    )
    _require_agreed_columns(chosen, subgroup, against, saved)
    shared = chosen.outcome, study.resolve(settings), sites, masked, study, subgroup
    job = ScoringJob(*shared, scored=fingerprint(saved)) if saved else TrainingJob(*shared, chosen.validate)
    if saved and (chosen.validate or job.settings.epsilon):
        raise SettingsError("--score trains nothing and adds no noise, so it takes neither --validate nor epsilon.")

    def save(forest: Forest) -> Forest:
        write_forest(forest := forest if saved or study == NO_STUDY else with_study(forest, chosen), path)
        return forest

    def show(forest: Forest, facts: Facts, for_json: Facts | None) -> None:
        summary = {"model": path, **outline(forest), **facts}
        if for_json is not None:
            return print_json(summary | metrics_summary(forest) | for_json)
        print_facts(summary)
        if not saved and (equation := WrittenEquation.of(forest)):
            print_estimates(equation)
        print_metrics(forest, only_test=bool(saved))

    return Task(job, save, show, saved)


def _require_agreed_columns(study: Study, subgroup: str | None, against: str | None, saved: Forest | None) -> None:
    """Every site would refuse these, so no trip is spent on finding that out."""
    own, asked = study.rules, study.scoring_by(against, subgroup).rules
    for key, column in ("against", asked.against), ("subgroup", asked.subgroup in asked.aside and asked.subgroup):
        if column and getattr(own, key) is None:
            raise SettingsError(
                f"Real sites read {column!r} for --{key} only if their study file names it. Put "
                f'{key} = "{column}" into the study file, and give that to every site and to --study.'
            )
    if saved and (used := [name for name in own.aside if not lacked([name], saved.schema.names)]):
        raise SettingsError(f"The model was trained on {used[0]!r}. List that among the study's `features`.")
    if saved and own.against:
        saved.kind.evaluator.require_comparable(len(saved.schema.classes))
