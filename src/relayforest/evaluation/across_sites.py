"""How a metric varies between sites: a random-effects summary, and the range to expect at a new site.

At a small site a metric and its own variance rise and fall together, so weights from those variances would bias the
mean. A site's weight follows from its counts instead, and the variances only set a factor that all sites share.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import msgspec
import numpy as np
import scipy
from msgspec.structs import astuple, replace

from relayforest.evaluation.random_effects import Fit, fit_binomial, fit_normal, fit_shares
from relayforest.evaluation.results import Evaluation
from relayforest.metrics.catalogue import METRICS, Value
from relayforest.metrics.intervals import Z_95, effective_rows, rate
from relayforest.metrics.logistic import LEAST_RISK
from relayforest.metrics.results import Estimate
from relayforest.outcomes.results import Metrics

_MOST_ROUNDED = 1000  # a model file may claim any floor


class SiteSummary(msgspec.Struct, frozen=True):
    """One forest plot."""

    metric: str
    title: str
    at: float | None
    of: str | None  # a class or a cause
    ideal: float | None
    by_site: dict[str, Estimate]  # the sites at which it is defined
    sites: int = 0  # in the summary
    summary: Estimate | None = None  # the mean over sites; needs two
    prediction: tuple[float, float] | None = None  # holds a new site's true value with probability 95%; needs three
    i_squared: float | None = None  # the share of the variation between sites that is beyond chance
    approximate: tuple[str, ...] = ()


class _Sites(NamedTuple):
    """One metric at each site; NaN where it is not defined."""

    ends: np.ndarray  # the values, and the low and the high ends of their intervals
    sizes: np.ndarray
    risks: np.ndarray  # the observed and the mean predicted
    floor: int

    def variances(self, link: Callable = np.asarray) -> np.ndarray:
        return ((link(self.ends[2]) - link(self.ends[1])) / (2 * Z_95)) ** 2


def across_sites(evaluation: Evaluation) -> list[SiteSummary]:
    """One for each main metric. Empty unless two sites or more gave their own metrics."""
    if len(evaluation.by_site) < 2:
        return []
    mains = [metrics.main(evaluation.positive) for metrics in evaluation.by_site.values()]
    return [_summary(evaluation.by_site, same, evaluation.floor) for same in zip(*mains, strict=True)]


def _summary(by_site: dict[str, Metrics], values: tuple[Value, ...], floor: int) -> SiteSummary:
    first, pairs = values[0], list(zip(by_site.values(), values, strict=True))
    sites = _Sites(
        np.array([astuple(one.value) if isinstance(one.value, Estimate) else [np.nan] * 3 for one in values]).T,
        np.array([own.size(one) * (own.people or own.rows) / own.rows for own, one in pairs]),
        np.array([own.risks(one) for own, one in pairs], float).T,
        floor,
    )
    estimates = {site: one.value for site, one in zip(by_site, values, strict=True) if isinstance(one.value, Estimate)}
    about = first.metric, first.title, cast(float | None, first.at), first.of, METRICS[first.metric].ideal
    with np.errstate(all="ignore"):
        found = SiteSummary(*about, estimates, *_POOLED[METRICS[first.metric].pooling](sites))
    return replace(found, approximate=("summary", "prediction", "i_squared") * any(one.approximate for one in values))


def _of_shares(sites: _Sites) -> tuple:
    shares = sites.ends[0]
    rows = [effective_rows(Estimate(*ends)) if 0 < ends[0] < 1 else np.nan for ends in sites.ends.T.tolist()]
    return _as_shares(shares, _trials(shares, shares * (1 - shares) / rows, sites.sizes), sites.floor)


def _of_bounded(sites: _Sites) -> tuple:
    """Such as an AUC, which is taken for a share of as many trials as give it its variance."""
    shares = sites.ends[0].clip(0, 1)
    return _as_shares(
        shares,
        _trials(shares, sites.variances(scipy.special.logit) * (shares * (1 - shares)) ** 2, sites.sizes),
        sites.floor,
    )


def _as_shares(shares: np.ndarray, trials: np.ndarray, floor: int) -> tuple:
    used = np.isfinite(shares) & (trials > 0)
    shares, trials = shares[used], trials[used]
    if len(shares) < 2:
        return (len(shares),)
    if _are_all_or_none(shares):  # nothing shows how the sites vary, and the floor hides a few together
        return len(shares), rate(round(shares[0]) * trials.sum(), trials.sum(), floor), None, 0.0
    fit, prediction = fit_shares(shares, trials), None
    of_one = fit.mean * (1 - fit.mean)
    summary = Estimate(
        *scipy.special.expit(scipy.special.logit(fit.mean) + (fit.interval() - fit.mean) / of_one).tolist()
    )
    if fit.sites > 2:  # the ends of a beta distribution, as far out in its tails as those of a normal one would be
        variance = fit.variance + fit.between
        tail, size = (
            scipy.special.ndtr((fit.new_site()[0] - fit.mean) / np.sqrt(variance)),
            max(of_one / variance - 1, 1e-3),
        )
        low, rest = (
            scipy.special.betaincinv(size * share, size * (1 - share), tail) for share in (fit.mean, 1 - fit.mean)
        )
        prediction = float(min(low, summary.low)), float(max(1 - rest, summary.high))
    return fit.sites, summary, prediction, fit.i_squared


def _of_intercepts(sites: _Sites) -> tuple:
    """That of a risk sets the events against those expected, so a site without any tells that its risks are high."""
    observed, predicted = sites.risks
    if not (used := np.isfinite(observed)).any():
        return _of_plain(sites)
    if used.sum() < 2 or _are_all_or_none(observed[used]):
        return (0,)
    offsets = scipy.special.logit(observed) - sites.ends[0]
    offsets = np.where(np.isfinite(offsets), offsets, scipy.special.logit(predicted.clip(LEAST_RISK, 1 - LEAST_RISK)))
    trials = _trials(observed, sites.variances() * (observed * (1 - observed)) ** 2, sites.sizes)
    rarer = sites.sizes * np.minimum(share := np.average(observed[used], weights=sites.sizes[used]), 1 - share)
    return _reported(fit_binomial(observed[used], (trials / _rounding_effect(rarer, sites.floor))[used], offsets[used]))


def _rounding_effect(means: np.ndarray, floor: int) -> np.ndarray:
    """By how many times the variance of a Poisson count grows, if one under the floor is shown as none or as that."""
    counts = np.arange(1, min(floor, _MOST_ROUNDED))[:, None]
    chances = np.exp(counts * np.log(means) - means - scipy.special.gammaln(counts + 1))
    return 1 + (chances * counts * (floor - counts)).sum(axis=0) / means


def _of_errors(sites: _Sites, power: int) -> tuple:
    """The root of a mean of this power. The logarithm of a mean is too low by half of its variance."""
    variances = _by_size(sites.variances(np.log), sites.sizes)
    return _as_normal(np.log(sites.ends[0]) + power * variances / 2, variances, np.exp)


def _of_explained(sites: _Sites) -> tuple:
    variances = _by_size(sites.variances(lambda share: np.log(1 - share)), sites.sizes)
    return _as_normal(-np.log(1 - sites.ends[0]), variances, lambda value: -np.expm1(-value))


def _of_plain(sites: _Sites) -> tuple:
    return _as_normal(sites.ends[0], sites.variances())


def _as_normal(values: np.ndarray, variances: np.ndarray, inverse: Callable = np.asarray) -> tuple:
    used = np.isfinite(values) & np.isfinite(variances) & (variances > 0)
    return _reported(fit_normal(values[used], variances[used]), inverse) if used.sum() > 1 else (int(used.sum()),)


def _reported(fit: Fit, inverse: Callable = np.asarray) -> tuple:
    """The fields of a `SiteSummary` from `sites` on."""
    prediction = tuple(inverse(fit.new_site()).tolist()) if fit.sites > 2 else None
    return fit.sites, Estimate(*inverse(fit.interval()).tolist()), prediction, fit.i_squared


def _trials(shares: np.ndarray, variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """In proportion to the sizes, and so many that binomial variances match the known ones on the whole."""
    known = np.isfinite(variances) & (variances > 1e-15)
    binomial, seen = (sizes * shares * (1 - shares))[known].sum(), (sizes**2 * variances)[known].sum()
    return sizes * (binomial / seen if seen > 0 else 1)


def _by_size(variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """In inverse proportion to the sizes, and as large as the known ones on the whole."""
    known = np.isfinite(variances * sizes) & (variances > 0)
    return (variances * sizes)[known].sum() / known.sum() / sizes


def _are_all_or_none(shares: np.ndarray) -> bool:
    return bool(shares.max() < 1e-12 or shares.min() > 1 - 1e-12)


_POOLED: dict[str, Callable[[_Sites], tuple]] = {
    "plain": _of_plain,
    "share": _of_shares,
    "bounded": _of_bounded,
    "intercept": _of_intercepts,
    "mean": lambda sites: _of_errors(sites, 1),
    "root": lambda sites: _of_errors(sites, 2),
    "explained": _of_explained,
}
