"""Which rows are held out of a forest's training, so that it can be scored on them."""

import re
from typing import Self

import msgspec

from relayforest.errors import SettingsError

_LEAVE_SITE_OUT = "leave-site-out"
MAX_FOLDS = 20


class ValidationScheme(msgspec.Struct, frozen=True):
    n_folds: int | None = None  # None: each site is a fold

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


class Fold(msgspec.Struct, frozen=True, array_like=True):
    """One of the parts into which each site deals its own rows."""

    index: int
    n_folds: int

    def __str__(self) -> str:
        return f"fold {self.index + 1} of {self.n_folds}"


HeldOut = Fold | str | None  # what a training goes without: a fold, a site, or nothing
