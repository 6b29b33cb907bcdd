"""One class against the rest: the ROC curve and its area, the calibration curve and the decision curve."""

from typing import NamedTuple

import numpy as np

from relayforest.metrics.intervals import rate
from relayforest.metrics.results import BenefitPoint, CalibrationPoint, Curves, RocPoint

_ROC_STEPS = 200
_CALIBRATION_GROUPS = 10
_ROWS_IN_A_GROUP = 20
_THRESHOLDS = np.concatenate([np.arange(1, 10) / 1000, np.arange(1, 100) / 100])
_ROUNDING = 1e-12  # a risk that is a hair under a threshold is on it


class Histogram(NamedTuple):
    """For one class: at each probability that it was given, in rising order, how many rows had it and had not."""

    risks: np.ndarray
    events: np.ndarray
    others: np.ndarray

    def mirrored(self) -> "Histogram":
        """That of the other class, where there are two."""
        return Histogram(1 - self.risks[::-1], self.others[::-1], self.events[::-1])


def histogram_of(risks: np.ndarray, events: np.ndarray, others: np.ndarray) -> tuple[Histogram, np.ndarray]:
    """From each row's risk and its weight on either side. With it comes each row's place in it."""
    distinct, cells = np.unique(risks, return_inverse=True)
    return Histogram(distinct, np.bincount(cells, events), np.bincount(cells, others)), cells


def curves_of(histogram: Histogram, calibration: list[CalibrationPoint]) -> Curves:
    return Curves(_roc_curve(histogram), calibration, _decision_curve(histogram))


def placements(histogram: Histogram) -> tuple[float, np.ndarray, np.ndarray]:
    """The AUC; and at each risk how far an event, and another row, is placed better than that. Both must occur."""
    _, events, others = histogram
    others_below = (np.cumsum(others) - others / 2) / others.sum()
    events_above = 1 - (np.cumsum(events) - events / 2) / events.sum()
    area = float(events @ others_below / events.sum())
    return area, others_below - area, events_above - area


def area_under_roc(histogram: Histogram) -> tuple[float, float] | None:
    """The AUC and DeLong's standard error, which is infinite if either outcome occurs just once."""
    _, events, others = histogram
    n_events, n_others = int(events.sum()), int(others.sum())
    if not (n_events and n_others):
        return None
    area, of_events, of_others = placements(histogram)
    if min(n_events, n_others) == 1:
        return area, np.inf
    variance = events @ of_events**2 / (n_events * (n_events - 1)) + others @ of_others**2 / (n_others * (n_others - 1))
    return area, float(np.sqrt(variance))


def auc_influences(risks: np.ndarray, events: np.ndarray, others: np.ndarray) -> tuple[float, np.ndarray] | None:
    """The AUC of rows with these weights on either side, and how far each row moves it."""
    if not (events.any() and others.any()):
        return None
    histogram, cells = histogram_of(risks, events, others)
    area, of_events, of_others = placements(histogram)
    return area, events * of_events[cells] / events.sum() + others * of_others[cells] / others.sum()


def _decision_curve(histogram: Histogram) -> list[BenefitPoint]:
    """The net benefit of acting on every row whose risk is at least the threshold."""
    risks, events, others = histogram
    n_rows, odds = events.sum() + others.sum(), _THRESHOLDS / (1 - _THRESHOLDS)
    first = np.searchsorted(risks, _THRESHOLDS - _ROUNDING)
    hits, alarms = (np.append(_from_here_up(counts), 0)[first] for counts in (events, others))
    columns = [_THRESHOLDS, (hits - odds * alarms) / n_rows, (events.sum() - odds * others.sum()) / n_rows]
    return [BenefitPoint(*point) for point in np.column_stack(columns).tolist()]


def _roc_curve(histogram: Histogram) -> list[RocPoint]:
    """From the highest threshold to the lowest, thinned to the points that a drawing needs."""
    risks, events, others = histogram
    if not (events.any() and others.any()):
        return []
    points = np.column_stack([risks, _from_here_up(others) / others.sum(), _from_here_up(events) / events.sum()])[::-1]
    stretch = np.floor(points[:, 1:].sum(axis=1) * _ROC_STEPS / 2)
    kept = np.diff(stretch, append=np.inf) > 0
    return [RocPoint(*point) for point in points[kept].tolist()]


def calibration_curve(histogram: Histogram, effect: float = 1.0, in_bands: bool = False) -> list[CalibrationPoint]:
    """Groups of about equal size, or bands of equal width: with many classes nearly all of a class's risks are 0."""
    risks, events, others = histogram
    rows = events + others
    bands = np.minimum(risks * _CALIBRATION_GROUPS + _ROUNDING, _CALIBRATION_GROUPS - 1).astype(np.int64)
    group = _without_small(bands, rows) if in_bands else similar_groups(risks, rows)
    sums = (np.bincount(group, values).tolist() for values in (risks * rows, events, rows))
    return [
        CalibrationPoint.of(risk_sum / size, rate(count, size, effect), size)
        for risk_sum, count, size in zip(*sums, strict=True)
        if size
    ]


def similar_groups(scores: np.ndarray, counts: np.ndarray, most: int = _CALIBRATION_GROUPS) -> np.ndarray:
    """Each entry's group, from 0 for the lowest scores. They are of like size, and equal scores stay together."""
    cells = np.unique(scores, return_inverse=True)[1]
    rows = np.bincount(cells, counts)
    n_groups = int(np.clip(rows.sum() // _ROWS_IN_A_GROUP, 1, most))
    return _without_small(((np.cumsum(rows) - rows / 2) * n_groups / rows.sum()).astype(np.int64), rows)[cells]


def _without_small(group: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A group with only a few rows joins the nearest, and the groups are numbered anew."""
    sizes = np.bincount(group, rows)
    large = np.flatnonzero(sizes >= min(_ROWS_IN_A_GROUP / 2, sizes.max()))
    return np.abs(np.arange(len(sizes))[:, None] - large).argmin(axis=1)[group]


def _from_here_up(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts[::-1])[::-1]
