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
_TWO_VALUES_SHARE = 0.97  # A number counts as having two values if they hold this share. The rest may be noise.


class Cell(NamedTuple):
    """The rows that have one level, or one level of each column in an interaction."""

    indicator: np.ndarray  # as a combination of the terms, apart from a constant
    n_rows: float
    terms: np.ndarray  # for each, whether its coefficient rests on those rows


class SyntheticTerms:
    """Terms are standardised by `means` and `scales`. `covariance` and `probes` are of the standardised ones."""

    def __init__(self, design: FormulaDesign, survey: Survey) -> None:
        self._design, self._survey = design, survey
        self._shares = {at: self._bin_shares(at) for at in {one.feature for one in design.codings}}
        random, evenly = np.random.default_rng(0), (np.arange(_ROWS) + 0.5) / _ROWS
        drawn = {at: random.permutation(shares.cumsum().searchsorted(evenly)) for at, shares in self._shares.items()}
        matrix = self._matrix(drawn, _ROWS)
        self.means, sizes = matrix.mean(axis=1), abs(matrix).max(axis=1).clip(1e-100)
        scales = (matrix / sizes[:, None]).std(axis=1) * sizes  # so that squares stay finite
        self.scales = np.where(scales > 1e-9 * sizes, scales, np.maximum(sizes, 1))
        standard = (matrix - self.means[:, None]) / self.scales[:, None]
        self.covariance = standard @ standard.T / _ROWS
        # How a row with each rare level differs from one with the commonest, and the share of rows that have it.
        rare = [
            (np.diff(self._matrix({at: np.array([self._commonest(at), place])}, 2))[:, 0] / self.scales, shares[place])
            for at, shares in self._shares.items()
            for place in dict.fromkeys([MISSING_BIN, *self._levels(at)])
            if 0 < shares[place] < tuning.RARE_LEVEL_SHARE
        ]
        self.probes = np.array([probe for probe, _ in rare]).reshape(-1, len(design))
        self.probe_shares = np.array([share for _, share in rare])

    def cells(self) -> Iterator[Cell]:
        design, n_rows = self._design, self._survey.n_rows
        features = [[design.codings[one.variable].feature for one in factors] for factors in design.terms]
        own = [frozenset(one for one, at in zip(factors, places, strict=True) if self._levels(at))
               for factors, places in zip(design.terms, features, strict=True)]  # fmt: skip
        is_flag = np.arange(len(design)) >= design.n_own_terms
        for term in np.flatnonzero(is_flag):
            is_own = np.arange(len(design)) == term
            yield Cell(is_own * self.scales, self.means[term] * n_rows, is_own)
        for table in {frozenset(filter(self._levels, places)) for places in features[: design.n_own_terms]} - {
            frozenset()
        }:
            places = np.array(list(product(*map(self._levels, table)))).T
            inside = np.flatnonzero([set(one) <= table for one in features] & ~is_flag)
            matrix = self._matrix(dict(zip(table, places, strict=True)), places.shape[1])[inside]
            matrix = np.vstack([matrix, np.ones(places.shape[1])]).T
            for cell, combination in enumerate(np.linalg.pinv(matrix).T):
                if abs(matrix[cell] @ combination - 1) < 1e-6:  # else the model has no term for that cell alone
                    indicator = np.bincount(inside, combination[:-1], len(design))
                    resting = {own[term] for term in np.flatnonzero(abs(indicator) > 1e-6)}
                    share = np.prod([self._shares[at][one] for at, one in zip(table, places[:, cell], strict=True)])
                    yield Cell(indicator * self.scales, share * n_rows, np.array([one in resting for one in own]))

    def long_tailed(self) -> np.ndarray:
        """For each term, whether it has a number with a long tail, entered straight."""
        design = self._design

        def has_tail(variable: int) -> bool:
            coding, shares = design.codings[variable], self._shares[design.codings[variable].feature][1:]
            if coding.knots or self._levels(coding.feature) or design.formula.variables[variable].shift is not None:
                return False
            edges = self._survey.schema.features[coding.feature].edges
            if len(edges) == 0:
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
