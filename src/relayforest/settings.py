"""Every setting that shapes a forest, in one frozen object, and the presets.

A setting stands here alone. The estimators' parameters and docstrings, the commands' options and the study file's keys
are all made from these fields.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, NamedTuple

from relayforest.errors import SettingsError
from relayforest.formula import parse_formula
from relayforest.limits import MAX_EPSILON, MAX_TREES, MIN_EPSILON

DEFAULT_TREES = 100
DEFAULT_FLOOR = 3  # with several sites; and the least for what describes a column, even with one
DEFAULT_EPSILON, DEFAULT_DELTA = 8.0, 1e-6
MAX_TERMS = 16
LEAST_EXCHANGES, LEAST_FORMULA_EXCHANGES = 4, 8
_LARGEST_CLASS_WEIGHT = 1e12


def is_whole(value: Any, least: int, most: float = 2**31 - 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


class Allowed(NamedTuple):
    holds: Callable[[Any], bool]
    wording: str


class Described(NamedTuple):
    """All that is said of a setting beside its name, type and default."""

    flags: str  # of its option; one with a slash is a switch
    metavar: str
    allowed: tuple[Allowed, ...]  # any of these
    help: str
    classes_only: bool = False


def _setting(default: Any, flags: str, metavar: str, *allowed: Allowed, help: str, classes_only: bool = False) -> Any:
    return field(default=default, metadata={"described": Described(flags, metavar, allowed, help, classes_only)})


def _words(*words: str) -> Allowed:
    return Allowed(lambda value: isinstance(value, str) and value in words, ", ".join(map(repr, words)))


def _whole(least: int, most: int | None = None) -> Allowed:
    wording = f"a whole number from {least}" + (f" to {most:,}" if most else "")
    return Allowed(lambda value: is_whole(value, least, most or 2**31 - 1), wording)


def _number(least: float, most: float) -> Allowed:
    def holds(value: Any) -> bool:
        return isinstance(value, Real) and not isinstance(value, bool) and least <= value <= most  # type: ignore[operator]

    return Allowed(holds, f"a number from {least:g} to {most:g}")


def _are_class_weights(value: Any) -> bool:
    in_range = _number(1 / _LARGEST_CLASS_WEIGHT, _LARGEST_CLASS_WEIGHT).holds
    return isinstance(value, dict) and all(in_range(weight) or _number(0, 0).holds(weight) for weight in value.values())


_NONE = Allowed(lambda value: value is None, "None")
_AUTO = _words("auto")
_FLAG = Allowed(lambda value: isinstance(value, bool), "True, False")
_SHARE = Allowed(lambda value: isinstance(value, float) and 0 < value <= 1, "a share above 0 and up to 1.0")


# fmt: off
@dataclass(frozen=True)
class Settings:
    n_estimators: int | str | None = _setting(
        None, "--trees", "N", _whole(0, MAX_TREES), _AUTO, _NONE,
        help="The number of trees, 100 unless it is given. With 0 the model is the regression alone. With 'auto', an "
        "exact model gets trees for as long as they help.")
    exact: bool | str = _setting(
        "auto", "--exact/--no-exact", "", _FLAG, _AUTO,
        help="Train without noise. That predicts better, but the model can give single rows away. By default training "
        "is differentially private, except with one site on this machine, or with a preset or a vote that is counted.")
    epsilon: float | None = _setting(
        None, "--epsilon", "E", _number(MIN_EPSILON, MAX_EPSILON), _NONE,
        help="The epsilon of differential privacy, in place of the default 8; smaller is more private. If you set it, "
        "the noise never follows a seed, classes are declared or paid for, and real sites need a study file.")
    delta: float = _setting(
        DEFAULT_DELTA, "--delta", "D", _number(1e-30, 0.01),
        help="The delta of (epsilon, delta)-differential privacy: the chance that the guarantee fails. Keep it well "
        "under one over the number of rows. To change it, give epsilon too.")
    positive: str | None = _setting(
        None, "--positive", "CLASS", Allowed(lambda value: isinstance(value, str), "a class"), _NONE, classes_only=True,
        help="Of two classes, the one that sensitivity, risks, odds ratios and explanations are about. By default it "
        "is 1, yes, true or positive where the classes are such a pair, and otherwise the rarer class.")
    class_weight: dict[str, float] | str | None = _setting(  # noqa: RUF009
        None, "--class-weight", "WEIGHTS", _words("balanced"),
        Allowed(_are_class_weights, "a dictionary from classes to weights, each 0 or from 1e-12 to 1e12"), _NONE,
        classes_only=True,
        help="Multiply each class's predicted odds by a weight. 'balanced' makes the weights inversely proportional "
        "to the classes' sizes over all sites.")
    min_samples_leaf: int | str = _setting(
        "auto", "--min-samples-leaf --floor", "N", _AUTO, _whole(1),
        help="The minimum cell size, or floor: the fewest people for whom a site names a level or, in an exact job, "
        "makes a side of a split. By default it is 3, or 1 for a classifier on one site without noise.")
    max_features: int | float | str | None = _setting(
        "auto", "--max-features", "N", _words("auto", "sqrt", "log2"), _whole(1, 100_000), _SHARE, _NONE,
        help="How many features are drawn as candidates for a split: 'sqrt' or 'log2' of their number, a count, or a "
        "share, where 1.0 is all. The default is 'sqrt', or up to twice that for trees that are grown on residuals. "
        "With noise it holds only for the splits that the coordinator makes.")
    max_depth: int | None = _setting(
        None, "--max-depth", "N", _whole(1), _NONE,
        help="The most splits from the root to a leaf. By default there is no limit.")
    oob_score: bool = _setting(
        False, "--oob/--no-oob", "", _FLAG,
        help="Score the model on training rows that it was not fitted to. These metrics have no noise, so no privacy "
        "budget covers them.")
    exchanges: int | None = _setting(
        None, "--exchanges", "N", _whole(LEAST_EXCHANGES, 1000), _NONE,
        help="Fit the whole job into at most this many trips to the sites and back. It needs a study file that lists "
        "the columns, their levels and their ranges.")
    random_state: int | None = _setting(
        None, "--seed", "N", Allowed(lambda value: is_whole(value, 0, 2**63 - 1), "a whole number from 0"), _NONE,
        help="A seed, which makes training on one machine repeatable. There it seeds the default noise too, so the "
        "model lacks the privacy guarantee. At real sites, and with epsilon, noise never follows it.")
    vote: str = _setting(
        "auto", "--vote", "KIND", _words("auto", "fitted", "pooled", "share", "count"), classes_only=True,
        help="What a leaf holds: a value that is 'fitted' to the residuals, the 'pooled' class shares of its rows, or "
        "the 'count' or 'share' of sites at which each class leads there. The last three are counted votes, and have "
        "no noise. By default one site without noise has pooled votes, and any other model has fitted ones.")
    bootstrap: bool | str = _setting(
        "auto", "--bootstrap/--no-bootstrap", "", _FLAG, _AUTO,
        help="In an exact job, grow each tree on a bootstrap sample of a site's rows. By default that is done with one "
        "site, with row weights, and where counted votes are scored out of bag.")
    max_samples: int | float | None = _setting(
        None, "--max-samples", "N", _whole(1), _SHARE, _NONE,
        help="The size of the bootstrap sample: a number of rows, or a share of the site's.")
    selector: str = _setting(
        "wh", "--selector", "wh|gini", _words("wh", "gini"),
        help="Choose a node's feature by the Wilson-Hilferty score of a chi-square test ('wh'), or by 'gini' gain.")
    node_bootstrap: bool = _setting(
        True, "--node-bootstrap/--no-node-bootstrap", "", _FLAG,
        help="In an exact job, choose the split of a node with over a tenth of the site's rows on a second bootstrap.")
    explore: float = _setting(
        0.0, "--explore", "P", _number(0, 1),
        help="The chance that a node is split on a random one of its candidate features, and not on the best.")
    intervals: str = _setting(
        "bins", "--intervals", "bins|values", _words("bins", "values"),
        help="Whether the chi-square test takes a node's mean and variance on the numbers of the 'bins', or on the "
        "'values' that they stand for.")
    deflate: bool = _setting(
        True, "--deflate/--no-deflate", "", _FLAG,
        help="Correct the chi-square of a bootstrap sample for its repeated rows, which favour features with "
        "many levels.")
    label_rows: str = _setting(
        "all", "--label-rows", "all|bag", _words("all", "bag"), classes_only=True,
        help="Whether counted votes come from 'all' rows, or from the tree's own bootstrap sample ('bag').")
    label_floor: int | None = _setting(
        None, "--label-floor", "N", _whole(1), _NONE, classes_only=True,
        help="With the vote 'count' or 'share', the fewest rows for which a site names a leaf's majority class. By "
        "default it is the floor.")
    oblique: int = _setting(
        0, "--oblique", "N", _whole(0, MAX_TERMS),
        help="Split on random linear combinations of this many features, or with 0 on single ones. It needs the "
        "selector 'gini'.")
    order: str = _setting(
        "random", "--order", "random|fixed", _words("random", "fixed"),
        help="Whether each tree draws its own 'random' order of the sites, or all follow a 'fixed' one.")
    settled_share: float = _setting(
        0.8, "--settled-share", "P", _SHARE, _whole(1, 1), classes_only=True,
        help="With counted votes and the number of trees on 'auto', stop once this share of the out-of-bag "
        "predictions is settled, which means that more trees would not change them.")
    settled_confidence: float = _setting(
        0.95, "--settled-confidence", "P", _number(1e-9, 1 - 1e-9), classes_only=True,
        help="The confidence at which a prediction counts as settled.")
    max_estimators: int = _setting(
        2000, "--max-trees", "N", _whole(1, MAX_TREES),
        help="The most trees to grow when their number is 'auto'.")
    formula: str | None = _setting(
        None, "--formula", "TERMS", Allowed(lambda value: isinstance(value, str), "a text of terms"), _NONE,
        help="Fit this logistic, linear or Cox regression, with no penalty, and give its estimates with intervals. For "
        "example: 'age + log(crp) + rcs(size, 4) + grade * er + strata(site)'. Any trees then add to it.")
    incomplete: str = _setting(
        "flag", "--incomplete", "flag|drop", _words("flag", "drop"),
        help="What becomes of a row that lacks a value for the formula: it gets a 'flag', which is a term of its own, "
        "or with 'drop' it is left out and counted.")
    # fmt: on

    def __post_init__(self) -> None:
        for name, described in DESCRIBED.items():
            if not any(one.holds(value := getattr(self, name)) for one in described.allowed):
                *most, last = ", ".join(one.wording for one in described.allowed).split(", ")
                wording = f"{', '.join(most)} or {last}" if most else last
                shown = "a huge number" if isinstance(value, int) and value.bit_length() > 200 else repr(value)[:200]
                raise SettingsError(f"{name} must be {wording}, not {shown}.")
        if self.oblique and self.selector != "gini":
            raise SettingsError("Oblique splits are chosen by Gini gain. Add selector='gini', or use 'forest-rc'.")
        if self.max_samples is not None and self.bootstrap is False:
            raise SettingsError("max_samples is the size of the bootstrap. Leave it out, or turn bootstrap on.")
        if self.epsilon is None and self.delta != DEFAULT_DELTA:
            raise SettingsError("delta is part of a privacy budget. Give epsilon too, or leave it out.")
        if self.epsilon is not None and self.exact is True:
            raise SettingsError("exact trains without noise, so it does not go with epsilon. Leave out one of the two.")
        if self.formula is not None:
            parse_formula(self.formula)
            if (self.exchanges or LEAST_FORMULA_EXCHANGES) < LEAST_FORMULA_EXCHANGES:
                raise SettingsError(
                    f"exchanges must be at least {LEAST_FORMULA_EXCHANGES} for a formula, which must converge."
                )
        elif self.incomplete == "drop":
            raise SettingsError("incomplete leaves out the rows that lack a term of a formula. Give a formula too.")
        if self.needs_regression and self.counts_votes:
            raise SettingsError(
                f"vote cannot be {self.vote!r} with a formula or with 0 trees, since such a forest has no regression. "
                "Leave out the vote or the preset."
            )
        if self.needs_regression and self.oob_score:
            raise SettingsError(
                "oob_score would keep rows out of the regression. With a formula or with 0 trees, validate instead."
            )
        if self.counts_votes and (self.exact is False or self.epsilon is not None):
            raise SettingsError(
                f"vote cannot be {self.vote!r} under differential privacy, since such votes are exact counts. Leave "
                "out the vote or the preset, or train an exact model."
            )

    def changes(self) -> dict[str, Any]:
        """Those that differ from the default."""
        return {name: value for name, value in asdict(self).items() if value != getattr(Settings, name)}

    @property
    def counts_votes(self) -> bool:
        """Whether it asks for votes that are counted, not fitted."""
        return self.vote not in ("auto", "fitted")

    @property
    def needs_regression(self) -> bool:
        return self.formula is not None or self.n_estimators == 0

    def is_exact(self, alone: bool) -> bool:
        """`alone` says that there is one site, in the caller's own process."""
        if self.exact != "auto":
            return bool(self.exact)
        return self.epsilon is None and (alone or self.counts_votes)

    def budget(self) -> tuple[float, float]:
        """The epsilon and the delta of a job that is not exact."""
        return float(self.epsilon or DEFAULT_EPSILON), float(self.delta)

    @property
    def n_trees(self) -> int:
        """Unless `n_estimators` is "auto"."""
        return DEFAULT_TREES if self.n_estimators is None else int(self.n_estimators)

    @property
    def needs_out_of_bag(self) -> bool:
        return self.oob_score or self.n_estimators == "auto"

    def candidates(self, n_features: int, fitted: bool = False) -> int:
        """How many features a node draws."""
        wanted = self.max_features
        if wanted is None:
            return n_features
        root = round(math.sqrt(n_features))
        if wanted == "auto" and fitted:  # few features are still telling once the regression has had its share
            return max(root, min(round(0.45 * n_features), 2 * root))
        if isinstance(wanted, str):
            return n_features.bit_length() if wanted == "log2" else root
        if isinstance(wanted, Integral):
            return int(wanted) if self.oblique else min(int(wanted), n_features)
        return max(1, int(wanted * n_features))


DESCRIBED: dict[str, Described] = {one.name: one.metadata["described"] for one in fields(Settings)}

_CENTRAL = {"selector": "gini", "node_bootstrap": False, "bootstrap": True, "label_rows": "bag", "vote": "pooled"}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "classic": {"min_samples_leaf": 1, "bootstrap": True, "vote": "count", "intervals": "values", "deflate": False},
    "bagging": {**_CENTRAL, "max_features": None},
    "forest-ri": {**_CENTRAL, "max_features": "log2"},
    "forest-rc": {**_CENTRAL, "max_features": 8, "oblique": 3},
}


def preset(name: str, **changes: Any) -> dict[str, Any]:
    """A preset's settings with these changes, as keyword arguments."""
    if name not in PRESETS:
        raise SettingsError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name] | changes
