"""Putting a site's scored rows into groups that meet the floor. A person counts once, however many rows they have.

A site reports groups, never rows. So every count is a number of whole groups, and so is whatever one count leaves of
another.
"""

import hashlib

import numpy as np

from relayforest.metrics.scored import Scored


def split_rows(
    rows: np.ndarray, keys: np.ndarray, scores: np.ndarray, floor: int, people: np.ndarray | None
) -> list[np.ndarray]:
    """The rows of at least `floor` people, split by key. Keys with too few share one part, which the nearest top up."""

    def n_people(part: np.ndarray) -> int:
        return len(part if people is None else np.unique(people[part]))

    rows = rows[np.argsort(keys[rows], kind="stable")]
    parts = np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1)
    is_large = [n_people(part) >= floor for part in parts]
    if all(is_large):
        return parts
    large = [part for part, enough in zip(parts, is_large, strict=True) if enough]
    pool = np.concatenate([part for part, enough in zip(parts, is_large, strict=True) if not enough])
    if n_people(pool) < floor:
        centre = scores[pool].mean(axis=0)
        distances = [np.abs(scores[part] - centre).sum(axis=1) for part in large]
        nearest = int(np.argmin([distance.min() for distance in distances]))
        pool = np.concatenate([pool, large.pop(nearest)[np.argsort(distances[nearest], kind="stable")]])
        enough = run_sizes(pool, floor, people)[0] if people is not None else floor
        if n_people(pool[enough:]) >= floor:
            large.append(pool[enough:])
            pool = pool[:enough]
    return [*large, pool]


def run_sizes(rows: np.ndarray, floor: int, people: np.ndarray | None) -> np.ndarray:
    """Cut these rows, in their order, into as many runs as can have `floor` people each."""
    if people is None or floor == 1:
        n_runs = len(rows) // floor
        return np.diff(np.arange(n_runs + 1) * len(rows) // n_runs)
    ends, seen = [0], set[int]()
    for at, person in enumerate(people[rows].tolist()):
        if len(seen) == floor and person not in seen:
            ends.append(at)
            seen = set()
        seen.add(person)
    return np.diff([*(ends if len(seen) == floor else ends[:-1]), len(rows)])


def run_means(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return (np.add.reduceat(values, np.cumsum(sizes) - sizes).T / sizes).T


def shown_count(flags: np.ndarray, scored: Scored, floor: int) -> int:
    """How many rows are flagged. If too few people are on one side, that side is shown as none or as enough, at random,
    so that the count is right on average."""
    n_rows = len(flags)
    for side in (flags, ~flags):
        if 0 < (n_people := scored.n_people(side)) < floor:
            enough = -(-int(side.sum()) * floor // n_people)
            enough = enough if 2 * enough <= n_rows else n_rows
            shown = enough * bool(keyed_random(scored).random() * enough < side.sum())
            return shown if side is flags else n_rows - shown
    return int(flags.sum())


def keyed_random(scored: Scored) -> np.random.Generator:
    """Fixed by the rows: nobody else can replay it, and asking twice averages nothing out."""
    arrays = (values.tobytes() for values in (scored.predictions, scored.truth, scored.times) if values is not None)
    return np.random.default_rng(int.from_bytes(hashlib.sha256(b"".join(arrays)).digest()))
