"""`relayforest study plan`: what a study will take and what it can expect, in sentences or as JSON."""

import math
from collections.abc import Iterator, Mapping

import click

from relayforest.cli.output import print_json, print_sentences, print_table
from relayforest.digits import significant
from relayforest.errors import counted
from relayforest.limits import MAX_COHORT_GROUPS
from relayforest.outcomes import kind_named
from relayforest.protocol.jobs import planning
from relayforest.protocol.jobs.costs import StudyCosts, study_costs
from relayforest.protocol.jobs.planning import CohortNoise, Outlook, Trips
from relayforest.protocol.policy import LEAST_SITES, TOTAL_LIMIT
from relayforest.settings import Settings
from relayforest.study.study import Study

_EVENTS_A_TERM = 10  # a rule of thumb for a regression, with or without noise


def show_plan(study: Study, settings: Settings, people: Mapping[str, int], rate: float | None, as_json: bool) -> None:
    """`settings` are resolved. Without a `rate`, only a model of a number is judged."""
    trips, costs = planning.trips(study, settings, len(people)), study_costs(study, settings, len(people))
    ways = {"without sites": False} | ({"with sites": True} if 1 < len(people) <= MAX_COHORT_GROUPS else {})
    noises = {
        way: noise
        for way, by_site in ways.items()
        if (noise := planning.cohort_noise(study, Settings(), people, by_site))
    }
    is_judged = rate is not None or kind_named(study.rules.kind).category is None
    outlook = planning.outlook(study, settings, people, rate or 0.5) if is_judged else None
    in_all = trips.model and trips.cohort + 2 * trips.model
    if as_json:
        return print_json(
            {
                "people": sum(people.values()),
                "trips": trips._asdict() | {"total": in_all},
                "epsilon": costs and costs._asdict() | {"limit": costs.limit.epsilon, "delta": costs.limit.delta},
                "cohort_noise": {way: noise._asdict() for way, noise in noises.items()},
                "model": outlook and outlook._asdict(),
            }
        )
    click.echo(f"{sum(people.values()):,} people at {counted(len(people), 'site')}.")
    print_sentences(_assumptions(study, len(people)))
    _print_jobs(study, trips, in_all, costs)
    if noises:
        _print_noise(noises)
    else:
        print_sentences(["The cohort is exact, so its cells have no noise."])
    if costs:
        click.secho("\nAre the people and events enough for the noise?", bold=True)
        print_sentences(
            _verdict(study, outlook) if outlook else ["To learn that, give --rate: the share of people with an event."],
            "",
        )


def _assumptions(study: Study, n_sites: int) -> Iterator[str]:
    if study.rules.features is None:
        yield f"The study lists no `features`, so this assumes {len(planning.features_of(study))} columns."
    elif study.given().features() is None:
        yield "A column of no stated `type` is taken to be a number."
    if n_sites < LEAST_SITES and not study.shows_own_counts:
        yield f"Masks need {LEAST_SITES} sites, so each site must give --allow-unmasked."


def _print_jobs(study: Study, trips: Trips, in_all: int | None, costs: StudyCosts | None) -> None:
    about = "about " * (trips.model != trips.model_at_most)
    of_model, total = (f"{about}{count}" if count else "dozens" for count in (trips.model, in_all))
    epsilons = [
        significant(one, 3) if one else "exact"
        for one in ((costs.cohort, costs.model, costs.total) if costs else [0] * 3)
    ]
    names = "The cohort", f"The model{', validated' * bool(study.validate)}", "Both, and one rerun of the model"
    print_table(
        ("job", "trips", "epsilon"),
        zip(names, (str(trips.cohort), of_model, total), epsilons, strict=True),
        "Trips and budget",
    )
    sentences = ["Each job also ends with a delivery, to which nothing comes back."]
    if about:
        sentences.append(f"The model takes at most {trips.model_at_most}. To carry files by hand, set exchanges = 8.")
    print_sentences(
        [*sentences, *(_room(study, costs) if costs else ["The model is exact, so it has no privacy guarantee."])]
    )


def _room(study: Study, costs: StudyCosts) -> Iterator[str]:
    limit, wanted = costs.limit.epsilon, significant(math.ceil(costs.with_both_again * 10) / 10)
    total = significant(costs.total, 3)
    yield f"The total, with room for one rerun, is epsilon {total} with delta {costs.limit.delta:g}."
    if costs.total <= limit:
        more = ", which also leaves room to describe the cohort again" * (costs.total < costs.with_both_again <= limit)
        yield f"That is within the sites' limit of {significant(limit)}{more}."
    else:
        fault = "the rerun" if costs.first_run <= limit else "even the first run"
        yield f"That is more than the sites' limit of {significant(limit)}, so they would refuse {fault}."
        yield f"Set total_epsilon = {wanted} in the study, or lower its epsilon."
    if (
        stated := study.total_epsilon if costs.total <= limit else float(wanted.replace(",", ""))
    ) and stated > TOTAL_LIMIT.epsilon:
        yield f"Above {TOTAL_LIMIT.epsilon:g}, each site must also give --total-epsilon {significant(stated)}."


def _print_noise(noises: Mapping[str, CohortNoise]) -> None:
    def people(error: float | None) -> str:
        return "" if error is None else f"±{significant(error, 2)} people"

    lines = [
        ("A count of all people", *(people(one.count_of_all) for one in noises.values())),
        ("A count by outcome", *(people(one.count_by_outcome) for one in noises.values())),
        ("A count by site", *(people(one.count_by_site) for one in noises.values())),
        ("A mean of all people", *(f"±{significant(one.mean, 1)} SD" for one in noises.values())),
    ]
    header = ("cell", "error", "if all sites give --scores-by-site")[: 1 + len(noises)]
    print_table(header, [line for line in lines if any(line[1:])], "Noise in the cohort")
    within = "The true number is within two errors about 19 times in 20."
    print_sentences([within, "A long tail or many missing values can treble a mean's error."])


def _verdict(study: Study, outlook: Outlook) -> Iterator[str]:
    kind = kind_named(study.rules.kind)
    metric = "R squared" if kind.category is None else "the C-index" if kind.has_follow_up else "AUC"
    yield {"enough": "Yes, they are enough.", "borderline": "Only just.", "too few": "No, they are too few."}[
        outlook.verdict
    ]
    events = "" if outlook.events is None else f" and {outlook.events:,.0f} events"
    loss = "under 0.1" if outlook.loss < 0.1 else f"about {outlook.loss:.1f}"
    terms = counted(outlook.terms, "coefficient")
    yield f"With {terms}{events}, noise should cost the regression {loss} points of {metric}."
    if study.settings.get("n_estimators") != 0:
        yield "Where curves and interactions matter much, the model loses a point or two more."
    if outlook.loss_of_a_fold:
        yield f"In a fold of the validation, the regression should lose {max(outlook.loss_of_a_fold, 0.1):.1f}."
    if outlook.verdict != "enough":
        yield f"To lose under one point, it takes about {outlook.people_needed:,} people, or fewer columns."
    if outlook.events is not None and outlook.events < _EVENTS_A_TERM * outlook.terms:
        yield f"With under {_EVENTS_A_TERM} events for each coefficient, the model is uncertain even without noise."
