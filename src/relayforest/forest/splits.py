"""Splits in the form that files and messages hold, and the check of every index before a kernel uses it."""

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.packing import integers, narrow, require
from relayforest.trees.nodes import NODE, OBLIQUE, PAYLOAD, RULE, SUBSET, Extension, pack_rules, unpack_rules

_MAX_SPLITS = 1 << 29  # in a tree, whose nodes are numbered in 31 bits


def split_width(schema: Schema, n_terms: int) -> int:
    """The int32 words of each split in memory. `n_terms` is the number of features in an oblique split."""
    return PAYLOAD + max(schema.subset_words, n_terms + 1 if n_terms else 0)


class StoredSplits(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    counts: np.ndarray  # one a tree
    nodes: np.ndarray  # these four: one a split
    features: np.ndarray
    kinds: np.ndarray
    cuts: np.ndarray
    payloads: np.ndarray  # int32: one row for each subset or oblique split

    @classmethod
    def of(cls, extension: Extension) -> "StoredSplits":
        features, kinds, cuts = unpack_rules(extension.splits[:, RULE])
        columns = map(narrow, (extension.counts, extension.splits[:, NODE], features, kinds, cuts))
        return cls(*columns, payloads=extension.splits[kinds >= SUBSET, PAYLOAD:])  # type: ignore[misc]

    def checked(self, schema: Schema, n_terms: int, n_trees: int | None = None) -> Extension:
        """Raises ValueError unless each split fits the schema. `Trees.extend` checks that it is on a leaf."""
        counts = integers(self.counts, "the trees' sizes", _MAX_SPLITS, n_trees)
        n_splits, width = int(counts.sum()), split_width(schema, n_terms)
        nodes = integers(self.nodes, "the splits' nodes", 2 * _MAX_SPLITS, n_splits)
        features = integers(self.features, "the splits' features", len(schema.features), n_splits)
        kinds = integers(self.kinds, "the splits' kinds", (OBLIQUE if n_terms else SUBSET) + 1, n_splits)
        cuts = integers(self.cuts, "the splits' cuts", 256, n_splits)
        oblique, has_payload = kinds == OBLIQUE, kinds >= SUBSET
        require((oblique | (schema.is_text[features] == (kinds == SUBSET))).all(), "a split does not fit its column")
        shape = np.count_nonzero(has_payload), width - PAYLOAD
        require(self.payloads.dtype == np.int32 and self.payloads.shape == shape, "the splits' payloads do not fit")

        splits = np.zeros((n_splits, width), np.int32)
        splits[:, NODE], splits[:, RULE] = nodes, pack_rules(features, kinds, cuts)
        splits[has_payload, PAYLOAD:] = self.payloads
        if n_terms:
            are_numbers = np.isin(splits[oblique, PAYLOAD : PAYLOAD + n_terms] & 0xFFFF, schema.numeric).all()
            require(are_numbers and (cuts[oblique] == n_terms).all(), "a combination is not valid")
        return Extension(counts, splits)
