"""The estimators' parameters, and the settings, study and threads that they stand for."""

import inspect
import os
import textwrap
from dataclasses import field, fields, make_dataclass
from typing import Any, TypeVar

import numpy as np

from relayforest.errors import SettingsError
from relayforest.forest.forest import Forest
from relayforest.outcomes import kind_named
from relayforest.outcomes.classes.labels import class_name
from relayforest.settings import DESCRIBED, Settings, is_whole
from relayforest.study.folds import ValidationScheme
from relayforest.study.study import NO_STUDY, Study
from relayforest.threads import Workers

Estimator = TypeVar("Estimator", bound=type)

# Those that shape no model, and so are no settings: each one's type, default and meaning.
_OTHERS = {
    "study": (
        str | os.PathLike | Study | None,
        None,
        "The path of a study file, with the columns and rules that the sites agreed on.",
    ),
    "validate": (
        str | None,
        None,
        "With 'leave-site-out' or 'kfold:5', also train without each site or fold in turn, and keep the metrics of "
        "the rows that were left out as `validation_`.",
    ),
    "warm_start": (bool, False, "Let `fit` keep the trees that it has, and add more up to `n_estimators`."),
    "n_jobs": (int | None, -1, "The number of threads; -1 is one for each core."),
}


def with_parameters(estimator: Estimator) -> Estimator:
    """Give the class an `__init__` with a parameter for each setting, and list them in its docstring."""
    has_classes = kind_named(estimator.outcome_kind).predicts_classes  # type: ignore[attr-defined]
    own = [one for one in fields(Settings) if has_classes or not DESCRIBED[one.name].classes_only]
    described = {one.name: (one.type, one.default, DESCRIBED[one.name].help) for one in own} | _OTHERS
    listed = [
        (name, kind, field(default=default, kw_only=name != "n_estimators"))
        for name, (kind, default, _) in described.items()
    ]
    estimator.__init__ = make_dataclass(estimator.__name__, listed).__init__  # type: ignore[misc]
    entries = "".join(
        f"{name} : {getattr(kind, '__name__', kind)}, default={default!r}\n"
        + textwrap.indent(textwrap.fill(text, 110), "    ")
        + "\n"
        for name, (kind, default, text) in described.items()
    )
    sections = f"Parameters\n----------\n{entries}\nAttributes\n"
    estimator.__doc__ = inspect.cleandoc(estimator.__doc__ or "").replace("Attributes\n", sections)
    return estimator


def start_of(model: Any) -> Forest | None:
    """The forest to which a fit adds its trees."""
    if not isinstance(model.warm_start, bool | np.bool_):
        raise SettingsError(f"warm_start must be True or False, not {model.warm_start!r}.")
    return getattr(model, "forest_", None) if model.warm_start else None


def settings_of(model: Any) -> Settings:
    values = {name: _plain(getattr(model, name)) for name in DESCRIBED if hasattr(model, name)}
    if isinstance(model.random_state, np.random.RandomState | np.random.Generator):
        values["random_state"] = None if start_of(model) else int.from_bytes(model.random_state.bytes(7), "little")
    if isinstance(weights := values.get("class_weight"), dict):
        values["class_weight"] = {class_name(label): _plain(weight) for label, weight in weights.items()}
    if values.get("positive") is not None:
        values["positive"] = class_name(model.positive)
    return Settings(**values)


def study_of(model: Any) -> Study:
    if not isinstance(model.study, str | os.PathLike | Study | None):
        raise SettingsError(f"study must be the path of a study file, or None, not {model.study!r}.")
    study = NO_STUDY if model.study is None else model.study
    if not isinstance(study, Study):
        from relayforest.study.file import read_study  # with it comes Polars

        study = read_study(study)
    return study.completed(validate=None if model.validate is None else ValidationScheme.parse(str(model.validate)))


def workers_of(model: Any) -> Workers:
    if model.n_jobs is not None and (model.n_jobs == 0 or not is_whole(model.n_jobs, -(2**31))):
        raise SettingsError(f"n_jobs must be a number of threads, -1 for every core, or None, not {model.n_jobs!r}.")
    return Workers(model.n_jobs)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
