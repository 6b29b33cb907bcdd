"""A saved model on labelled files that are on this machine."""

import warnings
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from relayforest.errors import DataError, Notice
from relayforest.forest.forest import Forest
from relayforest.metrics.evaluation import Evaluation, evaluation_of
from relayforest.metrics.rows import Scored, score_parts, subgroup_names, subgroup_numbers
from relayforest.metrics.tally import Tally, tally_rows
from relayforest.protocol.evaluation.scores import Score, evaluate_at_sites
from relayforest.protocol.federation import Federation
from relayforest.protocol.policy import OWN_PROCESS
from relayforest.protocol.schema.columns import in_class_order
from relayforest.protocol.site import Site
from relayforest.runtime.local import carry
from relayforest.tables.rows import Rows
from relayforest.threads import ONE_THREAD, Workers


def evaluate_rows(
    forest: Forest,
    parts: Mapping[str, Rows],
    subgroup: str | None = None,
    floor: int = 1,
    workers: Workers = ONE_THREAD,
) -> Evaluation:
    """Exact figures; or, with a floor above 1, those that real sites would give."""
    if floor > 1:
        return _under_floor(forest, parts, subgroup, floor, workers)
    rows = list(parts.values())
    by_site = score_parts([forest] * len(rows), rows, workers)
    scored, by_subgroup = Scored.join(by_site), {}
    if subgroup:
        levels = in_class_order(subgroup_names(rows, subgroup, floor))
        numbers = subgroup_numbers(rows, subgroup, levels)
        by_subgroup = {level: _tally(scored.take(np.flatnonzero(numbers == at))) for at, level in enumerate(levels)}
    site_tallies = dict(zip(parts, map(_tally, by_site), strict=True)) if len(parts) > 1 else {}
    return evaluation_of(forest, _tally(scored), site_tallies, by_subgroup, subgroup, floor, len(parts))


def _tally(scored: Scored) -> Tally:
    return tally_rows(scored.probabilities, scored.truth, predicted=scored.predicted)


def _under_floor(
    forest: Forest, parts: Mapping[str, Rows], subgroup: str | None, floor: int, workers: Workers
) -> Evaluation:
    sites = {name: Site(name, rows, OWN_PROCESS, b"", workers, test_rows=rows) for name, rows in parts.items()}
    evaluation = carry(evaluate_at_sites(Federation(sites), Score((forest,), floor, subgroup)), sites, workers)
    if evaluation is None:
        raise DataError(f"No site has as many test rows as the floor of {floor:,}. Lower --floor.")
    if left_out := len(parts) - evaluation.n_sites:
        warnings.warn(f"{left_out:,} site(s) with fewer test rows than the floor are left out.", Notice, stacklevel=2)
    return evaluation if len(parts) > 1 else replace(evaluation, by_site={})
