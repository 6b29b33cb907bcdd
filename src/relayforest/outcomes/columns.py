"""The columns that hold an outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn, Self, overload

from relayforest.outcomes import DEFAULT_KIND, KINDS, kind_named
from relayforest.outcomes.kind import Role

if TYPE_CHECKING:
    from relayforest.data.schema import Schema

ROLES = {role.key: role for kind in KINDS.values() for role in kind.roles}


@dataclass(frozen=True)
class OutcomeColumns:
    label: str  # the first column
    kind: str = DEFAULT_KIND
    event: str | None = None  # the second, if the kind has two

    def __post_init__(self) -> None:
        kind_named(self.kind)

    @classmethod
    def of(cls, kind: str, names: Sequence[str]) -> Self:
        return cls(names[0], kind, *names[1:])

    @classmethod
    def of_model(cls, schema: "Schema") -> Self:
        return cls(schema.label, schema.outcome, schema.event)

    @classmethod
    def from_keys(cls, given: Mapping[str, str | None], fail: Callable[[list[str], str], NoReturn]) -> Self | None:
        """From options or a study file; None if no key is given. `fail` gets the keys at fault, and what is wrong."""
        named = {key: name for key, name in given.items() if name}
        kinds = {kind.name: keys for kind in KINDS.values() if named.keys() & (keys := [one.key for one in kind.roles])}
        if len(kinds) > 1:
            fail([keys[0] for keys in kinds.values()], "do not go together: a model has one outcome.")
        for kind, keys in kinds.items():
            if len(set(named.values())) < len(keys):
                fail(keys, "go together, and each names a column of its own.")
            return cls.of(kind, [named[key] for key in keys])
        return None

    @property
    def names(self) -> list[str]:
        return [self.label, *filter(None, [self.event])]

    @property
    def roles(self) -> dict[str, Role]:
        """By the name of the column."""
        return dict(zip(self.names, kind_named(self.kind).roles, strict=False))

    @property
    def keys(self) -> dict[str, str]:
        """As the options and a study file name them."""
        return {role.key: name for name, role in self.roles.items()}

    def names_of(self, type: str) -> list[str]:
        return [name for name, role in self.roles.items() if role.type == type]

    def renamed(self, new_name: Callable[[str], str]) -> Self:
        return self.of(self.kind, list(map(new_name, self.names)))

    def __str__(self) -> str:
        return " and ".join(f"{key} {name!r}" for key, name in self.keys.items())


@overload
def outcome_columns(outcome: OutcomeColumns | str) -> OutcomeColumns: ...
@overload
def outcome_columns(outcome: None) -> None: ...
def outcome_columns(outcome: OutcomeColumns | str | None) -> OutcomeColumns | None:
    """A plain name is that of a column of classes."""
    return OutcomeColumns(outcome) if isinstance(outcome, str) else outcome


def ways_to_name() -> str:
    """The options for each kind, for a message."""
    return ", or ".join(
        " and ".join(f"--{one.key}" for one in kind.roles) + f" for {kind.predicts}" for kind in KINDS.values()
    )
