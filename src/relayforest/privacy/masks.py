"""Masks that cancel in a total: each pair of sites agrees on a stream, which one adds and the other subtracts."""

from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

KEY_BYTES = 32
_BLOCK_CELLS = 1 << 15  # few enough to stay in the processor's cache


def public_key(private_key: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def add_masks(
    vectors: Sequence[np.ndarray], site: str, private_key: bytes, keys: Mapping[str, bytes], purpose: bytes
) -> None:
    """Mask unsigned vectors in place, for the total over the sites in `keys`. Raises ValueError for a bad key.

    The masks are derived from `purpose`, so it must change whenever the vectors can: a mask must not be used twice.
    """
    own = X25519PrivateKey.from_private_bytes(private_key)
    zeros = memoryview(bytes(8 * _BLOCK_CELLS))
    for other in keys.keys() - {site}:
        shared = own.exchange(X25519PublicKey.from_public_bytes(keys[other]))
        key = HKDF(SHA256(), KEY_BYTES, None, b"relayforest mask" + purpose).derive(shared)
        stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()  # each key serves one vector
        combine = np.add if site < other else np.subtract
        for vector in vectors:
            for start in range(0, len(vector), _BLOCK_CELLS):
                block = vector[start : start + _BLOCK_CELLS]
                combine(block, np.frombuffer(stream.update(zeros[: block.nbytes]), block.dtype), out=block)
