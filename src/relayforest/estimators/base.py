"""What the three estimators share: fitting, the model's file, its export and its explanations."""

import os
import warnings
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from relayforest.data.frames import column_names
from relayforest.data.table import Table
from relayforest.diagnostics.importances import importances
from relayforest.diagnostics.sections import OUT_OF_BAG, OutOfBag, score_of
from relayforest.estimators.inputs import TrainingSet, matched_rows
from relayforest.estimators.parameters import settings_of, start_of, study_of, workers_of
from relayforest.estimators.study_rows import harmonised, rows_to_fit
from relayforest.evaluation.results import VALIDATION, Evaluation
from relayforest.export.coding import coded_rows
from relayforest.forest.explain import DEFAULT_WALKS
from relayforest.forest.file import write_forest
from relayforest.forest.forest import Forest
from relayforest.forest.reading import refuse_other_units
from relayforest.protocol.jobs.costs import with_study
from relayforest.runtime.local import train
from relayforest.trees.route import leaves

if TYPE_CHECKING:
    import shap


class RelayForest(BaseEstimator):
    outcome_kind: ClassVar[str]
    study: Any
    forest_: Forest

    # With metadata routing on, these reach `fit` without a call of `set_fit_request`.
    __metadata_request__fit: ClassVar = {"sites": True, "ids": True}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sites: Any = None, ids: Any = None) -> Self:
        """Train on an array or a data frame, and return the model.

        `sites` names the site of each row, and all are simulated on this machine. Without it, the rows are one site.
        `ids` names the person of each row, so that one person's rows are protected together and stay in one fold.
        """
        settings, study, start = settings_of(self), study_of(self), start_of(self)
        data = rows_to_fit(X, y, sites, sample_weight, ids, self.outcome_kind, study, self.study is not None)
        settings, workers = study.resolve(settings), workers_of(self)
        parts = data.by_site(study.largest_weight)
        forest = train(parts, settings, data.given, workers, design=study.validate, start=start)
        return self._adopt(forest if self.study is None else with_study(forest, study), data)

    @property
    def validation_(self) -> Evaluation:
        """After a fit with `validate`, the metrics of the rows that were left out, as `overall` and `by_site`."""
        if not self.__sklearn_is_fitted__() or (found := self.forest_.section(VALIDATION, Evaluation)) is None:
            raise AttributeError("validation_ comes of a fit with validate='leave-site-out' or 'kfold:5'.")
        return found

    @property
    def feature_importances_(self) -> np.ndarray:
        """Permutation importances: how much the model changes when a feature's values are replaced at random.

        With fitted votes they are read off the model, on made-up rows; a central forest measures them out of bag. They
        add up to 1, unless all are 0. `relayforest describe` says what those of a model mean.
        """
        check_is_fitted(self)
        return importances(self.forest_)

    def harmonise(self, X: Any, sites: Any) -> Any:
        """The sites' rows as a data frame in the study's names, codes and units, which is how `predict` takes them.

        `sites` names the site of each row, or is the name of one site.
        """
        check_is_fitted(self)
        return harmonised(X, sites, self.forest_.rules)

    def apply(self, X: Any) -> np.ndarray:
        """The number of the leaf that each row reaches in each tree, with the shape (rows, trees)."""
        rows = self._rows(X)
        return leaves(self.forest_.trees, self.forest_.bin(rows, workers_of(self))).T.astype(np.intp, order="C")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `load` and the command line read."""
        check_is_fitted(self)
        write_forest(self.forest_, path)

    def export(
        self, path: str | os.PathLike[str], *, level: float | None = None, times: Any = None, allow_exact: bool = False
    ) -> None:
        """Write the model as a calculator if `path` ends in .html or .htm, and else for ONNX, with the extra `onnx`.

        `level` is the share of rows that a number's interval covers, and `times` are those at which to give survival.
        A calculator that the privacy guarantee does not cover needs `allow_exact`.
        """
        from relayforest.report.calculator import is_calculator

        check_is_fitted(self)
        if is_calculator(path):
            from relayforest.report.calculator.page import write_calculator

            write_calculator(self.forest_, path, level, times, allow_exact=allow_exact)
        else:
            from relayforest.export.graph import write_onnx

            write_onnx(self.forest_, path, level, times)

    def onnx_input(self, X: Any) -> np.ndarray:
        """The rows as the ONNX file takes them: a float64 matrix in the model's order of columns, with coded levels."""
        rows = self._rows(X)
        return coded_rows(self.forest_, rows)

    def explain(self, X: Any, background: Any, *, walks: int = DEFAULT_WALKS) -> "shap.Explanation":
        """Each feature's effect on each row's prediction, compared with the rows of `background`: its Shapley value.

        The values add up with `base_values` to the prediction, which for classes is `predict_proba`. They are
        estimated from `walks` random orders of the features, so more are slower and more precise. Needs the extra
        `explain`.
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
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags

    def _adopt(self, forest: Forest, data: TrainingSet | None = None) -> Self:
        self.forest_, self.n_sites_ = forest, forest.n_sites
        self.n_features_in_, self.n_estimators_ = len(forest.schema.features), forest.n_trees
        for name in "feature_names_in_", "out_of_bag_", "oob_score_", "oob_score_by_site_":
            self.__dict__.pop(name, None)
        if found := forest.section(OUT_OF_BAG, OutOfBag):
            self.out_of_bag_, self.oob_score_ = found, score_of(found.evaluation.overall)
            self.oob_score_by_site_ = {site: score_of(own) for site, own in found.evaluation.by_site.items()}
        if forest.schema.named:
            self.feature_names_in_ = np.array(forest.schema.names, dtype=object)
        return self

    def _rows(self, X: Any, source: str = "X") -> Table | np.ndarray:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow beside a prediction for one row
            check_is_fitted(self)
        schema, name = self.forest_.schema, type(self).__name__
        rows = matched_rows(X, schema, source, self.forest_.rules, name)
        if isinstance(rows, Table):
            refuse_other_units(self.forest_, rows)
        has_names = type(X) is not np.ndarray and column_names(X) is not None
        if has_names != schema.named and (has_names or not self.forest_.rules):
            has, fitted = ("has", "without") if has_names else ("does not have valid", "with")
            text = f"{source} {has} feature names, but {name} was fitted {fitted} feature names"
            warnings.warn(f"{text}. Its columns are taken in their order.", UserWarning, stacklevel=3)
        return rows

    def _scores(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.forest_.scores(rows, workers_of(self))

    def _risk_intervals(self, X: Any, level: float, times: Any = None) -> np.ndarray:
        rows = self._rows(X)
        outputs: Any = self.forest_.risk_outputs(level, times)
        return outputs.interval(self.forest_.predicted(rows, workers_of(self), with_errors=True))

    def _predictions(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.forest_.predict(rows, workers_of(self))
