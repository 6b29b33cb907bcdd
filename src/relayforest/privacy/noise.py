"""Gaussian noise from NumPy's sampler, on a stream of AES in counter mode that nobody can predict without its key."""

import numpy as np

from relayforest.threads import Workers

KEY_BYTES = 16
_CELLS_A_STREAM = 1 << 17  # fixed, so that the number of threads does not change seeded noise


def secret_generator(key: bytes) -> np.random.Generator:
    from randomgen import AESCounter  # here, since an exact job has no use for it

    return np.random.Generator(AESCounter(key=int.from_bytes(key[:KEY_BYTES], "little")))


def add_noise(cells: np.ndarray, deviation: float, random: np.random.Generator, workers: Workers) -> None:
    """Add noise to a vector in place, and round it to whole numbers, which hides the traces of floating point."""

    def add(stream: tuple[int, np.random.Generator]) -> None:
        part = cells[stream[0] : stream[0] + _CELLS_A_STREAM]
        noise = stream[1].standard_normal(len(part), np.float32)
        noise *= deviation
        part += noise
        np.rint(part, out=part)

    starts = range(0, len(cells), _CELLS_A_STREAM)
    workers.map(add, [(start, secret_generator(random.bytes(KEY_BYTES)) if start else random) for start in starts])
