"""The survey with which a fit begins: the bins, the rows in each, and the outcome's distribution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from relayforest.outcomes import AnyOutcome, Classes, Number, Survival
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.columns import Agreed, PublicSchema
from relayforest.protocol.schema.edges import agree_on_edges, own_edges
from relayforest.protocol.schema.level_counts import with_commonest
from relayforest.protocol.schema.noisy_bins import Histograms
from relayforest.protocol.schema.values import EVENT_TIMES, TARGET, Tallies, count_values
from relayforest.protocol.spending import Spending
from relayforest.tables.schema import Feature, Schema
from relayforest.trees.nodes import pieces

_SHARES = 0.035, 0.02, 0.02  # of a person's allowance, for the counts of all columns
_ZOOM_SHARE, _MOST_ZOOMS = 0.01, 4  # for further counts of the columns that are still crowded
_LEAST_LEVEL = 10  # the noisy total that a level needs to be kept
_CLEARLY_PRESENT = 3.7  # deviations of the noise: less, and a level that nobody has would often get an odds ratio
_OF_OUTCOME = {"classes": (), "number": (TARGET,), "survival": (TARGET, EVENT_TIMES)}
_FENCE = 4  # times the way from the median to the 2nd or 98th percentile
_MOST_INTERVALS, _EVENTS_AN_INTERVAL = 48, 8
_FEW_INTERVALS, _EARLY_TIMES = 8, (3, 10)  # a coarse grid also gets its first time over each of these
_BLURRED_EVENTS = 10  # in deviations of the noise: the events whose times are taken to be unknown
_TIME_LATTICE = 64  # points for each doubling of time


class Distribution(NamedTuple):
    values: np.ndarray  # ascending
    rows: np.ndarray

    def quantiles(self, shares: Sequence[float] | np.ndarray) -> np.ndarray:
        reached = (self.rows + 1e-9).cumsum()
        return self.values[reached.searchsorted(np.multiply(shares, reached[-1])).clip(max=len(reached) - 1)]


class Survey(NamedTuple):
    schema: Schema
    n_rows: float
    bin_rows: np.ndarray  # in every bin of every feature
    class_rows: np.ndarray  # in each class, or with each cause's event
    targets: list[Distribution]  # of a number; or of all times, and of the events' times
    deviation: float  # of the noise in the last counts
    found_outcome: bool = True  # whether the number's or the times' values stood out from the noise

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

    def outcome(self, spending: Spending) -> tuple[AnyOutcome, np.ndarray]:
        """The outcome before any fit, and the scores that go with it."""
        if self.schema.outcome == "classes":
            classes = Classes(len(self.class_rows))
            return classes, classes.start(self.shares)
        outcome = _number(*self.targets) if self.schema.outcome == "number" else self._survival(spending)
        return outcome, np.zeros(outcome.n_outputs)

    def _survival(self, spending: Spending) -> Survival:
        """Its times share out the events about evenly. They lie on a fixed lattice, so none is a person's own."""
        (everyone, events), n_events, deviation = self.targets, self.class_rows.sum(), spending.deviation(0.03)
        is_possible = (events.rows > 0) & (events.values <= 2 * everyone.values[-1])  # the others are noise
        if deviation:
            events = Distribution(*(part[is_possible] for part in events)) if is_possible.any() else everyone
        n_intervals = int(np.clip(n_events / (_EVENTS_AN_INTERVAL + 5 * deviation), 3, _MOST_INTERVALS))
        last = max(everyone.quantiles([0.999])[0], events.quantiles([1])[0]) * 1.1
        times = np.concatenate(
            [events.quantiles(np.arange(1, n_intervals) / n_intervals), everyone.quantiles([0.8]), [last]]
        )
        times = times[times > 0] if last > 0 else 4.0 ** np.arange(-5, 16)
        # Heavy noise hides the early events, which are spread thinly over many powers of two.
        blur = min(_BLURRED_EVENTS * deviation / n_events, 1) * (n_intervals <= _FEW_INTERVALS)
        times = np.append(times, times.min() / np.array(_EARLY_TIMES)) if blur else times
        times = np.unique(2 ** ((np.ceil(np.log2(times) * _TIME_LATTICE) + 0.37) / _TIME_LATTICE))
        bounds = np.append(0, times)
        followed = everyone.rows @ ((everyone.values[:, None] - bounds[:-1]) / np.diff(bounds)).clip(0, 1)
        seen = np.bincount(times.searchsorted(events.values).clip(max=len(times) - 1), events.rows, len(times)) + 0.5
        steady = (followed + 1) * np.diff(bounds)  # where a constant hazard would put the events
        shares = (1 - blur) * seen / seen.sum() + blur * steady / steady.sum()
        return Survival(times, np.outer(self.class_rows, shares / (followed + 1)).clip(1e-9, 10))


def _number(target: Distribution) -> Number:
    low, median, high = target.quantiles([0.02, 0.5, 0.98])
    if low == high:
        low, high = target.values[[0, -1]]
    reach = _FENCE * np.maximum([median - low, high - median], (high - low) / 10)
    low, high = low - reach[0], high + reach[1]
    values, shares = target.values.clip(low, high), (target.rows + 1e-9) / (target.rows + 1e-9).sum()
    center = float(values @ shares)
    scale = max(float(np.sqrt((values - center) ** 2 @ shares)), (high - low) / 1e4) or 1.0
    return Number(center, scale, float(low), float(high))


def exact_edges(spending: Spending, features: list[Feature], floor: int) -> Steps[list[Feature]]:
    federation, numeric = spending.federation, [feature for feature in features if feature.kind != "text"]
    found = iter(
        (yield from own_edges(federation, numeric) if federation.alone else agree_on_edges(federation, numeric, floor))
    )
    return [feature if feature.kind == "text" else next(found) for feature in features]


