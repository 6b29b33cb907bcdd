import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from table_cells import cells

from relayforest import limits
from relayforest.data.frames import as_column, as_table, column_names
from relayforest.errors import DataError

DATA = {
    "count": [1, None, 3],
    "time": [1.7e9 + 1, 1.7e9 + 2, None],
    "word": ["b", None, "a"],
    "flag": [True, None, False],
    "day": [dt.date(1970, 1, 2), None, dt.date(1969, 12, 31)],
    "moment": [dt.datetime(1970, 1, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=1))), None, None],
    "money": [Decimal("1.5"), None, Decimal("2.0")],
}
EXPECTED = [
    ("number", [1, None, 3]),
    ("number", [1.7e9 + 1, 1.7e9 + 2, None]),
    ("text", ["b", None, "a"]),
    ("number", [1, None, 0]),
    ("date", [86400, None, -86400]),
    ("date", [0, None, None]),
    ("number", [1.5, None, 2]),
]
CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda data: pd.DataFrame(data, dtype=object),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "pandas on arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "arrow": pa.table,
    "rows": lambda data: [list(row) for row in zip(*data.values(), strict=True)],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_columns(container):
    table = as_table(CONTAINERS[container](DATA))
    assert table.names == ([f"x{i}" for i in range(7)] if container == "rows" else list(DATA))
    assert [(table[name].kind, cells(table[name])) for name in table.names] == EXPECTED


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8, bool])
def test_a_numeric_matrix_is_not_copied(dtype):
    X = np.eye(3, dtype=dtype)
    assert np.shares_memory(as_table(X)["x1"].values, X)
    assert cells(as_table(X)["x1"]) == [0, 1, 0]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(pd.Categorical([10, None, 2], categories=[10, 7, 2])),
        pd.Categorical(["10", None, "2"]),
        pl.Series(["10", None, "2"], dtype=pl.Categorical),
        pa.array(["10", None, "2"]).dictionary_encode(),
        np.array(["10", "", "2"]),
        np.array([b"10", b"", b"2"]),
        [10.0, pd.NA, "2"],
        ["10", float("nan"), "2"],
    ],
)
def test_levels_are_their_text(values):
    assert cells(as_column(values, "y")) == ["10", None, "2"]


def test_numbers_in_a_matrix_of_strings_are_numbers():
    table = as_table(np.column_stack([["a", "b"], [0.5, 2]]))
    assert (cells(table["x0"]), cells(table["x1"])) == (["a", "b"], [0.5, 2])


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.coo_matrix, scipy.sparse.dok_array])
def test_a_sparse_matrix_has_zeros_where_it_is_empty(form):
    table = as_table(form(np.array([[0, 2.5], [1, 0], [0, np.nan]])))
    assert (cells(table["x0"]), cells(table["x1"])) == ([0, 1, 0], [2.5, 0, None])


def test_masked_cells_are_missing():
    assert cells(as_table(np.ma.masked_equal([[1], [-9]], -9))["x0"]) == [1, None]


def test_numbered_columns_have_no_names():
    assert column_names(pd.DataFrame(np.eye(2))) is None
    assert as_table(pd.DataFrame(np.eye(2))).names == ["x0", "x1"]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (pd.Series([1]), "Reshape your data"),
        (np.ones((2, 2, 2)), "3 dimension"),
        (np.ones((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        (np.ones((2, 2), complex), "Complex data not supported"),
        (scipy.sparse.csr_array((10**6, 10**4)), "limit"),
        ([[10**400], [1]], "past 1e308"),
        (np.array([[Decimal(1)], [-(10**400)]]), "past 1e308"),
        ([[1, 2], [3]], "differ in length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), "more than one column named 'a'"),
        (pl.DataFrame({"a": [[1]]}), "lists or records"),
        (np.broadcast_to(0, (limits.MAX_ROWS + 1, 1)), "limit"),
        (np.broadcast_to(0, (1, limits.MAX_COLUMNS + 1)), "limit"),
    ],
)
def test_unusable_input_is_refused(X, message):
    with pytest.raises(DataError, match=message):
        as_table(X)
