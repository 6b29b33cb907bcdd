"""Every setting that shapes a forest, in one frozen object, and the presets."""

import math
from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, Self

from relayforest.errors import SettingsError
from relayforest.limits import MAX_EPSILON, MAX_TREES, MIN_EPSILON

DEFAULT_TREES = 100
DEFAULT_FLOOR = 3  # with several sites; and the least for what describes a column, even with one
DEFAULT_PASSES = 5
MAX_TERMS = 16
DEFAULT_EPSILON, DEFAULT_DELTA = 8.0, 1e-6

Vote = Literal["blend", "share", "count", "pooled"]


@dataclass(frozen=True)
class Settings:
    """See `RelayForestClassifier` for what each one means."""

    n_estimators: int | str | None = None
    max_features: int | float | str | None = "sqrt"
    max_depth: int | None = None
    min_samples_leaf: int | str = "auto"
    bootstrap: bool | str = "auto"
    max_samples: int | float | None = None
    selector: str = "wh"
    node_bootstrap: bool = True
    explore: float = 0.0
    vote: Vote = "blend"
    contrast: float | str = "auto"
    refine: bool | int | str = "auto"
    class_weight: dict[str, float] | str | None = None
    intervals: str = "bins"
    deflate: bool = True
    label_rows: str = "all"
    label_floor: int | None = None
    oblique: int = 0
    order: str = "random"
    exact: bool | str = "auto"
    epsilon: float | None = None
    delta: float = DEFAULT_DELTA
    oob_score: bool = False
    settled_share: float = 0.8
    settled_confidence: float = 0.95
    max_estimators: int = 2000
    random_state: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            allowed, wording = _ALLOWED[field.name]
            if not allowed(value):
                raise SettingsError(f"{field.name} must be {wording}, not {value!r}.")
        if self.oblique and self.selector != "gini":
            raise SettingsError("Oblique splits are chosen by Gini gain. Add selector='gini', or use 'forest-rc'.")
        if self.max_samples is not None and self.bootstrap is False:
            raise SettingsError("max_samples is the size of the bootstrap. Leave it out, or turn bootstrap on.")
        if self.needs_out_of_bag and self.bootstrap is False:
            raise SettingsError("Out-of-bag scores and automatic trees need the bootstrap. Do not turn it off.")
        if self.epsilon is None and self.delta != DEFAULT_DELTA:
            raise SettingsError("delta is part of a privacy budget. Give epsilon too, or leave it out.")

    def changes(self) -> dict[str, Any]:
        """Those that differ from the default."""
        return {name: value for name, value in asdict(self).items() if value != getattr(Settings, name)}

    def check_budget(self) -> Self:
        """Refuse any setting that is not listed as covered. Not for a saved model, whose defaults may have changed."""
        for name, value in self.changes().items() if self.epsilon is not None else ():
            if name not in _WITH_EPSILON or value == "auto":
                raise SettingsError(
                    f"{name} cannot be {value!r} with a privacy budget, under which the sites release only noisy "
                    "counts. Leave it out, or leave out epsilon."
                )
        return self

    def is_exact(self, alone: bool) -> bool:
        """Whether training adds no noise. `alone` says that there is one site, in the caller's own process."""
        if isinstance(self.exact, bool):
            return self.exact
        return self.epsilon is None and (alone or self.vote not in ("auto", "fitted"))

    def budget(self) -> tuple[float, float]:
        """The epsilon and delta of a training with noise."""
        return DEFAULT_EPSILON if self.epsilon is None else self.epsilon, self.delta

    @property
    def n_trees(self) -> int:
        """Unless `n_estimators` is "auto"."""
        return int(self.n_estimators or DEFAULT_TREES)

    @property
    def needs_out_of_bag(self) -> bool:
        return self.oob_score or self.n_estimators == "auto"

    def candidates(self, n_features: int) -> int:
        """How many features a node draws."""
        wanted = self.max_features
        if wanted is None:
            return n_features
        if isinstance(wanted, str):
            return round(math.sqrt(n_features)) if wanted == "sqrt" else n_features.bit_length()
        if isinstance(wanted, Integral):
            return int(wanted) if self.oblique else min(int(wanted), n_features)
        return max(1, int(wanted * n_features))

    def passes(self, n_sites: int) -> int:
        """The most refinement passes after the first pass."""
        if self.refine is True or self.refine == "auto":
            return DEFAULT_PASSES if n_sites > 1 else 0
        return int(self.refine) if n_sites > 1 else 0


