"""How a metric varies between sites: a random-effects summary, and the range to expect at a new site."""

from collections.abc import Callable
from typing import cast

import msgspec
import numpy as np
from scipy.special import expit, logit, stdtrit

from relayforest.evaluation.results import Evaluation
from relayforest.metrics.catalogue import METRICS, Value
from relayforest.metrics.intervals import Z_95
from relayforest.metrics.results import Estimate

_SCALES: dict[str, tuple[Callable, Callable]] = {
    "plain": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "logit": (logit, expit),
}
_NEWTON_STEPS = 100


class SiteSummary(msgspec.Struct, frozen=True):
    """One forest plot."""

    metric: str
    title: str
    at: float | None
    of: str | None  # a class or a cause
    ideal: float | None
    by_site: dict[str, Estimate]  # the sites at which it is defined
    sites: int  # those of them in the summary: a value at the very end of its range, such as an AUC of 1, is left out
    summary: Estimate | None  # the mean over sites; needs two
    prediction: tuple[float, float] | None  # holds a new site's true value with probability 95%; needs three
    i_squared: float | None  # the share of the variation between sites that is beyond chance


def across_sites(evaluation: Evaluation) -> list[SiteSummary]:
    """One for each main metric. Empty unless two sites or more gave their own metrics."""
    if len(evaluation.by_site) < 2:
        return []
    mains = [metrics.main(evaluation.positive) for metrics in evaluation.by_site.values()]
    return [_summary(dict(zip(evaluation.by_site, same, strict=True))) for same in zip(*mains, strict=True)]


def _summary(by_site: dict[str, Value]) -> SiteSummary:
    first = next(iter(by_site.values()))
    estimates = {site: one.value for site, one in by_site.items() if isinstance(one.value, Estimate)}
    link, inverse = _SCALES[METRICS[first.metric].scale]
    with np.errstate(all="ignore"):
        values, lows, highs = link(np.reshape([msgspec.structs.astuple(one) for one in estimates.values()], (-1, 3))).T
        variances = ((highs - lows) / (2 * Z_95)) ** 2
    usable = np.isfinite(values) & np.isfinite(variances) & (variances > 0)
    n_sites, summary, prediction, i_squared = int(usable.sum()), None, None, None
    if n_sites >= 2:
        mean, variance, between, i_squared = random_effects(values[usable], variances[usable])
        half_width = stdtrit(n_sites - 1, 0.975) * np.sqrt(variance)  # Hartung and Knapp's, never narrowed
        summary = Estimate(*inverse(mean + np.array([0, -half_width, half_width])).tolist())
        if n_sites >= 3:
            half_width = stdtrit(n_sites - 2, 0.975) * np.sqrt(variance + between)
            prediction = float(inverse(mean - half_width)), float(inverse(mean + half_width))
    about = first.metric, first.title, cast(float | None, first.at), first.of, METRICS[first.metric].ideal
    return SiteSummary(*about, estimates, n_sites, summary, prediction, i_squared)


def random_effects(values: np.ndarray, variances: np.ndarray) -> tuple[float, float, float, float]:
    """The mean, its variance, Paule and Mandel's variance between the sites, and I squared."""
    between, freedom, excesses = 0.0, len(values) - 1, []
    for _ in range(_NEWTON_STEPS):
        weights = 1 / (variances + between)
        mean = weights @ values / weights.sum()
        excesses.append(weights @ (values - mean) ** 2 - freedom)
        if excesses[-1] < 1e-9:
            break
        between += excesses[-1] / (weights**2 @ (values - mean) ** 2)
    beyond_chance = max(float(excesses[0]), 0)
    return float(mean), float(1 / weights.sum()), float(between), beyond_chance / (beyond_chance + freedom)
