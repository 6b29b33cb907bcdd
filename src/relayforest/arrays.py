"""Where NumPy's overhead costs more than the work: general functions on small arrays, and fresh memory."""

import numpy as np


def padded(matrix: np.ndarray, before: int, after: int, value: float = 0) -> np.ndarray:
    """With columns of this value at its sides."""
    wider = np.full((len(matrix), before + matrix.shape[1] + after), value, matrix.dtype)
    wider[:, before : before + matrix.shape[1]] = matrix
    return wider


def rolled(vector: np.ndarray, shift: int) -> np.ndarray:
    return np.concatenate([vector[-shift:], vector[:-shift]])


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of each round's arrays, which it would hand back and then fault in page by page.

    It keeps blocks up to the size of the largest that was freed, to 32 MiB: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(30 << 20, np.uint8)
