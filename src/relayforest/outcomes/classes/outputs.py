"""A predicted class, and the probability of each."""

from typing import Any

from relayforest.outcomes.outputs import Outputs, Predicted


class ClassOutputs(Outputs):
    """Those in ONNX come from the forest, which also knows counted votes, class weights and a threshold."""

    def columns(self, predicted: Predicted) -> dict[str, Any]:
        import polars as pl  # which a prediction in Python does not wait for

        probabilities = {
            f"p_{name}": column for name, column in zip(predicted.classes, predicted.values.T, strict=True)
        }
        return {"prediction": pl.Series(predicted.classes).gather(predicted.decided), **probabilities}

    @property
    def effect_title(self) -> str:
        classes, positive = self.schema.classes, 1 if self.schema.positive is None else self.schema.positive
        return f"risk of “{classes[positive]}”" if len(classes) == 2 else "probability of a class"
