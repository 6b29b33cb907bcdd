"""The survey with which a fit begins: the bins, the rows in each, and the outcome's distribution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.columns import Agreed, PublicSchema
from relayforest.protocol.schema.edges import agree_on_edges, own_edges
from relayforest.protocol.schema.histograms import Histograms
from relayforest.protocol.schema.level_counts import with_commonest
from relayforest.protocol.schema.spans import Histogram
from relayforest.protocol.schema.values import EVENT_TIMES, OUTCOME_NAMES, TARGET, Tallies, count_values
from relayforest.protocol.spending import SHARES, Spending
from relayforest.tables.column_rule import ColumnRule
from relayforest.tables.schema import FIRST_LEVEL_BIN, Feature, Schema
from relayforest.trees.nodes import pieces

_OF_OUTCOME = {"classes": (), "number": (TARGET,), "survival": (TARGET, EVENT_TIMES)}


class Survey(NamedTuple):
    schema: Schema
    n_rows: float
    bin_rows: np.ndarray  # in every bin of every feature
    class_rows: np.ndarray  # in each class, or with each cause's event
    targets: list[Histogram]  # of a number; or of all times, and of the events' times
    deviation: float  # of the noise in a count of a feature's bin
    outcome_deviation: float  # and in one of the outcome

    @property
    def shares(self) -> np.ndarray:
        return self.class_rows / (self.class_rows.sum() if self.schema.outcome == "classes" else self.n_rows)

    @property
    def n_events(self) -> float:
        """The rows that carry the information: those with an event, or outside the largest class."""
        if self.schema.outcome == "classes":
            return float(self.class_rows.sum() - self.class_rows.max())
        return float(self.class_rows.sum()) if self.schema.classes else self.n_rows

    def by_feature(self) -> list[np.ndarray]:
        return pieces(self.bin_rows, np.diff(self.schema.first_bins))


Counted = dict[str, tuple[Feature, np.ndarray]]  # by name: a feature with its bins, and the rows in each


def survey_on_a_grid(spending: Spending, given: PublicSchema, agreed: Agreed, floor: int) -> Steps[Survey]:
    """With noise, or in a single trip: the bins come from counts on a fixed grid."""
    rules = given.rules.for_model(given.schema(agreed.features, agreed.classes)).feature_rules
    texts = [feature for feature in agreed.features if feature.kind == "text"]
    numbers = [one for one in agreed.features if one.kind != "text" and one.name not in agreed.empty]
    ranges = [getattr(rules.get(one.name), "range", None) for one in numbers]
    tallies, histograms = yield from _search(spending, given, agreed, texts, numbers, ranges)
    counted = {one.name: (one, np.array([1.0, 0.0])) for one in agreed.features}
    for feature, rows in zip(texts, tallies.bins, strict=False):
        counted[feature.name] = _with_clear_levels(feature, rows, rules.get(feature.name), tallies.deviation)
    counted |= {one.name: _with_bins(one, histograms[one.name], tallies.deviation) for one in numbers}
    return _survey(given, agreed, counted, tallies, histograms)


def survey_exactly(spending: Spending, given: PublicSchema, agreed: Agreed, floor: int) -> Steps[Survey]:
    """The features' bins come from exact counts that meet the floor."""
    features = _texts_first((yield from exact_edges(spending, agreed.features, floor)))
    tallies, histograms = yield from _search(spending, given, agreed, features, [], [])
    counted = {one.name: _without_empty_bins(one, rows) for one, rows in zip(features, tallies.bins, strict=False)}
    return _survey(given, agreed, counted, tallies, histograms)


def survey_again(spending: Spending, given: PublicSchema, agreed: Agreed, floor: int) -> Steps[Survey]:
    """For a warm start: the features are a saved model's, and stay as they are."""
    features = _texts_first(agreed.features)
    tallies = yield from count_values(spending, SHARES["bins"], features, agreed.classes, first=False)
    counted = {one.name: (one, rows) for one, rows in zip(features, tallies.bins, strict=True)}
    return _survey(given, agreed, counted, tallies, {})._replace(schema=given.schema(agreed.features, agreed.classes))


def exact_edges(spending: Spending, features: list[Feature], floor: int) -> Steps[list[Feature]]:
    federation, numeric = spending.federation, [feature for feature in features if feature.kind != "text"]
    found = iter(
        (yield from own_edges(federation, numeric) if federation.alone else agree_on_edges(federation, numeric, floor))
    )
    return [feature if feature.kind == "text" else next(found) for feature in features]


