"""From a model's file to its estimator."""

import inspect
import os
from dataclasses import asdict
from typing import Any

import relayforest
from relayforest.forest.file import read_forest
from relayforest.study.study import Study


def load(path: str | os.PathLike[str]) -> Any:
    """The classifier, regressor or survival model in a file that `save` or `relayforest train` wrote."""
    forest = read_forest(path)
    kind, settings = getattr(relayforest, forest.kind.estimator[1]), asdict(forest.settings)
    if forest.record and forest.is_private:
        settings["random_state"] = None  # it was drawn, and would make a clone's noise follow a seed
    settings["study"] = Study(forest.rules) if forest.rules else None  # so that a clone reads tables as the model does
    parameters = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in settings.items() if name in parameters})._adopt(forest)
