"""The coordinator: asks the sites round by round, and returns the forest. It holds no rows and does no I/O."""

import secrets
from dataclasses import replace
from functools import partial

import numpy as np

from relayforest.errors import SettingsError
from relayforest.forest.forest import Forest
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.columns import CountClasses, PublicSchema, agree_on_columns
from relayforest.protocol.schema.edges import agree_on_edges, own_edges
from relayforest.protocol.training.batches import Grower
from relayforest.protocol.training.defaults import class_scale, least_floor, resolve, vote_power
from relayforest.protocol.training.plan import Plan
from relayforest.protocol.training.warm import kept_schema
from relayforest.settings import DEFAULT_FLOOR, Settings
from relayforest.tables.schema import Schema


def seeded(settings: Settings) -> Settings:
    """The settings with a seed, drawn now if they have none."""
    return settings if settings.random_state is not None else replace(settings, random_state=secrets.randbits(63))


class Coordinator:
    """`run` is deterministic: the same replies lead to the same requests, so a journal of replies is a checkpoint.

    Trees are grown `batch_size` at a time,
    which bounds the sites' memory and does not change the model. `start` is a model to add trees to.
    """

    def __init__(
        self,
        federation: Federation,
        settings: Settings,
        given: PublicSchema,
        *,
        batch_size: int | None = None,
        start: Forest | None = None,
    ) -> None:
        self.federation, self.settings, self.given = federation, seeded(settings), given
        self._alone, self._batch_size, self.start = federation.alone, batch_size, start
        self.floor = least_floor(settings, federation.alone)
        self.stage, self.done = "Agreeing on columns", 0.0  # for a progress bar; `done` goes from 0 to 1

    def run(self) -> Steps[Forest]:
        federation, settings = self.federation, self.settings
        if federation.rho:
            raise SettingsError("Only exact jobs train so far.")
        naming_floor = DEFAULT_FLOOR if self._alone else max(self.floor, DEFAULT_FLOOR)
        least_rows = 1 if self._alone else self.floor
        self.stage = "Agreeing on columns"
        agreed = yield from agree_on_columns(federation, self.given, least_rows, naming_floor)
        schema = agreed.schema if self.start is None else kept_schema(self.start, agreed.schema, self.given.rules)
        if settings.oblique > len(schema.numeric):
            raise SettingsError(f"Oblique splits of {settings.oblique} features need as many numeric columns.")
        class_request = CountClasses(schema.classes, least_rows)
        class_counts = (yield from federation.total(class_request)).dense(len(schema.classes))
        scale = class_scale(settings, schema.classes, class_counts)

        self.stage = "Agreeing on bins"
        if self.start is None and self._alone:
            schema = yield from own_edges(federation, schema)
        elif self.start is None:
            schema = yield from agree_on_edges(federation, schema, naming_floor)

        self.stage = "Growing trees"
        plan = resolve(settings, tuple(federation.sites), class_counts, agreed.weighted, self._alone)
        return (yield from self._grow(schema, plan, scale)).with_rules(self.given.rules)

    def _grow(self, schema: Schema, plan: Plan, scale: np.ndarray) -> Steps[Forest]:
        grower = Grower(self.federation, schema, plan, self._batch_size, partial(setattr, self, "done"), self.start)

        def forest_of(n_trees: int) -> Steps[Forest]:
            trees, votes = yield from grower.up_to(n_trees)
            settings, power = self.settings, vote_power(plan)
            if self.federation.salvaged:
                settings, power = replace(settings, vote="share"), 1.0
            n_sites = max(len(self.federation.sites), self.start.n_sites if self.start else 0)
            return Forest(schema, trees, votes, scale ** (1 / power), n_sites, settings, power)

        if self.settings.needs_out_of_bag:
            # Here, so that a plain fit does not wait for the scores' code.
            from relayforest.protocol.evaluation.out_of_bag.examiner import grow_examined

            return grow_examined(self.federation, plan, grower, forest_of)
        return forest_of(self.settings.n_trees)
