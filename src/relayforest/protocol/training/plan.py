"""What a site needs to know to grow trees and to score its rows."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
import numpy as np

from relayforest.data.schema import Schema
from relayforest.forest.equation import Equation
from relayforest.forest.fitted import AnyOutcome, Rounded
from relayforest.packing import pack
from relayforest.settings import Settings
from relayforest.trees.nodes import Trees

MIN_FEATURE_WEIGHT = 0.01  # Every feature keeps a chance, and the weights that are drawn from never add up to 0.


class Plan(msgspec.Struct, frozen=True, eq=False, weakref=True):
    """The settings, with every "auto" resolved."""

    settings: Settings
    sites: tuple[str, ...]  # in the order of their names
    seed: int
    floor: int  # on each side of a split
    label_floor: int
    bootstrap: bool
    vote: str
    set_aside: float = 0.0  # the share of people whose rows serve early stopping, and do not fit the leaves

    def key(self, *stream: object, secret: bytes = b"") -> int:
        """The key of a named random stream."""
        digest = hashlib.blake2b(repr((self.seed, *stream)).encode(), key=secret, digest_size=8).digest()
        return int.from_bytes(digest, "little", signed=True)


class Update(msgspec.Struct, frozen=True, eq=False, array_like=True, dict=True):
    """One change to the scores of a fit.

    A row's step is its values in this update, plus `momentum` times its last step. Its scores become `keep` times
    what they were, plus that step. Unless `keep` is 0, that scaling then counts as part of the step.
    """

    outcome: AnyOutcome
    intercepts: np.ndarray  # float64
    bins: Rounded | None = None
    leaves: Rounded | None = None  # of the trees from `first_tree` to before `end_tree`
    first_tree: int = 0
    end_tree: int = 0
    keep: float = 1.0
    momentum: float = 0.0
    feature_weights: np.ndarray | None = None  # float64, up to 1: each feature's relative chance to be a candidate
    equation: Equation | None = None

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(pack(self)).digest()


@dataclass(frozen=True, eq=False)
class Batch:
    """Trees that are grown together. Requests refer to it; a network sends each site only what it lacks."""

    schema: Schema
    plan: Plan
    trees: Trees
    first_tree: int = 0  # the index of tree 0 in the whole forest, which keys its random streams
    updates: list[Update] = field(default_factory=list)  # with fitted votes; it only grows, as the trees do
