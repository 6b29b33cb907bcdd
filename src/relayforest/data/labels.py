"""From columns to each row's outcome, with the checks that files and Python's arrays both meet."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from relayforest.data.frames import levels_from
from relayforest.data.names import case_twins, match_names, number_in
from relayforest.data.outcome_columns import OutcomeKind
from relayforest.data.rows import Rows
from relayforest.data.table import CENSORED, Column, Labels, Levels, Numbers, Times
from relayforest.errors import DataError, listed, notice
from relayforest.limits import MAX_CAUSES

EVENT_CODES = f"0 (or no, false) for censored, 1 (or yes, true) for the event, and 2 to {MAX_CAUSES} for other causes"

_TRUTHS = {"false": "0", "true": "1"}
_EVENTS = {"no": "0", "yes": "1", **_TRUTHS, **{str(code): str(code) for code in range(MAX_CAUSES + 1)}}
_LARGEST = 1e150  # squares stay finite
_FEW_FRACTIONS, _FEW_WHOLE_NUMBERS = 10, 20  # a column with no more values may well hold classes


def labels_of(
    kind: OutcomeKind, values: Column, event: Column | None = None, place: str = "y", *, to_train: bool = True
) -> Labels:
    """The outcome in these columns, once every cell is checked. Errors name `place`, and quote no cell.

    `to_train` says that these are all the rows of a fit, so that each needs an outcome and they must differ.
    """
    labels: Labels
    if kind == "classes":
        labels = values.as_levels()
    elif kind == "number":
        labels = Numbers(_amounts(values, f"The target of {place}"))
    else:
        assert event is not None
        time = _amounts(values, f"The time of {place}")
        _refuse(time < 0, f"The time of {place} is negative", "Count it from the start of follow-up.")
        labels = Times(time, _events(event.as_levels(), f"The event of {place}"))
    if to_train:
        what = {"classes": "label", "number": "target", "survival": "time or event"}[kind]
        _refuse(labels.missing(), f"The {what} of {place} is missing (NaN)", "Fill it in, or leave those rows out.")
        require_learnable(labels, place)
    return labels


def columns_of(labels: Labels) -> list[Column]:
    return [Numbers(labels.time), labels.event] if isinstance(labels, Times) else [labels]


def class_column(labels: Labels) -> Levels:
    """Each row's class, or the cause of its event."""
    if isinstance(labels, Times):
        is_cause = np.array([*(name != CENSORED for name in labels.event.names), False])
        return Levels(np.where(is_cause[labels.event.codes], labels.event.codes, -1), labels.event.names)
    return labels if isinstance(labels, Levels) else Levels(np.full(len(labels.values), -1, np.int32), ())


def require_learnable(labels: Labels, place: str, causes: Sequence[str] | None = None) -> None:
    """For the rows of all sites together, since one site may well have no event. `causes` are a study's."""
    if isinstance(labels, Numbers) and len(labels.values) and labels.values.min() == labels.values.max():
        raise DataError(
            f"The target of {place} is the same in every row (n_samples = {len(labels.values)}), so there is nothing "
            "to learn. Check that it is the right column."
        )
    if not isinstance(labels, Times):
        return
    found = set(labels.event.used().names)
    if found == {CENSORED}:
        raise DataError(
            f"Every row of {place} is censored (n_samples = {len(labels.time)}), so there is nothing to learn. "
            f"Check the event's codes: {EVENT_CODES}."
        )
    if causes is None and max(map(int, found), default=0) > len(found - {CENSORED}):
        raise DataError(
            f"The event of {place} has codes that skip a number, so one may be no cause. Use {EVENT_CODES}; or give "
            "the column `map`, `missing` or `levels` in a study file."
        )
    if causes is None and found == {"1", "2"}:
        notice(
            f"No row of {place} is censored, so its event codes 1 and 2 are two competing causes. If 1 means censored, "
            'as in some R data, recode them to 0 and 1: in a study file, map = { "1" = 0, "2" = 1 }.'
        )


