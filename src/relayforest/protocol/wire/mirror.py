"""A site's copy of the coordinator's batch and model, kept up to date by sending only what the site lacks."""

import hashlib
from dataclasses import replace
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest import file
from relayforest.forest.forest import Forest
from relayforest.forest.splits import StoredSplits, split_width
from relayforest.limits import MAX_ROWS, MAX_SITES, MAX_TREES
from relayforest.packing import integers, narrow, pack, require
from relayforest.protocol.training.plan import MIN_FEATURE_WEIGHT, Batch, Plan, Update
from relayforest.trees.nodes import Trees

_MAX_UPDATES = 10_000


class BatchUpdate(msgspec.Struct, frozen=True, eq=False, array_like=True):
    """A part that is None has not changed."""

    schema: Schema | None
    plan: Plan | None
    n_trees: int | None  # of a new batch
    first_tree: int
    ids: np.ndarray
    splits: StoredSplits
    updates: list[Update]  # the new ones


class ForestUpdate(msgspec.Struct, frozen=True, eq=False, array_like=True):
    content: bytes | int  # a model's file, or the index of one that was last sent and is to get these sections
    sections: dict[str, bytes] = {}


def checked_ids(batch: Batch, ids: np.ndarray, *, as_sent: bool = False) -> np.ndarray:
    require(not as_sent or ids.dtype == np.int64, "the trees' numbers have the wrong type")
    ids = integers(ids, "the trees' numbers", len(batch.trees))
    require(len(ids) and (ids[1:] > ids[:-1]).all(), "the trees' numbers are not in order")
    return ids


def _check_update(update: Update, batch: Batch) -> None:
    schema, outcome = batch.schema, update.outcome
    require(outcome.__struct_config__.tag == schema.outcome, "the outcome is of another kind")
    outcome.check(len(schema.classes))
    width, intercepts = outcome.n_outputs, update.intercepts
    require(intercepts.dtype == np.float64 and intercepts.shape == (width,), "the intercepts do not fit")
    require((abs(intercepts) < 1e6).all() and 0 <= update.keep <= 4 and 0 <= update.momentum < 1, "a step is not valid")
    require(len(batch.updates) < _MAX_UPDATES, "there are too many steps")
    require(0 <= update.first_tree <= update.end_tree <= len(batch.trees), "the votes' trees are out of range")
    if update.bins:
        update.bins.check(schema.first_bins[-1], width)
    if update.leaves:
        update.leaves.check(batch.trees.n_leaves(update.first_tree, update.end_tree), width)
    if update.equation:
        update.equation.check(schema, outcome)
    if (weights := update.feature_weights) is not None:
        shape = (len(schema.features),)
        require(weights.dtype == np.float64 and weights.shape == shape, "the features' weights do not fit")
        require(((weights >= MIN_FEATURE_WEIGHT) & (weights <= 1)).all(), "the features' weights are out of range")


class Sent:
    """At the coordinator: what one site has been sent."""

    def __init__(self) -> None:
        self._batch: Batch | None = None
        self._forests: tuple[Forest, ...] = ()

    def batch_update(self, batch: Batch, ids: np.ndarray) -> BatchUpdate:
        """What brings these trees up to date."""
        old, trees, self._batch = self._batch, batch.trees, batch
        schema = None if old and old.schema is batch.schema else batch.schema
        plan = None if old and old.plan is batch.plan else batch.plan
        is_new = old is None or old.trees is not trees or schema is not None or plan is not None
        if is_new:
            self._sizes, self._n_updates = np.zeros(len(trees), np.int64), 0
        updates, self._n_updates = batch.updates[self._n_updates :], len(batch.updates)
        if any(update.leaves for update in updates):  # their trees must be whole
            ids = np.arange(len(trees))
        stored = self._stored(trees, ids, updates)
        self._sizes[ids] = trees.sizes[ids]
        n_trees = len(trees) if is_new else None
        return BatchUpdate(schema, plan, n_trees, batch.first_tree, narrow(ids), *stored)

    def _stored(self, trees: Trees, ids: np.ndarray, updates: list[Update]) -> tuple[StoredSplits, list[Update]]:
        return StoredSplits.of(trees.splits(ids, self._sizes[ids])), updates

    def forest_updates(self, forests: tuple[Forest, ...]) -> list[ForestUpdate]:
        known, self._forests = self._forests, forests or self._forests
        places = {id(forest.votes): place for place, forest in enumerate(known)}

        def update(forest: Forest) -> ForestUpdate:
            place, parts = places.get(id(forest.votes)), Forest.__dataclass_fields__.keys() - {"sections"}
            if place is not None and all(getattr(known[place], part) is getattr(forest, part) for part in parts):
                return ForestUpdate(place, dict(forest.sections))
            return ForestUpdate(file.to_bytes(forest))

        return list(map(update, forests))