_WITH_EPSILON = {"epsilon", "delta", "n_estimators", "max_depth", "class_weight", "random_state"}
_CENTRAL = {
    "selector": "gini",
    "node_bootstrap": False,
    "bootstrap": True,
    "label_rows": "bag",
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "classic": {
        "min_samples_leaf": 1,
        "bootstrap": True,
        "refine": False,
        "vote": "count",
        "intervals": "values",
        "deflate": False,
    },
    "bagging": {**_CENTRAL, "max_features": None},
    "forest-ri": {**_CENTRAL, "max_features": "log2"},
    "forest-rc": {**_CENTRAL, "max_features": 8, "oblique": 3},
}


def preset(name: str, **changes: Any) -> dict[str, Any]:
    """A preset's settings with these changes, as keyword arguments."""
    if name not in PRESETS:
        raise SettingsError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name] | changes


def is_whole(value: Any, least: int, most: float = 2**31 - 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def _is_share(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_word(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def _one_of(*words: str) -> tuple[Any, str]:
    return lambda value: _is_word(value, *words), "one of " + ", ".join(map(repr, words))


def _are_class_weights(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(w, Real) and 0 <= float(w) < math.inf for w in value.values())


_FLAG = _is_flag, "True or False"
_ALLOWED: dict[str, tuple[Any, str]] = {
    "n_estimators": (
        lambda v: v is None or _is_word(v, "auto") or is_whole(v, 1, MAX_TREES),
        f"a whole number from 1 to {MAX_TREES:,}, or 'auto'",
    ),
    "max_features": (
        lambda v: v is None or _is_word(v, "sqrt", "log2") or is_whole(v, 1, 100_000) or _is_share(v),
        "'sqrt', 'log2', a number of features, a share of them, or None for all",
    ),
    "max_depth": (lambda v: v is None or is_whole(v, 1), "a whole number from 1, or None"),
    "min_samples_leaf": (lambda v: _is_word(v, "auto") or is_whole(v, 1), "'auto' or a whole number from 1"),
    "bootstrap": (lambda v: _is_flag(v) or _is_word(v, "auto"), "'auto', True or False"),
    "max_samples": (
        lambda v: v is None or is_whole(v, 1) or _is_share(v),
        "a number of rows, a share of a site's rows above 0 and up to 1.0, or None",
    ),
    "selector": _one_of("wh", "gini"),
    "node_bootstrap": _FLAG,
    "explore": (lambda v: isinstance(v, Real) and 0 <= float(v) <= 1, "a probability from 0 to 1"),
    "vote": _one_of("blend", "share", "count", "pooled"),
    "contrast": (
        lambda v: _is_word(v, "auto") or (isinstance(v, Real) and 0 <= float(v) < 1),
        "'auto' or a number from 0 to under 1",
    ),
    "refine": (
        lambda v: _is_flag(v) or _is_word(v, "auto") or is_whole(v, 0, 100),
        "'auto', True, False or a number of passes up to 100",
    ),
    "class_weight": (
        lambda v: v is None or _is_word(v, "balanced") or _are_class_weights(v),
        "'balanced', a dictionary from classes to weights of at least 0, or None",
    ),
    "intervals": _one_of("bins", "values"),
    "deflate": _FLAG,
    "label_rows": _one_of("all", "bag"),
    "label_floor": (lambda v: v is None or is_whole(v, 1), "a whole number from 1, or None"),
    "oblique": (lambda v: is_whole(v, 0, MAX_TERMS), f"a whole number from 0 to {MAX_TERMS}"),
    "order": _one_of("random", "fixed"),
    "exact": (lambda v: _is_flag(v) or _is_word(v, "auto"), "'auto', True or False"),
    "epsilon": (
        lambda v: v is None or (_is_number(v) and MIN_EPSILON <= v <= MAX_EPSILON),
        f"a number from {MIN_EPSILON} to {MAX_EPSILON:g}, or None",
    ),
    "delta": (lambda v: _is_number(v) and 1e-30 <= v <= 0.01, "a number from 1e-30 to 0.01, well under 1 / rows"),
    "oob_score": _FLAG,
    "settled_share": (lambda v: _is_share(v) or is_whole(v, 1, 1), "a share above 0 and up to 1"),
    "settled_confidence": (lambda v: _is_share(v) and v < 1, "a probability above 0 and under 1"),
    "max_estimators": (lambda v: is_whole(v, 1, MAX_TREES), f"a whole number from 1 to {MAX_TREES:,}"),
    "random_state": (lambda v: v is None or is_whole(v, 0, 2**63 - 1), "a whole number from 0, or None"),
}
