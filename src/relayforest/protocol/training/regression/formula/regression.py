"""The rounds of a formula's regression, and its equation in the columns' own units."""

import numpy as np

from relayforest.errors import DataError, listed, notice
from relayforest.forest.equation import LARGEST_SCORE, Caution, Equation, Inference
from relayforest.forest.formula_design import FormulaDesign
from relayforest.forest.linear import DesignMatrix, Linear
from relayforest.protocol.messages import Steps
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training import last_fit
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.base import LinearStart
from relayforest.protocol.training.regression.formula.exact import ExactNewton
from relayforest.protocol.training.regression.formula.newton import Newton
from relayforest.protocol.training.regression.formula.noisy import NoisyNewton
from relayforest.protocol.training.regression.formula.synthetic import SyntheticTerms

_NO_TERMS = DesignMatrix(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))


def fit_formula(
    fit: Fit, design: FormulaDesign, newton: type[ExactNewton | NoisyNewton], n_rounds: int | None = None
) -> Steps[LinearStart]:
    """It leaves the `fit` at the regression. Competing causes each have their own, and share the rounds."""
    synthetic, n_scores = SyntheticTerms(design, fit.survey), fit.outcome.n_linear
    share = last_fit.spare_share(fit) * (SHARES["formula"] if fit.has_trees else 1)
    solvers = [newton(fit, design, synthetic, score, share / n_scores) for score in range(n_scores)]
    for n_left in reversed(range(min(n_rounds or newton.most_rounds, newton.most_rounds))):
        yield from fit.together(*(one.round(n_left) for one in solvers if not one.is_done))

    coefficients = np.array([one.point.coefficients / synthetic.scales for one in solvers]).T.copy()
    for score, one in enumerate(solvers):
        fit.outcome, level = one.point.likelihood.fitted(
            fit.outcome, one.point.levels.at_zero(one.point.coefficients)[0]
        )
        fit.intercepts[score] = level - synthetic.means @ coefficients[:, score]
    if not (abs(fit.intercepts) < LARGEST_SCORE / 2).all():
        raise DataError("A column of the formula is too far from 0 for its spread. Subtract a constant from it.")
    first, sigma = solvers[0], last_fit.totals_sigma(fit)
    inference = Inference(
        np.array([_covariance(one, sigma) for one in solvers]),
        np.array([one.cautions for one in solvers]).T.copy(),
        round(first.n_rows),
        round(first.n_left_out),
        first.is_sandwich,
        first.degrees,
        all(one.has_converged for one in solvers),
    )
    if fit.federation.held_out is None:
        _notice_limits(inference, design.names(fit.batch.schema)[: design.n_own_terms])
    if design.drops_incomplete:
        fit.survey = fit.survey.with_share(first.n_rows / (first.n_rows + first.n_left_out))
    if fit.outcome.has_own_variance:
        fit.variance = fit.peak_variance = first.variance
    fit.equation = Equation(design, coefficients, inference)
    fit.send_model()
    linear = Linear(_NO_TERMS, fit.intercepts, np.empty((0, fit.outcome.n_outputs)))
    return LinearStart(linear, np.empty((0, 0)), sum(one.evidence for one in solvers))


def _covariance(newton: Newton, sigma: float) -> np.ndarray:
    """As `Inference` has it. At its centre, a level has the error of its own events, and of their noise `sigma`."""
    point, (of_coefficients, with_residuals, dispersion) = newton.point, newton.covariance()
    spans, shares = point.likelihood.intervals(newton.fit.outcome)
    curvatures, n_terms = point.levels.curvatures[0], len(point.scales)
    own = (curvatures[spans] * shares).clip(curvatures.sum() * 1e-6)
    crossed = np.outer(with_residuals, np.ones(len(own))) / curvatures.sum()
    of_levels = np.diag(dispersion / own + sigma**2 / (own**2 + sigma**2))
    change = np.diag(np.append(1 / point.scales, np.ones(len(own))))
    change[n_terms:, :n_terms] = -(point.levels.centers[:, 0, spans].T + point.means / point.scales)
    return change @ np.block([[of_coefficients, crossed], [crossed.T, of_levels]]) @ change.T


def _notice_limits(inference: Inference, names: list[str]) -> None:
    """`names` are those of the terms that the user wrote. The table marks a flag too, but there is nothing to do."""
    if not inference.has_converged:
        notice(
            "The regression had not converged when its rounds ran out, so its estimates may be off. Give more "
            "--exchanges. If that does not help, a term may nearly separate the outcomes."
        )
    wording = {
        Caution.FEW_EVENTS: "Not estimable, since a level has too few events or rows: {}. Merge it with another.",
        Caution.NO_ROWS: "Not estimable, since no row has it: {}.",
        Caution.COLLINEAR: "Not estimable, since it cannot be told from the other terms: {}.",
        Caution.LONG_TAIL: (
            "A column with a long tail is entered straight: {}. With noise its slope is that of the bulk of the rows, "
            "and may differ from that of the pooled rows. Use log() or rcs() for it."
        ),
    }
    for caution, text in wording.items():
        if len(terms := np.flatnonzero((inference.cautions[: len(names)] == caution).any(axis=1))):
            notice(text.format(listed((names[at] for at in terms), separator="; ")))
