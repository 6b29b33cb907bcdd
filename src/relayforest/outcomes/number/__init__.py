"""A number, such as a dose."""

from typing import TYPE_CHECKING

from relayforest.outcomes.kind import OutcomeKind, Parts, Role

if TYPE_CHECKING:
    from relayforest.data.schema import Schema


class NumberKind(OutcomeKind):
    name, estimator = "number", ("regressor", "RelayForestRegressor")
    roles = (Role("target", "number", "The outcome, if it is a number, such as a dose."),)
    parts = Parts("NumberReader", "Number", "NumberOutputs", "NumberEvaluator", "NumberMetrics")
    options, predicts_risks, is_ratio = ("level",), False, False
    predicts, prediction = "a number", "prediction"
    regression, coefficients, ratio = "linear regression", "slopes", "Slope"

    def subject(self, schema: "Schema") -> str:
        return f"the number {schema.label!r}"
