"""What a forest makes of rows whose outcome is known."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from relayforest.data.absent import lacked
from relayforest.data.binning import count_unnamed, notice_unnamed
from relayforest.data.rows import Rows
from relayforest.forest.forest import Forest
from relayforest.metrics.scored import Scored
from relayforest.outcomes import require_option
from relayforest.outcomes.evaluator import Evaluator
from relayforest.study.rules import count_breaches, notice_breaches
from relayforest.threads import Workers


def evaluator_for(forest: Forest, horizons: Sequence[float] = (), extra_classes: Sequence[str] = ()) -> Evaluator:
    """The forest gives `extra_classes` the probability 0, so that their rows are errors."""
    for option, called, value in ("times", "--at", horizons), ("extra classes", "--extra-class", extra_classes):
        if value:
            require_option(forest.kind, option, called)
    classes = forest.schema.classes + tuple(dict.fromkeys(lacked(extra_classes, forest.schema.classes)))
    horizons = horizons or forest.rules.horizons
    has_more_than_regression = forest.has_fitted_votes and forest.settings.n_estimators != 0
    return forest.kind.evaluator.of_model(forest.outcome, classes, horizons, has_more_than_regression)


def fits(evaluator: Evaluator, forest: Forest) -> bool:
    """Whether this forest's scores can go into the evaluator's totals."""
    own = evaluator_for(forest)
    return type(own) is type(evaluator) and own.linear >= evaluator.linear and own.codes() == evaluator.codes()


def score_parts(
    forests: Iterable[Forest], parts: Iterable[Rows], workers: Workers, evaluator: Evaluator, quiet: bool = False
) -> list[Scored]:
    """Each part by its forest, with one notice of each kind for them all."""
    scored, unnamed, breached, regression_of = [], Counter[str](), Counter[str](), cache(Forest.linear_start)
    for forest, rows in zip(forests, parts, strict=True):
        rows = forest.rules.apply_to_rows(rows)
        binned = forest.bin(rows.features, workers, quiet=True)
        unnamed.update(count_unnamed(forest.schema, binned.bins))
        breached.update(count_breaches(forest.rules.breaches(rows.features)))
        predicted = forest.predicted(binned, workers)
        found = evaluator.scored(evaluator.predictions(predicted), rows, predicted.decided)
        if evaluator.linear and (start := regression_of(forest)):
            predicted = start.predicted(binned, workers)
            values, decided = evaluator.predictions(predicted), forest.decide(predicted.values)
            found = found._replace(linear=found._replace(predictions=values, predicted=decided))
        scored.append(found)
    if not quiet:
        notice_unnamed(unnamed)
        notice_breaches(breached)
    return scored
