"""Fixed-width integers, called cells. They are added modulo 2**bits, so a sum that overflows wraps round."""

import numpy as np

MAX_BITS = 64
_CELLS_AT_ONCE = 1 << 16  # a multiple of 8; unpacked, a cell takes a byte a bit
_ODD = np.uint64(0x9E3779B97F4A7C15)


def cell_type(bits: int) -> np.dtype:
    return np.min_scalar_type((1 << bits) - 1).newbyteorder("<")


def n_bytes(n_cells: int, bits: int) -> int:
    return -(-n_cells * bits // 8)


def to_bytes(cells: np.ndarray, bits: int) -> bytes:
    """The low bits of each cell, which has the `cell_type`."""
    rows = cells.view(np.uint8).reshape(len(cells), -1)
    if bits % 8 == 0:
        return rows[:, : bits // 8].tobytes()
    parts = (rows[start : start + _CELLS_AT_ONCE] for start in range(0, len(rows), _CELLS_AT_ONCE))
    return b"".join(np.packbits(np.unpackbits(part, 1, bits, "little"), bitorder="little").tobytes() for part in parts)


def from_bytes(data: bytes, n_cells: int, bits: int) -> np.ndarray:
    """Eight cells fill `bits` bytes, so every eighth cell begins at the same bit of a byte, and is read as a word."""
    n_groups = -(-n_cells // 8)
    stored, cells = data.ljust(n_groups * bits + 9, b"\0"), np.empty((n_groups, 8), cell_type(bits))
    for position in range(8):
        start, shift = divmod(position * bits, 8)
        words = np.ndarray(n_groups, "<u8", stored, start, (bits,)) >> np.uint64(shift)
        if shift + bits > MAX_BITS:
            words |= np.ndarray(n_groups, np.uint8, stored, start + 8, (bits,)) << np.uint64(MAX_BITS - shift)
        cells[:, position] = words & np.uint64((1 << bits) - 1)
    return cells.reshape(-1)[:n_cells]


def values_of(cells: np.ndarray, bits: int, signed: bool) -> np.ndarray:
    """The low `bits` of each cell as int64, sign-extended if `signed`."""
    shifted = cells.astype(np.uint64) << np.uint64(MAX_BITS - bits)
    if signed:
        return shifted.view(np.int64) >> MAX_BITS - bits
    return (shifted >> np.uint64(MAX_BITS - bits)).view(np.int64)


def checksum(values: np.ndarray) -> np.ndarray:
    """A linear hash of an int64 vector: the parts' checksums add up to the total's, unless a cell overflowed."""
    weights = np.arange(1, len(values) + 1, dtype=np.uint64) * _ODD
    weights ^= weights >> np.uint64(29)
    return np.array([values.view(np.uint64) @ weights], "<u8")
