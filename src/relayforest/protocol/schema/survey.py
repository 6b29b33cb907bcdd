"""The survey with which a fit begins: the bins, the rows in each, and the outcome's distribution."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.data.histogram import OUTCOME_NAMES, Histogram
from relayforest.data.schema import FIRST_LEVEL_BIN, Feature, Schema
from relayforest.outcomes import kind_named
from relayforest.outcomes.kind import OutcomeKind
from relayforest.outcomes.model import Outcome, OutcomeCounts
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.columns import Agreed
from relayforest.protocol.schema.edges import exact_edges
from relayforest.protocol.schema.level_counts import with_commonest
from relayforest.protocol.schema.search import search
from relayforest.protocol.schema.values import ValueCounts, count_values
from relayforest.protocol.spending import SHARES, Spending
from relayforest.study.column_rule import ColumnRule
from relayforest.study.public import PublicSchema


class Survey(NamedTuple):
    schema: Schema
    n_rows: float
    bin_rows: np.ndarray  # in every bin of every feature
    class_rows: np.ndarray  # in each class, or with each cause's event
    targets: list[Histogram]  # of a numeric outcome; or of all times, then of event times
    sigma: float  # of the noise in a count of a feature's bin
    outcome_sigma: float  # the same for the outcome's counts
    took_spare_trip: bool  # in a job of few trips

    @property
    def kind(self) -> OutcomeKind:
        return kind_named(self.schema.outcome)

    def first_outcome(self) -> Outcome:
        return self.kind.model.first(OutcomeCounts(self.n_rows, self.class_rows, self.targets, self.outcome_sigma))

    def with_share(self, share: float) -> "Survey":
        """Of so many of the rows, if they are like the others."""
        return self._replace(
            n_rows=self.n_rows * share, bin_rows=self.bin_rows * share, class_rows=self.class_rows * share
        )

    @property
    def shares(self) -> np.ndarray:
        return self.class_rows / (self.class_rows.sum() if self.kind.predicts_classes else self.n_rows)

    @property
    def n_events(self) -> float:
        """The effective sample size: the rows with an event, or outside the largest class, or else all."""
        if self.kind.predicts_classes:
            return float(self.class_rows.sum() - self.class_rows.max())
        return float(self.class_rows.sum()) if self.schema.classes else self.n_rows

    @property
    def is_outcome_found(self) -> bool:
        """Whether the range of a numeric outcome or of the times is known."""
        return not self.targets or self.targets[0].is_found


Counted = dict[str, tuple[Feature, np.ndarray]]  # by name: a feature with its bins, and the rows in each


def survey_on_a_grid(
    spending: Spending, given: PublicSchema, agreed: Agreed, floor: int, has_spare_trip: bool = False
) -> Steps[Survey]:
    """With noise, or in a job of few trips: the bins come from counts on a fixed grid."""
    rules = given.rules.for_model(given.schema(agreed.features, agreed.classes)).feature_rules
    texts = [feature for feature in agreed.features if feature.kind == "text"]
    numbers = [one for one in agreed.features if one.kind != "text" and one.name not in agreed.empty]
    ranges = [getattr(rules.get(one.name), "range", None) for one in numbers]
    totals, histograms = yield from search(spending, given, agreed, texts, numbers, ranges, has_spare_trip)
    counted = {one.name: (one, np.array([1.0, 0.0])) for one in agreed.features}
    for feature, rows in zip(texts, totals.bins, strict=False):
        counted[feature.name] = _with_common_levels(feature, rows, rules.get(feature.name), totals.sigma)
    counted |= {one.name: _with_bins(one, histograms[one.name], totals.sigma) for one in numbers}
    return _survey(given, agreed, counted, totals, histograms)


def survey_exactly(spending: Spending, given: PublicSchema, agreed: Agreed, floor: int) -> Steps[Survey]:
    """The features' bins come from exact counts that meet the floor."""
    features = _texts_first((yield from exact_edges(spending.federation, agreed.features, floor)))
    totals, histograms = yield from search(spending, given, agreed, features, [], [])
    counted = {one.name: _without_empty_bins(one, rows) for one, rows in zip(features, totals.bins, strict=False)}
    return _survey(given, agreed, counted, totals, histograms)


def survey_again(spending: Spending, given: PublicSchema, agreed: Agreed, floor: int) -> Steps[Survey]:
    """For a warm start: the features are a saved model's, and stay as they are."""
    features = _texts_first(agreed.features)
    totals = yield from count_values(spending, SHARES["bins"], features, agreed.classes, first=False)
    counted = {one.name: (one, rows) for one, rows in zip(features, totals.bins, strict=True)}
    return _survey(given, agreed, counted, totals, {})._replace(schema=given.schema(agreed.features, agreed.classes))


def _survey(
    given: PublicSchema, agreed: Agreed, counted: Counted, totals: ValueCounts, histograms: dict[str, Histogram]
) -> Survey:
    n_rows, features, bin_rows = max(totals.classes.sum(), 1.0), [], []
    for feature, rows in (counted[one.name] for one in agreed.features):
        rows = np.maximum(rows + 1e-9, 0)
        bin_rows.append(rows * (n_rows / max(rows.sum(), 1e-9)))
        features.append(feature.with_rows(bin_rows[-1]))
    class_rows = totals.classes[:-1].clip(max(totals.outcome_sigma / 2, 0.5))
    targets = [histograms[name] for name in OUTCOME_NAMES if name in histograms]
    schema, sigmas = given.schema(features, agreed.classes), (totals.sigma, totals.outcome_sigma)
    return Survey(schema, n_rows, np.concatenate(bin_rows), class_rows, targets, *sigmas, totals.took_spare_trip)


def _texts_first(features: list[Feature]) -> list[Feature]:
    return sorted(features, key=lambda feature: feature.kind != "text")


def _with_common_levels(
    feature: Feature, rows: np.ndarray, rule: ColumnRule | None, sigma: float
) -> tuple[Feature, np.ndarray]:
    feature, rows = with_commonest(feature, rows, -np.inf if rule and rule.levels else tuning.MIN_LEVEL_ROWS)
    others = rows[:FIRST_LEVEL_BIN]  # most columns have no missing or unnamed level, and noise must not invent one
    others *= others > tuning.Z_STRONG * sigma
    return feature, rows


def _with_bins(feature: Feature, histogram: Histogram, sigma: float) -> tuple[Feature, np.ndarray]:
    """Integers need no empty bins at the ends, unless they fill only one bin, whose edges must then be kept."""
    bounds, rows, missing = histogram.bounds, histogram.rows, histogram.missing
    if not rows.any() or (not histogram.is_found and rows.sum() < min(missing, tuning.Z_STRONG * sigma)):
        return feature, np.array([1.0, 0.0])
    filled = np.flatnonzero(rows)
    first, end = filled[0], filled[-1] + 1
    if end - first == 1 or not histogram.is_whole:
        return replace(feature, edges=bounds[first : end + 1]), np.concatenate([[missing, 0], rows[first:end], [0]])
    return replace(feature, edges=bounds[first + 1 : end]), np.append(missing, rows[first:end])


def _without_empty_bins(feature: Feature, rows: np.ndarray) -> tuple[Feature, np.ndarray]:
    """Merge empty bins into their neighbours. Of the edges in each gap, the middle one is kept."""
    filled = np.flatnonzero(rows[1:])
    if feature.kind == "text" or len(filled) < 2:
        return feature, rows
    edges = feature.edges[(filled[:-1] + filled[1:] - 1) // 2]
    return replace(feature, edges=edges), np.append(rows[0], rows[1:][filled])
