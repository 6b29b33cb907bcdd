"""Scoring a number. The predictions are the number and the ends of its 90% interval."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy
from msgspec.structs import astuple

from relayforest.data.rows import Rows
from relayforest.data.table import Labels
from relayforest.metrics.catalogue import AnyPaired, Comparison, ScoreComparison, Value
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
    against: np.ndarray | None = None  # the sums of an existing score's squared and absolute errors

    @property
    def n_rows(self) -> int:
        return int(self.counts[0].sum())


class NumberEvaluator(Evaluator, frozen=True):
    doubted: ClassVar = (COVERED,)
    ranks_score: ClassVar = False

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
        against = None
        if scored.against is not None:
            of_score = self._score_errors(scored)
            against = np.array([of_score @ of_score, np.abs(of_score).sum()])
        return NumberSums(covered, counts, sizes * np.array([*means, means[1] ** 2]), moments, against), scored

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
        means, prediction, error, of_predictions, shared, of_truth = _moments(sums)

        slope = r_squared = None
        if min(of_predictions, means.within_sites) > _no_variance(means) and n_rows > 2:
            error_of_slope = spread.error("slope") / math.sqrt(of_predictions * means.within_sites)
            slope = wald(1 + shared / of_predictions, error_of_slope)
        if of_truth:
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
            linear=self._comparisons(means, of_truth, spread) if self.linear else [],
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

    @classmethod
    def require_comparable(cls, n_classes: int) -> None:
        pass

    def compared_with_score(self) -> tuple[str, ...]:
        return "rmse", "mae", "r_squared"

    def influences_less_score(self, scored: Scored) -> Influences:
        """A score may err far more than the forest, so each metric has its own. R squared's is times the variance."""
        predictions, errors = self._standard(scored)
        squares = (predictions + errors - np.mean(predictions + errors)) ** 2
        shares = squares / max(squares.mean(), _NO_VARIANCE)

        def of(errors: np.ndarray) -> np.ndarray:
            mean = np.mean(errors**2)
            return np.array([errors**2 / (2 * np.sqrt(mean) or 1), np.abs(errors), mean * shares - errors**2])

        less = of(errors) - of(self._score_errors(scored))
        return dict(zip(self.compared_with_score(), less - less.mean(axis=1, keepdims=True), strict=True))

    def score_size(self) -> int:
        return 2 * LIMBS

    def encode_score(self, sums: NumberSums) -> np.ndarray:
        assert sums.against is not None
        return as_integers(sums.against)

    def decode_score(self, total: np.ndarray, sums: NumberSums) -> NumberSums:
        require_counts(against := as_reals(total))
        return sums._replace(against=against)

    def score_comparisons(self, totals: Totals) -> list[ScoreComparison]:
        (sums, spread), scale = totals, self.scale
        means, *_, of_truth = _moments(sums)
        errors = {"rmse": ("rmse", scale), "mae": ("mae", scale), "r_squared": ("r_squared", 1 / (of_truth or 1))}
        return self._paired(ScoreComparison, means, sums.against / sums.n_rows, of_truth, spread, errors)

    def _score_errors(self, scored: Scored) -> np.ndarray:
        assert scored.against is not None
        return self._standard(Scored(scored.against[:, None], scored.truth))[1]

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
        scale, theirs = self.scale, (means.linear_squared_error, means.linear_absolute_error)
        errors = {
            "rmse": ("squared", scale / (math.sqrt(means.squared_error) + math.sqrt(theirs[0]) or 1)),
            "mae": ("absolute", scale),
            "r_squared": ("squared", 1 / (of_truth or 1)),
        }
        return self._paired(Comparison, means, theirs, of_truth, spread, errors)

    def _paired(
        self,
        kind: type[AnyPaired],
        means: ErrorSums,
        rival: Sequence[float],
        of_truth: float | None,
        spread: Spread,
        errors: Mapping[str, tuple[str, float]],
    ) -> list[AnyPaired]:
        """`rival` has a mean squared and absolute error. `errors` names each metric's sums, and a factor for them."""

        def metrics(squared: float, absolute: float) -> dict[str, float]:
            explained = {"r_squared": 1 - squared / of_truth} if of_truth else {}
            return {"rmse": self.scale * math.sqrt(squared), "mae": self.scale * absolute, **explained}

        ours, theirs = metrics(means.squared_error, means.absolute_error), metrics(*rival)
        return [
            kind.of(Value(name, ours[name]), theirs[name], spread.difference(sums, ours[name] - theirs[name], factor))
            for name, (sums, factor) in errors.items()
            if name in ours
        ]


def _moments(sums: NumberSums) -> tuple[ErrorSums, float, float, float, float, float | None]:
    """The means of the moments, the prediction and the error; the predictions' variance, and their covariance with the
    errors; and the variance of the true values, if they vary."""
    means = ErrorSums(*(total / sums.n_rows for total in sums.moments))
    prediction, error, _ = sums.cells.sum(axis=1) / sums.n_rows
    of_predictions = means.squared_prediction - prediction**2
    shared = means.prediction_times_error - prediction * error
    of_truth = of_predictions + 2 * shared + means.squared_error - error**2
    return means, prediction, error, of_predictions, shared, of_truth if of_truth > _no_variance(means) else None


def _no_variance(means: ErrorSums) -> float:
    return _NO_VARIANCE * (1 + means.squared_prediction + means.squared_error) + 1e-5


def _is_covered(scored: Scored) -> np.ndarray:
    _, low, high = scored.predictions.T
    return (low <= scored.truth) & (scored.truth <= high)
