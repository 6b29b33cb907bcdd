"""The rounds of counts that find where the values of numeric columns, and of the outcome, lie."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from relayforest import tuning
from relayforest.data.histogram import EVENT_TIMES, OUTCOME_NAMES, TARGET, Histogram
from relayforest.data.schema import Feature
from relayforest.protocol.messages import Steps
from relayforest.protocol.schema.columns import Agreed
from relayforest.protocol.schema.histograms import Histograms
from relayforest.protocol.schema.values import ValueCounts, count_values
from relayforest.protocol.spending import SHARES, Spending
from relayforest.study.public import PublicSchema


def search(
    spending: Spending,
    given: PublicSchema,
    agreed: Agreed,
    fixed: list[Feature],
    numbers: list[Feature],
    ranges: Sequence[tuple[float, float] | None],
    has_spare_trip: bool = False,
) -> Steps[tuple[ValueCounts, dict[str, Histogram]]]:
    """Returns the first count, which includes the features whose bins are `fixed`, and the histograms by name."""
    surveyed = given.kind.model.surveyed
    outcome_columns = [Feature(name, "number") for name in surveyed]
    if not numbers + outcome_columns:
        return (yield from count_values(spending, SHARES["bins"], fixed, agreed.classes, first=False)), {}
    ranges = [*ranges, *[given.rules.outcome_range] * len(outcome_columns)]
    # Times get a finer grid: events cluster at scheduled visits, and a survival curve must jump on the right day.
    resolution = [tuning.HISTOGRAM_CELLS] * len(numbers) + [tuning.HISTOGRAM_CELLS ** len(surveyed)] * len(surveyed)
    counts = _Counts(spending, agreed.classes, Histograms(numbers + outcome_columns, ranges, resolution))
    is_single = spending.federation.terms.few_trips
    share = SHARES["bins"] / (1 if is_single else 2)  # half, since the levels are counted only this once

    first = yield from counts.begin(share, fixed)
    fractions = first.fractions[-len(ranges) :]
    # A target is never taken for integers: its few other values may be all that there is to predict.
    counts.open.find_whole_numbers(np.append(fractions[:-1], np.inf) if surveyed == (TARGET,) else fractions)
    if not is_single:
        # In a small table the noise hides where the values lie, and without that nothing can be fitted.
        wanted = share * (tuning.SURVEY_ROWS_PER_SIGMA * first.sigma / max(counts.n_rows, 1)) ** 2
        # An outcome's tail and piles may have few of the rows.
        least = share if outcome_columns else share / tuning.LARGE_RATIO
        share = float(np.clip(wanted, least, SHARES["bins at most"] - share)) / (tuning.HISTOGRAM_ROUNDS - 1)
        for _ in range(tuning.HISTOGRAM_ROUNDS - 1):
            yield from counts.refine(share)
        if EVENT_TIMES in surveyed:
            yield from counts.find_piles()
        yield from counts.zoom(share / tuning.LARGE_RATIO)
    elif has_spare_trip and 0 < tuning.SURVEY_ROWS_PER_SIGMA * first.sigma < counts.n_rows:
        # With this many rows a second count is cheap, and finer bins gain more than a further step of the regression.
        yield from counts.refine(share / tuning.LARGE_RATIO)
        first = first._replace(took_spare_trip=True)
    return first._replace(classes=counts.by_class), counts.finished()


class _Counts:
    """The state of the search. `open` has the columns that may be counted again, each time with the classes."""

    def __init__(self, spending: Spending, classes: tuple[str, ...], histograms: Histograms) -> None:
        self._spending, self._classes, self.open = spending, classes, histograms
        self._closed: list[Histograms] = []

    @property
    def n_rows(self) -> float:
        return float(self.by_class.sum())

    def begin(self, share: float, others: list[Feature]) -> Steps[ValueCounts]:
        totals = yield from self._count(self.open, share, self._classes, others, first=True)
        self.by_class, self._variance = totals.classes, totals.outcome_sigma**2
        return totals

    def refine(self, share: float) -> Steps[None]:
        self.open.refine()
        totals = yield from self._count(self.open, share, self._classes)
        gain = self._variance / ((self._variance + totals.outcome_sigma**2) or 1)
        self.by_class = self.by_class + gain * (totals.classes - self.by_class)
        self._variance *= 1 - gain

    def find_piles(self) -> Steps[None]:
        """The events' times are counted alone, so that a visit with few events stands out from the noise."""
        events = self._close(self._named(EVENT_TIMES))
        [everyone] = self.open.take(self._named(TARGET)).finished(self.n_rows)
        events.refine_for_piles(end=everyone.bounds[-2])
        yield from self._count(events, SHARES["piles"])
        events.refine()
        if events.is_cut and not self._spending.federation.is_behind("piles"):
            yield from self._count(events, SHARES["piles"])
        self._spending.federation.finish("piles")
        self._closed.append(events)

    def zoom(self, share: float) -> Steps[None]:
        for _ in range(tuning.MAX_ZOOM_ROUNDS):
            is_open = self.open.is_crowded(self.n_rows) | self.open.is_piled_target(self.n_rows)
            self._closed.append(self._close(~is_open))
            if not self.open.features or self._spending.federation.is_behind("zoom"):
                break
            yield from self.refine(share)
        self._spending.federation.finish("zoom")

    def finished(self) -> dict[str, Histogram]:
        whole = Histograms.joined([*self._closed, self.open])
        return dict(zip((one.name for one in whole.features), whole.finished(self.n_rows), strict=True))

    def _named(self, name: str) -> np.ndarray:
        return np.array([one.name == name for one in self.open.features])

    def _close(self, chosen: np.ndarray) -> Histograms:
        closed, self.open = self.open.take(chosen), self.open.take(~chosen)
        return closed

    def _count(
        self,
        histograms: Histograms,
        share: float,
        classes: tuple[str, ...] = (),
        others: Sequence[Feature] = (),
        *,
        first: bool = False,
    ) -> Steps[ValueCounts]:
        asked = [replace(one, edges=own) for one, own in zip(histograms.features, histograms.edges(), strict=True)]
        totals = yield from count_values(self._spending, share, [*others, *asked], classes, first=first)
        sigmas = np.where([one.name in OUTCOME_NAMES for one in asked], totals.outcome_sigma, totals.sigma)
        histograms.learn(totals.bins[len(others) :], sigmas)
        return totals
