"""A site's rows in the form that the kernels take, and their positions in the trees that visit."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from relayforest import tuning
from relayforest.data.binning import bin_rows
from relayforest.data.class_names import class_positions
from relayforest.data.people import count_people, person_numbers
from relayforest.data.rows import Rows, whole_weights
from relayforest.data.schema import Schema
from relayforest.data.table import Levels
from relayforest.errors import SettingsError
from relayforest.packing import require
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.threads import Workers
from relayforest.trees.binned import Binned
from relayforest.trees.grow import Visit, new_splits
from relayforest.trees.nodes import Extension, Trees, offsets
from relayforest.trees.route import Positions, advance
from relayforest.trees.workspace import FULL_WEIGHT, Rules, Scratch, Training

Result = TypeVar("Result")

_KEPT_POSITIONS = 1 << 26  # rows times trees whose nodes are cached. Past that, each visit starts at the root.
_MIN_FULL_VISITS, _MIN_VISITS, _MAX_VISITS = 8_000, 50_000, 1 << 20  # rows times trees in one kernel call
BLIND = "blind"  # stands in for a site's name when the coordinator grows trees on synthetic rows
_MAX_RESIDUAL_LABEL = 255
_LARGEST_BAG = 100  # times the site's rows
# Simulated sites hold the same plan object, and share buffers through it: one set per thread, not one per site.
_IDLE_SCRATCHES: WeakKeyDictionary[Plan, list[Scratch]] = WeakKeyDictionary()


def class_numbers(rows: Rows, classes: tuple[str, ...]) -> np.ndarray:
    """Each row's position among the agreed classes, as int32; -1 for a class that no site has named."""
    require(isinstance(rows.labels, Levels), "the site's outcome is not a class")
    return class_positions(rows.labels.classes(), classes)


class Visits:
    """Some rows that grow trees. `targets` has each row's class, as an integer, or its residual, as a float.

    Rows whose class is -1, or whose residual is NaN, take no part. `name` and `secret` key the random streams.
    Given each row's person in `people`, a bag holds all of a person's rows or none (a cluster bootstrap).
    """

    def __init__(
        self,
        rows: Binned,
        targets: np.ndarray,
        weights: np.ndarray | None,
        schema: Schema,
        plan: Plan,
        name: object,
        secret: bytes,
        workers: Workers,
        feature_weights: np.ndarray | None = None,
        people: np.ndarray | None = None,
    ) -> None:
        self.plan, self._name, self._secret, self._workers = plan, name, secret, workers
        if targets.dtype.kind == "f":
            self.order = np.flatnonzero(~np.isnan(targets))  # the original index of each row of `data`
        else:
            self.order = np.argsort(targets.astype(np.int16), kind="stable")[np.count_nonzero(targets < 0) :]
        # A site with one class would grow nothing, so it splits at random, unless the vote is classic or fitted.
        ends = targets[self.order[:1]], targets[self.order[-1:]]
        has_one_class = len(plan.sites) > 1 and plan.vote in ("pooled", "share") and np.array_equal(*ends)
        split_pure = targets.dtype.kind == "f" or name == BLIND or has_one_class
        self.rules = _rules(plan, len(schema.features), len(self.order), feature_weights is not None, split_pure)
        labels, max_label = _labels(targets[self.order], max(self.rules.bag_size, len(self.order)))
        chances = np.empty(0) if feature_weights is None else feature_weights
        self.data = Training(
            rows=rows.take(self.order),
            labels=labels,
            cumulative_weights=np.empty(0, np.int64)
            if weights is None
            else np.cumsum(whole_weights(weights)[self.order]),
            weighted=weights is not None,
            people=np.empty((0, 2), np.int32) if people is None else _rings(people[self.order]),
            by_person=people is not None,
            is_text=schema.is_text.view(np.uint8),
            has_text=len(schema.numeric) < len(schema.features),
            values=schema.values if plan.settings.intervals == "values" else np.empty((0, 256)),
            feature_weights=np.ceil(FULL_WEIGHT * chances).astype(np.int64),
            n_features=len(schema.features),
            n_classes=2 if max_label else len(schema.classes),
            max_label=max_label,
        )
        self.people = None if people is None else people[self.order]
        self._keys: dict[tuple, int] = {}
        self.bag_key = self.key("bag")
        self._trees: Trees | None = None
        self._positions: Positions | None = None
        self._scratches = _IDLE_SCRATCHES.setdefault(plan, [])

    @classmethod
    def of_classes(cls, rows: Rows, schema: Schema, plan: Plan, site: str, secret: bytes, workers: Workers) -> Self:
        bins = bin_rows(schema, rows.features, workers, oblique=plan.settings.oblique > 0, quiet=True)
        classes = class_numbers(rows, schema.classes)
        people = person_numbers(rows) if count_people(rows)[0] < len(classes) else None
        return cls(bins, classes, rows.weights, schema, plan, plan.sites.index(site), secret, workers, None, people)

    def grow(self, batch: Batch, ids: np.ndarray) -> Extension:
        """The splits that these rows add to these trees."""
        return Extension.join(self.run(batch, ids, self.key("grow", 0), partial(self._grow, batch)))

    def begin_growth(self, batch: Batch, ids: np.ndarray) -> Callable[[], Extension]:
        """As `grow`, on other threads until the result is called. Until then, no tree of the batch may change."""
        finish = self._workers.begin(*self._tasks(batch, ids, self.key("grow", 0), partial(self._grow, batch)))
        return lambda: Extension.join(finish())

    def _grow(self, batch: Batch, visit: Visit, scratch: Scratch, _: slice) -> Extension:
        return new_splits(batch.trees, visit, self.data, self.rules, scratch)

    def key(self, *stream: object) -> int:
        if stream not in self._keys:
            self._keys[stream] = self.plan.key(self._name, *stream, secret=self._secret)
        return self._keys[stream]

    def run(
        self, batch: Batch, ids: np.ndarray, key: int, work: Callable[[Visit, Scratch, slice], Result]
    ) -> list[Result]:
        """Bring the rows down to the leaves of these trees, and call `work` on each slice of them."""
        return self._workers.map(*self._tasks(batch, ids, key, work))

    def _tasks(
        self, batch: Batch, ids: np.ndarray, key: int, work: Callable[[Visit, Scratch, slice], Result]
    ) -> tuple[Callable[[slice], Result], list[slice]]:
        trees, n_rows = batch.trees, self.data.rows.n_rows
        if trees is not self._trees:
            self._trees, self._positions = trees, None
            if len(trees) * n_rows <= _KEPT_POSITIONS and self.plan.vote != "fitted":  # fitted trees visit only once
                self._positions = Positions.at_roots(len(trees), n_rows)

        def visit(part: slice) -> Result:
            some = slots = ids[part]
            if (positions := self._positions) is None:
                slots, positions = np.arange(len(some)), Positions.at_roots(len(some), n_rows)
            advance(trees, some, self.data.rows, positions, slots)
            scratch = self._scratch(trees.most_nodes)
            result = work(Visit(some, positions, slots, batch.first_tree, self.bag_key, key), scratch, part)
            self._scratches.append(scratch)
            return result

        # Only a lone site and the coordinator grow most of a tree in one visit. All other visits are quick.
        is_full = self._name == BLIND or (len(self.plan.sites) == 1 and not trees.sizes[ids].any())
        least = _MIN_FULL_VISITS if is_full else _MIN_VISITS
        return visit, self._workers.tapering_shares(len(ids), n_rows, least, _MAX_VISITS)

    def _scratch(self, n_nodes: int) -> Scratch:
        with suppress(IndexError):
            scratch = self._scratches.pop()
            if scratch.has_room_for(self.data, self.rules):
                return scratch if len(scratch.leaf_rows) >= n_nodes else scratch.for_nodes(n_nodes)
        return Scratch.sized_for(self.data, self.rules, n_nodes)


