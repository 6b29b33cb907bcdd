"""Resolving every "auto" of the settings."""

from dataclasses import replace

import numpy as np

from relayforest import tuning
from relayforest.data.class_names import class_position
from relayforest.errors import SettingsError
from relayforest.limits import MAX_NOISY_DEPTH
from relayforest.outcomes.kind import OutcomeKind
from relayforest.protocol.federation import Federation
from relayforest.protocol.training.plan import Plan
from relayforest.settings import DEFAULT_FLOOR, DESCRIBED, Settings

_POSITIVE_WORDS = [("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("negative", "positive")]


def resolved_vote(settings: Settings, federation: Federation, kind: OutcomeKind) -> str:
    if not kind.predicts_classes:
        for name in settings.changes():
            if DESCRIBED[name].classes_only and getattr(settings, name) != "fitted":
                what = f"{name}, which presets set too," if name == "vote" else name
                raise SettingsError(f"{what} is a setting for classes, and this outcome has none. Leave it out.")
        return "fitted"
    is_central = federation.alone and not federation.rho and not settings.needs_regression
    return settings.vote if settings.vote != "auto" else "pooled" if is_central else "fitted"


def resolve(
    settings: Settings, federation: Federation, vote: str, weighted: bool, n_rows: float, n_events: float = np.inf
) -> Plan:
    sites, floor, is_fitted = tuple(federation.sites), federation.terms.floor, vote == "fitted"
    needs_out_of_bag = settings.needs_out_of_bag and not is_fitted
    if needs_out_of_bag and settings.bootstrap is False:
        raise SettingsError("Out-of-bag scores and automatic trees need the bootstrap. Do not turn it off.")
    if needs_out_of_bag and vote == "pooled":
        # Counts of all rows, less those of a bag, could describe single rows. So only the bag is ever counted.
        settings = replace(settings, label_rows="bag")
    needs_bag = len(sites) == 1 or weighted or settings.max_samples is not None or needs_out_of_bag
    share = tuning.SET_ASIDE_SHARE
    is_rare = not federation.rho and n_events < 2 * share * n_rows  # then those rows also set the mean risk
    set_aside = min(share * (2 if is_rare or settings.oob_score else 1), tuning.MAX_SET_ASIDE_ROWS / n_rows)
    if federation.rho:
        settings = replace(settings, max_depth=min(settings.max_depth or MAX_NOISY_DEPTH, MAX_NOISY_DEPTH))
    return Plan(
        settings=settings,
        sites=sites,
        seed=settings.random_state or 0,
        floor=max(floor, DEFAULT_FLOOR) if is_fitted and settings.min_samples_leaf == "auto" else floor,
        label_floor=settings.label_floor or (1 if federation.alone else floor),
        bootstrap=needs_bag if settings.bootstrap == "auto" else bool(settings.bootstrap),
        vote=vote,
        set_aside=set_aside if is_fitted and settings.n_estimators != 0 else 0.0,
    )


def positive_class(settings: Settings, classes: tuple[str, ...], class_rows: np.ndarray) -> int | None:
    if settings.positive is not None:
        if len(classes) > 2:
            raise SettingsError(f"positive must be one of two classes, and there are {len(classes)}. Leave it out.")
        if (position := class_position(settings.positive, classes)) < 0:
            named = " or ".join(map(repr, classes))
            raise SettingsError(f"positive must be one of two classes, {named}, and not {settings.positive!r}.")
        return position if len(classes) == 2 else None
    if len(classes) != 2:
        return None
    names = [name.casefold() for name in classes]
    words = next((pair for pair in _POSITIVE_WORDS if set(pair) == set(names)), None)
    return names.index(words[1]) if words else int(class_rows[1] <= class_rows[0])


def class_scale(settings: Settings, classes: tuple[str, ...], class_rows: np.ndarray) -> np.ndarray:
    scale, weights = np.ones(len(classes)), settings.class_weight
    if weights == "balanced":
        return max(class_rows.sum(), 1) / (len(scale) * np.maximum(class_rows, 1))
    if isinstance(weights, dict):
        positions = {name: class_position(name, classes) for name in weights}
        unknown, unweighted = [name for name in weights if positions[name] < 0], len(classes)
        for name, position in positions.items():
            if position >= 0:
                scale[position], unweighted = weights[name], unweighted - 1
        if unknown and unweighted:  # as in scikit-learn, a fold may lack a class if all that it has are named
            raise SettingsError(f"class_weight names {unknown[0]!r}, which is not a class. Check its spelling.")
        if not scale.any():
            raise SettingsError("class_weight gives every class the weight 0. Give one a weight above 0.")
    return scale
