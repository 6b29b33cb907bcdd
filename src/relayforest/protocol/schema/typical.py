"""How the federation's rows are spread over each feature's bins, and where one site's differ from that.

A site whose rows in a leaf are of one class cannot tell which feature parts it from another site's class. A feature
on which its rows differ from the federation's is a far better guess than a random one.
"""

from itertools import pairwise

import msgspec
import numpy as np

from relayforest.tables.schema import WHOLE_SHARE, Feature, Schema
from relayforest.trees.bins import largest_gaps

_TELLING = 0.08  # larger gaps between two distributions count as no better: that keeps the trees diverse
_TELLING_TRIES, _MOST_TRIES = 1.5, 64  # the tries should meet this many telling features
_NOISE = 1.2  # over the root of the site's rows: a gap that chance seldom reaches


def with_rows(feature: Feature, rows: np.ndarray) -> Feature:
    """The feature, given the federation's rows in each of its named levels, or in each of its bins from 1 on."""
    reached = np.rint(WHOLE_SHARE * np.cumsum(rows) / rows.sum()) if rows.any() else np.empty(0)
    return msgspec.structs.replace(feature, reached=reached.astype(np.uint8))


def with_spread(schema: Schema, values: np.ndarray, rows: np.ndarray, bounds: np.ndarray) -> Schema:
    """The schema, given how many rows lie at which values, for one numeric column after another."""
    features = list(schema.features)
    for position, (start, end) in zip(schema.numeric.tolist(), pairwise(bounds.tolist()), strict=True):
        edges = features[position].edges
        in_bins = np.bincount(edges.searchsorted(values[start:end]), rows[start:end], len(edges) + 1)
        features[position] = with_rows(features[position], in_bins)
    return msgspec.structs.replace(schema, features=tuple(features))


def oddness(schema: Schema, bins: np.ndarray) -> np.ndarray:
    """For each feature, the largest gap between these rows' cumulative shares and the federation's, within limits."""
    firsts, reached = schema.reached
    gaps, sizes = np.empty((2, len(bins)))
    largest_gaps(bins, firsts, reached, np.empty(256, np.int64), gaps, sizes)
    return np.minimum(gaps, _TELLING) * (gaps * np.sqrt(sizes) > _NOISE)


def tries_for(odd: np.ndarray) -> int:
    """The random features to try in order to meet a telling one. Where most are telling, any will do."""
    return max(1, min(int(_TELLING_TRIES * _TELLING / odd.mean()), len(odd), _MOST_TRIES)) if odd.any() else 1
