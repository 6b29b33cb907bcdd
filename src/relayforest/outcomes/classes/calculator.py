"""What the calculator needs to go from scores to the probability of each class."""

from typing import Any

from relayforest.errors import printable
from relayforest.outcomes.calculator import Described
from relayforest.outcomes.model import LARGEST_SCORE
from relayforest.outcomes.outputs import Outputs

_WEIGHTED = (
    "The classes were given weights, which move the result away from how often each occurs. So it is a score, and "
    "not a share of people."
)


def described(forest: Any, outputs: Outputs) -> Described:
    classes, label, calibration = forest.schema.classes, forest.schema.label, forest.calibration
    positive = (1 if forest.positive is None else forest.positive) if len(classes) == 2 else None
    is_weighted = calibration is None and len(set(forest.class_scale.tolist())) > 1
    data = {
        "label": printable(label),
        "classes": list(map(printable, classes)),
        "positive": positive,
        "isWeighted": is_weighted,
        "largestScore": LARGEST_SCORE,
        "prior": None if forest.has_fitted_votes else forest.prior.tolist(),
        "classScale": forest.class_scale.tolist(),
        "power": forest.power,
        "calibration": calibration
        and {name: getattr(calibration, name) for name in ("smoothing", "slope", "intercepts", "threshold")},
    }
    is_one_chance = positive is not None and not is_weighted
    title = f"Chance that “{label}” is “{classes[positive]}”" if is_one_chance else f"Prediction of “{label}”"
    return Described(title, [_WEIGHTED] * is_weighted, data)
