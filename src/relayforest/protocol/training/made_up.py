"""Rows that the coordinator makes up from the totals that it already has. They cost no privacy."""

from statistics import NormalDist

import numpy as np

from relayforest.forest.linear import SLOPE
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.training.linear_start import LinearStart

_NORMAL = np.array([NormalDist().inv_cdf((step + 0.5) / 1024) for step in range(1024)])


def made_up_bins(survey: Survey, start: LinearStart, n_rows: int, random: np.random.Generator) -> np.ndarray:
    """Bins with the surveyed shares, in which numbers go together as in the regression (a Gaussian copula)."""
    design, n_features = start.linear.design, len(survey.schema.features)
    slopes = np.flatnonzero(design.bins == SLOPE)
    sizes, axes = np.linalg.eigh(start.correlations[np.ix_(slopes, slopes)])
    normal = random.standard_normal((n_features, n_rows), np.float32)
    normal[design.features[slopes]] = (axes * np.sqrt(sizes.clip(0))).astype(np.float32) @ normal[: len(slopes)]
    bins = np.empty((n_features, n_rows), np.uint8)
    for own, values, rows in zip(bins, normal, survey.by_feature(), strict=True):
        present = rows[1:] + 1e-9
        bounds = _NORMAL[(present.cumsum()[:-1] / present.sum() * 1024).astype(int).clip(max=1023)]
        own[:] = bounds.searchsorted(values) + 1
        if rows[0]:
            own[random.random(n_rows) * rows.sum() < rows[0]] = 0
    return bins
