"""Showing each site the federation's totals, so that it can tell where its own table differs. No answer comes back."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from relayforest.limits import MAX_ROWS
from relayforest.packing import require
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request, Steps
from relayforest.protocol.schema.columns import Agreed, Described
from relayforest.protocol.schema.edges import Spread
from relayforest.protocol.site import Site
from relayforest.tables.names import match_names

PERCENTS = np.arange(1, 100)


class Totals(msgspec.Struct, frozen=True, eq=False):
    """Over all sites, from the counts that the coordinator needed for the classes and the bins."""

    classes: tuple[str, ...]
    class_counts: np.ndarray  # weights, where rows have them
    floor: int  # of those counts
    n_rows: int
    numeric: tuple[str, ...]
    n_present: np.ndarray
    percentiles: np.ndarray  # a row of `PERCENTS` for each numeric column; NaN where no value was counted

    def check(self) -> None:
        n_classes, n_numeric = len(self.classes), len(self.numeric)
        shapes = self.class_counts.shape, self.n_present.shape, self.percentiles.shape
        require(shapes == ((n_classes,), (n_numeric,), (n_numeric, len(PERCENTS))), "the totals do not fit")
        require(0 <= self.n_rows < 2**62 and 0 < self.floor <= MAX_ROWS, "the totals are out of range")


class OddText(NamedTuple):
    """The text columns that one site described unlike the rest."""

    empty: tuple[str, ...] = ()
    constant: tuple[str, ...] = ()
    own_levels: tuple[str, ...] = ()  # it has no level in common with them


class OddClasses(NamedTuple):
    """Those that one site alone named, and those that it alone did not."""

    has: tuple[str, ...]
    lacks: tuple[str, ...]


class ShowTotals(Request, frozen=True, eq=False):
    """Whoever runs the site passes it to `mismatches`."""

    totals: Totals
    text: OddText
    classes: OddClasses | None  # None where the classes are public, so that no site named its own

    def least_floor(self) -> int:
        return MAX_ROWS  # the answer describes none

    def answer(self, site: Site) -> None:
        pass


def totals_shown(requests: Mapping[str, Request]) -> dict[str, ShowTotals]:
    return {site: request for site, request in requests.items() if isinstance(request, ShowTotals)}


def show_totals(
    federation: Federation, agreed: Agreed, class_counts: np.ndarray, floor: int, spread: Spread
) -> Steps[None]:
    if len(federation.sites) < 2 or federation.held_out is not None:
        return
    schema = agreed.schema
    n_rows = int(max(spread.n_present.max(initial=0), 0 if agreed.weighted else class_counts.sum()))
    numeric = tuple(schema.names[position] for position in schema.numeric)
    totals = Totals(schema.classes, class_counts, floor, n_rows, numeric, spread.n_present, _percentiles(spread))
    text, classes = _odd_text(agreed), _odd_classes(agreed)
    yield from federation.ask({site: ShowTotals(totals, text[site], classes.get(site)) for site in federation.sites})


def _percentiles(spread: Spread) -> np.ndarray:
    reached = np.concatenate([[0], np.cumsum(spread.rows)])[spread.bounds]
    wanted = reached[:-1, None] + np.diff(reached)[:, None] * PERCENTS / 100
    values = np.append(spread.values, np.nan)[np.searchsorted(np.cumsum(spread.rows), wanted)]
    return np.where(np.diff(reached)[:, None] > 0, values, np.nan)


def _odd_classes(agreed: Agreed) -> dict[str, OddClasses]:
    classes = agreed.schema.classes
    named = {
        site: set(match_names(reply.classes, classes)) for site, reply in agreed.descriptions.items() if reply.classes
    }
    n_naming = Counter(position for own in named.values() for position in own)
    return {
        site: OddClasses(
            tuple(classes[at] for at in sorted(own) if n_naming[at] == 1),
            tuple(classes[at] for at, count in sorted(n_naming.items()) if at not in own and count == len(named) - 1),
        )
        for site, own in named.items()
    }


def _odd_text(agreed: Agreed) -> dict[str, OddText]:
    names = [feature.name for feature in agreed.schema.features if feature.kind == "text"]
    own = {
        site: [reply.columns[at] for at in match_names(names, [column.name for column in reply.columns])]
        if names
        else []
        for site, reply in agreed.descriptions.items()
    }
    found: dict[str, dict[str, list[str]]] = {site: {field: [] for field in OddText._fields} for site in own}
    for position, name in enumerate(names):
        for site, oddity in _oddities({site: columns[position] for site, columns in own.items()}).items():
            found[site][oddity].append(name)
    return {site: OddText(*map(tuple, fields.values())) for site, fields in found.items()}


def _oddities(column: Mapping[str, Described]) -> dict[str, str]:
    levels = {site: {level.casefold() for level in one.levels} for site, one in column.items() if one.levels}
    n_naming = Counter(level for own in levels.values() for level in own)
    strangers = [site for site, own in levels.items() if all(n_naming[level] == 1 for level in own)]
    single = [site for site, own in levels.items() if len(own) == 1]
    empty = [site for site, one in column.items() if one.kind is None]
    # Where many sites each have levels of their own, as with wards, that is the column's nature.
    is_odd = len(levels) == 2 or 2 * len(strangers) < len(levels)
    return {
        **dict.fromkeys(strangers if is_odd else (), "own_levels"),
        **dict.fromkeys(single if len(single) == 1 < len(levels) else (), "constant"),
        **dict.fromkeys(empty if len(empty) < len(column) else (), "empty"),
    }
