"""How an outcome is scored: from predictions to sums that meet the floor, and from their total to metrics."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from relayforest.data.class_names import class_positions
from relayforest.data.rows import Rows
from relayforest.data.table import Labels, Numbers
from relayforest.errors import DataError, SettingsError, listed
from relayforest.metrics.catalogue import Against, ScoreComparison
from relayforest.metrics.existing_score import ExistingScore
from relayforest.metrics.intervals import Influences, Spread, squares_of
from relayforest.metrics.scored import Scored
from relayforest.outcomes.outputs import Predicted
from relayforest.outcomes.results import Metrics

LEAST_FOR_MOMENTS = 10  # people: several sums of powers over fewer could be solved for the rows


class Totals(NamedTuple):
    """All that is kept of scored rows. Every metric is computed from this."""

    sums: Any  # the evaluator's own kind
    spread: Spread


class Peer(NamedTuple):
    """Another method, which `compare` trains on the pooled rows."""

    X: np.ndarray
    weights: np.ndarray
    X_test: np.ndarray
    regress: Callable[..., np.ndarray]  # from X, y, weights and X_test
    classify: Callable[..., np.ndarray]  # from those and the number of classes, to their probabilities
    class_weights: Callable[[Sequence[str]], np.ndarray]


class Evaluator(msgspec.Struct, frozen=True, dict=True, tag=True, kw_only=True):
    """It is fixed from the main model, so that the scores of every fold's model, at every site, add up."""

    labels_type: ClassVar[type[Labels]] = Numbers
    needs: ClassVar[str] = "whose values differ"  # the rows for which `is_varied` holds
    unknown_codes: ClassVar[str]  # the error, given the rows' source and the `codes`
    doubted: ClassVar[tuple[str, ...]] = ()  # the counts that are exact unless one of them is small
    ranks_score: ClassVar[bool] = True  # only the order of an existing score counts, so it may have any scale

    linear: bool = False  # the regression is scored too
    against: ExistingScore | None = None  # and so is this, on the rows that have it

    @classmethod
    def of_model(cls, outcome: Any, classes: tuple[str, ...], horizons: Sequence[float], linear: bool) -> Self:
        raise NotImplementedError

    @classmethod
    def of_rows(cls, labels: Labels) -> Self:
        """For scoring several models alike, whatever classes each knows."""
        raise NotImplementedError

    def codes(self) -> tuple[str, ...]:
        """What the values of `Scored.truth` stand for, unless they are amounts."""
        return ()

    def scored_times(self) -> tuple[float, ...]:
        return ()

    def can_score(self, labels: Labels) -> np.ndarray:
        """For each row, whether its outcome is one that the model knows."""
        if not isinstance(labels, self.labels_type):
            raise DataError("The model predicts another kind of outcome than the rows have.")
        is_known = class_positions(labels.strata(), self.codes()) >= 0 if self.codes() else True
        return ~labels.missing() & is_known

    def scored(self, predictions: np.ndarray, rows: Rows, decided: np.ndarray | None = None) -> Scored:
        return Scored(predictions, self.truth(rows), decided)

    def truth(self, rows: Rows) -> np.ndarray:
        """As `Scored` holds it. Each row must have an outcome that the model knows."""
        rows.require_labels()
        if not self.can_score(rows.labels).all():
            raise DataError(self.unknown_codes.format(rows.features.source, listed(map(repr, self.codes()))))
        if self.codes():
            return class_positions(rows.labels.strata(), self.codes()).astype(np.int64)
        return rows.labels.amounts().astype(np.float64)

    def is_varied(self, truth: np.ndarray) -> bool:
        return bool(np.ptp(truth))

    def predictions(self, predicted: Predicted) -> np.ndarray:
        """As `Scored` holds them."""
        return predicted.values

    def peer_predictions(self, peer: Peer, rows: Rows) -> np.ndarray:
        """The same, of a peer that is trained on these rows."""
        return peer.regress(peer.X, self.truth(rows), peer.weights, peer.X_test)[:, None]

    def check(self) -> None:
        """Raise ValueError unless this, which came in a request, is safe to use."""

    def least_people(self, floor: int) -> int:
        """For a site, or one of its subgroups, to give any sums."""
        return floor

    def totals(self, scored: Scored, floor: int = 1) -> Totals:
        """Of at least `least_people`. With a floor of 1 they are exact."""
        sums, shown = self.sums(scored._replace(against=None), floor)
        return Totals(sums, self.spread(scored, shown, floor))

    def spread(self, scored: Scored, shown: Scored, floor: int, against_score: bool = False) -> Spread:
        """From the rows that `sums` showed. The forest is paired with its regression, or else with the score."""
        n_rows, squares = len(scored.truth), {}
        if floor == 1 or shown.n_people() >= LEAST_FOR_MOMENTS:
            if against_score:  # the forest's own squares could be subtracted from those of all rows
                own = self.influences_less_score(shown)
                paired = {name: 0 * each for name, each in own.items()}
            else:
                own, linear = self.influences(shown), self.influences(shown.linear) if shown.linear else {}
                paired = {name: linear[name] for name in self.compared() if name in linear}
            squares = squares_of(own, paired, shown.person(), n_rows)
        return Spread(n_rows, scored.n_people(), squares)

    def sums(self, scored: Scored, floor: int) -> tuple[Any, Scored]:
        """Sums that meet the floor, and the rows whose outcome they did not have to hide.

        If `scored.against` is given, every row has a score, and the sums are of that too.
        """
        raise NotImplementedError

    def doubts(self, scored: Scored, floor: int) -> Sequence[bool]:
        """For each of `doubted`, whether the floor may have moved such a count. See `metrics/marks.py`."""
        return ()

    def influences(self, scored: Scored) -> Influences:
        """For those of `influenced` that these rows define."""
        raise NotImplementedError

    def influenced(self) -> tuple[str, ...]:
        raise NotImplementedError

    def compared(self) -> tuple[str, ...]:
        """Those of `influenced` in which the forest is held against the regression."""
        raise NotImplementedError

    def size(self) -> int:
        raise NotImplementedError

    def encode(self, sums: Any) -> np.ndarray:
        """As `size` integers, which add up over sites."""
        raise NotImplementedError

    def decode(self, total: np.ndarray) -> Any:
        raise NotImplementedError

    def metrics(self, totals: Totals, floor: int = 1, overall: bool = True) -> Metrics:
        """A site or a subgroup gets fewer curves than the rows overall."""
        raise NotImplementedError

    # The rest is for an existing score. A kind that cannot be compared with one leaves it as it is.

    @classmethod
    def require_comparable(cls, n_classes: int) -> None:
        raise SettingsError("This kind of outcome cannot be compared with an existing score. Leave `against` out.")

    def check_against(self) -> None:
        """As `check`."""
        if self.against:
            self.against.check()
            self.require_comparable(len(self.codes()))

    def score_cells(self, scored: Scored) -> np.ndarray:
        assert self.against is not None
        assert scored.against is not None
        return self.against.cells(scored.against)

    @property
    def n_score_cells(self) -> int:
        return len(self.against.grid) if self.against else 0

    def compared_with_score(self) -> tuple[str, ...]:
        raise NotImplementedError

    def influences_less_score(self, scored: Scored) -> Influences:
        """On the forest's metric less the score's, for those of `compared_with_score` that these rows define."""
        raise NotImplementedError

    def score_size(self) -> int:
        raise NotImplementedError

    def encode_score(self, sums: Any) -> np.ndarray:
        """The score's part of the sums, which `encode` leaves out, as `score_size` integers."""
        raise NotImplementedError

    def decode_score(self, total: np.ndarray, sums: Any) -> Any:
        """These sums of the same rows, with the score's part."""
        raise NotImplementedError

    def score_comparisons(self, totals: Totals) -> list[ScoreComparison]:
        """The most telling first."""
        raise NotImplementedError

    def with_score(self, metrics: Metrics, paired: Totals | None) -> Metrics:
        """`paired` are the totals of those of the metrics' rows that have a score, if any do."""
        if self.against is None:
            return metrics
        n_rows, found = (paired.spread.rows, self.score_comparisons(paired)) if paired else (0, [])
        positive = names[self.against.positive] if (names := metrics.class_names()) else None
        is_reversed = self.ranks_score and bool(found) and found[0].score < 0.5
        against = Against(self.against.column, n_rows, metrics.rows - n_rows, found, positive, is_reversed)
        return msgspec.structs.replace(metrics, against=against)  # type: ignore[type-var]

    def exact_metrics(self, scored: Scored, overall: bool = True) -> Metrics:
        """Of rows that are all at hand."""
        metrics, paired = self.metrics(self.totals(scored), overall=overall), None
        if scored.has_score().any():
            part = scored._replace(linear=None).take(np.flatnonzero(scored.has_score()))
            paired = Totals(self.sums(part, 1)[0], self.spread(part, part, 1, against_score=True))
        return self.with_score(metrics, paired)
