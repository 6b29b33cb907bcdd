"""A private run from start to end, and the record of its budget that the model keeps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from relayforest.errors import SettingsError
from relayforest.forest.votes import Votes
from relayforest.limits import MAX_ROWS
from relayforest.privacy.accounting import Budget, BudgetRecord
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps
from relayforest.protocol.private.bins import find_edges, select_levels
from relayforest.protocol.private.growth import grow_forest
from relayforest.protocol.private.releases import Announce
from relayforest.protocol.private.spending import Spending
from relayforest.protocol.schema.columns import PublicSchema, agree_on_columns
from relayforest.settings import Settings
from relayforest.tables.schema import Feature, Schema
from relayforest.trees.nodes import Trees

_DELTA_FOR_LEVELS = 0.1  # of the budget's


class Trained(NamedTuple):
    schema: Schema
    trees: Trees
    votes: Votes
    class_counts: np.ndarray
    record: BudgetRecord


def train_privately(
    federation: Federation, budget: Budget, settings: Settings, given: PublicSchema, progress: Callable[[float], None]
) -> Steps[Trained]:
    settings.check_budget()
    public = _public_schema(given)
    schema = public or (yield from _schema_from_tables(federation, given))
    unlisted = [feature.name for feature in schema.features if feature.kind == "text" and not feature.levels]
    ranges = {name: rule.range for name, rule in given.rules.for_model(schema).feature_rules.items() if rule.range}

    federation.require_all()  # fewer sites would add less noise, and asking again would spend twice
    spending = Spending(federation, budget, budget.delta * _DELTA_FOR_LEVELS * bool(unlisted))
    yield from federation.ask_all(Announce(budget, spending.whole, schema))
    schema = yield from select_levels(spending, schema, unlisted)
    schema = yield from find_edges(spending, schema, ranges)
    trees, votes, class_counts = yield from grow_forest(spending, schema, settings, progress)
    record = BudgetRecord(budget, spending.spent, spending.whole.delta, types_from_tables=public is None)
    return Trained(schema, trees, votes, class_counts, record)


def _public_schema(given: PublicSchema) -> Schema | None:
    """None unless the study lists the classes, and the features with their types."""
    rules, features = given.rules.feature_rules, []
    for name in given.rules.features or ():
        if (rule := rules.get(name)) is None or rule.kind is None:
            return None
        features.append(Feature(name, rule.kind, levels=tuple(sorted(rule.levels))))
    return given.schema(features, given.classes) if features and given.classes else None


def _schema_from_tables(federation: Federation, given: PublicSchema) -> Steps[Schema]:
    if not federation.in_one_process:
        raise SettingsError(
            "With epsilon, the sites do not describe their tables. Give a --study file with the label's levels, "
            "a list of the features, and the type of each."
        )
    return (yield from agree_on_columns(federation, given, 1, MAX_ROWS + 1)).schema  # a floor that no level meets
