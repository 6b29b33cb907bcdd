"""Scoring a number. The predictions are the number and the ends of its 90% interval."""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy
from msgspec.structs import astuple

from relayforest.data.rows import Rows
from relayforest.data.table import Labels
from relayforest.metrics.catalogue import Comparison, Value
from relayforest.metrics.curves import similar_groups
from relayforest.metrics.groups import run_means, run_sizes, shown_count
from relayforest.metrics.integers import LIMBS, as_integers, as_reals, logit_grid, nearest_cells, require_counts
from relayforest.metrics.intervals import Influences, Spread, on_log_scale, rate, wald
from relayforest.metrics.marks import is_doubtful
from relayforest.metrics.results import CalibrationPoint, Estimate
from relayforest.metrics.scored import Scored
from relayforest.outcomes.evaluator import LEAST_FOR_MOMENTS, Evaluator, Peer, Totals
from relayforest.outcomes.number.model import Number
from relayforest.outcomes.number.results import COVERED, NumberMetrics
from relayforest.outcomes.outputs import Predicted
from relayforest.packing import require

COVERAGE = 0.9
_GRID = logit_grid(256, 8.0)  # of predictions, in standard deviations of the target
_FARTHEST = 1e30  # standard deviations; the fourth power must stay finite
_NO_VARIANCE = 1e-9


class ErrorSums(NamedTuple):
    """Sums over rows, in standard deviations of the target. An error is the true value less the prediction."""

    squared_error: float
    absolute_error: float
    linear_squared_error: float
    linear_absolute_error: float
    squared_prediction: float
    prediction_times_error: float
    within_sites: float  # the squares of the predictions about each site's own mean
    width: float


class NumberSums(NamedTuple):
    covered: int
    counts: np.ndarray  # for cells of similar predictions: the rows, and the groups that they came in
    cells: np.ndarray  # and the sums of the predictions, of the errors, and of each row's group's squared mean error
    moments: ErrorSums

    @property
    def n_rows(self) -> int:
        return int(self.counts[0].sum())


