"""What a site needs to know to grow and label trees."""

import hashlib
from dataclasses import dataclass, field

import msgspec
import numpy as np

from relayforest.protocol.counts import Counts
from relayforest.settings import Settings
from relayforest.tables.schema import Schema
from relayforest.trees.nodes import Trees


class Plan(msgspec.Struct, frozen=True, eq=False, weakref=True):
    """The settings, with every "auto" settled."""

    settings: Settings
    sites: tuple[str, ...]  # in the order of their names
    seed: int
    floor: int  # on each side of a split
    label_floor: int
    bootstrap: bool
    contrast: float = 0.0
    counts_classes: bool = True  # beside the drawn labels of the vote "blend"

    def key(self, *stream: object, secret: bytes = b"") -> int:
        """The key of a named random stream."""
        digest = hashlib.blake2b(repr((self.seed, *stream)).encode(), key=secret, digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)


@dataclass(frozen=True, eq=False)
class Batch:
    """Trees that are grown together. Requests refer to it; a network sends each site only what it lacks."""

    schema: Schema
    plan: Plan
    trees: Trees
    first_tree: int = 0  # the place of tree 0 in the whole forest, which names its random streams
    # At the coordinator, in case a site is lost: each contest's trees, their first nodes then, and its total.
    contests: list[tuple[np.ndarray, np.ndarray, Counts]] = field(default_factory=list)