def _search(
    spending: Spending,
    given: PublicSchema,
    agreed: Agreed,
    settled: list[Feature],
    numbers: list[Feature],
    ranges: Sequence[tuple[float, float] | None],
) -> Steps[tuple[Tallies, dict[str, Histogram]]]:
    """Find where the values of these numbers and of the outcome lie. The first count has the `settled` too."""
    of_outcome = [Feature(name, "number") for name in _OF_OUTCOME[given.outcome]]
    ranges = [*ranges, *[getattr(given.rules.label_rule, "range", None)] * len(of_outcome)]
    # Events pile up at visits, and a curve must jump on the right day.
    sharpness = [tuning.MOST_CELLS] * len(numbers) + [tuning.MOST_CELLS ** len(of_outcome)] * len(of_outcome)
    n_counts, n_zooms = (1, 0) if spending.federation.terms.few_trips else (tuning.COUNTS, tuning.MOST_ZOOMS)
    share = SHARES["bins"] / min(n_counts, 2)  # the first count gets half, since it is the only one of the levels
    if not numbers + of_outcome:
        return (yield from count_values(spending, SHARES["bins"], settled, agreed.classes, first=False)), {}
    histograms, finished = Histograms(numbers + of_outcome, ranges, sharpness), dict[str, Histogram]()

    def count(share: float, others: list[Feature], *, first: bool) -> Steps[Tallies]:
        asked = [replace(one, edges=own) for one, own in zip(histograms.features, histograms.edges(), strict=True)]
        tallies = yield from count_values(spending, share, others + asked, agreed.classes, first=first)
        histograms.learn(tallies.bins[len(others) :], tallies.deviations_of(asked))
        return tallies

    def finish(some: Histograms) -> None:
        if some.features:
            finished.update(zip([one.name for one in some.features], some.finished(by_class.sum()), strict=True))

    first = yield from count(share, settled, first=True)
    by_class, variance, fractions = first.classes, first.outcome_deviation**2, first.fractions[-len(ranges) :]
    # A number that is whole but for a few values must keep those, since they may be all that there is to predict.
    histograms.find_whole_numbers(np.append(fractions[:-1], np.inf) if given.outcome == "number" else fractions)
    # In a small table the noise hides where the values lie, and without that nothing can be fitted.
    wanted = share * (tuning.SURVEY_NEED * first.deviation / max(by_class.sum(), 1)) ** 2
    least = share if of_outcome else share / tuning.FAR  # an outcome's tail and piles may have few of the rows
    share = float(np.clip(wanted, least, SHARES["bins at most"] - share)) / max(n_counts - 1, 1)
    for turn in range(1, n_counts + n_zooms):
        for_piles = turn == n_counts and given.outcome == "survival"  # a visit's events may be too few to crowd a cell
        if turn >= n_counts:
            is_crowded = histograms.is_crowded(by_class.sum(), for_piles=for_piles)
            finish(histograms.take(~is_crowded))
            if not (histograms := histograms.take(is_crowded)).features:
                break
        histograms.refine(for_piles=for_piles)
        tallies = yield from count(share if turn < n_counts or for_piles else share / tuning.FAR, [], first=False)
        gain = variance / ((variance + tallies.outcome_deviation**2) or 1)
        by_class, variance = by_class + gain * (tallies.classes - by_class), (1 - gain) * variance
    finish(histograms)
    return first._replace(classes=by_class), finished


def _survey(
    given: PublicSchema, agreed: Agreed, counted: Counted, tallies: Tallies, histograms: dict[str, Histogram]
) -> Survey:
    n_rows, features, bin_rows = max(tallies.classes.sum(), 1.0), [], []
    for feature, rows in (counted[one.name] for one in agreed.features):
        rows = np.maximum(rows + 1e-9, 0)
        bin_rows.append(rows * (n_rows / max(rows.sum(), 1e-9)))
        features.append(feature.with_rows(bin_rows[-1]))
    class_rows = tallies.classes[:-1].clip(max(tallies.outcome_deviation / 2, 0.5))
    targets = [histograms[name] for name in OUTCOME_NAMES if name in histograms]
    schema, deviations = given.schema(features, agreed.classes), (tallies.deviation, tallies.outcome_deviation)
    return Survey(schema, n_rows, np.concatenate(bin_rows), class_rows, targets, *deviations)


def _texts_first(features: list[Feature]) -> list[Feature]:
    return sorted(features, key=lambda feature: feature.kind != "text")


def _with_clear_levels(
    feature: Feature, rows: np.ndarray, rule: ColumnRule | None, deviation: float
) -> tuple[Feature, np.ndarray]:
    feature, rows = with_commonest(feature, rows, -np.inf if rule and rule.levels else tuning.LEAST_LEVEL_ROWS)
    others = rows[:FIRST_LEVEL_BIN]  # most columns have no missing or unnamed level, and noise must not invent one
    others *= others > tuning.CLEAR * deviation
    return feature, rows


def _with_bins(feature: Feature, histogram: Histogram, deviation: float) -> tuple[Feature, np.ndarray]:
    """Whole numbers need no outer bins, unless they are all in one, whose edges then tell where they lie."""
    bounds, rows, missing = histogram.bounds, histogram.rows, histogram.missing
    if not rows.any() or (not histogram.is_found and rows.sum() < min(missing, tuning.CLEAR * deviation)):
        return feature, np.array([1.0, 0.0])
    filled = np.flatnonzero(rows)
    first, end = filled[0], filled[-1] + 1
    if end - first == 1 or not histogram.is_whole:
        return replace(feature, edges=bounds[first : end + 1]), np.concatenate([[missing, 0], rows[first:end], [0]])
    return replace(feature, edges=bounds[first + 1 : end]), np.append(missing, rows[first:end])


def _without_empty_bins(feature: Feature, rows: np.ndarray) -> tuple[Feature, np.ndarray]:
    """Of the edges in a gap between values, the middle one stays."""
    filled = np.flatnonzero(rows[1:])
    if feature.kind == "text" or len(filled) < 2:
        return feature, rows
    edges = feature.edges[(filled[:-1] + filled[1:] - 1) // 2]
    return replace(feature, edges=edges), np.append(rows[0], rows[1:][filled])
