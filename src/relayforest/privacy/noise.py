"""Gaussian noise from NumPy's sampler, on a stream of AES in counter mode that nobody can predict without its key."""

import numpy as np

from relayforest.threads import Workers

KEY_BYTES = 16
_CELLS_A_STREAM = 1 << 16  # fixed, so that the number of threads does not change seeded noise


def secret_generator(key: bytes) -> np.random.Generator:
    from randomgen import AESCounter  # here, since an exact job has no use for it

    return np.random.Generator(AESCounter(key=int.from_bytes(key[:KEY_BYTES], "little")))


def in_noisy_steps(
    vector: np.ndarray, step: float, deviation: float, random: np.random.Generator, workers: Workers
) -> np.ndarray:
    """The vector plus noise, in whole steps, as float64. Rounding removes the digits that could betray the vector."""
    steps = np.empty(len(vector))

    def fill(stream: tuple[int, np.random.Generator]) -> None:
        cells = slice(stream[0], stream[0] + _CELLS_A_STREAM)
        part = np.multiply(vector[cells], 1 / step, out=steps[cells], dtype=np.float64)
        noise = stream[1].standard_normal(len(part), np.float32)
        noise *= deviation / step
        part += noise
        np.rint(part, out=part)

    starts = range(0, len(steps), _CELLS_A_STREAM)
    workers.map(fill, [(start, secret_generator(random.bytes(KEY_BYTES)) if start else random) for start in starts])
    return steps
