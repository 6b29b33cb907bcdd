"""The checks that masked and noisy requests meet at a site, and their replies at the coordinator."""

import numpy as np

from relayforest.limits import MAX_COLUMNS, MAX_LEVELS, MAX_SITES, MAX_TREES
from relayforest.packing import integers, require
from relayforest.privacy.digits import WORD_BITS
from relayforest.privacy.masks import KEY_BYTES
from relayforest.protocol.evaluation.scores import Score
from relayforest.protocol.masking import MOST_WORDS, Covered, Key, Masked, OfferKey
from relayforest.protocol.messages import Counts
from relayforest.protocol.private.releases import MAX_CELLS, Announce, CountBins, CountLeaves, NoisySum, SelectLevels
from relayforest.protocol.wire.codec import Form, Forms, Reply
from relayforest.protocol.wire.forms import check_names

_LEAST_COST = 1e-30  # so that the noise fits in 64 bits


def _check_masked(request: Masked) -> None:
    keys = request.keys.values()
    require(len(set(keys)) == len(keys) <= MAX_SITES and all(len(key) == KEY_BYTES for key in keys), "a key is bad")
    require(not isinstance(request.counts, Score) or request.counts.forests, "there is no model to score")
    require(0 < request.bits <= WORD_BITS, "the cells' width is out of range")
    require(0 < request.n_words <= MOST_WORDS and 0 <= request.first_word < 1 << 48, "the words are out of range")


def _read_key(request: OfferKey, key: Key) -> Key:
    require(len(key.public) == KEY_BYTES, "its key has the wrong length")
    return key


def _read_words(request: Masked, words: np.ndarray) -> Covered:
    require(words.dtype == np.uint64 and words.shape == (request.n_words + 1,), "its words do not fit the request")
    return Covered(words)


def _check_levels(request: SelectLevels) -> None:
    check_names(request.columns, "columns", MAX_COLUMNS)
    cost = request.price.cost
    require(_LEAST_COST < cost.rho < np.inf and cost.delta / MAX_COLUMNS > 0 and cost.delta < 1, "the price is bad")


def _read_levels(request: SelectLevels, lists: list[list[str]]) -> list[list[str]]:
    require(len(lists) == len(request.columns), "its levels do not fit the columns")
    for names in lists:
        check_names(names, "levels", MAX_LEVELS, least=0)
    return lists


def _check_noisy(request: NoisySum) -> None:
    require(0 < request.size() <= MAX_CELLS, "the number of counts is out of range")
    require(0 < request.n_sites <= MAX_SITES, "the number of sites is out of range")
    require(_LEAST_COST < request.price.cost.rho < np.inf, "the price is out of range")


def _check_leaves(request: CountLeaves) -> None:
    _check_noisy(request)
    require(0 < request.cells_touched() <= MAX_TREES, "the number of trees is out of range")
    nodes = integers(request.nodes, "the leaves", request.trees().first_nodes()[-1])
    # A leaf that came twice would be counted twice, and paid for once.
    require(request.nodes.dtype == np.int64 and (np.diff(nodes) > 0).all(), "the leaves are not in order")


def _read_noisy(request: NoisySum, reply: Counts) -> Counts:
    cells = integers(reply.cells, "the counts' cells", request.size())
    require(reply.values.dtype == np.int64 and reply.values.shape == cells.shape, "the counts do not fit their cells")
    return Counts(cells, reply.values)


_NOISY = Reply(Counts, _read_noisy)

PRIVACY: Forms = {
    OfferKey: Form(lambda request: None, Reply(Key, _read_key)),
    Masked: Form(_check_masked, Reply(np.ndarray, _read_words, lambda reply: reply.words, compress=False)),
    Announce: Form(lambda request: None, Reply(bool)),
    SelectLevels: Form(_check_levels, Reply(list[list[str]], _read_levels)),
    CountBins: Form(_check_noisy, _NOISY),
    CountLeaves: Form(_check_leaves, _NOISY),
}
