"""The ways of training that a comparison tries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from relayforest.errors import SettingsError
from relayforest.settings import Settings, preset

# What takes the place of each ingredient of the default method.
INGREDIENTS: dict[str, dict[str, Any]] = {
    "floor": {"min_samples_leaf": 1, "label_floor": None},
    "refinement": {"refine": False},
    "blend": {"vote": "share"},
    "contrast": {"contrast": 0.0},
    "all-rows": {"bootstrap": True},
    "node-bootstrap": {"node_bootstrap": False},
    "chi-square": {"selector": "gini"},
    "deflation": {"deflate": False},
    "bin-intervals": {"intervals": "values"},
    "random-order": {"order": "fixed"},
}
_SHARED = ("n_estimators", "max_estimators", "settled_share", "settled_confidence", "class_weight", "random_state")


class Methods(NamedTuple):
    baseline: Settings  # for a site alone, and for the central forest
    federated: dict[str, Settings]
    chosen: str  # the federated method whose gain over the others is reported


def methods_for(settings: Settings, without: Sequence[str] = ()) -> Methods:
    """The yardsticks keep their own settings but for the trees, the class weights and the seed."""
    shared = {name: getattr(settings, name) for name in _SHARED}
    default = Settings(**shared)
    chosen = "default" if settings == default else "your settings"
    federated = {
        "classic": Settings(**preset("classic", **shared)),
        "default": default,
        "default without floor": replace(default, **INGREDIENTS["floor"]),
        chosen: settings,
    }
    for name in INGREDIENTS if "each" in without else without:
        if name not in INGREDIENTS:
            raise SettingsError(f"There is no ingredient {name!r}. Choose from {', '.join(INGREDIENTS)}, or each.")
        federated[f"{chosen} without {name}"] = replace(settings, **INGREDIENTS[name])
    return Methods(default, federated, chosen)
