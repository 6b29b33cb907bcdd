"""A site's shares of outcomes, levels and bins, compared with the rough shares of all sites that a model keeps."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from relayforest.data.class_names import class_positions
from relayforest.data.rows import Rows
from relayforest.data.schema import FIRST_LEVEL_BIN, MISSING_BIN, Schema
from relayforest.forest.forest import Forest
from relayforest.forest.record import TrainingRecord

_ALPHA = 0.002  # the family-wise error rate of the tests of one kind, over all sites
_MIN_LOG_ODDS_RATIO, _MIN_RATE_GAP = 1.2, 0.1  # between a site's rate and the other sites'
_MEAN_GAP = 1.2  # standard deviations between a site's mean target and the others'
_SHARE_GAP = 0.45  # the total variation (or Kolmogorov) distance between a site's shares and the others'
_SCALE_GAP = 0.6  # for a measurement. One odd site of three puts the other two at 0.5, so this is higher.
_SCALE_RATIO = 1.8  # of medians. It is low enough to catch pounds against kilograms.
_FEW_CODES = 8
_SIGMA_OF_CLASSES, _SIGMA_OF_BINS = 80.0, 160.0  # in rows at an epsilon of 1; for bins, times the root of the features
_MAX_SIGMA = 0.4
_MAX_SIGMA_OF_NUMBERS = 0.2  # past it, a number's bins may miss its values altogether
_MOST_CELLS = 1 << 16  # of the counts of sites that are compared at once
_MAX_SITE_SHARE = 0.9  # past it, too few rows are left to estimate the other sites' shares


class Sample(NamedTuple):
    bins: np.ndarray  # (features, rows), of some of a site's rows
    weights: np.ndarray | None  # of those rows
    rows_per_person: float
    others: float  # the other sites' share of all rows

    @classmethod
    def of(cls, forest: Forest, rows: Rows, bins: np.ndarray, weights: np.ndarray | None) -> Self:
        n_rows, n_all = rows.features.n_rows, _record(forest).rows
        n_people = n_rows if rows.ids is None else np.count_nonzero(rows.ids.counts()) + rows.ids.missing().sum()
        # With weights, the model's total is not a number of people.
        share = n_people / n_all if n_all and weights is None else 1 / forest.n_sites
        return cls(bins, weights, n_rows / n_people, 1 - min(share, _MAX_SITE_SHARE))


def site_critical_z(forest: Forest, n_tests: int) -> float:
    """The two-sided critical z, with a Bonferroni correction for `n_tests` at each site."""
    return -NormalDist().inv_cdf(_ALPHA / 2 / forest.n_sites / max(n_tests, 4))


def is_comparable(forest: Forest) -> bool:
    """Whether the model's shares of all sites' rows are precise enough to compare a site with."""
    return forest.n_sites > 1 and forest.record is not None and _sigma_of_bins(forest) < _MAX_SIGMA


def odd_outcome(forest: Forest, rows: Rows, sample: Sample) -> list[str]:
    """Phrases for how the site's outcome differs. All its rows count, with their weights, as they did in training."""
    labels, classes, record = rows.labels, forest.schema.classes, _record(forest)
    weights = np.ones(rows.features.n_rows) if rows.weights is None else rows.weights.astype(np.float64)
    size = weights.sum() ** 2 / (weights @ weights) / sample.rows_per_person
    sigma, z = _sigma(forest, _SIGMA_OF_CLASSES), site_critical_z(forest, len(classes))
    has_values = _sigma_of_bins(forest) < _MAX_SIGMA_OF_NUMBERS
    if len(record.shares) != len(classes):
        return []
    positions = class_positions(labels.classes(), classes)
    own = np.bincount(positions + 1, weights, len(classes) + 1)[1:] / weights.sum()
    overall = np.array(record.shares)
    theirs = own + (overall - own) / sample.others
    is_large = (abs(_log_odds(own) - _log_odds(theirs)) > _MIN_LOG_ODDS_RATIO) & (abs(own - theirs) > _MIN_RATE_GAP)
    error = np.sqrt((overall * (1 - overall)).clip(1 / size) / size + sigma**2)
    odd = np.flatnonzero((is_large | (own == 0)) & (abs(own - overall) > z * error))
    odd = odd[np.argsort(-abs(own - overall)[odd])]
    if len(classes) == 2 == len(odd) and forest.schema.positive is not None:
        odd = np.array([forest.schema.positive])
    role = forest.kind.roles[-1]
    name = role.key + " {}" if role.codes else "{!r}"
    found = [f"{name.format(classes[at])} in {own[at]:.0%} of rows against {overall[at]:.0%} in all" for at in odd]
    least_gap = max(_MEAN_GAP * sample.others, z * np.sqrt(1 / size + sigma**2))
    return found + (forest.outcome.mismatches(labels, classes, weights, least_gap) if has_values else [])


