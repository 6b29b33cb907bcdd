"""Models in which each site has a true value of its own, drawn from one distribution."""

from typing import NamedTuple

import numpy as np
import scipy

_NEWTON_STEPS = 100
_LEAST_BETWEEN, _MOST_BETWEEN = 1e-8, 25.0  # variances of a logit
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


class Fit(NamedTuple):
    sites: int
    mean: float
    variance: float  # of the mean
    between: float  # the variance of the sites' true values
    cochran: float  # the weighted sum of squares, were there one true value

    def interval(self) -> np.ndarray:
        """The mean and its ends: Hartung and Knapp's, never narrowed."""
        return self.mean + np.array([0, -1, 1]) * scipy.special.stdtrit(self.sites - 1, 0.975) * np.sqrt(self.variance)

    def new_site(self) -> np.ndarray:
        """Needs three sites."""
        return self.mean + np.array([-1, 1]) * scipy.special.stdtrit(self.sites - 2, 0.975) * np.sqrt(
            self.variance + self.between
        )

    @property
    def i_squared(self) -> float:
        return 1 - (self.sites - 1) / max(self.cochran, self.sites - 1)


def fit_normal(values: np.ndarray, variances: np.ndarray) -> Fit:
    """With Paule and Mandel's variance between the sites."""
    between, squares = 0.0, []
    for _ in range(_NEWTON_STEPS):
        weights = 1 / (variances + between)
        mean = weights @ values / weights.sum()
        squares.append(float(weights @ (values - mean) ** 2))
        if (excess := squares[-1] - (len(values) - 1)) < 1e-9:
            break
        between += excess / (weights**2 @ (values - mean) ** 2)
    return Fit(len(values), float(mean), float(1 / weights.sum()), float(between), squares[0])


def fit_shares(shares: np.ndarray, trials: np.ndarray) -> Fit:
    """The beta-binomial model, by Williams's moments. The shares must not all be 0, or all be 1.

    Its mean is of the shares themselves, so counts that the floor leaves right on average do not bias it.
    """

    def fit_at(correlation: float) -> Fit:
        weights = 1 / ((1 - correlation) / trials + correlation)
        mean = float(weights @ shares / weights.sum())
        of_one = mean * (1 - mean)
        squares = float(weights @ (shares - mean) ** 2 / of_one)
        return Fit(len(shares), mean, float(of_one / weights.sum()), of_one * correlation, squares)

    def excess(correlation: float) -> float:
        return fit_at(correlation).cochran - (len(shares) - 1)

    correlation = 0 if excess(0) <= 0 else 1 if excess(1) >= 0 else scipy.optimize.brentq(excess, 0, 1)
    return fit_at(correlation)._replace(cochran=fit_at(0).cochran)


def fit_binomial(shares: np.ndarray, trials: np.ndarray, offsets: np.ndarray) -> Fit:
    """The binomial-normal model, in which a site's logit is its offset plus its true value.

    A share of 0 or 1 has no logit and no variance, but it has a likelihood. They must not all be 0, or all be 1.
    """
    mean = float(scipy.special.logit(trials @ shares / trials.sum()) - trials @ offsets / trials.sum())

    def settled(between: float) -> tuple[np.ndarray, np.ndarray]:
        """Moves the mean to where it is likeliest."""
        nonlocal mean
        for turn in range(_NEWTON_STEPS):
            scores, weights = _scores(shares, trials, offsets + mean, between)
            step, most = scores.sum() / weights.sum(), 2 * 0.9**turn  # shrinks, so that it cannot swing for ever
            mean += float(np.clip(step, -most, most))
            if abs(step) < 1e-6:
                break
        return scores, weights

    def excess(between: float) -> float:
        """The slope of the restricted likelihood, which allows for the mean being fitted too."""
        scores, weights = settled(between)
        return float((scores @ scores - weights.sum()) / (weights @ weights) + 1 / weights.sum())

    between = _LEAST_BETWEEN
    scores, weights = settled(between)
    cochran = float((scores**2 / weights).sum())
    if excess(between) > 0:
        between = (
            _MOST_BETWEEN
            if excess(_MOST_BETWEEN) > 0
            else scipy.optimize.brentq(excess, between, _MOST_BETWEEN, rtol=1e-4)
        )
    variance = float(1 / settled(between)[1].sum())
    return Fit(len(shares), mean, variance, between, cochran)


def _scores(shares: np.ndarray, trials: np.ndarray, logits: np.ndarray, between: float) -> tuple[np.ndarray, ...]:
    """The slope of each site's log likelihood in the mean, and its curvature, by adaptive quadrature.

    Both follow from where the site's own deviation is likely to lie, given its share.
    """
    # From the side of the steepest point, at a logit of 0, Newton's steps never overshoot.
    mode = np.clip(-logits, between * trials * (shares - 1), between * trials * shares)
    for _ in range(_NEWTON_STEPS):
        fitted = scipy.special.expit(logits + mode)
        width = 1 / (trials * fitted * (1 - fitted) + 1 / between)
        mode += (step := width * (trials * (shares - fitted) - mode / between))
        if (step**2 < 1e-8 * width).all():
            break
    points = mode + np.sqrt(width) * _NODES[:, None]
    logs = trials * (shares * (points - mode) - np.logaddexp(0, logits + points) + np.logaddexp(0, logits + mode))
    heights = _NODE_WEIGHTS[:, None] * np.exp(logs - (points**2 - mode**2) / (2 * between) + _NODES[:, None] ** 2 / 2)
    deviation = np.average(points, 0, heights)
    spread = np.average((points - deviation) ** 2, 0, heights)
    return deviation / between, np.maximum((1 - spread / between) / between, 1e-12)
