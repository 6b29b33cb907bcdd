"""What the experiments work with: random numbers, tables, and the product's own sites and coordinator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn import datasets

from relayforest.data.rows import Rows, by_site
from relayforest.data.table import Column, Levels, Numbers, Table
from relayforest.diagnostics.stability import tree_votes
from relayforest.forest.forest import Forest
from relayforest.forest.splits import split_width
from relayforest.partition import deal
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Request
from relayforest.protocol.site import Site
from relayforest.protocol.training.growth import Grow
from relayforest.protocol.training.labels import final_votes
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.protocol.training.visits import Visits
from relayforest.runtime.local import Watcher, carry, train
from relayforest.runtime.simulation import simulated_sites
from relayforest.settings import Settings, preset
from relayforest.study.public import PublicSchema
from relayforest.threads import ONE_THREAD
from relayforest.trees.nodes import RULE, Trees, unpack_rules

Size = TypeVar("Size")
TABLES = ("wine", "breast cancer", "digits")


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # classes, numbered from 0
    sites: np.ndarray | None = None  # numbered from 0; None for one site
    levels: Mapping[int, int] = {}  # of each column that holds the numbers of categories

    def take(self, rows: np.ndarray) -> "Data":
        return Data(self.X[rows], self.y[rows], None if self.sites is None else self.sites[rows], self.levels)

    def by_site(self) -> dict[str, Rows]:
        columns: dict[str, Column] = {
            f"x{at}": _levels(values, self.levels[at]) if at in self.levels else Numbers(values)
            for at, values in enumerate(self.X.T)
        }
        rows = Rows(Table(columns, len(self.y)), _levels(self.y))
        return by_site(rows, None if self.sites is None else _levels(self.sites))


class Fit(NamedTuple):
    forest: Forest
    batch: Batch  # the forest's trees, as requests name them


@dataclass(frozen=True)
class Lab:
    random: np.random.Generator
    quick: bool

    def size(self, quick: Size, full: Size) -> Size:
        return quick if self.quick else full

    def seed(self) -> int:
        return int(self.random.integers(2**63))

    def split(self, data: Data, test_share: float = 0.25) -> tuple[Data, Data]:
        """Training rows and test rows, at random."""
        rows, n_test = self.random.permutation(len(data.y)), round(test_share * len(data.y))
        return data.take(rows[n_test:]), data.take(rows[:n_test])

    def dealt(self, data: Data, partition: str, n_sites: int) -> Data:
        """Dealt again until each site has ten rows, so that all take part."""
        while True:
            sites = deal(partition, data.X, data.y, n_sites, random_state=self.random)
            if np.bincount(sites, minlength=n_sites).min() >= 10:
                return data._replace(sites=sites)

    def clouds(self, n_rows: int, n_sites: int = 1, distance: float = 2.0) -> Data:
        """Two normal classes in ten dimensions, whose means are this far apart. The sites are alike."""
        y = self.random.integers(2, size=n_rows)
        X = self.random.normal(size=(n_rows, 10)) + y[:, None] * distance / np.sqrt(10)
        return Data(X, y, np.arange(n_rows) % n_sites)

    def fit(self, data: Data, method: str, watch: Watcher | None = None, /, **changes: Any) -> Fit:
        """Train with a preset, these changes and a fresh seed. Votes must be counted, as the theory assumes."""
        plans: list[Plan] = []

        def note(requests: Mapping[str, Request], replies: Mapping[str, Any]) -> None:
            plans.extend(request.batch.plan for request in requests.values() if isinstance(request, Grow))
            if watch:
                watch(requests, replies)

        settings = Settings(**preset(method, random_state=self.seed(), **changes))
        forest = train(data.by_site(), settings, PublicSchema(classes=_levels(data.y).names), watch=note)
        return Fit(forest, Batch(forest.schema, plans[0], forest.trees))

    def sites(self, data: Data) -> dict[str, Site]:
        """With fresh secrets, so that their random choices are new."""
        return simulated_sites(data.by_site(), self.seed(), ONE_THREAD)

    def visits(self, fit: Fit, data: Data) -> Visits:
        """A lone site's rows, as this forest's kernels take them."""
        [site] = self.sites(data).values()
        return site.visits(fit.batch)

    def relabelled(self, fit: Fit, data: Data, only: int | None = None) -> Forest:
        """The same trees, labelled anew on these rows by all their sites or by `only` one."""
        sites = self.sites(data)
        federation = Federation(sites if only is None else [str(only)])
        return replace(fit.forest, votes=carry(final_votes(federation, fit.batch), sites, ONE_THREAD))

    def root_feature(self, fit: Fit, data: Data) -> int:
        """The feature on which a lone site with these rows splits a new tree of this forest; -1 for none."""
        schema, settings = fit.forest.schema, fit.forest.settings
        stump = replace(fit.batch, trees=Trees(1, split_width(schema, settings.oblique), max_depth=1))
        [site] = self.sites(data).values()
        splits = site.answer(Grow(stump, np.zeros(1, np.int64))).splits
        return int(unpack_rules(splits[0, RULE])[0]) if len(splits) else -1


@cache
def bundled(name: str) -> Data:
    """One of `TABLES`, or "iris"."""
    return Data(*getattr(datasets, "load_" + name.replace(" ", "_"))(return_X_y=True))


def grid(n_steps: int) -> np.ndarray:
    """The middles of equal cells of the unit square."""
    steps = (np.arange(n_steps) + 0.5) / n_steps
    return np.column_stack([np.repeat(steps, n_steps), np.tile(steps, n_steps)])


def votes_of(forest: Forest, X: np.ndarray) -> np.ndarray:
    """Each tree's vote for each row and class."""
    return tree_votes(forest, forest.bin(X))


def error(forest: Forest, test: Data) -> float:
    return float((forest.predict_classes(test.X) != test.y).mean())


def _levels(codes: np.ndarray, count: int | None = None) -> Levels:
    return Levels(codes.astype(np.int32), tuple(map(str, range(count or int(codes.max()) + 1))))
