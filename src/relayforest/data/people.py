"""Whose rows they are. A person is an ID, or a row that has none."""

import hashlib

import numpy as np

from relayforest.data.rows import Rows
from relayforest.privacy.noise import secret_generator


def person_numbers(rows: Rows) -> np.ndarray:
    """For each row, the number of its person. They run from 0 without a gap."""
    places = np.arange(rows.features.n_rows)
    if rows.ids is None:
        return places
    # IDs that differ only in case are one person's.
    _, merged = np.unique([name.casefold() for name in (*rows.ids.names, "")], return_inverse=True)
    return np.unique(np.where(rows.ids.missing(), -1 - places, merged[rows.ids.codes]), return_inverse=True)[1]


def count_people(rows: Rows, groups: np.ndarray | None = None, n_groups: int = 1) -> np.ndarray:
    """The number of people in each group of rows. A row of group -1 is in none.

    Without `groups`, all rows are one group.
    """
    groups = np.zeros(rows.features.n_rows, np.int64) if groups is None else groups
    if rows.ids is not None:
        groups = np.unique(person_numbers(rows) * (n_groups + 1) + groups + 1) % (n_groups + 1) - 1
    return np.bincount(groups + 1, minlength=n_groups + 1)[1:]


def person_draws(rows: Rows, purpose: str, site: str, secret: bytes) -> np.ndarray:
    """A uniform random number for each row. A person's rows share it, and people are independent.

    An ID's number follows from the ID and the secret alone, so simulated sites that share a person agree on it.
    """

    def keyed(*words: str) -> bytes:
        return hashlib.blake2b(repr((purpose, *words)).encode(), key=secret, digest_size=16).digest()

    draws = secret_generator(keyed("site", site)).random(rows.features.n_rows)
    if rows.ids is None:
        return draws
    by_id, used = np.zeros(len(rows.ids.names) + 1), np.flatnonzero(rows.ids.counts())
    digests = b"".join(keyed("id", rows.ids.names[code].casefold()) for code in used.tolist())
    by_id[used] = (np.frombuffer(digests, "<u8")[::2] >> np.uint64(11)) / 2.0**53
    return np.where(rows.ids.missing(), draws, by_id[rows.ids.codes])
