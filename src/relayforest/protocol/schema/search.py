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
from relayforest.protocol.schema.values import Tallies, count_values
from relayforest.protocol.spending import SHARES, Spending
from relayforest.study.public import PublicSchema


def search(
    spending: Spending,
    given: PublicSchema,
    agreed: Agreed,
    settled: list[Feature],
    numbers: list[Feature],
    ranges: Sequence[tuple[float, float] | None],
) -> Steps[tuple[Tallies, dict[str, Histogram]]]:
    """The first count, which has the `settled` features too; and by name the histograms of numbers and outcome."""
    surveyed = given.kind.model.surveyed
    of_outcome = [Feature(name, "number") for name in surveyed]
    if not numbers + of_outcome:
        return (yield from count_values(spending, SHARES["bins"], settled, agreed.classes, first=False)), {}
    ranges = [*ranges, *[getattr(given.rules.label_rule, "range", None)] * len(of_outcome)]
    # Events pile up at visits, and a curve must jump on the right day.
    sharpness = [tuning.HISTOGRAM_CELLS] * len(numbers) + [tuning.HISTOGRAM_CELLS ** len(of_outcome)] * len(of_outcome)
    counts = _Counts(spending, agreed.classes, Histograms(numbers + of_outcome, ranges, sharpness))
    is_single = spending.federation.terms.few_trips
    share = SHARES["bins"] / (1 if is_single else 2)  # the first count gets half, as it is the only one of the levels

    first = yield from counts.begin(share, settled)
    fractions = first.fractions[-len(ranges) :]
    # A number that is whole but for a few values must keep those, since they may be all that there is to predict.
    counts.open.find_whole_numbers(np.append(fractions[:-1], np.inf) if surveyed == (TARGET,) else fractions)
    if not is_single:
        # In a small table the noise hides where the values lie, and without that nothing can be fitted.
        wanted = share * (tuning.SURVEY_ROWS_PER_SIGMA * first.sigma / max(counts.n_rows, 1)) ** 2
        # An outcome's tail and piles may have few of the rows.
        least = share if of_outcome else share / tuning.LARGE_RATIO
        share = float(np.clip(wanted, least, SHARES["bins at most"] - share)) / (tuning.HISTOGRAM_ROUNDS - 1)
        for _ in range(tuning.HISTOGRAM_ROUNDS - 1):
            yield from counts.refine(share)
        if EVENT_TIMES in surveyed:
            yield from counts.find_piles()
        yield from counts.zoom(share / tuning.LARGE_RATIO)
    counts.finish(counts.open)
    return first._replace(classes=counts.by_class), counts.finished


class _Counts:
    """`open` are the columns that may be counted again. Each count of them counts the classes too."""

    def __init__(self, spending: Spending, classes: tuple[str, ...], histograms: Histograms) -> None:
        self._spending, self._classes, self.open = spending, classes, histograms
        self.finished: dict[str, Histogram] = {}

    @property
    def n_rows(self) -> float:
        return float(self.by_class.sum())

    def begin(self, share: float, others: list[Feature]) -> Steps[Tallies]:
        tallies = yield from self._count(self.open, share, self._classes, others, first=True)
        self.by_class, self._variance = tallies.classes, tallies.outcome_sigma**2
        return tallies

    def refine(self, share: float) -> Steps[None]:
        self.open.refine()
        tallies = yield from self._count(self.open, share, self._classes)
        gain = self._variance / ((self._variance + tallies.outcome_sigma**2) or 1)
        self.by_class = self.by_class + gain * (tallies.classes - self.by_class)
        self._variance *= 1 - gain

    def find_piles(self) -> Steps[None]:
        """The events' times are counted alone, so that a visit with few events stands out from the noise."""
        events = self._close(self._named(EVENT_TIMES))
        [everyone] = self.open.take(self._named(TARGET)).finished(self.n_rows)
        events.refine_for_piles(end=everyone.bounds[-2])
        yield from self._count(events, SHARES["piles"])
        events.refine()
        if events.is_cut:
            yield from self._count(events, SHARES["piles"])
        self.finish(events)

    def zoom(self, share: float) -> Steps[None]:
        for _ in range(tuning.MAX_ZOOM_ROUNDS):
            self.finish(self._close(~(self.open.is_crowded(self.n_rows) | self.open.has_faint_tail(self.n_rows))))
            if not self.open.features:
                break
            yield from self.refine(share)

    def finish(self, histograms: Histograms) -> None:
        if names := [one.name for one in histograms.features]:
            self.finished.update(zip(names, histograms.finished(self.n_rows), strict=True))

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
    ) -> Steps[Tallies]:
        asked = [replace(one, edges=own) for one, own in zip(histograms.features, histograms.edges(), strict=True)]
        tallies = yield from count_values(self._spending, share, [*others, *asked], classes, first=first)
        sigmas = np.where([one.name in OUTCOME_NAMES for one in asked], tallies.outcome_sigma, tallies.sigma)
        histograms.learn(tallies.bins[len(others) :], sigmas)
        return tallies
