"""Made-up model output with known outcomes."""

import numpy as np
from scipy.special import softmax

from relayforest.evaluation.layout import ScoreLayout
from relayforest.metrics.scored import Scored
from relayforest.outcomes.classes.evaluator import ClassEvaluator
from relayforest.outcomes.number.evaluator import NumberEvaluator
from relayforest.outcomes.survival.evaluator import SurvivalEvaluator

HORIZONS = (0.3, 1.0)
GRID = tuple(np.union1d(np.r_[-0.8 * np.log(np.linspace(1, 0, 128)[1:-1]), 6, 12], HORIZONS).tolist())


def scored_rows(n_rows, n_classes=2, seed=0, rarity=0.0, spread=2.0, overconfidence=1.3):
    """Probabilities and true classes. `rarity` lowers the last class's logit."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (n_rows, n_classes))
    logits[:, -1] -= rarity
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(overconfidence * logits, axis=1), truth


def scored_classes(n_rows, seed=0, n_classes=2):
    """Like the next two: an evaluator, and rows that two models scored. The linear one misses part of the signal."""
    rng = np.random.default_rng(seed)
    plain, fine = rng.normal(size=(2, n_rows, n_classes)) * [[[0.9]], [[0.45]]]
    truth = (plain + fine + rng.gumbel(size=plain.shape)).argmax(axis=1)
    ours, linear = (Scored(softmax(logits, axis=1), truth) for logits in (plain + fine, plain))
    return ClassEvaluator(tuple("abcdef"[:n_classes]), linear=True), ours._replace(linear=linear)


def scored_numbers(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    plain, fine, noise = rng.normal(size=(3, n_rows)) * [[8], [3], [5]]
    truth = 50 + plain + fine + noise * np.exp(plain / 30)
    ours, linear = (Scored(50 + guess[:, None] + [0, -9, 9], truth) for guess in (1.1 * (plain + fine), plain))
    return NumberEvaluator(48, 11, linear=True), ours._replace(linear=linear)


def scored_times(n_rows, seed=0, n_causes=1, censoring=0.6):
    """The hazards are constant, so the first model's incidences are the true ones."""
    rng = np.random.default_rng(seed)
    plain, fine = rng.normal(size=(2, n_rows, n_causes)) * [[[0.8]], [[0.4]]]
    waits = np.column_stack([rng.exponential(1 / censoring, n_rows), rng.exponential(n_causes / np.exp(plain + fine))])

    def scored(logs):
        hazards = np.exp(logs) / n_causes
        whole = hazards.sum(axis=1, keepdims=True)
        incidences = [hazards / whole * -np.expm1(-whole * time) for time in HORIZONS]
        return Scored(np.hstack([np.log(whole), *incidences]), waits.argmin(axis=1), times=waits.min(axis=1))

    evaluator = SurvivalEvaluator(tuple("123"[:n_causes]), HORIZONS, GRID, linear=True)
    return evaluator, scored(plain + fine)._replace(linear=scored(plain))


def metrics_of(evaluator, scored, n_sites=None, floor=1):
    """Of the pooled rows, or of the sum of several sites' vectors."""
    if n_sites is None:
        return evaluator.metrics(evaluator.totals(scored))
    layout, sites = ScoreLayout(evaluator), scored.person() % n_sites
    total = sum(layout.encode(scored.take(np.flatnonzero(sites == site)), floor) for site in range(n_sites))
    return evaluator.metrics(layout.decode(total), floor)


def repeated(scored, times):
    """Each person's row, so many times."""
    rows = np.repeat(np.arange(len(scored.truth)), times)
    return scored.take(rows)._replace(people=rows)


def left_over(count, cells, inside):
    """Nothing if the count is that of whole cells: a mixed group may be predicted against its mean risk."""
    unions = {0}
    for cell in cells:
        unions |= {union + cell for union in unions}
    return 0 if count in unions else abs(count - cells[inside].sum())


def counts_in(sums):
    """Every count, and what each leaves of one that encloses it."""
    if hasattr(sums, "tables"):
        return [table.counts for table in sums.tables]
    if hasattr(sums, "covered"):
        return [sums.counts[0], [sums.covered, sums.n_rows - sums.covered]]
    counts = [sums.confusion.ravel()]
    for position, (risks, events, others) in enumerate(sums.histograms):
        counts += [events, others]
        if len(sums.histograms) == 2:  # a risk above a half lies inside the rows that are predicted to have the class
            hits, called = sums.confusion[position, position], sums.confusion[:, position].sum()
            counts.append([left_over(hits, events, risks > 0.5), left_over(called - hits, others, risks > 0.5)])
    if sums.linear:
        counts += [[sums.linear.right, sums.n_rows - sums.linear.right], *sums.linear.histogram[1:]]
    return counts


MAKERS = scored_classes, scored_numbers, scored_times, lambda n_rows, seed=0: scored_times(n_rows, seed, 3)
