"""Gaussian noise from NumPy's sampler, on a stream of AES in counter mode that nobody can predict without its key."""

import numpy as np

from relayforest.threads import Workers

KEY_BYTES = 16
_MIN_CELLS, _MAX_STREAMS = 1 << 14, 32  # fixed, so that the number of threads does not change seeded noise


def secret_generator(key: bytes) -> np.random.Generator:
    from randomgen import AESCounter  # here, since an exact job has no use for it

    return np.random.Generator(AESCounter(key=int.from_bytes(key[:KEY_BYTES], "little")))


def add_noise_and_round(
    vector: np.ndarray, step: float, sigma: float, random: np.random.Generator, workers: Workers
) -> np.ndarray:
    """(vector + Gaussian noise) / step, rounded, as float64. The low digits of a noisy float could reveal its input."""
    steps, n_cells = np.empty(len(vector)), max(_MIN_CELLS, len(vector) // _MAX_STREAMS + 1)

    def fill(stream: tuple[int, np.random.Generator]) -> None:
        cells = slice(stream[0], stream[0] + n_cells)
        part = np.multiply(vector[cells], 1 / step, out=steps[cells], dtype=np.float64)
        noise = stream[1].standard_normal(len(part), np.float32)
        noise *= sigma / step
        part += noise
        np.rint(part, out=part)

    starts = range(0, len(steps), n_cells)
    workers.map(fill, [(start, secret_generator(random.bytes(KEY_BYTES)) if start else random) for start in starts])
    return steps
