"""Gaussian noise from NumPy's sampler, on a stream of AES in counter mode that nobody can predict without its key."""

from collections.abc import Callable

import numpy as np

from relayforest.threads import Workers

KEY_BYTES = 16
_MIN_CELLS, _MAX_STREAMS = 1 << 16, 32  # fixed, so that the number of threads does not change seeded noise
_MIN_CELLS_AHEAD = 1 << 13  # Fewer are drawn sooner than a thread wakes.


def secret_generator(key: bytes) -> np.random.Generator:
    from randomgen import AESCounter  # here, since an exact job has no use for it

    return np.random.Generator(AESCounter(key=int.from_bytes(key[:KEY_BYTES], "little")))


def draw_noise(n_cells: int, random: np.random.Generator, workers: Workers) -> Callable[[], np.ndarray]:
    """Begin to draw standard normal noise, while the caller works out what it is for. Call the result to get it.

    Until then, `random` must not be used.
    """
    noise, length = np.empty(n_cells, np.float32), max(_MIN_CELLS, n_cells // _MAX_STREAMS + 1)
    if n_cells < _MIN_CELLS_AHEAD:
        return lambda: random.standard_normal(dtype=np.float32, out=noise)
    starts = range(0, n_cells, length)
    streams = [(start, secret_generator(random.bytes(KEY_BYTES)) if start else random) for start in starts]

    def fill(stream: tuple[int, np.random.Generator]) -> None:
        stream[1].standard_normal(dtype=np.float32, out=noise[stream[0] : stream[0] + length])

    finish = workers.begin(fill, streams)

    def drawn() -> np.ndarray:
        finish()
        return noise

    return drawn


def add_noise_and_round(vector: np.ndarray, step: float, sigma: float, noise: np.ndarray) -> np.ndarray:
    """(vector + sigma * noise) / step, rounded, as float64. The low digits of a noisy float could reveal its input."""
    steps = np.multiply(vector, 1 / step, dtype=np.float64)
    steps += np.multiply(noise, sigma / step, out=noise)
    return np.rint(steps, out=steps)
