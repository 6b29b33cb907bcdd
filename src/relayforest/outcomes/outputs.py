"""What a model gives for each row: the columns of `predict`, the outputs of an ONNX file, and the effect to draw."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from relayforest.data.names import match_names
from relayforest.data.schema import Schema
from relayforest.errors import ExportError, SettingsError

if TYPE_CHECKING:  # it needs the extra `onnx`
    from relayforest.onnx_graph import Graph


class ScoreErrors(NamedTuple):
    """What is uncertain in a formula's predictions. Each array begins with an axis for the linear scores."""

    of_terms: np.ndarray  # for each row, the variance of what the terms add
    crossed: np.ndarray  # its covariance with each intercept: (rows, intercepts)
    of_intercepts: np.ndarray  # their own covariance

    def variance(self, slopes: np.ndarray) -> np.ndarray:
        """Of a function with these slopes in the intercepts, with the shape (scores, rows, intercepts).

        Its slope in what the terms add is their sum, since each intercept adds to that.
        """
        whole = slopes.sum(axis=2)
        own = (slopes * (slopes @ self.of_intercepts + 2 * whole[:, :, None] * self.crossed)).sum(axis=2)
        return (own + whole**2 * self.of_terms).sum(axis=0).clip(0)


class Predicted(NamedTuple):
    """What a model makes of some rows."""

    outcome: Any  # its `Outcome`
    classes: tuple[str, ...]
    scores: np.ndarray
    values: np.ndarray  # as `Forest.predict` gives them
    decided: np.ndarray  # the column of `values` that each row is assigned to
    errors: ScoreErrors | None = None  # if an interval of a risk is asked for

    def by_class(self, values: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """From a column for each of the model's classes to one for each of these, with 0 for those that it lacks."""
        if tuple(classes) == self.classes:
            return values
        return np.pad(values, ((0, 0), (0, 1))).take(match_names(classes, self.classes), axis=1)


class Outputs:
    """By default a model gives one number. `horizons` are a study's, and `level` and `times` the user's choice.

    A choice that is not valid raises SettingsError here, before any row is read.
    """

    def __init__(self, outcome: Any, schema: Schema, horizons: Sequence[float], level: Any, times: Any) -> None:
        self.outcome, self.schema, self.horizons, self.level, self.times = outcome, schema, horizons, level, times
        self.check()

    def check(self) -> None:
        pass

    @property
    def z(self) -> float:
        """The standard errors that an interval at the `level` reaches on either side."""
        return NormalDist().inv_cdf(0.5 + checked_level(self.level) / 2)

    def columns(self, predicted: Predicted) -> dict[str, Any]:
        return {"prediction": predicted.values[:, 0]}

    def add_to(self, graph: "Graph", scores: str) -> None:
        """The ONNX outputs, from the node that has the scores."""
        raise ExportError("This kind of outcome has no form in ONNX.")

    def effect(self, predicted: Predicted) -> np.ndarray:
        """What a plot of a feature's effect shows."""
        return predicted.values

    @property
    def effect_title(self) -> str:
        return f"value of “{self.schema.label}”{self.outcome.unit_phrase}"

    def from_score(self, name: str) -> str:
        """How the prediction follows from a regression's score, which is called `name`."""
        return f"The prediction is the {name}{self.outcome.unit_phrase}."

    def baseline(self) -> dict[str, list[float]]:
        """The columns of a table that the equation needs beside its coefficients, if it needs one."""
        return {}

    def method(self, is_exact: bool, is_used: np.ndarray) -> list[str]:
        """Sentences of a methods paragraph. `is_used` tells for each score whether any feature moves it."""
        return []


def checked_level(level: Any) -> float:
    if isinstance(level, bool) or not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise SettingsError(f"level must be a share above 0 and under 1, such as 0.9, not {level!r}.")
    return float(level)
