"""Columns, levels and classes match by their text.

Spellings that differ only in case are the same name, unless one table has both: `Male` here is `MALE` there,
but the genotypes `Aa` and `AA` stay apart.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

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
    """The position of each name in `known`, or -1. `singly`: whatever other spellings are among the names."""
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
    lists = list(lists)
    twins = set().union(*map(case_twins, lists))
    spellings: dict[str, Counter[str]] = {}
    for names in lists:
        for name in names:
            key = name if name.casefold() in twins else name.casefold()
            spellings.setdefault(key, Counter())[name] += 1
    return [counts.most_common(1)[0][0] for counts in spellings.values()]


def case_twins(names: Sequence[str]) -> set[str]:
    """The names, case-folded, that have more than one spelling here."""
    return {key for key, count in Counter(name.casefold() for name in names).items() if count > 1}
