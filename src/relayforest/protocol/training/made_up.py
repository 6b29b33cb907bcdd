"""Synthetic rows, which the coordinator draws from totals that it already has. They cost no privacy."""

from statistics import NormalDist

import numpy as np

from relayforest.forest.linear import SLOPE
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.training.regression.base import LinearStart
from relayforest.trees.bins import bin_values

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
