"""How good the risk of one cause by one time is.

A row that was censored before that time has no known state. The others are weighted up to stand for it (inverse
probability of censoring weighting). A row that a competing cause ended is known not to have had this one.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from relayforest.metrics.curves import auc_influences, curves_of, histogram_of, similar_groups
from relayforest.metrics.intervals import Spread, on_log_scale, on_logit_scale
from relayforest.metrics.logistic import calibration_intercept, calibration_slope
from relayforest.metrics.results import CalibrationPoint
from relayforest.outcomes.survival.censoring import FollowUp, LifeTable
from relayforest.outcomes.survival.results import HorizonMetrics

Estimates = dict[str, tuple[float, np.ndarray]]  # by metric: its value, and each entry's influence on it


class Horizon(NamedTuple):
    """In the rows that it is given, cause 1 is the one in question."""

    time: float
    cause: str | None

    def key(self, metric: str) -> str:
        return f"{metric} {self.time!r} {self.cause}"

    def estimates(self, rows: FollowUp) -> Estimates:
        """Nothing, if follow-up ends before this time."""
        if not rows.event_free(self.time).any():
            return {}
        is_case, weights = self._cases(rows), LifeTable(rows).weights(self.time)
        shares, found = rows.counts / rows.counts.sum(), {}
        if area := auc_influences(rows.risks, shares * weights * is_case, shares * weights * ~is_case):
            found[self.key("auc")] = area
        for metric, values in ("brier", (is_case - rows.risks) ** 2), ("calibration", is_case - rows.risks):
            mean = float(shares @ (weights * values))
            found[self.key(metric)] = mean, shares * weights * (values - mean)
        return found

    def metrics(self, rows: FollowUp, found: Estimates, spread: Spread) -> HorizonMetrics:
        is_case, counts = self._cases(rows), rows.counts
        events, at_risk = int(counts @ is_case), int(counts @ rows.event_free(self.time))
        plain = HorizonMetrics(self.time, self.cause, events, at_risk, float(counts @ rows.risks / counts.sum()))
        if not at_risk:
            return plain
        table, effect = LifeTable(rows), spread.effect(self.key("calibration"))
        weights = table.weights(self.time)
        histogram, squared = (
            histogram_of(rows.risks, counts * each * is_case, counts * each * ~is_case)[0]
            for each in (weights, weights**2)
        )
        auc, pairs = self.key("auc"), min(events, at_risk) / effect
        return replace(
            plain,
            observed=table.risk(1, self.time, effect),
            auc=on_logit_scale(*with_error(found, auc, rows, spread, pairs), pairs) if auc in found else None,
            brier=on_log_scale(*with_error(found, self.key("brier"), rows, spread)),
            calibration_slope=calibration_slope(histogram, effect, squared),
            calibration_intercept=calibration_intercept(histogram, effect, squared),
            curves=curves_of(histogram, self._calibration(rows, effect)),
        )

    def _cases(self, rows: FollowUp) -> np.ndarray:
        return (rows.causes == 1) & (rows.times <= self.time)

    def _calibration(self, rows: FollowUp, effect: float) -> list[CalibrationPoint]:
        group = similar_groups(rows.risks, rows.counts)
        return [
            CalibrationPoint.of(
                np.average(part.risks, weights=part.counts),
                LifeTable(part).risk(1, self.time, effect),
                part.counts.sum(),
            )
            for part in (rows.take(group == at) for at in range(group.max() + 1))
        ]


def with_error(found: Estimates, key: str, rows: FollowUp, spread: Spread, pairs: float = 2) -> tuple[float, float]:
    """A metric and its standard error, which is infinite if it rests on a single pair."""
    value, moves = found[key]
    return value, float(np.sqrt((moves**2 / rows.counts).sum() * spread.effect(key))) if pairs > 1 else np.inf
