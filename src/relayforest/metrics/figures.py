"""The figures that a paper reports, from a tally. One that the rows do not define is None."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from relayforest.errors import DataError
from relayforest.metrics.curves import Curves, area_under_roc, curves_of
from relayforest.metrics.logistic import calibration_intercept, calibration_slope
from relayforest.metrics.tally import Tally
from relayforest.packing import require
from relayforest.theory import binomial_interval

NOT_DEFINED = "not defined"
Z_95 = 1.959963984540054  # standard errors to either end of a 95% interval


class Estimate(msgspec.Struct, frozen=True):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


class ClassFigures(msgspec.Struct, frozen=True):
    """One class against the rest."""

    name: str
    rows: int
    mean_risk: float
    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    precision: Estimate | None
    calibration_slope: Estimate | None
    calibration_intercept: Estimate | None
    curves: Curves | None


class Figures(msgspec.Struct, frozen=True):
    rows: int
    errors: int
    accuracy: Estimate
    balanced_accuracy: float  # over the classes that occur
    auc: Estimate | None  # with more than two classes, the mean over those that occur
    log_loss: float
    brier: float  # of one class's risk where there are two, otherwise summed over the classes
    confusion: list[list[int]]  # true by predicted class
    classes: list[ClassFigures]

    def __post_init__(self) -> None:
        """They may come from a model file."""
        is_square = {len(self.confusion), *map(len, self.confusion)} == {len(self.classes)}
        require(is_square and self.classes and 0 <= self.errors <= self.rows > 0, "its counts do not fit together")
        for one, counts in zip(self.classes, self.confusion, strict=True):
            require(min(counts) >= 0 and sum(counts) == one.rows, "its counts do not fit together")


def figures_of(tally: Tally, classes: Sequence[str], curves: bool = True, slopes: bool = True) -> Figures:
    n_rows, confusion = tally.n_rows, tally.confusion
    if n_rows == 0:
        raise DataError("There are no rows to score. A site with fewer test rows than its floor reports none.")
    areas = [area_under_roc(histogram) for histogram in tally.histograms]
    sizes, right = confusion.sum(axis=1), int(confusion.trace())
    smaller_sides = np.minimum(sizes, n_rows - sizes).tolist()

    def class_figures(position: int, name: str) -> ClassFigures:
        histogram = tally.histograms[position]
        rows, hits, called = int(sizes[position]), int(confusion[position, position]), int(confusion[:, position].sum())
        return ClassFigures(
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

    return Figures(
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


def figure_text(figure: Estimate | float | None, style: str = ".3f", interval: bool = True) -> str:
    """Such as `0.871 (0.842 to 0.895)`."""
    if not isinstance(figure, Estimate):
        return NOT_DEFINED if figure is None else format(figure, "z" + style)
    value, low, high = (figure_text(number, style) for number in (figure.value, figure.low, figure.high))
    return f"{value} ({low} to {high})" if interval else value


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
