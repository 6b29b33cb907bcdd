"""Random numbers inside kernels: SplitMix64, whose whole state is one integer."""

from typing import Any

import numpy as np

from relayforest.trees.jit import Pointer, inline, int64

# Whatever wraps around must be unsigned: the compiler takes signed overflow to be impossible, and builds on that.
_unsigned: Any = np.uint64
_STEP = _unsigned(0x9E3779B97F4A7C15)
_FIRST = _unsigned(0xBF58476D1CE4E5B9)
_SECOND = _unsigned(0x94D049BB133111EB)


def scramble_all(value: Any) -> Any:
    x = _unsigned(value)
    x = (x ^ x >> _unsigned(30)) * _FIRST
    x = (x ^ x >> _unsigned(27)) * _SECOND
    return int64(x ^ x >> _unsigned(31))


scramble = inline(scramble_all)


@inline
def start_stream(state: Pointer, key: int, index: int) -> None:
    state[0] = scramble(key ^ scramble(_unsigned(index + 1) * _STEP))


@inline
def bits(state: Pointer) -> int:
    state[0] = int64(_unsigned(state[0]) + _STEP)
    return scramble(state[0])


@inline
def uniform(state: Pointer) -> float:
    return (bits(state) & ((1 << 53) - 1)) / (1 << 53)


@inline
def below(state: Pointer, n: int) -> int:
    """An integer in [0, n), for n under 2**28."""
    return _scaled(bits(state), n)


@inline
def fill_below(state: Pointer, n: int, out: Pointer) -> None:
    """As `n` calls of `below`. None waits for the one before, so the compiler can make vectors of them."""
    start = _unsigned(state[0])
    for i in range(n):
        out[i] = _scaled(scramble(start + _unsigned(i + 1) * _STEP), n)
    state[0] = int64(start + _unsigned(n) * _STEP)


@inline
def _scaled(random: int, n: int) -> int:
    return ((random & ((1 << 35) - 1)) * n) >> 35
