"""A formula without noise: Newton's method until it converges, as R's `glm` and `coxph` do it."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from relayforest.errors import DataError, listed, notice
from relayforest.forest.equation import Caution
from relayforest.forest.formula_design import FormulaDesign
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.formula.newton import Newton, evidence_of
from relayforest.protocol.training.regression.formula.parts import ExactCounts, Parts, Totals
from relayforest.protocol.training.regression.formula.rows import Point
from relayforest.protocol.training.regression.formula.sums import SumFormula
from relayforest.protocol.training.regression.formula.synthetic import SyntheticTerms

_ALIASED = 1e-6  # of its expected variance is left of a term that the earlier ones determine, given the sums' rounding
# Each is the squared length of a step, in standard errors.
_CONVERGED, _NEARLY_CONVERGED, _FLAT = 1e-8, 0.01, 0.03
_FAR = 0.5  # in log odds. A step that goes this far and gains nothing is on its way to infinity.
_LEAP = 15  # So many such steps leave its rows no more curvature than the sums' rounding.


class ExactNewton(Newton):
    usual_rounds, most_rounds = 8, 40

    def __init__(self, fit: Fit, design: FormulaDesign, synthetic: SyntheticTerms, score: int, share: float) -> None:
        super().__init__(fit, design, synthetic, score, None)
        self._names, self._is_fold = design.names(fit.batch.schema), fit.federation.held_out is not None
        self._last: tuple[Point, np.ndarray, float] | None = None  # the point before the step, that step and its slope
        self._length = np.inf

    @property
    def has_converged(self) -> bool:
        return self._length < _NEARLY_CONVERGED

    def round(self, n_left: int) -> Steps[None]:
        size = max(self.fit.survey.n_rows, 1e5)
        request = SumFormula(
            self.fit.batch, self.point, (1.0,) * len(Parts._fields), noise=None, largest=99 * size, unit=1e-12 * size
        )
        whitened = request.totals((yield from self.fit.total(request))[0])
        levels = self.point.levels.matched(whitened.levels, self.point.coefficients, self.point.whitening, self.shifts)
        totals, is_first = self._unwhitened(self.profiled(whitened, levels)), self._last is None
        if is_first:
            self._begin(whitened.counts, totals)
        elif self._last and totals.gradient @ self._last[1] < -self._last[2] and self._length > _NEARLY_CONVERGED:
            # The likelihood falls more steeply here than it rose at the start, so the step went too far.
            self.point, step, slope = self._last
            self._last = self.point, step / 2, slope / 2
            return self.move(step / 2)
        self._totals = totals
        self._hold_aliased(totals, is_first)
        step = self.bounded_step(totals.gradient, totals.hessian, totals.curvature)
        self._last, sums = (self.point, step, totals.gradient @ step), totals.levels
        of_levels = (sums.residuals**2 / sums.curvatures.clip(1)).sum()
        self._length = np.inf if is_first else float(self._last[2] + of_levels) / self._dispersion
        self.move(step)
        self.is_done = self._length < _CONVERGED
        self._look_for_separation(step, n_left)
        if self.is_done or not n_left:
            self._finish()

    def covariance(self) -> tuple[np.ndarray, np.ndarray, float]:
        totals, counts, free = self._totals, self._counts, self.is_free
        inverse = np.zeros(totals.hessian.shape)
        inverse[np.ix_(free, free)] = np.linalg.inv(totals.hessian[np.ix_(free, free)])
        if not self.is_sandwich:
            return inverse * self._dispersion, np.zeros(len(inverse)), self._dispersion
        meat = totals.meat
        if counts.people < counts.rows:  # the usual correction for few clusters, as in Stata and statsmodels
            meat = meat * counts.people / max(counts.people - 1, 1) * (counts.rows - 1) / self._degrees
        return inverse @ meat[:-1, :-1] @ inverse, inverse @ meat[:-1, -1], meat[-1, -1] / totals.curvature

    @property
    def is_sandwich(self) -> bool:
        return self._counts.people < self._counts.rows or self._counts.weighted_sites > 0

    @property
    def degrees(self) -> int | None:
        return self._degrees if self.fit.outcome.has_own_variance and not self.is_sandwich else None

    @property
    def _degrees(self) -> int:
        n_levels = self._counts.sites if self.point.design.formula.has_strata else 1
        return max(round(self._counts.rows - self.is_free.sum() - n_levels), 1)

    @property
    def variance(self) -> float:
        return max(self._totals.row_squares / self._totals.curvature * self._counts.rows / self._degrees, 1e-8)

    @property
    def _dispersion(self) -> float:
        return self.fit.outcome.dispersion(self.variance)

    def _unwhitened(self, totals: Totals) -> Totals:
        inverse = np.linalg.inv(self.point.whitening)
        with_residual = np.eye(len(inverse) + 1)
        with_residual[:-1, :-1] = inverse
        hessian, meat = inverse @ totals.hessian @ inverse.T, with_residual @ totals.meat @ with_residual.T
        return totals._replace(gradient=inverse @ totals.gradient, hessian=hessian, meat=meat)

    def _begin(self, counts: np.ndarray, totals: Totals) -> None:
        end = len(ExactCounts._fields)
        self._counts = ExactCounts(*counts[:end].round())
        self.n_rows, self.n_left_out = self._counts.rows, self._counts.left_out
        if self.n_rows <= len(self._names) or totals.curvature < _ALIASED:
            raise DataError(
                f"The formula has {len(self._names):,} coefficients, and only {self.n_rows:,.0f} rows "
                f"{'with events ' * (totals.curvature < _ALIASED)}are left to fit them. Give it fewer terms"
                + (", or keep the incomplete rows." if self.n_left_out else ".")
            )
        if (likelihood := self.point.likelihood.refined(counts[end:])) is not self.point.likelihood:
            levels = replace(self.point.levels, values=0 * self.point.levels.values)  # the new hazards hold them
            self.point = replace(self.point, likelihood=likelihood, levels=levels)

    def _hold_aliased(self, totals: Totals, is_first: bool) -> None:
        """Keep each term as it is that the earlier ones determine, found by Cholesky's method. Only one that the user
        wrote, and that has rows, is an error: two columns are often missing together."""
        point, covariance = self.point, totals.hessian / totals.curvature
        rest, means = point.whitening @ covariance @ point.whitening.T, point.levels.centers[:, 0, 0]
        for term in range(len(rest)):
            if rest[term, term] > _ALIASED:
                rest = rest - np.outer(rest[term], rest[term] / rest[term, term])
                continue
            self.is_free[term], is_constant = False, covariance[term, term] < _ALIASED
            is_empty = is_constant and abs(means[term] + point.means[term] / point.scales[term]) < _ALIASED**0.5
            if not self.cautions[term]:
                first_kind = Caution.NO_ROWS if is_empty else Caution.COLLINEAR
                self.cautions[term] = first_kind if is_first else Caution.SEPARATED
            if term < point.design.n_own_terms and not self._is_fold and self.cautions[term] != Caution.NO_ROWS:
                raise DataError(self._collinear(term, is_constant) if is_first else self._separation([term]))

    def _slopes(self, term: int) -> np.ndarray:
        """Of a term that is held, on the free ones that determine it."""
        hessian, free, slopes = self._totals.hessian, self.is_free.copy(), np.zeros(len(self.is_free))
        free[term:] = False
        slopes[free] = np.linalg.solve(hessian[np.ix_(free, free)], hessian[free, term])
        return slopes

    def _collinear(self, term: int, is_constant: bool) -> str:
        name, within = self._names[term], " within each site" * self.point.design.formula.has_strata
        if is_constant:
            return f"The term {name} is the same in all rows{within}, so it has no effect to estimate. Take it out."
        if self._names.count(name) > 1:
            return f"The formula has {name} twice. A spline holds its column's straight line already, so take that out."
        slopes = abs(self._slopes(term))
        others = listed((self._names[at] for at in np.flatnonzero(slopes > 1e-3 * slopes.max())), separator="; ")
        return (
            f"The formula's terms are collinear{within}: {name} follows from {others}. Their effects cannot be told "
            "apart, so take one out. If they are levels, a reference level or a combination may have no rows."
        )

    def _separation(self, terms: Iterable[int]) -> str:
        return (
            f"There is separation: by {listed((self._names[at] for at in terms), separator='; ')}, some rows have only "
            "one outcome, so the estimate is infinite. Merge a rare level with another by `map` in a study file, or "
            "take the term out. A column that records the outcome has the same effect."
        )

    def _look_for_separation(self, step: np.ndarray, n_left: int) -> None:
        """Where some terms part the outcomes completely, the likelihood flattens out while they go on growing."""
        if self.fit.outcome.has_own_variance:
            return
        changes = np.append(self.synthetic.probes @ step, (step @ self.synthetic.covariance @ step) ** 0.5)
        if self._length > _FLAT or abs(changes).max() < _FAR:
            return
        natural = step / self.point.scales
        flags = [term for term in range(self.point.design.n_own_terms, len(step)) if abs(natural[term]) > _FAR]
        if flags:  # The user did not ask for these. Taking them to their limit gives the other terms' estimates.
            self.cautions[flags] = Caution.SEPARATED
            self.move(_LEAP * np.bincount(flags, step[flags], len(step)))
            self._length, self.is_done = np.inf if n_left else self._length, False
        elif self._is_fold:
            self.is_done = True
        else:
            raise DataError(self._separation(np.flatnonzero(abs(step) > abs(step).max() / 10)))

    def _finish(self) -> None:
        """A flag whose rows all have one outcome is too weak a ground to predict that outcome for sure."""
        separated = np.flatnonzero(self.cautions == Caution.SEPARATED)
        coefficients = self.point.coefficients.copy()
        for flag in separated[::-1]:
            if not self.is_free[flag] or (self.is_free[separated].all() and not self.is_done):
                coefficients += coefficients[flag] * self._slopes(flag) * (self.cautions == Caution.SEPARATED)
                coefficients[flag] = 0
        self.point = replace(self.point, coefficients=coefficients)
        variance = self.covariance()[0]
        chi_square = coefficients @ np.linalg.pinv(variance, hermitian=True) @ coefficients
        self.evidence = evidence_of(chi_square, int(self.is_free.sum()))
        if len(separated) and not self._is_fold:
            notice(
                f"There is separation: the rows with {listed(self._names[at] for at in separated)} all have one "
                "outcome. They tell nothing of the other terms, and that term is not estimable."
            )
