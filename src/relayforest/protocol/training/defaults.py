"""Settling every "auto" of the settings, from the federation's class counts."""

from dataclasses import replace

import numpy as np

from relayforest.errors import SettingsError
from relayforest.protocol.training.plan import Plan
from relayforest.settings import DEFAULT_FLOOR, Settings
from relayforest.tables.names import match_names

_RARE_ROWS_A_LEAF = 0.24  # the floor rises until a smallest leaf holds this many rare rows, on average
_HIGHEST_FLOOR = 12
_LEAST_LEAVES = 10  # and only while an average site can fill this many leaves
_CONTRAST_BY_FLOOR = (1, DEFAULT_FLOOR), (0.4, 0.65)  # a lower floor leaves less blur to undo
_POWER_A_CONTRAST = 0.55  # brings the calibration slope back to about 1
_RARE, _COMMON = 0.03, 0.1  # between these shares of the outcome the contrast fades in
_FLOORS_FOR_COUNTS = 3


def least_floor(settings: Settings, alone: bool) -> int:
    """The floor, before anything is known of the classes."""
    return settings.min_samples_leaf if isinstance(settings.min_samples_leaf, int) else 1 if alone else DEFAULT_FLOOR


def resolve(settings: Settings, sites: tuple[str, ...], class_counts: np.ndarray, weighted: bool, alone: bool) -> Plan:
    n_rows = max(int(class_counts.sum()), 1)
    n_rare = n_rows - int(class_counts.max())  # the outcome: every class but the largest
    floor = least_floor(settings, alone)
    if settings.min_samples_leaf == "auto" and not alone:
        risen = round(_RARE_ROWS_A_LEAF * n_rows / max(n_rare, 1))
        floor = max(floor, min(risen, _HIGHEST_FLOOR, n_rows // (_LEAST_LEAVES * len(sites))))
    label_floor = settings.label_floor or (1 if alone else floor)
    contrast = np.interp(floor, *_CONTRAST_BY_FLOOR) * np.interp(n_rare / n_rows, [_RARE, _COMMON], [0, len(sites) > 1])
    needs_bag = len(sites) == 1 or weighted or settings.max_samples is not None or settings.needs_out_of_bag
    if settings.needs_out_of_bag and settings.vote in ("blend", "pooled"):
        # Counts of all rows, less those of a bag, could describe single rows. So only the bag is ever counted.
        settings = replace(settings, label_rows="bag")
    return Plan(
        settings=settings,
        sites=sites,
        seed=settings.random_state or 0,
        floor=floor,
        label_floor=label_floor,
        bootstrap=needs_bag if settings.bootstrap == "auto" else bool(settings.bootstrap),
        contrast=float(contrast if settings.contrast == "auto" else settings.contrast),
        # Where sites often hold too few rare rows to count them, counts would understate the risk.
        counts_classes=label_floor == 1 or n_rare >= _FLOORS_FOR_COUNTS * label_floor * len(sites),
    )


def vote_power(plan: Plan) -> float:
    return 1 + _POWER_A_CONTRAST * plan.contrast * (plan.settings.vote == "blend")


def class_scale(settings: Settings, classes: tuple[str, ...], class_counts: np.ndarray) -> np.ndarray:
    scale, weights = np.ones(len(classes)), settings.class_weight
    if weights == "balanced":
        return max(class_counts.sum(), 1) / (len(scale) * np.maximum(class_counts, 1))
    if isinstance(weights, dict):
        for name, position in zip(weights, match_names(list(weights), classes), strict=True):
            if position < 0:
                raise SettingsError(f"class_weight names {name!r}, which is not a class. Check its spelling.")
            scale[position] = weights[name]
        if not scale.any():
            raise SettingsError("class_weight gives every class the weight 0. Give one a weight above 0.")
    return scale
