import datetime
import enum

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from relayforest import RelayForestClassifier, load
from relayforest.errors import DataError, Notice

GROUP = np.arange(30) % 3
X = GROUP[:, None] * 1.0
DAYS = [datetime.date(2021, 3, 1), datetime.date(1960, 1, 2), datetime.date(2021, 2, 1)]


def of(*classes):
    return [classes[group] for group in GROUP]


LABELS = {
    "bool": np.array(of(True, False, True)),
    "bool list": of(True, False, True),
    "nullable bool": pd.array(of(True, False, True), "boolean"),
    "int8": np.array(of(33, -2, 10), np.int8),
    "large ints": np.array(of(2**62 + 1, 2**62, 2**62 + 2)),
    "uint64": np.array(of(2**64 - 1, 2**64 - 2, 5), np.uint64),
    "boxed ints": np.array(of(33, 2, 10), object),
    "nullable ints": pd.Series(of(33, 2, 10), dtype="Int16"),
    "floats": np.array(of(33.0, 2.0, 1e20)),
    "float32": np.array(of(33, 2, 10), np.float32),
    "text": np.array(of("no", "No", "10")),
    "text list": of("b", "é", "a"),
    "numbers as text": of("2", "10", "33"),
    "string type": np.array(of("b", "c", "a"), np.dtypes.StringDType()),
    "bytes": np.array(of(b"\xff", b"a", b"z")),
    "bytes list": of(b"\xff", b"a", b"z"),
    "days": np.array(of(*DAYS), "datetime64[D]"),
    "moments": pd.Series(pd.to_datetime(of(*DAYS))),
    "date list": of(*DAYS),
    "datetime list": of(*(datetime.datetime(2020, 1, 1, hour, 30) for hour in (9, 3, 20))),
    "durations": np.array(of(1500, 20, 3), "timedelta64[ms]"),
    "categorical text": pd.Series(pd.Categorical(of("low", "high", "mid"), ["unused", "mid", "low", "high"])),
    "categorical ints": pd.Series(of(33, 2, 10), dtype="category"),
    "categorical floats": pd.Series(of(0.5, 0.1, 10.25), dtype="category"),
    "pandas text": pd.Series(of("b", "c", "a")),
    "polars enum": pl.Series(of("b", "c", "a"), dtype=pl.Enum(["c", "b", "a"])),
    "polars dates": pl.Series(of(*DAYS)),
    "arrow ints": pa.chunked_array([of(33, 2, 10)]),
    "arrow dictionary": pa.array(of("b", "c", "a")).dictionary_encode(),
}


@pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)
def test_predictions_have_the_labels_own_values_also_from_a_file(y, tmp_path):
    model, values = RelayForestClassifier(5, random_state=0).fit(X, y), np.asarray(y)
    model.save(tmp_path / "m.forest")
    for one in model, load(tmp_path / "m.forest"):
        assert one.classes_.tolist() == np.unique(values).tolist()
        assert one.predict(X).tolist() == values.tolist()
        assert one.score(X, y) == 1
        if isinstance(y, np.ndarray) and y.dtype.kind not in "OT":
            assert one.predict(X).dtype == y.dtype


class Colour(enum.Enum):
    RED, BLUE, GREEN = range(3)


@pytest.mark.parametrize(
    "classes",
    [tuple(Colour), (1, "a", 2.5), tuple(pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"))],
    ids=["enum", "mixed", "zoned"],
)
def test_other_objects_are_predicted_as_they_are_and_saved_as_text(classes, tmp_path):
    y = of(*classes)
    model = RelayForestClassifier(5, random_state=0).fit(X, y)
    model.save(tmp_path / "m.forest")
    assert model.predict(X).tolist() == y
    assert load(tmp_path / "m.forest").predict(X).tolist() == list(map(str, y))
    assert model.score(X, y) == load(tmp_path / "m.forest").score(X, y) == 1


def test_score_matches_labels_as_training_does_and_counts_unknown_ones_as_errors():
    model = RelayForestClassifier(5, random_state=0).fit(X, of("a", "b", "c"))
    assert model.score(X, of("A", "B", "new")) == pytest.approx(2 / 3)
    assert model.score(X, of("a", "c", "c"), sample_weight=of(1, 2, 1)) == 0.5
    with pytest.warns(Notice, match="No label of y"):
        assert model.score(X, of(0, 1, 2)) == 0
    assert model.fit(X, of(True, False, True)).score(X, of(1, 0, 1)) == 1


@pytest.mark.parametrize("kind", ["bool", "int8", "floats", "bytes", "days", "durations", "date list"])
def test_class_weight_is_keyed_by_the_labels_own_values(kind):
    y = LABELS[kind]
    model = RelayForestClassifier(5, class_weight={y[0]: 0}, random_state=0).fit(X, y)
    assert y[0] not in model.predict(X)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (of("a", None, "b"), "missing .*in 10 row"),
        (of(1, np.nan, 2), "missing .*in 10 row"),
        (pd.Series(of(1, None, 2), dtype="Int64"), "missing .*in 10 row"),
        ([None] * 30, "missing .*in 30 row"),
        (of(0.5, 1, 2), "continuous"),
        (of(np.inf, 1, 2), "infinity"),
        ([0, 1], "30 rows, but y has 2"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(y, cause):
    with pytest.raises(DataError, match=cause):
        RelayForestClassifier(5).fit(X, y)


@pytest.mark.parametrize("weight", [1e40, 1e308, 10**400, 1e-320, float("nan")], ids=lambda weight: str(weight)[:6])
def test_a_class_weight_that_would_spoil_the_model_is_refused(weight):
    with pytest.raises(ValueError, match="class_weight must be"):
        RelayForestClassifier(class_weight={0: weight}).fit([[0], [1]], [0, 1])
