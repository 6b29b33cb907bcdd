"""What the sites agree on before growth: the columns, their bins or levels, and the classes."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from relayforest.data.table import Kind
from relayforest.limits import MAX_CLASSES, MAX_COLUMNS
from relayforest.packing import require

MISSING_BIN = 0  # of every feature; a number's bin is one plus the number of edges under it
UNNAMED_BIN = 1  # of a text feature: every level that the schema does not name
FIRST_LEVEL_BIN = 2
FLAG_NAMES = {MISSING_BIN: "(missing)", UNNAMED_BIN: "(other)"}
MAX_NAMED_LEVELS = 254
MAX_EDGES = 254
WHOLE_SHARE = 255

_NO_EDGES = np.empty(0)
_UNKNOWN = np.empty(0, np.uint8)
_STANDARD_UNIT = 1024


class Feature(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    name: str
    kind: Kind
    edges: np.ndarray = _NO_EDGES  # float64, ascending
    levels: tuple[str, ...] = ()
    reached: np.ndarray = _UNKNOWN  # uint8: the cumulative share of all sites' rows by bin or level, in 255ths

    @property
    def n_bins(self) -> int:
        """Counting the bin of missing values."""
        return FIRST_LEVEL_BIN + len(self.levels if self.kind == "text" else self.edges)

    def with_rows(self, rows: np.ndarray) -> "Feature":
        """With `reached` set from the number of rows in each bin."""
        rows = rows[FIRST_LEVEL_BIN if self.kind == "text" else 1 :].clip(0)
        reached = np.rint(WHOLE_SHARE * np.cumsum(rows) / rows.sum()) if rows.any() else _UNKNOWN
        return msgspec.structs.replace(self, reached=reached.astype(np.uint8))

    def bin_shares(self) -> np.ndarray:
        """About which share of the rows that have a value is in each bin; even shares if the model does not say."""
        shares, first = np.zeros(self.n_bins), FIRST_LEVEL_BIN if self.levels else 1
        shares[first:] = self.reached if (is_known := self.reached.any()) else 1
        if is_known:
            shares[first + 1 :] -= self.reached[:-1]
        return shares / shares.sum()

    def bin_values(self) -> np.ndarray:
        """The value that each bin from 1 on stands for: its middle. An outer bin is as wide as the next one."""
        edges = self.edges
        if len(edges) == 0:
            return np.zeros(1)
        first, last = (edges[1] - edges[0], edges[-1] - edges[-2]) if len(edges) > 1 else (max(1, abs(edges[0])),) * 2
        return np.concatenate([[edges[0] - first / 2], edges[:-1] / 2 + edges[1:] / 2, [edges[-1] + last / 2]])


def padded_edges(features: Sequence[Feature]) -> np.ndarray:
    """256 edges a feature, padded with infinity."""
    padded = np.full((len(features), 256), np.inf)
    for row, feature in zip(padded, features, strict=True):
        row[: len(feature.edges)] = feature.edges
    return padded


class Schema(msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True):
    features: tuple[Feature, ...]
    classes: tuple[str, ...]
    label: str = "label"  # the name of the column that holds them
    label_type: str = "str"  # the NumPy type that the classes' texts stand for
    named: bool = True  # False where the columns had no names of their own, and go by position
    outcome: str = "classes"  # a number has no classes, and those of a time to an event are its causes
    event: str | None = None  # the name of the column of events, where `label` is that of the times
    positive: int | None = None  # of two classes, the position of the one that metrics and explanations are about

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {feature.name: feature.kind for feature in self.features}

    @cached_property
    def is_text(self) -> np.ndarray:
        return np.array([feature.kind == "text" for feature in self.features])

    @cached_property
    def numeric(self) -> np.ndarray:
        """The positions of the numbers and dates."""
        return np.flatnonzero(~self.is_text)

    @cached_property
    def first_bins(self) -> np.ndarray:
        """Where each feature's bins begin in a list of all bins; last, that list's length."""
        return np.cumsum([0, *(feature.n_bins for feature in self.features)])

    @cached_property
    def n_bins(self) -> np.ndarray:
        return np.diff(self.first_bins)

    def side_by_side(self, of_bins: np.ndarray) -> np.ndarray:
        """From a value for every bin of every feature: a row for each feature, filled up with zeros."""
        has_bin = np.arange(self.n_bins.max()) < self.n_bins[:, None]
        rows = np.zeros(has_bin.shape, of_bins.dtype)
        rows[has_bin] = of_bins
        return rows

    @cached_property
    def padded_edges(self) -> np.ndarray:
        return padded_edges(self.features)

    @cached_property
    def bin_values(self) -> np.ndarray:
        """For every bin of every feature, the value that it stands for; 0 for missing values and levels."""
        values = np.zeros(self.first_bins[-1])
        for position in self.numeric.tolist():
            values[self.first_bins[position] + 1 : self.first_bins[position + 1]] = self.features[position].bin_values()
        return values

    @cached_property
    def values(self) -> np.ndarray:
        """Shape (features, 256): each bin's midpoint, up to scale, padded with infinity."""
        values = np.full((len(self.features), 256), np.inf)
        for row, feature in zip(values, self.features, strict=True):
            middles = np.nan_to_num(feature.bin_values())
            row[1 : 1 + len(middles)] = np.ldexp(middles, -np.frexp(np.abs(middles).max())[1])  # squares stay finite
        return values

    @cached_property
    def standard(self) -> np.ndarray:
        """Shape (features, 256): the standardised midpoints, in whole 1024ths. Missing values get the mean."""
        standard = np.zeros((len(self.features), 256), np.int16)
        for row, values in zip(standard, self.values, strict=True):
            values = values[np.isfinite(values)]
            row[1 : 1 + len(values)] = np.rint(_STANDARD_UNIT * (values - values.mean()) / (values.std() or 1))
        return standard

    @cached_property
    def subset_words(self) -> int:
        """The 32-bit words that a subset of any feature's levels takes."""
        return max((-(-feature.n_bins // 32) for feature in self.features if feature.kind == "text"), default=0)

    def typed_classes(self) -> np.ndarray:
        """The classes in the type that the labels had."""
        if self.label_type == "bool":
            return np.array([name == "True" for name in self.classes])
        if self.label_type == "bytes":
            return np.array([name.encode("latin-1") for name in self.classes])
        return np.array(self.classes, dtype=object).astype(self.label_type)

    def check(self) -> None:
        """Raise ValueError unless this schema, which came from outside, is safe to index with."""
        require(0 < len(self.features) <= MAX_COLUMNS, "the number of columns is out of range")
        require(len(set(self.classes)) == len(self.classes) <= MAX_CLASSES, "the classes are not valid")
        require(self.positive is None or 0 <= self.positive < len(self.classes) == 2, "the positive class is not valid")
        require(len(self.kinds) == len(self.features), "two columns have one name")
        for feature in self.features:
            edges, levels = feature.edges, feature.levels
            require(edges.dtype == np.float64 and edges.ndim == 1 and len(edges) <= MAX_EDGES, "bins are not valid")
            require(np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all(), "bin edges are out of order")
            require(len(set(levels)) == len(levels) <= MAX_NAMED_LEVELS, "levels are not valid")
            require(len(edges if feature.kind == "text" else levels) == 0, "a column is both text and numbers")
            shapes = (0,), (len(levels) if feature.kind == "text" else len(edges) + 1,)
            require(
                feature.reached.dtype == np.uint8 and feature.reached.shape in shapes, "the bins' shares do not fit"
            )
        try:
            require(np.dtype(self.label_type).kind in "biufOUSMm" and len(self.label_type) < 20, "")
            require(np.dtype(self.label_type).itemsize <= 16 and self.typed_classes().ndim == 1, "")
        except (TypeError, ValueError, OverflowError, SyntaxError):
            raise ValueError("the classes do not fit their type") from None
