"""Which columns of a labelled file hold the outcome, the site, the weights and the IDs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, overload

from relayforest.tables.options import ReadOptions

if TYPE_CHECKING:  # with it comes NumPy, which --help must not wait for
    from relayforest.tables.rules import ColumnRules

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


@dataclass(frozen=True)
class SiteFiles:
    """Labelled files, each of them one site unless a column names the sites."""

    paths: Sequence[str | os.PathLike[str]]
    outcome: OutcomeColumns | str | None  # None: as the study or the model has it
    site_column: str | None = None
    weight_column: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    id_column: str | None = None
    rules: "ColumnRules | None" = None
    site: str | None = None  # the study's site whose ways all these files have, whatever they are called
