"""Training and scoring each method in each repeat, and the table of their means."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from relayforest.errors import Notice, SettingsError
from relayforest.forest.file import to_bytes
from relayforest.forest.forest import Forest
from relayforest.metrics.curves import area_under_roc
from relayforest.metrics.scored import Scored
from relayforest.metrics.tally import tally_of
from relayforest.protocol.schema.columns import PublicSchema, in_class_order
from relayforest.research.comparison.methods import Methods
from relayforest.research.comparison.splits import Drawer, Parts, hold_out
from relayforest.runtime.local import train
from relayforest.runtime.wired import Traffic
from relayforest.settings import Settings, is_whole
from relayforest.tables.labels import class_positions
from relayforest.tables.names import match_names
from relayforest.tables.pooling import pool
from relayforest.tables.rows import Rows
from relayforest.threads import Workers

MAX_REPEATS = 1000
ALONE, UNION, CENTRAL = "alone", "union", "central"
_SPREAD = ("accuracy", "balanced_accuracy", "auc", "gain", "own_accuracy", "own_gain")
_COUNTED = ("rows", "rounds", "bytes")

Record = dict[str, Any]


def run_trials(
    draw: Drawer,
    methods: Methods,
    given: PublicSchema,
    repeats: int,
    test_share: float,
    workers: Workers,
    progress: Callable[[float, float, str], None] | None = None,
) -> pl.DataFrame:
    if not is_whole(repeats, 1, MAX_REPEATS):
        raise SettingsError(f"The repeats must be a whole number from 1 to {MAX_REPEATS:,}, not {repeats!r}.")
    if not 0 < test_share < 1:
        raise SettingsError(f"The test share must be above 0 and below 1, not {test_share!r}.")
    records: list[Record] = []
    with warnings.catch_warnings():
        for repeat, random in enumerate(np.random.default_rng(methods.baseline.random_state).spawn(repeats)):
            training, test = hold_out(draw(random), test_share, random)
            trial = _Trial(training, test, given, int(random.integers(2**63)), workers)
            n_records = len(methods.federated) + len(training) + 2
            for done, record in enumerate(trial.records(methods, count_traffic=repeat == 0), 1):
                warnings.simplefilter("ignore", Notice)  # the first forest has given those about the sites
                records.append(record)
                if progress:
                    progress(repeat + done / n_records, repeats, f"Repeat {repeat + 1} of {repeats}")
    return _means(records, [ALONE, UNION, *methods.federated, CENTRAL])


class _Trial:
    """One repeat: every method trains on the same rows, with the same seed."""

    def __init__(self, training: Parts, test: Parts, given: PublicSchema, seed: int, workers: Workers) -> None:
        self._training, self._given, self._seed, self._workers = training, given, seed, workers
        self._pooled, self._test = pool(list(training.values())), pool(list(test.values()))
        self._own_training, self._own_test = _places(training), _places(test)
        self._classes = in_class_order(self._test.labels.names)
        self._truth = class_positions(self._test.labels.as_levels(), self._classes)

    def records(self, methods: Methods, count_traffic: bool) -> Iterator[Record]:
        # The chosen method goes first: every gain needs it, and it finds what is wrong between the sites' columns.
        for name in dict.fromkeys([methods.chosen, *methods.federated]):
            traffic = Traffic() if count_traffic else None
            probabilities = self._predict(self._train(self._training, methods.federated[name], traffic))
            if name == methods.chosen:
                self._chosen_right = self._right(probabilities)
            yield self._record(name, probabilities) | (_cost(traffic) if traffic else {})
        yield from self._alone_and_merged(methods.baseline)
        yield self._record(CENTRAL, self._predict(self._train({CENTRAL: self._pooled}, methods.baseline)))

    def _alone_and_merged(self, settings: Settings) -> Iterator[Record]:
        total, sizes = np.zeros((len(self._truth), len(self._classes))), []
        for site, rows in self._own_training.items():
            if len(rows):
                part = self._pooled.take(rows, f"site {site!r}")
                forest = self._train({site: part}, _for_classes_of(part, settings))
                probabilities, own = self._predict(forest), self._own_test[site]
                total += probabilities
                sizes.append(len(to_bytes(forest)))
                record = self._record(ALONE, probabilities) | {"site": site, "rows": len(rows)}
                if len(own):
                    accuracy = self._right(probabilities)[own].mean()
                    record |= {"own_accuracy": accuracy, "own_gain": self._chosen_right[own].mean() - accuracy}
                yield record
        yield self._record(UNION, total / len(sizes)) | {"rounds": 1, "bytes": np.mean(sizes)}

    def _train(self, parts: Parts, settings: Settings, traffic: Traffic | None = None) -> Forest:
        return train(parts, replace(settings, random_state=self._seed), self._given, self._workers, watch=traffic)

    def _predict(self, forest: Forest) -> np.ndarray:
        """For the test rows, with a column for every class, also one that this forest never met."""
        own = forest.predict(forest.bin(self._test.features, self._workers, quiet=True), self._workers)
        return np.pad(own, ((0, 0), (0, 1)))[:, match_names(self._classes, forest.schema.classes)]

    def _right(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1) == self._truth

    def _record(self, method: str, probabilities: np.ndarray) -> Record:
        """Without `classifier_metrics`, whose intervals and calibration would take as long as training."""
        right, sizes = self._right(probabilities), np.bincount(self._truth)
        histograms = tally_of(Scored(probabilities, self._truth))[0].histograms
        areas = [area for area, _ in filter(None, map(area_under_roc, histograms))]
        return {
            "method": method,
            "rows": self._pooled.features.n_rows,
            "accuracy": right.mean(),
            "balanced_accuracy": np.mean(np.bincount(self._truth, right)[sizes > 0] / sizes[sizes > 0]),
            "auc": np.mean(areas) if areas else None,
            "gain": self._chosen_right.mean() - right.mean(),
        }


def _for_classes_of(rows: Rows, settings: Settings) -> Settings:
    """Without the weights of classes that this site lacks."""
    if not isinstance(weights := settings.class_weight, dict):
        return settings
    own = [rows.labels.names[at] for at in np.flatnonzero(rows.labels.counts())]
    kept = {name: weights[name] for name, at in zip(weights, match_names(list(weights), own), strict=True) if at >= 0}
    return replace(settings, class_weight=kept)


def _places(parts: Parts) -> dict[str, np.ndarray]:
    """Where each site's rows stand once they are pooled."""
    ends = np.cumsum([rows.features.n_rows for rows in parts.values()])
    return dict(zip(parts, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))


def _cost(traffic: Traffic) -> Record:
    return {"rounds": traffic.rounds, "bytes": (traffic.sent + traffic.received).total() / len(traffic.sent)}


def _means(records: list[Record], order: list[str]) -> pl.DataFrame:
    schema = {"method": pl.String, "site": pl.String} | dict.fromkeys(_COUNTED + _SPREAD, pl.Float64)
    counts = [pl.col(name).mean().round().cast(pl.Int64) for name in _COUNTED]
    spreads = [each for name in _SPREAD for each in (pl.col(name).mean(), pl.col(name).std().alias(f"{name}_sd"))]
    table = pl.DataFrame(records, schema).group_by("method", "site").agg(*counts, *spreads)
    return table.sort(pl.col("method").cast(pl.Enum(order)), "site")
