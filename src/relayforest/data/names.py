"""Columns, levels and classes match by their text.

Spellings that differ only in case are the same name, unless one table has both: `Male` here is `MALE` there,
but the genotypes `Aa` and `AA` stay apart.
"""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np


def text_of(value: object) -> str:
    """The text by which a value matches: 1 and 1.0 are both `1`."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def number_in(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def match_names(names: Sequence[str], known: Sequence[str], *, singly: bool = False) -> list[int]:
    """The position of each name in `known`, or -1. With `singly`, no match depends on the other `names`."""
    if names == known and len(set(names)) == len(names):
        return list(range(len(names)))
    exact = {name: position for position, name in enumerate(known)}
    if all(name in exact for name in names):
        return [exact[name] for name in names]
    twins = case_twins(known)
    folded = {name.casefold(): position for name, position in exact.items() if name.casefold() not in twins}
    for key in () if singly else case_twins(names):
        folded.pop(key, None)
    return [exact.get(name, folded.get(name.casefold(), -1)) for name in names]


def merge_names(lists: Iterable[Sequence[str]]) -> list[str]:
    """Every name in these tables' lists once, in order of appearance, in its commonest spelling."""
    repeats = Counter(map(tuple, lists))  # sites mostly have the same list
    twins = set().union(*map(case_twins, repeats))
    spellings: dict[str, dict[str, int]] = {}
    for names, n_lists in repeats.items():
        for name in names:
            counts = spellings.setdefault(name if name.casefold() in twins else name.casefold(), {})
            counts[name] = counts.get(name, 0) + n_lists
    return [max(counts, key=counts.__getitem__) for counts in spellings.values()]


def case_twins(names: Sequence[str]) -> set[str]:
    """The names, case-folded, that have more than one spelling here."""
    counts = Counter(map(str.casefold, names))
    return {key for key, count in counts.items() if count > 1} if len(counts) < len(names) else set()


def file_stem(path: str | os.PathLike[str]) -> str:
    """The file's name without its extensions, which is a site's default name."""
    return Path(re.sub(r"(?<=.)\.(?:gz|bz2|xz|zip)$", "", Path(path).name)).stem


def in_class_order(names: Sequence[str]) -> tuple[str, ...]:
    """By value if all are numbers, else by text."""
    numeric = all(re.fullmatch(r"-?\d+(\.\d+)?", name) for name in names)
    return tuple(sorted(sorted(names), key=float) if numeric else sorted(names))


def is_misspelling(known: str, name: str, likeness: float = 0.85) -> bool:
    """`hospital_10` and `hospital_11` are two names."""
    has_same_numbers = re.findall(r"\d+", known) == re.findall(r"\d+", name)
    return known in name.split(".") or (
        has_same_numbers and difflib.SequenceMatcher(a=known, b=name).ratio() >= likeness
    )
