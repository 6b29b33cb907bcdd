"""The X, y, sites and weights of a Python call, as the rest of the package takes them.

Some errors keep the words by which scikit-learn's checks know them.
"""

import datetime
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from relayforest.data.frames import as_column, as_table, column_names
from relayforest.data.labels import class_positions, labels_of
from relayforest.data.names import match_names, text_of
from relayforest.data.outcome_columns import OutcomeKind
from relayforest.data.rows import Rows, by_site
from relayforest.data.schema import Schema
from relayforest.data.table import Labels, Levels, Numbers, Table, Times
from relayforest.errors import DataError, notice
from relayforest.protocol.schema.columns import check_class_count
from relayforest.study.public import PublicSchema
from relayforest.study.rules import NO_RULES, ColumnRules


class TrainingSet(NamedTuple):
    rows: Rows
    sites: Levels | None
    weights: np.ndarray | None
    given: PublicSchema
    classes: np.ndarray  # in the labels' own type

    def by_site(self, largest_weight: float | None = None) -> dict[str, Rows]:
        return by_site(self.rows, self.sites, self.weights, largest_weight)


def training_set(
    X: Any, y: Any, sites: Any = None, sample_weight: Any = None, kind: OutcomeKind = "classes", *, checked: bool = True
) -> TrainingSet:
    """Unless the outcome is `checked`, a study is to recode it first."""
    table = as_table(X)
    if table.n_rows == 0:
        raise DataError(f"X has 0 sample(s) (shape=(0, {len(table.names)})) while a minimum of 1 is required.")
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    labels, given, classes = _outcome(kind, y, checked)
    site_names = None if sites is None else as_column(sites, "sites").as_levels()
    weights = None if sample_weight is None else weights_of(sample_weight, table.n_rows)
    site_codes = None if site_names is None else site_names.codes
    for name, values in ("y", labels.missing()), ("sites", site_codes), ("sample_weight", weights):
        if values is not None and len(values) != table.n_rows:
            raise DataError(f"X has {table.n_rows:,} rows, but {name} has {len(values):,}: inconsistent numbers.")
    given = structs.replace(given, named=column_names(X) is not None)
    return TrainingSet(Rows(table, labels), site_names, weights, given, classes)


def _outcome(kind: OutcomeKind, y: Any, checked: bool) -> tuple[Labels, PublicSchema, np.ndarray]:
    if kind == "classes":
        labels, classes = _labels(y)
        if checked:
            labels_of(kind, labels)
        return labels, PublicSchema(_label_name(y), labels.names, _label_type(classes), declared=False), classes
    if kind == "number":
        column = as_column(_one_column(y), "y")
        numbers = labels_of(kind, column) if checked else column
        return numbers, PublicSchema(_label_name(y, "target"), outcome=kind), np.empty(0)
    times, time_name, event_name = times_of(y, checked=checked)
    causes = tuple(name for name in times.causes if name in times.event.used().names)
    return times, PublicSchema(time_name, causes, outcome=kind, event=event_name, declared=False), np.empty(0)


def times_of(y: Any, *, checked: bool) -> tuple[Times, str, str]:
    """From a structured array or a data frame; and the names of its times and of its events."""
    names = list(getattr(getattr(y, "dtype", None), "names", None) or column_names(y) or ())
    places = match_names(["time", "event"], names)
    if min(places) < 0 and len(names) == 2 and isinstance(y, np.ndarray) and y.dtype[0].kind in "biu":
        places = [1, 0] if y.dtype[0].kind == "b" or y.dtype[1].kind != "b" else [0, 1]  # as scikit-survival has them
    if min(places) < 0:
        raise DataError(
            "y must be a data frame with the columns `time` and `event`, or scikit-survival's structured array, which "
            "has the event first and the time second."
        )
    time, event = (as_column(y[names[place]], "y") for place in places)
    if not checked and isinstance(time, Numbers) and time.kind == "number":
        return Times(time.values, event.as_levels()), names[places[0]], names[places[1]]
    times = labels_of("survival", time, event, to_train=checked)
    assert isinstance(times, Times)
    return times, names[places[0]], names[places[1]]


def _one_column(y: Any) -> Any:
    if getattr(y, "ndim", 1) != 1 or hasattr(y, "columns") or (isinstance(y, list) and y and isinstance(y[0], list)):
        from sklearn.utils import column_or_1d

        return column_or_1d(np.asarray(y), warn=True)
    return y


