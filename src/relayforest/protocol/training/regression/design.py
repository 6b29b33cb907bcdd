"""Which terms the regression has, and how its numbers are standardised."""

import math

import numpy as np

from relayforest import tuning
from relayforest.data.schema import MISSING_BIN
from relayforest.forest.linear import LARGEST_VALUE, SLOPE, DesignMatrix
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.sums import gradient_request
from relayforest.protocol.training.regression.terms import Terms


def design_of(survey: Survey) -> DesignMatrix:
    """A term for each number that varies, and an indicator for each level or missing value with enough rows."""
    schema, min_rows = survey.schema, tuning.MIN_INDICATOR_ROWS
    rows = schema.side_by_side(survey.bin_rows)
    totals = rows.sum(axis=1, keepdims=True)
    has_term = (rows >= min_rows) & (rows <= totals - min_rows)
    has_term[schema.numeric, MISSING_BIN + 1 :] = False
    centers, scales, present = rows / totals, np.ones(rows.shape), rows[:, 1:]
    varies = present.sum(axis=1) - present.max(axis=1) >= min(max(survey.sigma, 0.5), min_rows)
    # A number has no indicator for its first bin, so its slope takes that place.
    slopes, values = np.flatnonzero(varies & ~schema.is_text), schema.side_by_side(schema.bin_values)[:, 1:]
    centers[slopes, 1], scales[slopes, 1] = centers_and_scales(values[slopes], present[slopes], survey.sigma)
    has_term[slopes, 1] = (scales[slopes, 1] > 0) & (scales[slopes, 1] < np.inf)
    features, bins = np.nonzero(has_term)
    bins = np.where(schema.is_text[features] | (bins == MISSING_BIN), bins, SLOPE)
    return DesignMatrix(features.astype(np.int64), bins.astype(np.int64), centers[has_term], scales[has_term])


def centers_and_scales(values: np.ndarray, rows: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The winsorised mean and standard deviation of each column, from its bins' values and rows.

    Each tail is cut by as many rows as noise could have put there. In a column that is mostly one value, the other
    values must survive the winsorising and stay under `LARGEST_VALUE`.
    """
    each, commonest, totals = np.arange(len(rows))[:, None], rows.argmax(axis=1)[:, None], rows.sum(axis=1)[:, None]
    shares, unit = rows / totals, np.abs(values).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    values = values / unit  # so that squares stay finite
    gaps, others = abs(values - values[each, commonest]), shares * (np.arange(rows.shape[1]) != commonest)
    order, other_share = np.argsort(gaps, axis=1), others.sum(axis=1, keepdims=True)

    def quantile(weights: np.ndarray, reached: np.ndarray) -> np.ndarray:
        cumulative = weights.cumsum(axis=1)
        return (cumulative >= np.minimum(reached, cumulative[:, -1:])).argmax(axis=1)[:, None]

    usual_gap = gaps[each, order[each, quantile(others[each, order], other_share / 2)]]
    tail = np.minimum(np.maximum(sigma / totals, tuning.MIN_WINSORISED_SHARE), other_share / tuning.LARGE_RATIO)
    values = values.clip(values[each, quantile(shares, tail)], values[each, quantile(shares, 1 - tail)])
    means = (values * shares).sum(axis=1, keepdims=True)
    sds = np.sqrt(((values - means) ** 2 * shares).sum(axis=1, keepdims=True))
    return (means * unit)[:, 0], (np.maximum(sds, usual_gap / LARGEST_VALUE) * unit)[:, 0]


def term_variances(survey: Survey, design: DesignMatrix) -> np.ndarray:
    """The variance of each term, from the survey's histograms."""
    terms, values = design.by_bin(survey.schema)
    squares = np.bincount(terms, survey.bin_rows * values**2, len(design) + 1)[:-1] / survey.n_rows
    return (squares - design.means**2).clip(1 / (survey.n_rows + 1))


def most_varied(survey: Survey, design: DesignMatrix) -> DesignMatrix:
    """The terms with the largest variances, for a job that has no round to spare for screening."""
    return design.take(np.sort(np.argsort(-term_variances(survey, design), kind="stable")[: tuning.MAX_TERMS]))


def screened(fit: Fit, design: DesignMatrix) -> Steps[DesignMatrix]:
    """The terms that pass a univariate chi-square test, with Benjamini and Hochberg's control of false discoveries."""
    variances = term_variances(fit.survey, design)
    max_norm = float(variances.sum() + 1) ** 0.5 if fit.clip else 0.0
    request = gradient_request(fit, Terms(design, max_norm), SHARES["screening"], False)
    total, sigma = yield from fit.total(request)
    gradient = total.reshape(len(design) + 1, -1)[:-1]
    null_variance = np.outer(variances, fit.curvature_shares[: gradient.shape[1]]) * fit.n_fitted
    chi_squares = (gradient**2 / (null_variance * fit.residual_variance + sigma**2)).mean(axis=1)
    order, variance = np.argsort(-chi_squares, kind="stable")[: tuning.MAX_TERMS], 2 / (9 * gradient.shape[1])
    z_scores = (np.cbrt(chi_squares[order]) - 1 + variance) / variance**0.5  # Wilson-Hilferty
    p_values = np.array([math.erfc(z / math.sqrt(2)) / 2 for z in z_scores.tolist()])
    passed = np.flatnonzero(p_values <= tuning.SCREENING_FDR * np.arange(1, len(order) + 1) / len(design))
    return design.take(np.sort(order[: max(passed.max(initial=0) + 1, tuning.MIN_SCREENED_TERMS)]))
