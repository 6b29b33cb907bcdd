"""The rows of the design matrix at a site, and the weights that bound their norms."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TypeVar

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest.linear import SLOPE, DesignMatrix
from relayforest.packing import pack, require
from relayforest.protocol.site import Site
from relayforest.protocol.training.scoring import ScoredRows

Result = TypeVar("Result")

MAX_WHITENED_TERMS = 1000
_BLOCK_CELLS, _STRIPES = 1 << 16, 8  # fixed, so that the number of threads does not change how a sum is rounded
_KEPT_CELLS = 1 << 22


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
    """Each row's `norms` and `weights`. The matrix itself is built a block at a time, and kept only if it is small."""

    def __init__(self, site: Site, scored: ScoredRows, schema: Schema, terms: Terms) -> None:
        design, self._workers = terms.design, site.workers
        make = partial(_Plain, scored, schema, design, keeps_blocks=terms.max_norm > 0)  # only noise needs them often
        self._plain = site.kept("design", (schema, scored.rows, pack(design)), make)
        self.by_bin, self.means, self._block = self._plain.by_bin, self._plain.means, self._plain.block
        self.norms = self._plain.norms if terms.max_norm else np.ones(scored.rows.n_rows, np.float32)  # else unused
        if terms.whitening is not None:  # it subtracts large numbers, so the norms must allow for float32's error
            whitening, plain = terms.whitening.T.astype(np.float32), self._plain
            self._block = plain.kept_if_small(lambda start: whitening @ plain.block(start))
            rounding = (len(self.means) + 2) * np.finfo(np.float32).eps * np.linalg.norm(terms.whitening)
            self.norms = self._whitened_norms() + rounding * self.norms
        excess = np.maximum(self.norms / terms.max_norm, 1) if terms.max_norm else np.ones(len(self.norms))
        self.weights = (excess**-2).astype(np.float32)

    def products(self, weights: np.ndarray) -> np.ndarray:
        """The sum of each row's weight times the outer product of its terms."""
        roots, step = np.sqrt(weights).astype(np.float32), self._plain.starts.step

        def of_stripe(starts: range) -> np.ndarray:
            weighted = (self._block(start) * roots[start : start + step] for start in starts)
            return sum((block @ block.T for block in weighted), np.zeros((len(self.means),) * 2))

        return np.sum(self._in_stripes(of_stripe), axis=0)

    def _whitened_norms(self) -> np.ndarray:
        norms = np.empty(len(self.norms))

        def of_stripe(starts: range) -> None:
            for start in starts:
                block = self._block(start)
                norms[start : start + block.shape[1]] = np.sqrt(np.einsum("ij,ij->j", block, block))

        self._in_stripes(of_stripe)
        return norms

    def _in_stripes(self, work: Callable[[range], Result]) -> list[Result]:
        starts = self._plain.starts
        return self._workers.map(work, [starts[first::_STRIPES] for first in range(min(_STRIPES, len(starts)) or 1)])


class _Plain:
    """The terms before any whitening, which serve all of a regression's sums."""

    def __init__(self, scored: ScoredRows, schema: Schema, design: DesignMatrix, keeps_blocks: bool) -> None:
        self.by_bin = design.by_bin(schema)
        terms, values = self.by_bin
        self.means = np.append(design.means, -1)  # subtracting -1 from the empty last column gives the constant
        self._scored, self._schema, self._design = scored, schema, design
        self.starts = range(0, scored.rows.n_rows, max(_BLOCK_CELLS // len(self.means), 256))
        self._keeps_blocks = keeps_blocks and scored.rows.n_rows * len(self.means) <= _KEPT_CELLS
        of_numbers = (values * np.append(design.bins == SLOPE, False)[terms]).astype(np.float32)
        block = partial(_block, scored.rows.bins, design, schema.first_bins, of_numbers, self.starts.step)
        self.block = self.kept_if_small(block)

    @cached_property
    def norms(self) -> np.ndarray:
        """Each feature's share of the squared norm follows from its bin, so this needs no matrix."""
        design, (terms, values), n_bins = self._design, self.by_bin, self._schema.n_bins
        unset = np.bincount(design.features, design.means**2, len(n_bins)).repeat(n_bins)
        squares = (unset + values * (values - 2 * self.means[terms])).clip(0)  # never negative, so none cancel
        return np.sqrt(self._scored.of_bins(squares[:, None])[:, 0] + 1) * 1.001  # for float32's rounding

    def kept_if_small(self, block: Callable[[int], np.ndarray]) -> Callable[[int], np.ndarray]:
        return cache(block) if self._keeps_blocks else block


def _block(
    bins: np.ndarray, design: DesignMatrix, first_bins: np.ndarray, values: np.ndarray, n_rows: int, start: int
) -> np.ndarray:
    """The terms of these rows as float32, with a row for each term. `values` has that of each bin of a number."""
    is_slope, rows = design.bins == SLOPE, bins[:, start : start + n_rows]
    block, slopes = np.empty((len(design) + 1, rows.shape[1]), np.float32), design.features[is_slope]
    block[:-1][is_slope] = values.take(np.add(rows[slopes], first_bins[slopes, None]))
    is_set = rows[design.features[~is_slope]] == design.bins[~is_slope, None].astype(np.uint8)
    block[:-1][~is_slope] = is_set - design.means[~is_slope, None].astype(np.float32)
    block[-1] = 1
    return block
