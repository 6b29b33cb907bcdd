"""What a forest makes of labelled rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from relayforest.forest.calibration import CALIBRATION
from relayforest.forest.forest import Forest
from relayforest.metrics.classes import ClassEvaluator
from relayforest.metrics.evaluator import Evaluator
from relayforest.metrics.numbers import NumberEvaluator
from relayforest.metrics.scored import Scored
from relayforest.metrics.survival import SurvivalEvaluator
from relayforest.tables.binning import count_unnamed, notice_unnamed
from relayforest.tables.labels import true_classes
from relayforest.tables.names import match_names
from relayforest.tables.rows import Rows
from relayforest.tables.rules import count_breaches, notice_breaches
from relayforest.threads import ONE_THREAD, Workers

AnyEvaluator = ClassEvaluator | NumberEvaluator | SurvivalEvaluator  # as requests name them


def evaluator_for(forest: Forest, horizons: Sequence[float] = ()) -> AnyEvaluator:
    return ClassEvaluator(forest.schema.classes)


def fits(evaluator: Evaluator, forest: Forest) -> bool:
    """Whether this forest's scores can go into the evaluator's totals."""
    own = evaluator_for(forest)
    names = (getattr(one, "classes", None) or getattr(one, "causes", None) for one in (own, evaluator))
    return type(own) is type(evaluator) and own.linear >= evaluator.linear and len(set(names)) == 1


def positive_of(forest: Forest) -> int:
    """Of two classes, the position of the one whose risk is of interest."""
    return forest.calibration.positive if forest.calibration else 1


def score_parts(
    forests: Iterable[Forest], parts: Iterable[Rows], workers: Workers = ONE_THREAD, evaluator: Evaluator | None = None
) -> list[Scored]:
    """Each part by its forest, with one notice of each kind for them all."""
    scored, unnamed, breached = [], Counter[str](), Counter[str]()
    for forest, rows in zip(forests, parts, strict=True):
        rows = forest.rules.apply_to_rows(rows)
        truth, binned = true_classes(rows, forest.schema.classes), forest.bin(rows.features, workers, quiet=True)
        unnamed.update(count_unnamed(forest.schema, binned.bins))
        breached.update(count_breaches(forest.rules.breaches(rows.features)))
        probabilities = forest.predict(binned, workers)
        scored.append(Scored(probabilities, truth, forest.decide(probabilities)))
    notice_unnamed(unnamed)
    notice_breaches(breached)
    return scored


def with_extra_classes(forest: Forest, names: Sequence[str]) -> Forest:
    """For scoring only: the forest gives these further classes the probability 0, so that their rows are errors."""
    schema = forest.schema
    extra = [name for name, at in zip(names, match_names(names, schema.classes), strict=True) if at < 0]
    if not extra:
        return forest
    schema = structs.replace(schema, classes=(*schema.classes, *dict.fromkeys(extra)))
    n_extra = len(schema.classes) - len(forest.class_scale)
    if calibration := forest.calibration:
        intercepts = calibration.intercepts + (-np.inf,) * n_extra
        forest = forest.with_section(CALIBRATION, structs.replace(calibration, intercepts=intercepts))
    return replace(forest, schema=schema, class_scale=np.pad(forest.class_scale, (0, n_extra)))
