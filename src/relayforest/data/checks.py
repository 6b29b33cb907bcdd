"""Refusing a table that is past the limits, or whose columns cannot be told apart."""

from collections import Counter
from collections.abc import Sequence

from relayforest import limits
from relayforest.errors import DataError, SettingsError


def check_shape(n_rows: int, n_columns: int, source: str) -> None:
    if n_rows > limits.MAX_ROWS:
        raise DataError(f"{source} has more than {limits.MAX_ROWS:,} rows, the limit at one site. Use a sample.")
    if n_columns > limits.MAX_COLUMNS:
        raise DataError(f"{source} has {n_columns:,} columns; the limit is {limits.MAX_COLUMNS:,}.")


def check_level_count(count: int, name: str) -> None:
    if count > limits.MAX_LEVELS:
        raise DataError(
            f"Column {name!r} has more than {limits.MAX_LEVELS:,} distinct texts, which is the limit. Leave it out."
        )


def check_class_count(count: int, source: str) -> None:
    if count > limits.MAX_CLASSES:
        raise DataError(
            f"The label has {count:,} different values in {source}; the limit is {limits.MAX_CLASSES:,} classes. "
            "Name a column of classes as the label, or group its values."
        )


def check_distinct(names: Sequence[str], source: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{source} has more than one column named {repeated[0]!r}. Give each its own name.")


def check_roles(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingsError(
            f"Column {repeated[0]!r} can be only one of the label, the site column, the IDs and the weights."
        )