def _rings(people: np.ndarray) -> np.ndarray:
    """For `Training.people`: each row's next row of the same person, in a ring, and that person's number of rows."""
    order, counts = np.argsort(people, kind="stable"), np.bincount(people)
    sizes, first = counts[people[order]], offsets(counts)[people[order]]
    rings = np.empty((len(people), 2), np.int32)
    rings[order, 0], rings[order, 1] = order[first + (np.arange(len(order)) - first + 1) % sizes], sizes
    return rings


def _labels(targets: np.ndarray, n_copies: int) -> tuple[np.ndarray, int]:
    """`Training.labels` and `Training.max_label`. Residuals are clipped at 6 root mean squares, and quantised."""
    if targets.dtype.kind != "f":
        return targets.astype(np.int32), 0
    max_label = min(_MAX_RESIDUAL_LABEL, (1 << 30) // max(n_copies, 1))
    limit = min(np.abs(targets).max(initial=0), 6 * np.sqrt((targets**2).sum() / max(len(targets), 1))) or 1.0
    return np.rint((targets.clip(-limit, limit) / limit + 1) * (max_label / 2)).astype(np.int32), max_label


def _rules(plan: Plan, n_features: int, n_rows: int, weigh_features: bool, split_pure: bool) -> Rules:
    settings = plan.settings
    wanted = settings.max_samples or 1.0
    bag_size = max(1, round(wanted * n_rows)) if isinstance(wanted, float) else wanted
    if bag_size > _LARGEST_BAG * max(n_rows, 1000):
        raise SettingsError(f"max_samples may be at most {_LARGEST_BAG} times a site's rows. Lower it.")
    return Rules(
        floor=plan.floor,
        n_candidates=settings.candidates(n_features, plan.vote == "fitted" and split_pure),
        bag_size=bag_size if plan.bootstrap and n_rows else 0,
        node_bootstrap=settings.node_bootstrap,
        gini=settings.selector == "gini",
        explore=float(settings.explore),
        on_values=settings.intervals == "values",
        deflate=settings.deflate,
        n_terms=settings.oblique,
        split_pure=split_pure,
        weigh_features=weigh_features,
        min_rows_per_level=tuning.MIN_ROWS_PER_LEVEL if plan.vote == "fitted" else 0,
    )
