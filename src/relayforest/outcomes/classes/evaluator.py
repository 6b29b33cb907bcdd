"""Scoring a classifier. The predictions are its probabilities, and the truth is a position among them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from relayforest.data.class_names import classes_in
from relayforest.data.names import case_twins
from relayforest.data.rows import Rows
from relayforest.data.table import Labels, Levels
from relayforest.errors import DataError, SettingsError, counted, notice
from relayforest.limits import MAX_CLASSES
from relayforest.metrics.catalogue import AnyPaired, Comparison, ScoreComparison, Value
from relayforest.metrics.curves import Histogram, area_under_roc, auc_influences, calibration_curve, curves_of
from relayforest.metrics.integers import LIMBS, as_integers, as_reals, logit_grid, nearest_cells, require_counts
from relayforest.metrics.intervals import Influences, Spread, on_logit_scale, rate
from relayforest.metrics.logistic import calibration_intercept, calibration_slope, logit
from relayforest.metrics.marks import is_doubtful
from relayforest.metrics.results import Estimate
from relayforest.metrics.scored import Scored
from relayforest.outcomes.classes.results import PREDICTED, TRUE, ClassifierMetrics, ClassMetrics
from relayforest.outcomes.classes.tally import LinearTally, Tally, histograms_for, row_losses, tally_of
from relayforest.outcomes.evaluator import Evaluator, Peer, Totals
from relayforest.outcomes.outputs import Predicted
from relayforest.packing import require

_FINEST_GRID = 8192
_GRID_BUDGET = 65_536  # shared between the classes, to keep the vector small
_LARGEST_LOGIT = 20
_OF_TWO_CLASSES = ("true 0", "true 1", "called 0", "called 1", "intercept", "slope")


class ClassEvaluator(Evaluator, frozen=True):
    labels_type: ClassVar = Levels
    needs: ClassVar = "of at least two classes"
    unknown_codes: ClassVar = (
        "Some labels of {} are none of the model's classes, which are {}. Check the label column, and code it as in "
        "training. Name a class that training lacked with --extra-class."
    )
    doubted: ClassVar = TRUE, PREDICTED

    classes: tuple[str, ...]

    @classmethod
    def of_model(cls, outcome: Any, classes: tuple[str, ...], horizons: Sequence[float], linear: bool) -> Self:
        return cls(classes, linear=linear)

    @classmethod
    def of_rows(cls, labels: Labels) -> Self:
        return cls(classes_in(labels))

    def codes(self) -> tuple[str, ...]:
        return self.classes

    def truth(self, rows: Rows) -> np.ndarray:
        positions, classes = super().truth(rows), self.classes
        source, names = rows.features.source, rows.labels.classes().used().names
        if case_twins(names) - case_twins(classes):
            raise DataError(
                f"{source} has labels that differ only in case, and the model has one of them. Spell them alike."
            )
        if {name.endswith(".") for name in names} - {name.endswith(".") for name in classes}:
            notice("Labels that differ from a class by a final full stop count as that class.")
        return positions

    def predictions(self, predicted: Predicted) -> np.ndarray:
        return predicted.by_class(predicted.values, self.classes)

    def peer_predictions(self, peer: Peer, rows: Rows) -> np.ndarray:
        scaled = peer.classify(peer.X, self.truth(rows), peer.weights, peer.X_test, len(self.classes))
        scaled *= peer.class_weights(self.classes)
        return scaled / scaled.sum(axis=1, keepdims=True)

    def check(self) -> None:
        require(0 < len(self.classes) <= MAX_CLASSES, "the number of classes is out of range")

    def sums(self, scored: Scored, floor: int) -> tuple[Tally, Scored]:
        return tally_of(scored, floor, None if scored.against is None else self.score_cells(scored))

    def doubts(self, scored: Scored, floor: int) -> Sequence[bool]:
        n_classes, truth, start = len(self.classes), scored.truth, scored.linear
        cells = is_doubtful(truth * n_classes + scored.decided(), n_classes**2, scored, floor)
        right = start is not None and is_doubtful((start.decided() == truth) * 1, 2, scored, floor)
        return is_doubtful(truth, n_classes, scored, floor), cells or right

    def influenced(self) -> tuple[str, ...]:
        return self.compared() + _OF_TWO_CLASSES * self._is_binary

    def compared(self) -> tuple[str, ...]:
        return ("auc", "accuracy", "log_loss", "brier")[not self._is_binary :]

    def influences(self, scored: Scored) -> Influences:
        truth, called, risks = scored.truth, scored.decided(), scored.predictions[:, -1]
        right = truth == called
        values = dict(zip(("log_loss", "brier"), row_losses(scored), strict=True), accuracy=right)
        influences = {name: each - each.mean() for name, each in values.items()}
        if self._is_binary:
            for name, rows in zip(_OF_TWO_CLASSES, (truth == 0, truth == 1, called == 0, called == 1), strict=False):
                influences[name] = rows * (right - right @ (rows / max(rows.sum(), 1)))
            residuals, logits = truth - risks - np.mean(truth - risks), logit(risks)
            influences |= {"intercept": residuals, "slope": residuals * (logits - logits.mean())}
            if found := auc_influences(risks, truth == 1, truth == 0):
                influences["auc"] = found[1] * len(truth)
        return influences

    def metrics(self, totals: Totals, floor: int = 1, overall: bool = True) -> ClassifierMetrics:
        (tally, spread), is_binary = totals, self._is_binary
        n_rows, confusion = tally.n_rows, tally.confusion
        areas = [area_under_roc(histogram) for histogram in tally.histograms]
        sizes, calls, right = confusion.sum(axis=1), confusion.sum(axis=0), int(confusion.trace())
        smaller_sides = np.minimum(sizes, n_rows - sizes).tolist()
        effect = {name: spread.effect(name) for name in ("auc", "accuracy", *_OF_TWO_CLASSES)}
        # A group averages away the high risks of wrong classes, on which the slope rests.
        has_slopes = is_binary or floor == 1

        def class_metrics(at: int, name: str) -> ClassMetrics:
            histogram, rows, hits, called = tally.histograms[at], int(sizes[at]), confusion[at, at], calls[at]
            curve = calibration_curve(histogram, effect["intercept"], not is_binary) if overall or is_binary else None
            return ClassMetrics(
                name,
                rows,
                mean_risk=float(histogram.risks @ (histogram.events + histogram.others) / n_rows),
                auc=_mean_auc([areas[at]], [smaller_sides[at]], effect["auc"]),
                sensitivity=_rate(hits, rows, effect[f"true {at % 2}"]),
                specificity=_rate(n_rows - rows - called + hits, n_rows - rows, effect[f"true {1 - at % 2}"]),
                precision=_rate(hits, called, effect[f"called {at % 2}"]),
                calibration_slope=calibration_slope(histogram, effect["slope"]) if has_slopes else None,
                calibration_intercept=calibration_intercept(histogram, effect["intercept"]),
                curves=curves_of(histogram, curve) if curve else None,
            )

        together = Histogram(*map(np.concatenate, zip(*tally.histograms, strict=True)))
        return ClassifierMetrics(
            rows=n_rows,
            errors=n_rows - right,
            accuracy=rate(right, n_rows, effect["accuracy"]),
            balanced_accuracy=float(np.mean(confusion.diagonal()[sizes > 0] / sizes[sizes > 0])),
            auc=_mean_auc(areas, smaller_sides, effect["auc"]),
            log_loss=float(tally.losses[0] / n_rows),
            brier=float(tally.losses[1] / n_rows),
            confusion=confusion.tolist(),
            classes=[class_metrics(at, name) for at, name in enumerate(self.classes)],
            calibration=[] if is_binary else calibration_curve(together, effect["intercept"], in_bands=True),
            people=spread.repeated,
            linear=_comparisons(tally, tally.linear, spread) if tally.linear else [],
        )

    def size(self) -> int:
        """The confusion table; the regression's right rows; both models' losses; and the histograms."""
        return self._head + self._n_histograms * 2 * len(self._grid)

    def encode(self, sums: Tally) -> np.ndarray:
        right, losses, histogram = sums.linear or (0, np.zeros(2), None)
        parts = [sums.confusion.ravel(), np.array([right]), as_integers(np.r_[sums.losses, losses])]
        for risks, *sides in sums.histograms[self._is_binary :] + ([histogram] if histogram else []):
            parts += [np.bincount(nearest_cells(self._grid, risks), counts, len(self._grid)) for counts in sides]
        return np.concatenate(parts, dtype=np.int64, casting="unsafe")

    def decode(self, total: np.ndarray) -> Tally:
        n_classes = len(self.classes)
        confusion, right = total[: n_classes**2].reshape(n_classes, -1), int(total[n_classes**2])
        losses, sizes = as_reals(total[n_classes**2 + 1 : self._head]), confusion.sum(axis=1)
        counts = total[self._head :].reshape(self._n_histograms, 2, -1)

        def histogram(position: int, sent_at: int) -> Histogram:
            return _histogram_on(self._grid, counts[sent_at], sizes, position)

        require_counts(total, agree=right <= sizes.sum())
        linear = LinearTally(right, losses[2:], histogram(1, 1) if self._is_binary else None) if self.linear else None
        histograms = histograms_for(n_classes, lambda at: histogram(at, at - self._is_binary))
        return Tally(confusion, histograms, losses[:2], linear)

    @classmethod
    def require_comparable(cls, n_classes: int) -> None:
        if n_classes != 2:
            raise SettingsError(
                f"An existing score ranks the risk of one of two classes, and the outcome has "
                f"{counted(n_classes, 'class')}. Leave `against` out, or `map` the classes to two in a study file."
            )

    def compared_with_score(self) -> tuple[str, ...]:
        return ("auc",)

    def influences_less_score(self, scored: Scored) -> Influences:
        sides = scored.truth == 1, scored.truth == 0
        own, theirs = (auc_influences(risks, *sides) for risks in (scored.predictions[:, 1], self.score_cells(scored)))
        return {"auc": (own[1] - theirs[1]) * len(scored.truth)} if own and theirs else {}

    def score_cells(self, scored: Scored) -> np.ndarray:
        """They rise with the risk of the second class."""
        cells = super().score_cells(scored)
        return cells if self.against and self.against.positive else self.n_score_cells - 1 - cells

    def score_size(self) -> int:
        return 2 * self.n_score_cells

    def encode_score(self, sums: Tally) -> np.ndarray:
        assert sums.against is not None
        cells, *sides = sums.against
        counts = [np.bincount(cells.astype(np.int64), each, self.n_score_cells) for each in sides]
        return np.concatenate(counts, dtype=np.int64, casting="unsafe")

    def decode_score(self, total: np.ndarray, sums: Tally) -> Tally:
        require_counts(total)
        cells, sizes = np.arange(self.n_score_cells), sums.confusion.sum(axis=1)
        return sums._replace(against=_histogram_on(cells, total.reshape(2, -1), sizes, 1))

    def score_comparisons(self, totals: Totals) -> list[ScoreComparison]:
        return _compared(ScoreComparison, _paired_auc(totals.sums, totals.sums.against), totals.spread)

    @cached_property
    def _grid(self) -> np.ndarray:
        """Probabilities are rounded to these: evenly spaced in the middle, and by ratio towards 0 and 1.

        Whole percentages are among them, so that a score on such a threshold stays on it.
        """
        logits = logit_grid(min(_FINEST_GRID, _GRID_BUDGET // len(self.classes)), _LARGEST_LOGIT)
        return np.sort(np.concatenate([scipy.special.expit(logits), np.arange(101) / 100]))

    @property
    def _is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def _n_histograms(self) -> int:
        return 1 + self.linear if self._is_binary else len(self.classes)

    @property
    def _head(self) -> int:
        return len(self.classes) ** 2 + 1 + 4 * LIMBS


def _comparisons(tally: Tally, linear: LinearTally, spread: Spread) -> list[Comparison]:
    pairs = _paired_auc(tally, linear.histogram)
    sums = np.array([[tally.confusion.trace(), *tally.losses], [linear.right, *linear.losses]])
    pairs |= zip(("accuracy", "log_loss", "brier"), (sums.T / tally.n_rows).tolist(), strict=True)
    return _compared(Comparison, pairs, spread)


def _paired_auc(tally: Tally, rival: Histogram | None) -> dict[str, tuple[float, float]]:
    if rival and (theirs := area_under_roc(rival)) and (own := area_under_roc(tally.histograms[1])):
        return {"auc": (own[0], theirs[0])}
    return {}


def _compared(kind: type[AnyPaired], pairs: dict[str, tuple[float, float]], spread: Spread) -> list[AnyPaired]:
    return [
        kind.of(Value(name, ours), theirs, spread.difference(name, ours - theirs))
        for name, (ours, theirs) in pairs.items()
    ]


def _histogram_on(grid: np.ndarray, counts: np.ndarray, sizes: np.ndarray, position: int) -> Histogram:
    """From the counts of a class and of the others. `sizes` are each class's rows."""
    events, others = counts
    require_counts(agree=events.sum() == sizes[position] == sizes.sum() - others.sum())
    used = events + others > 0
    return Histogram(grid[used], events[used], others[used])


def _rate(count: int, n_rows: int, effect: float) -> Estimate | None:
    return rate(count, n_rows, effect) if n_rows else None


def _mean_auc(areas: Sequence[tuple[float, float] | None], smaller_sides: list[int], effect: float) -> Estimate | None:
    """Tallies do not tell how the classes' AUCs covary, so the mean gets the mean standard error, which no covariance
    can exceed."""
    defined = [area for area in areas if area is not None]
    if not defined:
        return None
    area, error = np.mean(defined, axis=0).tolist()
    return on_logit_scale(area, error * effect**0.5, min(side for side in smaller_sides if side) / effect)
