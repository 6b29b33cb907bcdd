"""What a forest makes of rows whose outcome is known."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from msgspec.structs import replace

from relayforest.data.absent import lacked
from relayforest.data.binning import count_unnamed, notice_unnamed
from relayforest.data.rows import Rows
from relayforest.data.units import DURATIONS, in_unit
from relayforest.errors import DataError
from relayforest.evaluation.results import positive_of
from relayforest.forest.forest import Forest
from relayforest.forest.formula_design import notice_filled
from relayforest.metrics.existing_score import ExistingScore
from relayforest.metrics.scored import Scored
from relayforest.outcomes import require_option
from relayforest.outcomes.evaluator import Evaluator
from relayforest.study.rules import count_breaches, notice_breaches
from relayforest.threads import Workers


def evaluator_for(
    forest: Forest, horizons: Sequence[float] = (), extra_classes: Sequence[str] = (), against: str | None = None
) -> Evaluator:
    """The forest gives `extra_classes` the probability 0, so that their rows are errors. `against` is a column."""
    for option, called, value in ("times", "--at", horizons), ("extra classes", "--extra-class", extra_classes):
        if value:
            require_option(forest.kind, option, called)
    classes = forest.schema.classes + tuple(dict.fromkeys(lacked(extra_classes, forest.schema.classes)))
    horizons = horizons or forest.rules.horizons
    has_more_than_regression = forest.has_fitted_votes and forest.settings.n_estimators != 0
    evaluator = forest.kind.evaluator.of_model(forest.outcome, classes, horizons, has_more_than_regression)
    if against is None:
        return evaluator
    evaluator.require_comparable(len(classes))
    return replace(evaluator, against=ExistingScore(against, positive_of(forest)))


def fits(evaluator: Evaluator, forest: Forest) -> bool:
    """Whether this forest's scores can go into the evaluator's totals."""
    own = evaluator_for(forest)
    return type(own) is type(evaluator) and own.linear >= evaluator.linear and own.codes() == evaluator.codes()


def score_parts(
    forests: Iterable[Forest], parts: Iterable[Rows], workers: Workers, evaluator: Evaluator, quiet: bool = False
) -> list[Scored]:
    """Each part by its forest, with one notice of each kind for them all."""
    scored, regression_of = [], cache(Forest.linear_start)
    unnamed, filled, breached = Counter[str](), Counter[str](), Counter[str]()
    for forest, rows in zip(forests, parts, strict=True):
        rows = forest.rules.apply_to_rows(rows)
        binned = forest.bin(rows.features, workers, quiet=True)
        unnamed.update(count_unnamed(forest.schema, binned.bins))
        filled.update(forest.count_filled(binned))
        breached.update(count_breaches(forest.rules.breaches(rows.features)))
        predicted = forest.predicted(binned, workers)
        found = evaluator.scored(evaluator.predictions(predicted), rows, predicted.decided)
        if evaluator.linear and (start := regression_of(forest)):
            predicted = start.predicted(binned, workers)
            values, decided = evaluator.predictions(predicted), forest.decide(predicted.values)
            found = found._replace(linear=found._replace(predictions=values, predicted=decided))
        if evaluator.against:
            found = found._replace(against=score_of(rows, None if evaluator.ranks_score else forest.outcome.unit))
        scored.append(found)
    if not quiet:
        notice_unnamed(unnamed)
        notice_filled(filled)
        notice_breaches(breached)
    return scored


def score_of(rows: Rows, unit: str | None = None) -> np.ndarray:
    """Each row's existing score, or NaN. With the model's `unit`, durations and per cents are converted to that."""
    if (score := rows.against) is None:
        return np.full(rows.features.n_rows, np.nan)
    if unit is not None and score.unit:
        with suppress(DataError):  # an error would tell of a site's rows. The results warn of a wrong unit
            score = in_unit(score, unit or ("seconds" if score.unit in DURATIONS else None), "")
    return score.values
