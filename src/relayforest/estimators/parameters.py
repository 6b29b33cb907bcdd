"""The classifier's parameters, and the settings, study and threads that they stand for."""

import os
from dataclasses import fields
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from relayforest import settings as presets
from relayforest.errors import SettingsError
from relayforest.estimators.inputs import TrainingSet, class_name, training_set
from relayforest.estimators.study_rows import under_study
from relayforest.forest.forest import Forest
from relayforest.protocol.folds import Design
from relayforest.protocol.study import NO_STUDY, Study
from relayforest.settings import DEFAULT_DELTA, Settings, is_whole
from relayforest.threads import Workers


class Parameters(BaseEstimator):
    """`RelayForestClassifier` says what each means. As scikit-learn asks, they are checked only when they are used."""

    def __init__(
        self,
        n_estimators: int | str | None = None,
        *,
        max_features: int | float | str | None = "sqrt",
        max_depth: int | None = None,
        min_samples_leaf: int | str = "auto",
        bootstrap: bool | str = "auto",
        max_samples: int | float | None = None,
        selector: str = "wh",
        node_bootstrap: bool = True,
        explore: float = 0.0,
        vote: str = "blend",
        contrast: float | str = "auto",
        refine: bool | int | str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        intervals: str = "bins",
        deflate: bool = True,
        label_rows: str = "all",
        label_floor: int | None = None,
        oblique: int = 0,
        order: str = "random",
        exact: bool | str = "auto",
        epsilon: float | None = None,
        delta: float = DEFAULT_DELTA,
        study: str | os.PathLike[str] | Study | None = None,
        validate: str | None = None,
        oob_score: bool = False,
        settled_share: float = 0.8,
        settled_confidence: float = 0.95,
        max_estimators: int = 2000,
        warm_start: bool = False,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.bootstrap = bootstrap
        self.max_samples = max_samples
        self.selector = selector
        self.node_bootstrap = node_bootstrap
        self.explore = explore
        self.vote = vote
        self.contrast = contrast
        self.refine = refine
        self.class_weight = class_weight
        self.intervals = intervals
        self.deflate = deflate
        self.label_rows = label_rows
        self.label_floor = label_floor
        self.oblique = oblique
        self.order = order
        self.exact = exact
        self.epsilon = epsilon
        self.delta = delta
        self.study = study
        self.validate = validate
        self.oob_score = oob_score
        self.settled_share = settled_share
        self.settled_confidence = settled_confidence
        self.max_estimators = max_estimators
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """The settings of "default", "classic", "bagging", "forest-ri" or "forest-rc", with these changes."""
        return cls(**presets.preset(name, **changes))


def start_of(model: Parameters) -> Forest | None:
    """The forest to which a fit adds its trees."""
    if not isinstance(model.warm_start, bool | np.bool_):
        raise SettingsError(f"warm_start must be True or False, not {model.warm_start!r}.")
    return getattr(model, "forest_", None) if model.warm_start else None


def settings_of(model: Parameters) -> Settings:
    values = {field.name: _plain(getattr(model, field.name)) for field in fields(Settings)}
    if isinstance(model.random_state, np.random.RandomState | np.random.Generator):
        values["random_state"] = None if start_of(model) else int.from_bytes(model.random_state.bytes(7), "little")
    if isinstance(model.class_weight, dict):
        values["class_weight"] = {class_name(label): _plain(weight) for label, weight in model.class_weight.items()}
    return Settings(**values)


def study_and_rows(model: Parameters, X: Any, y: Any, sites: Any, weights: Any, ids: Any) -> tuple[Study, TrainingSet]:
    if not isinstance(model.study, str | os.PathLike | Study | None):
        raise SettingsError(f"study must be the path of a study file, or None, not {model.study!r}.")
    study = NO_STUDY if model.study is None else model.study
    if not isinstance(study, Study):
        from relayforest.study.file import read_study  # with it comes Polars

        study = read_study(study)
    study = study.completed(validate=None if model.validate is None else Design.parse(str(model.validate)))
    data = training_set(X, y, sites, weights)
    return study, data if model.study is None and ids is None else under_study(data, study, ids)


def workers_of(model: Parameters) -> Workers:
    if model.n_jobs is not None and (model.n_jobs == 0 or not is_whole(model.n_jobs, -(2**31))):
        raise SettingsError(f"n_jobs must be a number of threads, -1 for every core, or None, not {model.n_jobs!r}.")
    return Workers(model.n_jobs)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
