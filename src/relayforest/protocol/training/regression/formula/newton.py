"""What the exact and the noisy fit of one linear score share: the point, a bounded step, and the covariance."""

from bisect import bisect

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.forest.formula_design import FormulaDesign
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.formula.levels import Levels
from relayforest.protocol.training.regression.formula.rows import Point
from relayforest.protocol.training.regression.formula.sums import Totals
from relayforest.protocol.training.regression.formula.synthetic import SyntheticTerms

_RIDGE = 1e-6  # A whitening stretches no direction by more than the root of its inverse.
_DAMPINGS = (2.0 ** np.arange(-40, 20, 0.25)).tolist()


class Newton:
    """Its coefficients are of the standardised terms, and its Hessian is that of the profile likelihood."""

    def __init__(self, fit: Fit, design: FormulaDesign, synthetic: SyntheticTerms, score: int, n_spans: int | None):
        self.fit, self.synthetic, n_terms = fit, synthetic, len(design)
        likelihood = fit.survey.kind.likelihood.first(fit.outcome, score, n_spans)
        levels = Levels.first(fit.intercepts[score], n_terms, likelihood.n_spans)
        standard = synthetic.means, synthetic.scales
        self.point = Point(design, *standard, whitening_of(synthetic.covariance), np.zeros(n_terms), likelihood, levels)
        self.cautions = np.zeros(n_terms, np.uint8)
        self.is_free = np.ones(n_terms, bool)  # the other coefficients stay as they are
        self.is_done = False
        self.n_rows, self.n_left_out = fit.survey.n_rows, 0.0
        self.evidence = self.lost_to_noise = 0.0  # as in a `LinearStart`

    def round(self, n_left: int) -> Steps[None]:
        """Ask for one sum, and take a step. At most `n_left` rounds follow it."""
        raise NotImplementedError

    def covariance(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Of the coefficients; of those with the residuals' total; and of that total, for a unit of curvature."""
        raise NotImplementedError

    def shifts(self, residuals: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        return self.point.likelihood.shifts(self.fit.outcome, residuals, curvatures)

    def profiled(self, totals: Totals, levels: Levels) -> Totals:
        """Move to these pooled levels. Without strata, the totals become what they would have been there."""
        point, before, self.point = self.point, self.point.levels, replace(self.point, levels=levels)
        if point.design.formula.has_strata:
            return totals
        moves, curvatures = point.whitening @ (levels.centers - before.centers)[:, 0], levels.curvatures[0]
        shifts = (levels.at_zero(point.coefficients) - before.at_zero(point.coefficients))[0]
        growth = np.exp(point.likelihood.growth(self.fit.outcome, self.fit.survey.shares) * shifts)
        factor = growth @ curvatures / curvatures.sum()
        hessian = factor * (totals.hessian - (moves * curvatures) @ moves.T)
        gradient = totals.gradient - moves @ totals.levels.residuals[0]
        return totals._replace(gradient=gradient, hessian=hessian, curvature=factor * totals.curvature)

    def bounded_step(self, gradient: np.ndarray, hessian: np.ndarray, curvature: float) -> np.ndarray:
        """Newton's, damped as by Levenberg until neither a typical row's score nor a rare level's moves far."""
        largest, probes, free = self.fit.outcome.largest_step, self.synthetic.probes, self.is_free
        damping, step = hessian + curvature * probes.T @ probes, np.zeros(len(gradient))

        def is_short(weight: float) -> bool:
            step[free] = np.linalg.solve((hessian + weight * damping)[np.ix_(free, free)], gradient[free])
            of_rare_levels = abs(probes @ step).max(initial=0) / tuning.RARE_LEVEL_STEP
            return max(abs(step @ hessian @ step / curvature) ** 0.5, of_rare_levels) <= largest

        if not is_short(0):
            is_short(_DAMPINGS[bisect(_DAMPINGS[:-1], False, key=is_short)])
        return step

    def move(self, step: np.ndarray) -> None:
        self.point = replace(self.point, coefficients=self.point.coefficients + step)


def whitening_of(covariance: np.ndarray) -> np.ndarray:
    """It is triangular, so each whitened term is what its own adds to the earlier ones."""
    return np.linalg.inv(np.linalg.cholesky(covariance + _RIDGE * np.eye(len(covariance))))


def evidence_of(chi_square: float, n_terms: int) -> float:
    """About the log Bayes factor against a constant, under the normal prior that suits Wald's statistic best."""
    ratio = max(chi_square / max(n_terms, 1), 1)
    return float(n_terms * (ratio - 1 - np.log(ratio)) / 2)
