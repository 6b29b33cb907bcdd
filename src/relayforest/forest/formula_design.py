"""A formula's design matrix: its terms, as computed from the values of numbers and the bins of levels."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from relayforest.data.binning import stack_numbers
from relayforest.data.names import match_names
from relayforest.data.schema import FIRST_LEVEL_BIN, FLAG_NAMES, MISSING_BIN, UNNAMED_BIN, Feature, Schema
from relayforest.data.table import Table
from relayforest.data.units import DAY, DAYS_A_YEAR
from relayforest.errors import SettingsError, notice
from relayforest.formula import LARGEST_NUMBER, LEAST_KNOTS, Formula, parse_formula
from relayforest.limits import MAX_FORMULA_TERMS, MAX_KNOTS
from relayforest.packing import require
from relayforest.trees.binned import Binned

YEAR, FIRST_YEAR = DAYS_A_YEAR * DAY, 1970  # A date enters a formula as a calendar year with decimals.


class Coding(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one of the formula's variables becomes numbers, which are its *parts*.

    A text has an indicator for each of its `levels`. A number has itself, and with `knots` the cubic parts of a spline.
    """

    feature: int
    levels: tuple[int, ...] = ()  # their bins, with the reference level first
    fill: float = 0.0  # stands for a missing number, after any logarithm. A missing text counts as the reference.
    knots: tuple[float, ...] = ()
    is_date: bool = False
    flags: tuple[int, ...] = ()  # MISSING_BIN and UNNAMED_BIN, where they have a term of their own

    @property
    def n_parts(self) -> int:
        return len(self.levels) or max(len(self.knots) - 1, 1)


class Factor(NamedTuple):
    variable: int
    part: int  # past the variable's own parts come its flags


class Label(NamedTuple):
    """A factor in words."""

    name: str
    level: str | None = None
    reference: str | None = None
    is_flag: bool = False

    def __str__(self) -> str:
        return self.name if self.level is None else f"{self.name}{' ' if self.is_flag else ' = '}{self.level}"


