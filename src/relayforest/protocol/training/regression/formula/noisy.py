"""A formula with noise. It follows Avella-Medina, Bradshaw and Loh (2023), who bound each row's pull by a weight.

Some cheap rounds come near the estimate, and whiten the terms. The last rounds keep that whitening, and the estimate
is the mean of their Newton steps. Its covariance is the sandwich, with those rounds' noise added to the meat.
"""

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.errors import notice
from relayforest.forest.equation import Caution
from relayforest.forest.formula_design import FormulaDesign
from relayforest.protocol.messages import Steps
from relayforest.protocol.row_sums import Noise
from relayforest.protocol.spending import SHARES
from relayforest.protocol.training.fit import Fit
from relayforest.protocol.training.regression.formula.bounds import EARLY, FIRST, Information
from relayforest.protocol.training.regression.formula.coding import LEAST_EVENTS
from relayforest.protocol.training.regression.formula.levels import LevelNoise, Levels, Tracked
from relayforest.protocol.training.regression.formula.newton import Newton, evidence_of, whitening_of
from relayforest.protocol.training.regression.formula.parts import Parts, Totals
from relayforest.protocol.training.regression.formula.sums import SumFormula
from relayforest.protocol.training.regression.formula.synthetic import SyntheticTerms
from relayforest.protocol.training.regression.symmetric import at_least, denoised

_LATE_ROUNDS = 3
_LARGEST_FALL = 30  # of a number's residual variance in one round, as far as a sum that was clipped for it can show


