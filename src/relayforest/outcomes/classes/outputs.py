"""A predicted class, and the probability of each."""

from typing import Any

import numpy as np

from relayforest.outcomes.model import bounded
from relayforest.outcomes.outputs import Outputs, Predicted


class ClassOutputs(Outputs):
    """Those in ONNX come from the forest, which also knows counted votes, class weights and a threshold."""

    def columns(self, predicted: Predicted) -> dict[str, Any]:
        import polars as pl  # which a prediction in Python does not wait for

        probabilities = {
            f"p_{name}": column for name, column in zip(predicted.classes, predicted.values.T, strict=True)
        }
        columns = {"prediction": pl.Series(predicted.classes).gather(predicted.decided), **probabilities}
        return (
            columns | dict(zip(("lower", "upper"), self.interval(predicted).T, strict=True))
            if predicted.errors
            else columns
        )

    def interval(self, predicted: Predicted) -> np.ndarray:
        """Of the positive class's risk, from that of its log odds. The shape is (rows, 2)."""
        assert predicted.errors is not None
        reach = self.z * np.sqrt(predicted.errors.variance(np.ones((1, len(predicted.values), 1))))
        own, other = predicted.values.T[:: 1 if self.schema.positive == 0 else -1, :, None]
        return own / (own + other * np.exp(bounded(reach[:, None] * np.array([1, -1]))))

    def from_score(self, name: str) -> str:
        return f"The {self.effect_title} is 1 / (1 + exp(-{name}))."

    @property
    def effect_title(self) -> str:
        classes, positive = self.schema.classes, 1 if self.schema.positive is None else self.schema.positive
        return f"risk of “{classes[positive]}”" if len(classes) == 2 else "probability of a class"
