"""Where a site's own rows differ from the federation's totals. It is worked out at the site, and stays there."""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relayforest.errors import Notice, listed
from relayforest.protocol.schema.totals import PERCENTS, OddClasses, ShowTotals, Totals
from relayforest.tables.binning import column_blocks, stack_numbers
from relayforest.tables.rows import Rows
from relayforest.tables.table import Table
from relayforest.threads import ONE_THREAD

_SAMPLE = 64  # rows, on which columns are screened; only suspects are read in full
_LEAST_VALUES = 10  # that tell a column's scale
_LEAST_RATIO = 1.8  # of medians: under that of pounds to kilograms
_EXPECTED_OTHERS = 7  # other values that a constant column would have had; chance gives none once in a thousand
_EXPECTED_OF_A_CLASS = 4
_LISTED = 3


class Mismatches(NamedTuple):
    """Names of classes, and of columns."""

    lacking: Sequence[str]
    alone: Sequence[str]
    empty: Sequence[str]
    constant: Sequence[str]
    scale: Sequence[str]
    levels: Sequence[str]


_WORDING = Mismatches(
    lacking="Classes that other sites have are lacking",
    alone="Classes are found at one site alone",
    empty="Columns that other sites fill are empty",
    constant="Columns that vary at other sites are constant",
    scale="Values are on another scale than at the other sites",
    levels="Columns have no level in common with the other sites",
)


class Profile(NamedTuple):
    """One entry for each of some numeric columns; NaN where it has no value."""

    n_present: np.ndarray
    least: np.ndarray
    low: np.ndarray  # the 5th percentile
    median: np.ndarray
    high: np.ndarray  # the 95th
    most: np.ndarray


def profile_of(table: Table, names: Sequence[str]) -> Profile:
    own, parts = table.find(names), [np.empty((len(Profile._fields), 0))]
    for block in column_blocks(len(own), table.n_rows, ONE_THREAD):
        values = stack_numbers(table, own[block])
        values.sort(axis=1)
        n_present = np.count_nonzero(values == values, axis=1)
        places = np.rint(np.array([[0], [0.05], [0.5], [0.95], [1]]) * np.maximum(n_present - 1, 0)).astype(np.int64)
        parts.append(np.vstack([n_present, values[np.arange(len(values)), places]]))
    return Profile(*np.hstack(parts))


def class_counts_of(rows: Rows, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows in each class, and their weight."""
    places = rows.labels.positions_in(classes) + 1
    counts = np.bincount(places, minlength=len(classes) + 1)[1:]
    return counts, counts if rows.weights is None else np.bincount(places, rows.weights, len(classes) + 1)[1:]


def mismatches(rows: Rows, shown: ShowTotals) -> Mismatches:
    totals, text = shown.totals, shown.text
    lacking, alone = _odd_classes(rows, totals, shown.classes)
    empty, constant, scale = _odd_numbers(rows.features, totals)
    return Mismatches(
        lacking=lacking,
        alone=alone,
        empty=[*empty, *text.empty],
        constant=[*constant, *(name for name in text.constant if _has_one_level(rows.features, name))],
        scale=scale,
        levels=text.own_levels,
    )


def notice_mismatches(by_site: Mapping[str, Mismatches], most: int | None = _LISTED) -> None:
    """One notice, with a line for each kind, which lists `most` sites and names. The site "" is this one."""
    lines = []
    for position, wording in enumerate(_WORDING):
        places = [
            listed(map(repr, found[position]), most) + (f" at {site!r}" if site else "")
            for site, found in by_site.items()
            if found[position]
        ]
        if places:
            lines.append(f"\n  {wording}: {listed(places, most, '; ', ' site(s)')}.")
    if lines:
        who = "This site differs from the others" if "" in by_site else "The sites differ"
        text = f"{who}. If that comes from coding or units, correct it, or state it in a study file."
        warnings.warn(text + "".join(lines), Notice, stacklevel=2)


def _odd_classes(rows: Rows, totals: Totals, named: OddClasses | None) -> tuple[Sequence[str], Sequence[str]]:
    """Those that it lacks, unless chance explains that, and those that it alone has."""
    counts, weights = class_counts_of(rows, totals.classes)
    elsewhere = np.maximum(totals.class_counts - weights * (counts >= totals.floor), 0)
    expected = counts.sum() * elsewhere / max(elsewhere.sum(), 1)
    is_telling = (expected >= _EXPECTED_OF_A_CLASS) | ((elsewhere > 0) & (np.count_nonzero(counts) == 1))
    lacking = _named(totals.classes, (counts == 0) & is_telling)
    if named is not None:
        absent = set(_named(totals.classes, counts == 0))  # it may have a class in too few rows to name it
        return list(dict.fromkeys([*lacking, *filter(absent.__contains__, named.lacks)])), named.has
    # The floor hides a few rows at each of the other sites, so a few rows here tell nothing.
    return lacking, _named(totals.classes, (counts >= 2 * totals.floor) & (elsewhere == 0))


def _odd_numbers(table: Table, totals: Totals) -> list[list[str]]:
    """The empty columns, the constant ones, and those on another scale."""
    columns = np.arange(len(totals.numeric))
    if table.n_rows > _SAMPLE:
        sample = profile_of(table.take(np.arange(_SAMPLE) * table.n_rows // _SAMPLE), totals.numeric)
        sample = sample._replace(n_present=sample.n_present * table.n_rows / _SAMPLE)
        columns = np.flatnonzero(np.any(_verdicts(sample, totals.n_present, totals.percentiles), axis=0))
    if len(columns) == 0:
        return [[], [], []]
    names = [totals.numeric[column] for column in columns]
    verdicts = _verdicts(profile_of(table, names), totals.n_present[columns], totals.percentiles[columns])
    return [_named(names, verdict) for verdict in verdicts]


def _verdicts(own: Profile, n_present: np.ndarray, percentiles: np.ndarray) -> list[np.ndarray]:
    others = 1 - own.n_present / np.maximum(n_present, 1)  # their share of the values
    has_others = others > 0

    def at(shares: np.ndarray) -> np.ndarray:
        return percentiles[np.arange(len(shares)), np.clip(np.rint(100 * shares), 1, 99).astype(np.int64) - 1]

    constant = has_others & (own.least == own.most)
    gaps = abs(percentiles[constant] - own.least[constant, None])
    unlike = np.count_nonzero(gaps > 1e-9 * abs(percentiles[constant]), axis=1) / len(PERCENTS)
    constant[constant] = own.n_present[constant] * unlike >= _EXPECTED_OTHERS * others[constant]

    # Values that lie beyond the other sites' take up one end of the percentiles, and leave the rest to those.
    above, below = own.low > at(0.75 * others), own.high < at(1 - 0.75 * others)
    theirs = at(np.where(above, others / 2, 1 - others / 2))
    smaller, larger = np.minimum(abs(own.median), abs(theirs)), np.maximum(abs(own.median), abs(theirs))
    scale = has_others & (above | below) & (smaller > 0) & (larger / _LEAST_RATIO >= smaller)
    return [(own.n_present == 0) & (n_present > 0), constant, scale & ~constant & (own.n_present >= _LEAST_VALUES)]


def _has_one_level(table: Table, name: str) -> bool:
    """It may have others, too rare to be named."""
    return np.count_nonzero(table[table.find([name])[0]].as_levels().counts()) == 1


def _named(names: Sequence[str], chosen: np.ndarray) -> list[str]:
    return [names[position] for position in np.flatnonzero(chosen).tolist()]
