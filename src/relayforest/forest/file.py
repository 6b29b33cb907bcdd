"""The model file. docs/model-file.md gives the format."""

import copyreg
import hashlib
import os
import struct
from dataclasses import fields
from typing import Any

import msgspec
import numpy as np

from relayforest.data.conventions import CONVENTIONS, Conventions
from relayforest.data.schema import Schema
from relayforest.errors import ModelFileError
from relayforest.files import write_whole
from relayforest.forest.calibration import CALIBRATION, Calibration
from relayforest.forest.fitted import FittedVotes
from relayforest.forest.forest import Forest
from relayforest.forest.splits import StoredSplits
from relayforest.forest.votes import Votes
from relayforest.limits import MAX_SITES, MAX_TREES
from relayforest.outcomes import kind_named
from relayforest.outcomes.classes.model import Classes
from relayforest.packing import integers, narrow, pack, require, unpack
from relayforest.settings import Settings
from relayforest.study.rules import RULES, ColumnRules
from relayforest.trees.nodes import Trees

FORMAT_VERSION = 2
_MAGIC = b"relayforest\n"
_HEAD = struct.Struct(f"<{len(_MAGIC)}sI32s")  # then the version, and the SHA-256 of the rest
_LARGEST_VALUE = 1e30
_UNKNOWN_FIELD = "unknown field"  # as msgspec words it


