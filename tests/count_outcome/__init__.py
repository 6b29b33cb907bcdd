"""A fourth kind of outcome, made by the recipe in docs/architecture.md: a count, under Poisson's loss."""

from relayforest.outcomes.kind import OutcomeKind, Role


class CountKind(OutcomeKind):
    name = "count"
    roles = (Role("count", "number", "The outcome, if it is a count."),)
    predicts_risks = False
    predicts, prediction = "a count", "expected count"
    regression, coefficients, ratio = "Poisson regression", "log rate ratios", "Rate ratio"
