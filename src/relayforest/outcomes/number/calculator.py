"""What the calculator needs to go from a score to a number and its interval."""

import math
from typing import Any

from relayforest.data.units import SHARE
from relayforest.errors import printable
from relayforest.outcomes.calculator import Described
from relayforest.outcomes.number.outputs import NumberOutputs

_INTERVAL = (
    "The range is a prediction interval. It is as wide for one patient as for another, unless it meets a limit of "
    "the study, and its share holds for people like those in training taken together."
)


def described(forest: Any, outputs: NumberOutputs) -> Described:
    outcome, label = outputs.outcome, outputs.schema.label
    data = {
        "label": printable(label),
        "unit": "" if outcome.unit == SHARE else printable(outcome.unit),
        "center": outcome.center,
        "scale": outcome.scale,
        "allowed": [end if math.isfinite(end) else None for end in outcome.allowed or (-math.inf, math.inf)],
        "level": float(outputs.level),
        "margin": outcome.margin(outputs.level),
    }
    return Described(f"Prediction of “{label}”{outcome.unit_phrase}", [_INTERVAL], data)