def odd_columns(forest: Forest, samples: Sequence[Sample]) -> list[dict[str, list[int]]]:
    """For each site, the positions of its features with each kind of mismatch."""
    schema = forest.schema
    overall, sigma = _shares(schema), _sigma_of_bins(forest)
    filled = np.mean([np.count_nonzero(sample.bins, axis=1) / sample.bins.shape[1] for sample in samples], axis=0)
    sigmas = sigma / np.maximum(filled, 1e-9)  # the fewer values a column has, the more noise moves its shares
    z = site_critical_z(forest, len(schema.features))
    is_sharp = (sigmas == 0) | _parts_whole_numbers(schema)  # noisy bins spread a common value over its neighbours
    step = max(_MOST_CELLS // overall.size, 1)
    groups = (samples[first : first + step] for first in range(0, len(samples), step))
    verdicts = [dict(_odd_columns(schema, some, overall, sigmas, is_sharp, z)) for some in groups]
    odd = {kind: np.vstack([one[kind] for one in verdicts]) for kind in verdicts[0]}
    odd["empty"] &= ~np.isin(schema.names, forest.rules.optional)  # reading the files gave a notice for these
    # A column that is seldom filled may be empty at a site by chance. A lone site uses the model's shares.
    usually = filled if len(samples) > 1 else 1 - forest.missing_shares - sigma
    people = np.array([[sample.bins.shape[1] / sample.rows_per_person] for sample in samples])
    odd["empty"] &= people * usually > z**2
    for kind in ("levels", "scale", "constant") if len(samples) > 4 else ():
        odd[kind] &= odd[kind].mean(axis=0) <= 0.5  # where most sites differ, as in wards, that is the column's nature
    return [{kind: np.flatnonzero(odd[kind][site]).tolist() for kind in odd} for site in range(len(samples))]


def _odd_columns(
    schema: Schema, samples: Sequence[Sample], overall: np.ndarray, sigma: np.ndarray, is_sharp: np.ndarray, z: float
) -> Iterator[tuple[str, np.ndarray]]:
    """Each kind of mismatch, and which features have it, with a row for each sample."""
    counts, n_filled, inflation = map(np.array, zip(*(_counts(one, overall.shape) for one in samples), strict=True))
    counts[..., MISSING_BIN] = 0
    counts[:, schema.is_text, :FIRST_LEVEL_BIN] = 0  # the model's shares are of its named levels
    present, is_known, n_values = counts.sum(axis=2), overall.any(axis=1), (counts > 0).sum(axis=2)
    own, others = counts / np.maximum(present, 1e-9)[..., None], np.array([[one.others] for one in samples])
    difference = own - overall
    gaps = abs(difference.cumsum(axis=2)).max(axis=2)
    gaps[:, schema.is_text] = abs(difference[:, schema.is_text]).sum(axis=2) / 2
    # By chance, the gap in a column with many levels grows with the root of their number.
    spread = np.where(schema.is_text, np.sqrt(overall).sum(axis=1) / 2, 0.5)
    size = np.maximum(present, 1) / inflation[:, None]
    is_significant = is_known & (present > 0) & (gaps > (spread + z / 2) / np.sqrt(size) + sigma * z / 3)
    is_significant &= schema.is_text | (sigma < _MAX_SIGMA_OF_NUMBERS)
    is_far = is_significant & (gaps > _SHARE_GAP * others)
    is_coded = schema.is_text | (is_sharp & (n_values <= _FEW_CODES))
    scale = is_significant & ~is_coded & (gaps > _SCALE_GAP * others)
    for site, position in np.argwhere(scale).tolist():
        ours, feature = own[site, position].cumsum(), schema.features[position]
        theirs = ours - difference[site, position].cumsum() / others[site]
        medians = [np.argmax(shares >= 0.5) - 1 for shares in (ours, theirs)]
        smaller, larger = np.sort(abs(feature.bin_values()[medians]))
        scale[site, position] = feature.kind == "number" and larger >= _SCALE_RATIO * smaller > 0
    is_unnamed = is_known & (present == 0) & (n_filled > 20) & (sigma < 0.1)
    yield "levels", (is_far & is_coded & (n_values > 1)) | is_unnamed
    yield "scale", scale
    is_constant = is_significant & (n_values == 1)
    for position in np.flatnonzero(is_constant.any(axis=0) & ~is_sharp & ~schema.is_text).tolist():
        # Noisy bins may be all of a guess at one narrow range, so the others' values must lie well apart.
        values = schema.features[position].bin_values()[overall[position].cumsum().searchsorted([0.1, 0.9]) - 1]
        is_constant[:, position] &= np.ptp(values) > abs(values).max() / 2
    yield "constant", is_constant
    yield "empty", is_known & (n_filled == 0)


def _counts(sample: Sample, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, float]:
    """Each feature's rows in each bin, its rows that have a value, and how many rows are worth one person."""
    n_features, width = shape
    places = sample.bins + np.arange(0, n_features * width, width)[:, None]
    weights = None if sample.weights is None else np.tile(sample.weights / sample.weights.mean(), n_features)
    counts = np.bincount(places.ravel(), weights, n_features * width).reshape(shape)
    inflation = sample.rows_per_person * (1 if weights is None else np.mean(weights**2))
    return counts, (sample.bins != MISSING_BIN).sum(axis=1), inflation


def _parts_whole_numbers(schema: Schema) -> np.ndarray:
    edges = schema.padded_edges[:, : schema.n_bins.max()]
    return (np.isinf(edges) | (edges == np.floor(edges) + 0.5)).all(axis=1)


def _shares(schema: Schema) -> np.ndarray:
    """Of all sites' values in each bin, a row for each feature. Only zeros where the model does not know."""
    shares = np.zeros((len(schema.features), max(feature.n_bins for feature in schema.features)))
    for row, feature in zip(shares, schema.features, strict=True):
        if len(feature.reached):
            row[: feature.n_bins] = feature.bin_shares()
    return shares


def _sigma(forest: Forest, rows: float) -> float:
    """The rough standard deviation of the noise in one of the model's shares."""
    record = _record(forest)
    return rows / (record.epsilon * record.rows) if record.epsilon and record.rows else 0.0


def _sigma_of_bins(forest: Forest) -> float:
    return _sigma(forest, _SIGMA_OF_BINS * len(forest.schema.features) ** 0.5)


def _record(forest: Forest) -> TrainingRecord:
    assert forest.record is not None
    return forest.record


def _log_odds(shares: np.ndarray) -> np.ndarray:
    shares = shares.clip(0.005, 0.995)
    return np.log(shares / (1 - shares))
