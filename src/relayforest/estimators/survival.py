"""The estimator for the time to an event."""

from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from relayforest.errors import DataError
from relayforest.estimators.base import RelayForest
from relayforest.estimators.inputs import weights_of
from relayforest.estimators.parameters import with_parameters
from relayforest.estimators.study_rows import labels_under
from relayforest.outcomes.survival.censoring import c_index
from relayforest.outcomes.survival.model import Survival
from relayforest.outcomes.survival.time_functions import step_times, time_functions


@with_parameters
class RelayForestSurvival(RelayForest):
    """A forest that predicts the time to an event, trained on the rows of one or more sites.

    `y` is scikit-survival's structured array, or a data frame with the columns `time` and `event`. An event of 0 means
    that follow-up ended without one; 1, 2 and so on are competing causes. With several sites the model is
    differentially private, unless `exact=True`.

    Attributes
    ----------
    n_features_in_, feature_names_in_, n_sites_, n_estimators_, forest_
        As in `RelayForestClassifier`.
    oob_score_, oob_score_by_site_, out_of_bag_ : float, dict, OutOfBag
        With `oob_score=True`: the C-index on rows that the model was not fitted to, that of each site, and all other
        metrics.
    """

    outcome_kind = "survival"

    @property
    def causes_(self) -> np.ndarray:
        """The events' codes, in the order of `predict_incidence`'s last axis."""
        return np.array(list(map(int, self.forest_.schema.classes)))

    @property
    def unique_times_(self) -> np.ndarray:
        """The times of `predict_survival_function`'s steps. They follow the model's grid, and are no person's own."""
        return step_times(cast(Survival, self.forest_.outcome))

    def predict(self, X: Any) -> np.ndarray:
        """A risk for each row, of an event of any cause. Higher is worse; it is the logarithm of a hazard ratio."""
        return self._predictions(X)[:, 0]

    def predict_survival(self, X: Any, times: Any) -> np.ndarray:
        """Each row's chance of having no event up to each of these times, with the shape (rows, times)."""
        scores = self._scores(X)
        return cast(Survival, self.forest_.outcome).survival(scores, times)

    def predict_interval(self, X: Any, times: Any, level: float = 0.95) -> np.ndarray:
        """The confidence intervals of `predict_survival`, with the shape (rows, times, 2).

        It needs a `formula` and `n_estimators=0`.
        """
        return self._risk_intervals(X, level, times)

    def predict_incidence(self, X: Any, times: Any) -> np.ndarray:
        """Each row's chance of an event of each cause up to each time, with the shape (rows, times, causes)."""
        scores = self._scores(X)
        return cast(Survival, self.forest_.outcome).incidence(scores, times)

    def predict_survival_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """As in scikit-survival: for each row a function of time, with the attributes `x`, `y` and `domain`.

        Calling one gives `predict_survival` at those times, also between the steps and past the domain. With
        `return_array`, the values at `unique_times_` instead, with the shape (rows, times).
        """
        scores = self._scores(X)
        return time_functions(cast(Survival, self.forest_.outcome), scores, is_survival=True, as_array=return_array)

    def predict_cumulative_hazard_function(self, X: Any, return_array: bool = False) -> np.ndarray:
        """The same for the cumulative hazard of any event, which is minus the logarithm of the survival."""
        scores = self._scores(X)
        return time_functions(cast(Survival, self.forest_.outcome), scores, is_survival=False, as_array=return_array)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's C-index: of the pairs of rows whose order is known, the share that `predict` puts in that order."""
        risks, forest = self.predict(X), self.forest_
        given = forest.kind.reader.from_python(y, checked=False, named=forest.outcome_columns.keys)
        labels = labels_under(replace(forest.rules, kind=self.outcome_kind), given.labels)
        if len(missing := labels.missing()) != len(risks) or missing.any():
            raise DataError("y needs a time and an event for each row of X.")
        weights = None if sample_weight is None else weights_of(sample_weight, len(risks))
        if weights is not None and (len(weights) != len(risks) or not (np.isfinite(weights) & (weights >= 0)).all()):
            raise DataError("sample_weight needs a number of at least 0 for each row of X.")
        return c_index(labels.amounts(), ~labels.classes().missing(), risks, weights)
