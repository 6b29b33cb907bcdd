"""What is reported about a group of scored rows. Model files hold these structs, so a new field needs a default."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, cast

import msgspec
import numpy as np

from relayforest.metrics.catalogue import METRICS, Against, Comparison, Value, values_of
from relayforest.metrics.grids import Cell, Grid, Line, capital, cell
from relayforest.metrics.results import CalibrationPoint
from relayforest.outcomes import DEFAULT_KIND, any_of


class Metrics:
    """A base for each kind's struct, whose tag is the kind's name. `positive` is the position of one of two classes."""

    __slots__ = ()
    score: ClassVar[str]  # what the estimator's `score` gives
    compared: ClassVar[tuple[str, ...]]  # by `compare`, which gives gains in the first
    rows: int
    people: int | None  # where some have several rows; the intervals allow for that
    linear: list[Comparison]  # empty for a model without a regression
    against: Against | None = None  # a kind that cannot be compared with an existing score needs no such field
    approximate: tuple[str, ...] = ()  # see `metrics/marks.py`; a kind whose sums are all exact needs no such field
    rests_on: ClassVar[Mapping[str, str]] = {}

    @staticmethod
    def from_plain(fields: Any) -> "Metrics":
        """For `unpack`. Format 1 knew classes alone, and so names no outcome."""
        return msgspec.convert({"outcome": DEFAULT_KIND, **fields}, any_of("metrics"))

    @classmethod
    def compared_in_order(cls, n_classes: int) -> tuple[str, ...]:
        """The most telling first."""
        return cls.compared

    @property
    def outcome(self) -> str:
        """The name of its kind."""
        return cast(Any, self).__struct_config__.tag

    def at_threshold(self, threshold: float | None) -> Self:
        """With the risk of the positive class at which its predictions changed, if classes are predicted."""
        return self

    def rule(self, positive: int) -> str:
        """A sentence on how the predicted class was chosen, if one was."""
        return ""

    def titled(self, metric: str, title: str) -> str:
        """A metric's title, with any threshold on which it depends."""
        return title

    def summary(self, positive: int) -> list[Value]:
        """The first table, after the rows."""
        return self.own_values()[1:]

    def own_values(self) -> list[Value]:
        """Those of all its rows, from their number on."""
        return values_of(self)

    def main(self, positive: int) -> list[Value]:
        """The few metrics by which sites are compared, the most telling first."""
        raise NotImplementedError

    def outcome_values(self, positive: int) -> list[Value]:
        """How common or how large the outcome is."""
        raise NotImplementedError

    def method(self, positive: int) -> list[str]:
        """Sentences of a methods paragraph, on those metrics that these rows define."""
        raise NotImplementedError

    def score_meaning(self, against: Against) -> str:
        """A sentence on how the values of an existing score were taken."""
        raise NotImplementedError

    def score_warning(self, against: Against) -> str:
        """Sentences on a score that does not seem to mean that; or else none."""
        if not against.runs_other_way:
            return ""
        first = against.comparisons[0]
        return (
            f"“{against.column}” seems to run the other way, since its {first.title} is under 0.5. Turned round, it "
            f"would have {1 - first.score:.3f}. If higher values mean a lower risk, compare with its negative."
        )

    def calibration_curves(self, overall: Self, positive: int) -> dict[str, list[CalibrationPoint]]:
        """By their names in a legend. `overall` are the metrics of all rows, of which these may be a part."""
        return {"": points} if (points := getattr(self, "calibration", None)) else {}

    def details(self) -> Iterator[Value]:
        """The metrics of each class or time."""
        return iter(())

    def detail_grids(self, positive: int) -> list[Grid]:
        return []

    def inner_groups(self) -> Iterator[tuple[str, str, list[Value]]]:
        """Those that the outcome forms itself: what each goes by, its name, and its metrics."""
        return iter(())

    def group_values(self, positive: int) -> list[Value]:
        """What is shown of a site or a subgroup."""
        return self.main(positive)

    def size(self, value: Value) -> float:
        """The count on which one of the `main` metrics rests: its variance is about in inverse proportion."""
        return self.rows

    def risks(self, value: Value) -> tuple[float | None, float | None]:
        """The observed and the mean predicted risk, if that metric is about one."""
        return None, None

    def calibrated_values(self, positive: int) -> list[Value]:
        """Those that a calibration can change. It keeps the order of the rows."""
        return [one for one in self.main(positive) if one.metric not in ("auc", "c_index", "uno_c")]

    def main_times(self) -> list[float]:
        """Those at which the report draws, if the metrics have times."""
        return []

    def class_names(self) -> list[str]:
        """If classes are predicted."""
        return []

    def counts_in_words(self) -> str:
        """What a methods paragraph adds to the number of rows."""
        return ""

    def style(self, metric: str) -> str:
        return METRICS[metric].style

    def cell(self, value: Value) -> Cell:
        return cell(value.value, self.style(value.metric), value.approximate)

    def shown(self, metric: str, holder: object = None) -> Cell:
        """For a template: one of its own metrics, or of one of its classes or times."""
        return self.cell(*values_of(holder or self, metric))

    def values(self) -> Iterator[Value]:
        """Every number, as the CSV file lists them."""
        yield from self.own_values()
        if self.people:
            yield from values_of(self, "people")
        for one in self.linear:
            yield from one.values("linear")
        if self.against:
            yield from self.against.values()
        yield from self.details()

    def number(self, metric: str) -> float | None:
        """Its value; or, if each class or time has its own, their mean."""
        found = [one for one in values_of(self) if one.metric == metric] or self.details()
        numbers = [one.number for one in found if one.metric == metric and one.number is not None]
        return float(np.mean(numbers)) if numbers else None

    def grid(self, title: str, corner: str, lines: Mapping[str, Sequence[Value]], caption: str = "") -> Grid:
        """A line for each name, and a column for each of its values."""
        columns = [capital(self.titled(one.metric, one.title)) for one in next(iter(lines.values()), ())]
        cells = [Line(name, list(map(self.cell, own))) for name, own in lines.items()]
        return Grid(title, corner, columns, cells, caption)
