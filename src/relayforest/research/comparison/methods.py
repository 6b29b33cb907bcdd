"""The ways of training that a comparison tries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from relayforest.errors import SettingsError
from relayforest.outcomes import DEFAULT_KIND, kind_named
from relayforest.settings import Settings, preset

# What takes the place of each ingredient of the exact mode.
INGREDIENTS: dict[str, dict[str, Any]] = {
    "floor": {"min_samples_leaf": 1, "label_floor": None},
    "all-rows": {"bootstrap": True},
    "node-bootstrap": {"node_bootstrap": False},
    "chi-square": {"selector": "gini"},
    "deflation": {"deflate": False},
    "bin-intervals": {"intervals": "values"},
    "random-order": {"order": "fixed"},
    "fitted-votes": {"vote": "share"},
}
_SHARED = ("n_estimators", "max_estimators", "settled_share", "settled_confidence", "class_weight", "random_state")


class Methods(NamedTuple):
    federated: dict[str, Settings]  # "default" also serves a site alone, and the central forest
    chosen: str  # the federated method whose gain over the others is reported


def methods_for(settings: Settings, without: Sequence[str] = (), outcome: str = DEFAULT_KIND) -> Methods:
    """The reference methods keep their own settings, except for the trees, the class weights and the seed."""
    shared, has_classes = {name: getattr(settings, name) for name in _SHARED}, kind_named(outcome).predicts_classes
    if settings.n_estimators == 0:  # a regression alone is held against the usual forests
        del shared["n_estimators"]
    federated = {"classic": Settings(**preset("classic", **shared))} if has_classes else {}
    federated |= {"default": Settings(**shared), "exact": Settings(exact=True, **shared)}
    settings = replace(settings, positive=None)  # it changes no prediction
    chosen = next((name for name, own in federated.items() if own == settings), "your settings")
    federated[chosen] = settings
    whole = chosen if settings.is_exact(alone=False) else "exact"
    names = [name for name in INGREDIENTS if has_classes or name != "fitted-votes"]
    for name in names if "each" in without else without:
        if name not in names:
            raise SettingsError(f"There is no ingredient {name!r}. Choose from {', '.join(names)}, or each.")
        federated[f"{whole} without {name}"] = replace(federated[whole], **INGREDIENTS[name])
    return Methods(federated, chosen)
