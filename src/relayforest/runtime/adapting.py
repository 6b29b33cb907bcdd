"""A training site's own copy of the model, with the site's own intercept or baseline hazard. None of it is sent."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from relayforest.data.rows import Rows
from relayforest.errors import DataError, notice
from relayforest.evaluation.recalibrate import calibrated
from relayforest.evaluation.rows import evaluator_for
from relayforest.forest.file import write_forest
from relayforest.forest.forest import Forest
from relayforest.protocol.site import Site
from relayforest.protocol.training.scoring import set_aside

_BASELINE_STEPS = 5  # Breslow's step is exact at once, except where events pile up.


def write_adapted(path: str, site: Site, forest: Forest) -> None:
    """A failure is told to the operator alone: the coordinator must not learn of the rows from it.

    Trees know their own rows too well, so only those set aside are used. A stratum's baseline needs all of them.
    """
    design = forest.equation and forest.equation.design
    has_strata = bool(design and design.formula.has_strata)
    of_all = has_strata or not forest.n_trees
    which = "of this site" if of_all else "that this site set aside"
    try:
        is_used = of_all | set_aside(site, forest.record.set_aside if forest.record else 0)
        is_used &= evaluator_for(forest).can_score(site.rows.labels)
        if design:
            is_used &= design.kept(forest.bin(site.rows.features, site.workers, quiet=True))
        rows = site.rows.take(np.flatnonzero(is_used))
        if has_strata and forest.outcome.has_baseline:
            forest = _with_own_baseline(forest, rows)
        write_forest(calibrated(forest, [rows], site.workers, intercept_only=True, held_out=True), path)
        text = f"Wrote {path}, adapted to the {rows.features.n_rows:,} rows {which}. Keep it at the site."
    except (DataError, OSError) as error:
        advice = " `relayforest calibrate --intercept-only` can use the site's whole table." * (not of_all)
        text = f"No adapted model was written from the rows {which}. {error}{advice}"
    notice(text)


def _with_own_baseline(forest: Forest, rows: Rows) -> Forest:
    votes, n_rows = forest.fitted_votes, rows.features.n_rows
    outcome, scores = votes.outcome, forest.scores(forest.bin(rows.features, quiet=True))
    weights = np.ones(n_rows) if rows.weights is None else rows.weights
    for _ in range(_BASELINE_STEPS):
        summary = outcome.summary(scores, outcome.target(rows.labels, forest.schema.classes), np.zeros(n_rows, bool), 1)
        outcome = outcome.refitted(summary.add_up(weights), 0.0, 1.0)
    linear_outcome = votes.linear_outcome if forest.n_trees else outcome
    return dataclasses.replace(forest, votes=replace(votes, outcome=outcome, linear_outcome=linear_outcome))
