"""Which numbers the floor may have changed. Nothing counts as exact unless it is known to be.

A struct of metrics says in `rests_on` which counts must be whole for a field to be exact, and lists in `approximate`
the fields for which they may not be. A site doubts a count if it is of at most the floor of people, *none included*.
So a mark does not tell a count that was hidden from one that is truly 0, or truly the floor.
"""

from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from relayforest.metrics.catalogue import METRICS
from relayforest.metrics.results import MARK
from relayforest.metrics.scored import Scored

Holder = TypeVar("Holder", bound=Any)

ROWS, PEOPLE = "rows", "people"  # which rows were scored, and whose they are
PAIRED = "paired"  # which of them were compared with an existing score
_FIGURES = {*METRICS, "confusion", "calibration", "curves", "curve"}


def is_doubtful(keys: np.ndarray, n_keys: int, scored: Scored, floor: int, first: int = 0) -> bool:
    """Whether one of the keys from `first` up to `n_keys` has at most `floor` people."""
    if scored.people is not None:
        keys = np.unique(scored.people.astype(np.int64) * n_keys + keys) % n_keys
    return bool((np.bincount(keys, minlength=n_keys)[first:] <= floor).any())


def marked(holder: Holder, whole: Collection[str]) -> Holder:
    """With `approximate` filled in, here and in its parts. `whole` are the counts that nobody doubts."""
    fields = {name: getattr(holder, name) for name in holder.__struct_fields__}
    changes: dict[str, Any] = {
        name: [marked(part, whole) for part in parts]
        for name, parts in fields.items()
        if isinstance(parts, list) and parts and hasattr(parts[0], "rests_on")
    }
    if "linear" in fields:
        changes["linear"] = [one.marked(holder.rests_on.get(one.metric) not in whole) for one in holder.linear]
    if against := fields.get("against"):
        rests_on = holder.rests_on if PAIRED in whole else {}
        changes["against"] = replace(
            against,
            comparisons=[one.marked(rests_on.get(one.metric) not in whole) for one in against.comparisons],
            approximate=() if PAIRED in whole else tuple(one.metric for one in against.counts()),
        )
    figures = [name for name in fields if name in _FIGURES and (name != PEOPLE or holder.people)]
    approximate = tuple(name for name in figures if holder.rests_on.get(name) not in whole)
    return replace(holder, approximate=approximate, **changes) if "approximate" in fields else holder


def meaning_of_mark(floor: int) -> str:
    return (
        f"{MARK} marks what the minimum cell size of {floor:,} may have changed: rows are counted in groups, and too "
        "few of a kind are counted with their neighbours. The intervals do not allow for that."
    )
