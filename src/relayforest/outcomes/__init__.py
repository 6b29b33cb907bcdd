"""What is predicted. Each kind of outcome is a package here, which holds all that differs by kind."""

from functools import reduce
from operator import or_
from typing import Any

from relayforest.errors import SettingsError, listed
from relayforest.outcomes.classes import ClassesKind
from relayforest.outcomes.kind import OutcomeKind
from relayforest.outcomes.number import NumberKind
from relayforest.outcomes.survival import SurvivalKind

KINDS: dict[str, OutcomeKind] = {kind.name: kind for kind in (ClassesKind(), NumberKind(), SurvivalKind())}
DEFAULT_KIND = ClassesKind.name  # where a file, a message or a call names none


def kind_named(name: str) -> OutcomeKind:
    if not isinstance(name, str) or name not in KINDS:
        raise SettingsError(f"The outcome must be one of {listed(map(repr, KINDS))}, not {name!r:.100}.")
    return KINDS[name]


def any_of(part: str) -> Any:
    """The union of all kinds' structs for this part, from which msgspec picks one by its tag."""
    return reduce(or_, (getattr(kind, part) for kind in KINDS.values()))


def require_option(kind: OutcomeKind, option: str, called: str) -> None:
    """Refuse an option that only other kinds have. `called` is how the user knows it."""
    if option not in kind.options:
        others = " or ".join(other.predicts for other in KINDS.values() if option in other.options)
        raise SettingsError(f"{called} is for a model of {others}. This one predicts {kind.predicts}. Leave it out.")
