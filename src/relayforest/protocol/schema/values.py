"""Counting all sites' rows in given bins, levels and classes."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from relayforest import tuning
from relayforest.data.binning import column_blocks, stack_numbers
from relayforest.data.class_names import class_positions
from relayforest.data.histogram import OUTCOME_NAMES, TARGET
from relayforest.data.rows import Rows
from relayforest.data.schema import FIRST_LEVEL_BIN, UNNAMED_BIN, Feature, Schema, padded_edges
from relayforest.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS
from relayforest.packing import require
from relayforest.protocol.messages import Steps, check_names
from relayforest.protocol.row_sums import ROUNDING_MARGIN, RowSum, RowTerms
from relayforest.protocol.site import Site
from relayforest.protocol.spending import Spending
from relayforest.trees.bins import bin_values
from relayforest.trees.nodes import offsets, pieces
from relayforest.trees.partitions import sum_in_cells
from relayforest.trees.scores import in_lanes

_USUAL_ROWS = 1 << 20


def measurements(rows: Rows, names: Sequence[str]) -> np.ndarray:
    """These numeric columns as float64, one row a column. The outcome's names must come last."""
    own = [name for name in names if name not in OUTCOME_NAMES]
    table = rows.features.with_columns(own)
    block, labels = stack_numbers(table, table.find(own)), rows.labels
    if len(own) == len(names):
        return block
    of_events = np.where(labels.classes().missing(), np.nan, labels.amounts())
    return np.vstack([block, *(labels.amounts() if name == TARGET else of_events for name in names[len(own) :])])


class ValueCounts(NamedTuple):
    bins: list[np.ndarray]  # the rows in each bin of each feature
    fractions: np.ndarray  # for each numeric feature, the rows whose value is not a whole number, if that was asked
    classes: np.ndarray  # the rows in each class or with each cause's event, and last all others
    sigma: float  # of the noise in each count of a feature's bin
    outcome_sigma: float  # the same for the outcome's counts
    took_spare_trip: bool = False  # in a job of few trips, to count the numbers again


class CountValues(RowSum, frozen=True, eq=False):
    discloses: ClassVar[str] = (
        "The number of rows in each category, and in agreed ranges of each number, for the columns and the outcome."
    )

    features: tuple[Feature, ...]  # text first
    classes: tuple[str, ...]
    outcome_weight: float  # multiplies the outcome's counts, so that they get relatively less noise
    count_fractions: bool

    def rounds_each_row(self) -> bool:
        return True

    def _bounds(self) -> np.ndarray:
        n_numeric = sum(feature.kind != "text" for feature in self.features) * self.count_fractions
        return offsets(np.array([*(feature.n_bins for feature in self.features), n_numeric, len(self.classes) + 1]))

    def size(self) -> int:
        return int(self._bounds()[-1])

    def check(self) -> None:
        names = [feature.name for feature in self.features]
        check_names(names, "columns", MAX_COLUMNS + 2, least=0)
        check_names(self.classes, "classes", MAX_CLASSES, least=0)
        require(0 <= self.outcome_weight < 1e3, "the weight is out of range")
        order = [(feature.name in OUTCOME_NAMES, feature.kind != "text") for feature in self.features]
        require(order == sorted(order) and (True, False) not in order, "the columns are out of order")
        for feature in self.features:
            check_names(feature.levels, "levels", MAX_LEVELS, least=0)
            if feature.kind != "text":
                Schema((feature,), ("",)).check()

    def sensitivity(self) -> float:
        """The L2 norm of what a row adds."""
        squares = (self.weights() ** 2).sum() + (self.fraction_weights() ** 2).sum()
        return float(squares + self.class_weight() ** 2) ** 0.5 * ROUNDING_MARGIN

    def class_weight(self) -> float:
        """It is halved for an outcome without classes, where only the number of rows is counted."""
        return self.outcome_weight if self.classes else self.outcome_weight / 2

    def fraction_weights(self) -> np.ndarray:
        is_counted = np.array([one.kind != "text" and self.count_fractions for one in self.features], bool)
        return self.weights()[is_counted] * tuning.FRACTION_WEIGHT

    def weights(self) -> np.ndarray:
        """What a row adds to its bin, for each feature."""
        return np.array([self.outcome_weight if one.name in OUTCOME_NAMES else 1.0 for one in self.features])

    def terms(self, site: Site) -> RowTerms:
        rows, table, bounds = site.rows, site.rows.features, self._bounds()
        texts = [feature for feature in self.features if feature.kind == "text"]
        numeric = self.features[len(texts) :]
        grain = 2  # so that weights of a half leave whole units

        def add_up(factors: np.ndarray) -> np.ndarray:
            total, factors = np.zeros((bounds[-1], 1)), self.rounded(site, factors, grain)
            for place, column in enumerate(table.levels_of([feature.name for feature in texts])):
                positions = column.positions_in(texts[place].levels, singly=True)
                bins = np.where(positions < 0, UNNAMED_BIN * ~column.missing(), positions + FIRST_LEVEL_BIN)
                total[bounds[place] : bounds[place + 1], 0] = np.bincount(bins, factors, texts[place].n_bins)

            def count(block: slice) -> None:
                values = measurements(rows, [feature.name for feature in numeric[block]])
                bins = np.empty(values.shape, np.uint8)
                bin_values(values.T, np.arange(len(bins)), padded_edges(numeric[block]), bins)
                sum_in_cells(bins, bounds[len(texts) + block.start :], weights, total)
                if self.count_fractions:
                    fractions = np.einsum("ij,j->i", np.floor(values) < values, factors)
                    total[bounds[-3] + block.start : bounds[-3] + block.stop, 0] = fractions

            weights = in_lanes(factors[:, None])
            site.workers.map(count, column_blocks(len(numeric), table.n_rows, site.workers))
            positions = class_positions(rows.labels.classes(), self.classes) % (len(self.classes) + 1)
            total[bounds[-2] :, 0] = np.bincount(positions, factors, len(self.classes) + 1) * self.class_weight()
            total[bounds[-3] : bounds[-2], 0] *= self.fraction_weights()
            total[: bounds[-3], 0] *= np.repeat(self.weights(), np.diff(bounds[:-2]))
            return total * self.scale(grain)

        return RowTerms(np.full(table.n_rows, self.sensitivity()), add_up)


def count_values(
    spending: Spending, share: float, features: Sequence[Feature], classes: tuple[str, ...], *, first: bool
) -> Steps[ValueCounts]:
    """The `first` count on a fixed grid also counts non-integer values, to find the integer columns."""
    n_of_outcome = max(sum(one.name in OUTCOME_NAMES for one in features), 1) + bool(classes)
    weight = 1.0 if spending.exact else (tuning.OUTCOME_WEIGHT * (len(features) + 1) / n_of_outcome) ** 0.5
    fields = tuple(features), classes, weight, first
    noise = spending.noise("bins", share, CountValues(*fields, noise=None, largest=0).sensitivity())
    request = CountValues(*fields, noise=noise, largest=_USUAL_ROWS, unit=1 / 64)
    total = yield from spending.federation.real_total(request)
    *bins, fractions, by_class = pieces(total, np.diff(request._bounds()))
    bins, sigma = list(map(np.divide, bins, request.weights())), spending.federation.sigma(noise)
    return ValueCounts(
        bins, fractions / request.fraction_weights(), by_class / request.class_weight(), sigma, sigma / weight
    )
