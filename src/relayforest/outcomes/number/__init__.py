"""A number, such as a dose."""

from relayforest.outcomes.kind import OutcomeKind, Role


class NumberKind(OutcomeKind):
    name, estimator = "number", ("regressor", "RelayForestRegressor")
    roles = (Role("target", "number", "The outcome, if it is a number, such as a dose."),)
    options, predicts_risks, is_ratio = ("level",), False, False
    predicts, prediction = "a number", "prediction"
    regression, coefficients, ratio = "linear regression", "slopes", "Slope"

    def subject(self, names: list[str], n_classes: int) -> str:
        return f"the number {names[0]!r}"
