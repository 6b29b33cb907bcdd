"""The rows of the design matrix at a site, and the weights that bound their norms."""

from collections.abc import Callable
from typing import TypeVar

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest.linear import DesignMatrix
from relayforest.packing import require
from relayforest.protocol.site import Site
from relayforest.protocol.training.scoring import ScoredRows

Result = TypeVar("Result")

MAX_WHITENED_TERMS = 1000
_BLOCK_CELLS, _STRIPES = 1 << 16, 8  # fixed, so that the number of threads does not change how a sum is rounded


class Terms(msgspec.Struct, frozen=True, eq=False):
    """A row is the design's terms less their means, then the constant 1, all times the `whitening`.

    A row whose norm exceeds `max_norm` gets the weight (max_norm / norm)². That bounds its influence, and adds no bias,
    since it depends on the features alone.
    """

    design: DesignMatrix
    max_norm: float = msgspec.field(default=0.0, name="length")  # 0 for no weights
    whitening: np.ndarray | None = None

    def check(self, schema: Schema, is_noisy: bool) -> None:
        self.design.check(schema)
        require(0 < self.max_norm < 1e6 if is_noisy else self.max_norm == 0, "the terms' norm is out of range")
        if (whitening := self.whitening) is not None:
            require(is_noisy and len(self.design) <= MAX_WHITENED_TERMS, "these terms cannot be whitened")
            require(whitening.dtype == np.float64 and whitening.shape == (len(self.design) + 1,) * 2, "a matrix is bad")
            require((abs(whitening) < 1e4).all(), "the whitening is out of range")


class DesignRows:
    """Each row's `norms` and `weights`. The matrix itself is only ever built a block at a time."""

    def __init__(self, site: Site, scored: ScoredRows, schema: Schema, terms: Terms) -> None:
        self._bins, self._first, self._workers = scored.rows.bins, schema.first_bins, site.workers
        self._terms, self.by_bin = terms, terms.design.by_bin(schema)
        self.means = np.append(terms.design.means, -1)  # subtracting -1 from the empty last column gives the constant
        self._whitening = None if terms.whitening is None else terms.whitening.astype(np.float32)
        self.norms = self._plain_norms(scored)
        if terms.whitening is not None:  # it subtracts large numbers, so the norms must allow for float32's error
            rounding = (len(self.means) + 2) * np.finfo(np.float32).eps * np.linalg.norm(terms.whitening)
            self.norms = self._whitened_norms() + rounding * self.norms
        excess = np.maximum(self.norms / terms.max_norm, 1) if terms.max_norm else np.ones(len(self.norms))
        self.weights = (excess**-2).astype(np.float32)

    def products(self, weights: np.ndarray) -> np.ndarray:
        """The sum of each row's weight times the outer product of its terms."""
        roots = np.sqrt(weights).astype(np.float32)[:, None]

        def of_stripe(blocks: list[slice]) -> np.ndarray:
            weighted = (self._block(rows) * roots[rows] for rows in blocks)
            return sum((block.T @ block for block in weighted), np.zeros((len(self.means),) * 2))

        return np.sum(self._in_stripes(of_stripe), axis=0)

    def _plain_norms(self, scored: ScoredRows) -> np.ndarray:
        """Each feature's share of the squared norm follows from its bin, so this needs no matrix."""
        design, (terms, values), n_bins = self._terms.design, self.by_bin, np.diff(self._first)
        unset = np.bincount(design.features, design.means**2, len(n_bins)).repeat(n_bins)
        squares = (unset + values * (values - 2 * self.means[terms])).clip(0)  # never negative, so none cancel
        return np.sqrt(scored.of_bins(squares.astype(np.float32)[:, None])[:, 0] + 1) * 1.001  # for float32's rounding

    def _whitened_norms(self) -> np.ndarray:
        norms = np.empty(self._bins.shape[1])

        def of_stripe(blocks: list[slice]) -> None:
            for rows in blocks:
                block = self._block(rows)
                norms[rows] = np.sqrt(np.einsum("ij,ij->i", block, block))

        self._in_stripes(of_stripe)
        return norms

    def _in_stripes(self, work: Callable[[list[slice]], Result]) -> list[Result]:
        step = max(_BLOCK_CELLS // len(self.means), 256)
        blocks = [slice(start, start + step) for start in range(0, self._bins.shape[1], step)]
        return self._workers.map(work, [blocks[first::_STRIPES] for first in range(min(_STRIPES, len(blocks)) or 1)])

    def _block(self, rows: slice) -> np.ndarray:
        """These rows' terms, as float32."""
        features, (terms, values) = np.unique(self._terms.design.features), self.by_bin
        bins = self._bins[features, rows] + self._first[features, None]
        block = np.zeros((bins.shape[1], len(self.means)), np.float32)
        places = terms.take(bins) + np.arange(0, block.size, len(self.means))
        block.reshape(-1)[places] = values.astype(np.float32).take(bins)
        block -= self.means.astype(np.float32)
        return block if self._whitening is None else block @ self._whitening
