"""The first stage of the model: a logistic, linear or Cox regression on the bins of the features."""

import math
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from relayforest.data.schema import FIRST_LEVEL_BIN, FLAG_NAMES, MISSING_BIN, Schema
from relayforest.packing import require
from relayforest.trees.nodes import offsets, spans

SLOPE = -1  # in place of a bin: the term is the number itself
MAX_TERMS = 200_000
LARGEST_VALUE = 4.0  # A standardised number is clipped to this, either way.


class DesignMatrix(msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True):
    """The columns of the design matrix. Each term is a standardised number, or the indicator of one bin."""

    features: np.ndarray  # int64
    bins: np.ndarray  # int64, or SLOPE
    centers: np.ndarray  # float64: a number's mean, or a bin's share of the rows
    scales: np.ndarray  # float64: a number's standard deviation, or 1

    def __len__(self) -> int:
        return len(self.features)

    def take(self, terms: np.ndarray) -> "DesignMatrix":
        return DesignMatrix(self.features[terms], self.bins[terms], self.centers[terms], self.scales[terms])

    @cached_property
    def means(self) -> np.ndarray:
        """What is subtracted from each term to centre it. Numbers are centred already."""
        return np.where(self.bins == SLOPE, 0.0, self.centers)

    def check(self, schema: Schema) -> None:
        """Raise ValueError unless this design, which came from outside, fits the schema."""
        features, bins = self.features, self.bins
        arrays = features, bins, self.centers, self.scales
        require(all(one.shape == (features.size,) for one in arrays), "the terms do not fit each other")
        require([one.dtype.name for one in arrays] == ["int64"] * 2 + ["float64"] * 2, "the terms have the wrong type")
        require(len(self) <= MAX_TERMS and ((features >= 0) & (features < len(schema.features))).all(), "a term is bad")
        highest = np.where(schema.is_text[features], schema.n_bins[features] - 1, MISSING_BIN)
        require(((bins >= SLOPE + schema.is_text[features]) & (bins <= highest)).all(), "a term is out of range")
        require(len(np.unique(features * 512 + bins)) == len(self), "a term is there twice")
        require(np.isfinite(self.centers).all() and np.isfinite(self.scales).all(), "a term is not finite")
        require((self.scales > 0).all() and (abs(self.means) <= 1).all(), "a term is out of range")

    def by_bin(self, schema: Schema) -> "BinTerms":
        first = schema.first_bins
        terms, values = np.full(first[-1], len(self)), np.zeros(first[-1])
        indicators = np.flatnonzero(self.bins != SLOPE)
        positions = first[self.features[indicators]] + self.bins[indicators]
        terms[positions], values[positions] = indicators, 1.0
        slopes = np.flatnonzero(self.bins == SLOPE)
        n_present = np.diff(first)[self.features[slopes]] - 1
        positions, term_of = spans(first[self.features[slopes]] + 1, n_present), slopes.repeat(n_present)
        with np.errstate(over="ignore"):
            standardised = (schema.bin_values[positions] - self.centers[term_of]) / self.scales[term_of]
        terms[positions], values[positions] = term_of, np.nan_to_num(standardised).clip(-LARGEST_VALUE, LARGEST_VALUE)
        return BinTerms(terms, values)


class BinTerms(NamedTuple):
    """For each bin of each feature: the one term that it makes non-zero, and its value. `len(design)` means none."""

    terms: np.ndarray
    values: np.ndarray

    def table(self, coefficients: np.ndarray) -> np.ndarray:
        """What each bin adds to the scores."""
        return np.vstack([coefficients, np.zeros((1, coefficients.shape[1]))])[self.terms] * self.values[:, None]


class Coefficient(NamedTuple):
    """For one unit of a number, or for a level against the reference. It is on the scale of the score: log odds, the
    outcome's own unit, or the log hazard ratio. Only those of a formula have the fields from `error` on."""

    feature: str  # in a formula such as `log(crp)`, `size'` or `grade:er`, or "(intercept)"
    level: str | None  # None for a number; "(missing)" and "(other)" stand for those bins
    reference: str | None  # the reference level
    output: str | None  # the class or cause, if there is more than one score
    estimate: float  # NaN if it is not estimable
    error: float = math.nan  # the standard error, with any noise in it
    low: float = math.nan  # the ends of the 95% interval
    high: float = math.nan
    p_value: float = math.nan
    term: str = ""  # the feature and the level together
    note: str = ""  # what a reader must know of it


class Linear(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    design: DesignMatrix
    intercepts: np.ndarray  # float64, one for each of the outcome's scores
    coefficients: np.ndarray  # float64, (terms, scores)
    errors: np.ndarray | None = None  # in some saved models. They do not allow for the penalty, and are not shown.

    def check(self, schema: Schema, n_outputs: int) -> None:
        self.design.check(schema)
        shape = len(self.design), n_outputs
        require(self.intercepts.shape == (n_outputs,), "the intercepts do not fit")
        require(self.coefficients.shape == shape, "the coefficients do not fit")
        for values in self.intercepts, self.coefficients:
            require(values.dtype == np.float64 and (abs(values) < 1e6).all(), "the coefficients are out of range")

    def additive(self, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
        """The scores as a constant, and what each bin adds to it."""
        constant = self.intercepts - self.design.means @ self.coefficients
        return constant, self.design.by_bin(schema).table(self.coefficients)

    def described(self, schema: Schema, outputs: list[str | None], unit: float) -> list[Coefficient]:
        """The coefficients in the features' own units. `unit` is what a score of 1 stands for."""
        design, references, found = self.design, reference_terms(self.design, schema), []
        for term, (position, bin_number) in enumerate(zip(design.features.tolist(), design.bins.tolist(), strict=True)):
            if (reference := references[term]) == term:
                continue
            feature, has_reference = schema.features[position], reference < len(design)
            level = None if bin_number == SLOPE else _level_name(feature.levels, bin_number)
            against = _level_name(feature.levels, int(design.bins[reference])) if has_reference else None
            estimates = self.coefficients[term] - (self.coefficients[reference] if has_reference else 0)
            factor = unit / design.scales[term]
            found += [
                Coefficient(feature.name, level, against, name, float(estimate * factor))
                for name, estimate in zip(outputs, estimates, strict=False)
            ]
        return found


def reference_terms(design: DesignMatrix, schema: Schema) -> np.ndarray:
    """For each term of a text feature, the term of its commonest level. For the other terms, one past the last."""
    references = np.full(len(design), len(design))
    order = np.lexsort((-design.centers, design.features))
    features, counts = np.unique(design.features, return_counts=True)
    references[order] = np.repeat(np.where(schema.is_text[features], order[offsets(counts)[:-1]], len(design)), counts)
    return references


def _level_name(levels: tuple[str, ...], bin_number: int) -> str:
    return FLAG_NAMES.get(bin_number) or levels[bin_number - FIRST_LEVEL_BIN]
