"""The time to an event, perhaps of competing causes."""

from relayforest.errors import counted
from relayforest.limits import MAX_CAUSES
from relayforest.outcomes.kind import Codes, OutcomeKind, Role

CENSORED = "0"
EVENTS = Codes(
    {"no": "0", "yes": "1", "false": "0", "true": "1"} | {str(code): str(code) for code in range(MAX_CAUSES + 1)},
    CENSORED,
    f"0 (or no, false) for censored, 1 (or yes, true) for the event, and 2 to {MAX_CAUSES} for other causes",
)


class SurvivalKind(OutcomeKind):
    name, estimator = "survival", ("survival", "RelayForestSurvival")
    roles = (
        Role("time", "number", "The time to an event or to the end of follow-up. Needs --event."),
        Role("event", "text", "How follow-up ended: 0 is censored, and 1, 2, ... are causes.", EVENTS),
    )
    options, implied_classes = ("times",), ("1",)
    predicts, prediction, category, categories = "a time to an event", "risk", "cause", "causes"
    regression, coefficients, ratio = "Cox regression", "log hazard ratios", "Hazard ratio"

    def subject(self, names: list[str], n_classes: int) -> str:
        causes = f" ({n_classes} competing causes)" * (n_classes > 1)
        return f"the time {names[0]!r} to the event {names[-1]!r}{causes}"

    def regression_of(self, n_classes: int) -> str:
        return "cause-specific " * (n_classes > 1) + self.regression

    def sample_size(self, count: int, about: str, n_classes: int) -> str:
        return about + counted(count, "event")
