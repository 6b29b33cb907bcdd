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
    terms, min_rows = [], tuning.MIN_INDICATOR_ROWS
    for position, (feature, rows) in enumerate(zip(survey.schema.features, survey.by_feature(), strict=True)):
        indicators = np.flatnonzero((rows >= min_rows) & (rows <= rows.sum() - min_rows))
        indicators = indicators if feature.kind == "text" else indicators[indicators == MISSING_BIN]
        terms += [(position, bin_number, rows[bin_number] / rows.sum(), 1.0) for bin_number in indicators.tolist()]
        if feature.kind != "text" and rows[1:].sum() - rows[1:].max() >= min(max(survey.sigma, 0.5), min_rows):
            center, scale = center_and_scale(feature.bin_values(), rows[1:], survey.sigma)
            terms += [(position, SLOPE, center, scale)] * bool(0 < scale < np.inf)
    features, bins, centers, scales = np.array(terms, float).reshape(-1, 4).T.copy()
    return DesignMatrix(features.astype(np.int64), bins.astype(np.int64), centers, scales)


def center_and_scale(values: np.ndarray, rows: np.ndarray, sigma: float) -> tuple[float, float]:
    """The winsorised mean and standard deviation. Each tail is cut by as many rows as noise could have put there.

    In a column that is mostly one value, the other values must survive the winsorising and stay under `LARGEST_VALUE`.
    """
    shares, unit = rows / rows.sum(), np.abs(values).max() or 1.0
    values = values / unit  # so that squares stay finite
    gaps, others = abs(values - values[rows.argmax()]), np.where(np.arange(len(rows)) == rows.argmax(), 0, rows)
    order = np.argsort(gaps)
    usual_gap = gaps[order][others[order].cumsum().searchsorted(others.sum() / 2)]
    tail = min(max(sigma / rows.sum(), tuning.MIN_WINSORISED_SHARE), others.sum() / rows.sum() / tuning.LARGE_RATIO)
    values = values.clip(*values[shares.cumsum().searchsorted([tail, 1 - tail]).clip(max=len(values) - 1)])
    mean = values @ shares
    return float(mean * unit), float(max(np.sqrt((values - mean) ** 2 @ shares), usual_gap / LARGEST_VALUE) * unit)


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
