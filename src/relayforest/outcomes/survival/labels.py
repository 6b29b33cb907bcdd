"""The columns of a time and an event."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relayforest.data.class_names import classes_in
from relayforest.data.frames import as_column, column_names, levels_from
from relayforest.data.names import match_names
from relayforest.data.table import Column, Labels, Levels, Numbers
from relayforest.errors import DataError, notice
from relayforest.outcomes.labels import EXTREMES, Given, LabelReader, amounts_in, refuse_rows
from relayforest.outcomes.survival import CENSORED, EVENTS


@dataclass(frozen=True)
class Times(Labels):
    """How long each row was followed, and how that ended: the level "0" is censored, and "1", "2", ... are causes."""

    time: np.ndarray  # float64, NaN where missing
    event: Levels

    def columns(self) -> list[Column]:
        return [Numbers(self.time), self.event]

    def with_columns(self, columns: Sequence[Column]) -> "Times":
        return Times(columns[0].amounts(), columns[1].as_levels())

    def classes(self) -> Levels:
        is_cause = np.array([*(name != CENSORED for name in self.event.names), False])
        return Levels(np.where(is_cause[self.event.codes], self.event.codes, -1), self.event.names)

    def amounts(self) -> np.ndarray:
        return self.time

    def strata(self) -> Levels:
        return self.event


class TimesReader(LabelReader):
    def read(self, columns: Sequence[Column], place: str = "y") -> Times:
        time, event = amounts_in(columns[0], f"The time of {place}"), columns[1].as_levels()
        refuse_rows(time < 0, f"The time of {place} is negative", "Count it from the start of follow-up.")
        codes, what = list(map(EVENTS.of, event.names)), f"The event of {place}"
        is_unknown = np.array([*(code is None for code in codes), False])[event.codes]
        remedy = f"Use {EVENTS.meaning}; a study file's `map` takes other words."
        refuse_rows(is_unknown, f"{what} has an unknown code", remedy)
        return Times(time, levels_from(event.codes, codes, what))

    def from_python(self, y: Any, checked: bool) -> Given:
        """From a structured array or a data frame."""
        names = list(getattr(getattr(y, "dtype", None), "names", None) or column_names(y) or ())
        places = match_names(self.keys, names)
        if min(places) < 0 and len(names) == 2 and isinstance(y, np.ndarray) and y.dtype[0].kind in "biu":
            is_event_first = y.dtype[0].kind == "b" or y.dtype[1].kind != "b"  # as scikit-survival has it
            places = [1, 0] if is_event_first else [0, 1]
        if min(places) < 0:
            raise DataError(
                "y must be a data frame with the columns `time` and `event`, or scikit-survival's structured array, "
                "which has the event first and the time second."
            )
        time, event = columns = [as_column(y[names[place]], "y") for place in places]
        if not checked and isinstance(time, Numbers) and time.kind == "number":
            labels: Labels = Times(time.values, event.as_levels())
        else:
            labels = (self.read_to_train if checked else self.read)(columns)
        return Given(labels, [names[place] for place in places], classes_in(labels))

    def require_learnable(self, labels: Labels, place: str, declared: Sequence[str] | None = None) -> None:
        found = set(labels.strata().used().names)
        if found == {CENSORED}:
            raise DataError(
                f"Every row of {place} is censored (n_samples = {len(labels.amounts())}), so there is nothing to "
                f"learn. Check the event's codes: {EVENTS.meaning}."
            )
        if declared is None and max(map(int, found), default=0) > len(found - {CENSORED}):
            raise DataError(
                f"The event of {place} has codes that skip a number, so one may be no cause. Use {EVENTS.meaning}; or "
                "give the column `map`, `missing` or `levels` in a study file."
            )
        if declared is None and found == {"1", "2"}:
            notice(
                f"No row of {place} is censored, so its event codes 1 and 2 are two competing causes. If 1 means "
                'censored, as in some R data, recode them to 0 and 1: in a study file, map = { "1" = 0, "2" = 1 }.'
            )

    def extremes(self, labels: Labels) -> Times:
        """An early event, and a long time without one."""
        ends = Levels(np.arange(2, dtype=np.int32), (classes_in(labels)[0], CENSORED))
        return Times(np.quantile(labels.amounts(), EXTREMES), ends)

    def responses(self, labels: Labels, n_rows: int) -> np.ndarray:
        """The event less Nelson and Aalen's cumulative hazard."""
        events, times = ~labels.classes().missing(), labels.amounts()
        order = np.argsort(times[:n_rows])
        hazard = np.append(0, np.cumsum(events[order] / np.arange(n_rows, 0, -1)))
        return (events - hazard[np.searchsorted(times[order], times, "right")])[:, None]

    def residuals(self, labels: Labels, responses: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        events = ~labels.classes().missing()[:, None]
        expected = (events - responses) * np.exp(predictions - predictions.max())
        return events - expected * events.sum() / expected.sum()