class _Model(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    schema: Schema
    splits: StoredSplits
    class_scale: np.ndarray
    power: float
    fitted: FittedVotes | None = None  # or else these three
    vote_counts: np.ndarray | None = None
    vote_classes: np.ndarray | None = None
    vote_values: np.ndarray | None = None


class _File(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    model: _Model
    n_sites: int
    settings: Settings
    sections: dict[str, bytes]


class _SettingNames(msgspec.Struct):
    """`Settings` is a dataclass, whose unknown fields msgspec would pass over."""

    settings: dict[str, msgspec.Raw]


def fingerprint(forest: Forest) -> str:
    """Equal for two forests exactly if their schemas and trees, with the votes, are the same byte for byte."""
    return hashlib.sha256(pack(_model_of(forest))).hexdigest()


def to_bytes(forest: Forest) -> bytes:
    body = pack(_File(_model_of(forest), forest.n_sites, forest.settings, dict(forest.sections)))
    return _HEAD.pack(_MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest()) + body


def from_bytes(content: bytes, source: str = "The model") -> Forest:
    _check_head(content, source)
    body = memoryview(content)[_HEAD.size :]
    try:
        require(hashlib.sha256(body).digest() == _HEAD.unpack_from(content)[2], "it was cut off or altered")
        if _HEAD.unpack_from(content)[1] == 1:
            body = memoryview(_from_format_1(body))
        unknown = unpack(body, _SettingNames).settings.keys() - {field.name for field in fields(Settings)}
        require(not unknown, f"the settings have an {_UNKNOWN_FIELD} `{min(unknown, default='')}`")
        return _checked(unpack(body, _File))
    except ValueError as error:
        if _UNKNOWN_FIELD in str(error):
            raise ModelFileError(f"{source} is of a later release: {error}. Upgrade relayforest.") from None
        raise ModelFileError(f"{source} is damaged: {str(error).rstrip('.')}. Copy it again, or train again.") from None


# A forest's pickle is its file: small, the same for the same model, and free of caches and spare memory.
copyreg.pickle(Forest, lambda forest: (from_bytes, (to_bytes(forest),)))


def write_forest(forest: Forest, path: str | os.PathLike[str]) -> None:
    write_whole(path, to_bytes(forest))


def read_forest(path: str | os.PathLike[str]) -> Forest:
    with open(path, "rb") as file:
        head = file.read(_HEAD.size)
        _check_head(head, os.fspath(path))  # before reading what may be a large table
        return from_bytes(head + file.read(), os.fspath(path))


def is_model(path: str) -> bool:
    """By its ending or its first bytes. A pipe is not looked into, since that would use them up."""
    if path.endswith(".forest") or not os.path.isfile(path):
        return path.endswith(".forest")
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def check_sections(sections: dict[str, bytes], schema: Schema, votes: Votes | FittedVotes) -> None:
    """Raise ValueError unless those that shape predictions fit the schema. The others are checked when read."""
    if CALIBRATION in sections:
        outcome = votes.outcome if isinstance(votes, FittedVotes) else Classes(len(schema.classes))
        unpack(sections[CALIBRATION], Calibration).check(outcome)
    if CONVENTIONS in sections:
        unpack(sections[CONVENTIONS], Conventions)
    if RULES in sections:
        unpack(sections[RULES], ColumnRules).check(schema)


def _check_head(content: bytes, source: str) -> None:
    if not content.startswith(_MAGIC):
        raise ModelFileError(f"{source} is not a relayforest model. Give a file written by `train` or `save`.")
    if len(content) < _HEAD.size or (version := _HEAD.unpack_from(content)[1]) == 0:
        raise ModelFileError(f"{source} is damaged: it was cut off or altered. Copy it again, or train again.")
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{source} has format {version}, and this relayforest reads up to {FORMAT_VERSION}. Upgrade relayforest."
        )


def _model_of(forest: Forest) -> _Model:
    common = forest.schema, StoredSplits.of(forest.trees.splits()), forest.class_scale, forest.power
    if isinstance(forest.votes, FittedVotes):
        return _Model(*common, forest.votes)
    counts, classes, values = forest.votes
    return _Model(*common, None, narrow(counts), narrow(classes), values)


def _from_format_1(body: memoryview) -> bytes:
    """Format 1 differs only in its settings. Its votes were all counted, and it had no noise without `epsilon`."""
    stored = unpack(body, dict[str, msgspec.Raw])
    settings = unpack(stored.get("settings", b""), dict[str, Any])
    settings = {name: value for name, value in settings.items() if name not in ("contrast", "refine")}
    for name, old_default in ("vote", "blend"), ("max_features", "sqrt"):
        if settings.get(name) == old_default:
            settings[name] = "auto"
    return pack(stored | {"settings": settings})


def _checked(stored: _File) -> Forest:
    model, n_classes = stored.model, len(stored.model.schema.classes)
    model.schema.check()
    require(0 < stored.n_sites <= MAX_SITES, "the number of sites is out of range")
    require(0 < model.splits.counts.size <= MAX_TREES, "the number of trees is out of range")
    trees = Trees.from_splits(model.splits.checked(model.schema, stored.settings.oblique))
    if model.fitted is not None:
        model.fitted.check(model.schema, trees)
    votes = _counted_votes(model, trees) if model.fitted is None else model.fitted
    _check_amounts(model.class_scale, "the class weights", np.float64, n_classes)
    require(model.class_scale.any() or not n_classes, "every class has the weight 0")
    require(1 <= model.power <= 2, "the power is out of range")
    check_sections(stored.sections, model.schema, votes)
    return Forest(
        model.schema, trees, votes, model.class_scale, stored.n_sites, stored.settings, model.power, stored.sections
    )


def _counted_votes(model: _Model, trees: Trees) -> Votes:
    if model.vote_counts is None or model.vote_classes is None or model.vote_values is None:
        raise ValueError("the trees have no votes")
    n_classes = len(model.schema.classes)
    require(kind_named(model.schema.outcome).predicts_classes and n_classes, "the votes do not fit the outcome")
    counts = integers(model.vote_counts, "the nodes' numbers of votes", n_classes + 1, trees.first_nodes()[-1])
    classes = integers(model.vote_classes, "the votes' classes", n_classes, counts.sum()).astype(np.uint16)
    _check_amounts(model.vote_values, "the votes", np.float32, len(classes))
    return Votes(counts.astype(np.uint16), classes, model.vote_values)


def _check_amounts(values: np.ndarray, what: str, dtype: type, length: int) -> None:
    require(values.dtype == dtype and values.shape == (length,), f"{what} have the wrong type or length")
    require(((values >= 0) & (values < _LARGEST_VALUE)).all(), f"{what} are out of range")
