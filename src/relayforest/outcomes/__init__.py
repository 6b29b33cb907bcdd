"""What is predicted: classes, a number, or the time to an event. Nothing else in training knows which it is."""

from relayforest.outcomes.base import Outcome, Residuals, Target
from relayforest.outcomes.classes import Classes
from relayforest.outcomes.number import Number
from relayforest.outcomes.survival import Survival

AnyOutcome = Classes | Number | Survival  # as files and messages name them

__all__ = ["AnyOutcome", "Classes", "Number", "Outcome", "Residuals", "Survival", "Target"]
