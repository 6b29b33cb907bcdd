"""What a warm start may change."""

import warnings
from dataclasses import asdict, replace

from relayforest.errors import DataError, Notice, SettingsError
from relayforest.forest.forest import Forest
from relayforest.settings import Settings
from relayforest.tables.rules import NO_RULES, ColumnRules
from relayforest.tables.schema import Schema

_FREE = {"n_estimators", "max_estimators", "settled_share", "settled_confidence", "oob_score", "class_weight"}


def continued(start: Forest, settings: Settings, n_sites: int) -> Settings:
    """The settings with which to add trees to `start`: these, with its seed."""
    if settings.epsilon is not None or start.settings.epsilon is not None:
        raise SettingsError(
            "A privacy budget pays for one fit, so it does not go with a warm start. Train a new model."
        )
    if (n_sites > 1) != (start.n_sites > 1):
        raise SettingsError(
            f"The model is of {start.n_sites:,} site(s), and these rows are of {n_sites:,}. A lone site's trees have "
            "another floor and other votes than those of several, so a warm start cannot mix them. Train a new model."
        )
    if settings.random_state is None:
        settings = replace(settings, random_state=start.settings.random_state)
    old, n_old = asdict(start.settings), len(start.trees)
    for name, value in asdict(settings).items():
        if name not in _FREE and value != old[name]:
            raise SettingsError(
                f"A warm start adds trees like those that the model has, with {name}={old[name]!r}, not {value!r}. "
                "Change it back, or train a new model."
            )
    if settings.needs_out_of_bag != start.settings.needs_out_of_bag:
        raise SettingsError(
            "Trees for out-of-bag votes are grown and labelled in their own way. Use oob_score=True or automatic "
            "trees from the first fit on and in each warm start, or in none."
        )
    if settings.n_estimators != "auto":
        n_trees = settings.n_trees
        if n_trees < n_old:
            raise SettingsError(
                f"The model has {n_old:,} trees, and a warm start cannot make that {n_trees:,}. Ask for more."
            )
        if n_trees == n_old:
            warnings.warn(f"The model has {n_old:,} trees already. Ask for more to add any.", Notice, stacklevel=2)
    if settings.class_weight != start.settings.class_weight:
        text = f"All trees now vote with class_weight={settings.class_weight!r}, not {start.settings.class_weight!r}."
        warnings.warn(text, Notice, stacklevel=2)
    if start.calibration:
        warnings.warn(
            "A warm start drops the model's calibration and threshold. Calibrate it again.", Notice, stacklevel=2
        )
    return settings


def kept_schema(start: Forest, agreed: Schema, rules: ColumnRules) -> Schema:
    """The model's columns, bins and classes, once the sites are known to hold as many columns."""
    if len(agreed.features) != len(start.schema.features):
        raise DataError(
            f"The data has {len(agreed.features)} features, but the model has {len(start.schema.features)}. "
            "A warm start needs the same columns."
        )
    if (rules.for_model(start.schema) if rules else NO_RULES) != start.rules:
        raise SettingsError("A warm start needs the column rules that the model has. Give the same study file.")
    return start.schema
