"""What is given beside a prediction: the interval round a number, or survival at some times."""

from typing import Any, NamedTuple, Self

import numpy as np

from relayforest.errors import SettingsError, notice
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_PREDICTED_TIMES
from relayforest.outcomes import Number, Survival
from relayforest.outcomes.survival import checked_times

_PREDICTS = {"classes": "a class", "number": "a number", "survival": "a time to an event"}


class Outputs(NamedTuple):
    level: float  # the share of rows that an interval covers
    times: np.ndarray

    @classmethod
    def checked(cls, forest: Forest, level: float | None = None, times: Any = None) -> Self:
        """Raises SettingsError for a choice that the model has no use for."""
        kind, outcome = forest.schema.outcome, forest.outcome
        for name, value, needed in ("A level (--level) is", level, "number"), ("Times (--at) are", times, "survival"):
            if value is not None and kind != needed:
                raise SettingsError(f"{name} for a model of {_PREDICTS[needed]}. This one predicts {_PREDICTS[kind]}.")
        chosen = cls(0.9 if level is None else level, checked_times([] if times is None else times))
        if len(chosen.times) > MAX_PREDICTED_TIMES:
            raise SettingsError(f"Give at most {MAX_PREDICTED_TIMES:,} times, not {len(chosen.times):,}.")
        if isinstance(outcome, Number):
            outcome.interval(np.zeros((0, 1)), chosen.level)  # a bad level is refused before any row is read
        if isinstance(outcome, Survival) and (chosen.times > (end := outcome.times[-1])).any():
            notice(f"The model's follow-up ends at about {end:.4g}, so a later time gets the survival at that time.")
        return chosen
