"""A site's rows as the kernels take them, and their places in the trees that visit."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from relayforest.errors import DataError, SettingsError
from relayforest.protocol.schema.typical import oddness, tries_for
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.tables.binning import bin_rows
from relayforest.tables.rows import Rows, whole_weights
from relayforest.tables.schema import Schema
from relayforest.threads import Workers
from relayforest.trees.grow import Visit
from relayforest.trees.nodes import Trees
from relayforest.trees.route import Positions, advance
from relayforest.trees.workspace import Rules, Scratch, Training

Result = TypeVar("Result")

_KEPT_POSITIONS = 1 << 26  # of a row in a tree; past that, rows start from the root at every visit
_LEAST_FULL_VISITS, _LEAST_VISITS, _MOST_VISITS = 3_000, 50_000, 1 << 20  # of a row to a tree, in one call of a kernel
_PURE_LEVELS_A_PASS = 6  # a few sites with one class each must still get a tree deep enough
_LARGEST_BAG = 100  # times the site's rows
# Simulated sites hold the very same plan, and through it share their buffers: one set a thread, not one a site.
_IDLE_SCRATCHES: WeakKeyDictionary[Plan, list[Scratch]] = WeakKeyDictionary()


def class_numbers(rows: Rows, classes: tuple[str, ...]) -> np.ndarray:
    """Each row's position among the agreed classes, as int32."""
    numbers = rows.labels.positions_in(classes)
    if n_unknown := np.count_nonzero(numbers < 0):
        raise DataError(f"The label of {rows.features.source} is none of the model's classes in {n_unknown:,} rows.")
    return numbers


class Visits:
    def __init__(self, rows: Rows, schema: Schema, plan: Plan, site: str, secret: bytes, workers: Workers) -> None:
        self.schema, self.plan, self._secret, self._workers = schema, plan, secret, workers
        self._rank = plan.sites.index(site)
        labels = class_numbers(rows, schema.classes)
        self.order = np.argsort(labels.astype(np.int16), kind="stable")  # the row at each place of `data`
        self.data = _training(rows, labels, self.order, schema, plan, workers)
        self.rules = _rules(plan, len(schema.features), len(labels))
        self.refining_rules = self.rules._replace(
            pure_levels=-(-_PURE_LEVELS_A_PASS // len(plan.sites)), pure_tries=tries_for(self.data.oddness)
        )
        self._keys: dict[tuple, int] = {}
        self.bag_key = self.key("bag")  # one bag a tree, through all passes
        self._trees: Trees | None = None
        self._positions: Positions | None = None
        self._scratches = _IDLE_SCRATCHES.setdefault(plan, [])

    def key(self, *stream: object) -> int:
        if stream not in self._keys:
            self._keys[stream] = self.plan.key(self._rank, *stream, secret=self._secret)
        return self._keys[stream]

    def run(
        self, batch: Batch, ids: np.ndarray, key: int, work: Callable[[Visit, Scratch, slice], Result]
    ) -> list[Result]:
        """Bring the rows down to the leaves of these trees, and call `work` on each slice of them."""
        trees, n_rows = batch.trees, self.data.rows.n_rows
        if trees is not self._trees:
            self._trees, self._positions = trees, None
            if len(trees) * n_rows <= _KEPT_POSITIONS:
                self._positions = Positions.at_roots(len(trees), n_rows)

        def visit(part: slice) -> Result:
            some = slots = ids[part]
            if (positions := self._positions) is None:
                slots, positions = np.arange(len(some)), Positions.at_roots(len(some), n_rows)
            advance(trees.layout, some, self.data.rows, positions, slots)
            scratch = self._scratch(trees.most_nodes)
            result = work(Visit(some, positions, slots, batch.first_tree, self.bag_key, key), scratch, part)
            self._scratches.append(scratch)
            return result

        # Only a lone site grows whole trees in a visit. All other visits are quick.
        least = _LEAST_FULL_VISITS if len(self.plan.sites) == 1 and trees.most_nodes == 1 else _LEAST_VISITS
        return self._workers.map(visit, self._workers.tapering_shares(len(ids), n_rows, least, _MOST_VISITS))

    def _scratch(self, n_nodes: int) -> Scratch:
        with suppress(IndexError):
            scratch = self._scratches.pop()
            if scratch.has_room_for(self.data, self.rules):
                return scratch if len(scratch.leaf_rows) >= n_nodes else scratch.for_nodes(n_nodes)
        return Scratch.sized_for(self.data, self.rules, n_nodes)


def _training(
    rows: Rows, labels: np.ndarray, order: np.ndarray, schema: Schema, plan: Plan, workers: Workers
) -> Training:
    binned = bin_rows(schema, rows.features, workers, oblique=plan.settings.oblique > 0, quiet=True)
    return Training(
        rows=binned._replace(bins=binned.bins.take(order, axis=1)),
        labels=labels[order],
        chances=np.empty(0, np.int64) if rows.weights is None else np.cumsum(whole_weights(rows.weights)[order]),
        weighted=rows.weights is not None,
        is_text=schema.is_text.view(np.uint8),
        values=schema.values if plan.settings.intervals == "values" else np.empty((0, 256)),
        oddness=oddness(schema, binned.bins)
        if plan.settings.passes(len(plan.sites))
        else np.zeros(len(schema.features)),
        n_features=len(schema.features),
        n_classes=len(schema.classes),
    )


def _rules(plan: Plan, n_features: int, n_rows: int) -> Rules:
    settings = plan.settings
    wanted = settings.max_samples or 1.0
    bag_size = max(1, round(wanted * n_rows)) if isinstance(wanted, float) else wanted
    if bag_size > _LARGEST_BAG * max(n_rows, 1000):
        raise SettingsError(f"max_samples may be at most {_LARGEST_BAG} times a site's rows. Lower it.")
    return Rules(
        floor=plan.floor,
        n_candidates=settings.candidates(n_features),
        bag_size=bag_size if plan.bootstrap else 0,
        node_bootstrap=settings.node_bootstrap,
        gini=settings.selector == "gini",
        explore=float(settings.explore),
        on_values=settings.intervals == "values",
        deflate=settings.deflate,
        n_terms=settings.oblique,
        pure_levels=0,
        pure_tries=1,
    )
