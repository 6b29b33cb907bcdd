"""Which terms the regression has, and how its numbers are standardised."""

import math

import numpy as np

from relayforest import tuning
from relayforest.data.schema import MISSING_BIN
from relayforest.forest.linear import LARGEST_VALUE, SLOPE, Design
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.sums import gradient_request
from relayforest.protocol.training.regression.terms import Terms


def design_of(survey: Survey) -> Design:
    """A term for each number that varies, and for each level or missing value that has some rows."""
    terms, least = [], tuning.MIN_INDICATOR_ROWS
    for position, (feature, rows) in enumerate(zip(survey.schema.features, survey.by_feature(), strict=True)):
        flagged = np.flatnonzero((rows >= least) & (rows <= rows.sum() - least))
        flagged = flagged if feature.kind == "text" else flagged[flagged == MISSING_BIN]
        terms += [(position, place, rows[place] / rows.sum(), 1.0) for place in flagged.tolist()]
        if feature.kind != "text" and rows[1:].sum() - rows[1:].max() >= min(max(survey.deviation, 0.5), least):
            center, scale = center_and_scale(feature.bin_values(), rows[1:], survey.deviation)
            terms += [(position, SLOPE, center, scale)] * bool(0 < scale < np.inf)
    features, bins, centers, scales = np.array(terms, float).reshape(-1, 4).T.copy()
    return Design(features.astype(np.int64), bins.astype(np.int64), centers, scales)


def center_and_scale(values: np.ndarray, rows: np.ndarray, deviation: float) -> tuple[float, float]:
    """The mean and the standard deviation, with the outermost rows drawn in, as many as noise could have put there.

    In a column that is mostly one value, the others must still differ from it and fit under the cap on a term.
    """
    shares, unit = rows / rows.sum(), np.abs(values).max() or 1.0
    values = values / unit  # so that squares stay finite
    gaps, others = abs(values - values[rows.argmax()]), np.where(np.arange(len(rows)) == rows.argmax(), 0, rows)
    order = np.argsort(gaps)
    usual_gap = gaps[order][others[order].cumsum().searchsorted(others.sum() / 2)]
    tail = min(max(deviation / rows.sum(), tuning.MIN_WINSORISED_SHARE), others.sum() / rows.sum() / tuning.LARGE_RATIO)
    values = values.clip(*values[shares.cumsum().searchsorted([tail, 1 - tail]).clip(max=len(values) - 1)])
    mean = values @ shares
    return float(mean * unit), float(max(np.sqrt((values - mean) ** 2 @ shares), usual_gap / LARGEST_VALUE) * unit)


def term_variances(survey: Survey, design: Design) -> np.ndarray:
    """From the bins' shares."""
    terms, values = design.by_bin(survey.schema)
    squares = np.bincount(terms, survey.bin_rows * values**2, len(design) + 1)[:-1] / survey.n_rows
    return (squares - design.means**2).clip(1 / (survey.n_rows + 1))


def most_varied(survey: Survey, design: Design) -> Design:
    """As many terms as a regression may have, for a job that has no round to screen them."""
    return design.take(np.sort(np.argsort(-term_variances(survey, design), kind="stable")[: tuning.MAX_TERMS]))


def screened(fit: Fit, design: Design) -> Steps[Design]:
    """The terms that stand out by themselves, by the rule of Benjamini and Hochberg."""
    variances = term_variances(fit.survey, design)
    length = float(variances.sum() + 1) ** 0.5 if fit.clip else 0.0
    total, deviation = yield from fit.total(gradient_request(fit, Terms(design, length), SHARES["screening"], False))
    gradient = total.reshape(len(design) + 1, -1)[:-1]
    by_chance = np.outer(variances, fit.parts[: gradient.shape[1]]) * fit.n_fitted * fit.residual_variance
    strength = (gradient**2 / (by_chance + deviation**2)).mean(axis=1)
    order, spread = np.argsort(-strength, kind="stable")[: tuning.MAX_TERMS], 2 / (9 * gradient.shape[1])
    scores = (np.cbrt(strength[order]) - 1 + spread) / spread**0.5  # Wilson and Hilferty's normal scores
    chances = np.array([math.erfc(score / math.sqrt(2)) / 2 for score in scores.tolist()])
    passed = np.flatnonzero(chances <= tuning.SCREENING_FDR * np.arange(1, len(order) + 1) / len(design))
    return design.take(np.sort(order[: max(passed.max(initial=0) + 1, tuning.MIN_SCREENED_TERMS)]))
