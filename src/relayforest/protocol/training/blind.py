"""Blind splits: the coordinator grows the trees further on synthetic rows, labelled by the regression and curves.

Those rows are drawn from totals that it already has, so they cost no privacy.
"""

from dataclasses import replace
from statistics import NormalDist

import msgspec
import numpy as np

from relayforest import tuning
from relayforest.data.binning import binned
from relayforest.forest.linear import SLOPE
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.base import LinearStart
from relayforest.protocol.training.visits import BLIND, Visits
from relayforest.threads import Workers
from relayforest.trees.bins import bin_values
from relayforest.trees.partitions import add_cell_values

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
    by_feature, bounds = survey.by_feature(), np.full((n_features, 256), np.inf)
    for column, rows in zip(bounds, by_feature, strict=True):
        cumulative = (rows[1:] + 1e-9).cumsum()
        column[: len(cumulative) - 1] = _Z.take((cumulative[:-1] * (1024 / cumulative[-1])).astype(int), mode="clip")
    halvings = np.array([(len(rows) - 2).bit_length() for rows in by_feature])
    bin_values(normal.T, np.arange(n_features), bounds, halvings, bins)
    for column, rows in zip(bins, by_feature, strict=True):
        if rows[0]:
            column[random.random(n_rows) * rows.sum() < rows[0]] = 0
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
        self._scores = np.tile(fit.intercepts.astype(np.float32), (synthetic.shape[1], 1))
        add_cell_values(synthetic, fit.batch.schema.first_bins, fit.bins.astype(np.float32), 0, self._scores)

    def split(self, ids: np.ndarray) -> None:
        if self._n_leaves == 1:
            return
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
        batch.trees.extend(ids, visits.grow(batch, ids))

    def _targets(self) -> np.ndarray:
        """Labels drawn from the model, anew for each group of trees. A numeric one is half signal and half noise."""
        if (signal := self._fit.outcome.split_target(self._scores)) is None:
            gumbel = -np.log(self._random.standard_exponential(self._scores.shape, np.float32) + 1e-30)
            return (self._scores + gumbel).argmax(axis=1)
        return (signal - signal.mean()) / (signal.std() or 1) + self._random.standard_normal(len(signal))