def event_code(name: str) -> str | None:
    """The level that `Times` has for an event as people write it."""
    return _EVENTS.get(name.casefold())


def looks_measured(labels: Levels) -> bool:
    """Many classes may be numbered, but then from 0 or 1 on, with few gaps, and without a tail of rare ones."""
    labels = labels.used()
    numbers = np.array([number for number in map(number_in, labels.names) if number is not None])
    if len(numbers) <= max(_FEW_FRACTIONS, 0.8 * len(labels.names)):
        return False
    if (numbers != np.rint(numbers)).any():
        return True
    counts = np.sort(labels.counts())
    is_even = counts[: len(counts) // 2].sum() > 0.2 * counts.sum()
    is_numbering = numbers.min() in (0, 1) and numbers.max() < 1.25 * len(numbers) and is_even
    return len(numbers) > _FEW_WHOLE_NUMBERS and not is_numbering


def class_positions(labels: Levels, classes: Sequence[str]) -> np.ndarray:
    """Each row's position among the classes, as int32, or -1. It never depends on the other rows.

    Where no class has a label's very text, its case and a final full stop make no difference, and true is 1.
    """
    loose = list(map(_loosely, classes))
    counts = Counter(loose)
    places = {name: position for position, name in enumerate(loose) if counts[name] == 1}
    found = zip(labels.names, match_names(labels.names, classes, singly=True), strict=True)
    return np.array([*(at if at >= 0 else places.get(_loosely(name), -1) for name, at in found), -1], np.int32)[
        labels.codes
    ]


def true_classes(rows: Rows, classes: Sequence[str]) -> np.ndarray:
    """As `class_positions`, for rows to be scored: each must have one of the classes."""
    rows.require_labels()
    assert isinstance(rows.labels, Levels)
    source, names = rows.features.source, rows.labels.used().names
    positions = class_positions(rows.labels, classes)
    if (positions < 0).any():
        raise DataError(
            f"Some labels of {source} are none of the model's classes, which are {listed(map(repr, classes))}. "
            "Check the label column, and code it as in training. Name a class that training lacked with --extra-class."
        )
    if case_twins(names) - case_twins(classes):
        raise DataError(
            f"{source} has labels that differ only in case, and the model has one of them. Spell them alike."
        )
    if {name.endswith(".") for name in names} - {name.endswith(".") for name in classes}:
        notice("Labels that differ from a class by a final full stop count as that class.")
    return positions.astype(np.int64)


def _loosely(name: str) -> str:
    bare = name.casefold().removesuffix(".")
    return _TRUTHS.get(bare, bare)


def _amounts(column: Column, what: str) -> np.ndarray:
    column = column.as_numbers_if_all() if isinstance(column, Levels) else column
    if isinstance(column, Levels):
        raise DataError(f"{what} holds text. Give numbers, or list the words that mean missing.")
    if column.kind == "date":
        raise DataError(f"{what} holds dates. Give a number, such as the days since the start of follow-up.")
    values = column.values.astype(np.float64, copy=False)
    _refuse(abs(values) > _LARGEST, f"{what} is infinity or over {_LARGEST:g}", "Correct it, or leave those rows out.")
    return values


def _events(column: Levels, what: str) -> Levels:
    codes = list(map(event_code, column.names))
    is_unknown = np.array([*(code is None for code in codes), False])[column.codes]
    _refuse(is_unknown, f"{what} has an unknown code", f"Use {EVENT_CODES}; a study file's `map` takes other words.")
    return levels_from(column.codes, codes, what)


def _refuse(wrong: np.ndarray, fault: str, remedy: str) -> None:
    if wrong.any():
        first = wrong.argmax() + 1
        raise DataError(f"{fault} in {np.count_nonzero(wrong):,} row(s), first in data row {first:,}. {remedy}")
