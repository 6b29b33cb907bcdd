"""The figures that a paper reports, from a tally. One that the rows do not define is None."""

import math
from collections.abc import Sequence

import numpy as np

from relayforest.errors import DataError
from relayforest.metrics.curves import area_under_roc, curves_of
from relayforest.metrics.intervals import Z_95
from relayforest.metrics.logistic import calibration_intercept, calibration_slope
from relayforest.metrics.results import ClassifierMetrics, ClassMetrics, Estimate
from relayforest.metrics.tally import Tally
from relayforest.theory import binomial_interval


def classifier_metrics(
    tally: Tally, classes: Sequence[str], curves: bool = True, slopes: bool = True
) -> ClassifierMetrics:
    n_rows, confusion = tally.n_rows, tally.confusion
    if n_rows == 0:
        raise DataError("There are no rows to score. A site with fewer test rows than its floor reports none.")
    areas = [area_under_roc(histogram) for histogram in tally.histograms]
    sizes, right = confusion.sum(axis=1), int(confusion.trace())
    smaller_sides = np.minimum(sizes, n_rows - sizes).tolist()

    def class_figures(position: int, name: str) -> ClassMetrics:
        histogram = tally.histograms[position]
        rows, hits, called = int(sizes[position]), int(confusion[position, position]), int(confusion[:, position].sum())
        return ClassMetrics(
            name,
            rows,
            mean_risk=float(histogram.risks @ (histogram.events + histogram.others) / n_rows),
            auc=_mean_auc([areas[position]], [smaller_sides[position]]),
            sensitivity=_rate(hits, rows),
            specificity=_rate(n_rows - rows - called + hits, n_rows - rows),
            precision=_rate(hits, called),
            calibration_slope=_wald(calibration_slope(histogram)) if slopes else None,
            calibration_intercept=_wald(calibration_intercept(histogram)),
            curves=curves_of(histogram) if curves else None,
        )

    return ClassifierMetrics(
        rows=n_rows,
        errors=n_rows - right,
        accuracy=Estimate(right / n_rows, *binomial_interval(right, n_rows)),
        balanced_accuracy=float(np.mean(confusion.diagonal()[sizes > 0] / sizes[sizes > 0])),
        auc=_mean_auc(areas, smaller_sides),
        log_loss=tally.log_loss / n_rows,
        brier=tally.squared_error / n_rows / (2 if len(classes) == 2 else 1),
        confusion=confusion.tolist(),
        classes=[class_figures(position, name) for position, name in enumerate(classes)],
    )


def _rate(count: int, n: int) -> Estimate | None:
    return Estimate(count / n, *binomial_interval(count, n)) if n else None


def _wald(fit: tuple[float, float] | None) -> Estimate | None:
    return None if fit is None else Estimate(fit[0], fit[0] - Z_95 * fit[1], fit[0] + Z_95 * fit[1])


def _mean_auc(areas: Sequence[tuple[float, float] | None], smaller_sides: Sequence[int]) -> Estimate | None:
    """The interval is taken on the logit scale. Tallies do not tell how the classes' AUCs covary, so the mean gets
    the mean standard error, which no covariance can exceed."""
    defined = [area for area in areas if area is not None]
    if not defined:
        return None
    area, error = np.mean(defined, axis=0).tolist()
    if area in (0, 1):  # DeLong sees no variance, but this many disjoint pairs all fell the same way
        pairs = min(side for side in smaller_sides if side)
        return Estimate(area, *binomial_interval(round(area * pairs), pairs))
    logit, reach = math.log(area / (1 - area)), Z_95 * error / (area * (1 - area))
    return Estimate(area, *((1 + math.tanh(end / 2)) / 2 for end in (logit - reach, logit + reach)))