def take_survey(
    spending: Spending, given: PublicSchema, agreed: Agreed, floor: int, *, has_bins: bool
) -> Steps[Survey]:
    """With `has_bins`, the features are a saved model's and stay as they are."""
    features, classes = agreed.features, agreed.classes
    columns = features + [Feature(name, "number") for name in _OF_OUTCOME[given.outcome] if not has_bins]
    order = sorted(range(len(columns)), key=lambda place: columns[place].kind != "text")
    columns = [columns[place] for place in order]
    found_outcome = True
    if has_bins or (spending.exact and not spending.federation.terms.few_trips):
        columns = columns if has_bins else (yield from exact_edges(spending, columns, floor))
        tallies = yield from count_values(spending, sum(_SHARES), columns, classes, first=False)
        if not has_bins:
            columns, tallies.bins[:] = map(list, zip(*map(_without_empty_bins, columns, tallies.bins), strict=True))
    else:
        columns, tallies, found_outcome = yield from _noisy_bins(spending, given, columns, classes)
        for place, column in enumerate(columns):
            if column.name in agreed.empty and column.kind != "text":  # its bins could only have come from noise
                columns[place], tallies.bins[place] = Feature(column.name, column.kind), np.array([1.0, 0.0])
    n_rows = max(tallies.classes.sum(), 1.0)
    rows = [np.maximum(own + 1e-9, 0) for own in tallies.bins]
    rows = [own * (n_rows / max(own.sum(), 1e-9)) for own in rows]
    back = np.argsort(order).tolist()
    features = [
        columns[place] if has_bins else columns[place].with_rows(rows[place]) for place in back[: len(features)]
    ]
    targets = [Distribution(columns[place].bin_values(), rows[place][1:]) for place in back[len(features) :]]
    class_rows = tallies.classes[:-1].clip(max(tallies.outcome_deviation / 2, 0.5))
    bin_rows = np.concatenate([rows[place] for place in back[: len(features)]])
    schema = given.schema(features, classes)
    return Survey(schema, n_rows, bin_rows, class_rows, targets, tallies.deviation, found_outcome)


def _without_empty_bins(feature: Feature, rows: np.ndarray) -> tuple[Feature, np.ndarray]:
    """Of the edges in a gap between values, the middle one stays."""
    filled = np.flatnonzero(rows[1:])
    if feature.kind == "text" or len(filled) < 2 or feature.name in (TARGET, EVENT_TIMES):
        return feature, rows
    return replace(feature, edges=feature.edges[(filled[:-1] + filled[1:] - 1) // 2]), np.append(
        rows[0], rows[1:][filled]
    )


def _noisy_bins(
    spending: Spending, given: PublicSchema, columns: list[Feature], classes: tuple[str, ...]
) -> Steps[tuple[list[Feature], Tallies, bool]]:
    """The last result tells whether the outcome's values were found."""
    rules = given.rules.for_model(given.schema([one for one in columns if one.name[:1] != "\0"], classes)).feature_rules
    if given.rules.label_rule:
        rules = rules | dict.fromkeys([TARGET, EVENT_TIMES], given.rules.label_rule)
    texts = [column for column in columns if column.kind == "text"]
    shares = [sum(_SHARES)] if spending.federation.terms.few_trips else [*_SHARES, *[_ZOOM_SHARE] * _MOST_ZOOMS]
    n_parts = 8 if len(shares) > 1 else 32
    numbers = columns[len(texts) :]
    histograms = Histograms(numbers, [getattr(rules.get(one.name), "range", None) for one in numbers], n_parts)
    finished: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def asked() -> list[Feature]:
        return [replace(one, edges=edges) for one, edges in zip(histograms.features, histograms.edges(), strict=True)]

    def finish(some: Histograms) -> None:
        finished.update(zip([one.name for one in some.features], some.finished(), strict=True))

    first = yield from count_values(spending, shares[0], texts + asked(), classes, first=True)
    by_class, n_counts, deviation = first.classes, 1, first.deviation
    histograms.learn(first.bins[len(texts) :], first.deviations_of(numbers), by_class.sum(), first.fractions)
    found_outcome = not histograms.is_guessed[[one.name == TARGET for one in numbers]].any()
    for turn, share in enumerate(shares[1:], 1):
        chosen = ~histograms.is_empty & (turn < len(_SHARES) or histograms.is_crowded())
        if not chosen.any():
            break
        if not chosen.all():
            finish(histograms.take(~chosen))
            histograms = histograms.take(chosen)
        histograms.refine()
        tallies = yield from count_values(spending, share, asked(), classes, first=False)
        n_counts += 1
        by_class = by_class + (tallies.classes - by_class) / n_counts
        histograms.learn(tallies.bins, tallies.deviations_of(histograms.features), by_class.sum())
    finish(histograms)
    found = []
    for feature, counts in zip(texts, first.bins, strict=False):
        is_public = bool(getattr(rules.get(feature.name), "levels", ()))
        feature, counts = with_commonest(feature, counts, -np.inf if is_public else _LEAST_LEVEL)
        counts[:2] *= counts[:2] > _CLEARLY_PRESENT * deviation  # most columns have no missing or unnamed level
        found.append((feature, counts))
    found += [(replace(one, edges=finished[one.name][0]), finished[one.name][1]) for one in numbers]
    tallies = first._replace(bins=[counts for _, counts in found], classes=by_class)
    return [feature for feature, _ in found], tallies, found_outcome