class FormulaDesign(msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True):
    text: str
    codings: tuple[Coding, ...]  # one for each of the formula's variables
    drops_incomplete: bool

    @property
    def formula(self) -> Formula:
        return parse_formula(self.text)

    def __len__(self) -> int:
        return len(self.terms)

    @cached_property
    def terms(self) -> list[tuple[Factor, ...]]:
        """The columns of the matrix, each as the factors that it multiplies. The flags come last."""
        own = [factors for term in self.formula.terms for factors in product(*self._parts_in(term))]
        flags = [(at, one.n_parts + flag) for at, one in enumerate(self.codings) for flag in range(len(one.flags))]
        return own + [(Factor(*flag),) for flag in flags]

    @property
    def n_own_terms(self) -> int:
        """Those that the formula asks for, without the flags. It is safe to ask before `terms` are listed."""
        return sum(int(np.prod([len(parts) for parts in self._parts_in(term)])) for term in self.formula.terms)

    @cached_property
    def numbers(self) -> list[int]:
        """The features whose values it needs, in the order of `Binned.values`."""
        return sorted({one.feature for one in self.codings if not one.levels})

    def check(self, schema: Schema) -> None:
        """Raise ValueError unless this design, which came from outside, is that of its formula on this schema."""
        try:
            variables = self.formula.variables
        except SettingsError:
            raise ValueError("the formula cannot be read") from None
        places = match_names([one.column for one in variables], schema.names, singly=True)
        require([one.feature for one in self.codings] == places and min(places) >= 0, "the terms are of other columns")
        for variable, coding in zip(variables, self.codings, strict=True):
            feature, knots = schema.features[coding.feature], np.array(coding.knots)
            is_text, bins = feature.kind == "text", [*coding.levels, *coding.flags]
            require(bool(coding.levels) == is_text and coding.is_date == (feature.kind == "date"), "a term is unfit")
            require(not is_text or (variable.shift is None and not variable.n_knots), "a text has a function")
            require(all(FIRST_LEVEL_BIN <= one < feature.n_bins for one in coding.levels), "a level is out of range")
            require(len(set(bins)) == len(bins) and all(0 <= one <= is_text for one in coding.flags), "a flag is bad")
            require(
                len(knots) <= variable.n_knots and (not variable.knots or coding.knots == variable.knots), "bad knots"
            )
            require(len(knots) == 0 or LEAST_KNOTS <= len(knots) <= MAX_KNOTS, "the number of knots is out of range")
            require((abs(np.append(knots, coding.fill)) <= LARGEST_NUMBER).all(), "a term is out of range")
            require((np.diff(knots) > 1 / LARGEST_NUMBER).all(), "the knots are out of order")
        require(0 < self.n_own_terms <= MAX_FORMULA_TERMS, "the number of terms is out of range")

    def with_values(self, rows: Binned, source: Table | np.ndarray, schema: Schema) -> Binned:
        """`source` is what the `rows` were binned from."""
        if isinstance(source, np.ndarray):
            return rows._replace(values=np.ascontiguousarray(source[:, self.numbers].T, np.float64))
        names = source.find([schema.names[at] for at in self.numbers])
        return rows._replace(values=np.ascontiguousarray(stack_numbers(source, names)))

    def with_bin_values(self, rows: Binned, schema: Schema) -> Binned:
        """For synthetic rows, which have only bins."""
        values = [np.append(np.nan, usual_values(schema.features[at]))[rows.bins[at]] for at in self.numbers]
        return rows._replace(values=np.array(values).reshape(len(values), rows.n_rows))

    def transformed(self, variable: int, values: np.ndarray) -> np.ndarray:
        """A number's values, or their logarithms. NaN where one is missing, or has no logarithm."""
        if self.codings[variable].is_date:
            values = values / YEAR + FIRST_YEAR
        values = values.clip(-LARGEST_NUMBER, LARGEST_NUMBER)
        if (shift := self.formula.variables[variable].shift) is None:
            return values
        return np.log(np.where(values + shift > 0, values + shift, np.nan))

    def lacking(self, rows: Binned) -> np.ndarray:
        """For each variable and row, whether it has no value."""
        return np.array([self._own(at, rows, slice(None))[1] for at in range(len(self.codings))])

    def kept(self, rows: Binned) -> np.ndarray:
        """Which rows the regression is fitted to."""
        return self.lacking(rows).sum(axis=0) == 0 if self.drops_incomplete else np.ones(rows.n_rows, bool)

    def count_filled(self, rows: Binned, schema: Schema) -> dict[str, int]:
        """For each column that has any, the rows whose value is missing or unknown and has no flag."""
        counts: dict[str, int] = {}
        for coding, is_lacking in zip(self.codings, self.lacking(rows), strict=True):
            is_filled = is_lacking & (MISSING_BIN not in coding.flags)
            if coding.levels and UNNAMED_BIN not in coding.flags:
                is_filled |= rows.bins[coding.feature] == UNNAMED_BIN
            counts[schema.names[coding.feature]] = min(
                int(is_filled.sum()), counts.get(schema.names[coding.feature], rows.n_rows)
            )
        return {name: count for name, count in counts.items() if count}

    def matrix(self, rows: Binned, part: slice = slice(None)) -> np.ndarray:
        """float64, with one row for each term."""
        parts = [list(self._parts(at, *self._own(at, rows, part))) for at in range(len(self.codings))]
        matrix = np.ones((len(self), len(range(rows.n_rows)[part])))
        for row, factors in zip(matrix, self.terms, strict=True):
            for variable, number in factors:
                row *= parts[variable][number]
        return matrix

    def flag_of(self, factor: Factor) -> int | None:
        """The bin that this factor stands for, if it is a flag."""
        coding = self.codings[factor.variable]
        return coding.flags[factor.part - coding.n_parts] if factor.part >= coding.n_parts else None

    def labels(self, schema: Schema) -> list[list[Label]]:
        """For each term, those of its factors."""
        return [[self._label(factor, schema) for factor in factors] for factors in self.terms]

    def names(self, schema: Schema) -> list[str]:
        """Such as `age`, `log(crp)`, `size''`, `grade = 3 : er = positive` or `age (missing)`."""
        return [" : ".join(map(str, labels)) for labels in self.labels(schema)]

    def _label(self, factor: Factor, schema: Schema) -> Label:
        coding = self.codings[factor.variable]
        feature = schema.features[coding.feature]
        name, levels = self.formula.variables[factor.variable].named(feature.name), coding.levels
        reference = feature.levels[levels[0] - FIRST_LEVEL_BIN] if levels and factor.part else None
        if (flag := self.flag_of(factor)) is not None:
            return Label(name, FLAG_NAMES[flag], reference, is_flag=True)
        if levels:
            return Label(name, feature.levels[levels[factor.part] - FIRST_LEVEL_BIN], reference)
        return Label(name + "'" * factor.part)

    def _parts_in(self, term: tuple[int, ...]) -> list[list[Factor]]:
        """As in R, a text's reference level is left out only if the formula has the term without that text too."""

        def first_part(variable: int) -> int:
            margin = tuple(other for other in term if other != variable)
            return bool(self.codings[variable].levels) and (not margin or margin in self.formula.terms)

        return [[Factor(at, part) for part in range(first_part(at), self.codings[at].n_parts)] for at in term]

    def _own(self, variable: int, rows: Binned, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """The variable's bins or values, and which are missing."""
        coding = self.codings[variable]
        if coding.levels:
            return (bins := rows.bins[coding.feature, part]), bins == MISSING_BIN
        values = self.transformed(variable, rows.values[self.numbers.index(coding.feature), part])
        return values, np.isnan(values)

    def _parts(self, variable: int, own: np.ndarray, is_missing: np.ndarray) -> Iterator[np.ndarray]:
        coding = self.codings[variable]
        if coding.levels:
            yield ~np.isin(own, coding.levels[1:])
            yield from (own == level for level in coding.levels[1:])
        else:
            yield (values := np.where(is_missing, coding.fill, own))
            yield from spline_parts(values, coding.knots)
        yield from (is_missing if flag == MISSING_BIN else own == flag for flag in coding.flags)


def spline_parts(values: np.ndarray, knots: tuple[float, ...]) -> Iterator[np.ndarray]:
    """The cubic parts of a restricted cubic spline, in Harrell's form and scale, as R's `rms::rcs` has them.

    Past the last knot they go on straight. That is added by itself, since the cubes would cancel only roughly there.
    """
    for knot in knots[:-2]:
        before, last, scale = knots[-2], knots[-1], (knots[-1] - knots[0]) ** 2
        inside, beyond = np.minimum(values, last), (values - last).clip(0)
        cubes = (inside - knot).clip(0) ** 3 - (inside - before).clip(0) ** 3 * ((last - knot) / (last - before))
        yield (cubes + 3 * (last - knot) * (before - knot) * beyond) / scale


def usual_values(feature: Feature) -> np.ndarray:
    """The value that each bin from 1 on stands for. One edge between two whole numbers stands for those."""
    edges = feature.edges
    return edges + np.array([-0.5, 0.5]) if len(edges) == 1 and edges[0] % 1 == 0.5 else feature.bin_values()


def notice_filled(counts: dict[str, int]) -> None:
    if counts:
        where = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items())
        notice(
            "The formula has no term for a missing or unknown value in some columns, so it takes the median or the "
            f"reference level there: {where}."
        )
