"""What a forest makes of rows whose outcome is known."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from relayforest.data.binning import count_unnamed, notice_unnamed
from relayforest.data.labels import class_positions, true_classes
from relayforest.data.names import match_names
from relayforest.data.rows import Rows
from relayforest.data.table import CENSORED, Labels, Levels, Numbers, Times
from relayforest.errors import DataError, SettingsError, listed
from relayforest.forest.forest import Forest
from relayforest.limits import MAX_HORIZONS
from relayforest.metrics.classes import ClassEvaluator
from relayforest.metrics.numbers import COVERAGE, NumberEvaluator
from relayforest.metrics.scored import Scored
from relayforest.metrics.survival import SurvivalEvaluator
from relayforest.outcomes import Number, Survival
from relayforest.study.rules import count_breaches, notice_breaches
from relayforest.threads import ONE_THREAD, Workers
from relayforest.trees.route import Binned

AnyEvaluator = ClassEvaluator | NumberEvaluator | SurvivalEvaluator  # as requests name them

_LABELS = {ClassEvaluator: Levels, NumberEvaluator: Numbers, SurvivalEvaluator: Times}
_TIME_CELLS = 120  # pairs of events in one cell cannot be ordered, which lifts the C-index by about 0.002


def evaluator_for(forest: Forest, horizons: Sequence[float] = (), extra_classes: Sequence[str] = ()) -> AnyEvaluator:
    """The forest gives `extra_classes` the probability 0, so that their rows are errors."""
    outcome, classes, linear = forest.outcome, forest.schema.classes, forest.has_fitted_votes
    if horizons and not isinstance(outcome, Survival):
        raise SettingsError("--at is for a model of the time to an event, and this is none. Leave it out.")
    if extra_classes and forest.schema.outcome != "classes":
        raise SettingsError("--extra-class is for a model of classes, and this is none. Leave it out.")
    if isinstance(outcome, Number):
        return NumberEvaluator(outcome.center, outcome.scale, linear=linear)
    if isinstance(outcome, Survival):
        chosen = sorted({float(time) for time in horizons or forest.rules.horizons or outcome.horizons})[:MAX_HORIZONS]
        steps = len(outcome.times) * np.arange(1, _TIME_CELLS + 1) / _TIME_CELLS
        grid = np.interp(steps, range(len(outcome.times) + 1), np.append(0, outcome.times))
        rounded = [float(f"{time:.3g}") for time in [*grid, *grid[-1] * 1.2 ** np.arange(1, 5)]]
        # Times are rounded up. With a cell just under each horizon, no row seems to have been followed to it.
        times = np.unique([*rounded, *chosen, *np.nextafter(chosen, 0)])
        return SurvivalEvaluator(classes, tuple(chosen), tuple(times.tolist()), linear=linear)
    extra = [name for name, at in zip(extra_classes, match_names(extra_classes, classes), strict=True) if at < 0]
    return ClassEvaluator((*classes, *dict.fromkeys(extra)), linear=linear)


def fits(evaluator: AnyEvaluator, forest: Forest) -> bool:
    """Whether this forest's scores can go into the evaluator's totals."""
    own = evaluator_for(forest)
    return type(own) is type(evaluator) and own.linear >= evaluator.linear and _names(own) == _names(evaluator)


def positive_of(forest: Forest) -> int:
    """Of two classes, the position of the one whose risk is of interest. In format 1 it is the second."""
    if forest.calibration:
        return forest.calibration.positive
    return 1 if forest.schema.positive is None else forest.schema.positive


def can_score(evaluator: AnyEvaluator, labels: Labels) -> np.ndarray:
    """For each row, whether its outcome is one that the model knows."""
    if not isinstance(labels, _LABELS[type(evaluator)]):
        raise DataError("The model predicts another kind of outcome than the rows have.")
    known = ~labels.missing()
    if isinstance(labels, Numbers):
        return known
    return known & (class_positions(labels.event if isinstance(labels, Times) else labels, _names(evaluator)) >= 0)


def truth_of(evaluator: AnyEvaluator, rows: Rows) -> np.ndarray:
    """As `Scored` holds it."""
    labels, names = rows.labels, _names(evaluator)
    rows.require_labels()
    is_known = can_score(evaluator, labels)
    if isinstance(labels, Levels):
        return true_classes(rows, names)
    if isinstance(labels, Numbers):
        return labels.values.astype(np.float64)
    if not is_known.all():
        raise DataError(
            f"Some events of {rows.features.source} are none of the model's codes, which are {listed(names)}. "
            "Code them as in training."
        )
    return class_positions(labels.event, names).astype(np.int64)


def score_parts(
    forests: Iterable[Forest],
    parts: Iterable[Rows],
    workers: Workers = ONE_THREAD,
    evaluator: AnyEvaluator | None = None,
    quiet: bool = False,
) -> list[Scored]:
    """Each part by its forest, with one notice of each kind for them all."""
    scored, unnamed, breached, starts = [], Counter[str](), Counter[str](), {}
    for forest, rows in zip(forests, parts, strict=True):
        rows, own = forest.rules.apply_to_rows(rows), evaluator or evaluator_for(forest)
        truth, binned = truth_of(own, rows), forest.bin(rows.features, workers, quiet=True)
        unnamed.update(count_unnamed(forest.schema, binned.bins))
        breached.update(count_breaches(forest.rules.breaches(rows.features)))
        if forest not in starts:
            starts[forest] = forest.linear_start() if own.linear else None
        both = []
        for model in filter(None, (forest, starts[forest])):
            predictions = _predictions(own, model, binned, workers)
            called = (
                forest.decide(predictions[:, : len(forest.class_scale)]) if isinstance(own, ClassEvaluator) else None
            )
            both.append(Scored(predictions, truth, called, getattr(rows.labels, "time", None)))
        scored.append(both[0]._replace(linear=both[-1] if own.linear else None))
    if not quiet:
        notice_unnamed(unnamed)
        notice_breaches(breached)
    return scored


def _predictions(evaluator: AnyEvaluator, forest: Forest, rows: Binned, workers: Workers) -> np.ndarray:
    outcome = forest.outcome
    if isinstance(evaluator, ClassEvaluator):
        probabilities, n_extra = forest.predict(rows, workers), len(evaluator.classes) - len(forest.schema.classes)
        return np.pad(probabilities, ((0, 0), (0, n_extra))) if n_extra else probabilities
    scores = forest.scores(rows, workers)
    if isinstance(outcome, Number):
        return np.hstack([outcome.predict(scores), outcome.interval(scores, COVERAGE)])
    assert isinstance(outcome, Survival)
    assert isinstance(evaluator, SurvivalEvaluator)
    return np.hstack([outcome.predict(scores), *outcome.incidence(scores, evaluator.horizons).swapaxes(0, 1)])


def _names(evaluator: AnyEvaluator) -> tuple[str, ...]:
    """What the values of `Scored.truth` stand for."""
    if isinstance(evaluator, SurvivalEvaluator):
        return CENSORED, *evaluator.causes
    return evaluator.classes if isinstance(evaluator, ClassEvaluator) else ()
