"""For one repeat of a comparison: which site has each row, and which rows are held out."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from relayforest.data.rows import Rows
from relayforest.errors import DataError, SettingsError, notice
from relayforest.partition import deal

Parts = Mapping[str, Rows]
Drawer = Callable[[np.random.Generator], Parts]


def sites_drawer(
    parts: Parts,
    n_sites: int | None,
    partition: str | None = None,
    sizes: Sequence[float] | None = None,
    default: int = 10,
) -> Drawer:
    """Several sites stay as they are. One table is dealt anew each time, and its sites numbered from the largest."""
    if len(parts) > 1:
        if any(given is not None for given in (n_sites, partition, sizes)):
            raise SettingsError("The rows have sites already. Leave out the number of sites, partition and sizes.")
        return lambda random: parts
    [rows], how = parts.values(), partition or "iid"
    if n_sites is None:
        n_sites = default if sizes is None else len(sizes)
    people, owners = _people(rows)

    def draw(random: np.random.Generator) -> Parts:
        sites = deal(how, people.features, people.labels.strata(), n_sites, sizes=sizes, random_state=random)[owners]
        counts = np.bincount(sites)
        by_size = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        if len(by_size) < n_sites:
            notice(f"The partition {how} gives rows to only {len(by_size):,} of the {n_sites:,} sites.")
        named = {f"site {rank:0{len(str(n_sites))}}": site for rank, site in enumerate(by_size, 1)}
        places = np.split(np.argsort(sites, kind="stable"), np.cumsum(counts))
        return {name: rows.take(places[site], name) for name, site in named.items()}

    return draw


def hold_out(parts: Parts, share: float, random: np.random.Generator) -> tuple[Parts, Parts]:
    """Each site's training rows and test rows. Every stratum gives its share, to the nearest person."""
    training, test = {}, {}
    for name, rows in parts.items():
        people, owners = _people(rows)
        count = people.features.n_rows
        in_turn = np.diff(np.floor(np.arange(count + 1) * share + random.random())) > 0
        held = np.zeros(count, bool)
        if not in_turn.all():  # a site keeps its only person
            held[np.lexsort((random.random(count), people.labels.strata().codes))] = in_turn
        training[name], test[name] = rows.take(np.flatnonzero(~held[owners])), rows.take(np.flatnonzero(held[owners]))
    if not any(rows.features.n_rows for rows in test.values()):
        raise DataError("There are too few rows to hold any out.")
    return training, test


def _people(rows: Rows) -> tuple[Rows, np.ndarray]:
    """The first row with each ID, and each row's position among those. A row without an ID is a person by itself."""
    alone = np.arange(rows.features.n_rows)
    if rows.ids is None:
        return rows, alone
    keys = np.where(rows.ids.missing(), -1 - alone, rows.ids.codes)
    _, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
    return rows.take(firsts), owners
