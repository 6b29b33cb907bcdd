"""Ways to deal one table's rows to simulated sites. Each returns the site of every row, numbered from 0.

`sizes` are the sites' relative sizes, such as (8, 1, 1); without it they are equal. Where the classes decide the
dealing (`dirichlet`, `chunks`), sizes are only weights, and a site may get no row.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayforest.data.frames import as_column, as_table
from relayforest.data.table import Column, Levels, Table
from relayforest.errors import DataError, SettingsError
from relayforest.limits import MAX_SITES
from relayforest.settings import is_whole

__all__ = ["chunks", "deal", "dirichlet", "feature", "iid"]

Seed = int | np.random.Generator | None
Sizes = Sequence[float] | None


def iid(y: Any, n_sites: int, *, sizes: Sizes = None, random_state: Seed = None) -> np.ndarray:
    """Every site is a random sample of the table."""
    in_order = _runs(len(_classes(y)), _shares(n_sites, sizes))
    return np.random.default_rng(random_state).permutation(in_order)


def dirichlet(y: Any, n_sites: int, alpha: float, *, sizes: Sizes = None, random_state: Seed = None) -> np.ndarray:
    """Each class is shared out in proportions from a Dirichlet distribution: the smaller `alpha`, the more skewed."""
    if not 0 < alpha < math.inf:
        raise SettingsError(f"alpha must be above 0, not {alpha!r}.")
    classes, shares, random = _classes(y), _shares(n_sites, sizes), np.random.default_rng(random_state)
    sites = np.empty(len(classes), np.int64)
    for rows in _shuffled_classes(classes, random):
        sites[rows] = _runs(len(rows), random.dirichlet(alpha * n_sites * shares))
    return sites


def chunks(y: Any, n_sites: int, n_chunks: int, *, sizes: Sizes = None, random_state: Seed = None) -> np.ndarray:
    """Each class is cut into `n_chunks` pieces, which are shuffled and dealt in turn: no class is at more sites."""
    if not is_whole(n_chunks, 1, MAX_SITES):
        raise SettingsError(f"The chunks of a class must be a whole number from 1 to {MAX_SITES:,}, not {n_chunks!r}.")
    classes, shares, random = _classes(y), _shares(n_sites, sizes), np.random.default_rng(random_state)
    by_class = _shuffled_classes(classes, random)
    turns = random.permutation(len(by_class) * n_chunks).reshape(-1, n_chunks)
    sites = np.empty(len(classes), np.int64)
    for rows, owners in zip(by_class, turns % n_sites, strict=True):
        sites[rows] = owners[_runs(len(rows), shares[owners])]
    return sites


def feature(X: Any, n_sites: int, *, sizes: Sizes = None, random_state: Seed = None) -> np.ndarray:
    """Sites hold different kinds of rows: each gets one slice along a random direction in the columns' ranks."""
    table = X if isinstance(X, Table) else as_table(X)
    shares, random = _shares(n_sites, sizes), np.random.default_rng(random_state)
    position = np.zeros(table.n_rows)
    for name in table.names:
        position += random.standard_normal() * _centred_ranks(table[name])
    sites = np.empty(table.n_rows, np.int64)
    sites[np.lexsort((random.random(table.n_rows), position))] = _runs(table.n_rows, shares)
    return sites


def deal(partition: str, X: Any, y: Any, n_sites: int, *, sizes: Sizes = None, random_state: Seed = None) -> np.ndarray:
    """Deal by a name: "iid", "dirichlet:0.1", "chunks:2" or "feature"."""
    name, _, argument = partition.lower().partition(":")
    shared: dict[str, Any] = {"sizes": sizes, "random_state": random_state}
    if name == "iid" and not argument:
        return iid(y, n_sites, **shared)
    if name == "feature" and not argument:
        return feature(X, n_sites, **shared)
    if name == "dirichlet" and argument.replace(".", "", 1).isdecimal():
        return dirichlet(y, n_sites, float(argument), **shared)
    if name == "chunks" and argument.isdecimal():
        return chunks(y, n_sites, int(argument), **shared)
    raise SettingsError(f"There is no partition {partition!r}. Write it like iid, dirichlet:0.1, chunks:2 or feature.")


def _classes(y: Any) -> np.ndarray:
    labels = y if isinstance(y, Levels) else as_column(y, "y").as_levels()
    if labels.missing().any():
        raise DataError("Some rows have no label. Fill it in, or remove those rows.")
    return labels.codes


def _shares(n_sites: int, sizes: Sizes) -> np.ndarray:
    if not is_whole(n_sites, 1, MAX_SITES):
        raise SettingsError(f"The number of sites must be from 1 to {MAX_SITES:,}, not {n_sites!r}.")
    weights = np.ones(n_sites) if sizes is None else np.array(sizes, float)
    if weights.shape != (n_sites,) or not (np.isfinite(weights) & (weights > 0)).all():
        raise SettingsError(f"The sizes must be {n_sites} numbers above 0, one for each site.")
    return weights / weights.sum()


def _runs(n_rows: int, shares: np.ndarray) -> np.ndarray:
    """Zeros, then ones and so on, as many of each as its share says."""
    ends = np.rint(np.cumsum(shares) / shares.sum() * n_rows).astype(np.int64)
    return np.repeat(np.arange(len(shares)), np.diff(ends, prepend=0))


def _shuffled_classes(classes: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    shuffled = random.permutation(len(classes))
    rows = shuffled[np.argsort(classes[shuffled], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(classes[rows])) + 1)


def _centred_ranks(column: Column) -> np.ndarray:
    """From -1/2 to 1/2. Equal values share a rank, and missing ones stand at 0."""
    present = ~column.missing()
    values = column.codes if isinstance(column, Levels) else column.values
    _, inverse, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    ranks = np.zeros(len(values))
    ranks[present] = ((np.cumsum(counts) - counts / 2) / max(counts.sum(), 1) - 0.5)[inverse]
    return ranks
