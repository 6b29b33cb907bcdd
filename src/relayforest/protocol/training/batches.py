"""Adding trees with counted votes to a forest, a batch at a time."""

import mmap
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest.forest import Forest
from relayforest.forest.splits import split_width
from relayforest.forest.votes import Votes
from relayforest.protocol.federation import Federation
from relayforest.protocol.messages import Steps
from relayforest.protocol.training.growth import relay
from relayforest.protocol.training.labels import final_votes
from relayforest.protocol.training.plan import Batch, Plan
from relayforest.trees.nodes import Extension, Trees


def _off_heap(array: np.ndarray) -> np.ndarray:
    """A memory-mapped copy, which goes back to the system when it is freed. The heap would keep that memory."""
    if array.nbytes < 1 << 16:
        return array
    copy = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes))
    copy[...] = array
    return copy


class Grower:
    """A tree depends only on its index in the forest, so neither batches nor pauses change the model."""

    def __init__(
        self,
        federation: Federation,
        schema: Schema,
        plan: Plan,
        batch_size: int | None,
        progress: Callable[[float], None],
        start: Forest | None = None,
    ) -> None:
        self._federation, self._schema, self._plan = federation, schema, plan
        self._batch_size, self._progress = batch_size, progress
        self._grown = None if start is None else (start.trees, start.counted_votes)

    @property
    def n_trees(self) -> int:
        return len(self._grown[0]) if self._grown else 0

    def up_to(self, n_trees: int) -> Steps[tuple[Trees, Votes]]:
        """The trees so far, and as many more as make `n_trees`."""
        splits, votes = ([self._grown[0].splits()], [self._grown[1]]) if self._grown else ([], [])
        firsts = range(self.n_trees, n_trees, self._batch_size or n_trees)
        for first, end in pairwise([*firsts, n_trees]):

            def progress(share: float, first: int = first, end: int = end) -> None:
                self._progress((first + share * (end - first)) / n_trees)

            batch = self._new_batch(first, end)
            yield from relay(self._federation, batch, np.arange(end - first), progress)
            votes.append((yield from final_votes(self._federation, batch)))
            splits.append(batch.trees.splits())
            if len(firsts) > 1:
                splits[-1], votes[-1] = Extension(*map(_off_heap, splits[-1])), Votes(*map(_off_heap, votes[-1]))
        votes = [Votes.join(votes)]  # frees the parts before the trees are allocated
        self._grown = Trees.from_parts(splits), votes[0]
        return self._grown

    def grows_the_same(self) -> Steps[bool]:
        """Whether the sites' present rows and bags reproduce the first and the last of the trees so far."""
        if self._grown is None:
            return True
        for tree in 0, self.n_trees - 1:
            batch = self._new_batch(tree, tree + 1)
            yield from relay(self._federation, batch, np.arange(1), lambda share: None)
            if not np.array_equal(batch.trees.splits().splits, self._grown[0].splits(np.array([tree])).splits):
                return False
        return True

    def _new_batch(self, first: int, end: int) -> Batch:
        settings = self._plan.settings
        trees = Trees(end - first, split_width(self._schema, settings.oblique), settings.max_depth)
        return Batch(self._schema, self._plan, trees, first)
