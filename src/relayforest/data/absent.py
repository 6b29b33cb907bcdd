"""Columns that a site never measured, told apart from columns that it spells in another way."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product

from relayforest.data.names import match_names, merge_names
from relayforest.errors import DataError, listed, notice

_MOST_PAIRS = 50_000  # of names to compare. Tables that differ in more are probably unrelated.
_LISTED = 5


def shared_columns(by_site: Mapping[str, Sequence[str]]) -> list[str]:
    """Every column that any site has, in the order that most sites have. One notice tells which sites lack which."""
    orders = Counter(map(tuple, by_site.values()))
    names = merge_names(sorted(by_site.values(), key=lambda own: -orders[tuple(own)]))
    lacking = {site: lacked(names, own) for site, own in by_site.items()}
    n_lacking = Counter(name for own in lacking.values() for name in own)
    for site, own in lacking.items():
        held = lacked(names, own) if own else []
        if held and all(n_lacking[name] == len(by_site) - 1 for name in held):
            raise DataError(f"Site {site!r} has no column in common with the others. Check its header row.")
        for name, near in near_matches(own, [name for name in held if n_lacking[name]]):
            # A site that has both shows them to be two columns.
            if all(name in other or near in other for other in lacking.values()):
                raise _misspelt(f"Site {site!r}", name, near)
    notice_lacking(lacking)
    return names


def unmeasured(wanted: Sequence[str], own: Sequence[str], source: str) -> list[str]:
    """The wanted columns that a table lacks. Raises DataError if one of them seems to be misspelt there."""
    lacking = lacked(wanted, own)
    for name, near in near_matches(lacking, lacked(own, wanted) if lacking else []):
        raise _misspelt(source, name, near)
    return lacking


def notice_lacking(by_site: Mapping[str, Sequence[str]]) -> None:
    if lines := [f"{site!r} lacks {listed(map(repr, names), _LISTED)}" for site, names in by_site.items() if names]:
        text = "A site that lacks a column trains without it, as if each of its cells were missing"
        notice(f"{text}: {listed(lines, _LISTED, '; ', ' site(s)')}.")


def lacked(wanted: Sequence[str], own: Sequence[str]) -> list[str]:
    return [name for name, position in zip(wanted, match_names(wanted, own), strict=True) if position < 0]


def near_matches(names: Sequence[str], others: Sequence[str]) -> Iterable[tuple[str, str]]:
    bare = {name: re.sub(r"[\W_]", "", name.casefold()) for name in (*names, *others)} if names else {}
    return (pair for pair in islice(product(names, others), _MOST_PAIRS) if _is_near(bare[pair[0]], bare[pair[1]]))


def _is_near(one: str, other: str) -> bool:
    """As `chol` is to `cholesterol` and `wieght` to `weight`; but `visit1` and `visit2` are two columns."""
    numbers = [re.findall(r"\d+", name) for name in (one, other)]
    if all(numbers) and numbers[0] != numbers[1]:
        return False
    shorter, longer = sorted((one, other), key=len)
    if sorted(one) == sorted(other) or (len(shorter) >= 3 and longer.startswith(shorter)):
        return True
    matcher = difflib.SequenceMatcher(a=one[:100], b=other[:100])
    return matcher.quick_ratio() >= 0.8 and matcher.ratio() >= 0.8


def _misspelt(source: str, name: str, near: str) -> DataError:
    return DataError(
        f"{source} has no column {name!r}, but it has {near!r}. If they are the same, spell them alike, or use a study "
        f"file's `rename`. If they are not, list both among the study's `features`, or add {name!r} as an empty column."
    )
