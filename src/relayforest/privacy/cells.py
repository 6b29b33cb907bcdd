"""Integers in cells of a few bits. Cells are added modulo their range, so a sum that runs over wraps round."""

import numpy as np

MOST_BITS = 64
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
    for place in range(8):
        start, shift = divmod(place * bits, 8)
        words = np.ndarray(n_groups, "<u8", stored, start, (bits,)) >> np.uint64(shift)
        if shift + bits > MOST_BITS:
            words |= np.ndarray(n_groups, np.uint8, stored, start + 8, (bits,)) << np.uint64(MOST_BITS - shift)
        cells[:, place] = words & np.uint64((1 << bits) - 1)
    return cells.reshape(-1)[:n_cells]


def values_of(cells: np.ndarray, bits: int, signed: bool) -> np.ndarray:
    """The numbers that the cells' low bits stand for, as int64."""
    shifted = cells.astype(np.uint64) << np.uint64(MOST_BITS - bits)
    if signed:
        return shifted.view(np.int64) >> MOST_BITS - bits
    return (shifted >> np.uint64(MOST_BITS - bits)).view(np.int64)


def checksum(values: np.ndarray) -> np.ndarray:
    """One uint64 for an int64 vector. That of a sum is the sum of the parts', so it shows when a cell has wrapped."""
    weights = np.arange(1, len(values) + 1, dtype=np.uint64) * _ODD
    weights ^= weights >> np.uint64(29)
    return np.array([values.view(np.uint64) @ weights], "<u8")