class NoisyNewton(Newton):
    usual_rounds = most_rounds = 7
    is_sandwich, degrees, has_converged = True, None, True

    def __init__(self, fit: Fit, design: FormulaDesign, synthetic: SyntheticTerms, score: int, share: float) -> None:
        outcome, n_rows = fit.outcome, fit.survey.n_rows
        self._strata_share = SHARES["formula's strata"] * share * design.formula.has_strata
        self._share, variance = share - self._strata_share, outcome.first_variance(fit.survey.shares)
        curvature = n_rows * variance / outcome.dispersion(variance) * fit.curvature_shares[score]
        sigma = fit.federation.sigma(Noise(fit.spending.sigma(self._share)))
        self._known = Information(outcome, n_rows, curvature, variance, 1.0, sigma)
        super().__init__(fit, design, synthetic, score, self._known.n_spans())
        self._covariance = synthetic.covariance  # of the terms, weighted by the curvature
        self._whiten(0.0)
        self._tracked = Tracked.around(self.point.levels, self.point.coefficients, 1, tuning.FORECAST_ERROR)
        self._n_early = self._n_late = 0
        self._late: list[tuple[np.ndarray, Totals]] = []  # each round's coefficients and totals

    @property
    def variance(self) -> float:
        return self._known.variance

    def round(self, n_left: int) -> Steps[None]:
        if is_first := not self._n_early:
            self._n_late = min(n_left // 2, _LATE_ROUNDS)
            self._n_early = n_left + 1 - self._n_late
        yield from self._early_round(FIRST if is_first else EARLY) if n_left >= self._n_late else self._late_round()
        if not n_left:
            self._finish()

    def covariance(self) -> tuple[np.ndarray, np.ndarray, float]:
        return self._errors, np.zeros(len(self._errors)), self._dispersion

    def _early_round(self, parts: Parts[float]) -> Steps[None]:
        self._choose_bounds(SHARES["formula's start"])
        totals, sigmas = yield from self._ask(parts, SHARES["formula's start"] / self._n_early)
        if parts.counts and self.point.design.drops_incomplete:  # the survey has counted their sum
            used, left_out = totals.counts
            self.n_left_out = float(np.clip((left_out + self.n_rows - used) / 2, 0, self.n_rows - 1))
            self.n_rows -= self.n_left_out
        self._learn(totals, sigmas)
        whitening, curvature = self.point.whitening, self._known.curvature
        inverse, expected = np.linalg.inv(whitening), whitening @ self._covariance @ whitening.T
        scale = max(totals.hessian.trace() / (expected.trace() or 1), curvature / 2)
        change, error = denoised(totals.hessian / scale - expected, sigmas.hessian / scale)
        self._covariance = inverse @ at_least((expected + change) * scale / curvature, 0) @ inverse.T
        margin, gradient = error * inverse @ inverse.T, totals.gradient
        # As James and Stein would, it follows the gradient only as far as that stands out from its noise.
        gradient = gradient * max(
            1 - len(gradient) * sigmas.gradient**2 / (gradient @ gradient or 1), tuning.FORECAST_ERROR
        )
        self.move(self.bounded_step(inverse @ gradient, curvature * (self._covariance + margin), curvature))
        self._whiten(margin)

    def _learn(self, totals: Totals, sigmas: Parts[float]) -> None:
        """Each estimate errs on the side of more variance."""
        known, curvature = self._known, max(totals.curvature, tuning.Z_STRONG * sigmas.curvature)
        of_rows, of_people = (max(one, 0) + sigmas.squares for one in (totals.row_squares, totals.people_squares))
        variance = known.variance
        if known.outcome.has_own_variance:
            variance = float(np.clip(of_rows / curvature, max(variance / _LARGEST_FALL, 1e-8), 1))
        design_effect = min(of_people / (of_rows if known.outcome.has_own_variance else curvature), 1)
        self._known = Information(known.outcome, self.n_rows, curvature, variance, design_effect, known.sigma)

    def _late_round(self) -> Steps[None]:
        share = 1 - SHARES["formula's start"]
        if not self._late:
            self._choose_bounds(share)
            self._parts = self._known.late_parts(self._bounds, share)
        before = self.point.coefficients
        totals, sigmas = yield from self._ask(self._parts, share / self._n_late)
        self._late.append((before, totals))
        self._sigmas = Parts(*(sigma / len(self._late) ** 0.5 for sigma in sigmas))
        self._hessian = at_least(self._mean("hessian"), tuning.Z_WEAK * 2**0.5 * self._sigmas.hessian)  # whitened
        inverse, mean = np.linalg.inv(self.point.whitening), np.mean([point for point, _ in self._late], axis=0)
        hessian = inverse @ self._hessian @ inverse.T
        self.move(mean - before + self.bounded_step(inverse @ self._mean("gradient"), hessian, self._known.curvature))

    def _ask(self, parts: Parts[float], share: float) -> Steps[tuple[Totals, Parts[float]]]:
        """The totals with the levels profiled, and the noise in each part. `share` is of the regression's."""
        self._foresee()
        fit, bounds, sizes, own = self.fit, self._bounds, self._known.sensitivities(self._bounds), None
        if self._strata_share and (noise := fit.spending.noise("regression", share * self._strata_share, 2**0.5)):
            own = LevelNoise(noise.sigma * sizes.levels, noise.sigma * sizes.offsets)  # half of it for each
        weights = tuple(part**0.5 / size for part, size in zip(parts, sizes, strict=True))
        noise = fit.spending.noise("regression", share * self._share, 1.0)
        request = SumFormula(fit.batch, self.point, weights, bounds, own, noise=noise, largest=fit.survey.n_rows)
        total, sigma = yield from fit.total(request)
        totals, sigmas = request.totals(total), Parts(*(sigma / weight if weight else np.inf for weight in weights))
        lacking = np.clip(totals.clipped * bounds.radius**2 / max(totals.hessian.trace(), 1), 0, 1)
        of_levels = LevelNoise(sigmas.levels, sigmas.offsets)
        self._tracked = self._tracked.updated(totals.levels, self.point.whitening, self.shifts, of_levels)
        return self.profiled(totals._replace(hessian=totals.hessian * (1 + lacking)), self._tracked.levels), sigmas

    def _foresee(self) -> None:
        """Move the levels to where the new coefficients should have taken them."""
        fit, point = self.fit, self.point
        along = self._covariance @ point.coefficients
        variance = max(float(along @ point.coefficients), 1e-12)
        likelihood, means, levels = point.likelihood.foreseen(fit.outcome, fit.survey.shares, variance)
        centers = np.multiply.outer(along / variance, means[None])
        guide = Levels(fit.intercepts[likelihood.score] + (levels + means)[None], centers, 0 * means[None])
        self._tracked = self._tracked.following(guide, point.coefficients, point.whitening)
        self.point = replace(point, likelihood=likelihood, levels=self._tracked.levels)

    def _choose_bounds(self, share: float) -> None:
        whitening = self.point.whitening
        self._bounds = self._known.bounds((whitening @ self._covariance @ whitening.T).trace(), share)

    def _whiten(self, margin: np.ndarray | float) -> None:
        """A rare level is whitened as if it were commoner. Its rows would else lie far out, and lose their weight."""
        shares = np.array([cell.indicator @ self._covariance @ cell.indicator for cell in self.synthetic.cells])
        probes, lacking = self.synthetic.probes, (tuning.RARE_LEVEL_SHARE - shares).clip(0)
        covariance = self._covariance + margin + (probes.T * lacking) @ probes
        self.point = replace(self.point, whitening=whitening_of(covariance))

    def _mean(self, part: str) -> np.ndarray:
        return np.mean([getattr(totals, part) for _, totals in self._late], axis=0)

    def _finish(self) -> None:
        outcome, sigmas = self.fit.outcome, self._sigmas
        curvature = max(float(self._mean("curvature")), sigmas.curvature)
        of_rows, of_people = (
            max(float(self._mean(part)), sigmas.squares) for part in ("row_squares", "people_squares")
        )
        # Under the model a person's gradient has at most the variance that the curvature gives, whatever their rows.
        self._dispersion = (
            of_people / curvature if outcome.has_own_variance else min((of_people + sigmas.squares) / curvature, 1)
        )
        meat = self._dispersion * self._hessian
        if self._parts.meat:
            change, error = denoised(self._mean("meat")[:-1, :-1] - meat, sigmas.meat)
            meat = at_least(meat + change + error / 2 * np.eye(len(meat)), sigmas.meat)  # it errs towards more
        carry = self.point.whitening.T @ np.linalg.inv(self._hessian)
        self._errors = carry @ (meat + sigmas.gradient**2 * np.eye(len(meat))) @ carry.T
        self._mark(outcome.dispersion(of_rows / curvature) / self._dispersion, carry)
        coefficients = self.point.coefficients
        self.evidence = evidence_of(coefficients @ np.linalg.solve(self._errors, coefficients), len(coefficients))
        self._steady()
        is_thin = self._strata_share and curvature < (1 - tuning.FORECAST_ERROR) * self.point.levels.curvatures.sum()
        if is_thin and self.fit.federation.held_out is None:
            notice(
                "Many rows are at sites with too few events to find their own baseline through the noise. Those sites "
                "count for less, and strata(site) removes only part of how they differ."
            )

    def _mark(self, per_curvature: float, carry: np.ndarray) -> None:
        """`per_curvature` turns curvature into information, and `carry` a whitened gradient into coefficients."""
        self.cautions[self.synthetic.long_tailed()] = Caution.LONG_TAIL
        eigenvalues, axes = np.linalg.eigh(self._hessian)
        # An axis is lost if it is all noise, although it would be large if the columns were independent.
        noise, stretched = tuning.Z_STRONG * 2**0.5 * self._sigmas.hessian, axes.T @ self.point.whitening
        expected = self._known.curvature * ((stretched @ self.synthetic.covariance) * stretched).sum(axis=1)
        is_noise = (eigenvalues < noise) & (tuning.LARGE_RATIO * noise < expected)
        by_axis = (carry @ axes) ** 2 * (self._dispersion * eigenvalues + self._sigmas.gradient**2)
        self.cautions[by_axis @ is_noise > tuning.LARGE_RATIO**2 * (by_axis @ ~is_noise)] = Caution.COLLINEAR
        inverse = np.linalg.inv(self.point.whitening)
        information = per_curvature * inverse @ self._mean("hessian") @ inverse.T
        for cell in self.synthetic.cells:
            # The information is that of the smaller side, the cell or the rest. Events among few rows tell less than
            # as many among many, except in Cox's regression.
            n_rows = max(min(cell.n_rows, self.fit.survey.n_rows - cell.n_rows), 2 * LEAST_EVENTS)
            variance = self.fit.outcome.first_variance(np.array([LEAST_EVENTS, n_rows - LEAST_EVENTS]) / n_rows)
            error = per_curvature * self._sigmas.hessian * np.square(cell.indicator @ inverse).sum()
            if cell.indicator @ information @ cell.indicator - error < min(n_rows * variance, LEAST_EVENTS):
                self.cautions[cell.terms] = Caution.FEW_EVENTS

    def _steady(self) -> None:
        """What is not estimable is mostly noise. A weak prior keeps it from making wild predictions.

        What it takes from a thin level must not pass to the other terms, or to the score of a typical row.
        """
        marked, probes, point = self.cautions >= Caution.FEW_EVENTS, self.synthetic.probes, self.point
        ranges = (probes**2).max(axis=0, initial=1)  # squared, over which a standardised term moves the score
        largest = self.fit.outcome.score_unit(self.variance) * tuning.MAX_NEWTON_STEP
        sizes = largest / np.sqrt(ranges)
        thin = sizes * (self.cautions == Caution.FEW_EVENTS)
        self._errors += np.diag(thin**2)  # too few rows pull it back from where a noisy early step took it
        # Thin levels share half of their prior, since together they may tell of their mean.
        prior = np.diag(sizes**2 - thin**2 / 2) + np.outer(thin, thin) / 2
        joint = (self._errors + prior)[np.ix_(marked, marked)]
        passed_on = self._errors * (marked[:, None] | (self.cautions == Caution.COLLINEAR))
        step = -passed_on[:, marked] @ np.linalg.solve(joint, point.coefficients[marked])
        values = point.levels.values + np.tensordot(step, point.levels.centers, 1) - step @ self.synthetic.typical
        self.point = replace(point, coefficients=point.coefficients + step, levels=replace(point.levels, values=values))
