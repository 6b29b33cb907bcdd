"""What the survey alone says of a formula's terms. It is read off synthetic rows, and so costs nothing."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.data.binning import binned
from relayforest.data.schema import MISSING_BIN
from relayforest.forest.formula_design import FormulaDesign
from relayforest.protocol.schema.survey import Survey
from relayforest.protocol.training.regression.formula.coding import rows_by_bin

_ROWS = 4000
_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_TWO_VALUES_SHARE = 0.94  # A number counts as having two values if they hold this share. The rest may be noise.


class Cell(NamedTuple):
    """The rows that have one level, or one level of each column in an interaction."""

    indicator: np.ndarray  # as a combination of the terms, apart from a constant
    probe: np.ndarray  # how the terms of such a row differ from those of one with the commonest levels
    n_rows: float
    terms: np.ndarray  # for each, whether its coefficient rests on those rows


class SyntheticTerms:
    """Terms are standardised by `means` and `scales`. All else is of the standardised ones."""

    def __init__(self, design: FormulaDesign, survey: Survey) -> None:
        self._design, self._survey = design, survey
        self._shares = {at: self._bin_shares(at) for at in {one.feature for one in design.codings}}
        random, evenly = np.random.default_rng(0), (np.arange(_ROWS) + 0.5) / _ROWS
        drawn = {at: random.permutation(shares.cumsum().searchsorted(evenly)) for at, shares in self._shares.items()}
        matrix = self._matrix(drawn, _ROWS)
        self.means, sizes = matrix.mean(axis=1), abs(matrix).max(axis=1).clip(1e-100)
        scales = (matrix / sizes[:, None]).std(axis=1) * sizes  # so that squares stay finite
        varies = scales > 1e-9 * sizes
        self.scales = np.where(varies, scales, np.maximum(sizes, 1))
        standard = (matrix - self.means[:, None]) / self.scales[:, None]
        self.covariance = standard @ standard.T / _ROWS + np.diag(~varies)  # or whitening would blow it up
        self.typical = (self._matrix({}, 1)[:, 0] - self.means) / self.scales  # with the commonest levels
        features = [{design.codings[one.variable].feature for one in factors} for factors in design.terms]
        tables = dict.fromkeys(tuple(filter(self._levels, sorted(own))) for own in features[: design.n_own_terms])
        self.cells = [*self._flags(), *(cell for table in tables if table for cell in self._cells(table, features))]
        self.probes = np.array([cell.probe for cell in self.cells]).reshape(-1, len(design))

    def _flags(self) -> Iterator[Cell]:
        for term in range(self._design.n_own_terms, len(self._design)):
            is_own = np.arange(len(self._design)) == term
            yield Cell(is_own * self.scales, is_own / self.scales, self.means[term] * self._survey.n_rows, is_own)

    def _cells(self, table: tuple[int, ...], features: list[set[int]]) -> Iterator[Cell]:
        """Those of a cross-table of these features. `features` has those of each term."""
        design, places = self._design, np.array(list(product(*map(self._levels, table)))).T
        shares = np.prod([self._shares[at][own] for at, own in zip(table, places, strict=True)], axis=0)
        inside = np.flatnonzero([own <= {*table} for own in features[: design.n_own_terms]])
        terms = self._matrix(dict(zip(table, places, strict=True)), len(shares))
        probes = (terms - terms[:, shares.argmax(), None]).T / self.scales
        # A term with a measurement in it rests on the same rows as the one that has only its levels.
        levels = [
            {one for one in factors if self._levels(design.codings[one.variable].feature)} for factors in design.terms
        ]
        matrix = np.vstack([terms[inside], np.ones(len(shares))]).T
        for cell, combination in enumerate(np.linalg.pinv(matrix).T):
            if abs(matrix[cell] @ combination - 1) < 1e-6:  # else the model has no term for that cell alone
                indicator = np.bincount(inside, combination[:-1], len(design))
                resting = [levels[term] for term in np.flatnonzero(abs(indicator) > 1e-6)]
                rests = np.array([own in resting for own in levels])
                yield Cell(indicator * self.scales, probes[cell], shares[cell] * self._survey.n_rows, rests)

    def long_tailed(self) -> np.ndarray:
        """For each term, whether it has a number with a long tail, entered straight."""
        design = self._design

        def has_tail(variable: int) -> bool:
            coding, shares = design.codings[variable], self._shares[design.codings[variable].feature][1:]
            if coding.knots or self._levels(coding.feature) or design.formula.variables[variable].shift is not None:
                return False
            edges = self._survey.schema.features[coding.feature].edges
            if len(edges) < len(_QUANTILES):  # a few codes have no tail
                return False
            low, lower, median, upper, high = np.interp(_QUANTILES, shares.cumsum()[:-1] / shares.sum(), edges)
            longer, shorter = sorted([high - median, median - low], reverse=True)
            return bool(longer > tuning.LONG_TAIL * shorter and longer > upper - lower)

        is_long = [any(has_tail(one.variable) for one in factors) for factors in design.terms]
        return np.array(is_long) & (np.arange(len(design)) < design.n_own_terms)

    def _bin_shares(self, feature: int) -> np.ndarray:
        """Every level and flag gets a few rows, so that its term has a scale."""
        codings = [one for one in self._design.codings if one.feature == feature]
        shares = rows_by_bin(self._survey, feature) / self._survey.n_rows
        shares[MISSING_BIN] *= not self._design.drops_incomplete
        with_terms = [place for one in codings for place in (*one.levels, *one.flags)]
        shares[with_terms] = shares[with_terms].clip(4 / _ROWS)
        shares[1] += not shares.any()
        return shares / shares.sum()

    def _levels(self, feature: int) -> list[int]:
        """The bins of a text's levels, or of a number's two values. Any other number has none."""
        if levels := next(one for one in self._design.codings if one.feature == feature).levels:
            return list(levels)
        shares = self._shares[feature][1:]
        places = np.argsort(-shares, kind="stable")[:2]
        has_two = len(places) == 2 and shares[places].sum() > _TWO_VALUES_SHARE * shares.sum()
        return (places + 1).tolist() * bool(has_two)

    def _commonest(self, feature: int) -> int:
        """For a measurement, the median."""
        shares = self._shares[feature][1:]
        return 1 + int(shares.argmax() if self._levels(feature) else shares.cumsum().searchsorted(shares.sum() / 2))

    def _matrix(self, chosen: dict[int, np.ndarray], n_rows: int) -> np.ndarray:
        """The terms of rows that have these bins, and the commonest in any other feature."""
        schema = self._survey.schema
        bins = np.zeros((max(self._shares) + 1, n_rows), np.uint8)
        for feature in self._shares:
            bins[feature] = chosen.get(feature, self._commonest(feature))
        return self._design.matrix(self._design.with_bin_values(binned(schema, bins), schema))
