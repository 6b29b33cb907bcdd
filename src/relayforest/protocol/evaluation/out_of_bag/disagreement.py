"""Where the sites disagree: regions, near the top of the first trees, whose significant majority class differs."""

from statistics import NormalDist
from typing import ClassVar

import numpy as np

from relayforest.diagnostics.out_of_bag import OutOfBagVotes
from relayforest.diagnostics.sections import Disagreement, Region
from relayforest.forest.conditions import Top, top_of
from relayforest.packing import require
from relayforest.protocol.evaluation.out_of_bag.requests import Diagnostic
from relayforest.protocol.training.visits import Visits
from relayforest.trees.nodes import Extension, Trees
from relayforest.trees.route import leaves

_TREES, _DEPTH = 20, 3
_NODES = 2 ** (_DEPTH + 1) - 1
_LISTED = 5
_ALPHA = 0.025  # the chance that any site names a given class in a region where it is not the majority


class NameMajorities(Diagnostic, frozen=True, eq=False):
    """A 1 for the site's significant majority class, at each node near the roots."""

    discloses: ClassVar[str] = (
        "The class that clearly leads the site's rows at each node near the root of the first trees."
    )

    def size(self) -> int:
        return min(len(self.forest.trees), _TREES) * _NODES * len(self.forest.schema.classes)

    def totals(self, visits: Visits, votes: OutOfBagVotes) -> np.ndarray:
        data, tops = visits.data, self._tops()
        trees = Trees.from_splits(Extension.join([top.extension() for top in tops]))
        counts = np.zeros((len(tops), _NODES, data.n_classes), np.int64)
        for tree, (top, table) in enumerate(zip(tops, counts, strict=True)):
            cells = leaves(trees, data.rows, np.array([tree]))[0] * data.n_classes + data.labels
            table += np.bincount(cells, minlength=table.size).reshape(table.shape)
            for node in range(len(top.paths) - 1, 0, -1):
                table[top.parent(node)] += table[node]
        second, first = np.moveaxis(np.sort(counts)[..., -2:], -1, 0)
        z = NormalDist().inv_cdf(1 - _ALPHA / len(self.pool))
        is_significant = (first - second > z * np.sqrt(first + second)) & (first >= self.least_floor())
        return (counts == first[..., None]) & is_significant[..., None]

    def read(self, total: np.ndarray) -> Disagreement:
        schema, tops = self.forest.schema, self._tops()
        named = total.reshape(len(tops), _NODES, -1)
        n_sites, n_classes = named.sum(axis=2), np.count_nonzero(named, axis=2)
        compared, contested, dissent = n_sites > 1, n_classes > 1, n_sites - named.max(axis=2)

        def narrows(tree: int, node: int) -> bool:
            """Whether it is the first such region on its path, or as many sites agree on the split's other side."""
            sibling = node + 1 if node % 2 else node - 1
            is_first = not contested[tree, [0, *tops[tree].paths[node][:-1]]].any()
            return is_first or (not contested[tree, sibling] and n_sites[tree, sibling] >= n_sites[tree, node])

        found = [(tree, node) for tree, node in np.argwhere(contested).tolist() if not node or narrows(tree, node)]
        regions: dict[frozenset[tuple[int, int]], Region] = {}
        for tree, node in sorted(found, key=lambda at: (-dissent[at], at[1])):
            # Skip a region whose path has a listed one's features and sides: it lies nearly within that one.
            turns = tops[tree].turns(node)
            if len(regions) < _LISTED and not any(listed and listed <= turns for listed in regions):
                sites = {name: n for name, n in zip(schema.classes, named[tree, node].tolist(), strict=True) if n}
                regions[turns] = Region(tops[tree].conditions(schema, node), sites)
        compared[1:, 0] = contested[1:, 0] = False  # every root is the same region
        return Disagreement(int(compared.sum()), int(contested.sum()), list(regions.values()))

    def _tops(self) -> list[Top]:
        return [top_of(self.forest.trees, tree, _DEPTH) for tree in range(min(len(self.forest.trees), _TREES))]

    def check(self) -> None:
        super().check()
        require(len(self.forest.schema.classes) > 1, "there is only one class")