class NumberEvaluator(Evaluator, frozen=True):
    doubted: ClassVar = (COVERED,)

    centre: float  # about the target's mean
    scale: float  # about its standard deviation

    @classmethod
    def of_model(cls, outcome: Number, classes: tuple[str, ...], horizons: Sequence[float], linear: bool) -> Self:
        return cls(outcome.center, outcome.scale, linear=linear)

    @classmethod
    def of_rows(cls, labels: Labels) -> Self:
        return cls(float(labels.amounts().mean()), float(labels.amounts().std()))

    def predictions(self, predicted: Predicted) -> np.ndarray:
        return np.hstack([predicted.values, predicted.outcome.interval(predicted.scores, COVERAGE)])

    def peer_predictions(self, peer: Peer, rows: Rows) -> np.ndarray:
        return super().peer_predictions(peer, rows).repeat(3, axis=1)  # intervals are not compared

    def check(self) -> None:
        require(math.isfinite(self.centre) and 0 < self.scale < math.inf, "the target's scale is not valid")

    def least_people(self, floor: int) -> int:
        return floor if floor == 1 else max(floor, LEAST_FOR_MOMENTS)

    def sums(self, scored: Scored, floor: int) -> tuple[NumberSums, Scored]:
        predictions, errors = self._standard(scored)
        linear = self._standard(scored.linear)[1] if scored.linear else 0 * errors
        _, low, high = scored.predictions.T
        moments = ErrorSums(
            errors @ errors,
            np.abs(errors).sum(),
            linear @ linear,
            np.abs(linear).sum(),
            predictions @ predictions,
            predictions @ errors,
            len(errors) * predictions.var(),
            np.minimum((high - low) / self.scale, _FARTHEST).sum(),
        )
        ranked = np.argsort(predictions, kind="stable")
        sizes = run_sizes(ranked, floor, scored.people)
        means = run_means(np.column_stack([predictions, errors])[ranked], sizes).T
        covered = shown_count(_is_covered(scored), scored, floor)
        counts = np.array([sizes, np.ones_like(sizes)])
        return NumberSums(covered, counts, sizes * np.array([*means, means[1] ** 2]), moments), scored

    def doubts(self, scored: Scored, floor: int) -> Sequence[bool]:
        return (is_doubtful(_is_covered(scored) * 1, 2, scored, floor),)

    def influenced(self) -> tuple[str, ...]:
        return (*self.compared(), "unexplained", "intercept", "slope")

    def compared(self) -> tuple[str, ...]:
        return "squared", "absolute"

    def influences(self, scored: Scored) -> Influences:
        predictions, errors = self._standard(scored)
        own, centred = predictions - predictions.mean(), predictions + errors - np.mean(predictions + errors)
        residuals = errors - errors.mean() - own * (own @ errors) / max(own @ own, _NO_VARIANCE)
        values = {"squared": errors**2, "absolute": np.abs(errors), "intercept": errors, "slope": own * residuals}
        if errors.any() and centred.var() > _NO_VARIANCE:  # the logarithm of one less R squared
            values["unexplained"] = errors**2 / np.mean(errors**2) - centred**2 / centred.var()
        return {name: each - each.mean() for name, each in values.items()}

    def metrics(self, totals: Totals, floor: int = 1, overall: bool = True) -> NumberMetrics:
        (sums, spread), scale = totals, self.scale
        n_rows = sums.n_rows
        means = ErrorSums(*(total / n_rows for total in sums.moments))
        prediction, error, _ = sums.cells.sum(axis=1) / n_rows
        of_predictions = means.squared_prediction - prediction**2
        shared = means.prediction_times_error - prediction * error
        of_truth = of_predictions + 2 * shared + means.squared_error - error**2
        no_variance = _NO_VARIANCE * (1 + means.squared_prediction + means.squared_error) + 1e-5

        slope = r_squared = None
        if min(of_predictions, means.within_sites) > no_variance and n_rows > 2:
            error_of_slope = spread.error("slope") / math.sqrt(of_predictions * means.within_sites)
            slope = wald(1 + shared / of_predictions, error_of_slope)
        if of_truth > no_variance:
            unexplained = means.squared_error / of_truth
            value, low, high = astuple(on_log_scale(unexplained, unexplained * spread.error("unexplained")))
            r_squared = Estimate(1 - value, 1 - high, 1 - low)
        squared = on_log_scale(means.squared_error, spread.error("squared"))
        return NumberMetrics(
            rows=n_rows,
            mean=float(self.centre + scale * (prediction + error)),
            mean_prediction=float(self.centre + scale * prediction),
            rmse=Estimate(*(scale * math.sqrt(end) for end in astuple(squared))),
            mae=on_log_scale(scale * means.absolute_error, scale * spread.error("absolute")),
            r_squared=r_squared,
            coverage=rate(sums.covered, n_rows, spread.effect()),
            interval_width=float(scale * means.width),
            calibration_slope=slope,
            calibration_intercept=wald(scale * error, scale * spread.error("intercept")),
            calibration=self._curve(sums, spread.effect("intercept")),
            people=spread.repeated,
            linear=self._comparisons(means, of_truth if r_squared else None, spread) if self.linear else [],
        )

    def size(self) -> int:
        return 1 + 2 * len(_GRID) + LIMBS * (3 * len(_GRID) + len(ErrorSums._fields))

    def encode(self, sums: NumberSums) -> np.ndarray:
        cells = nearest_cells(_GRID, sums.cells[0] / sums.counts[0])
        counts, reals = (np.array([np.bincount(cells, each, len(_GRID)) for each in part]) for part in sums[1:3])
        return np.r_[sums.covered, counts.ravel().astype(np.int64), as_integers(np.r_[reals.ravel(), sums.moments])]

    def decode(self, total: np.ndarray) -> NumberSums:
        counts, reals = total[1 : 1 + 2 * len(_GRID)].reshape(2, -1), as_reals(total[1 + 2 * len(_GRID) :])
        moments, used = ErrorSums(*reals[3 * len(_GRID) :].tolist()), counts[0] > 0
        agree = 0 <= total[0] <= counts[0].sum() and (used == (counts[1] > 0)).all()
        require_counts(counts, np.array(moments[:4]), agree=agree)
        return NumberSums(int(total[0]), counts[:, used], reals[: 3 * len(_GRID)].reshape(3, -1)[:, used], moments)

    def _standard(self, scored: Scored) -> np.ndarray:
        """The predictions and the errors."""
        predictions = scored.predictions[:, 0]
        with np.errstate(over="ignore"):
            values = np.array([predictions - self.centre, scored.truth - predictions]) / self.scale
        return values.clip(-_FARTHEST, _FARTHEST)

    def _curve(self, sums: NumberSums, effect: float) -> list[CalibrationPoint]:
        """The interval comes from how the groups' mean errors vary. A point that rests on one group has none."""
        point = similar_groups(sums.cells[0] / sums.counts[0], sums.counts[0])
        rows, groups, predictions, errors, squares = (np.bincount(point, each) for each in (*sums.counts, *sums.cells))
        freedom = np.maximum(np.minimum(groups, rows / effect) - 1, 1)
        variances = np.maximum(squares / rows - (errors / rows) ** 2, 0) / freedom
        half_width, observed = scipy.special.stdtrit(freedom, 0.975) * np.sqrt(variances), (predictions + errors) / rows
        ends = np.column_stack([predictions / rows, observed, observed - half_width, observed + half_width])
        return [
            CalibrationPoint(mean, seen, low, high, round(size))
            for (mean, seen, low, high), size in zip((self.centre + self.scale * ends).tolist(), rows, strict=True)
        ]

    def _comparisons(self, means: ErrorSums, of_truth: float | None, spread: Spread) -> list[Comparison]:
        def compare(metric: str, ours: float, theirs: float, sums: str, factor: float) -> Comparison:
            return Comparison.of(Value(metric, ours), theirs, spread.difference(sums, ours - theirs, factor))

        scale, squared = self.scale, np.array([means.squared_error, means.linear_squared_error])
        roots = np.sqrt(squared)
        found = [
            compare("rmse", scale * roots[0], scale * roots[1], "squared", scale / (roots.sum() or 1)),
            compare("mae", scale * means.absolute_error, scale * means.linear_absolute_error, "absolute", scale),
        ]
        if of_truth:
            ours, theirs = 1 - squared / of_truth
            found.append(compare("r_squared", ours, theirs, "squared", 1 / of_truth))
        return found


def _is_covered(scored: Scored) -> np.ndarray:
    _, low, high = scored.predictions.T
    return (low <= scored.truth) & (scored.truth <= high)
