"""Rows as one matrix of float64, which is how ONNX and shap take them.

The matrix stands for a table as it was recorded, before a study's rules. An exported graph applies those itself.
"""

import math
from typing import NamedTuple

import numpy as np

from relayforest.data.binning import level_bins, stack_numbers
from relayforest.data.names import number_in, text_of
from relayforest.data.schema import MISSING_BIN, UNNAMED_BIN, Feature
from relayforest.data.table import Levels, Numbers, Table
from relayforest.forest.forest import Forest
from relayforest.study.column_rule import ColumnRule

_UNKNOWN_LEVEL = math.inf  # Any number that is no level's code stands for an unknown level too.


class Coding(NamedTuple):
    codes: dict[str, float]  # the number to give for each text that the column may hold
    meanings: dict[float, float]  # what the trees take in place of a number: a level's bin, or a study's new value


def codings(forest: Forest) -> dict[int, Coding]:
    """By position, for each column whose cells the trees do not take as they are."""
    rules, found = forest.rules.feature_rules, {}
    for position, feature in enumerate(forest.schema.features):
        rule = rules.get(feature.name, ColumnRule("text"))
        if feature.kind == "text":
            found[position] = _level_coding(feature, rule)
        elif rule.map or rule.missing:
            found[position] = _number_coding(feature, rule)
    return found


def coded_rows(forest: Forest, rows: Table | np.ndarray) -> np.ndarray:
    """One column a feature, in the model's order. NaN is missing, and a date is in seconds since 1970."""
    if isinstance(rows, np.ndarray):
        return rows.astype(np.float64)
    schema, rows = forest.schema, forest.prepared(rows)
    bins, matrix = forest.bin(rows).bins, stack_numbers(rows, rows.find(schema.names))
    for position, coding in codings(forest).items():
        given = {meaning: code for code, meaning in reversed(coding.meanings.items())}
        if schema.is_text[position]:
            given |= {MISSING_BIN: math.nan, UNNAMED_BIN: _UNKNOWN_LEVEL}
            matrix[position] = np.array([given.get(one, _UNKNOWN_LEVEL) for one in range(256)])[bins[position]]
        else:
            values = matrix[position].copy()
            for meaning, code in given.items():
                matrix[position, values == meaning] = code
    return np.ascontiguousarray(matrix.T)


def _level_coding(feature: Feature, rule: ColumnRule) -> Coding:
    """A level that is a number is its own code. The others are numbered in order, from 0 or past those numbers."""
    texts = tuple(dict.fromkeys([*feature.levels, *rule.map, *rule.missing]))
    numbers = {text: number for text in texts if (number := _plain_number(text)) is not None}
    words = [text for text in texts if text not in numbers]
    first = math.floor(max(numbers.values(), default=-1)) + 1
    codes = numbers | {word: float(first + position) for position, word in enumerate(words)}
    levels = rule.apply(Levels(np.arange(len(codes), dtype=np.int32), tuple(codes)), feature.name).as_levels()
    return Coding(codes, dict(zip(codes.values(), level_bins(feature, levels).tolist(), strict=True)))


def _number_coding(feature: Feature, rule: ColumnRule) -> Coding:
    keys = [*(number for number in map(number_in, rule.map) if number is not None), *rule.missing_numbers]
    meanings = rule.apply(Numbers(np.array(keys), "date" if feature.kind == "date" else "number"), feature.name)
    assert isinstance(meanings, Numbers)
    targets = {text: number_in(target) for text, target in rule.map.items() if number_in(text) is None}
    codes = {text: number for text, number in targets.items() if number is not None}
    return Coding(codes, dict(zip(keys, meanings.values.tolist(), strict=True)))


def _plain_number(text: str) -> float | None:
    """The number that this text spells, if float64 still tells the integers near it apart."""
    number = number_in(text)
    return number if number is not None and abs(number) < 2**52 and text_of(number) == text else None
