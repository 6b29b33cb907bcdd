"""What a forest makes of labelled rows, and which subgroup each is in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from relayforest.errors import DataError
from relayforest.forest.calibration import CALIBRATION
from relayforest.forest.forest import Forest
from relayforest.tables.binning import count_unnamed, notice_unnamed
from relayforest.tables.labels import true_classes
from relayforest.tables.names import match_names, merge_names
from relayforest.tables.rows import Rows
from relayforest.tables.rules import count_breaches, notice_breaches
from relayforest.tables.table import Levels
from relayforest.threads import ONE_THREAD, Workers

MAX_SUBGROUPS = 50


class Scored(NamedTuple):
    probabilities: np.ndarray
    truth: np.ndarray  # these two are positions among the model's classes
    predicted: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Scored"]) -> "Scored":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(*(values[rows] for values in self))


def score_parts(forests: Iterable[Forest], parts: Iterable[Rows], workers: Workers = ONE_THREAD) -> list[Scored]:
    """Each part by its forest, with one notice of each kind for them all."""
    scored, unnamed, breached = [], Counter[str](), Counter[str]()
    for forest, rows in zip(forests, parts, strict=True):
        rows = forest.rules.apply_to_rows(rows)
        truth, binned = true_classes(rows, forest.schema.classes), forest.bin(rows.features, workers, quiet=True)
        unnamed.update(count_unnamed(forest.schema, binned.bins))
        breached.update(count_breaches(forest.rules.breaches(rows.features)))
        probabilities = forest.probabilities(binned, workers)
        scored.append(Scored(probabilities, truth, forest.decide(probabilities)))
    notice_unnamed(unnamed)
    notice_breaches(breached)
    return scored


def with_extra_classes(forest: Forest, names: Sequence[str]) -> Forest:
    """For scoring only: the forest gives these further classes the probability 0, so that their rows are errors."""
    schema = forest.schema
    extra = [name for name, at in zip(names, match_names(names, schema.classes), strict=True) if at < 0]
    if not extra:
        return forest
    schema = structs.replace(schema, classes=(*schema.classes, *dict.fromkeys(extra)))
    n_extra = len(schema.classes) - len(forest.class_scale)
    if calibration := forest.calibration:
        intercepts = calibration.intercepts + (-np.inf,) * n_extra
        forest = forest.with_section(CALIBRATION, structs.replace(calibration, intercepts=intercepts))
    return replace(forest, schema=schema, class_scale=np.pad(forest.class_scale, (0, n_extra)))


def subgroup_names(parts: Sequence[Rows], column: str, floor: int) -> list[str]:
    """The values of a column that at least `floor` rows of one of these parts have."""
    columns = [_subgroup_column(rows, column) for rows in parts]
    names = sorted(merge_names([one.names[at] for at in np.flatnonzero(one.counts() >= floor)] for one in columns))
    check_subgroup_count(names, column)
    return names


def check_subgroup_count(names: Sequence[str], column: str) -> None:
    if len(names) > MAX_SUBGROUPS:
        raise DataError(
            f"Column {column!r} makes more than {MAX_SUBGROUPS} subgroups, which is the limit. "
            "Add a column that puts its values into a few bands, and name that one."
        )


def subgroup_numbers(parts: Sequence[Rows], column: str, names: Sequence[str]) -> np.ndarray:
    """For the rows of these parts in turn, the position among `names` of their value, or -1."""
    columns = [_subgroup_column(rows, column) for rows in parts]
    return np.concatenate([one.positions_in(names) for one in columns])


def _subgroup_column(rows: Rows, column: str) -> Levels:
    return rows.features[rows.features.find([column])[0]].as_levels()