def matched_rows(
    X: Any, schema: Schema, source: str = "X", rules: ColumnRules = NO_RULES, model: str = "the model"
) -> Table | np.ndarray:
    """X as a forest takes it. Columns match by name where both sides have names, else by position."""
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf"
    if is_matrix and X.shape[1] == len(schema.numeric) == len(schema.features):
        return X
    table = as_table(X, source)
    if schema.named and column_names(X) is not None:
        return table
    names = next(
        (names for names in (schema.names, *rules.header_rule().headers) if len(names) == len(table.names)), None
    )
    if names is None:
        raise DataError(
            f"{source} has {len(table.names)} features, but {model} is expecting {len(schema.names)} features as input."
        )
    return Table(dict(zip(names, table.stored.values(), strict=True)), table.n_rows, table.source)


def true_positions(y: Any, schema: Schema, rules: ColumnRules) -> np.ndarray:
    """Each label's position among a model's classes, or -1."""
    labels = _labels(y)[0]
    if labels.missing().any():
        raise DataError("y has missing labels. Fill them in, or leave those rows out.")
    positions = class_positions(
        rules.label_rule.apply(labels, "y").as_levels() if rules.label_rule else labels, schema.classes
    )
    if (positions < 0).all():
        notice("No label of y is one of the model's classes. Code them as in training.")
    return positions


def class_name(label: Any) -> str:
    """The text under which a model keeps a class, and from which `Schema.typed_classes` gets it back."""
    if isinstance(label, bytes):
        return label.decode("latin-1")
    return text_of(label.astype(np.int64) if isinstance(label, np.timedelta64) else label)


def _labels(y: Any) -> tuple[Levels, np.ndarray]:
    """The labels, and their classes in the labels' own type and order."""
    y = _one_column(y)
    column = as_column(y, "y")
    values = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if values.dtype.kind != "m" and isinstance(column, Numbers) and column.kind == "number":
        _refuse_measurements(column.values)
    levels = column.as_levels()
    used = np.flatnonzero(levels.counts())
    check_class_count(len(used), "y")
    examples = np.zeros(len(levels.names) + 1, np.int64)
    examples[levels.codes] = np.arange(len(levels.codes))
    classes = _unboxed(values[examples[used]])
    with suppress(TypeError):  # classes that have no order stay in that of their texts
        order = np.argsort(classes)
        classes, used = classes[order], used[order]
    recode = np.full(len(examples), -1, np.int32)
    recode[used] = np.arange(len(used))
    return Levels(recode[levels.codes], tuple(map(class_name, classes))), classes


def _refuse_measurements(values: np.ndarray) -> None:
    if values.dtype.kind != "f":
        return
    if np.isinf(values).any():
        raise DataError("y contains infinity. Give each row a class.")
    if (values % 1 > 0).any():
        raise DataError("Unknown label type: y is continuous. Give whole numbers or text, or use RelayForestRegressor.")


def _unboxed(classes: np.ndarray) -> np.ndarray:
    """Python's numbers and NumPy's scalars in an array of their own type."""
    boxed = all(
        type(one) in (bool, int, float) or isinstance(one, np.number | np.bool_ | np.datetime64) for one in classes
    )
    return np.array(classes.tolist()) if boxed and classes.dtype == object else classes


def _label_type(classes: np.ndarray) -> str:
    """The NumPy type whose values equal these classes; any other class comes back from a file as its text."""
    if classes.dtype != object:
        return {"U": "str", "T": "str", "S": "bytes"}.get(classes.dtype.kind, classes.dtype.name)
    if all(isinstance(one, bytes) for one in classes):
        return "bytes"
    if all(type(one) is datetime.date for one in classes):
        return "datetime64[D]"
    if all(isinstance(one, datetime.datetime) and one.tzinfo is None for one in classes):
        return "datetime64[us]"
    return "object"


def _label_name(y: Any, default: str = "label") -> str:
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else default


def weights_of(sample_weight: Any, n_rows: int) -> np.ndarray:
    column = as_column(np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight, "sample_weight")
    if not isinstance(column, Numbers):
        raise DataError("sample_weight holds text. Give each row a number of at least 0.")
    return column.values.astype(np.float64)
