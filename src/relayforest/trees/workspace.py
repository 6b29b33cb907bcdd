"""What growth works on: a site's rows, the rules, and scratch space."""

from typing import NamedTuple

import numpy as np

from relayforest.trees.binned import Binned
from relayforest.trees.lanes import LANES

FULL_WEIGHT = 4096
_CACHED_BYTES = 1 << 23  # a table up to this size is quick to read in any order
_NEARBY_SHARE = 16  # Copying a node with 1/16 of the rows still reads the table in long runs.
_MAX_FEATURES_PER_CANDIDATE = 16  # With more, most of a copy would never be read.


class Training(NamedTuple):
    """A site's rows, in class order. Stable partitions keep every node's rows in that order.

    With a `max_label` above 0, the labels are residuals, quantised from 0 to that, in any order. A row then counts
    `label` times in one pseudo-class and `max_label - label` times in another, so Gini gain is the fall in variance.
    """

    rows: Binned
    labels: np.ndarray  # int32
    cumulative_weights: np.ndarray  # of the rows
    weighted: bool
    people: np.ndarray  # int32, two a row: the next row of its person, in a ring, and that person's rows
    by_person: bool  # else `people` is empty
    is_text: np.ndarray  # uint8, one a feature
    has_text: bool
    values: np.ndarray  # float64, 256 a feature: what each bin stands for, then infinity; empty unless `on_values`
    feature_weights: np.ndarray  # int64, one a feature: its relative chance of being a candidate, up to FULL_WEIGHT
    n_features: int
    n_classes: int
    max_label: int = 0


class Rules(NamedTuple):
    floor: int
    n_candidates: int
    bag_size: int  # 0 for no first bootstrap
    node_bootstrap: bool
    gini: bool  # select by Gini gain, not by the Wilson-Hilferty score
    explore: float
    on_values: bool  # place the intervals by the bins' values, not their numbers
    deflate: bool  # divide a resample's chi-square by one plus its bootstraps
    n_terms: int  # features in an oblique candidate; 0 for none
    split_pure: bool  # cut at random where the rows are of one class: other sites may have another class there
    weigh_features: bool  # by their feature_weights
    min_rows_per_level: int  # in a node with fewer, levels are cut in the order of their names


class Scratch(NamedTuple):
    """Buffers for one thread. `cells`, `seen` and `leaf_rows` are all zero between uses."""

    random: np.ndarray
    copies: np.ndarray  # of each row in the bag
    members: np.ndarray  # the rows of the nodes being grown
    spare: np.ndarray
    drawn: np.ndarray
    weights: np.ndarray  # these three: one for each row of the node's sample
    classes: np.ndarray  # numbered within the node
    bins: np.ndarray  # LANES for each: one for each candidate
    gathered: np.ndarray  # the feature in each lane
    parts: np.ndarray  # with residuals: each row's weight in the first class, and then each one's in the second
    class_ends: np.ndarray
    class_inverses: np.ndarray  # one over the weight of each class
    class_sums: np.ndarray
    cells: np.ndarray  # bin by class: rows << 32 | weight
    seen: np.ndarray
    order: np.ndarray
    keys: np.ndarray
    features: np.ndarray
    constant: np.ndarray  # two a feature: the range of `members` in which it was last found to be constant
    scores: np.ndarray
    terms: np.ndarray
    stack: np.ndarray
    starting: np.ndarray  # for each place in `members`, the node whose rows start there, or 0
    leaves: np.ndarray
    n_nearby: int  # rows in these two, which hold a copy of one node
    nearby_bins: np.ndarray
    nearby_words: np.ndarray  # the rows' labels, their copies, and their numbers in the whole table
    leaf_rows: np.ndarray  # one a node

    @classmethod
    def sized_for(cls, data: Training, rules: Rules, n_nodes: int) -> "Scratch":
        n, p, n_classes = _places(data, rules), data.n_features, data.n_classes
        n_nearby = _nearby_rows(data, rules)

        def words(length: int) -> np.ndarray:
            return np.empty(length, np.int32)

        return cls(
            random=np.empty(1, np.int64),
            copies=words(n),
            members=words(n),
            spare=words(n),
            drawn=words(n),
            weights=words(n),
            classes=words(n),
            bins=np.zeros(n * LANES, np.uint8),
            gathered=words(LANES),
            parts=words(2 * n if data.max_label else 0),
            class_ends=words(n_classes + 1),
            class_inverses=np.empty(n_classes),
            class_sums=np.empty(2 * n_classes, np.int64),
            cells=np.zeros(256 * n_classes, np.int64),
            seen=np.zeros(256, np.uint8),
            order=words(3 * 258),
            keys=np.empty(256),
            features=words(p),
            constant=words(2 * p),
            scores=np.empty(rules.n_candidates + LANES),
            terms=words(rules.n_candidates * (rules.n_terms + 1)),
            stack=words(4 * (n // 2)),  # a waiting node has two rows or more
            starting=words(n),
            leaves=words(n),
            n_nearby=n_nearby,
            nearby_bins=np.empty(p * n_nearby, np.uint8),
            nearby_words=words(3 * n_nearby),
            leaf_rows=words(0),
        ).for_nodes(n_nodes)

    def has_room_for(self, data: Training, rules: Rules) -> bool:
        """Whether it serves other rows under the same settings."""
        same_shape = (len(self.features), len(self.class_inverses)) == (data.n_features, data.n_classes)
        return same_shape and len(self.copies) >= _places(data, rules) and bool(len(self.parts)) == bool(data.max_label)

    def for_nodes(self, n_nodes: int) -> "Scratch":
        return self._replace(leaf_rows=np.zeros(n_nodes, np.int32))


def _places(data: Training, rules: Rules) -> int:
    return max(data.rows.n_rows, rules.bag_size) + 8  # the branchless loops write a little past their rows


def _nearby_rows(data: Training, rules: Rules) -> int:
    """The largest node that is copied out of the table to be grown; 0 where copies would not pay."""
    n_rows, n_features = data.rows.n_rows, data.n_features
    pays = n_rows * (n_features + 8) > _CACHED_BYTES and n_features <= _MAX_FEATURES_PER_CANDIDATE * rules.n_candidates
    return n_rows // _NEARBY_SHARE if pays else 0
