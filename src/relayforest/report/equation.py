"""A formula's regression in tables and sentences, which `describe` and the report both show."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from relayforest.data.schema import MISSING_BIN
from relayforest.data.units import DAYS_A_YEAR
from relayforest.digits import significant
from relayforest.errors import counted
from relayforest.forest.estimates import INTERCEPT, Estimates
from relayforest.forest.forest import Forest
from relayforest.forest.formula_design import FIRST_YEAR
from relayforest.forest.linear import Coefficient
from relayforest.metrics.grids import Cell, Grid, Line, capital
from relayforest.outcomes.outputs import Outputs

WITHOUT_FORMULA = (
    "The regression is a penalised step towards prediction, on binned and capped values, so its coefficients estimate "
    "no effect and have no intervals. For ratios with intervals, train with --formula."
)
_DIGITS = 8  # of the equation, so that a prediction can be worked out from it even where its terms nearly cancel


class WrittenEquation:
    def __init__(self, forest: Forest, estimates: Estimates) -> None:
        self.forest, self.estimates, self.design = forest, estimates, estimates.design
        schema = replace(forest.schema, positive=forest.positive)
        self._outputs: Outputs = forest.kind.outputs(estimates.outcome, schema, forest.rules.horizons, None, None)
        pairs = zip(self.design.formula.variables, self.design.codings, strict=True)
        self._numbers = [(one.named(schema.names[own.feature]), own) for one, own in pairs if not own.levels]

    @classmethod
    def of(cls, forest: Forest) -> "WrittenEquation | None":
        return cls(forest, forest.estimates) if forest.estimates else None

    def summary(self) -> dict[str, Any]:
        """For JSON. A list has an entry for each competing cause, or else one."""
        estimates, inference = self.estimates, self.estimates.inference
        return {
            "formula": self.design.text,
            "intercept": estimates.intercepts,
            "terms": dict(zip(self.design.names(self.forest.schema), estimates.values, strict=True)),
            "knots": {name: own.knots for name, own in self._numbers if own.knots},
            "if_missing": {name: own.fill for name, own in self._numbers},
            "baseline": self._outputs.baseline() or None,
            "joint_tests": [one._asdict() for one in estimates.joint_tests()],
            "rows": inference.rows,
            "incomplete_left_out": inference.left_out if self.design.drops_incomplete else None,
            "converged": inference.has_converged,
        }

    def coefficient_grid(self, notes_apart: bool = False) -> Grid:
        """Any note follows its term's name, or stands apart in a last column."""
        kind, coefficients = self.forest.kind, self.forest.coefficients
        ratio = f"{kind.ratio} (95% interval)" if kind.is_ratio else "95% interval"
        columns = ["Estimate", "Standard error", ratio, "p"]
        if notes_apart and any(one.note for one in coefficients):
            lines = [Line(self.name_of(one), [*self._cells(one), Cell(one.note)]) for one in coefficients]
            columns.append("Note")
        else:
            lines = [
                Line(self.name_of(one) + f" ({one.note})" * bool(one.note), self._cells(one)) for one in coefficients
            ]
        positive = self.forest.positive
        of = "" if positive is None else f" of {self.forest.schema.classes[positive]!r}"
        return Grid(f"The regression's {kind.coefficients}{of}", "Term", columns, lines)

    def test_grids(self) -> list[Grid]:
        lines = [
            Line(
                self._for_output(one.term, one.output),
                [Cell(f"{one.chi_square:,.1f}"), Cell(str(one.degrees)), _p(one.p_value)],
            )
            for one in self.estimates.joint_tests()
        ]
        columns = "Wald's chi-square", "Degrees of freedom", "p"
        return [Grid("Each term with several coefficients, as a whole", "Term", columns, lines)] * bool(lines)

    def equation_grid(self) -> Grid:
        estimates = self.estimates
        names = ["(constant)", *self.design.names(self.forest.schema)]
        rows = zip(names, [estimates.intercepts, *estimates.values], strict=True)
        lines = [Line(name, [Cell(significant(value, _DIGITS)) for value in values]) for name, values in rows]
        return Grid("The equation", "Term", [self._for_output("Coefficient", one) for one in estimates.outputs], lines)

    def baseline_grids(self) -> list[Grid]:
        if not (table := self._outputs.baseline()):
            return []
        (corner, times), *curves = table.items()
        lines = [
            Line(significant(time, _DIGITS), [Cell(f"{values[at]:.6f}") for _, values in curves])
            for at, time in enumerate(times)
        ]
        corner = capital(corner) + self.estimates.outcome.unit_phrase
        return [Grid("The baseline survival, at a score of 0", corner, [capital(name) for name, _ in curves], lines)]

    def name_of(self, one: Coefficient) -> str:
        fills = {f"{name} (missing)": significant(own.fill, 15) for name, own in self._numbers}
        against = fills.get(one.term) if one.reference is None else one.reference
        is_contrast = against is not None and " : " not in one.term
        return self._for_output(one.term + f", against {against}" * is_contrast, one.output)

    def has_ratio(self, one: Coefficient) -> bool:
        """A part of a spline means nothing by itself."""
        splines = [name + "'" * part for name, own in self._numbers for part in range(own.n_parts) if own.knots]
        return one.term != INTERCEPT and not set(one.term.split(" : ")) & set(splines) and not math.isnan(one.estimate)

    def about_fit(self) -> Iterator[str]:
        """What it was fitted to, and what its intervals allow for."""
        inference, design, is_noisy = self.estimates.inference, self.design, self.forest.has_noise
        about, noun = ("about ", "person") if is_noisy else ("", "row")
        yield f"It was fitted to {about}{_counted(inference.rows, noun)}, with no penalty."
        if design.drops_incomplete:
            yield capital(f"{about}{_counted(inference.left_out, noun)} lacked a value for it, and were left out.")
        if design.formula.has_strata:
            own = "baseline hazard" if self.estimates.outcome.has_baseline else "intercept"
            yield f"Each site had its own {own}. The model holds a pooled one, fitted with these coefficients."
        if is_noisy:
            yield "Rows with unusual values got less weight. The errors are sandwich estimates that include the noise."
        elif inference.is_sandwich:
            yield "The errors are sandwich estimates by person, which allow for weights and for repeated rows."
        if not inference.has_converged:
            yield "The fit had not converged when its rounds ran out, so the estimates may be off."

    def about_estimates(self) -> Iterator[str]:
        yield "An estimate is for one unit of a number, or for a level against the reference."
        if any(own.is_date for _, own in self._numbers):
            yield "A date's is for one year."
        if any(len(term) > 1 for term in self.design.formula.terms):
            yield "Where a column is in an interaction, its own term holds with the other at its reference level, or 0."
        if any(own.knots for _, own in self._numbers):
            yield "A spline's coefficients make sense only together."

    def about_equation(self) -> Iterator[str]:
        yield "The score is the constant, plus each coefficient times its term. A level or a flag is 1 or 0."
        yield self._outputs.from_score("score")
        yield from self._about_splines()
        if any(own.is_date for _, own in self._numbers):
            yield f"A date counts as {FIRST_YEAR}, plus the days since 1 January {FIRST_YEAR} divided by {DAYS_A_YEAR}."
        fills = [f"{name} as {significant(own.fill, 15)}" for name, own in self._numbers]
        texts = ["a text as its reference level"] * (len(fills) < len(self.design.codings))
        flags = ", beside its flag if it has one" * any(MISSING_BIN in own.flags for own in self.design.codings)
        yield f"A missing value counts as follows{flags}: {'; '.join(fills + texts)}."
        if any(one.shift is not None for one in self.design.formula.variables):
            yield "A logarithm is the natural one, and that of 0 or less is missing."
        if self.forest.has_noise and any(math.isnan(one.estimate) for one in self.forest.coefficients):
            yield "The coefficient of a term that is not estimable is shrunk, and serves only to predict."
        yield from self._about_the_rest()

    def _about_splines(self) -> Iterator[str]:
        if splines := [(name, own.knots) for name, own in self._numbers if own.knots]:
            knots = "; ".join(
                f"{name} at {', '.join(significant(one, 15).replace(',', '') for one in own)}" for name, own in splines
            )
            yield f"The splines have these knots: {knots}."
            yield (
                "Let a be the first knot, y and z the last two, and k the knot number j. The term x with j primes is "
                "[c(k) - c(y) (z - k) / (z - y) + c(z) (y - k) / (z - y)] / (z - a)², where c(t) is (x - t)³ if x is "
                "above t, and else 0."
            )

    def _about_the_rest(self) -> Iterator[str]:
        """What the model does beyond the equation."""
        forest = self.forest
        if forest.n_trees:
            yield "The model adds its curves and trees to this score."
        if len(set(forest.class_scale.tolist())) > 1:
            yield "The model then multiplies the odds by its class weights."
        if (calibration := forest.calibration) is None:
            return
        shifts = calibration.intercepts
        if forest.positive is not None:
            shifts = (shifts[forest.positive] - shifts[1 - forest.positive],)
        if calibration.slope == 1:
            added = " and ".join(significant(one * self.estimates.outcome.coefficient_scale, _DIGITS) for one in shifts)
            yield f"This copy of the model was adapted to {counted(calibration.rows, 'row')}, which adds {added} to it."
        else:
            yield "The model was then recalibrated, which changes its predictions."

    def _cells(self, one: Coefficient) -> list[Cell]:
        if math.isnan(one.estimate):
            return [Cell("")] * 4
        numbers = [Cell(significant(value, 4, zeros=True)) for value in (one.estimate, one.error)]
        if not self.forest.kind.is_ratio:
            interval = Cell(" to ".join(significant(end, 4, zeros=True) for end in (one.low, one.high)))
        elif self.has_ratio(one):
            # With enough digits to tell the ends apart, as for a column in small units.
            digits = 3 + max(-math.floor(math.log10(one.error or 1)) - 2, 0)
            value, low, high = (
                significant(math.exp(min(end, 700)), digits, zeros=True) for end in (one.estimate, one.low, one.high)
            )
            interval = Cell(value, f"{low} to {high}")
        else:
            interval = Cell("")
        return [*numbers, interval, _p(one.p_value)]

    def _for_output(self, name: str, output: str | None) -> str:
        return name if output is None else f"{name} ({self.forest.kind.category} {output})"


def _p(value: float) -> Cell:
    return Cell("" if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} people" if noun == "person" and count != 1 else counted(count, noun)
