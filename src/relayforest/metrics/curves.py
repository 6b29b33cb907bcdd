"""One class against the rest: the ROC curve and its area, the calibration curve and the decision curve."""

import numpy as np

from relayforest.metrics.results import BenefitPoint, CalibrationPoint, Curves, RocPoint
from relayforest.metrics.tally import Histogram, sum_by_cell
from relayforest.theory import binomial_interval

_ROC_STEPS = 200
_CALIBRATION_GROUPS = 10
_ROWS_IN_A_GROUP = 20
_THRESHOLDS = np.concatenate([np.arange(1, 10) / 1000, np.arange(1, 100) / 100])
_ROUNDING = 1e-12  # a risk that is a hair under a threshold is on it


def curves_of(histogram: Histogram) -> Curves:
    return Curves(_roc_curve(histogram), _calibration_curve(histogram), decision_curve(histogram, _THRESHOLDS))


def area_under_roc(histogram: Histogram) -> tuple[float, float] | None:
    """The AUC and DeLong's standard error, which is infinite if either outcome occurs just once."""
    _, events, others = histogram
    n_events, n_others = int(events.sum()), int(others.sum())
    if not (n_events and n_others):
        return None
    others_below = (np.cumsum(others) - others / 2) / n_others
    events_above = 1 - (np.cumsum(events) - events / 2) / n_events
    area = float(events @ others_below / n_events)
    if min(n_events, n_others) == 1:
        return area, np.inf
    variance = events @ (others_below - area) ** 2 / (n_events * (n_events - 1))
    variance += others @ (events_above - area) ** 2 / (n_others * (n_others - 1))
    return area, float(np.sqrt(variance))


def decision_curve(histogram: Histogram, thresholds: np.ndarray) -> list[BenefitPoint]:
    """The net benefit of acting on every row whose risk is at least the threshold."""
    risks, events, others = histogram
    n_rows, odds = events.sum() + others.sum(), thresholds / (1 - thresholds)
    first = np.searchsorted(risks, thresholds - _ROUNDING)
    hits, alarms = (np.append(_from_here_up(counts), 0)[first] for counts in (events, others))
    columns = [thresholds, (hits - odds * alarms) / n_rows, (events.sum() - odds * others.sum()) / n_rows]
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


def _calibration_curve(histogram: Histogram) -> list[CalibrationPoint]:
    """Groups of about equal size, from the lowest risks to the highest. Equal risks stay together."""
    risks, events, others = histogram
    rows = events + others
    n_groups = int(np.clip(rows.sum() // _ROWS_IN_A_GROUP, 1, _CALIBRATION_GROUPS))
    group = ((np.cumsum(rows) - rows / 2) * n_groups / rows.sum()).astype(np.int64)
    large = np.flatnonzero(np.bincount(group, rows) >= min(_ROWS_IN_A_GROUP / 2, rows.max()))
    nearest = large[np.abs(np.arange(n_groups)[:, None] - large).argmin(axis=1)]
    group = nearest[group]  # a run of equal risks can leave only a few rows in the group beside it
    sizes, seen = (sum_by_cell(group, counts, n_groups).tolist() for counts in (rows, events))
    expected = np.bincount(group, risks * rows, n_groups).tolist()
    return [
        CalibrationPoint(risk_sum / size, count / size, *binomial_interval(count, size), size)
        for risk_sum, count, size in zip(expected, seen, sizes, strict=True)
        if size
    ]


def _from_here_up(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts[::-1])[::-1]
