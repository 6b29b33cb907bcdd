"""A saved model on labelled files that are on this machine."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from relayforest.data.rows import Rows
from relayforest.errors import DataError, notice
from relayforest.evaluation.results import Evaluation
from relayforest.evaluation.rows import evaluator_for
from relayforest.forest.forest import Forest
from relayforest.metrics.scored import Scored
from relayforest.outcomes.results import Metrics
from relayforest.protocol.evaluation.scores import Score, evaluate_at_sites, score_people
from relayforest.protocol.evaluation.subgroups import in_reported_order, subgroup_names, subgroup_numbers
from relayforest.protocol.federation import Federation
from relayforest.protocol.policy import OWN_PROCESS, JobTerms
from relayforest.protocol.site import Site
from relayforest.runtime.local import carry
from relayforest.threads import ONE_THREAD, Workers


def evaluate_rows(
    forest: Forest,
    parts: Mapping[str, Rows],
    subgroup: str | None = None,
    floor: int = 1,
    workers: Workers = ONE_THREAD,
    horizons: Sequence[float] = (),
    extra_classes: Sequence[str] = (),
    against: str | None = None,
) -> Evaluation:
    """Exact metrics; or, with a floor above 1, those that real sites would give. `against` names the rows' score."""
    evaluator, rows = evaluator_for(forest, horizons, extra_classes, against), list(parts.values())
    if floor > 1:
        for part in rows:
            evaluator.truth(part)  # a site passes over an unknown class; here it is an error
        return _under_floor(Score((forest,), floor, subgroup, evaluator=evaluator), parts, workers)
    by_site = score_people([forest] * len(rows), rows, workers, evaluator)
    scored = Scored.join(by_site)

    def metrics_of(groups: Iterable[tuple[str, Scored]]) -> dict[str, Metrics]:
        return {name: evaluator.exact_metrics(one, overall=False) for name, one in groups if len(one.truth)}

    by_subgroup = {}
    if subgroup:
        levels = in_reported_order(subgroup_names(rows, subgroup, floor), subgroup)
        numbers = subgroup_numbers(rows, subgroup, levels)
        by_subgroup = metrics_of((name, scored.take(np.flatnonzero(numbers == at))) for at, name in enumerate(levels))
    return Evaluation(
        evaluator.exact_metrics(scored),
        metrics_of(zip(parts, by_site, strict=True)) if len(parts) > 1 else {},
        by_subgroup,
        subgroup,
        n_sites=len(parts),
    ).as_of(forest)


def _under_floor(score: Score, parts: Mapping[str, Rows], workers: Workers) -> Evaluation:
    sites = {
        name: Site(name, rows, OWN_PROCESS, b"", workers, rows, terms=JobTerms(simulated=True))
        for name, rows in parts.items()
    }
    evaluation = carry(evaluate_at_sites(Federation(sites), score), sites, workers)
    least = score.chosen_evaluator().least_people(score.floor)
    if evaluation is None:
        raise DataError(f"No site has the {least:,} people that a floor of {score.floor:,} needs. Lower --floor.")
    if left_out := len(parts) - evaluation.n_sites:
        notice(f"{left_out:,} site(s) with fewer than {least:,} people are left out.")
    return evaluation if len(parts) > 1 else replace(evaluation, by_site={})
