"""Matching labels with a model's classes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from relayforest.data.names import in_class_order, match_names
from relayforest.data.table import Labels, Levels

_TRUTHS = {"false": "0", "true": "1"}


def class_positions(labels: Levels, classes: Sequence[str]) -> np.ndarray:
    """Each row's position among the classes, as int32, or -1. It never depends on the other rows.

    A label without an exact match is matched ignoring case and a final full stop, and with true as 1.
    """
    loose = list(map(_loosely, classes))
    counts = Counter(loose)
    places = {name: position for position, name in enumerate(loose) if counts[name] == 1}
    found = zip(labels.names, match_names(labels.names, classes, singly=True), strict=True)
    positions = [at if at >= 0 else places.get(_loosely(name), -1) for name, at in found]
    return np.array([*positions, -1], np.int32)[labels.codes]


def class_position(name: str, classes: Sequence[str]) -> int:
    return int(class_positions(Levels(np.zeros(1, np.int32), (name,)), classes)[0])


def classes_in(labels: Labels) -> tuple[str, ...]:
    """The classes or causes that some row has, in order."""
    return in_class_order(labels.classes().used().names)


def _loosely(name: str) -> str:
    bare = name.casefold().removesuffix(".")
    return _TRUTHS.get(bare, bare)
