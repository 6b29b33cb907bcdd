"""Blind splits: the coordinator grows the trees further on made-up rows, which the model so far has labelled."""

from dataclasses import replace

import msgspec
import numpy as np

from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.visits import Visits
from relayforest.tables.binning import binned
from relayforest.threads import Workers
from relayforest.trees.partitions import add_cell_values

_MADE_UP_A_LEAF = 2  # at least
_POOL = 4  # times a tree's made-up rows
_CANDIDATES = 2
_LABEL_NOISE = 1.0


def rows_to_make_up(n_leaves: int) -> int:
    return _POOL * _bag_size(n_leaves)


def _bag_size(n_leaves: int) -> int:
    return int(1.5 * _MADE_UP_A_LEAF * n_leaves) + 1


def split_blindly(
    fit: Fit, ids: np.ndarray, made_up: np.ndarray, n_leaves: int, random: np.random.Generator, workers: Workers
) -> None:
    """Cut the leaves of these trees wherever more rows are expected than in one of `n_leaves` equal ones."""
    batch, plan = fit.batch, fit.batch.plan
    made_up = np.ascontiguousarray(made_up[:, : rows_to_make_up(n_leaves)])
    scores = np.tile(fit.intercepts.astype(np.float32), (made_up.shape[1], 1))
    add_cell_values(made_up, batch.schema.first_bins, fit.bins.astype(np.float32), scores)
    targets = fit.outcome.split_target(scores)
    if targets is None:
        targets = (scores + _LABEL_NOISE * random.gumbel(size=scores.shape)).argmax(axis=1)
    else:
        targets = targets - targets.mean() + _LABEL_NOISE * (targets.std() or 1) * random.standard_normal(len(targets))
    n_candidates = _CANDIDATES if plan.settings.max_features == "sqrt" else plan.settings.max_features
    settings = replace(
        plan.settings, max_features=n_candidates, max_samples=_bag_size(n_leaves), bootstrap=True, node_bootstrap=False
    )
    plan = msgspec.structs.replace(plan, settings=settings, floor=_MADE_UP_A_LEAF, bootstrap=True)
    rows = binned(batch.schema, made_up, oblique=settings.oblique > 0)
    visits = Visits(rows, targets, None, batch.schema, plan, "blind", b"", workers, fit.appeal)
    batch.trees.extend(ids, visits.grow(batch, ids))
