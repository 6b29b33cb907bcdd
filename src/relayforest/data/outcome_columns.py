"""The kinds of outcome, and the columns that hold one."""

from dataclasses import dataclass
from typing import Literal, overload

OutcomeKind = Literal["classes", "number", "survival"]
OUTCOME_KEYS: dict[OutcomeKind, str] = {"classes": "label", "number": "target", "survival": "time"}


@dataclass(frozen=True)
class OutcomeColumns:
    label: str  # the column of classes, numbers or times
    kind: OutcomeKind = "classes"
    event: str | None = None

    @property
    def names(self) -> list[str]:
        return [self.label, *filter(None, [self.event])]

    @property
    def keys(self) -> dict[str, str]:
        """As the options and a study file name them."""
        return dict(zip([OUTCOME_KEYS[self.kind], "event"], self.names, strict=False))

    def __str__(self) -> str:
        return " and ".join(f"{key} {name!r}" for key, name in self.keys.items())


@overload
def outcome_columns(outcome: OutcomeColumns | str) -> OutcomeColumns: ...
@overload
def outcome_columns(outcome: None) -> None: ...
def outcome_columns(outcome: OutcomeColumns | str | None) -> OutcomeColumns | None:
    """A plain name is that of a column of classes."""
    return OutcomeColumns(outcome) if isinstance(outcome, str) else outcome
