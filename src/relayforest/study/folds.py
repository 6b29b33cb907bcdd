"""Which rows are held out of a forest's training, so that it can be scored on them."""

import re
from collections.abc import Callable
from typing import Generic, Self, TypeVar

import msgspec

from relayforest.errors import SettingsError

_LEAVE_SITE_OUT = "leave-site-out"
MAX_FOLDS = 20
MOST_SITE_GROUPS = 5  # that are left out in turn under noise, where every further fold makes all of them noisier
VALIDATION_TRAININGS = 2  # All folds together cost at most this many trainings' budget.
SCORING_TRIPS = 2  # Sites say whether they have rows to score, and then give the totals.

Value = TypeVar("Value")


class ValidationScheme(msgspec.Struct, frozen=True):
    n_folds: int | None = None  # None: sites are left out

    @classmethod
    def parse(cls, text: str) -> Self:
        if (word := text.strip().lower()) == _LEAVE_SITE_OUT:
            return cls()
        if (found := re.fullmatch(r"kfold: ?([0-9]{1,9})", word)) and 2 <= int(found[1]) <= MAX_FOLDS:
            return cls(int(found[1]))
        raise SettingsError(
            f"validate must be {_LEAVE_SITE_OUT}, or kfold:N with N from 2 to {MAX_FOLDS}, not {text!r}."
        )

    def __str__(self) -> str:
        return _LEAVE_SITE_OUT if self.n_folds is None else f"kfold:{self.n_folds}"


class Fold(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """One of the parts into which each site deals its own rows."""

    index: int
    n_folds: int

    def __str__(self) -> str:
        return f"fold {self.index + 1} of {self.n_folds}"


class SiteGroup(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """The sites that one training of leave-site-out goes without."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"site{'s' * (len(self.names) > 1)} {', '.join(self.names)}"


HeldOut = Fold | SiteGroup | None  # what a training goes without


def sites_in(held_out: HeldOut) -> tuple[str, ...]:
    return held_out.names if isinstance(held_out, SiteGroup) else ()


class ByTraining(Generic[Value]):
    """A value for each training that is in hand. Of more than `most`, the one that was used longest ago is dropped."""

    def __init__(self, most: int = MAX_FOLDS + 1) -> None:
        self._most, self._values = most, dict[HeldOut, Value]()

    def get(self, held_out: HeldOut, make: Callable[[], Value]) -> Value:
        if held_out not in self._values and len(self._values) == self._most:
            del self._values[next(iter(self._values))]
        self._values[held_out] = self._values.pop(held_out) if held_out in self._values else make()
        return self._values[held_out]
