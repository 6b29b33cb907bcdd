"""The scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from relayforest import settings
from relayforest.data.class_names import class_positions
from relayforest.diagnostics.stability import settled_rows
from relayforest.diagnostics.voters import Voters
from relayforest.errors import DataError, notice
from relayforest.estimators.base import RelayForest
from relayforest.estimators.inputs import TrainingSet
from relayforest.estimators.parameters import start_of, with_parameters, workers_of
from relayforest.forest.forest import Forest
from relayforest.outcomes.classes.labels import class_name, python_labels


@with_parameters
class RelayForestClassifier(ClassifierMixin, RelayForest):
    """A forest that predicts a class, trained on the rows of one or more sites.

    With several sites it is differentially private, unless `exact=True`. With one it is an ordinary random forest.

    Attributes
    ----------
    classes_ : ndarray
        The classes, in the order of `predict_proba`'s columns. A private model lacks any that no site has enough rows
        to name.
    n_features_in_, feature_names_in_
        The number of features, and their names if `X` had any.
    n_sites_, n_estimators_ : int
        The number of sites that took part, and that of the trees.
    oob_score_, oob_score_by_site_, out_of_bag_ : float, dict, OutOfBag
        With `oob_score=True`: the accuracy on rows that the model was not fitted to, that of each site, and all
        other metrics.
    forest_ : Forest
        The trained model. `forest_.coefficients` lists those of its regression, with intervals if it has a `formula`.
    """

    outcome_kind = "classes"
    classes_: np.ndarray

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """An untrained model with the settings of "default", "classic", "bagging", "forest-ri" or "forest-rc".

        Keyword arguments change them. All but the first train without noise.
        """
        return cls(**settings.preset(name, **changes))

    def predict_proba(self, X: Any) -> np.ndarray:
        """A probability for each row and each of `classes_`."""
        return self._predictions(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row, unless `relayforest calibrate --threshold` has set another rule."""
        positions = self._positions(X)
        return self.classes_[positions]

    def predict_interval(self, X: Any, level: float = 0.95) -> np.ndarray:
        """The confidence interval of each row's risk of the positive class, with the shape (rows, 2).

        It needs a `formula` and `n_estimators=0`.
        """
        return self._risk_intervals(X, level)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, which is minus infinity where that is 0."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. If a study maps the labels, `y` has them as they were given to `fit`."""
        predicted, truth = self._positions(X), _true_positions(y, self.forest_)
        return float(accuracy_score(truth, predicted, sample_weight=sample_weight))

    def predict_settled(self, X: Any, confidence: float | None = None) -> np.ndarray:
        """For each row, whether its class would stay if other trees had been grown. That does not make it right.

        With counted votes it is a test against a forest of endlessly many trees; with fitted votes, a rule of thumb.
        `confidence` is by default the `settled_confidence` of the fit.
        """
        rows, workers = self._rows(X), workers_of(self)
        binned = self.forest_.bin(rows, workers)
        return settled_rows(self.forest_, Voters(binned, workers), self.forest_.scores(binned, workers), confidence)

    def _positions(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.forest_.predict_classes(rows, workers_of(self))

    def _adopt(self, forest: Forest, data: TrainingSet | None = None) -> Self:
        if data is None:
            self.classes_ = forest.schema.typed_classes()
        elif start_of(self) is None:  # in the labels' own type
            kept = set(forest.schema.classes)
            self.classes_ = data.classes[[name in kept for name in data.given.classes or map(class_name, data.classes)]]
            if self.classes_.dtype.kind == "U":  # its width must not tell of a class that the model leaves out
                self.classes_ = np.array(self.classes_.tolist())
        return super()._adopt(forest)


def _true_positions(y: Any, forest: Forest) -> np.ndarray:
    """Each label's position among a model's classes, or -1."""
    labels, rule = python_labels(y)[0], forest.rules.label_rule
    if labels.missing().any():
        raise DataError("y has missing labels. Fill them in, or leave those rows out.")
    positions = class_positions(rule.apply(labels, "y").as_levels() if rule else labels, forest.schema.classes)
    if (positions < 0).all():
        notice("No label of y is one of the model's classes. Code them as in training.")
    return positions
