"""The second round's totals, made to agree with each other by least squares.

Noise leaves each variable with another number of people, and the groups of two groupings with other totals. Pooling
them removes that, and some of the noise.

Each array starts with an axis of *draws*. The first is the estimate, and the others are as it might be after the same
noise again. The spread of a statistic over those is its error (a parametric bootstrap).
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from relayforest.cohort.layout import Layout, Variable

_DRAWS = 200  # which give an error to a twentieth of itself
_EMPTY_SIGMAS = 3  # A group of missing or unnamed values that is smaller is taken to be empty, to save its noise.


class Counted(NamedTuple):
    """A total in a layout, and the standard deviation of its noise."""

    layout: Layout
    total: np.ndarray
    sigma: float


class Partition(NamedTuple):
    """The people in groups: by a variable's cells, by site, or all in one."""

    grouping: Variable | None
    groups: Sequence[int] | Sequence[str]  # the grouping's cells that have people, or the sites; empty for all in one
    blocks: dict[int, np.ndarray]  # by variable, with a row for each group
    sigma: float
    has_everyone: bool = True


class Tally(NamedTuple):
    """One variable's cells. The arrays have the shape (draws, groups, cells)."""

    variable: Variable
    everyone: np.ndarray
    parts: dict[int, np.ndarray]  # by the position of their partition
    sigma: float  # the largest in a group's cell


class Tallies:
    def __init__(self, counted: Counted, by_site: Mapping[str, Counted], has_all_sites: bool) -> None:
        self._layout, self._random = counted.layout, np.random.default_rng(0)
        self._places = {variable: at for at, variable in enumerate(counted.layout.variables)}
        self._n_draws = 1 + _DRAWS * bool(counted.sigma)
        self.partitions = list(map(self._without_empty_groups, _partitions(counted, by_site, has_all_sites)))
        pairs = list(map(self._sizes, self.partitions))
        self.sizes = [self._drawn(sizes, variance**0.5) for sizes, variance in pairs]  # each (draws, groups)
        whole = [at for at, partition in enumerate(self.partitions) if partition.has_everyone]
        self.n_people = _reconciled([self.sizes[at] for at in whole], [pairs[at][1] for at in whole])

    def __iter__(self) -> Iterator[Tally]:
        return map(self.of, self._layout.variables)

    def of(self, variable: Variable) -> Tally:
        at = self._places[variable]
        sigmas = {
            place: one.sigma / self._layout.weight(at) for place, one in enumerate(self.partitions) if at in one.blocks
        }
        parts = {place: self._drawn(self.partitions[place].blocks[at], sigma) for place, sigma in sigmas.items()}
        for place, part in parts.items():
            counts = part[..., : variable.n_cells]
            counts += (self.sizes[place] - counts.sum(axis=-1))[..., None] / variable.n_cells
        known, whole = None, [place for place in parts if self.partitions[place].has_everyone]
        for partition, sizes in zip(self.partitions, self.sizes, strict=True):
            if partition.grouping == variable:  # all blocks have told the sizes of its groups
                known = np.zeros((self._n_draws, 1, variable.width))
                known[:, 0, np.array(partition.groups)] = sizes
        everyone = _reconciled([parts[place] for place in whole], [sigmas[place] ** 2 for place in whole], known)
        return Tally(variable, everyone, parts, max(sigmas.values(), default=self.partitions[0].sigma))

    def _drawn(self, values: np.ndarray, sigma: float) -> np.ndarray:
        noise = self._random.normal(0, sigma, (self._n_draws, *values.shape))
        noise[0] = 0
        return values + noise

    def _sizes(self, partition: Partition) -> tuple[np.ndarray, float]:
        """The people in each group, and their variance. Each block tells them, the better the fewer cells it has."""
        variables = self._layout.variables
        weights = {at: self._layout.weight(at) ** 2 / variables[at].n_cells for at in partition.blocks}
        sums = [partition.blocks[at][:, : variables[at].n_cells].sum(axis=1) for at in weights]
        return np.average(sums, 0, list(weights.values())), partition.sigma**2 / sum(weights.values())

    def _without_empty_groups(self, partition: Partition) -> Partition:
        if (grouping := partition.grouping) is None:
            return partition
        sizes, variance = self._sizes(partition)
        is_named = np.arange(len(sizes)) < (len(grouping.levels) if grouping.kind == "text" else 2)
        kept = np.flatnonzero(is_named | (sizes > max(_EMPTY_SIGMAS * variance**0.5, 0.5)))
        return partition._replace(groups=kept.tolist(), blocks={at: own[kept] for at, own in partition.blocks.items()})


def _partitions(counted: Counted, by_site: Mapping[str, Counted], has_all_sites: bool) -> Iterator[Partition]:
    blocks = dict(counted.layout.split(counted.total))
    for grouping in dict.fromkeys(block.grouping for block in blocks):
        own = {block.variable: part for block, part in blocks.items() if block.grouping == grouping}
        yield Partition(None if grouping is None else counted.layout.variables[grouping], (), own, counted.sigma)
    if sites := [dict(one.layout.split(one.total)) for one in by_site.values()]:
        own = {block.variable: np.vstack([site[block] for site in sites]) for block in sites[0]}
        yield Partition(None, list(by_site), own, next(iter(by_site.values())).sigma, has_all_sites)


def _reconciled(parts: Sequence[np.ndarray], variances: Sequence[float], total: np.ndarray | None = None) -> np.ndarray:
    """The total over the groups, which each part estimates unless it is given. The parts are moved to add up to it."""
    sums = [part.sum(axis=1, keepdims=True) for part in parts]
    if total is None:
        total = np.average(
            sums, 0, [1 / (part.shape[1] * (one or 1)) for part, one in zip(parts, variances, strict=True)]
        )
    for part, own in zip(parts, sums, strict=True):
        part += (total - own) / part.shape[1]
    return total