class Digested(Sent):
    """Hashes a request, which holds the whole fit so far. Each part's hash is cached, to save packing it again."""

    _known: ClassVar[WeakKeyDictionary[Trees, tuple[bytes, bytes]]] = WeakKeyDictionary()

    def _stored(self, trees: Trees, ids: np.ndarray, updates: list[Update]) -> tuple[Any, Any]:
        state = pack((ids, self._sizes, trees.sizes))  # this identifies the trees, since they only grow
        if (known := self._known.get(trees)) is None or known[0] != state:
            known = self._known[trees] = state, hashlib.sha256(pack(super()._stored(trees, ids, [])[0])).digest()
        return known[1], [update.digest for update in updates]


class Received:
    """At a site: checks and applies each update. After a ValueError it must not be used again.

    A schema, a plan and trees stay the same objects from one request to the next, for the site's caches.
    """

    def __init__(self, site: str) -> None:
        self._site = site
        self._batch: Batch | None = None
        self._forests: tuple[Forest, ...] = ()

    def batch(self, update: BatchUpdate) -> Batch:
        if update.n_trees is not None:
            self._batch = self._new_batch(update, update.n_trees)
        if (batch := self._batch) is None:
            raise ValueError("there are no trees to extend")
        ids = checked_ids(batch, update.ids)
        extension = update.splits.checked(batch.schema, batch.plan.settings.oblique, len(ids))
        n_voting = max((step.end_tree for step in batch.updates), default=0)
        require(not extension.counts[ids < n_voting].any(), "a tree grows after it was given votes")
        batch.trees.extend(ids, extension)
        for step in update.updates:
            _check_update(step, batch)
            batch.updates.append(step)
        return batch

    def forests(self, updates: list[ForestUpdate]) -> tuple[Forest, ...]:
        forests = tuple(map(self._forest, updates))
        self._forests = forests or self._forests
        return forests

    def _forest(self, update: ForestUpdate) -> Forest:
        if isinstance(update.content, bytes):
            return file.from_bytes(update.content, "the model")
        require(0 <= update.content < len(self._forests), "there is no model to add to")
        known = self._forests[update.content]
        file.check_sections(update.sections, known.schema, known.votes)
        return replace(known, sections=update.sections)

    def _new_batch(self, update: BatchUpdate, n_trees: int) -> Batch:
        schema, plan = update.schema, update.plan
        if old := self._batch:
            schema, plan = schema or old.schema, plan or old.plan
        if schema is None or plan is None:
            raise ValueError("the trees come without columns or settings")
        if update.schema:
            schema.check()
        require(len(set(plan.sites)) == len(plan.sites) <= MAX_SITES, "the list of sites is not valid")
        require(self._site in plan.sites, "this site is not among those that train")
        require(all(0 < floor <= MAX_ROWS for floor in (plan.floor, plan.label_floor)), "a floor is out of range")
        require(0 <= plan.set_aside <= 0.5, "the share of rows set aside is out of range")
        require(plan.settings.oblique <= len(schema.numeric), "there are too few columns for oblique splits")
        require(n_trees > 0 and 0 <= update.first_tree <= MAX_TREES - n_trees, "the number of trees is out of range")
        trees = Trees(n_trees, split_width(schema, plan.settings.oblique), plan.settings.max_depth)
        return Batch(schema, plan, trees, update.first_tree)
