"""The scikit-learn classifier."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from relayforest.diagnostics.importances import split_importances
from relayforest.diagnostics.sections import OUT_OF_BAG, OutOfBag
from relayforest.diagnostics.stability import settled_rows
from relayforest.diagnostics.voters import Voters
from relayforest.estimators.inputs import matched_rows, true_positions
from relayforest.estimators.parameters import Parameters, settings_of, start_of, study_and_rows, workers_of
from relayforest.export.coding import coded_rows
from relayforest.forest.explain import DEFAULT_WALKS
from relayforest.forest.file import read_forest, write_forest
from relayforest.forest.forest import Forest
from relayforest.metrics.evaluation import VALIDATION, Evaluation
from relayforest.protocol.study import Study
from relayforest.runtime.local import train
from relayforest.tables.table import Table
from relayforest.trees.route import leaves

if TYPE_CHECKING:
    import shap


class RelayForestClassifier(ClassifierMixin, Parameters):
    """A random forest whose trees are passed from site to site. Without `sites` it is a central forest.

    Parameters
    ----------
    n_estimators : int or "auto", default=None
        The number of trees; None means 100. "auto" grows until `settled_share` of the out-of-bag predictions are
        settled.
    max_features : "sqrt", "log2", int, float or None, default="sqrt"
        The candidates at a node: a rule, a number, a share of the columns, or all.
    max_depth : int, default=None
        The most splits from the root to a leaf.
    min_samples_leaf : "auto" or int, default="auto"
        The floor: the fewest of its own rows that a site describes by a split or a label. "auto" is 1 with one site
        and 3 with several.
    bootstrap : "auto" or bool, default="auto"
        Whether a site grows a tree on a bootstrap sample of its rows. "auto" is on with one site, with unequal
        weights, with `max_samples`, and where out-of-bag votes are needed.
    max_samples : int or float, default=None
        The size of that sample: a number of rows, or a share of the site's.
    selector : "wh" or "gini", default="wh"
        Choose a node's feature by the Wilson-Hilferty score of a chi-square test, or by Gini gain.
    node_bootstrap : bool, default=True
        Choose the split of a node with over a tenth of the site's rows on a second bootstrap.
    explore : float, default=0
        The chance that a node takes a random candidate.
    vote : "blend", "share", "count" or "pooled", default="blend"
        What a leaf's vote is made from; docs/method.md has each.
    contrast : "auto" or float, default="auto"
        With `vote="blend"`, the part of its surroundings' class shares that is taken from a leaf's own, to undo the
        blur of the floor. "auto" is 0.65 with several sites, and less for a rare outcome.
    refine : "auto", bool or int, default="auto"
        Grow the leaves on which sites disagree in further passes: at most this many, or 5.
    class_weight : dict or "balanced", default=None
        Scales each class's votes. "balanced" goes by the class counts of the whole federation.
    intervals : "bins" or "values", default="bins"
        Whether the selector takes a node's mean and deviation on bin numbers or on the values that they stand for.
    deflate : bool, default=True
        Divide a resample's chi-square by one plus the bootstraps behind it.
    label_rows : "all" or "bag", default="all"
        The rows that label a tree's leaves.
    label_floor : int, default=None
        A floor for labels that differs from that of splits.
    oblique : int, default=0
        Split on random linear combinations of this many features. Needs `selector="gini"`.
    order : "random" or "fixed", default="random"
        Whether each tree draws its own order of the sites.
    epsilon : float, default=None
        Train under differential privacy with this budget; docs/privacy.md has the guarantee. Of the settings above it
        goes only with `n_estimators`, `max_depth` and `class_weight`. Its noise never follows `random_state`.
    delta : float, default=1e-6
        The budget's second part. Keep it well under one over the number of rows.
    study : path or Study, default=None
        A study file, with the agreed columns and their rules. docs/study.md has its keys.
    validate : "leave-site-out" or "kfold:5", default=None
        Train again without each fold, and keep the figures on the held-out rows as `validation_`.
    oob_score : bool, default=False
        Score the model on the rows that each tree's bag left out; docs/diagnostics.md has the figures.
    settled_share : float, default=0.8
        The share of predictions that `n_estimators="auto"` wants settled.
    settled_confidence : float, default=0.95
        A prediction that more trees would change is called settled with probability at most one minus this.
    max_estimators : int, default=2000
        The most trees that `n_estimators="auto"` grows.
    warm_start : bool, default=False
        Let `fit` keep the trees, columns, bins and classes that it has, and add trees up to `n_estimators`.
    random_state : int, RandomState or Generator, default=None
        One seed gives one model, whatever the threads or the order in which sites are listed.
    n_jobs : int, default=-1
        Threads; -1 is one for each core.

    Attributes
    ----------
    classes_ : ndarray
        The classes, in the order of `predict_proba`'s columns.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    n_sites_ : int
        The sites that took part.
    validation_ : Evaluation
        With `validate`: the figures `overall` and `by_site`.
    n_estimators_ : int
        The trees that were grown.
    feature_importances_ : ndarray
        From the splits near the top of the trees. They add up to 1.
    oob_score_, oob_score_by_site_, out_of_bag_ : float, dict, OutOfBag
        With `oob_score=True`: the out-of-bag accuracy, that of each site, and all other figures.
    forest_ : Forest
        The schema and the trees.
    """

    classes_: np.ndarray

    # With metadata routing on, these reach `fit` without a call of `set_fit_request`.
    __metadata_request__fit: ClassVar = {"sites": True, "ids": True}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None, ids: Any = None) -> Self:
        """Train on an array or data frame. `sites` names the site of each row; rows with one of `ids` share a fold."""
        settings, (study, data) = settings_of(self), study_and_rows(self, X, y, sites, sample_weight, ids)
        settings, start = study.resolve(settings), start_of(self)
        classes = data.classes if start is None else self.classes_
        self._adopt(train(data.by_site(), settings, data.given, workers_of(self), design=study.validate, start=start))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """A probability for each row and each of `classes_`."""
        rows = self._rows(X)
        return self.forest_.probabilities(rows, workers_of(self))

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[self.forest_.decide(probabilities)]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`: minus infinity for a class with no vote."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. If a study maps the labels, `y` has them as they were given to `fit`."""
        probabilities, forest = self.predict_proba(X), self.forest_
        truth = true_positions(y, forest.schema, forest.rules)
        return float(accuracy_score(truth, forest.decide(probabilities), sample_weight=sample_weight))

    @property
    def validation_(self) -> Evaluation:
        if not self.__sklearn_is_fitted__() or (found := self.forest_.section(VALIDATION, Evaluation)) is None:
            raise AttributeError("validation_ comes of a fit with validate='leave-site-out' or 'kfold:5'.")
        return found

    def predict_settled(self, X: Any, confidence: float | None = None) -> np.ndarray:
        """For each row, whether more trees would leave its prediction as it is. That does not make it right.

        `confidence` is by default the `settled_confidence` of the fit.
        """
        rows, workers = self._rows(X), workers_of(self)
        binned = self.forest_.bin(rows, workers)
        return settled_rows(
            self.forest_, Voters(binned, workers), self.forest_.vote_totals(binned, workers), confidence
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        check_is_fitted(self)
        return split_importances(self.forest_)

    def apply(self, X: Any) -> np.ndarray:
        """The number of the leaf that each row reaches in each tree, with the shape (rows, trees)."""
        rows = self._rows(X)
        return leaves(self.forest_.trees, self.forest_.bin(rows, workers_of(self))).T.astype(np.intp, order="C")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `load` and the command line read."""
        check_is_fitted(self)
        write_forest(self.forest_, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the model as an ONNX file. Needs the extra `onnx`."""
        from relayforest.export.graph import write_onnx

        check_is_fitted(self)
        write_onnx(self.forest_, path)

    def onnx_input(self, X: Any) -> np.ndarray:
        """X as the exported model takes it: float64, in the model's order, with levels as codes."""
        rows = self._rows(X)
        return coded_rows(self.forest_, rows)

    def explain(self, X: Any, background: Any, *, walks: int = DEFAULT_WALKS) -> "shap.Explanation":
        """Each feature's effect on each row's probabilities, against the rows of `background`.

        The values have the shape (rows, features, classes), and add up with `base_values` to `predict_proba`. More
        `walks` make them more precise. Needs the extra `explain`.
        """
        from relayforest.export.explanation import explanation

        rows, background = self._rows(X), self._rows(background, "background")
        return explanation(self.forest_, rows, background, walks, workers_of(self))

    def _repr_html_(self) -> str:
        return self._repr_mimebundle_()["text/html"]

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """What a notebook shows: scikit-learn's diagram before fitting, and a summary after."""
        from relayforest.report.model import notebook_summary  # loads the templates' engine

        html = notebook_summary(self.forest_) if self.__sklearn_is_fitted__() else estimator_html_repr(self)
        return {"text/plain": repr(self), "text/html": str(html)}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _adopt(self, forest: Forest) -> Self:
        self.forest_, self.n_sites_ = forest, forest.n_sites
        self.classes_, self.n_features_in_ = forest.schema.typed_classes(), len(forest.schema.features)
        self.n_estimators_ = len(forest.trees)
        for name in "feature_names_in_", "out_of_bag_", "oob_score_", "oob_score_by_site_":
            self.__dict__.pop(name, None)
        if figures := forest.section(OUT_OF_BAG, OutOfBag):
            self.out_of_bag_, self.oob_score_ = figures, figures.evaluation.overall.accuracy.value
            self.oob_score_by_site_ = {site: own.accuracy.value for site, own in figures.evaluation.by_site.items()}
        if forest.schema.named:
            self.feature_names_in_ = np.array(forest.schema.names, dtype=object)
        return self

    def _rows(self, X: Any, source: str = "X") -> Table | np.ndarray:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow beside a prediction for one row
            check_is_fitted(self)
        return matched_rows(X, self.forest_.schema, source, self.forest_.rules)


def load(path: str | os.PathLike[str]) -> RelayForestClassifier:
    """The classifier in a model file."""
    forest = read_forest(path)
    study = Study(forest.rules) if forest.rules else None  # so that a clone reads tables as the model does
    return RelayForestClassifier(**asdict(forest.settings), study=study)._adopt(forest)
