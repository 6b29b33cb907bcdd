"""Blind splits: the coordinator grows the trees further on synthetic rows, labelled by the regression and curves.

Those rows are drawn from totals that it already has, so they cost no privacy.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import NormalDist

import msgspec
import numpy as np

from relayforest import tuning
from relayforest.data.binning import binned
from relayforest.data.schema import MISSING_BIN
from relayforest.forest.linear import SLOPE
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.base import LinearStart
from relayforest.protocol.training.visits import BLIND, Visits
from relayforest.threads import Workers
from relayforest.trees.bins import bin_values
from relayforest.trees.nodes import Extension
from relayforest.trees.partitions import cell_totals

_Z = np.array([NormalDist().inv_cdf((step + 0.5) / 1024) for step in range(1024)])  # the normal quantiles


def synthetic_bins(survey: Survey, start: LinearStart, n_rows: int, random: np.random.Generator) -> np.ndarray:
    """Binned rows with the survey's marginals. Numbers have the correlations of X'X, through a Gaussian copula."""
    design, n_features = start.linear.design, len(survey.schema.features)
    slopes = np.flatnonzero(design.bins == SLOPE)
    covariance = start.covariance[np.ix_(slopes, slopes)]
    sds = np.sqrt(covariance.diagonal().clip(1e-9))
    eigenvalues, axes = np.linalg.eigh(covariance / np.outer(sds, sds))
    normal = random.standard_normal((n_features, n_rows), np.float32)
    normal[design.features[slopes]] = (axes * np.sqrt(eigenvalues.clip(0))).astype(np.float32) @ normal[: len(slopes)]
    bins = np.empty((n_features, n_rows), np.uint8)
    schema, bounds = survey.schema, np.full((n_features, 256), np.inf)
    rows, n_edges = schema.side_by_side(survey.bin_rows + 1e-9), schema.n_bins - 2
    cumulative = rows[:, 1:].cumsum(axis=1)
    quantiles = _Z.take((cumulative * (1024 / cumulative[:, -1:])).astype(int), mode="clip")
    np.copyto(bounds[:, : quantiles.shape[1]], quantiles, where=np.arange(quantiles.shape[1]) < n_edges[:, None])
    bin_values(normal.T, np.arange(n_features), bounds, bins)
    missing = rows[:, MISSING_BIN] / rows.sum(axis=1)
    for feature in np.flatnonzero(missing * survey.n_rows > 1e-3).tolist():
        bins[feature, random.random(n_rows) < missing[feature]] = MISSING_BIN
    return bins


def n_synthetic_rows(fit: Fit, n_leaves: int) -> int:
    return max(3 * _bag_size(fit, n_leaves), tuning.MIN_SYNTHETIC_ROWS)


def _bag_size(fit: Fit, n_leaves: int) -> int:
    return max(tuning.SYNTHETIC_ROWS_PER_LEAF * n_leaves + 1, tuning.SYNTHETIC_ROWS_PER_CLASS * fit.outcome.n_linear)


class BlindSplitter:
    """Splits any leaf that is expected to hold more than about 1 / `n_leaves` of the rows."""

    def __init__(
        self, fit: Fit, synthetic: np.ndarray, n_leaves: int, random: np.random.Generator, workers: Workers
    ) -> None:
        self._fit, self._n_leaves, self._random, self._workers = fit, n_leaves, random, workers
        self._rows = binned(fit.batch.schema, synthetic, oblique=fit.batch.plan.settings.oblique > 0)
        self._scores = cell_totals(synthetic, fit.batch.schema.first_bins, fit.bins) + fit.intercepts.astype(np.float32)
        if equation := fit.equation:
            rows = equation.design.with_bin_values(self._rows, fit.batch.schema)
            self._scores[:, : fit.outcome.n_linear] += equation.scores(rows)

    def split(self, groups: Sequence[np.ndarray]) -> Iterator[None]:
        """Each step splits a group of trees. The next group grows meanwhile, on cores that a round leaves idle."""
        if self._n_leaves == 1:
            return
        finish = self._begin(groups[0])
        for ids, following in zip(groups, [*groups[1:], None], strict=True):
            self._fit.batch.trees.extend(ids, finish())
            if following is not None:
                finish = self._begin(following)
            yield

    def _begin(self, ids: np.ndarray) -> Callable[[], Extension]:
        batch, plan, n_candidates = self._fit.batch, self._fit.batch.plan, tuning.BLIND_MAX_FEATURES
        bag_size = _bag_size(self._fit, self._n_leaves)
        floor = round(bag_size / self._n_leaves / 1.5)  # a leaf gets from one to two times its floor
        settings = replace(
            plan.settings,
            max_features=n_candidates if plan.settings.max_features == "auto" else plan.settings.max_features,
            max_samples=bag_size,
            bootstrap=True,
            node_bootstrap=False,
        )
        plan = msgspec.structs.replace(plan, settings=settings, floor=floor, bootstrap=True)
        weights = self._fit.feature_weights
        visits = Visits(self._rows, self._targets(), None, batch.schema, plan, BLIND, b"", self._workers, weights)
        return visits.begin_growth(batch, ids)

    def _targets(self) -> np.ndarray:
        """Labels drawn from the model, anew for each group of trees. A numeric one is half signal and half noise."""
        if (signal := self._fit.outcome.split_target(self._scores)) is None:
            gumbel = -np.log(self._random.standard_exponential(self._scores.shape, np.float32) + 1e-30)
            return (self._scores + gumbel).argmax(axis=1)
        return (signal - signal.mean()) / (signal.std() or 1) + self._random.standard_normal(len(signal))
