"""Scoring a time to an event.

The predictions are the risk, and then the incidence of each cause at each horizon. The truth is the cause, from 1, or
0 for a censored row.

The sums are tables of counts by risk, time and how follow-up ended: one for the overall risk, and one for each horizon
and cause. Times travel as cells of a public grid.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy

from relayforest.data.class_names import classes_in
from relayforest.data.rows import Rows
from relayforest.data.table import Labels
from relayforest.limits import MAX_CAUSES, MAX_HORIZONS
from relayforest.metrics.catalogue import AnyPaired, Comparison, ScoreComparison, Value
from relayforest.metrics.curves import similar_groups
from relayforest.metrics.integers import logit_grid, nearest_cells, require_counts
from relayforest.metrics.intervals import Influences, Spread, on_logit_scale
from relayforest.metrics.logistic import logit
from relayforest.metrics.results import Estimate
from relayforest.metrics.score_ranks import ScoreRanks
from relayforest.metrics.scored import Scored
from relayforest.outcomes.evaluator import Evaluator, Peer, Totals
from relayforest.outcomes.outputs import Predicted
from relayforest.outcomes.survival.censoring import FollowUp, LifeTable, concordance, uno_concordance
from relayforest.outcomes.survival.events import CENSORED
from relayforest.outcomes.survival.groups import survival_doubts, survival_groups
from relayforest.outcomes.survival.horizons import Estimates, Horizon, with_error
from relayforest.outcomes.survival.labels import Times
from relayforest.outcomes.survival.model import Survival
from relayforest.outcomes.survival.results import (
    ENDINGS,
    EVENTS_BY_TIME,
    ROWS_BY_TIME,
    RiskGroup,
    SurvivalMetrics,
    SurvivalPoint,
)
from relayforest.packing import require

_MAX_TIMES = 512
_TIME_CELLS = 120  # pairs of events in one cell cannot be ordered, which lifts the C-index by about 0.002
_PEER_SPANS = 6  # of time, each with about as many events
_RISK_POINTS = (40, 120)
_GRID_BUDGET = 1600  # points of risk, shared between the tables
_LARGEST_LOGIT = 12
_GROUP_NAMES = {1: ["all"], 2: ["low", "high"], 3: ["low", "middle", "high"]}


class SurvivalSums(NamedTuple):
    tables: list[FollowUp]  # for each column of the predictions, and then for each of the regression's
    against: FollowUp | None = None  # with an existing score's cells as its risks. It serves every horizon too

    @property
    def n_rows(self) -> int:
        return int(self.tables[0].counts.sum())


class SurvivalEvaluator(Evaluator, frozen=True):
    labels_type: ClassVar = Times
    needs: ClassVar = "with an event"
    unknown_codes: ClassVar = "Some events of {} are none of the model's codes, which are {}. Code them as in training."
    doubted: ClassVar = ENDINGS, EVENTS_BY_TIME, ROWS_BY_TIME

    causes: tuple[str, ...]
    horizons: tuple[float, ...]
    times: tuple[float, ...]  # the grid, with the horizons among them

    @classmethod
    def of_model(cls, outcome: Survival, classes: tuple[str, ...], horizons: Sequence[float], linear: bool) -> Self:
        chosen = sorted({float(time) for time in horizons or outcome.horizons})[:MAX_HORIZONS]
        steps = len(outcome.times) * np.arange(1, _TIME_CELLS + 1) / _TIME_CELLS
        grid = np.interp(steps, range(len(outcome.times) + 1), np.append(0, outcome.times))
        rounded = [float(f"{time:.3g}") for time in [*grid, *grid[-1] * 1.2 ** np.arange(1, 5)]]
        # Times are rounded up. With a cell just under each horizon, no row seems to have been followed to it.
        times = np.unique([*rounded, *chosen, *np.nextafter(chosen, 0)])
        return cls(classes, tuple(chosen), tuple(times.tolist()), linear=linear)

    @classmethod
    def of_rows(cls, labels: Labels) -> Self:
        """The horizon is the median time of the events."""
        horizon = (float(f"{np.median(labels.amounts()[~labels.classes().missing()]):.3g}"),)
        return cls(classes_in(labels), horizon, horizon)

    def codes(self) -> tuple[str, ...]:
        return CENSORED, *self.causes

    def scored_times(self) -> tuple[float, ...]:
        return self.horizons

    def scored(self, predictions: np.ndarray, rows: Rows, decided: np.ndarray | None = None) -> Scored:
        return Scored(predictions, self.truth(rows), times=rows.labels.amounts())

    def is_varied(self, truth: np.ndarray) -> bool:
        return bool(truth.any())

    def predictions(self, predicted: Predicted) -> np.ndarray:
        by_horizon = predicted.outcome.incidence(predicted.scores, self.horizons).swapaxes(0, 1)
        return np.hstack([predicted.values, *(predicted.by_class(each, self.causes) for each in by_horizon)])

    def peer_predictions(self, peer: Peer, rows: Rows) -> np.ndarray:
        """A row counts once for each span of time in which it is at risk, with its cause there as its class."""
        [horizon], times, truth, X_test = self.horizons, rows.labels.amounts(), self.truth(rows), peer.X_test
        quantiles = np.quantile(np.append(times[truth > 0], horizon), np.arange(1, _PEER_SPANS + 1) / _PEER_SPANS)
        quantiles[abs(quantiles - horizon).argmin()] = horizon
        ends = np.unique(quantiles)
        starts, middles = np.append(-1, ends[:-1]), (np.append(0, ends[:-1]) + ends) / 2
        row, span = np.nonzero(times[:, None] > np.where(truth[:, None] > 0, starts, middles))
        asked = np.column_stack([np.tile(X_test, (len(ends), 1)), np.repeat(np.arange(len(ends)), len(X_test))])
        causes = truth[row] * (times[row] <= ends[span])
        X = np.column_stack([peer.X[row], span])
        hazards = peer.classify(X, causes, peer.weights[row], asked, 1 + len(self.causes))
        hazards = hazards.reshape(len(ends), len(X_test), -1)
        at_risk = np.cumprod(np.vstack([np.ones(len(X_test)), hazards[:-1, :, 0]]), axis=0)
        incidence = np.cumsum(at_risk[:, :, None] * hazards[:, :, 1:], axis=0)
        return np.column_stack([incidence.sum(axis=(0, 2)), incidence[np.searchsorted(ends, horizon)]])

    def check(self) -> None:
        require(0 < len(self.causes) <= MAX_CAUSES, "the number of causes is out of range")
        require(0 < len(self.times) <= _MAX_TIMES and len(self.horizons) <= MAX_HORIZONS, "there are too many times")
        for times in (self.times, self.horizons):
            require(all(map(math.isfinite, times)) and (np.diff(times) > 0).all(), "the times are out of order")
        require(set(self.horizons) <= set(self.times), "a horizon is not on the grid")

    def sums(self, scored: Scored, floor: int) -> tuple[SurvivalSums, Scored]:
        assert scored.times is not None
        risks = np.hstack([one.predictions for one in (scored, scored.linear) if one])
        score = None if scored.against is None else self.score_cells(scored)
        if floor == 1:
            rows = scored.times, scored.truth, np.ones(len(risks))
            return SurvivalSums(self._tables(risks, *rows), None if score is None else FollowUp(score, *rows)), scored
        steps, horizons = (np.searchsorted(self.times, times) for times in (scored.times, self.horizons))
        cells = [self._risk_cells(at, column) for at, column in enumerate(risks.T)]
        ranks = None if score is None else ScoreRanks.of(score, floor, scored.person())
        sizes, causes, means, shown = survival_groups(scored, np.column_stack([steps, *cells]), horizons, floor, ranks)
        risks = np.column_stack([self._risk_values(at, means[:, 1 + at]) for at in range(len(cells))])
        rows = self._grid[means[:, 0]], causes, sizes
        against = FollowUp(means[:, -1], *rows) if ranks else None
        return SurvivalSums(self._tables(risks, *rows), against), scored.take(shown)

    def doubts(self, scored: Scored, floor: int) -> Sequence[bool]:
        assert scored.times is not None
        steps, horizons = (np.searchsorted(self.times, times) for times in (scored.times, self.horizons))
        return survival_doubts(scored, steps, horizons, len(self.codes()), floor)

    def influenced(self) -> tuple[str, ...]:
        return self.compared() + tuple(horizon.key("calibration") for horizon in self._horizons)

    def compared(self) -> tuple[str, ...]:
        return "c_index", "uno_c", *(horizon.key(metric) for horizon in self._horizons for metric in ("auc", "brier"))

    def influences(self, scored: Scored) -> Influences:
        found = self._estimates(self.sums(scored._replace(linear=None, against=None), 1)[0].tables)
        return {key: moves * len(moves) for key, (_, moves) in found.items()}

    def metrics(self, totals: Totals, floor: int = 1, overall: bool = True) -> SurvivalMetrics:
        (sums, spread), n_tables = totals, 1 + len(self._horizons)
        rows, found = sums.tables[0], self._estimates(sums.tables[:n_tables])
        events = int(rows.counts @ (rows.causes > 0))
        at_times = zip(self._horizons, sums.tables[1:], strict=False)
        linear = self._estimates(sums.tables[n_tables:]) if self.linear else {}

        def index(key: str, n_events: int) -> Estimate | None:
            pairs = min(n_events, sums.n_rows // 2) / spread.effect(key)
            return on_logit_scale(*with_error(found, key, rows, spread, pairs), pairs) if key in found else None

        return SurvivalMetrics(
            rows=sums.n_rows,
            events=events,
            c_index=index("c_index", events),
            horizons=[horizon.metrics(table, found, spread) for horizon, table in at_times],
            risk_groups=self._risk_groups(rows, spread.effect()) if overall else [],
            causes=list(self.causes),
            people=spread.repeated,
            linear=self._comparisons(Comparison, found, linear, spread),
            uno_c=index("uno_c", rows.counts @ ((rows.causes > 0) & (rows.times < (self._limit or 0)))),
            uno_time=self._limit,
        )

    def size(self) -> int:
        return sum(map(math.prod, self._shapes))

    def encode(self, sums: SurvivalSums) -> np.ndarray:
        tables = (rows._replace(risks=self._risk_cells(at, rows.risks)) for at, rows in enumerate(sums.tables))
        return np.concatenate([self._counts(rows, shape) for rows, shape in zip(tables, self._shapes, strict=True)])

    def decode(self, total: np.ndarray) -> SurvivalSums:
        parts = np.split(total, np.cumsum([math.prod(shape) for shape in self._shapes])[:-1])
        require_counts(total, agree=len({int(part.sum()) for part in parts}) == 1)
        tables = map(self._table_in, parts, self._shapes)
        return SurvivalSums([rows._replace(risks=self._risk_values(at, rows.risks)) for at, rows in enumerate(tables)])

    @classmethod
    def require_comparable(cls, n_classes: int) -> None:
        pass

    def compared_with_score(self) -> tuple[str, ...]:
        return "c_index", "uno_c", *(horizon.key("auc") for horizon in self._horizons)

    def influences_less_score(self, scored: Scored) -> Influences:
        ours, theirs = self._beside_score(self.sums(scored._replace(linear=None), 1)[0])
        return {key: (ours[key][1] - moves) * len(moves) for key, (_, moves) in theirs.items() if key in ours}

    def score_size(self) -> int:
        return math.prod(self._score_shape)

    def encode_score(self, sums: SurvivalSums) -> np.ndarray:
        assert sums.against is not None
        return self._counts(sums.against, self._score_shape)

    def decode_score(self, total: np.ndarray, sums: SurvivalSums) -> SurvivalSums:
        require_counts(total, agree=total.sum() == sums.n_rows)
        return sums._replace(against=self._table_in(total, self._score_shape))

    def score_comparisons(self, totals: Totals) -> list[ScoreComparison]:
        return self._comparisons(ScoreComparison, *self._beside_score(totals.sums), totals.spread)

    def _beside_score(self, sums: SurvivalSums) -> tuple[Estimates, Estimates]:
        """The forest's estimates, and those of the score's that need only its order."""
        assert sums.against is not None
        (cells, *rows), n_tables = sums.against, 1 + len(self._horizons)
        theirs = self._estimates(self._tables(np.broadcast_to(cells[:, None], (len(cells), n_tables)), *rows))
        wanted = {key: theirs[key] for key in self.compared_with_score() if key in theirs}
        return self._estimates(sums.tables[:n_tables]), wanted

    @property
    def _score_shape(self) -> tuple[int, int, int]:
        return self.n_score_cells, *self._shapes[0][1:]

    def _counts(self, rows: FollowUp, shape: tuple[int, int, int]) -> np.ndarray:
        """Of a table whose risks are cells."""
        steps = np.searchsorted(self.times, rows.times).clip(max=shape[1] - 1)
        cells = np.ravel_multi_index((rows.risks, steps, rows.causes), shape)
        return np.bincount(cells, rows.counts, math.prod(shape)).astype(np.int64)

    def _table_in(self, counts: np.ndarray, shape: tuple[int, int, int]) -> FollowUp:
        cells, steps, causes = np.nonzero(counts.reshape(shape))
        return FollowUp(cells, self._grid[steps], causes, counts[counts > 0] * 1.0)

    @cached_property
    def _horizons(self) -> list[Horizon]:
        return [Horizon(time, cause if self.causes[1:] else None) for time in self.horizons for cause in self.causes]

    @property
    def _limit(self) -> float | None:
        """Of Uno's C. It is public and the same at every site, which the end of the follow-up would not be."""
        return max(self.horizons, default=None)

    @cached_property
    def _grid(self) -> np.ndarray:
        """A time is rounded up to one of these."""
        return np.append(self.times, np.inf)

    @cached_property
    def _logits(self) -> np.ndarray:
        return logit_grid(int(np.clip(_GRID_BUDGET // (1 + len(self._horizons)), *_RISK_POINTS)), _LARGEST_LOGIT)

    @cached_property
    def _shapes(self) -> list[tuple[int, int, int]]:
        """A horizon's table has one cell for all later times, and one for all competing causes."""
        n_risks, n_endings = len(self._logits), 1 + len(self.causes)
        at_times = [(n_risks, self.times.index(horizon.time) + 2, min(n_endings, 3)) for horizon in self._horizons]
        return [(n_risks, len(self._grid), n_endings), *at_times] * (1 + self.linear)

    def _is_overall(self, table: int) -> bool:
        return table % (1 + len(self._horizons)) == 0

    def _risk_cells(self, table: int, risks: np.ndarray) -> np.ndarray:
        """The overall risk is like the logarithm of a hazard, and the others are probabilities."""
        return nearest_cells(self._logits, risks if self._is_overall(table) else logit(risks))

    def _risk_values(self, table: int, cells: np.ndarray) -> np.ndarray:
        logits = self._logits.take(cells, mode="clip")
        return logits if self._is_overall(table) else scipy.special.expit(logits)

    def _tables(self, risks: np.ndarray, times: np.ndarray, causes: np.ndarray, counts: np.ndarray) -> list[FollowUp]:
        endings = [causes]
        for at, horizon in enumerate(self._horizons):
            endings.append(np.where(causes == at % len(self.causes) + 1, 1, 2) * (causes > 0) * (times <= horizon.time))
        return [FollowUp(column, times, endings[at % len(endings)], counts) for at, column in enumerate(risks.T)]

    def _estimates(self, tables: list[FollowUp]) -> Estimates:
        found = {"c_index": index} if (index := concordance(tables[0])) else {}
        if self._limit is not None and (index := uno_concordance(tables[0], self._limit)):
            found["uno_c"] = index
        for horizon, rows in zip(self._horizons, tables[1:], strict=True):
            found |= horizon.estimates(rows)
        return found

    def _comparisons(
        self, kind: type[AnyPaired], ours: Estimates, theirs: Estimates, spread: Spread
    ) -> list[AnyPaired]:
        wanted = {"c_index": Value("c_index", None), "uno_c": Value("uno_c", None, at=self._limit)}
        for one in self._horizons:
            wanted |= {one.key(metric): Value(metric, None, one.cause, one.time) for metric in ("auc", "brier")}
        return [
            kind.of(value._replace(value=own), start, spread.difference(key, own - start))
            for key, value in wanted.items()
            if key in ours and key in theirs
            for own, start in [(ours[key][0], theirs[key][0])]
        ]

    def _risk_groups(self, rows: FollowUp, effect: float) -> list[RiskGroup]:
        """Each curve ends where its group's follow-up does."""
        grid = np.setdiff1d(self.times, np.nextafter(self.horizons, 0))
        group, found = similar_groups(rows.risks, rows.counts, len(_GROUP_NAMES)), []
        for at, name in enumerate(_GROUP_NAMES[group.max() + 1]):
            part = rows.take(group == at)
            table, times = LifeTable(part), grid[: max(np.searchsorted(grid, part.times.max(), "right"), 1)]
            incidences = np.array([table.incidence(1 + cause) for cause in range(len(self.causes))])
            steps = table.steps_by(times)
            at_risk = np.append(table.at_risk, 0)[steps].astype(np.int64)
            columns = times.tolist(), table.survival(times, effect), at_risk.tolist(), incidences.T[steps].tolist()
            curve = [SurvivalPoint(*point) for point in zip(*columns, strict=True)]
            found.append(RiskGroup(name, int(part.counts.sum()), int(part.counts @ (part.causes > 0)), curve))
        return found
