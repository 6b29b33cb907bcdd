"""Labelled rows, as a site holds them."""

from typing import NamedTuple

import numpy as np

from relayforest.data.table import Labels, Levels, Numbers, Table
from relayforest.errors import DataError
from relayforest.limits import MAX_SITES

_MEAN_WEIGHT = 1024
_MOST_WEIGHT = 1 << 30  # of all rows together: kernels count in 32 bits


class Rows(NamedTuple):
    features: Table
    labels: Labels
    weights: np.ndarray | None = None  # float64, above 0, with a mean of about 1; None where all rows weigh the same
    ids: Levels | None = None  # rows with one ID stay in one fold
    left_out: int = 0  # the further rows of the site's file, which had no outcome
    largest_weight: float | None = None  # on the scale of `weights`, if a study declares it
    # These two are for the metrics alone. No training request reads them.
    against: Numbers | None = None  # an existing score
    subgroups: Table | None = None  # the column by which the metrics are divided, which need not be a feature

    def take(self, rows: np.ndarray, source: str | None = None) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        taken = self.features.take(rows, source), self.labels.take(rows), weights, self.ids and self.ids.take(rows)
        against, subgroups = self.against and self.against.take(rows), self.subgroups and self.subgroups.take(rows)
        return Rows(*taken, largest_weight=self.largest_weight, against=against, subgroups=subgroups)

    def require_labels(self) -> None:
        if self.labels.missing().any():
            raise DataError(f"Some rows of {self.features.source} have no label. Fill it in, or remove those rows.")


def by_site(
    rows: Rows, sites: Levels | None, weights: np.ndarray | None = None, largest_weight: float | None = None
) -> dict[str, Rows]:
    """Each site's rows, in their order and without those of weight 0. With no `sites`, all are at one site."""
    codes, names = (np.zeros(rows.features.n_rows, np.int32), ("all",)) if sites is None else (sites.codes, sites.names)
    if n_missing := np.count_nonzero(codes < 0):
        raise DataError(
            f"{n_missing:,} row(s) of {rows.features.source} have no site, first data row {codes.argmin() + 1:,}. "
            "Give each row one, and remove any row of totals or units."
        )
    check_site_count(len(names))
    if weights is not None:
        scaled, largest = scaled_weights(weights, largest_weight)
        rows, codes = rows._replace(weights=scaled, largest_weight=largest), np.where(weights > 0, codes, -1)
    elif sites is None:
        return {names[0]: rows}
    order = np.argsort(codes.astype(np.int16), kind="stable")
    parts = np.split(order, np.searchsorted(codes[order], np.arange(len(names))))[1:]
    return {name: rows.take(part, f"site {name!r}" if sites else None) for name, part in zip(names, parts, strict=True)}


def check_site_count(count: int) -> None:
    if count > MAX_SITES:
        raise DataError(f"There are {count:,} sites; the limit is {MAX_SITES:,}. Check what names the sites.")


def scaled_weights(weights: np.ndarray, largest: float | None = None) -> tuple[np.ndarray | None, float | None]:
    """The weights and a study's cap on them, as `Rows` holds both. Leave out the rows of weight 0."""
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise DataError("Weights must be finite numbers of at least 0, and none may be missing.")
    used = weights[weights > 0]
    if len(used) == 0:
        raise DataError("Every weight is zero. Give at least one row a weight above 0.")
    if largest is None and used.min() == used.max():
        return None, None
    shares = np.minimum(weights.astype(np.float64) / (largest or used.max()), 1)
    mean = float(shares[weights > 0].mean())
    return shares / mean, largest and 1 / mean


def whole_weights(weights: np.ndarray) -> np.ndarray:
    """A site's weights as kernels take them. Under noise they are not rounded: that would depend on the other rows."""
    scale = min(_MEAN_WEIGHT, _MOST_WEIGHT / max(weights.sum(), 1))
    return np.maximum(np.rint(weights * scale), 1).astype(np.int64)
